# @package _global_
# Needs the atari extra. Choose the game with env.id.
env:
  kind: atari
  id: ALE/Pong-v5
  num_envs: 8
  kwargs:
    repeat_action_probability: 0.0  # as in the PPO paper; the v5 games' own setting is 0.25
  filters:
    - buttons
    - {name: frame_stack, frames: 4}
model:
  critic: shared
ppo:
  lr: 2.5e-4
  clip: 0.1
  clip_schedule: linear
  rollout_steps: 128
  epochs: 4
  minibatch_size: 256
  entropy_coef: 0.01
  scale_rewards: false
  reward_clip: 1
train:
  total_steps: 10_000_000
  checkpoint_every: 50_000
  validation_episodes: 4
eval:
  episodes: 10
