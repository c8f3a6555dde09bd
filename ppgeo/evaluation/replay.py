"""The `replay` command: renders a logged drive as a video, with the policy's commands beside the driver's."""

from collections.abc import Iterator, Sequence

import numpy as np

from ppgeo.core.errors import require
from ppgeo.core.files import StrPath
from ppgeo.core.options import checked
from ppgeo.core.outputs.file import output_file
from ppgeo.core.serialization import Json
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.writer import write_video
from ppgeo.datasets.logs.combine import in_policy_unit
from ppgeo.datasets.logs.drive import Drive
from ppgeo.depth.predict import DepthPredictor
from ppgeo.encoders.weights import read_model
from ppgeo.evaluation.prediction import observation_batches, read_single_drive
from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.images import resize
from ppgeo.policy.config import Saliency
from ppgeo.policy.explain import explain
from ppgeo.policy.runner import TorchRunner
from ppgeo.runtime.spec import PolicySpec
from ppgeo.viz.arrows import draw_caption, draw_command
from ppgeo.viz.depth import DepthColourScale
from ppgeo.viz.saliency import with_heat

VIDEO_WIDTH = 640
"""The width of the camera's picture in the video, in pixels."""
_ARROW_COLOURS = {"driver": (90, 255, 120), "policy": (255, 110, 255)}
"""The RGB colour of each arrow and its caption."""
_NOVEL_COLOUR = (255, 70, 70)
_FAMILIAR_COLOUR = (220, 220, 220)
_DEFAULT_ARROW_LENGTH = 0.8
"""The length of the arrows where no speed or throttle is shown, as a fraction of the full length."""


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
    time_offset: float | None = None,
) -> Json:
    """Write a video of a drive, with arrows for the driver's and the policy's commands, and a saliency map.

    Args:
        policy: The folder of a fine-tuning run, or a policy that was exported as `.safetensors`.
        log: A log of one drive.
        out: The `.mp4` file to write.
        depth: A pretraining run or a depth model, whose predicted depth is shown beside each frame.
        columns: ROLE=NAME for each of the log's columns or topics that cannot be guessed.
        overwrite: Replace `out` if it exists.
        saliency: How to make the heat map of the image regions that matter to the policy.
        output: The command that Grad-CAM explains.
        time_offset: Seconds to add to the times of the labels. Default: measured from the picture.

    Returns:
        The file's name and its number of frames.
    """
    runner = TorchRunner.from_model(read_model(policy))
    spec = runner.spec
    drive = in_policy_unit(read_single_drive(log, spec, columns, time_offset), spec.steering_unit)
    require(output in spec.outputs, f"--output {output}: {policy} gives only {', '.join(spec.outputs)}")
    with output_file(out, (".mp4",), [policy, log, depth, drive.footage.path], overwrite) as path:
        depth_predictor = DepthPredictor.load(depth, drive.footage) if depth else None
        frames = _render_frames(runner, drive, depth_predictor, saliency, spec.outputs.index(output))
        count = write_video(path, frames)
    return {"out": str(out), "frames": count}


def _render_frames(
    runner: TorchRunner, drive: Drive, depth_predictor: DepthPredictor | None, saliency: Saliency, output_index: int
) -> Iterator[Frame]:
    """Run the policy over the drive, and yield the video's frames."""
    overlay = _Overlay(runner.spec, drive)
    depth_colours = DepthColourScale()
    for times, observations in observation_batches(runner, drive.footage, drive, "replay"):
        inputs = runner.inputs(observations)
        results, runner.hidden_state, heat_maps = explain(
            runner.policy, inputs, runner.hidden_state, saliency, output_index
        )
        images = [observation.image for observation in observations]
        labels = drive.labels_at(times, overlay.shown_outputs)
        pictures = list(map(overlay.draw, images, heat_maps, labels, results.cpu().numpy(), strict=True))
        if depth_predictor:
            framing = depth_predictor.view.framing
            depths = depth_predictor(np.stack([framing.apply(image) for image in images]))
            pictures = [
                depth_colours.beside(picture, framing, depth) for picture, depth in zip(pictures, depths, strict=True)
            ]
        for time, picture in zip(times, pictures, strict=True):
            yield Frame(time, picture)


class _Overlay:
    """Draws the saliency map, the commands and the novelty score on the frames of one drive."""

    def __init__(self, spec: PolicySpec, drive: Drive) -> None:
        self.spec = spec
        height, width = drive.footage.size
        self.size = (round(VIDEO_WIDTH * height / width), VIDEO_WIDTH)
        # Steering sets an arrow's angle. The speed, or else the throttle, sets its length if policy and log have it.
        speed_outputs = [name for name in ("speed", "throttle") if name in spec.outputs and name in drive.labels]
        self.shown_outputs = ["steering", *speed_outputs[:1]]
        self.shown_indices = [spec.outputs.index(name) for name in self.shown_outputs]

    def draw(self, image: Image, heat_map: Array, labels: Array, results: Array) -> Image:
        """Return the picture for a raw frame. `labels` follow `shown_outputs`, and `results` follow `spec.results`."""
        picture = np.array(resize(image, self.size))
        crop = self.spec.framing.crop.cut(picture)
        crop[:] = with_heat(crop, heat_map)
        self._draw_arrow(picture, "driver", labels, line=0)
        self._draw_arrow(picture, "policy", results[self.shown_indices], line=1)
        if self.spec.novelty:
            _draw_novelty(picture, results[-1], line=2)
        return picture

    def _draw_arrow(self, picture: Image, who: str, commands: Array, line: int) -> None:
        """Draw `commands` as an arrow, with a caption on the given line, unless one of them is missing."""
        if np.isnan(commands).any():
            return
        spec = self.spec
        leftwards = (commands[0] - spec.straight) / (3 * spec.spread[0])  # The full angle at 3 standard deviations.
        if spec.positive_left is False:
            leftwards = -leftwards
        length = _DEFAULT_ARROW_LENGTH
        if len(commands) > 1:
            speed_index = self.shown_indices[1]
            top_speed = abs(spec.mean[speed_index]) + 2 * spec.spread[speed_index]
            length = commands[1] / (top_speed or 1)
        values = [f"{name} {value:+.2f}" for name, value in zip(self.shown_outputs, commands, strict=True)]
        caption = "  ".join([f"{who}:", *values])
        draw_command(picture, leftwards, length, _ARROW_COLOURS[who], caption, line)


def _draw_novelty(picture: Image, novelty: float, line: int) -> None:
    if novelty > 1:
        draw_caption(picture, f"novelty {novelty:.2f}  NOT TRAINED FOR THIS", _NOVEL_COLOUR, line)
    else:
        draw_caption(picture, f"novelty {novelty:.2f}  familiar", _FAMILIAR_COLOUR, line)
