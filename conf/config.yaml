# Later layers win: the defaults in the code, the task, the algorithm, this file, an experiment,
# params.yaml, and the command line.
defaults:
  - defaults
  - task: vacuum
  - algo: ppo
  - _self_
