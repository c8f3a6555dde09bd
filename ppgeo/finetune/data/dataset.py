"""Prepares labelled drives for fine-tuning: crops and decodes the frames, splits them and finds the steering's sign.

Nothing here depends on the encoder's weights or on the seed, so `compare` prepares the data once for all of its runs.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.core.hardware import to_float
from ppgeo.core.progress import progress
from ppgeo.datasets.analysis.framed_footage import FramedFootage, TrainingRecording, frame_footage
from ppgeo.datasets.logs.drive import Drive
from ppgeo.datasets.tables.columns import OUTPUTS, label_key
from ppgeo.depth.network import DepthNet
from ppgeo.encoders.encoder import DEFAULT_SIZE, Encoder
from ppgeo.encoders.inference import InferenceModel
from ppgeo.encoders.weights import read_model
from ppgeo.finetune.config import PolicyConfig
from ppgeo.finetune.data.frames import (
    LabelledFrames,
    array_on_disk,
    common_outputs,
    labelled_rows,
    load_frames,
    steering_rows,
)
from ppgeo.finetune.data.overlap import copied_drives
from ppgeo.finetune.data.splits import hold_out
from ppgeo.finetune.data.steering import YawMeter, positive_is_left, straight_value
from ppgeo.imaging.arrays import Array
from ppgeo.imaging.framing import Framing, parse_size
from ppgeo.policy.depth_input import SENSOR, depth_size, describe_network, predict_depth
from ppgeo.runtime.spec import DepthSpec, PolicySpec
from ppgeo.training.run_folder import start_accelerator

log = logging.getLogger(__name__)

MIN_FRAMES = 10
"""The fewest labelled frames that can be fine-tuned on."""
MIN_RELATIVE_STD = 0.05
"""The std that normalises a column is at least this fraction of the magnitude of its mean."""
_MEDIAN_DEPTH_FRAMES = 100
"""The median depth is taken over at most this many frames."""
_DEPTH_BATCH_SIZE = 32


@dataclass(frozen=True)
class FinetuneData:
    """Decoded frames, their split, and what is known about their camera and labels."""

    frames: LabelledFrames
    view: FramedFootage
    """The crop, input size, intrinsics and horizon of the camera that the policy is trained for."""
    outputs: list[str]
    """The names of the columns of `frames.labels`, steering first."""
    state: tuple[str, ...]
    """The names of the columns of `frames.state`."""
    positive_left: bool | None
    """Whether positive steering turns left. None if that is unknown."""
    drive_fingerprints: list[str]
    """Identify the footage of each drive."""
    depth_network: DepthNet | None
    """The network that predicted `frames.depth`, if one did."""
    training: Array
    """The rows of `frames` to train on."""
    validation: Array
    """The rows by which the best model is chosen."""
    test: Array
    """Rows that are kept out of both. Empty unless `prepare` was asked for them."""
    yaw_meter: YawMeter
    steering_unit: str | None
    """None if no log states one."""
    has_stills: bool
    """Whether some drive consists of separate photographs."""

    @property
    def flips(self) -> bool:
        """Whether frames may be mirrored.

        Any state but speed and pedals may tell left from right, as a yaw rate or a turn signal does. A mirrored frame
        would contradict it.
        """
        return all(label_key(name) in OUTPUTS for name in self.state)

    def with_outputs(self, outputs: list[str]) -> FinetuneData:
        """Return this data with only the labels of `outputs`."""
        columns = [self.outputs.index(name) for name in outputs]
        labels = np.ascontiguousarray(self.frames.labels[:, columns])
        return replace(self, frames=replace(self.frames, labels=labels), outputs=outputs)

    def spec(self, training_rows: Array, validation_rows: Array, head: str, fusion: str) -> PolicySpec:
        """Return the spec of a policy to be trained on these rows: its camera, inputs, outputs and their statistics."""
        values = np.column_stack([self.frames.labels, self.frames.state])
        output_count = len(self.outputs)
        driving_rows = steering_rows(self.frames, training_rows)
        means = values[training_rows].mean(axis=0, dtype=float).tolist()
        stds = _normalising_stds(values[training_rows], values[validation_rows], output_count).tolist()
        # Augmentation and metrics count in the true mean and std of the steering that is taught.
        means[0] = float(values[driving_rows].mean(axis=0, dtype=float)[0])
        stds[0] = float(values[driving_rows].std(axis=0, dtype=float)[0])
        state_statistics = zip(means[output_count:], stds[output_count:], strict=True)
        depth = self._depth_spec(training_rows, fusion)
        return PolicySpec(
            framing=self.view.framing,
            horizon=self.view.horizon,
            outputs=self.outputs,
            mean=means[:output_count],
            spread=stds[:output_count],
            straight=straight_value(self.yaw_meter, driving_rows),
            positive_left=self.positive_left,
            head=head,
            drives=self.drive_fingerprints,
            interval=self.frames.interval,
            state=dict(zip(self.state, state_statistics, strict=True)),
            depth=depth,
            steering_unit=self.steering_unit,
        )

    def _depth_spec(self, rows: Array, fusion: str) -> DepthSpec | None:
        if self.frames.depth is None or fusion == "none":
            return None
        stride = len(rows) // _MEDIAN_DEPTH_FRAMES + 1
        depth = self.frames.depth[rows[::stride]]
        readings = depth[depth > 0]
        require(len(readings), f"{self.view.footage.name}: its depth readings are all zero")
        network = describe_network(self.depth_network) if self.depth_network else None
        return DepthSpec(fusion, float(np.median(readings)), self.view.camera, self.frames.sensor_size, network)


def _normalising_stds(training: Array, validation: Array, output_count: int) -> Array:
    """Return the scale by which each column is normalised: its standard deviation, but never a tiny one.

    Errors and inputs are divided by it, so a column that hardly varies in training would swamp the others.

    Args:
        training: The labels and then the state of the training frames, shape (N, C).
        validation: The same for the validation frames.
        output_count: How many of the columns are labels.

    Returns:
        Shape (C,). A constant output gets 0, which makes the policy give its mean. A constant state gets at least 1.
    """
    training_stds = training.std(axis=0, dtype=float)
    overall_stds = np.concatenate([training, validation]).std(axis=0, dtype=float)
    magnitudes = np.abs(training.mean(axis=0, dtype=float))
    stds = np.maximum.reduce([training_stds, overall_stds, MIN_RELATIVE_STD * magnitudes])
    is_output = np.arange(len(stds)) < output_count
    is_constant = np.ptp(training, axis=0) == 0
    stds[is_constant] = np.where(is_output, 0, np.maximum(stds, 1))[is_constant]
    return np.asarray(stds)


def fingerprint_drives(drives: Sequence[Drive]) -> str:
    """Return a short hash of the drives' footage, times and labels, to notice when the logs of a run have changed."""
    contents = []
    for drive in drives:
        columns = [column.round(6).tolist() for column in (drive.times, *drive.labels.values())]
        contents.append((drive.footage.fingerprint(), columns))
    return serialization.digest(contents)


