"""Checking a run: auditing its folder, and retraining it from its record."""
