# @package _global_
# Plain SAC, since the speed table races it against other libraries'.
model:
  hidden: [256, 256]
  critic_norm: false
  normalise: false
sac:
  lr: 1e-3
  lr_schedule: constant
  adam_epsilon: 1e-5
  n_steps: 1
  learning_starts: 100
  minibatch_size: 256
  rollout_steps: 1
  updates_per_step: 1
  policy_every: 1
  clipped_double_q: true
  tau: 0.005
  temperature: 1
  entropy_per_value: -1
  group_lasso: 0
  scale_rewards: false
  noise_repeat: 1
train:
  total_steps: 19_968
