"""Turns labelled drives into training batches."""
