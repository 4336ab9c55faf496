"""Behavioural cloning. Start at bc.py."""
