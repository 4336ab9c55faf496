# @package _global_
model:
  normalise: false
dqn:
  lr: 1e-3
  lr_schedule: linear
  duelling: true
  epsilon_end: 0.1
train:
  total_steps: 99_968
  validate_every: 5000
  validation_episodes: 64
