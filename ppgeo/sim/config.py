from pydantic.dataclasses import dataclass

from ppgeo.core.errors import require, require_positive
from ppgeo.core.options import Config, SizeText


@dataclass(frozen=True)
class SimulatorConfig(Config):
    env: str = "synthetic"
    """synthetic, metadrive, or a Gymnasium id such as my_package:Town-v0."""
    env_options: tuple[str, ...] = ()
    """KEY=VALUE arguments for the environment, such as traffic=0.1."""
    seed: int = 0

    def __post_init__(self) -> None:
        require(self.seed >= 0, f"--seed {self.seed}: must not be negative")


@dataclass(frozen=True)
class CollectConfig(SimulatorConfig):
    episodes: int = 10
    """Drives, each on another road."""
    disturbance: float = 0.12
    """The deviation of the noise on the steering, as a share of full lock. The labels are free of it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "episodes")
        require(0 <= self.disturbance <= 1, f"--disturbance {self.disturbance}: must be from 0 to 1")


@dataclass(frozen=True)
class DriveConfig(SimulatorConfig):
    episodes: int = 20
    """Drives, each on a road that collect and rl never use."""
    camera_shift: float = 0.0
    """Metres to move the camera to the right."""
    camera_tilt: float = 0.0
    """Degrees to turn the camera down."""
    brightness: float = 1.0
    """A factor on the picture."""
    smoothing: float = 0.0
    """The share of the last steering command that stays in the next."""
    speed_multiplier: float = 1.0
    """A factor on the policy's speed, or else on its throttle."""
    speed: float = 8.0
    """In m/s, for a policy that only steers."""
    steering_scale: float = 1.0
    """Shares of full lock for each unit of the policy's steering, if it learnt from another vehicle."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "episodes", "brightness", "speed_multiplier", "speed", "steering_scale")
        require(0 <= self.smoothing < 1, f"--smoothing {self.smoothing}: must be at least 0 and below 1")
        require(abs(self.camera_shift) <= 2, f"--camera-shift {self.camera_shift}: must be within 2 metres")
        require(abs(self.camera_tilt) <= 15, f"--camera-tilt {self.camera_tilt}: must be within 15 degrees")


@dataclass(frozen=True)
class RlConfig(SimulatorConfig):
    steps: int | None = None
    """Steps in the simulator. Default: 200,000."""
    minutes: float | None = None
    """Training time, in place of --steps."""
    envs: int | None = None
    """Simulators side by side. Default: three synthetic roads, or one of any other."""
    gray: bool = False
    """Use a one-channel encoder."""
    size: SizeText | None = None
    """HEIGHTxWIDTH of the network's input. Default: the encoder's, or 64x128."""
    rollout: int = 3072
    """Steps between updates."""
    batch_size: int = 256
    epochs: int = 3
    """Passes over each rollout."""
    learning_rate: float = 4e-4
    """It falls to zero, as both clip ranges do."""
    clip_range: float = 0.2
    entropy_weight: float = 0.01
    discount: float = 0.99

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.steps is None or self.minutes is None, "give only one of --steps and --minutes")
        require_positive(self, "steps", "minutes", "envs", "epochs", "learning_rate", "clip_range", "discount")
        require(self.rollout >= self.batch_size > 1, "--batch-size must be above 1, and no more than --rollout")
        require(self.discount <= 1 and self.entropy_weight >= 0, "--discount is at most 1, --entropy-weight at least 0")
