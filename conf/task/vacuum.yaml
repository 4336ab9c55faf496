# @package _global_
# Tencent Kaiwu's robot vacuum game, on generated apartments.
env:
  kind: vacuum
  num_envs: 64
  robot_count: 4
  charger_count: 4
  max_step: 1000
  battery_max: 200
  stagger: true
  map_variety: 0.25
  hardship: 1.0
  held_out_map_count: 64
  features: tidyrl.envs.vacuum.features
  reward: tidyrl.envs.vacuum.masked_reward
model:
  hidden: [32, 32]
  activation: relu
ppo:
  lr: 2e-3
  gamma: 0.99
  gae_lambda: 0.95
  rollout_steps: 128
  epochs: 3
  minibatch_size: 512
  entropy_coef: 0.005
train:
  total_steps: 500_000
  checkpoint_every: 25_000  # twenty stretches, for `reproduce --sample`
  validate_every: 250_000
  validation_episodes: 128
eval:
  episodes: 200
  worst_replays: 3
