"""Generates drives with exact depth, pose and steering."""
