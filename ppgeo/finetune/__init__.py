"""Steering policies: training, evaluation, comparison and deployment."""
