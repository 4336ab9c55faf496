# @package _global_
model:
  normalise: false
sac:
  lr: 1e-3
  learning_starts: 100
train:
  total_steps: 19_968
