# @package _global_
dqn:
  lr: 6.3e-4
  buffer_size: 50_000
train:
  total_steps: 99_968
