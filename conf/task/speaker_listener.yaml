# @package _global_
# Two policies: the speaker sees the goal, and the listener moves.
defaults:
  - pettingzoo
  - _self_
env:
  id: mpe2:mpe/simple_speaker_listener-v4
  central_critic: true  # Without it, the two found no language in this many steps.
model:
  activation: relu
ppo:
  lr: 2e-3
  gamma: 0.8
  gae_lambda: 0.9
  rollout_steps: 25
  epochs: 8
  minibatch_size: 400
train:
  total_steps: 120_000
