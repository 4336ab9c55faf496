"""Loading a user's modules, and finding which source and which files they use."""
