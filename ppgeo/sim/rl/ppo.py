"""Trains a driving policy by reinforcement learning, on the features of a frozen encoder.

Stable-Baselines3 provides the algorithm, PPO. Its actor network has the same layers as the head of an ordinary ppgeo
policy, so the result can be driven, evaluated and exported like a fine-tuned one.
"""

import logging
import math
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecFrameStack, VecMonitor

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.core.files import StrPath
from ppgeo.core.options import checked
from ppgeo.core.progress import fraction_bar
from ppgeo.encoders.encoder import Encoder
from ppgeo.encoders.factory import fingerprint, load_encoder
from ppgeo.finetune.data.dataset import recordings_of
from ppgeo.imaging.framing import HORIZON_ROW, Box, Framing, parse_size
from ppgeo.policy.heads import ACTOR_UNITS, STACKED_FRAMES, Stacked
from ppgeo.policy.model import Policy
from ppgeo.runtime.spec import PolicySpec
from ppgeo.sim.config import RlConfig
from ppgeo.sim.rl.vec_env import EncodedSimulators, open_simulators
from ppgeo.training import checkpoint
from ppgeo.training.checkpoint import LAST_NAME, State
from ppgeo.training.run_folder import open_run_folder, start_accelerator
from ppgeo.training.signals import deferred_signals
from ppgeo.viz.curves import save_curves

log = logging.getLogger(__name__)
DEFAULT_STEPS = 200_000
"""The length of a run in simulator steps, unless the config gives steps or minutes."""
DEFAULT_SIZE = (64, 128)
"""The height and width of the network's input, unless the config or the encoder gives them."""
VALUE_CLIP_RANGE = 10.0
"""PPO's initial limit on the change of a value estimate in one update, in units of the unscaled reward."""
REWARD_SCALE = 0.05
"""A factor on the rewards. Returns in the hundreds would take the value network most of a short run to reach."""
INITIAL_LOG_STD = -1.0
"""The log standard deviation of the first random actions. At the default of 0, a third of them would be full lock."""
RECENT_EPISODES = 20
"""The number of latest episodes that the logged reward and length are averaged over."""


@checked
def run_rl(
    encoder: StrPath, out: StrPath, config: RlConfig = RlConfig(), overwrite: bool = False
) -> serialization.Json:
    """Train a policy in a simulator with PPO, or continue an interrupted run.

    Args:
        encoder: The path or name of the encoder, which stays frozen.
        out: The run folder.
        config: The simulator, the length of the run and PPO's hyperparameters.
        overwrite: Start again if `out` holds an earlier run.

    Returns:
        The run folder, the steps and seconds trained, and the first and last logged episode reward.
    """
    require(start_accelerator().num_processes == 1, "rl runs in one process; start it without accelerate launch")
    torch.manual_seed(config.seed)
    frozen_encoder = load_encoder(encoder, config.gray, "frozen")
    settings = asdict(config) | {"encoder": fingerprint(frozen_encoder)}
    with open_run_folder(Path(out), {"policy": settings}, [encoder], overwrite) as run_folder:
        policy_folder = run_folder / "policy"
        state = checkpoint.finished_state(policy_folder) or _PpoTrainer(frozen_encoder, config, policy_folder).run()
    rewards = [row["episode_reward"] for row in state.history]
    return {
        "run": str(out),
        "steps": state.samples,
        "seconds": round(state.seconds, 1),
        "episode_reward": {"first": rewards[0], "last": rewards[-1]} if rewards else None,
    }


