# @package _global_
# Three agents share one policy, and cover three landmarks.
defaults:
  - pettingzoo
  - _self_
env:
  id: mpe2:mpe/simple_spread-v4
model:
  activation: relu
ppo:
  lr: 2e-3
  gamma: 0.9
  rollout_steps: 25
  epochs: 10
  minibatch_size: 200
train:
  total_steps: 160_000
