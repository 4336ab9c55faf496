# @package _global_
# A table of logs or a Minari dataset, with no simulator: set env.logs and env.columns.
env:
  kind: logs
  num_envs: 1
  filters: [rescale]
model:
  hidden: [128, 128]
  activation: relu
  log_std: -0.6
  hurdle: true
train:
  best_by: -held_out_loss
