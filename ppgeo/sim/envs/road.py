"""The built-in simulator: the demo's winding road, driven with a kinematic bicycle model.

It follows the contract in docs/simulation.md. A position is x (to the right of the start) and z (ahead of it), in
metres. A heading is in radians, and grows in a right turn.
"""

import math
from typing import Any

import gymnasium
import numpy as np

from ppgeo.datasets.synthetic.drive import CENTRE, FOCAL, FPS, FRAME_SIZE, FULL_LOCK, SPEED, WHEELBASE, steering_for
from ppgeo.datasets.synthetic.renderer import HALF_ROAD, Road
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.camera import Camera
from ppgeo.sim.control import ARRIVAL_REWARD, LANE_LIMIT, OFF_ROAD_PENALTY, lane_keeping_curvature, throttle_for

ACCELERATION = 3.0
"""The acceleration at full throttle, in m/s^2."""
SPEED_RANGE = (0.0, 14.0)
"""The vehicle's lowest and highest speed, in m/s."""
MIN_MEAN_SPEED = 2.0
"""In m/s. An episode that is slower on average is cut short."""

_CAR_LENGTH = 3.0
_CAR_WIDTH = 1.8
"""Two cars collide if their centres are closer than a length along the road and a width across it, in metres."""
_ONCOMING_OFFSET = -2.6
"""The lane offset of oncoming cars, in metres. They drive on the left."""
_MIN_START_GAP = 30
"""The shortest distance to an oncoming car at the start of an episode, in metres."""

_EXPERT_LOOKAHEAD = 20
"""How far ahead the expert checks for curves, in metres."""
_EXPERT_LATERAL_ACCELERATION = 3
"""The sideways acceleration that the expert aims for in a curve, in m/s^2."""
_EXPERT_SPEED_RANGE = (6, 10)
"""The expert's lowest and highest target speed, in m/s."""


