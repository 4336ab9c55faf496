"""What is stored: checkpoints, a run's folder, safe output, and all migrations."""
