"""Driving commands drawn as vectors."""

import math

import cv2

from ppgeo.imaging.arrays import Image

Colour = tuple[int, int, int]


def draw_caption(image: Image, caption: str, colour: Colour, line: int) -> None:
    cv2.rectangle(image, (0, 22 * line), (12 + 9 * len(caption), 22 * (line + 1)), (0, 0, 0), cv2.FILLED)
    cv2.putText(image, caption, (6, 22 * line + 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA)


def draw_command(image: Image, leftwards: float, pace: float, colour: Colour, caption: str, line: int) -> None:
    """An arrow from the bottom centre. `leftwards` (-1..1) sets its angle and `pace` (-1..1) its length."""
    height, width = image.shape[:2]
    angle, length = math.radians(70) * max(-1.2, min(1.2, leftwards)), 0.4 * height * max(-0.2, min(1.2, pace))
    foot = (width // 2, round(0.92 * height))
    tip = (round(foot[0] - length * math.sin(angle)), round(foot[1] - length * math.cos(angle)))
    draw_caption(image, caption, colour, line)
    for shade, thickness in (((0, 0, 0), 6), (colour, 3)):
        cv2.arrowedLine(image, foot, tip, shade, thickness, cv2.LINE_AA, tipLength=0.15)
