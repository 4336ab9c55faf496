"""What the algorithms that learn from logs share. Start at learner.py."""
