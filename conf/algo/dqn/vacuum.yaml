# @package _global_
# Steps are cheap here, so it takes many, and learns from each about twice.
env:
  num_envs: 64
model:
  hidden: [32, 32]
dqn:
  n_steps: 5
  rollout_steps: 2
  updates_per_step: 0.0078125
  minibatch_size: 256
  learning_starts: 10_000
  target_every: 10_000
  duelling: true
  epsilon_end: 0.01
train:
  total_steps: 1_000_000
