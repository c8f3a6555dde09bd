"""Turns the commands of a policy, or of a baseline, into a simulator's steering and throttle.

There are two baselines: `straight` never steers, and `expert` is the simulator's own lane-keeping driver.
"""

from collections.abc import Callable

import numpy as np

from ppgeo.core.errors import require
from ppgeo.core.files import StrPath
from ppgeo.imaging.arrays import Array, Image
from ppgeo.policy.runner import load_policy
from ppgeo.sim.config import DriveConfig
from ppgeo.sim.control import throttle_for
from ppgeo.sim.simulator import Info, Simulator, quantise_depth

Commands = dict[str, float]
"""Values by name: `steering`, and optionally `throttle` and `speed`."""


def _straight_commands(simulator: Simulator, info: Info) -> Commands:
    return {"steering": 0.0}


def _expert_commands(simulator: Simulator, info: Info) -> Commands:
    steering, throttle = simulator.required_info(info, "expert")
    return {"steering": steering, "throttle": throttle}


_BASELINES: dict[str, Callable[[Simulator, Info], Commands]] = {
    "straight": _straight_commands,
    "expert": _expert_commands,
}


class Pilot:
    """The driver under test, with the smoothing and scaling that `config` asks for.

    Args:
        policy: The path of a policy, or the name of a baseline.
        config: The settings of the drive.

    Attributes:
        runner: The loaded policy, or None for a baseline.
    """

    def __init__(self, policy: StrPath, config: DriveConfig) -> None:
        self.config = config
        self.baseline = _BASELINES.get(str(policy))
        self.runner = None if self.baseline else load_policy(policy)
        require(
            not self.runner or self.runner.spec.positive_left is not None,
            f"{policy}: does not know which way its steering turns; fine-tune it with --positive",
        )
        self.smoothed_steering = 0.0

    def reset(self) -> None:
        """Clear the smoothed steering and the policy's hidden state. Call it before each episode."""
        self.smoothed_steering = 0.0
        if self.runner:
            self.runner.reset()

    def action(self, simulator: Simulator, image: Image, info: Info) -> Array:
        """Return the steering and throttle for the simulator's latest image and info, shape (2,).

        The throttle holds the policy's speed if it predicts one. Otherwise it is the policy's own throttle, or, if it
        has none either, holds `config.speed`.
        """
        config = self.config
        commands = self._commands(simulator, image, info)
        self.smoothed_steering += (1 - config.smoothing) * (commands["steering"] - self.smoothed_steering)
        if "throttle" in commands and "speed" not in commands:
            throttle = config.speed_multiplier * commands["throttle"]
        else:
            target_speed = config.speed_multiplier * commands.get("speed", config.speed)
            throttle = throttle_for(target_speed, info["speed"])
        return np.array([self.smoothed_steering, throttle])

    def _commands(self, simulator: Simulator, image: Image, info: Info) -> Commands:
        """Return the commands, with steering as a fraction of full lock, positive to the left."""
        if self.runner is None:
            assert self.baseline is not None
            return self.baseline(simulator, info)
        spec = self.runner.spec
        depth = quantise_depth(simulator.required_info(info, "depth")) if spec.sensor_size else None
        state = {name: simulator.required_info(info, name.lower()) for name in spec.state}
        commands = self.runner.act(image, state, depth)
        sign = 1 if spec.positive_left else -1
        steering = self.config.steering_scale * sign * (commands["steering"] - spec.straight)
        return commands | {"steering": steering}
