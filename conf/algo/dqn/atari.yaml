# @package _global_
# The RL Zoo's settings, with eight envs, three-step returns and a duelling head.
env:
  num_envs: 8
dqn:
  lr: 1e-4
  buffer_size: 100_000  # 0.7 GB
  learning_starts: 100_000
  rollout_steps: 1
  updates_per_step: 0.25
  minibatch_size: 32
  target_every: 1000
  epsilon_end: 0.01
  exploration_share: 0.1
  duelling: true
  reward_clip: 1
