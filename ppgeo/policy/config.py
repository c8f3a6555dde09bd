"""Choices about a policy that the command line needs without importing torch."""

from typing import Literal

Saliency = Literal["eigen-cam", "grad-cam", "visual-backprop"]
"""The ways to make a heat map of the image regions that matter to a policy. docs/policies.md describes each."""
