"""Scores a policy in closed loop: it drives in a simulator, and so meets the consequences of its own mistakes.

As in a trial on a real road, a safety driver (the simulator's expert) takes over when the vehicle leaves its lane, and
hands control back near the lane's centre. Each takeover counts as an intervention.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import cv2
import numpy as np

from ppgeo.core.files import StrPath, write_csv
from ppgeo.core.options import checked
from ppgeo.core.outputs.file import output_file
from ppgeo.core.progress import progress
from ppgeo.core.serialization import Json
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.writer import write_video
from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.images import resize
from ppgeo.sim.config import DriveConfig
from ppgeo.sim.episode import Episode, Step, episode_metrics
from ppgeo.sim.pilots import Pilot
from ppgeo.sim.simulator import Info, Simulator, evaluation_seed
from ppgeo.viz.arrows import draw_command

HAND_BACK_OFFSET = 0.3
"""The distance from the lane's centre, in metres, within which the safety driver hands control back."""
MIN_TAKEOVER_SECONDS = 2.0
"""The shortest time for which the safety driver keeps control."""
VIDEO_WIDTH = 512
"""The width of the recorded video, in pixels."""
_FULL_ARROW_STEERING = 0.5
"""The fraction of full lock that the video shows as a fully turned arrow."""
_FULL_ARROW_SPEED = 12
"""The speed, in m/s, that the video shows as an arrow of full length."""
_POLICY_COLOUR = (255, 110, 255)
_SAFETY_DRIVER_COLOUR = (255, 70, 70)


@checked
def drive(
    policy: StrPath,
    config: DriveConfig = DriveConfig(),
    out: StrPath | None = None,
    video: StrPath | None = None,
    overwrite: bool = False,
) -> Json:
    """Let a policy drive in a simulator, on roads that training never uses, and score it.

    Args:
        policy: The path of a policy, or the baseline `straight` or `expert`.
        config: The simulator, the number of episodes, and changes to the camera and the commands.
        out: A CSV file for every step, which `trial` can read.
        video: An MP4 file for the camera's view, with the commands drawn on it.
        overwrite: Replace `out` and `video` if they exist.

    Returns:
        The policy's name, the metrics that docs/simulation.md lists, and the settings.
    """
    with ExitStack() as stack:
        csv_path = stack.enter_context(output_file(out, (".csv",), [policy], overwrite)) if out else None
        video_path = stack.enter_context(output_file(video, (".mp4",), [policy], overwrite)) if video else None
        episodes = _run_episodes(Pilot(policy, config), config, video_path)
        if csv_path:
            _write_steps(csv_path, _model_name(policy, config), episodes)
        return {"policy": str(policy), **episode_metrics(episodes), "settings": asdict(config)}


def _run_episodes(pilot: Pilot, config: DriveConfig, video_path: Path | None) -> list[Episode]:
    episodes = [Episode() for _ in range(config.episodes)]
    with Simulator(config) as simulator:
        if pilot.runner:
            pilot.runner.check_shape(simulator.size, f"--env {config.env}: its camera")

        def drive_all() -> Iterator[tuple[Image, Step]]:
            for number, episode in enumerate(progress(episodes, "drive", unit=" roads")):
                yield from _run_episode(simulator, pilot, config, evaluation_seed(config.seed, number), episode)

        if video_path:
            images = (_annotate(image, step) for image, step in drive_all())
            write_video(video_path, (Frame(index / simulator.fps, image) for index, image in enumerate(images)))
        else:
            for _ in drive_all():
                pass
    return episodes


def _run_episode(
    simulator: Simulator, pilot: Pilot, config: DriveConfig, seed: int, episode: Episode
) -> Iterator[tuple[Image, Step]]:
    """Drive one road and record it in `episode`. Yield each step with the image that the pilot saw."""
    wants_depth = bool(pilot.runner and pilot.runner.spec.sensor_size)
    options = {"camera_shift": config.camera_shift, "camera_tilt": config.camera_tilt, "depth": wants_depth}
    image, info = simulator.reset(seed=seed, options=options)
    pilot.reset()
    takeover_start = None
    done = False
    while True:
        time = len(episode.steps) / simulator.fps
        takeover_start = _update_takeover(takeover_start, time, info)
        is_manual = takeover_start is not None
        if config.brightness != 1:
            image = cv2.convertScaleAbs(image, alpha=config.brightness)
        # The pilot also runs during a takeover, so that its hidden state stays up to date.
        action = pilot.action(simulator, image, info)
        if is_manual:
            action = info.get("expert", action)

        step = _make_step(time, info, action, is_manual)
        episode.steps.append(step)
        yield image, step
        if done or (is_manual and "expert" not in info):
            episode.arrived = bool(info.get("success"))
            return
        image, _, terminated, truncated, info = simulator.step(action)
        done = terminated or truncated


def _update_takeover(takeover_start: float | None, time: float, info: Info) -> float | None:
    """Return the time at which the current takeover began, or None if the pilot is to drive this step."""
    if takeover_start is None:
        return time if info.get("off_lane") else None
    is_off_centre = abs(info.get("lane_offset", np.nan)) > HAND_BACK_OFFSET  # False if the offset is unknown.
    if time - takeover_start >= MIN_TAKEOVER_SECONDS and not is_off_centre:
        return None
    return takeover_start


def _make_step(time: float, info: Info, action: Array, is_manual: bool) -> Step:
    x, y = info.get("position", (np.nan, np.nan))
    return Step(
        time=time,
        x=float(x),
        y=float(y),
        speed=float(info["speed"]),
        autonomous=int(not is_manual),
        intervention=int(is_manual),
        collision=int(bool(info.get("collision"))),
        lane_offset=float(info.get("lane_offset", np.nan)),
        steering=float(action[0]),
    )


def _annotate(image: Image, step: Step) -> Image:
    """Return a copy of `image` at the video's size, which shows who drives, the steering and the speed."""
    height = round(VIDEO_WIDTH * image.shape[0] / image.shape[1])
    canvas = np.array(resize(image, (height, VIDEO_WIDTH)))
    driver = "SAFETY DRIVER" if step.intervention else "policy"
    colour = _SAFETY_DRIVER_COLOUR if step.intervention else _POLICY_COLOUR
    caption = f"{driver}  {step.speed:.1f} m/s"
    draw_command(canvas, step.steering / _FULL_ARROW_STEERING, step.speed / _FULL_ARROW_SPEED, colour, caption, 0)
    return canvas


def _model_name(policy: StrPath, config: DriveConfig) -> str:
    """Return the policy's name with the settings that differ from the defaults, so that `trial` keeps variants apart.

    Example:
        >>> _model_name("expert", DriveConfig(episodes=3, smoothing=0.5))
        'expert, smoothing 0.5'
    """
    changed_settings = [
        f"{key} {value}"
        for key, value in asdict(config).items()
        if value != getattr(DriveConfig, key) and key not in ("episodes", "seed")
    ]
    return ", ".join([str(policy), *changed_settings])


def _write_steps(csv_path: Path, model: str, episodes: list[Episode]) -> None:
    rows = ((model, lap, *step) for lap, episode in enumerate(episodes, 1) for step in episode.steps)
    write_csv(csv_path, ("model", "lap", *Step._fields), rows)
