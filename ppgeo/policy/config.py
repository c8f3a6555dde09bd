"""Choices about a policy that the command line needs without importing torch."""

from typing import Literal

Saliency = Literal["eigen-cam", "grad-cam", "visual-backprop"]
