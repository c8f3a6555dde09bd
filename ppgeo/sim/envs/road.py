"""The demo's road, with a bicycle model. It follows the contract in docs/simulation.md."""

import math
from typing import Any

import gymnasium
import numpy as np

from ppgeo.datasets.synthetic.drive import CENTRE, FOCAL, FPS, FRAME_SIZE, FULL_LOCK, SPEED, WHEELBASE, steering_for
from ppgeo.datasets.synthetic.renderer import HALF_ROAD, Road
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.camera import Camera
from ppgeo.sim.control import ARRIVAL_REWARD, LANE_LIMIT, OFF_ROAD_PENALTY, lane_keeping, throttle_for

ACCELERATION, SPEED_RANGE = 3.0, (0.0, 14.0)
SLOWEST_LAP = 2.0
"""In m/s. An episode that is slower on average is cut short."""
_CAR_SIZE, _ONCOMING_OFFSET = (3.0, 1.8), -2.6


class SyntheticRoad(gymnasium.Env[Image, Array]):
    metadata = {"render_fps": FPS}  # noqa: RUF012

    def __init__(self, size: Size = FRAME_SIZE, length: float = 200.0, traffic: float = 0.0) -> None:
        """`length` is in metres. `traffic` is the number of oncoming cars for every 10 m."""
        self.size, self.length, self.traffic = (int(size[0]), int(size[1])), float(length), float(traffic)
        self.observation_space = gymnasium.spaces.Box(0, 255, (*self.size, 3), np.uint8)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Image, dict[str, Any]]:
        super().reset(seed=seed)
        options = options or {}
        self.road = Road(self.length, int(self.np_random.integers(2**63)))
        self.shift, tilt = options.get("camera_shift", 0.0), math.radians(options.get("camera_tilt", 0.0))
        # A slight tilt slides the picture.
        horizon = CENTRE[1] - FOCAL * self.size[1] / self.size[0] * math.tan(tilt)
        self.camera = Camera.with_square_pixels(FOCAL, (CENTRE[0], horizon), self.size)
        self.oncoming = self.np_random.uniform(30, 30 + 2 * self.length, round(self.traffic * self.length / 5))
        self.position, self.heading = self.road.place(0)
        self.speed, self.distance, self.offset, self.steps = SPEED, 0.0, 0.0, 0
        return self._observe()

    def step(self, action: Array) -> tuple[Image, float, bool, bool, dict[str, Any]]:
        steering, throttle = np.clip(action, -1, 1).tolist()
        self.speed = float(np.clip(self.speed + ACCELERATION * throttle / FPS, *SPEED_RANGE))
        turn = -math.tan(steering * FULL_LOCK) / WHEELBASE * self.speed / FPS
        midway, before = self.heading + turn / 2, self.distance
        self.position = self.position + self.speed / FPS * np.array([math.sin(midway), math.cos(midway)])
        self.heading, self.steps, self.oncoming = self.heading + turn, self.steps + 1, self.oncoming - SPEED / FPS
        self.distance, self.offset = self.road.locate(self.position)
        image, info = self._observe()
        lost = abs(self.offset) > HALF_ROAD
        reward = self.distance - before - OFF_ROAD_PENALTY * lost + ARRIVAL_REWARD * info["success"]
        return image, reward, lost or info["success"], self.steps / FPS > self.length / SLOWEST_LAP, info

    def _observe(self) -> tuple[Image, dict[str, Any]]:
        road, gaps = self.road, self.oncoming - self.distance
        cars = [
            road.car(self.oncoming[n], _ONCOMING_OFFSET, n) for n in np.flatnonzero(np.abs(gaps - 30) < 32).tolist()
        ]
        eye = self.position + self.shift * np.array([math.cos(self.heading), -math.sin(self.heading)])
        image, depth = road.render(eye, self.heading, self.camera, self.size, cars)
        ahead = road.curvature(self.distance + np.arange(0.5, 20))
        curvature = lane_keeping(ahead[0], self.offset, self.heading - road.place(self.distance)[1])
        comfortable = float(np.clip(math.sqrt(3 / (np.abs(ahead).max() + 1e-6)), 6, 10))
        return image, {
            "speed": self.speed,
            "position": tuple(self.position),
            "lane_offset": self.offset,
            "off_lane": abs(self.offset) > LANE_LIMIT,
            "collision": bool((np.abs(gaps) < _CAR_SIZE[0]).any())
            and abs(self.offset - _ONCOMING_OFFSET) < _CAR_SIZE[1],
            "success": self.distance >= self.length,
            "expert": np.clip([steering_for(np.array(curvature)), throttle_for(comfortable, self.speed)], -1, 1),
            "depth": depth,
            "camera_moved": True,
        }
