# @package _global_
dqn:
  lr: 2.3e-3
  n_steps: 1
  rollout_steps: 256
  minibatch_size: 64
  target_every: 256
  epsilon_end: 0.04
  exploration_share: 0.16
train:
  total_steps: 49_920
