"""d3rlpy's IQL, or its discrete CQL, on the arrays in an .npz file. It saves TorchScript."""

import json
import sys
import time
from pathlib import Path

import d3rlpy
import numpy as np
import torch
from d3rlpy import preprocessing

job = json.loads(sys.argv[1])
torch.set_num_threads(job["threads"])
d3rlpy.seed(job["seed"])
arrays = dict(np.load(job["logs"]))
is_discrete = arrays["actions"].dtype.kind == "i"
kind = d3rlpy.ActionSpace.DISCRETE if is_discrete else d3rlpy.ActionSpace.CONTINUOUS
dataset = d3rlpy.dataset.MDPDataset(**arrays, action_space=kind)
common = {"batch_size": 256, "observation_scaler": preprocessing.StandardObservationScaler()}
if job["hidden"]:
    networks = ["encoder"] if is_discrete else ["actor_encoder", "critic_encoder", "value_encoder"]
    factory = d3rlpy.models.VectorEncoderFactory(job["hidden"])
    common |= {f"{name}_factory": factory for name in networks}
if is_discrete:  # Its default of 8,000 would update the targets only once in so short a run.
    config = d3rlpy.algos.DiscreteCQLConfig(
        learning_rate=3e-4,
        target_update_interval=100,
        reward_scaler=preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
        **common,
    )
else:  # The rewards are scaled as in its reproduction of the paper.
    config = d3rlpy.algos.IQLConfig(
        action_scaler=preprocessing.MinMaxActionScaler(),
        reward_scaler=preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
        **common,
    )
learner, started = config.create(), time.perf_counter()
learner.fit(
    dataset,
    job["updates"],
    job["updates"],
    logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
    show_progress=False,
)
Path(job["out"]).with_suffix(".json").write_text(json.dumps(time.perf_counter() - started))
learner.save_policy(job["out"])
