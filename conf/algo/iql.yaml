# @package _global_
# Implicit Q-learning. The model stays the task's, so that PPO can go on from its weights.
defaults:
  - _self_
  - iql: null
algo: iql
model:
  critic: none
iql: {}
train:
  total_steps: 2_560_000  # logged steps to draw
