"""Stable-Baselines3 on a workload, given as JSON. It prints its seconds as JSON."""

import json
import sys
import time

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

work = json.loads(sys.argv[1])
torch.set_num_threads(work["threads"])
if work["task"] == "atari":
    import ale_py  # noqa: F401  It registers the games.

    env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", work["envs"], seed=0), 4)
    policy, settings = "CnnPolicy", {"learning_rate": 2.5e-4, "clip_range": 0.1, "ent_coef": 0.01}
else:
    env = make_vec_env("CartPole-v1", work["envs"], seed=0)
    policy, settings = "MlpPolicy", {"learning_rate": 1e-3, "gamma": 0.98, "gae_lambda": 0.8}
shape = {"n_steps": work["rollout"], "batch_size": work["minibatch"], "n_epochs": work["epochs"]}
model = PPO(policy, env, seed=0, device=work["device"], **shape, **settings)

updates, train = [], model.train


def timed_train() -> None:
    start = time.perf_counter()
    train()
    updates.append(time.perf_counter() - start)


model.train, start = timed_train, time.perf_counter()
model.learn(work["steps"])
print(json.dumps({"training": time.perf_counter() - start, "update": sum(updates)}))
