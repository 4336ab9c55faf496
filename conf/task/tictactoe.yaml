# @package _global_
defaults:
  - pettingzoo
  - _self_
env:
  id: classic/tictactoe-v3
  self_play: true
  num_envs: 64
model:
  hidden: [128, 128]
  activation: relu
  normalise: false
ppo:
  lr: 2e-3
  gamma: 1
  entropy_coef: 0.15  # so that it also meets the positions that only bad play leads to
  pool_share: 0.25
  pool_every: 25_000
train:
  total_steps: 300_000
  validation_episodes: 500
  best_by: -loss
eval:
  episodes: 1000
