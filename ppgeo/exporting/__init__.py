"""Writes encoders, depth networks and policies as files for other programs."""
