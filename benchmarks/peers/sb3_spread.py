"""Stable-Baselines3 through SuperSuit on simple_spread. Prints the mean test return."""

import json
import sys

import numpy as np
import supersuit
import torch
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

work = json.loads(sys.argv[1])
torch.set_num_threads(1)
torch.manual_seed(work["seed"])
np.random.seed(work["seed"])
game = simple_spread_v4.parallel_env()
agents = len(game.possible_agents)
env = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env())
env = supersuit.concat_vec_envs_v1(env, work["envs"], base_class="stable_baselines3")
settings = work["settings"] | {"policy_kwargs": {"activation_fn": torch.nn.ReLU}}
settings["learning_rate"] = lambda left: left * work["settings"]["learning_rate"]
env = VecNormalize(env, gamma=settings["gamma"])
# It counts a step for each agent.
model = PPO("MlpPolicy", env, device="cpu", **settings).learn(work["steps"] * agents)

total = 0.0
for seed in work["test_seeds"]:
    seen, _ = game.reset(seed=seed)
    while game.agents:
        batch = env.normalize_obs(np.array([seen[agent] for agent in game.agents]))
        actions, _ = model.predict(batch, deterministic=True)
        seen, rewards, *_ = game.step(dict(zip(game.agents, actions, strict=True)))
        total += sum(rewards.values()) / agents
print(total / len(work["test_seeds"]))
