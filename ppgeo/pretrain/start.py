"""The networks that a run starts from."""

from collections import defaultdict
from statistics import median

from ppgeo import stored
from ppgeo.datasets.framing import Camera, Framing, same_mount
from ppgeo.datasets.manifest import Recording
from ppgeo.depth.network import DepthNet
from ppgeo.encoders.models import load_weights
from ppgeo.encoders.sources import for_pretraining
from ppgeo.pose.camera import IntrinsicsNet, RecordingCameras
from ppgeo.pose.network import MotionNet
from ppgeo.pretrain.geometry import Geometry
from ppgeo.pretrain.recipes import Recipe

GEOMETRY_BACKBONE = "resnet18"


def fresh_geometry(scheme: str, recordings: list[Recording], recipe: Recipe) -> Geometry:
    """`scheme` is "imagenet" or "random"."""
    guided = recipe.prior
    depth, pose = (for_pretraining(f"{scheme}:{GEOMETRY_BACKBONE}", recordings[0].framing.size) for _ in range(2))
    cameras = _recording_cameras(recordings, {}) if guided else IntrinsicsNet(pose.width)
    return Geometry(
        DepthNet(depth, guided),
        MotionNet(pose.to_pairs(differences=guided), guided),
        cameras,
        guided,
        recipe.rotation_weight > 0,
    )


def stored_geometry(model: stored.TensorFile, recordings: list[Recording]) -> Geometry:
    """A whole stage-1 model for `recordings`. Those it has not met keep the camera that ingest found."""
    depth, pose = DepthNet.from_model(model), MotionNet.from_model(model)
    cameras: RecordingCameras | IntrinsicsNet
    if stored.under("cameras.focal.", model.tensors):
        cameras = IntrinsicsNet(pose.encoder.width)
        load_weights(cameras, stored.under("cameras.", model.tensors), model.path, "intrinsics network")
    else:
        with stored.reading(model.path):
            known = {
                r["id"]: Camera(**r["camera"]).uncropped(Framing.from_json(r["framing"]).crop).fx
                for r in model.description["recordings"]
            }
        cameras = _recording_cameras(recordings, known)
    return Geometry(depth, pose, cameras, model.description["guided"], model.description["uses_tracks"])


def _recording_cameras(recordings: list[Recording], known: dict[str, float]) -> RecordingCameras:
    """`known` are focal lengths learnt before, by recording id, in frame widths.

    Only turns reveal a focal length, so recordings that seem to come from one camera share theirs.
    """
    cameras = [recording.camera.uncropped(recording.framing.crop) for recording in recordings]
    leaders, lenses = list[int](), list[int]()
    for number, recording in enumerate(recordings):
        alike = (
            i
            for i in leaders
            if recordings[i].framing.fits(recording.framing.frame_size) and same_mount(cameras[i], cameras[number])
        )
        lenses.append(next(alike, number))
        leaders += [number] * (lenses[-1] == number)
    measured = defaultdict(list)
    for recording, camera, lens in zip(recordings, cameras, lenses, strict=True):
        if recording.focal_source != "assumed":
            measured[lens].append(camera.fx)
    starts = [
        known.get(r.id, median(measured[lens]) if measured[lens] and r.focal_source == "assumed" else camera.fx)
        / camera.fx
        for r, camera, lens in zip(recordings, cameras, lenses, strict=True)
    ]
    return RecordingCameras(lenses, starts, [not measured[lens] for lens in lenses])
