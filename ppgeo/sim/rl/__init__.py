"""Reinforcement learning with PPO."""
