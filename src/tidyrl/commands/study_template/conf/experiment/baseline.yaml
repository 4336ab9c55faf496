# @package _global_
# Each task's own settings, unchanged.
