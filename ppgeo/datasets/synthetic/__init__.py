"""Generates drives whose depth, pose and steering are known exactly."""
