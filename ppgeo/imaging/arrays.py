"""Array types shared by the data code."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Image = NDArray[Any]
"""uint8, (H, W, 3) RGB or (H, W) gray."""
Size = tuple[int, int]
"""Height and width in pixels."""
