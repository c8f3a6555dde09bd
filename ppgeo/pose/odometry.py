"""The camera's motion from each frame of a recording to the next."""

from dataclasses import astuple, dataclass
from itertools import chain, islice

import numpy as np
import torch

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.core.files import StrPath, write_csv
from ppgeo.core.hardware import to_float
from ppgeo.core.options import NumbersText, checked
from ppgeo.core.outputs.file import output_file
from ppgeo.core.progress import progress
from ppgeo.datasets.analysis.curation import FrameStatus, classify_pairs
from ppgeo.datasets.analysis.framed_footage import FramedFootage, frame_for_model
from ppgeo.datasets.analysis.pairs import measure_pairs, solve_pairs
from ppgeo.datasets.analysis.tracks import tracking_image
from ppgeo.datasets.discover import open_footage
from ppgeo.datasets.footage.base import Footage
from ppgeo.datasets.footage.sequence import typical_interval
from ppgeo.depth.network import DepthNet, inverse_depth
from ppgeo.encoders.inference import InferenceModel
from ppgeo.encoders.weights import read_model
from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.images import image_size
from ppgeo.pose.from_tracks import motion_from_tracks
from ppgeo.pose.network import MotionNet
from ppgeo.pose.projection import view_units
from ppgeo.pose.rigid import invert

COLUMNS = ("time", "rx", "ry", "rz", "tx", "ty", "tz")
_BATCH = 32


@dataclass(frozen=True)
class Odometry:
    times: Array
    """(N,) of the frames."""
    motions: Array
    """`current_from_next` (N - 1, 6)."""
    view: FramedFootage


@checked
def predict_odometry(
    source: StrPath,
    frames: StrPath,
    out: StrPath,
    crop: NumbersText | None = None,
    camera: NumbersText | None = None,
    network_only: bool = False,
    overwrite: bool = False,
) -> serialization.Json:
    """Writes the camera's motion from each frame to the next as a CSV."""
    footage = open_footage(frames)
    with output_file(out, (".csv",), [source, frames, footage.path], overwrite) as path:
        odometry = estimate_motion(read_model(source, "geometry"), footage, crop, camera, network_only)
        write_csv(path, COLUMNS, np.column_stack([odometry.times[:-1], odometry.motions]).tolist())
    return {"out": str(out), "rows": len(odometry.motions), "translation_unit": "relative"}


def estimate_motion(
    model: serialization.TensorFile,
    footage: Footage,
    crop: str | None = None,
    camera: str | None = None,
    network_only: bool = False,
) -> Odometry:
    """Pairs are as far apart as in training; their motion is shared out over the frames between."""
    pose = MotionNet.from_model(model)
    depth = DepthNet.from_model(model) if model.description.get("uses_tracks") and not network_only else None
    view = frame_for_model(footage, model, crop, camera)
    measure, frames = _Pairs(pose, depth, view), view.frames()
    opening = list(islice(frames, 4 * _BATCH))
    require(len(opening) > 1, f"{footage.name}: has one frame; motion needs at least two")
    interval = typical_interval(np.array([frame.time for frame in opening]))
    stride = int(np.clip(round(view.gap / max(interval, 1e-3)), 1, len(opening) - 1))
    stream = iter(progress(chain(opening, frames), "odometry", unit=" frames"))
    times, motions, inputs, grays = list[float](), list[Array](), list[Image](), list[Image]()
    while batch := list(islice(stream, _BATCH + stride - len(inputs))):
        times += [frame.time for frame in batch]
        inputs += [view.framing.apply(frame.image) for frame in batch]
        grays += [tracking_image(view.framing.crop.cut(frame.image)) for frame in batch]
        motions.append(measure(inputs, grays, stride))
        inputs, grays = inputs[-stride:], grays[-stride:]
    seconds = np.array(times)
    rates = np.concatenate(motions) / np.maximum(seconds[stride:] - seconds[:-stride], 1e-6)[:, None]
    middles, wanted = (seconds[stride:] + seconds[:-stride]) / 2, (seconds[1:] + seconds[:-1]) / 2
    shared = np.column_stack([np.interp(wanted, middles, rate) for rate in rates.T])
    return Odometry(seconds, shared * np.diff(seconds)[:, None], view)


class _Pairs:
    """With a `depth` network, motion is solved from tracks wherever there are enough, as in training."""

    def __init__(self, pose: MotionNet, depth: DepthNet | None, view: FramedFootage) -> None:
        self.pose, self.depth, self.view = InferenceModel(pose), depth and InferenceModel(depth), view
        self.camera = torch.tensor(astuple(view.camera))
        self.units = view_units(self.camera, view.framing.size)
        self.stack = pose.stack
        self.to_units = 1 if pose.guided else self.units

    def __call__(self, inputs: list[Image], grays: list[Image], stride: int) -> Array:
        """`current_from_next` (N - stride, 6) for N framed `inputs` and their tracking images."""
        view = self.view
        tracks, solved, statistics = measure_pairs(grays[:-stride], grays[stride:], view.mask, view.camera, view.travel)
        verdicts = classify_pairs(statistics, trackable=True)
        pairs = np.concatenate([inputs[:-stride], inputs[stride:]], axis=-1)
        # The networks have only seen driving forwards: show them reversing the other way round.
        backwards = verdicts == FrameStatus.REVERSING
        if backwards.any():
            pairs[backwards], tracks[backwards] = np.roll(pairs[backwards], 3, -1), np.roll(tracks[backwards], 2, -1)
            solved = solve_pairs(tracks, image_size(grays[0]), view.camera, view.travel).motion
        images = to_float(torch.from_numpy(pairs))
        trust = torch.tensor(solved.confidence).float()
        motion = torch.zeros(len(pairs), 6)
        if not self.depth or trust.min() < 1:
            motion = self.pose(self.stack(images.unflatten(1, (2, 3)))).cpu() * self.to_units
        if self.depth:
            guide, nearness = torch.tensor(solved.guide).float(), inverse_depth(self.depth(images[:, :3])[0]).cpu()
            static = torch.from_numpy(solved.static(tracks))
            cameras = self.camera.expand(len(pairs), 4)
            motion = motion_from_tracks(
                guide[:, None], static[:, None], trust[:, None], nearness, cameras, self.units, motion[:, None]
            )[:, 0]
        motion = motion / self.units
        forwards = np.where(backwards[:, None], motion.numpy(), invert(motion).numpy())
        return np.where((verdicts == FrameStatus.PARKED)[:, None], 0.0, forwards)
