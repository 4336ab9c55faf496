# @package _global_
# Behavioural cloning. The model stays the task's, so that PPO can go on from its weights.
algo: bc
model:
  critic: none
bc: {}
train:
  total_steps: 2_000_000  # demonstrated steps to draw
