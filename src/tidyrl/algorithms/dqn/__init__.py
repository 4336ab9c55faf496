"""Deep Q-learning. Start at dqn.py."""
