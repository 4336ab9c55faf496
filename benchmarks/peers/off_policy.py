"""DQN or SAC of Stable-Baselines3, or of SBX where that is installed, on a workload as JSON."""

import json
import sys
from importlib import import_module
from importlib.util import find_spec

import torch

work = json.loads(sys.argv[1])
torch.set_num_threads(work["threads"])
library = import_module("sbx" if find_spec("sbx") else "stable_baselines3")
settings = {
    "learning_rate": work["lr"],
    "learning_starts": work["learning_starts"],
    "batch_size": work["minibatch"],
    "train_freq": work["rollout"],
    "gradient_steps": round(work["rollout"] * work["updates_per_step"]),
    "buffer_size": 100_000,
    "policy_kwargs": {"net_arch": [256, 256]},
}
if work["algo"] == "dqn":
    settings |= {"target_update_interval": 256, "exploration_fraction": 0.16}
algorithm = getattr(library, work["algo"].upper())
algorithm("MlpPolicy", work["env"], seed=0, device="cpu", **settings).learn(work["steps"])
