"""check, evaluate and promote, for a task that has only logs."""
