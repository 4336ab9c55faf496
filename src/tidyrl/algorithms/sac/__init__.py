"""Soft actor-critic. Start at sac.py."""
