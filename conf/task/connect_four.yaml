# @package _global_
defaults:
  - pettingzoo
  - _self_
env:
  id: classic/connect_four-v3
  self_play: true
  num_envs: 64
ppo:
  epochs: 3
  lr: 1e-3
  entropy_coef: 0.03
  pool_size: 5
  pool_share: 0.25
  pool_every: 100_000
train:
  total_steps: 700_000
  validation_episodes: 500
eval:
  episodes: 1000
