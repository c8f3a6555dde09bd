"""The camera's motion from each frame of a recording to the next."""

from dataclasses import astuple, dataclass
from itertools import chain, islice

import numpy as np
import torch

from ppgeo import stored
from ppgeo.datasets.arrays import Array, Image
from ppgeo.datasets.curation import Verdict, gather_evidence, judge
from ppgeo.datasets.epipolar import solve_motion
from ppgeo.datasets.footage.base import Footage
from ppgeo.datasets.footage.sequence import typical_interval
from ppgeo.datasets.images import resize, size_of
from ppgeo.datasets.tracks import track, tracking_image
from ppgeo.datasets.view import View, view_for
from ppgeo.errors import require
from ppgeo.hardware import Inference, to_float
from ppgeo.pose.camera import view_units
from ppgeo.pose.guidance import guided_motion
from ppgeo.pose.network import MotionNet
from ppgeo.pose.rigid import invert
from ppgeo.progress import progress

_BATCH = 32


@dataclass(frozen=True)
class Odometry:
    times: Array
    """(N,) of the frames."""
    motions: Array
    """`current_from_next` (N - 1, 6)."""
    by_network: Array
    """The same without help from tracks."""
    view: View


def estimate_motion(
    model: stored.TensorFile, footage: Footage, crop: str | None = None, camera: str | None = None
) -> Odometry:
    """The network sees pairs as far apart as it was trained on; their motion is shared out over the frames between."""
    network = Inference(MotionNet.from_model(model))
    with stored.reading(model.path):
        height, width = model.description["size"]
        view = view_for(footage, (height, width), model.description["recordings"], crop, camera)
    units = view_units(torch.tensor(astuple(view.camera)), (height, width))
    frames = view.frames()
    opening = list(islice(frames, 4 * _BATCH))
    require(len(opening) > 1, f"{footage.name}: has one frame; motion needs at least two")
    interval = typical_interval(np.array([frame.time for frame in opening]))
    stride = int(np.clip(round(view.gap / max(interval, 1e-3)), 1, len(opening) - 1))
    stream = iter(progress(chain(opening, frames), "odometry", unit=" frames"))
    times: list[float] = []
    motions, inputs, grays = [], list[Image](), list[Image]()
    while batch := list(islice(stream, _BATCH + stride - len(inputs))):
        times += [frame.time for frame in batch]
        inputs += [view.framing.apply(frame.image) for frame in batch]
        grays += [tracking_image(view.framing.crop.cut(frame.image)) for frame in batch]
        tracks, size = _track_pairs(grays, stride, view), size_of(grays[0])
        verdicts = judge(gather_evidence(tracks, solve_motion(tracks, view.camera, size), size), trackable=True)
        pairs = np.concatenate([inputs[:-stride], inputs[stride:]], axis=-1)
        # The network has only seen driving forwards: show it reversing the other way round.
        backwards = verdicts == Verdict.REVERSING
        pairs[backwards] = np.roll(pairs[backwards], 3, axis=-1)
        tracks[backwards] = np.roll(tracks[backwards], 2, axis=-1)
        seen = network(to_float(torch.from_numpy(pairs))).cpu() * (1 if model.description["guided"] else units)
        solved = solve_motion(tracks, view.camera, size)
        trust = torch.tensor(solved.confidence * model.description["uses_tracks"]).float()
        both = torch.stack([guided_motion(torch.tensor(solved.guide).float(), trust, seen), seen]) / units
        forwards = np.where(backwards[:, None], both.numpy(), invert(both).numpy())
        motions.append(np.hstack(list(forwards)) * (verdicts != Verdict.PARKED)[:, None])
        inputs, grays = inputs[-stride:], grays[-stride:]
    seconds = np.array(times)
    rates = np.concatenate(motions) / np.maximum(seconds[stride:] - seconds[:-stride], 1e-6)[:, None]
    middles, wanted = (seconds[stride:] + seconds[:-stride]) / 2, (seconds[1:] + seconds[:-1]) / 2
    shared = np.column_stack([np.interp(wanted, middles, rate) for rate in rates.T]) * np.diff(seconds)[:, None]
    return Odometry(seconds, shared[:, :6], shared[:, 6:], view)


def _track_pairs(grays: list[Image], stride: int, view: View) -> Array:
    size = size_of(grays[0])
    usable = 255 * (resize(255 * view.mask.astype(np.uint8), size) > 127).astype(np.uint8)
    return np.stack([track(first, second, usable) for first, second in zip(grays, grays[stride:], strict=False)])
