"""Which method is better, on which problem, and how sure that is."""
