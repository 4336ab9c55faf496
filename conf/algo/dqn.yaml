# @package _global_
# Deep Q-learning. The file in dqn/ with the task's name, if there is one, is laid over this.
defaults:
  - _self_
  - dqn: null
algo: dqn
env:
  num_envs: 1
model:
  hidden: [256, 256]
  activation: relu
  critic: shared  # the value of a duelling head
dqn:
  lr: 5e-4
  n_steps: 3
  rollout_steps: 4
  updates_per_step: 0.5
  minibatch_size: 128
