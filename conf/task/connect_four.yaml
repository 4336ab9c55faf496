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
  lr: 1.5e-3
  gamma: 0.95
  entropy_coef: 0.1  # so that it also meets the positions that only bad play leads to
  pool_share: 0.25
  pool_every: 80_000
train:
  total_steps: 800_000
  validation_episodes: 500
eval:
  episodes: 1000
