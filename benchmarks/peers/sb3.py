"""Stable-Baselines3, or sb3-contrib's RecurrentPPO, on a workload given as JSON."""

import json
import sys

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack


class Layer(BaseFeaturesExtractor):
    """What tidyrl's model.hidden=[64] puts before the LSTM."""

    def __init__(self, space) -> None:
        super().__init__(space, 64)
        self.linear = torch.nn.Linear(space.shape[0], 64)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.linear(observations).tanh()


work = json.loads(sys.argv[1])
torch.set_num_threads(work["threads"])
if work["task"] == "atari":
    import ale_py  # noqa: F401  It registers the games.

    env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", work["envs"], seed=0), 4)
    policy, settings = "CnnPolicy", {"learning_rate": 2.5e-4, "clip_range": 0.1, "ent_coef": 0.01}
else:
    env = make_vec_env("CartPole-v1", work["envs"], seed=0)
    policy, settings = "MlpPolicy", {"learning_rate": 1e-3, "gamma": 0.98, "gae_lambda": 0.8}
algorithm = PPO
if work.get("lstm"):
    from sb3_contrib import RecurrentPPO

    network = {"features_extractor_class": Layer, "share_features_extractor": False}
    settings["policy_kwargs"] = network | {"lstm_hidden_size": 64, "net_arch": []}
    algorithm, policy = RecurrentPPO, "MlpLstmPolicy"
shape = {"n_steps": work["rollout"], "batch_size": work["minibatch"], "n_epochs": work["epochs"]}
algorithm(policy, env, seed=0, device=work["device"], **shape, **settings).learn(work["steps"])
