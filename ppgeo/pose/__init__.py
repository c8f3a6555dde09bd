"""Rigid motion, the camera model, and the networks that predict motion."""
