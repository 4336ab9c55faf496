"""What check, evaluate and promote do for a task that has logs and no simulator."""
