# @package _global_
# Two policies: the speaker sees the goal, and the listener moves.
defaults:
  - pettingzoo
  - _self_
env:
  id: mpe2:mpe/simple_speaker_listener-v4
ppo:
  gamma: 0.95
train:
  total_steps: 300_000
