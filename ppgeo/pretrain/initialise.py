"""Build the networks that pretraining starts from: with ImageNet weights, random ones, or those of an earlier model.

Starting stage 1 from an earlier model is a "warm start". The file may lack some parts, such as the pose network's
head; those are newly initialised and reported, so that they can be fitted before the rest is trained.
"""

from collections import defaultdict
from pathlib import Path
from statistics import median

from torch import nn

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.core.serialization import TensorFile
from ppgeo.datasets.analysis.framed_footage import TrainingRecording
from ppgeo.datasets.shards.manifest import Recording
from ppgeo.depth.network import DepthNet
from ppgeo.encoders.encoder import Encoder, EncoderSpec, require_known
from ppgeo.encoders.factory import default_source, for_pretraining, is_timm_source
from ppgeo.encoders.weights import load_weights, read_model
from ppgeo.pose.intrinsics import IntrinsicsNet, RecordingCameras
from ppgeo.pose.network import MotionNet
from ppgeo.pretrain.config import PretrainConfig
from ppgeo.pretrain.recipes import Recipe
from ppgeo.pretrain.tasks.networks import GeometryModel

GEOMETRY_BACKBONE = "resnet18"
"""The encoder of stage 1's depth and pose networks."""
DEFAULT_ENCODER = "resnet34"
"""The encoder that stage 2 trains, unless `--encoder` or `--init` names another."""
FOREIGN_STEPS = 100_000
"""How many steps another project's model is assumed to have been trained for."""


class Initialiser:
    """The starting networks of both stages, as `--init` and `--encoder` ask for them.

    Attributes:
        geometry_file: The stage-1 model in `--init`, or None if it has none.
        encoder_source: Where stage 2's encoder gets its first weights.
        backbone_weights: Where new stage-1 backbones get theirs, such as "imagenet" or "random".
    """

    def __init__(self, config: PretrainConfig, recordings: list[Recording]) -> None:
        self.recordings = recordings
        self.size = recordings[0].framing.size
        self.backbone_weights = "imagenet"
        self.geometry_file: TensorFile | None = None

        init = config.init
        init_encoder = None  # The architecture of the encoder in `init`, if it has one.
        if init and is_timm_source(init):
            self.backbone_weights, init_encoder = init.split(":", 1)
        elif init:
            model = read_model(init)
            if model.description.get("kind") != "geometry":
                init_encoder = model.field("encoder", EncoderSpec).name
            if not init_encoder or model.description.get("has_geometry") or Path(init, "geometry").is_dir():
                self.geometry_file = read_model(init, "geometry")

        name = config.encoder or init_encoder or DEFAULT_ENCODER
        require_known(name)
        name_without_tag = name.partition(".")[0]
        require(
            init_encoder in (None, name_without_tag, name),
            f"{init}: is a {init_encoder}, but --encoder asks for a {name}",
        )
        self.encoder_source = init if init and init_encoder else default_source(name)

    def encoder(self) -> Encoder:
        """Build the encoder that stage 2 trains. This may download its weights."""
        encoder = for_pretraining(self.encoder_source, self.size)
        require(encoder.spec.channels == 3, f"{self.encoder_source}: is a gray encoder; start from the RGB one")
        return encoder

    def geometry(self, recipe: Recipe) -> tuple[GeometryModel, dict[str, nn.Module]]:
        """Build the model that stage 1 trains.

        Returns:
            The model, and in a warm start those of its parts that the file lacked, by a name for messages.
        """
        file = self.geometry_file
        guided = recipe.prior
        missing: dict[str, nn.Module] = {}

        if file and _has_weights(file, "depth."):
            depth = DepthNet.from_model(file)
        else:
            depth = DepthNet(self._new_backbone(), guided)
            missing["depth network"] = depth

        if file and _has_weights(file, "pose.head."):
            pose = MotionNet.from_model(file)
        elif file and _has_weights(file, "pose.encoder."):
            pose = MotionNet(Encoder(file.field("pose_encoder", EncoderSpec)), guided)
            load_weights(pose.encoder, serialization.under("pose.encoder.", file.tensors), file.path, "pose encoder")
            missing["pose head"] = pose.head
        else:
            pose = MotionNet(self._new_backbone().to_pairs(differences=guided), guided)
            missing["pose network"] = pose

        cameras = _recording_cameras(self.recordings, file) if guided else _intrinsics_net(pose, file)
        if file and self._cameras_need_fitting(cameras, file):
            missing["camera"] = cameras

        model = GeometryModel(depth, pose, cameras, uses_tracks=recipe.solved_weight > 0)
        return model, (missing if file else {})

    def _new_backbone(self) -> Encoder:
        return for_pretraining(f"{self.backbone_weights}:{GEOMETRY_BACKBONE}", self.size)

    def _cameras_need_fitting(self, cameras: RecordingCameras | IntrinsicsNet, file: TensorFile) -> bool:
        """Return whether some camera was neither measured by ingest nor learnt by the model in `file`."""
        if isinstance(cameras, IntrinsicsNet):
            return not _has_intrinsics_net(file)
        if not cameras.learnable.any():
            return False
        trained_on = {known["id"] for known in file.description["recordings"]}
        return any(recording.id not in trained_on for recording in self.recordings)


