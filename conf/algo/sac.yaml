# @package _global_
# Soft actor-critic. The file in sac/ with the task's name, if there is one, is laid over this.
defaults:
  - _self_
  - sac: null
algo: sac
env:
  num_envs: 1
model:
  hidden: [256, 256]
  activation: relu
  critic: separate
sac:
  lr: 5e-4
  buffer_size: 1_000_000
