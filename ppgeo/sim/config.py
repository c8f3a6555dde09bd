"""The settings of `ppgeo collect`, `ppgeo drive` and `ppgeo rl`."""

from pydantic.dataclasses import dataclass

from ppgeo.core.errors import require, require_positive
from ppgeo.core.options import Config, SizeText


@dataclass(frozen=True)
class SimulatorConfig(Config):
    """The settings that select a simulator and its roads."""

    env: str = "synthetic"
    """The simulator: synthetic (built in), metadrive, or a Gymnasium id such as my_package:Town-v0."""
    env_options: tuple[str, ...] = ()
    """KEY=VALUE arguments for the environment, such as traffic=0.1."""
    seed: int = 0
    """The random seed, which also selects the roads."""

    def __post_init__(self) -> None:
        require(self.seed >= 0, f"--seed {self.seed}: must not be negative")


@dataclass(frozen=True)
class CollectConfig(SimulatorConfig):
    """The settings for recording the simulator's expert driver."""

    episodes: int = 10
    """The number of drives to record, each on a different road."""
    disturbance: float = 0.12
    """The standard deviation of noise on the steering, as a fraction of full lock. It makes the vehicle drift, so that
    the logs show how to recover. The labels do not include it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "episodes")
        require(0 <= self.disturbance <= 1, f"--disturbance {self.disturbance}: must be from 0 to 1")


@dataclass(frozen=True)
class DriveConfig(SimulatorConfig):
    """The settings for scoring a policy in a simulator."""

    episodes: int = 20
    """The number of drives, each on a road that collect and rl never use."""
    camera_shift: float = 0.0
    """Metres to move the camera to the right."""
    camera_tilt: float = 0.0
    """Degrees to turn the camera down."""
    brightness: float = 1.0
    """A factor on the camera's pixel values; below 1 darkens the image."""
    smoothing: float = 0.0
    """The fraction of the previous steering command that is kept in the next; 0 means no smoothing."""
    speed_multiplier: float = 1.0
    """A factor on the policy's speed, or on its throttle if it predicts no speed."""
    speed: float = 8.0
    """The speed to hold, in m/s, for a policy that only steers."""
    steering_scale: float = 1.0
    """The fraction of full lock per unit of the policy's steering, for a policy trained on another vehicle's logs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "episodes", "brightness", "speed_multiplier", "speed", "steering_scale")
        require(0 <= self.smoothing < 1, f"--smoothing {self.smoothing}: must be at least 0 and below 1")
        require(abs(self.camera_shift) <= 2, f"--camera-shift {self.camera_shift}: must be within 2 metres")
        require(abs(self.camera_tilt) <= 15, f"--camera-tilt {self.camera_tilt}: must be within 15 degrees")


@dataclass(frozen=True)
class RlConfig(SimulatorConfig):
    """The settings for reinforcement learning with PPO."""

    steps: int | None = None
    """The number of simulator steps to train for. Default: 200,000."""
    minutes: float | None = None
    """Training time, in place of --steps."""
    envs: int | None = None
    """The number of simulators to run in parallel. Default: 3 for the synthetic one, 1 for any other."""
    gray: bool = False
    """Use grayscale images, with a one-channel encoder."""
    size: SizeText | None = None
    """HEIGHTxWIDTH of the network's input. Default: the encoder's, or 64x128."""
    rollout: int = 3072
    """The number of simulator steps to collect between updates of the policy."""
    batch_size: int = 256
    """The number of simulator steps in each minibatch."""
    epochs: int = 3
    """Passes over each rollout."""
    learning_rate: float = 4e-4
    """The initial learning rate. It falls linearly to zero, as do the clip ranges of the policy and the value."""
    clip_range: float = 0.2
    """PPO's initial limit on the relative change of an action's probability in one update."""
    entropy_weight: float = 0.01
    """The weight of the entropy bonus in the loss. More encourages exploration."""
    discount: float = 0.99
    """The factor by which a reward counts less for each step that it lies ahead (gamma)."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.steps is None or self.minutes is None, "give only one of --steps and --minutes")
        require_positive(self, "steps", "minutes", "envs", "epochs", "learning_rate", "clip_range", "discount")
        require(self.rollout >= self.batch_size > 1, "--batch-size must be above 1, and no more than --rollout")
        require(self.discount <= 1 and self.entropy_weight >= 0, "--discount is at most 1, --entropy-weight at least 0")
