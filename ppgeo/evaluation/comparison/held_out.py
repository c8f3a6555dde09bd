"""The test frames of a comparison, and the checks that no model was trained on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppgeo.core import serialization
from ppgeo.core.errors import UserError, require
from ppgeo.datasets.analysis.framed_footage import TrainingRecording
from ppgeo.datasets.logs.drive import Drive
from ppgeo.encoders.factory import is_timm_source
from ppgeo.encoders.weights import read_model
from ppgeo.evaluation.config import CompareConfig
from ppgeo.finetune.data.dataset import FinetuneData, with_predicted_depth
from ppgeo.finetune.data.frames import LabelledFrames, labelled_rows, load_frames
from ppgeo.finetune.data.overlap import drives_showing, footage_samples
from ppgeo.imaging.arrays import Array
from ppgeo.policy.depth_input import SENSOR
from ppgeo.runtime.spec import PolicySpec

SALIENCY_FRAMES = 4
"""How many test frames the report shows with saliency maps."""


@dataclass(frozen=True)
class HeldOutSet:
    """The frames that every run is scored on: the `--test` logs, or else a held-out part of the training logs."""

    drives: Sequence[Drive]
    frames: LabelledFrames
    """All frames of `drives`."""
    rows: Array
    """Which of them are test frames."""

    @classmethod
    def from_test_drives(cls, drives: Sequence[Drive], data: FinetuneData, config: CompareConfig) -> HeldOutSet:
        """Decode the `--test` logs in the same way as the training `data`.

        Raises:
            UserError: If their frames have another shape, or some of their footage is in the training logs too.
        """
        framing = data.view.framing
        for drive in drives:
            require(
                framing.fits(drive.footage.size), f"{drive.name}: its frames have another shape than the training logs'"
            )
        frames = load_frames(
            drives, framing, ["steering"], config.state, depth=config.depth == SENSOR, time_offset=config.time_offset
        )
        same_files = [drive for drive in drives if drive.footage.fingerprint() in data.drive_fingerprints]
        copies = [drives[number] for number in drives_showing(frames, [footage_samples(data.frames)])]
        leaked = same_files + copies
        if leaked:
            raise UserError(f"{leaked[0].name}: its footage is among the training logs, so it cannot be a --test")
        return cls(drives, with_predicted_depth(frames, framing, data.depth_network), labelled_rows(frames))

    @property
    def steering(self) -> Array:
        """The driver's steering in each test frame."""
        return np.asarray(self.frames.labels[self.rows, 0])

    @property
    def saliency_rows(self) -> Array:
        """A few test rows whose steering ranges from a hard turn one way to a hard turn the other way."""
        count = len(self.rows)
        ranks = np.linspace(0.03 * count, 0.97 * count - 1, SALIENCY_FRAMES).astype(int)
        return np.asarray(self.rows[np.argsort(self.steering)[ranks]])

    def was_seen_by(self, source: str) -> bool:
        """Return whether the model at `source` was pretrained or fine-tuned on a drive that has test frames."""
        if is_timm_source(source):
            return False
        model = read_model(source)
        recordings = serialization.load(list[TrainingRecording], model.description.get("recordings", []), model.path)
        fingerprints = {recording.id for recording in recordings}
        samples = [recording.footage_samples for recording in recordings]
        if "policy" in model.description:
            spec = model.field("policy", PolicySpec)
            fingerprints |= set(spec.drives)
            samples.append(spec.footage_samples)
        tested_drives = set(self.frames.drive[self.rows].tolist())
        if tested_drives & set(drives_showing(self.frames, samples)):
            return True
        return any(self.drives[number].footage.fingerprint() in fingerprints for number in tested_drives)
