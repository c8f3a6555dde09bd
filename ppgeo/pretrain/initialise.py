"""The networks that a run starts from: ImageNet, random, or someone's earlier work."""

from collections import defaultdict
from pathlib import Path
from statistics import median

from torch import nn

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.datasets.analysis.framed_footage import TrainingRecording
from ppgeo.datasets.shards.manifest import Recording
from ppgeo.depth.network import DepthNet
from ppgeo.encoders.encoder import Encoder, EncoderSpec, require_known
from ppgeo.encoders.factory import default_source, for_pretraining, is_timm_source
from ppgeo.encoders.weights import load_weights, read_model
from ppgeo.pose.network import MotionNet
from ppgeo.pose.projection import IntrinsicsNet, RecordingCameras
from ppgeo.pretrain.config import PretrainConfig
from ppgeo.pretrain.recipes import Recipe
from ppgeo.pretrain.tasks.networks import Geometry

GEOMETRY_BACKBONE, DEFAULT_ENCODER = "resnet18", "resnet34"
FOREIGN_STEPS = 100_000
"""How long another project's model is taken to have been trained."""


class Start:
    """What `--init` offers to each stage."""

    def __init__(self, config: PretrainConfig, recordings: list[Recording]) -> None:
        init, self.recordings, self.size = config.init, recordings, recordings[0].framing.size
        self.scheme, self.geometry_file, offered = "imagenet", None, None
        if init and is_timm_source(init):
            self.scheme, offered = init.split(":", 1)
        elif init:
            latest = read_model(init)
            if latest.description.get("kind") != "geometry":
                offered = latest.field("encoder", EncoderSpec).name
            if not offered or latest.description.get("has_geometry") or Path(init, "geometry").is_dir():
                self.geometry_file = read_model(init, "geometry")
        name = config.encoder or offered or DEFAULT_ENCODER
        require_known(name)
        require(
            offered in (None, name.partition(".")[0], name), f"{init}: is a {offered}, but --encoder asks for a {name}"
        )
        self.encoder_source = init if init and offered else default_source(name)

    def encoder(self) -> Encoder:
        encoder = for_pretraining(self.encoder_source, self.size)
        require(encoder.spec.channels == 3, f"{self.encoder_source}: is a gray encoder; start from the RGB one")
        return encoder

    def geometry(self, recipe: Recipe) -> tuple[Geometry, dict[str, nn.Module]]:
        """Stage 1's networks and, in a warm start, those of its parts that the file lacked, by name."""
        file, guided, missing = self.geometry_file, recipe.prior, dict[str, nn.Module]()
        if file and serialization.under("depth.", file.tensors):
            depth = DepthNet.from_model(file)
        else:
            depth = missing["depth network"] = DepthNet(self._backbone(), guided)
        if file and serialization.under("pose.head.", file.tensors):
            pose = MotionNet.from_model(file)
        elif file and serialization.under("pose.encoder.", file.tensors):
            pose = MotionNet(Encoder(file.field("pose_encoder", EncoderSpec)), guided)
            load_weights(pose.encoder, serialization.under("pose.encoder.", file.tensors), file.path, "pose encoder")
            missing["pose head"] = pose.head
        else:
            pose = missing["pose network"] = MotionNet(self._backbone().to_pairs(differences=guided), guided)
        cameras = _recording_cameras(self.recordings, file) if guided else _intrinsics(pose, file)
        measured = isinstance(cameras, RecordingCameras) and not cameras.learnable.any()
        if file and not (measured or (_knows_all(file, self.recordings) if guided else _has_intrinsics(file))):
            missing["camera"] = cameras
        return Geometry(depth, pose, cameras, recipe.solved_weight > 0), missing if file else {}

    def _backbone(self) -> Encoder:
        return for_pretraining(f"{self.scheme}:{GEOMETRY_BACKBONE}", self.size)


def stored_geometry(file: serialization.TensorFile, recordings: list[Recording]) -> Geometry:
    """A whole stage-1 model, with nothing random in it. Recordings it has not met keep ingest's camera."""
    depth, pose = DepthNet.from_model(file), MotionNet.from_model(file)
    cameras = _intrinsics(pose, file) if _has_intrinsics(file) else _recording_cameras(recordings, file)
    return Geometry(depth, pose, cameras, bool(file.description.get("uses_tracks")))


def steps_trained(file: serialization.TensorFile) -> int:
    about = file.description
    with serialization.reading(file.path):
        return int(about["earlier_steps"] + about["validation"]["step"]) if "validation" in about else FOREIGN_STEPS


def _has_intrinsics(file: serialization.TensorFile) -> bool:
    return bool(serialization.under("cameras.focal.", file.tensors))


def _knows_all(file: serialization.TensorFile, recordings: list[Recording]) -> bool:
    return {recording.id for recording in recordings} <= {known["id"] for known in file.description["recordings"]}


def _intrinsics(pose: MotionNet, file: serialization.TensorFile | None) -> IntrinsicsNet:
    network = IntrinsicsNet(pose.encoder.width)
    if file and _has_intrinsics(file):
        load_weights(network, serialization.under("cameras.", file.tensors), file.path, "intrinsics network")
    return network


def _recording_cameras(recordings: list[Recording], file: serialization.TensorFile | None) -> RecordingCameras:
    """Only turns reveal a focal length, so recordings that seem to come from one camera share theirs."""
    trained_on = file.field("recordings", list[TrainingRecording]) if file else []
    learnt = {known.id: known.camera.uncropped(known.framing.crop).fx for known in trained_on}
    cameras = [recording.camera.uncropped(recording.framing.crop) for recording in recordings]
    points = [recording.travel.uncropped(recording.framing.crop) for recording in recordings]
    leaders, lenses, measured = list[int](), list[int](), defaultdict[int, list[float]](list)
    for number, (recording, camera) in enumerate(zip(recordings, cameras, strict=True)):
        alike = (
            i
            for i in leaders
            if recordings[i].framing.fits(recording.framing.frame_size) and points[i].same_mount(points[number])
        )
        lenses.append(next(alike, number))
        if lenses[-1] == number:
            leaders.append(number)
        if recording.focal_source != "assumed":
            measured[lenses[-1]].append(camera.fx)
    shared = {lens: median(measured[lens]) if measured[lens] else learnt.get(recordings[lens].id) for lens in leaders}
    starts = [
        1.0 if recording.focal_source != "assumed" else learnt.get(recording.id, shared[lens] or camera.fx) / camera.fx
        for recording, camera, lens in zip(recordings, cameras, lenses, strict=True)
    ]
    return RecordingCameras(lenses, starts, [not measured[lens] for lens in lenses])
