# @package _global_
# A search space for PPO: tidyrl train -m +space=ppo task=cartpole (needs the optuna extra)
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    n_trials: 20
    params:
      ppo.lr: tag(log, interval(1e-4, 1e-2))
      ppo.gae_lambda: interval(0.8, 0.99)
      ppo.entropy_coef: tag(log, interval(1e-4, 3e-2))
      ppo.epochs: choice(2, 4, 10)
