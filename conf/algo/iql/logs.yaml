# @package _global_
# IQL's held-out loss rises as its weights single out the best actions, so the last checkpoint counts.
train:
  best_by: updates
