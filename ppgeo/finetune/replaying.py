"""A drive replayed with the policy's commands beside the driver's."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch

from ppgeo.datasets.arrays import Array, Image
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.writer import write_video
from ppgeo.datasets.images import resize
from ppgeo.datasets.logs.find import read_drives
from ppgeo.depth.predict import DepthPredictor
from ppgeo.encoders.models import read_model
from ppgeo.errors import require
from ppgeo.files import StrPath, new_file
from ppgeo.finetune.driver import BATCH, TorchDriver
from ppgeo.finetune.policy import Policy, PolicySpec, encode, pool
from ppgeo.progress import progress
from ppgeo.stored import Json
from ppgeo.viz.arrows import draw_command
from ppgeo.viz.depth import SteadyColours
from ppgeo.viz.saliency import eigen_cam, with_heat

WIDTH = 640
_LINES = (("driver", (90, 255, 120)), ("policy", (255, 110, 255)))


def replay(
    policy: StrPath,
    log: StrPath,
    out: StrPath,
    depth: StrPath | None = None,
    columns: Sequence[str] = (),
    overwrite: bool = False,
) -> Json:
    """Writes an MP4. `depth` is a SOURCE whose depth is shown alongside."""
    path, drives = new_file(out, (".mp4",), overwrite), read_drives(log, columns, for_training=False)
    require(len(drives) == 1, f"{log}: holds {len(drives)} drives; name one of them")
    drive, driver = drives[0], TorchDriver(Policy.from_model(read_model(policy)))
    driver.check_shape(drive.footage.size, drive.name)
    spec, predictor = driver.spec, DepthPredictor.load(depth, drive.footage) if depth else None
    size = (round(WIDTH * drive.footage.size[0] / drive.footage.size[1]), WIDTH)
    shown = ["steering", *[name for name in ("speed", "throttle") if name in spec.outputs and name in drive.labels][:1]]

    def pictures() -> Iterator[Frame]:
        stream, colours = iter(progress(drive.footage.frames(), "replay", unit=" frames")), SteadyColours()
        while batch := list(islice(stream, BATCH)):
            with torch.no_grad():
                maps = encode(
                    driver.policy.encoder, driver.to_input(np.stack([spec.framing.apply(f.image) for f in batch]))
                )
                predicted = (
                    driver.policy.commands(pool(maps)).cpu().numpy()[:, [spec.outputs.index(name) for name in shown]]
                )
            true = drive.labels_at(np.array([frame.time for frame in batch]), shown)
            depths: Array | list[Array] = (
                predictor(np.stack([predictor.view.framing.apply(f.image) for f in batch])) if predictor else []
            )
            for number, (frame, heat) in enumerate(zip(batch, eigen_cam(maps), strict=True)):
                picture = np.array(resize(frame.image, size))
                inside = spec.framing.crop.cut(picture)
                inside[:] = with_heat(inside, heat)
                _draw(picture, spec, shown, (true[number], predicted[number]))
                if predictor:
                    picture = colours.beside(picture, predictor.view.framing, depths[number])
                yield Frame(frame.time, picture)

    return {"out": str(path), "frames": write_video(path, pictures())}


def _draw(picture: Image, spec: PolicySpec, names: list[str], commands: tuple[Array, Array]) -> None:
    for line, ((who, colour), values) in enumerate(zip(_LINES, commands, strict=True)):
        if np.isnan(values).any():
            continue
        leftwards = (values[0] - spec.straight) / (3 * spec.spread[0]) * (-1 if spec.positive_left is False else 1)
        last = spec.outputs.index(names[-1])
        pace = values[-1] / (abs(spec.mean[last]) + 2 * spec.spread[last]) if last else 0.8
        caption = f"{who}:  " + "  ".join(f"{name} {value:+.2f}" for name, value in zip(names, values, strict=True))
        draw_command(picture, leftwards, pace, colour, caption, line)
