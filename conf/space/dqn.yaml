# @package _global_
# A search space for DQN: tidyrl train -m +space=dqn task=cartpole (needs the optuna extra)
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    n_trials: 20
    params:
      dqn.lr: tag(log, interval(1e-4, 5e-3))
      dqn.n_steps: choice(1, 3, 5)
      dqn.target_every: tag(log, int(interval(100, 5000)))
      dqn.exploration_share: interval(0.05, 0.5)