class _PpoTrainer:
    """One PPO run, which saves a checkpoint in `folder` after every rollout.

    In its `state`, `step` counts rollouts and `samples` counts simulator steps.
    """

    def __init__(self, encoder: Encoder, config: RlConfig, folder: Path) -> None:
        self.encoder = encoder
        self.config = config
        self.folder = folder
        self.state = checkpoint.read_state(folder) or State()

    def run(self) -> State:
        """Train to the end, from the checkpoint if there is one, and return the final state."""
        simulators = open_simulators(self.config, first_episode=self.state.samples)
        try:
            self.policy = self._make_policy(simulators.get_attr("size")[0], simulators.get_attr("fps")[0])
            encoded = EncodedSimulators(VecMonitor(simulators), self.policy, REWARD_SCALE)
            self.ppo = self._make_ppo(VecFrameStack(encoded, STACKED_FRAMES))
            self.checkpointed = self._tie_head_to_actor()
            if (self.folder / LAST_NAME).exists():
                log.info("%s: continuing from step %d", self.folder, self.state.samples)
                checkpoint.restore(self.folder / LAST_NAME, self.checkpointed, self.ppo.policy.optimizer)
            else:
                encoded.calibrate()
                self._save()
            self._train()
        finally:
            simulators.close()
        return self.state

    def _make_policy(self, frame_size: tuple[int, int], fps: float) -> Policy:
        """Return an untrained policy for a camera of `frame_size` (height, width)."""
        input_size = parse_size(self.config.size) if self.config.size else self.encoder.spec.size or DEFAULT_SIZE
        # If the encoder was pre-trained on footage of this shape, crop as it did. Otherwise use the whole frame.
        pretraining_framings = (recording.framing for recording in recordings_of(self.encoder))
        crop = next((framing.crop for framing in pretraining_framings if framing.fits(frame_size)), Box())
        spec = PolicySpec(
            framing=Framing(frame_size, crop, input_size),
            horizon=HORIZON_ROW,
            outputs=["steering", "throttle"],
            mean=[0, 0],
            spread=[1.0, 1.0],
            straight=0,
            positive_left=True,
            head="stacked",
            drives=[],
            interval=1 / fps,
        )
        return Policy(self.encoder, spec).eval()

    def _make_ppo(self, env: VecFrameStack) -> PPO:
        config = self.config
        # The schedules ignore Stable-Baselines3's measure of progress, because each `learn` call is only one rollout.
        ppo = PPO(
            "MlpPolicy",
            env,
            learning_rate=lambda _: config.learning_rate * self._fraction_remaining(),
            n_steps=math.ceil(config.rollout / env.num_envs),
            batch_size=config.batch_size,
            n_epochs=config.epochs,
            gamma=config.discount,
            gae_lambda=0.95,
            clip_range=lambda _: config.clip_range * self._fraction_remaining(),
            clip_range_vf=lambda _: VALUE_CLIP_RANGE * REWARD_SCALE * self._fraction_remaining(),
            ent_coef=config.entropy_weight,
            vf_coef=1.0,
            max_grad_norm=1.0,
            policy_kwargs={"net_arch": [ACTOR_UNITS] * 2, "log_std_init": INITIAL_LOG_STD},
            seed=config.seed + self.state.samples,
        )
        ppo.set_logger(Logger(None, []))
        return ppo

    def _tie_head_to_actor(self) -> torch.nn.ModuleDict:
        """Make the policy's head use the layers that PPO trains, and return the modules that a checkpoint holds."""
        head = self.policy.head
        assert isinstance(head, Stacked)
        head.hidden = self.ppo.policy.mlp_extractor.policy_net
        head.last = self.ppo.policy.action_net  # type: ignore[assignment]
        return torch.nn.ModuleDict({"ppo": self.ppo.policy, "statistics": _FeatureStatistics(head)})

    def _fraction_remaining(self) -> float:
        """Return the fraction of the run that was still to come when the latest rollout began."""
        if self.config.minutes:
            fraction_done = self.state.seconds / (60 * self.config.minutes)
        else:
            fraction_done = self.state.samples / (self.config.steps or DEFAULT_STEPS)
        return max(0.0, 1 - fraction_done)

    def _train(self) -> None:
        state = self.state
        start_time = time.monotonic() - state.seconds
        rollout_steps = self.ppo.n_steps * self.ppo.n_envs
        with fraction_bar("rl", 1 - self._fraction_remaining()) as bar, deferred_signals() as signals:
            while not state.finished:
                stop_on_signal = ConvertCallback(lambda *_: not signals)
                self.ppo.learn(rollout_steps, stop_on_signal, reset_num_timesteps=False)
                if signals:
                    raise KeyboardInterrupt(
                        f"{self.folder}: saved at step {state.samples}; the same command continues it"
                    )
                state.step += 1
                state.samples += rollout_steps
                state.seconds = time.monotonic() - start_time
                state.finished = self._fraction_remaining() == 0
                if self.ppo.ep_info_buffer:
                    metrics = self._recent_metrics()
                    state.history.append(metrics)
                    bar.set_postfix(episode_reward=f"{metrics['episode_reward']:.3g}", refresh=False)
                self._save()
                bar.update(1 - self._fraction_remaining() - bar.n)
        if state.history:
            save_curves(state.history, ("episode_reward", "episode_steps"), self.folder / "curves.png")

    def _recent_metrics(self) -> serialization.Json:
        """Return a row for the history, with the mean reward and length of the latest finished episodes."""
        episodes = list(self.ppo.ep_info_buffer or ())[-RECENT_EPISODES:]
        return {
            "split": "train",
            "step": self.state.samples,
            "seconds": round(self.state.seconds, 2),
            "episode_reward": float(np.mean([episode["r"] for episode in episodes])),
            "episode_steps": float(np.mean([episode["l"] for episode in episodes])),
        }

    def _save(self) -> None:
        """Write the metrics, the policy as it is now, and a checkpoint to continue from."""
        checkpoint.write_metrics(self.folder, self.state)
        policy_path = self.folder / serialization.BEST_NAME
        serialization.write_tensors(policy_path, "model", self.policy.describe(), self.policy.state_dict())
        optimizer = self.ppo.policy.optimizer
        checkpoint.save(self.folder / LAST_NAME, self.state, self.checkpointed, optimizer, {"kind": "ppo"})


class _FeatureStatistics(torch.nn.Module):
    """The head's feature mean and scale without its weights, which the checkpoint already holds as PPO's."""

    def __init__(self, head: Stacked) -> None:
        super().__init__()
        self.register_buffer("mean", head.mean)
        self.register_buffer("scale", head.scale)
