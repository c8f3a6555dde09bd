"""The work of `ppgeo odometry`: estimate the camera's motion from each frame of a recording to the next.

Consecutive frames are often too close together to show the motion well. So it is measured on pairs that are as far
apart as those in training, turned into a velocity, and interpolated back to the intervals between frames.
"""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.core.files import StrPath, write_csv
from ppgeo.core.hardware import to_float
from ppgeo.core.options import NumbersText, checked
from ppgeo.core.outputs.file import output_file
from ppgeo.core.progress import progress
from ppgeo.datasets.analysis.curation import FrameStatus, classify_pairs
from ppgeo.datasets.analysis.epipolar import PairMotion
from ppgeo.datasets.analysis.framed_footage import FramedFootage, frame_for_model
from ppgeo.datasets.analysis.pairs import measure_pairs, solve_pairs
from ppgeo.datasets.analysis.tracks import tracking_image
from ppgeo.datasets.discover import open_footage
from ppgeo.datasets.footage.base import Footage, Frame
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
"""The CSV's columns: seconds, an axis-angle rotation in radians, and a translation in the depth's relative scale."""
PAIRS_PER_BATCH = 32
"""Frame pairs that go through the networks together."""
FRAME_RATE_SAMPLE = 128
"""The frame rate is measured on this many frames at the start."""


@dataclass(frozen=True)
class Odometry:
    """The camera's motion through a recording of N frames."""

    times: Array
    """The frames' times in seconds, shape (N,)."""
    motions: Array
    """`current_from_next` for each frame but the last, shape (N - 1, 6). Forwards is positive tz."""
    view: FramedFootage
    """The recording with the crop and camera that were used."""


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
    """Write the camera's motion from each frame to the next as a CSV.

    Args:
        source: A pretraining run folder, or another project's checkpoint with a pose network.
        frames: A video or a folder of images.
        out: The `.csv` to write, with the `COLUMNS`.
        crop: What to cut from the top, bottom, left and right. Default: framed like the training footage.
        camera: fx, fy, cx and cy in pixels of the raw frames. Default: estimated.
        network_only: Use the pose network alone, instead of solving the motion from corner tracks.
        overwrite: Replace `out` if it exists.

    Returns:
        The path `out`, the number of `rows` in it, and the `translation_unit`.
    """
    footage = open_footage(frames)
    with output_file(out, (".csv",), [source, frames, footage.path], overwrite) as path:
        model = read_model(source, "geometry")
        odometry = estimate_motion(model, footage, crop, camera, network_only)
        rows = np.column_stack([odometry.times[:-1], odometry.motions])
        write_csv(path, COLUMNS, rows.tolist())
    return {"out": str(out), "rows": len(odometry.motions), "translation_unit": "relative"}


def estimate_motion(
    model: serialization.TensorFile,
    footage: Footage,
    crop: str | None = None,
    camera: str | None = None,
    network_only: bool = False,
) -> Odometry:
    """Estimate the motion through `footage` with a stored geometry model. The options are as in `predict_odometry`."""
    pose = MotionNet.from_model(model)
    uses_tracks = model.description.get("uses_tracks") and not network_only
    depth = DepthNet.from_model(model) if uses_tracks else None
    view = frame_for_model(footage, model, crop, camera)
    estimator = _PairEstimator(pose, depth, view)

    frames = view.frames()
    first_frames = list(islice(frames, FRAME_RATE_SAMPLE))
    require(len(first_frames) > 1, f"{footage.name}: has one frame; motion needs at least two")
    stride = _pair_stride(first_frames, view.gap)
    all_frames = iter(progress(chain(first_frames, frames), "odometry", unit=" frames"))
    times, pair_motions = estimator.estimate_all(all_frames, stride)
    return Odometry(times, _per_frame_motions(pair_motions, times, stride), view)


def _pair_stride(frames: list[Frame], gap_seconds: float) -> int:
    """Return how many frames apart a pair must be to span about `gap_seconds`."""
    interval = typical_interval(np.array([frame.time for frame in frames]))
    stride = round(gap_seconds / max(interval, 1e-3))
    return int(np.clip(stride, 1, len(frames) - 1))


