"""Backbones, grayscale, freezing, and weight import and export."""