def load_depth_network(config: PolicyConfig) -> DepthNet | None:
    """Return the depth network that `--depth` names, or None if it is unset or `sensor`."""
    if config.depth is None or config.depth == SENSOR:
        return None
    return DepthNet.from_model(read_model(config.depth, "geometry"))


def recordings_of(encoder: Encoder) -> list[TrainingRecording]:
    """Return the recordings that `encoder` was pretrained on."""
    return serialization.load(list[TrainingRecording], encoder.recordings, "--encoder")


def choose_framing(
    drives: Sequence[Drive], encoder: Encoder, config: PolicyConfig, earlier: Framing | None = None
) -> FramedFootage:
    """Choose the crop and the input size for the camera of the longest drive.

    `--size` and `--crop` come first, then the `earlier` framing of a policy or comparison that is being continued, and
    last the way that the encoder's pretraining footage was framed.
    """
    if config.size:
        size = parse_size(config.size)
    elif earlier:
        size = earlier.size
    else:
        size = encoder.spec.size or DEFAULT_SIZE
    crop = config.crop or (earlier.crop if earlier else None)
    longest = max(drives, key=lambda drive: len(drive.times))
    return frame_footage(longest.footage, size, recordings_of(encoder), crop)


def prepare(
    drives: Sequence[Drive],
    view: FramedFootage,
    config: PolicyConfig,
    depth_network: DepthNet | None = None,
    with_test: bool = False,
) -> FinetuneData:
    """Decode the drives, split their frames, and find out which way positive steering turns.

    Args:
        drives: The labelled drives.
        view: The crop and the camera, from `choose_framing`.
        config: The options.
        depth_network: Predicts each frame's depth, if `--depth` names a network.
        with_test: Hold out test rows first, and split only the rest into training and validation.
    """
    state_keys = {label_key(name) for name in config.state}
    outputs = [name for name in common_outputs(drives) if name not in state_keys]
    has_sensor = config.depth == SENSOR
    frames = load_frames(
        drives,
        view.framing,
        outputs,
        config.state,
        sides=not has_sensor,
        depth=has_sensor,
        time_offset=config.time_offset,
    )
    rows = _rows_without_copies(frames, drives)
    driving_rows = steering_rows(frames, rows)
    which = "labelled frames" if len(driving_rows) == len(rows) else "labelled frames in which it drives forwards"
    require(
        len(driving_rows) >= MIN_FRAMES,
        f"{drives[0].name}: has {len(driving_rows)} {which}; fine-tuning needs {MIN_FRAMES}",
    )
    if outputs == ["steering"]:  # With pedals or speed among the outputs, the other frames teach when to stop.
        rows = driving_rows
    test = rows[:0]
    if with_test:
        rows, test = hold_out(frames, rows)
    training, validation = hold_out(frames, rows)

    yaw_meter = YawMeter(frames, view)
    positive_left = config.positive == "left" if config.positive else positive_is_left(yaw_meter, training, drives)
    if positive_left is None:
        log.warning(
            "%s: cannot tell which way positive steering turns; shifts and side cameras need --positive", drives[0].name
        )
        training = training[frames.side[training] == 0]
    return FinetuneData(
        frames=with_predicted_depth(frames, view.framing, depth_network),
        view=view,
        outputs=outputs,
        state=config.state,
        positive_left=positive_left,
        drive_fingerprints=[drive.footage.fingerprint() for drive in drives],
        depth_network=depth_network,
        training=training,
        validation=validation,
        test=test,
        yaw_meter=yaw_meter,
        steering_unit=next((drive.steering_unit for drive in drives if drive.steering_unit), None),
        has_stills=any(drive.are_stills for drive in drives),
    )


def _rows_without_copies(frames: LabelledFrames, drives: Sequence[Drive]) -> Array:
    """Return the labelled rows, without drives that copy another: a copy could land on the other side of the split."""
    rows = labelled_rows(frames)
    copies = copied_drives(frames)
    for copy, original in copies.items():
        log.warning("%s: skipped, as its frames are in %s too", drives[copy].name, drives[original].name)
    return np.asarray(rows[~np.isin(frames.drive[rows], list(copies))])


def with_predicted_depth(frames: LabelledFrames, framing: Framing, network: DepthNet | None) -> LabelledFrames:
    """Return `frames` with the depth that `network` predicts for each, or unchanged if there is no network."""
    if network is None:
        return frames
    device = start_accelerator().device
    depth = array_on_disk((len(frames.times), 1, *depth_size(framing)))
    inference = InferenceModel(network, device)
    for start in progress(range(0, len(depth), _DEPTH_BATCH_SIZE), "depth"):
        rows = slice(start, start + _DEPTH_BATCH_SIZE)
        with inference.running() as fast_network:
            images = to_float(torch.tensor(frames.images[rows], device=device))
            depth[rows] = predict_depth(fast_network, images).cpu().numpy()
    return replace(frames, depth=depth)
