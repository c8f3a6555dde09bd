"""Turns footage into training shards."""
