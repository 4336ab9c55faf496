# @package _global_
# An example of a method. Set any keys here: model.encoder, ppo.extra_losses, or algo itself.
ppo:
  lr: 1e-4
