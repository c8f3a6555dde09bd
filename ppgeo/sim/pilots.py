"""Who holds the wheel: a policy, or one of two baselines."""

from collections.abc import Callable

import numpy as np

from ppgeo.core.errors import require
from ppgeo.core.files import StrPath
from ppgeo.imaging.arrays import Array, Image
from ppgeo.policy.runner import load_policy
from ppgeo.sim.config import DriveConfig
from ppgeo.sim.control import throttle_for
from ppgeo.sim.simulator import Info, Simulator, recorded_depth

Commands = dict[str, float]
_BASELINES: dict[str, Callable[[Simulator, Info], Commands]] = {
    "straight": lambda simulator, info: {"steering": 0.0},
    "expert": lambda simulator, info: dict(zip(("steering", "throttle"), simulator.need(info, "expert"), strict=True)),
}


class Pilot:
    def __init__(self, policy: StrPath, config: DriveConfig) -> None:
        self.config, self.baseline = config, _BASELINES.get(str(policy))
        self.runner = None if self.baseline else load_policy(policy)
        require(
            not self.runner or self.runner.spec.positive_left is not None,
            f"{policy}: does not know which way its steering turns; fine-tune it with --positive",
        )
        self.steering = 0.0

    def reset(self) -> None:
        self.steering = 0.0
        if self.runner:
            self.runner.reset()

    def action(self, simulator: Simulator, image: Image, info: Info) -> Array:
        config, commands = self.config, self._commands(simulator, image, info)
        self.steering += (1 - config.smoothing) * (commands["steering"] - self.steering)
        if "throttle" in commands and "speed" not in commands:
            throttle = config.speed_multiplier * commands["throttle"]
        else:
            throttle = throttle_for(config.speed_multiplier * commands.get("speed", config.speed), info["speed"])
        return np.array([self.steering, throttle])

    def _commands(self, simulator: Simulator, image: Image, info: Info) -> Commands:
        """With steering in shares of full lock, positive to the left."""
        if self.runner is None:
            assert self.baseline is not None
            return self.baseline(simulator, info)
        spec = self.runner.spec
        depth = recorded_depth(simulator.need(info, "depth")) if spec.sensor_size else None
        commands = self.runner.act(image, {name: simulator.need(info, name.lower()) for name in spec.state}, depth)
        scale = self.config.steering_scale * (1 if spec.positive_left else -1)
        return commands | {"steering": scale * (commands["steering"] - spec.straight)}
