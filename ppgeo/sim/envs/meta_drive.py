"""Adapts the MetaDrive 0.4.3 simulator to the contract in docs/simulation.md.

The task is to keep to the middle one of three lanes.
"""

import logging
import math
from typing import Any

import gymnasium
import numpy as np
from metadrive import MetaDriveEnv
from metadrive.component.sensors.depth_camera import DepthCamera
from metadrive.component.sensors.rgb_camera import RGBCamera

from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.sim.control import LANE_LIMIT, OFF_ROAD_PENALTY, lane_keeping_curvature, throttle_for

ROAD_COUNT = 10_000
"""The number of different roads (MetaDrive's scenarios) that a seed selects from."""
MIDDLE_LANE = 1
"""The index of the lane to keep to."""
CRUISE_SPEED = 8.0
"""The speed at the start, which the expert holds, in m/s."""
CAMERA_POSITION = (0.0, 0.8, 1.5)
"""MetaDrive's default position for a camera on the vehicle: metres to the right, ahead and up."""


class _MetricDepthCamera(DepthCamera):  # type: ignore[misc]
    """A camera that reads depth in metres from the depth buffer.

    MetaDrive's own depth has only 8 bits, and comes from a compute shader that not every graphics driver supports.
    """

    def _dispatch_compute(self, task: Any) -> Any:
        """Skip MetaDrive's shader."""
        return task.done

    def read(self, engine: Any) -> Array:
        """Return the latest frame's depth in metres, shape (H, W)."""
        texture = self.depth_tex
        near = self.lens.getNear()
        far = self.lens.getFar()
        engine.graphicsEngine.extractTextureData(texture, engine.win.getGsg())
        buffer = np.frombuffer(texture.getRamImage(), np.float32).reshape(texture.getYSize(), -1)
        # The buffer's rows run from bottom to top. Its values are linear in inverse depth, from 0 (near) to 1 (far).
        inverse_depth = 1 / near + np.flipud(buffer).astype(float) * (1 / far - 1 / near)
        return np.asarray(1 / inverse_depth)


class MetaDrive(gymnasium.Env[Image, Array]):
    """MetaDrive as a Gymnasium environment with camera images, an expert driver and lane measurements.

    Args:
        size: The height and width of the camera's images.
        map: MetaDrive's description of the road, with a letter for each block. C is a curve.
        traffic: MetaDrive's traffic density.
        **settings: Passed to MetaDrive as they are. They override the defaults here.
    """

    metadata = {"render_fps": 10}  # noqa: RUF012

    def __init__(self, size: Size = (160, 320), map: str = "CC", traffic: float = 0.0, **settings: Any) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 255, (*size, 3), np.uint8)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
        self.size = size
        self.world: Any = None
        """MetaDrive's own environment, which the first `reset` starts."""
        self.settings = _default_settings(map, traffic) | settings

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Image, dict[str, Any]]:
        """Start an episode, and return its first image and info.

        Args:
            seed: Selects the road.
            options: May hold `camera_shift` (metres to the right), `camera_tilt` (degrees down) and `depth`. A depth
                camera halves the simulation's speed, so there is only one if the first episode asks for `depth`.
        """
        super().reset(seed=seed)
        options = options or {}
        if self.world is None:
            self._start_world(with_depth=bool(options.get("depth")))
        road_number = int(self.np_random.integers(ROAD_COUNT)) if seed is None else seed % ROAD_COUNT
        self.world.reset(seed=road_number)
        self._mount_cameras(options.get("camera_shift", 0.0), options.get("camera_tilt", 0.0))
        image, _, _, _, info = self.step(np.zeros(2))  # Renders the first image from the cameras' new position.
        return image, info

    def step(self, action: Array) -> tuple[Image, float, bool, bool, dict[str, Any]]:
        """Apply steering (positive to the left) and throttle, each in -1..1, for one frame.

        Returns:
            Gymnasium's image, reward, terminated, truncated and info.
        """
        world = self.world
        observation, reward, terminated, truncated, world_info = world.step(action.tolist())
        vehicle = world.agent
        lane = vehicle.navigation.current_ref_lanes[MIDDLE_LANE]
        lane_distance, lane_offset = lane.local_coordinates(vehicle.position)
        info = {
            "speed": vehicle.speed,
            "position": tuple(vehicle.position),
            "lane_offset": lane_offset,
            "off_lane": abs(lane_offset) > LANE_LIMIT,
            "collision": bool(world_info["crash_vehicle"] or world_info["crash_object"]),
            "success": bool(world_info["arrive_dest"]),
            "expert": _expert_action(vehicle, lane, lane_distance, lane_offset),
            "camera_moved": True,
        }
        if "depth" in self.sensors:
            info["depth"] = world.engine.get_sensor("depth").read(world.engine)
        # MetaDrive gives a stack of BGR frames, shape (H, W, 3, frames). Take the latest, as RGB.
        image = np.ascontiguousarray(observation["image"][..., ::-1, -1])
        return image, reward, terminated, truncated, info

    def close(self) -> None:
        """Shut MetaDrive down, if it was started."""
        if self.world is not None:
            self.world.close()

    def _start_world(self, with_depth: bool) -> None:
        height, width = self.size
        self.sensors = {"camera": (RGBCamera, width, height)}
        if with_depth:
            self.sensors["depth"] = (_MetricDepthCamera, width, height)
        self.world = MetaDriveEnv(self.settings | {"sensors": self.sensors})

    def _mount_cameras(self, shift: float, tilt: float) -> None:
        """Attach the cameras to the vehicle, moved `shift` metres to the right and turned `tilt` degrees down."""
        position = np.add(CAMERA_POSITION, (shift, 0, 0)).tolist()
        heading_pitch_roll = (0, -tilt, 0)
        for name in self.sensors:
            self.world.engine.get_sensor(name).track(self.world.agent.origin, position, heading_pitch_roll)


