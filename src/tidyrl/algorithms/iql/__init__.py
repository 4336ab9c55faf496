"""Implicit Q-learning. Start at iql.py."""
