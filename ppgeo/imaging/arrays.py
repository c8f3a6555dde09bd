"""Type aliases for NumPy arrays and images."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
"""An array of any shape and dtype."""
Image = NDArray[Any]
"""A uint8 image: RGB of shape (H, W, 3), or gray of shape (H, W)."""
Size = tuple[int, int]
"""Height and width in pixels."""