def stored_geometry(file: TensorFile, recordings: list[Recording]) -> GeometryModel:
    """Load a complete stage-1 model for use on `recordings`, with no part randomly initialised.

    Recordings that the model was not trained on keep the camera that ingest estimated.
    """
    depth = DepthNet.from_model(file)
    pose = MotionNet.from_model(file)
    cameras = _intrinsics_net(pose, file) if _has_intrinsics_net(file) else _recording_cameras(recordings, file)
    return GeometryModel(depth, pose, cameras, uses_tracks=bool(file.description.get("uses_tracks")))


def steps_trained(file: TensorFile) -> int:
    """Return how many steps a stored stage-1 model was trained for, including those before its own warm start."""
    description = file.description
    if "validation" not in description:
        return FOREIGN_STEPS
    with serialization.reading(file.path):
        return int(description["earlier_steps"] + description["validation"]["step"])


def _has_weights(file: TensorFile, prefix: str) -> bool:
    return bool(serialization.under(prefix, file.tensors))


def _has_intrinsics_net(file: TensorFile) -> bool:
    return _has_weights(file, "cameras.focal.")


def _intrinsics_net(pose: MotionNet, file: TensorFile | None) -> IntrinsicsNet:
    """Build the paper recipe's intrinsics network, with the weights in `file` if it has any."""
    network = IntrinsicsNet(pose.encoder.width)
    if file and _has_intrinsics_net(file):
        load_weights(network, serialization.under("cameras.", file.tensors), file.path, "intrinsics network")
    return network


def _recording_cameras(recordings: list[Recording], file: TensorFile | None) -> RecordingCameras:
    """Build the guided recipe's cameras, each starting at the best focal length that is known for its recording.

    In order of preference, that is: the one measured for the recording, the one that the model in `file` learnt for
    it, the one measured or learnt for its lens, and the one that ingest assumed. All are for the uncropped frame.
    """
    trained_on = file.field("recordings", list[TrainingRecording]) if file else []
    learnt_focals = {known.id: known.camera.uncropped(known.framing.crop).fx for known in trained_on}
    ingested_focals = [recording.camera.uncropped(recording.framing.crop).fx for recording in recordings]
    lenses = _group_by_lens(recordings)

    measured_focals: defaultdict[int, list[float]] = defaultdict(list)
    for recording, focal, lens in zip(recordings, ingested_focals, lenses, strict=True):
        if recording.focal_source != "assumed":
            measured_focals[lens].append(focal)
    lens_focals = {
        lens: median(measured_focals[lens]) if measured_focals[lens] else learnt_focals.get(recordings[lens].id)
        for lens in set(lenses)
    }

    initial_zooms = []
    for recording, focal, lens in zip(recordings, ingested_focals, lenses, strict=True):
        if recording.focal_source != "assumed":
            initial_zooms.append(1.0)
        else:
            best_focal = learnt_focals.get(recording.id, lens_focals[lens] or focal)
            initial_zooms.append(best_focal / focal)
    learnable = [not measured_focals[lens] for lens in lenses]
    return RecordingCameras(lenses, initial_zooms, learnable)


def _group_by_lens(recordings: list[Recording]) -> list[int]:
    """Return for each recording the index of the first one that seems to come from the same camera.

    Only turns reveal a focal length, so such recordings learn theirs together. They are recognised by having the
    same aspect ratio and nearly the same point of travel.
    """
    travel_points = [recording.travel.uncropped(recording.framing.crop) for recording in recordings]
    first_of_each_lens: list[int] = []
    lenses = []
    for index, recording in enumerate(recordings):
        for first in first_of_each_lens:
            same_shape = recordings[first].framing.fits(recording.framing.frame_size)
            if same_shape and travel_points[first].same_mount(travel_points[index]):
                lenses.append(first)
                break
        else:
            first_of_each_lens.append(index)
            lenses.append(index)
    return lenses
