# @package _global_
# Three agents share one policy, and cover three landmarks.
defaults:
  - pettingzoo
  - _self_
env:
  id: mpe2:mpe/simple_spread-v4
ppo:
  gamma: 0.95
train:
  total_steps: 200_000
