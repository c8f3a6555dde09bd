"""Scores, compares and replays trained models."""
