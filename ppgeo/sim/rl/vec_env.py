"""Vectorised environments that give PPO image features in place of images.

The encoder is frozen, so each frame is encoded only once, in one batch with the frames of the other simulators.
"""

from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from ppgeo.core.hardware import default_device, to_float
from ppgeo.encoders.inference import InferenceModel
from ppgeo.imaging.arrays import Array, Image
from ppgeo.policy.fusion import encode, pool
from ppgeo.policy.heads import Stacked
from ppgeo.policy.model import Policy
from ppgeo.sim.config import RlConfig
from ppgeo.sim.control import OFF_ROAD_PENALTY
from ppgeo.sim.simulator import Info, Simulator, training_seed

CALIBRATION_FRAMES = 192
"""The number of frames from which the features' mean and scale are measured."""
_CALIBRATION_ACTION = (0, 0.3)
"""The steering and throttle with which those frames are recorded: straight ahead."""
_MEAN_FEATURE_NORM = 4
"""The mean length of a normalised feature vector.

It is small because Adam moves each of thousands of input weights by about the same step. With larger inputs, one update
would change the actor's output too much.
"""


class _TrainingSimulator(Simulator):
    """A simulator that picks its own training roads, and ends an episode where a safety driver would take over.

    Args:
        config: The simulator and the run's seed.
        first_episode: The episode number to count on from.
        stride: How much that number grows with each episode. Parallel simulators use it to take different roads.
    """

    def __init__(self, config: RlConfig, first_episode: int, stride: int) -> None:
        super().__init__(config)
        self.base_seed = config.seed
        self.episode = first_episode
        self.stride = stride

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Image, Info]:
        """Start on the next training road. The arguments are ignored, and the info is empty."""
        self.episode += self.stride
        image, _ = super().reset(seed=training_seed(self.base_seed, self.episode))
        return image, {}

    def step(self, action: Array) -> tuple[Image, float, bool, bool, Info]:
        """Step the simulator, and treat leaving the lane like leaving the road. The info is empty."""
        image, reward, terminated, truncated, info = super().step(action)
        if info.get("off_lane") and not terminated:
            reward -= OFF_ROAD_PENALTY
            terminated = True
        return image, reward, terminated, truncated, {}


def open_simulators(config: RlConfig, first_episode: int) -> VecEnv:
    """Open the parallel training simulators. `first_episode` selects their roads, so a resumed run gets new ones."""
    is_synthetic = config.env == "synthetic"
    count = config.envs or (3 if is_synthetic else 1)
    factories: Any = [partial(_TrainingSimulator, config, first_episode + index, count) for index in range(count)]
    if is_synthetic or count == 1:
        return DummyVecEnv(factories)
    return SubprocVecEnv(factories)  # MetaDrive, like most simulators, allows only one instance in a process.


class EncodedSimulators(VecEnvWrapper):
    """A wrapper whose observations are the normalised features of the camera images, shape (simulators, features).

    Args:
        simulators: The environments that give the images.
        policy: Provides the crop, the encoder, and the head that stores the features' mean and scale.
        reward_scale: A factor on every reward.
    """

    def __init__(self, simulators: VecEnv, policy: Policy, reward_scale: float) -> None:
        assert isinstance(policy.head, Stacked)
        super().__init__(simulators, gymnasium.spaces.Box(-np.inf, np.inf, policy.head.mean.shape, np.float32))
        self.device = default_device()
        self.framing = policy.spec.framing
        self.head = policy.head
        self.encoder = InferenceModel(policy.encoder)
        self.reward_scale = reward_scale

    def calibrate(self) -> None:
        """Measure the features' mean and scale on a drive straight ahead, and store them in the policy's head."""
        self.venv.reset()
        actions = np.tile(_CALIBRATION_ACTION, (self.num_envs, 1))
        batches = []
        for _ in range(CALIBRATION_FRAMES // self.num_envs):
            frames, _, _, _ = self.venv.step(actions)
            batches.append(self._features(frames))
        features = torch.cat(batches)
        self.head.mean.copy_(features.mean(0))
        mean_norm = (features - self.head.mean).norm(dim=1).mean()
        self.head.scale.copy_(mean_norm / _MEAN_FEATURE_NORM)

    def reset(self) -> Array:
        """Reset every simulator, and return the features of their first frames."""
        return self._observe(self.venv.reset())

    def step_wait(self) -> VecEnvStepReturn:
        """Wait for the simulators' step, and return the features, scaled rewards, done flags and infos."""
        frames, rewards, dones, infos = self.venv.step_wait()
        for info in infos:
            if "terminal_observation" in info:
                info["terminal_observation"] = self._observe([info["terminal_observation"]])[0]
        return self._observe(frames), rewards * self.reward_scale, dones, infos

    def _observe(self, frames: Any) -> Array:
        return self.head.normalise(self._features(frames)).numpy()

    def _features(self, frames: Any) -> torch.Tensor:
        """Crop, resize and encode RGB frames. Return the pooled features on the CPU, shape (frames, features)."""
        images = torch.as_tensor(np.stack([self.framing.apply(frame) for frame in frames]), device=self.device)
        with self.encoder.running() as encoder:
            feature_map = encode(encoder, to_float(images))[0]
            return pool(feature_map).cpu()
