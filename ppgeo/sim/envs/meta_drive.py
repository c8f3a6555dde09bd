"""MetaDrive 0.4.3 behind the contract in docs/simulation.md. The task is to keep the middle of three lanes."""

import logging
import math
from typing import Any

import gymnasium
import numpy as np
from metadrive import MetaDriveEnv
from metadrive.component.sensors.depth_camera import DepthCamera
from metadrive.component.sensors.rgb_camera import RGBCamera

from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.sim.control import LANE_LIMIT, OFF_ROAD_PENALTY, lane_keeping, throttle_for

ROADS, LANE, CRUISE = 10_000, 1, 8.0
MOUNT = (0.0, 0.8, 1.5)
"""MetaDrive's own place for a camera: metres right, ahead and up."""


class _Metres(DepthCamera):  # type: ignore[misc]
    """MetaDrive's own depth has 8 bits, and comes from a shader that not every driver has."""

    def _dispatch_compute(self, task: Any) -> Any:
        return task.done

    def read(self, engine: Any) -> Array:
        texture, near, far = self.depth_tex, self.lens.getNear(), self.lens.getFar()
        engine.graphicsEngine.extractTextureData(texture, engine.win.getGsg())
        buffer = np.frombuffer(texture.getRamImage(), np.float32).reshape(texture.getYSize(), -1)
        return np.asarray(1 / (1 / near + np.flipud(buffer).astype(float) * (1 / far - 1 / near)))


class MetaDrive(gymnasium.Env[Image, Array]):
    metadata = {"render_fps": 10}  # noqa: RUF012

    def __init__(self, size: Size = (160, 320), map: str = "CC", traffic: float = 0.0, **settings: Any) -> None:
        """`map` has a letter for each block of road. `settings` go to MetaDrive as they are."""
        self.observation_space = gymnasium.spaces.Box(0, 255, (*size, 3), np.uint8)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
        self.size = size
        self.world: Any = None
        self.settings = {
            **dict.fromkeys(("show_interface", "show_fps", "norm_pixel", "preload_models", "store_map"), False),
            **dict.fromkeys(("crash_vehicle_done", "crash_object_done", "on_continuous_line_done"), False),
            **dict.fromkeys(("random_spawn_lane_index", "multi_thread_render"), False),
            "image_observation": True,
            "stack_size": 1,
            "map": map,
            "map_region_size": 512 if len(map) <= 2 else 2048,
            "num_scenarios": ROADS,
            "traffic_density": traffic,
            "speed_reward": 0.0,
            "out_of_road_penalty": OFF_ROAD_PENALTY,
            "horizon": 600 * len(map),
            "log_level": logging.ERROR,
            "vehicle_config": {"image_source": "camera", "show_navi_mark": False, "show_navigation_arrow": False},
            "agent_configs": {"default_agent": {"spawn_lane_index": (">", ">>", LANE), "spawn_velocity": (CRUISE, 0)}},
        } | settings

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Image, dict[str, Any]]:
        super().reset(seed=seed)
        self.options = options or {}
        if self.world is None:  # A depth camera halves the speed, so it is only there if the first episode wants one.
            cameras = {"camera": RGBCamera} | ({"depth": _Metres} if self.options.get("depth") else {})
            self.sensors = {name: (kind, *self.size[::-1]) for name, kind in cameras.items()}
            self.world = MetaDriveEnv(self.settings | {"sensors": self.sensors})
        world = self.world
        world.reset(seed=int(self.np_random.integers(ROADS)) if seed is None else seed % ROADS)
        place = np.add(MOUNT, (self.options.get("camera_shift", 0.0), 0, 0)).tolist()
        for name in self.sensors:
            world.engine.get_sensor(name).track(
                world.agent.origin, place, (0, -self.options.get("camera_tilt", 0.0), 0)
            )
        image, _, _, _, info = self.step(np.zeros(2))  # The first picture from the new place.
        return image, info

    def step(self, action: Array) -> tuple[Image, float, bool, bool, dict[str, Any]]:
        world = self.world
        seen, reward, ended, cut, told = world.step(action.tolist())
        vehicle = world.agent
        lane = vehicle.navigation.current_ref_lanes[LANE]
        along, offset = lane.local_coordinates(vehicle.position)
        # MetaDrive's angles grow to the left, and its offsets to the right.
        heading, ahead = (lane.heading_theta_at(along + metres) for metres in (0, 1))
        curvature = lane_keeping(_wrapped(heading - ahead), offset, _wrapped(heading - vehicle.heading_theta))
        wheels = -math.atan((vehicle.FRONT_WHEELBASE + vehicle.REAR_WHEELBASE) * curvature)
        info = {
            "speed": vehicle.speed,
            "position": tuple(vehicle.position),
            "lane_offset": offset,
            "off_lane": abs(offset) > LANE_LIMIT,
            "collision": bool(told["crash_vehicle"] or told["crash_object"]),
            "success": bool(told["arrive_dest"]),
            "expert": np.clip(
                [math.degrees(wheels) / vehicle.max_steering, throttle_for(CRUISE, vehicle.speed)], -1, 1
            ),
            "camera_moved": True,
        }
        if "depth" in self.sensors:
            info["depth"] = world.engine.get_sensor("depth").read(world.engine)
        return np.ascontiguousarray(seen["image"][..., ::-1, -1]), reward, ended, cut, info

    def close(self) -> None:
        if self.world is not None:
            self.world.close()


def _wrapped(angle: float) -> float:
    return math.remainder(angle, 2 * math.pi)
