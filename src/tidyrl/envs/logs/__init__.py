"""task=logs: episodes that were logged, with no simulator. Start at task.py."""