class SyntheticRoad(gymnasium.Env[Image, Array]):
    """A Gymnasium environment in which the task is to follow a random road to its end.

    Args:
        size: The height and width of the camera's images.
        length: The length of the road, in metres.
        traffic: The number of oncoming cars for every 10 m.
    """

    metadata = {"render_fps": FPS}  # noqa: RUF012

    def __init__(self, size: Size = FRAME_SIZE, length: float = 200.0, traffic: float = 0.0) -> None:
        self.size = (int(size[0]), int(size[1]))
        self.length = float(length)
        self.traffic = float(traffic)
        self.observation_space = gymnasium.spaces.Box(0, 255, (*self.size, 3), np.uint8)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Image, dict[str, Any]]:
        """Generate a road, put the vehicle at its start, and return the first image and info.

        Args:
            seed: Selects the road and its traffic.
            options: May hold `camera_shift` (metres to the right) and `camera_tilt` (degrees down).
        """
        super().reset(seed=seed)
        options = options or {}
        self.road = Road(self.length, int(self.np_random.integers(2**63)))
        self.camera_shift = options.get("camera_shift", 0.0)
        self.camera = self._tilted_camera(math.radians(options.get("camera_tilt", 0.0)))
        # Oncoming cars drive towards the vehicle, so they start out over twice the road's length.
        car_count = round(self.traffic * self.length / 5)
        self.car_distances = self.np_random.uniform(_MIN_START_GAP, _MIN_START_GAP + 2 * self.length, car_count)

        self.position, self.heading = self.road.place(0)
        self.speed = SPEED
        self.distance = 0.0
        self.lane_offset = 0.0
        self.steps = 0
        return self._observe()

    def step(self, action: Array) -> tuple[Image, float, bool, bool, dict[str, Any]]:
        """Apply steering (positive to the left) and throttle, each in -1..1, for one frame.

        Returns:
            Gymnasium's image, reward, terminated, truncated and info. The reward is the metres gained along the road,
            with a penalty for leaving it and a bonus for reaching its end.
        """
        steering, throttle = np.clip(action, -1, 1).tolist()
        previous_distance = self.distance
        self._move_vehicle(steering, throttle)
        self.car_distances = self.car_distances - SPEED / FPS
        self.steps += 1
        image, info = self._observe()

        is_off_road = abs(self.lane_offset) > HALF_ROAD
        reward = self.distance - previous_distance
        if is_off_road:
            reward -= OFF_ROAD_PENALTY
        if info["success"]:
            reward += ARRIVAL_REWARD
        terminated = is_off_road or info["success"]
        truncated = self.steps / FPS > self.length / MIN_MEAN_SPEED
        return image, reward, terminated, truncated, info

    def _tilted_camera(self, tilt: float) -> Camera:
        """Approximate a slight downward tilt, in radians, by sliding the image up."""
        height, width = self.size
        horizon = CENTRE[1] - FOCAL * width / height * math.tan(tilt)
        return Camera.with_square_pixels(FOCAL, (CENTRE[0], horizon), self.size)

    def _move_vehicle(self, steering: float, throttle: float) -> None:
        """Advance the bicycle model by one frame."""
        self.speed = float(np.clip(self.speed + ACCELERATION * throttle / FPS, *SPEED_RANGE))
        heading_change = -math.tan(steering * FULL_LOCK) / WHEELBASE * self.speed / FPS
        mean_heading = self.heading + heading_change / 2
        direction = np.array([math.sin(mean_heading), math.cos(mean_heading)])
        self.position = self.position + self.speed / FPS * direction
        self.heading = self.heading + heading_change
        self.distance, self.lane_offset = self.road.locate(self.position)

    def _observe(self) -> tuple[Image, dict[str, Any]]:
        car_gaps = self.car_distances - self.distance
        image, depth = self._render_camera(car_gaps)
        is_level_with_car = bool((np.abs(car_gaps) < _CAR_LENGTH).any())
        is_in_oncoming_lane = abs(self.lane_offset - _ONCOMING_OFFSET) < _CAR_WIDTH
        return image, {
            "speed": self.speed,
            "position": tuple(self.position),
            "lane_offset": self.lane_offset,
            "off_lane": abs(self.lane_offset) > LANE_LIMIT,
            "collision": is_level_with_car and is_in_oncoming_lane,
            "success": self.distance >= self.length,
            "expert": self._expert_action(),
            "depth": depth,
            "camera_moved": True,
        }

    def _render_camera(self, car_gaps: Array) -> tuple[Image, Array]:
        """Return the image and its depth in metres. `car_gaps` holds how far ahead each oncoming car is, in metres."""
        visible_cars = np.flatnonzero(np.abs(car_gaps - 30) < 32).tolist()  # From 2 m behind to 62 m ahead.
        cars = [self.road.car(self.car_distances[index], _ONCOMING_OFFSET, index) for index in visible_cars]
        rightwards = np.array([math.cos(self.heading), -math.sin(self.heading)])
        camera_position = self.position + self.camera_shift * rightwards
        return self.road.render(camera_position, self.heading, self.camera, self.size, cars)

    def _expert_action(self) -> Array:
        """Return the steering and throttle of a driver who keeps to the lane and slows down for curves."""
        curvatures_ahead = self.road.curvature(self.distance + np.arange(0.5, _EXPERT_LOOKAHEAD))
        _, road_heading = self.road.place(self.distance)
        curvature = lane_keeping_curvature(curvatures_ahead[0], self.lane_offset, self.heading - road_heading)
        sharpest_curvature = np.abs(curvatures_ahead).max() + 1e-6
        cornering_speed = math.sqrt(_EXPERT_LATERAL_ACCELERATION / sharpest_curvature)
        target_speed = float(np.clip(cornering_speed, *_EXPERT_SPEED_RANGE))
        return np.clip([steering_for(np.array(curvature)), throttle_for(target_speed, self.speed)], -1, 1)
