"""A drive replayed with the policy's commands beside the driver's."""

from collections.abc import Iterator, Sequence

import numpy as np

from ppgeo.core.errors import require
from ppgeo.core.files import StrPath
from ppgeo.core.options import checked
from ppgeo.core.outputs.file import output_file
from ppgeo.core.serialization import Json
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.writer import write_video
from ppgeo.depth.predict import DepthPredictor
from ppgeo.encoders.weights import read_model
from ppgeo.evaluation.prediction import follow, one_drive
from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.images import resize
from ppgeo.policy.config import Saliency
from ppgeo.policy.explain import explain
from ppgeo.policy.model import Policy
from ppgeo.policy.runner import TorchRunner
from ppgeo.runtime.spec import PolicySpec
from ppgeo.viz.arrows import draw_caption, draw_command
from ppgeo.viz.depth import DepthColourScale
from ppgeo.viz.saliency import with_heat

WIDTH = 640
_LINES = (("driver", (90, 255, 120)), ("policy", (255, 110, 255)))


@checked
def replay(
    policy: StrPath,
    log: StrPath,
    out: StrPath,
    depth: StrPath | None = None,
    columns: Sequence[str] = (),
    overwrite: bool = False,
    saliency: Saliency = "eigen-cam",
    output: str = "steering",
) -> Json:
    """Writes an MP4. `depth` is a SOURCE whose depth is shown alongside; `output` is the one that Grad-CAM explains."""
    runner = TorchRunner(Policy.from_model(read_model(policy)))
    spec, drive = runner.spec, one_drive(log, runner.spec, columns)
    require(output in spec.outputs, f"--output {output}: {policy} gives only {', '.join(spec.outputs)}")
    size = (round(WIDTH * drive.footage.size[0] / drive.footage.size[1]), WIDTH)
    shown = ["steering", *[name for name in ("speed", "throttle") if name in spec.outputs and name in drive.labels][:1]]

    def pictures(predictor: DepthPredictor | None) -> Iterator[Frame]:
        colours, picked = DepthColourScale(), [spec.outputs.index(name) for name in shown]
        for times, observations in follow(runner, drive.footage, drive, "replay"):
            inputs, explained = runner.inputs(observations), spec.outputs.index(output)
            results, runner.memory, heats = explain(runner.policy, inputs, runner.memory, saliency, explained)
            true, predicted = drive.labels_at(times, shown), results.cpu().numpy()
            depths = (
                predictor(np.stack([predictor.view.framing.apply(m.image) for m in observations]))
                if predictor
                else heats
            )
            for number, moment in enumerate(observations):
                picture = np.array(resize(moment.image, size))
                inside = spec.framing.crop.cut(picture)
                inside[:] = with_heat(inside, heats[number])
                _draw(picture, spec, shown, (true[number], predicted[number, picked]))
                if spec.novelty:
                    _draw_novelty(picture, predicted[number, -1])
                if predictor:
                    picture = colours.beside(picture, predictor.view.framing, depths[number])
                yield Frame(times[number], picture)

    with output_file(out, (".mp4",), [policy, log, depth, drive.footage.path], overwrite) as path:
        count = write_video(path, pictures(DepthPredictor.load(depth, drive.footage) if depth else None))
    return {"out": str(out), "frames": count}


def _draw_novelty(picture: Image, novelty: float) -> None:
    verdict, colour = ("NOT TRAINED FOR THIS", (255, 70, 70)) if novelty > 1 else ("familiar", (220, 220, 220))
    draw_caption(picture, f"novelty {novelty:.2f}  {verdict}", colour, len(_LINES))


def _draw(picture: Image, spec: PolicySpec, names: list[str], commands: tuple[Array, Array]) -> None:
    for line, ((who, colour), values) in enumerate(zip(_LINES, commands, strict=True)):
        if np.isnan(values).any():
            continue
        leftwards = (values[0] - spec.straight) / (3 * spec.spread[0]) * (-1 if spec.positive_left is False else 1)
        last = spec.outputs.index(names[-1])
        pace = values[-1] / (abs(spec.mean[last]) + 2 * spec.spread[last] or 1) if last else 0.8
        caption = f"{who}:  " + "  ".join(f"{name} {value:+.2f}" for name, value in zip(names, values, strict=True))
        draw_command(picture, leftwards, pace, colour, caption, line)
