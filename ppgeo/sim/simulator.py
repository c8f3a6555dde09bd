"""Opens a Gymnasium environment by its id, and holds it to the contract in docs/simulation.md."""

import ast
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np

from ppgeo.core.errors import UserError, first_line, require, require_extra
from ppgeo.imaging.arrays import Array, Image
from ppgeo.sim.config import SimulatorConfig

Info = dict[str, Any]
MAX_EPISODE_SECONDS = 1800
DEPTH_SCALE = 256
"""Recorded depth is 16-bit, in metres times this, and 0 beyond its range."""
_BUILT_IN = {"synthetic": "ppgeo.sim.envs.road:SyntheticRoad", "metadrive": "ppgeo.sim.envs.meta_drive:MetaDrive"}


def training_seed(seed: int, episode: int) -> int:
    """Even, where the seeds of unseen roads are odd."""
    return 2 * (seed * 1009 + episode)


def unseen_seed(seed: int, episode: int) -> int:
    return training_seed(seed, episode) + 1


def recorded_depth(metres: Array) -> Array:
    return np.where(metres < 65535 / DEPTH_SCALE, metres * DEPTH_SCALE + 0.5, 0).astype(np.uint16)


class Simulator(gymnasium.Wrapper[Image, Array, Image, Array]):
    def __init__(
        self,
        config: SimulatorConfig,
    ) -> None:
        self.name, options = config.env, dict(_parse_options(config.env_options))
        if config.env == "metadrive":
            require_extra("metadrive", "metadrive")
        env: Any
        try:
            if entry := _BUILT_IN.get(config.env):
                env = gymnasium.envs.registration.load_env_creator(entry)(**options)
            else:
                env = gymnasium.make(config.env, **options)
        except (gymnasium.error.Error, ImportError, TypeError, ValueError, KeyError) as error:
            raise UserError(f"--env {config.env}: cannot be opened ({first_line(error)})") from error
        super().__init__(env)
        seen, shape = env.observation_space, list(env.observation_space.shape or ())
        self._demand(seen.dtype == np.uint8 and shape[2:] == [3], "observations must be uint8 RGB images (H, W, 3)")
        self._demand(env.action_space.shape == (2,), "actions must be steering and throttle")
        self._demand(env.metadata.get("render_fps"), "metadata must give its steps a second as render_fps")
        self.size, self.fps = (shape[0], shape[1]), float(env.metadata["render_fps"])
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Image, Info]:
        image, info = self.env.reset(seed=seed, options=options)
        self._steps, moved = 0, any((options or {}).get(name) for name in ("camera_shift", "camera_tilt"))
        self._demand(math.isfinite(info.get("speed", math.nan)), "info must give the speed")
        self._demand(info.get("camera_moved") or not moved, "camera cannot be moved")
        self._demand(np.ptp(image, axis=(0, 1)).any(), "camera gives a single colour: its renderer has failed")
        return image, info

    def step(self, action: Array) -> tuple[Image, float, bool, bool, Info]:
        image, reward, ended, cut, info = self.env.step(np.clip(action, -1, 1).astype(np.float32))
        self._steps += 1
        return image, float(reward), ended, cut or self._steps >= MAX_EPISODE_SECONDS * self.fps, info

    def need(self, info: Info, key: str) -> Any:
        self._demand(key in info, f"info has no '{key}'")
        return info[key]

    def _demand(self, condition: object, complaint: str) -> None:
        require(condition, f"--env {self.name}: its {complaint}")


def _parse_options(entries: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    for key, equals, text in (entry.partition("=") for entry in entries):
        require(equals, f"--env-options {key}: must be KEY=VALUE")
        value: object = text
        with suppress(ValueError, SyntaxError):  # Anything that is not a literal is text.
            value = ast.literal_eval(text)
        yield key, value
