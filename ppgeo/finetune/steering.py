"""What a log's steering values mean: which is straight on, and which way is positive."""

from collections.abc import Sequence

import numpy as np

from ppgeo.datasets.arrays import Array
from ppgeo.datasets.epipolar import masked_quantile
from ppgeo.datasets.logs.drive import Drive
from ppgeo.datasets.tracks import track, tracking_image
from ppgeo.errors import require
from ppgeo.finetune.frames import LabelledFrames

_PAIRS = 120


def straight_value(steering: Array) -> float:
    """Zero, unless the values keep far from it, as servo pulses and 0..1 scales do."""
    low, middle, high = np.quantile(steering, (0.01, 0.5, 0.99))
    return (
        float(middle) if min(low, -high) > 0 or low > 0.02 * (high - low) or (low >= 0 and middle > 0.4 * high) else 0.0
    )


def positive_is_left(frames: LabelledFrames, rows: Array, drives: Sequence[Drive]) -> bool | None:
    """From how the picture moves when the driver steers; else from the format; None if neither tells."""
    signs: dict[bool, str] = {}
    for number, drive in enumerate(drives[:20]):
        agreement = _agreement(frames, rows[(frames.drive[rows] == number) & (frames.side[rows] == 0)])
        sign = agreement > 0 if abs(agreement) > (0.4 if drive.positive_left is None else 0.7) else drive.positive_left
        if sign is not None:
            signs[sign] = drive.name
    require(
        len(signs) < 2,
        f"{signs.get(True)}: positive steering turns left here but right in {signs.get(False)}; "
        "train on them apart, or pass --positive if they do agree",
    )
    return next(iter(signs), None)


def _agreement(frames: LabelledFrames, rows: Array) -> float:
    """The correlation of steering with the picture's shift to the right, which is what a left turn causes."""
    rows = rows[:-1][np.diff(rows) == 1]
    rows = rows[:: len(rows) // _PAIRS + 1]
    if len(rows) < 20:
        return 0.0
    tracks = np.stack(
        [track(tracking_image(frames.images[row]), tracking_image(frames.images[row + 1])) for row in rows]
    )
    flow = tracks[..., 2] - tracks[..., 0]
    shift, steering = masked_quantile(flow, np.abs(flow) > 1e-4, 0.5), frames.labels[rows, 0]
    return float(np.corrcoef(shift, steering)[0, 1]) if np.ptp(shift) and np.ptp(steering) else 0.0
