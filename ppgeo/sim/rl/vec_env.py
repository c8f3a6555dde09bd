"""Simulators as PPO sees them: each frame encoded once, in one batch with those of the others."""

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


class _TrainingRoads(Simulator):
    """Picks its own roads, and ends an episode where a safety driver would take over."""

    def __init__(self, config: RlConfig, first_episode: int, stride: int) -> None:
        super().__init__(config)
        self.base_seed, self.episode, self.stride = config.seed, first_episode, stride

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Image, Info]:
        self.episode += self.stride
        return super().reset(seed=training_seed(self.base_seed, self.episode))[0], {}

    def step(self, action: Array) -> tuple[Image, float, bool, bool, Info]:
        image, reward, ended, cut, info = super().step(action)
        strayed = bool(info.get("off_lane")) and not ended
        return image, reward - OFF_ROAD_PENALTY * strayed, ended or strayed, cut, {}


def open_simulators(config: RlConfig, first_episode: int) -> VecEnv:
    """MetaDrive, like most simulators, allows one instance in a process."""
    count = config.envs or (3 if config.env == "synthetic" else 1)
    makers: Any = [partial(_TrainingRoads, config, first_episode + number, count) for number in range(count)]
    return DummyVecEnv(makers) if config.env == "synthetic" or count == 1 else SubprocVecEnv(makers)


class EncodedSimulators(VecEnvWrapper):
    def __init__(self, simulators: VecEnv, policy: Policy, reward_scale: float) -> None:
        assert isinstance(policy.head, Stacked)
        super().__init__(simulators, gymnasium.spaces.Box(-np.inf, np.inf, policy.head.mean.shape, np.float32))
        self.device, self.framing, self.head = default_device(), policy.spec.framing, policy.head
        self.encoder, self.reward_scale = InferenceModel(policy.encoder), reward_scale

    def calibrate(self) -> None:
        """Centres and scales the features, from frames of a drive straight ahead."""
        self.venv.reset()
        ahead = np.tile([0, 0.3], (self.num_envs, 1))
        features = torch.cat(
            [self._features(self.venv.step(ahead)[0]) for _ in range(CALIBRATION_FRAMES // self.num_envs)]
        )
        self.head.mean.copy_(features.mean(0))
        # Small inputs: Adam moves each of thousands of weights by the same step, and would throw the actor about.
        self.head.scale.copy_((features - self.head.mean).norm(dim=1).mean() / 4)

    def reset(self) -> Array:
        return self._observe(self.venv.reset())

    def step_wait(self) -> VecEnvStepReturn:
        frames, rewards, ended, infos = self.venv.step_wait()
        for info in (info for info in infos if "terminal_observation" in info):
            (info["terminal_observation"],) = self._observe([info["terminal_observation"]])
        return self._observe(frames), rewards * self.reward_scale, ended, infos

    def _observe(self, frames: Any) -> Array:
        return self.head.normalise(self._features(frames)).numpy()

    def _features(self, frames: Any) -> torch.Tensor:
        images = torch.as_tensor(np.stack([self.framing.apply(frame) for frame in frames]), device=self.device)
        with self.encoder.running() as encoder:
            return pool(encode(encoder, to_float(images))[0]).cpu()
