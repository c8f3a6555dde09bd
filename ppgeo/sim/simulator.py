"""Opens a driving simulator, and checks that it provides what ppgeo needs.

A simulator is a Gymnasium environment. Its observation is an RGB camera image, its action is steering and throttle,
and its `info` dictionary holds the speed and other measurements. docs/simulation.md gives the full contract.
"""

import ast
import math
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np

from ppgeo.core.errors import UserError, first_line, require, require_extra
from ppgeo.imaging.arrays import Array, Image
from ppgeo.sim.config import SimulatorConfig

Info = dict[str, Any]
"""The dictionary of measurements that a Gymnasium environment returns with each observation."""
MAX_EPISODE_SECONDS = 1800
"""The simulated time after which an episode is cut short."""
DEPTH_SCALE = 256
"""Depth is recorded as 16-bit integers, in metres times this."""
_MAX_RECORDED_METRES = 65535 / DEPTH_SCALE
_BUILT_IN = {"synthetic": "ppgeo.sim.envs.road:SyntheticRoad", "metadrive": "ppgeo.sim.envs.meta_drive:MetaDrive"}


def training_seed(seed: int, episode: int) -> int:
    """Return the seed of a road to train on. It is even, so it never equals an `evaluation_seed`."""
    return 2 * (seed * 1009 + episode)


def evaluation_seed(seed: int, episode: int) -> int:
    """Return the seed of a road to score a policy on. It is odd, so it never equals a `training_seed`."""
    return training_seed(seed, episode) + 1


def quantise_depth(metres: Array) -> Array:
    """Convert depth to the 16-bit form in which logs record it. Depth that is too far to fit becomes 0.

    Example:
        >>> quantise_depth(np.array([1.5, 1000.0])).tolist()
        [384, 0]
    """
    return np.asarray(np.where(metres < _MAX_RECORDED_METRES, metres * DEPTH_SCALE + 0.5, 0), np.uint16)


class Simulator(gymnasium.Wrapper[Image, Array, Image, Array]):
    """The environment that `config` names, with checks that raise `UserError` where it breaks the contract.

    Attributes:
        size: The height and width of the camera's images.
        fps: Steps per simulated second.
    """

    def __init__(self, config: SimulatorConfig) -> None:
        self.name = config.env
        env = _make_env(config)
        super().__init__(env)
        shape = list(env.observation_space.shape or ())
        is_rgb = env.observation_space.dtype == np.uint8 and shape[2:] == [3]
        self._require(is_rgb, "observations must be uint8 RGB images (H, W, 3)")
        self._require(env.action_space.shape == (2,), "actions must be steering and throttle")
        self._require(env.metadata.get("render_fps"), "metadata must give its steps a second as render_fps")
        self.size = (shape[0], shape[1])
        self.fps = float(env.metadata["render_fps"])
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Image, Info]:
        """Start an episode, and return its first image and info.

        Args:
            seed: Selects the road.
            options: May hold `depth` (whether it is wanted), `camera_shift` (metres to the right) and `camera_tilt`
                (degrees down).
        """
        image, info = self.env.reset(seed=seed, options=options)
        self._steps = 0
        options = options or {}
        wants_camera_moved = options.get("camera_shift") or options.get("camera_tilt")
        self._require(math.isfinite(info.get("speed", math.nan)), "info must give the speed")
        self._require(info.get("camera_moved") or not wants_camera_moved, "camera cannot be moved")
        self._require(np.ptp(image, axis=(0, 1)).any(), "camera gives a single colour: its renderer has failed")
        return image, info

    def step(self, action: Array) -> tuple[Image, float, bool, bool, Info]:
        """Apply steering (positive to the left) and throttle, each clipped to -1..1, for one step.

        Returns:
            Gymnasium's image, reward, terminated, truncated and info.
        """
        image, reward, terminated, truncated, info = self.env.step(np.clip(action, -1, 1).astype(np.float32))
        self._steps += 1
        is_out_of_time = self._steps >= MAX_EPISODE_SECONDS * self.fps
        return image, float(reward), terminated, truncated or is_out_of_time, info

    def required_info(self, info: Info, key: str) -> Any:
        """Return `info[key]`, or raise `UserError` if this simulator does not provide it."""
        self._require(key in info, f"info has no '{key}'")
        return info[key]

    def _require(self, condition: object, problem: str) -> None:
        require(condition, f"--env {self.name}: its {problem}")


def _make_env(config: SimulatorConfig) -> Any:
    options = _parse_options(config.env_options)
    if config.env == "metadrive":
        require_extra("metadrive", "metadrive")
    try:
        if config.env in _BUILT_IN:
            env_class = gymnasium.envs.registration.load_env_creator(_BUILT_IN[config.env])
            return env_class(**options)
        return gymnasium.make(config.env, **options)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError, KeyError) as error:
        raise UserError(f"--env {config.env}: cannot be opened ({first_line(error)})") from error


def _parse_options(entries: tuple[str, ...]) -> dict[str, Any]:
    """Parse KEY=VALUE entries. A value that is not a Python literal stays a string.

    Example:
        >>> _parse_options(("size=(72,128)", "map=CC"))
        {'size': (72, 128), 'map': 'CC'}
    """
    options: dict[str, Any] = {}
    for entry in entries:
        key, equals, text = entry.partition("=")
        require(equals, f"--env-options {key}: must be KEY=VALUE")
        options[key] = text
        with suppress(ValueError, SyntaxError):
            options[key] = ast.literal_eval(text)
    return options
