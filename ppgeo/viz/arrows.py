"""Drawing captions, and driving commands as arrows, onto video frames."""

import math

import cv2

from ppgeo.imaging.arrays import Image

Colour = tuple[int, int, int]
"""Red, green and blue, each 0..255."""

_BLACK = (0, 0, 0)
# The layout of captions, in pixels.
_LINE_HEIGHT = 22
_BASELINE = 16
_CHARACTER_WIDTH = 9
_MARGIN = 6

_FULL_TURN_DEGREES = 70
"""The arrow's angle from the vertical at a steering of 1."""
_FULL_SPEED_LENGTH = 0.4
"""The arrow's length at a speed of 1, as a fraction of the image's height."""


def draw_caption(image: Image, caption: str, colour: Colour, line: int) -> None:
    """Draw text on a black bar at the top left of `image`, in place. `line` counts rows of text from 0."""
    top = _LINE_HEIGHT * line
    right = 2 * _MARGIN + _CHARACTER_WIDTH * len(caption)
    cv2.rectangle(image, (0, top), (right, top + _LINE_HEIGHT), _BLACK, cv2.FILLED)
    cv2.putText(image, caption, (_MARGIN, top + _BASELINE), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA)


def draw_command(image: Image, steering: float, speed: float, colour: Colour, caption: str, line: int) -> None:
    """Draw a driving command as an arrow from the bottom centre of the image, with a caption.

    Args:
        image: The RGB frame, which is changed in place.
        steering: Sets the arrow's angle, from -1 (right) to 1 (left).
        speed: Sets the arrow's length, from 0 to 1. A negative value gives a short arrow backwards.
        colour: The colour of the arrow and the caption.
        caption: The text to show at the top left.
        line: The caption's row of text, counted from 0.
    """
    height, width = image.shape[:2]
    angle = math.radians(_FULL_TURN_DEGREES) * max(-1.2, min(1.2, steering))
    length = _FULL_SPEED_LENGTH * height * max(-0.2, min(1.2, speed))
    base_x = width // 2
    base_y = round(0.92 * height)
    tip = (round(base_x - length * math.sin(angle)), round(base_y - length * math.cos(angle)))
    draw_caption(image, caption, colour, line)
    for stroke_colour, thickness in ((_BLACK, 6), (colour, 3)):  # The first stroke is the outline.
        cv2.arrowedLine(image, (base_x, base_y), tip, stroke_colour, thickness, cv2.LINE_AA, tipLength=0.15)
