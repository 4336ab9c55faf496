# @package _global_
# Soft actor-critic. The file in sac/ with the task's name, if there is one, is laid over this.
# docs/learning.md says what each part is for.
defaults:
  - _self_
  - sac: null
algo: sac
env:
  num_envs: 1
model:
  hidden: [128, 128]
  activation: relu
  critic: separate
  critic_norm: true
sac:
  lr: 1.5e-3
  lr_schedule: linear
  adam_epsilon: 1e-8
  n_steps: null
  buffer_size: 1_000_000
  minibatch_size: 128
  rollout_steps: 4
  updates_per_step: 2
  policy_every: 2
  clipped_double_q: null
  tau: 0.01
  temperature: 0.01
  entropy_per_value: -0.5
  group_lasso: 0.03
  scale_rewards: true
  noise_repeat: 64
