"""Pixels and cameras: arrays, resizing, crops and the pinhole model."""
