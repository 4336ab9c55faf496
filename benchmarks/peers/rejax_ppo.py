"""Rejax on a CartPole workload, given as JSON."""

import json
import sys

import jax
from rejax import PPO

work = json.loads(sys.argv[1])
algorithm = PPO.create(
    env="CartPole-v1",
    agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
    num_envs=work["envs"],
    num_steps=work["rollout"],
    num_minibatches=work["envs"] * work["rollout"] // work["minibatch"],
    num_epochs=work["epochs"],
    total_timesteps=work["steps"],
    eval_freq=work["steps"],
    skip_initial_evaluation=True,
    learning_rate=1e-3,
    gamma=0.98,
    gae_lambda=0.8,
    ent_coef=0.0,
    max_grad_norm=0.5,
).replace(eval_callback=lambda *_: ())

jax.block_until_ready(jax.jit(algorithm.train)(jax.random.PRNGKey(0)))
