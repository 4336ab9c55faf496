# @package _global_
model:
  normalise: false
dqn:
  lr: 6.3e-4
  buffer_size: 50_000
  epsilon_end: 0.1
train:
  total_steps: 99_968
  validate_every: 5000
