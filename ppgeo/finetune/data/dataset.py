"""Everything about a fine-tuning's data that does not depend on the encoder's weights or the seed."""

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
from ppgeo.finetune.data.frames import LabelledFrames, array_on_disk, labelled_rows, load_frames, shared_outputs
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
MIN_RELATIVE_STD = 0.05


@dataclass(frozen=True)
class FinetuneData:
    frames: LabelledFrames
    view: FramedFootage
    outputs: list[str]
    state: tuple[str, ...]
    positive_left: bool | None
    drives: list[str]
    depth_network: DepthNet | None
    training: Array
    validation: Array
    test: Array
    yaw: YawMeter

    @property
    def flips(self) -> bool:
        """Any state but speed and pedals may have a side, as a yaw rate or a turn signal has. A flip contradicts it."""
        return all(label_key(name) in OUTPUTS for name in self.state)

    def with_outputs(self, outputs: list[str]) -> "FinetuneData":
        """Return this data with the labels of `outputs` alone."""
        columns = [self.outputs.index(name) for name in outputs]
        labels = np.ascontiguousarray(self.frames.labels[:, columns])
        return replace(self, frames=replace(self.frames, labels=labels), outputs=outputs)

    def spec(self, rows: Array, validation: Array, head: str, fusion: str) -> PolicySpec:
        """For a policy that is trained on `rows`, and validated on `validation`."""
        frames, depth = self.frames, None
        values = np.column_stack([frames.labels, frames.state])
        means = values[rows].mean(axis=0, dtype=float).tolist()
        spreads = _spreads(values[rows], values[validation], len(self.outputs)).tolist()
        count = len(self.outputs)
        if frames.depth is not None and fusion != "none":
            some = frames.depth[rows[:: len(rows) // 100 + 1]]
            require((some > 0).any(), f"{self.view.footage.name}: its depth readings are all zero")
            network = describe_network(self.depth_network) if self.depth_network else None
            depth = DepthSpec(fusion, float(np.median(some[some > 0])), self.view.camera, frames.sensor_size, network)
        return PolicySpec(
            self.view.framing,
            self.view.horizon,
            self.outputs,
            means[:count],
            spreads[:count],
            straight_value(self.yaw, rows),
            self.positive_left,
            head,
            self.drives,
            frames.interval,
            dict(zip(self.state, zip(means[count:], spreads[count:], strict=True), strict=True)),
            depth,
        )


def _spreads(training: Array, validation: Array, output_count: int) -> Array:
    """Return the scale of each column of labels and then state (N, C): its deviation, but never a tiny one.

    Errors and inputs are divided by it, so a column that hardly varies in training would swamp the others.
    """
    deviations = training.std(axis=0, dtype=float)
    sizes = np.abs(training.mean(axis=0, dtype=float))
    overall = np.concatenate([training, validation]).std(axis=0, dtype=float)
    spreads = np.maximum.reduce([deviations, overall, MIN_RELATIVE_STD * sizes])
    is_output = np.arange(len(spreads)) < output_count
    is_constant = np.ptp(training, axis=0) == 0
    spreads[is_constant] = np.where(is_output, 0, np.maximum(spreads, 1))[is_constant]
    spreads[0] = deviations[0]  # Augmentation and metrics count in deviations of the steering.
    return np.asarray(spreads)


def fingerprint_drives(drives: Sequence[Drive]) -> str:
    return serialization.digest(
        [(d.footage.fingerprint(), [v.round(6).tolist() for v in (d.times, *d.labels.values())]) for d in drives]
    )


def load_depth_network(config: PolicyConfig) -> DepthNet | None:
    return DepthNet.from_model(read_model(config.depth, "geometry")) if config.depth not in (None, SENSOR) else None


def recordings_of(encoder: Encoder) -> list[TrainingRecording]:
    """Return the recordings that `encoder` was pretrained on."""
    return serialization.load(list[TrainingRecording], encoder.recordings, "--encoder")


def choose_framing(
    drives: Sequence[Drive], encoder: Encoder, config: PolicyConfig, like: Framing | None = None
) -> FramedFootage:
    """Frames the longest drive's camera as `config` says, or else `like` before, or else as the encoder was."""
    size = parse_size(config.size) if config.size else like.size if like else encoder.spec.size or DEFAULT_SIZE
    footage = max(drives, key=lambda drive: len(drive.times)).footage
    return frame_footage(footage, size, recordings_of(encoder), config.crop or (like.crop if like else None))


def prepare(
    drives: Sequence[Drive],
    view: FramedFootage,
    config: PolicyConfig,
    network: DepthNet | None = None,
    with_test: bool = False,
) -> FinetuneData:
    """`network` predicts the depth, if `config` asks for that."""
    outputs = [name for name in shared_outputs(drives) if name not in map(label_key, config.state)]
    sensor = config.depth == SENSOR
    frames = load_frames(drives, view.framing, outputs, config.state, sides=not sensor, depth=sensor)
    rows = _without_copies(frames, drives)
    require(
        len(rows) >= MIN_FRAMES, f"{drives[0].name}: has {len(rows)} labelled frames; fine-tuning needs {MIN_FRAMES}"
    )
    rows, test = hold_out(frames, rows) if with_test else (rows, rows[:0])
    training, validation = hold_out(frames, rows)
    yaw = YawMeter(frames, view)
    positive_left = config.positive == "left" if config.positive else positive_is_left(yaw, training, drives)
    if positive_left is None:
        log.warning(
            "%s: cannot tell which way positive steering turns; shifts and side cameras need --positive", drives[0].name
        )
        training = training[frames.side[training] == 0]
    seen, frames = [drive.footage.fingerprint() for drive in drives], with_depth(frames, view.framing, network)
    return FinetuneData(
        frames, view, outputs, config.state, positive_left, seen, network, training, validation, test, yaw
    )


def _without_copies(frames: LabelledFrames, drives: Sequence[Drive]) -> Array:
    """Return the labelled rows, each stretch of footage once: a copy could land on the other side of the split."""
    rows = labelled_rows(frames)
    copies = copied_drives(frames)
    for copy, original in copies.items():
        log.warning("%s: skipped, as its frames are in %s too", drives[copy].name, drives[original].name)
    return np.asarray(rows[~np.isin(frames.drive[rows], list(copies))])


def with_depth(frames: LabelledFrames, framing: Framing, network: DepthNet | None) -> LabelledFrames:
    """Predicts each frame's depth once, if there is a `network`."""
    if network is None:
        return frames
    device, depth = start_accelerator().device, array_on_disk((len(frames.times), 1, *depth_size(framing)))
    inference = InferenceModel(network, device)
    for start in progress(range(0, len(depth), 32), "depth"):
        with inference.running() as fast:
            images = to_float(torch.tensor(frames.images[start : start + 32], device=device))
            depth[start : start + 32] = predict_depth(fast, images).cpu().numpy()
    return replace(frames, depth=depth)
