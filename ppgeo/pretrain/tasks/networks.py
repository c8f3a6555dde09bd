"""The model of stage 1: the networks that together turn a clip into depth, motion and a camera."""

from dataclasses import asdict, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ppgeo.core.hardware import float32
from ppgeo.core.serialization import Json
from ppgeo.datasets.shards.manifest import Recording
from ppgeo.depth.network import DepthNet, inverse_depth
from ppgeo.imaging import signatures
from ppgeo.pose.from_tracks import motion_from_tracks
from ppgeo.pose.intrinsics import IntrinsicsNet, RecordingCameras
from ppgeo.pose.network import MotionNet
from ppgeo.pose.projection import view_units
from ppgeo.pretrain.losses.clip import target_of
from ppgeo.pretrain.tasks.augment import pan_second_frames
from ppgeo.training.sampler import Batch

MAX_DESCRIBED_RECORDINGS = 10_000
"""The most recordings in a model's description. Later ones take the focal length of the first from their camera."""
MAX_FOOTAGE_SAMPLES = 20_000
"""The most frame signatures in a model's description, for all its recordings together."""


class GeometryEstimate(NamedTuple):
    """What a `GeometryModel` predicts for B clips of T frames."""

    disparities: list[Tensor]
    """Of the target frames, finest first, each of shape (B, 1, h, w)."""
    motion: Tensor
    """`next_from_current` of each pair of frames, shape (B, T - 1, 6)."""
    network_motion: Tensor
    """The same from the pose network alone, without the tracks."""
    camera: Tensor
    """fx, fy, cx and cy as fractions of the image, shape (B, 4)."""


class GeometryModel(nn.Module):
    """A depth network, a pose network and a camera model.

    Args:
        depth: Sees the target frame of a clip.
        pose: Sees each pair of consecutive frames.
        cameras: Gives the intrinsics.
        uses_tracks: Prefer the motion solved from corner tracks to the pose network's, wherever there are enough.
    """

    def __init__(
        self, depth: DepthNet, pose: MotionNet, cameras: RecordingCameras | IntrinsicsNet, uses_tracks: bool
    ) -> None:
        super().__init__()
        self.depth = depth
        self.pose = pose
        self.cameras = cameras
        self.uses_tracks = uses_tracks

    def forward(self, clips: Tensor, batch: Batch, scales: int = 1) -> GeometryEstimate:
        """Predict the depth, motion and camera of clips.

        Args:
            clips: RGB in 0..1, shape (B, T, 3, H, W).
            batch: What ingest measured for them: the cameras, the tracks, and the motion solved from those.
            scales: How many resolutions of disparity to predict.
        """
        size = clips.shape[-2:]
        clips_by_pairs = (len(clips), -1)
        targets = target_of(clips).contiguous(memory_format=torch.channels_last)
        disparities = self.depth(targets, scales)

        pairs = self.pose.stack(clips)
        added_motion: Tensor | float = 0.0
        if self.training and self.pose.guided and self.uses_tracks:
            added_motion = pan_second_frames(pairs)
        features = self.pose.encoder(pairs)
        network_motion = (self.pose.head(features) - added_motion).unflatten(0, clips_by_pairs)

        if isinstance(self.cameras, IntrinsicsNet):
            camera = self.cameras(features, size).unflatten(0, clips_by_pairs).mean(1)
        else:
            camera = self.cameras(batch["camera"], batch["recording"])

        with float32(clips.device):
            units = view_units(camera, size)[:, None]
            if self.pose.guided:  # A guided network predicts in view units.
                network_motion = network_motion / units
            motion = network_motion
            if self.uses_tracks:
                in_view_units = motion_from_tracks(
                    track_motion=batch["guide"],
                    tracks=batch["tracks"],
                    confidence=batch["confidence"],
                    inverse_depth=inverse_depth(disparities[0]),
                    camera=camera,
                    units=units,
                    fallback=network_motion * units,
                )
                motion = in_view_units / units
        return GeometryEstimate(disparities, motion, network_motion, camera)

    def describe(self, recordings: list[Recording]) -> Json:
        """Return what it takes to build this model again, and to frame new footage like its training `recordings`."""
        zooms = self.cameras.zoom().tolist() if isinstance(self.cameras, RecordingCameras) else [1.0] * len(recordings)
        described = recordings[:MAX_DESCRIBED_RECORDINGS]
        samples_each = MAX_FOOTAGE_SAMPLES // len(described)
        return {
            "kind": "geometry",
            "size": recordings[0].framing.size,
            "encoder": asdict(self.depth.encoder.spec),
            "pose_encoder": asdict(self.pose.encoder.spec),
            "guided_depth": self.depth.guided,
            "guided_pose": self.pose.guided,
            "uses_tracks": self.uses_tracks,
            "recordings": [
                _describe_recording(recording, zoom, samples_each)
                for recording, zoom in zip(described, zooms, strict=False)
            ],
        }


def _describe_recording(recording: Recording, zoom: float, sample_count: int) -> Json:
    """Return the stored form of a `TrainingRecording`, with the learnt `zoom` applied to its focal length."""
    camera = replace(recording.camera, fx=recording.camera.fx * zoom, fy=recording.camera.fy * zoom)
    all_samples = signatures.from_text([recording.footage_samples])
    kept_samples = signatures.thin(all_samples, sample_count)
    return {
        "id": recording.id,
        "framing": asdict(recording.framing),
        "camera": asdict(camera),
        "travel": asdict(recording.travel),
        "gap": recording.gap,
        "cropped_by_user": bool(recording.options["crop"]),
        "footage_samples": signatures.to_text(kept_samples),
    }