def _per_frame_motions(pair_motions: Array, times: Array, stride: int) -> Array:
    """Convert motions over `stride` frames (N - stride, 6) to motions between consecutive frames (N - 1, 6)."""
    pair_seconds = np.maximum(times[stride:] - times[:-stride], 1e-6)
    pair_velocities = pair_motions / pair_seconds[:, None]
    pair_midpoints = (times[stride:] + times[:-stride]) / 2
    frame_midpoints = (times[1:] + times[:-1]) / 2
    velocities = [np.interp(frame_midpoints, pair_midpoints, component) for component in pair_velocities.T]
    return np.asarray(np.column_stack(velocities) * np.diff(times)[:, None])


class _PairEstimator:
    """Estimates the motion of frame pairs.

    With a `depth` network, the motion is solved from tracks wherever there are enough, as in training.
    Without one, it all comes from the `pose` network.
    """

    def __init__(self, pose: MotionNet, depth: DepthNet | None, view: FramedFootage) -> None:
        self.pose = InferenceModel(pose)
        self.depth = None if depth is None else InferenceModel(depth)
        self.view = view
        self.camera = torch.tensor(astuple(view.camera))
        self.units = view_units(self.camera, view.framing.size)

    def estimate_all(self, frames: Iterator[Frame], stride: int) -> tuple[Array, Array]:
        """Return the times (N,) of `frames`, and `current_from_next` (N - stride, 6) of all pairs `stride` apart."""
        framing = self.view.framing
        times: list[float] = []
        motions: list[Array] = []
        inputs: list[Image] = []
        grays: list[Image] = []
        while new_frames := list(islice(frames, PAIRS_PER_BATCH + stride - len(inputs))):
            times += [frame.time for frame in new_frames]
            inputs += [framing.apply(frame.image) for frame in new_frames]
            grays += [tracking_image(framing.crop.cut(frame.image)) for frame in new_frames]
            motions.append(self._estimate_batch(inputs, grays, stride))
            # The last frames begin the first pairs of the next batch.
            inputs = inputs[-stride:]
            grays = grays[-stride:]
        return np.array(times), np.concatenate(motions)

    def _estimate_batch(self, inputs: list[Image], grays: list[Image], stride: int) -> Array:
        """Return `current_from_next` (N - stride, 6) for N network inputs and their gray tracking images."""
        view = self.view
        tracks, solved, statistics = measure_pairs(grays[:-stride], grays[stride:], view.mask, view.camera, view.travel)
        status = classify_pairs(statistics, trackable=True)
        reversing = status == FrameStatus.REVERSING
        parked = status == FrameStatus.PARKED
        pairs = np.concatenate([inputs[:-stride], inputs[stride:]], axis=-1)
        if reversing.any():
            # The networks have only seen driving forwards, so swap the two frames of a reversing pair.
            pairs[reversing] = np.roll(pairs[reversing], 3, -1)
            tracks[reversing] = np.roll(tracks[reversing], 2, -1)
            solved = solve_pairs(tracks, image_size(grays[0]), view.camera, view.travel).motion

        second_from_first = self._forward_motion(to_float(torch.from_numpy(pairs)), tracks, solved)
        # For a swapped pair, that is `current_from_next` already.
        current_from_next = np.where(reversing[:, None], second_from_first.numpy(), invert(second_from_first).numpy())
        return np.where(parked[:, None], 0.0, current_from_next)

    def _forward_motion(self, pairs: Tensor, tracks: Array, solved: PairMotion) -> Tensor:
        """Return `second_from_first` (P, 6) for `pairs` (P, 6, H, W) in which the vehicle drives forwards."""
        confidence = torch.tensor(solved.confidence).float()
        motion = torch.zeros(len(pairs), 6)  # In view units until the end.
        if self.depth is None or confidence.min() < 1:
            motion = self._network_motion(pairs)
        if self.depth is not None:
            disparity = self.depth(pairs[:, :3])[0]
            # Each pair is a clip of its own.
            motion = motion_from_tracks(
                track_motion=torch.tensor(solved.guide).float()[:, None],
                tracks=torch.from_numpy(solved.static(tracks))[:, None],
                confidence=confidence[:, None],
                inverse_depth=inverse_depth(disparity).cpu(),
                camera=self.camera.expand(len(pairs), 4),
                units=self.units,
                fallback=motion[:, None],
            )[:, 0]
        return motion / self.units

    def _network_motion(self, pairs: Tensor) -> Tensor:
        """Return the pose network's motion (P, 6) in view units."""
        network = self.pose.module
        clips = pairs.unflatten(1, (2, 3))
        motion: Tensor = self.pose(network.stack(clips)).cpu()
        return motion if network.guided else motion * self.units