def _default_settings(road_map: str, traffic: float) -> dict[str, Any]:
    return {
        "show_interface": False,
        "show_fps": False,
        "norm_pixel": False,
        "preload_models": False,
        "store_map": False,
        "crash_vehicle_done": False,
        "crash_object_done": False,
        "on_continuous_line_done": False,
        "random_spawn_lane_index": False,
        "multi_thread_render": False,
        "image_observation": True,
        "stack_size": 1,
        "map": road_map,
        "map_region_size": 512 if len(road_map) <= 2 else 2048,
        "num_scenarios": ROAD_COUNT,
        "traffic_density": traffic,
        "speed_reward": 0.0,
        "out_of_road_penalty": OFF_ROAD_PENALTY,
        "horizon": 600 * len(road_map),
        "log_level": logging.ERROR,
        "vehicle_config": {"image_source": "camera", "show_navi_mark": False, "show_navigation_arrow": False},
        "agent_configs": {
            "default_agent": {"spawn_lane_index": (">", ">>", MIDDLE_LANE), "spawn_velocity": (CRUISE_SPEED, 0)}
        },
    }


def _expert_action(vehicle: Any, lane: Any, lane_distance: float, lane_offset: float) -> Array:
    """Return the steering and throttle that keep to `lane`. The vehicle's place along and across it is in metres."""
    # MetaDrive's angles grow to the left, but its offsets grow to the right, as all the controller's inputs do.
    lane_heading = lane.heading_theta_at(lane_distance)
    heading_a_metre_ahead = lane.heading_theta_at(lane_distance + 1)
    lane_curvature = _wrap_angle(lane_heading - heading_a_metre_ahead)
    heading_error = _wrap_angle(lane_heading - vehicle.heading_theta)
    curvature = lane_keeping_curvature(lane_curvature, lane_offset, heading_error)

    wheelbase = vehicle.FRONT_WHEELBASE + vehicle.REAR_WHEELBASE
    wheel_angle = -math.atan(wheelbase * curvature)
    steering = math.degrees(wheel_angle) / vehicle.max_steering
    throttle = throttle_for(CRUISE_SPEED, vehicle.speed)
    return np.asarray(np.clip([steering, throttle], -1, 1))


def _wrap_angle(angle: float) -> float:
    """Wrap an angle in radians to -pi..pi."""
    return math.remainder(angle, 2 * math.pi)
