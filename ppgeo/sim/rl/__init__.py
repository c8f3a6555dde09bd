"""Reinforcement learning with proximal policy optimisation (PPO)."""
