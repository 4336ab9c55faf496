# @package _global_
# Any PettingZoo env: set env.id, and for a game of two sides env.self_play. Needs the extra.
defaults:
  - base/any_env
  - _self_
env:
  kind: pettingzoo
  num_envs: 32
ppo:
  rollout_steps: 64
  epochs: 4
  minibatch_size: 256
  entropy_coef: 0.01
train:
  total_steps: 300_000
  validation_episodes: 64
