"""PPO for several agents, and self-play. Start at ppo.py."""
