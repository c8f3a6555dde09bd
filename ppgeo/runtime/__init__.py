"""Runs a trained policy without torch."""
