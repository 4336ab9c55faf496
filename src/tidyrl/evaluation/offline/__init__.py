"""Estimating a policy's return from logs. Start at estimate.py."""
