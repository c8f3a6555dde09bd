"""PPO on a frozen encoder's features. The actor is the head of an ordinary policy."""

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
DEFAULT_STEPS, DEFAULT_SIZE = 200_000, (64, 128)
VALUE_CLIP_RANGE = 10.0
REWARD_SCALE = 0.05
"""Returns of hundreds would take the value network most of a short run to reach."""
LOG_DEVIATION = -1.0
"""Of the first random actions. At Stable-Baselines3's 0, a third of them would be full lock."""


@checked
def run_rl(
    encoder: StrPath, out: StrPath, config: RlConfig = RlConfig(), overwrite: bool = False
) -> serialization.Json:
    """Trains a policy into the run folder `out`, or continues it."""
    require(start_accelerator().num_processes == 1, "rl runs in one process; start it without accelerate launch")
    torch.manual_seed(config.seed)
    model = load_encoder(encoder, config.gray, "frozen")
    settings = asdict(config) | {"encoder": fingerprint(model)}
    with open_run_folder(Path(out), {"policy": settings}, [encoder], overwrite) as run:
        state = checkpoint.finished_state(run / "policy") or _Training(model, config, run / "policy").run()
    rewards = [row["episode_reward"] for row in state.history]
    return {
        "run": str(out),
        "steps": state.samples,
        "seconds": round(state.seconds, 1),
        "episode_reward": {"first": rewards[0], "last": rewards[-1]} if rewards else None,
    }


class _Training:
    def __init__(self, encoder: Encoder, config: RlConfig, folder: Path) -> None:
        self.encoder, self.config, self.folder = encoder, config, folder
        self.state = checkpoint.read_state(folder) or State()

    def run(self) -> State:
        config, state = self.config, self.state
        simulators = open_simulators(config, first_episode=state.samples)
        try:
            self.policy = self._untrained(simulators.get_attr("size")[0], simulators.get_attr("fps")[0])
            encoded = EncodedSimulators(VecMonitor(simulators), self.policy, REWARD_SCALE)
            self.ppo = self._ppo(VecFrameStack(encoded, STACKED_FRAMES))
            if (self.folder / LAST_NAME).exists():
                log.info("%s: continuing from step %d", self.folder, state.samples)
                checkpoint.restore(self.folder / LAST_NAME, self.trained, self.ppo.policy.optimizer)
            else:
                encoded.calibrate()
                self._save()
            self._learn()
        finally:
            simulators.close()
        return state

    def _untrained(self, frame_size: tuple[int, int], fps: float) -> Policy:
        config, encoder = self.config, self.encoder
        size = parse_size(config.size) if config.size else encoder.spec.size or DEFAULT_SIZE
        known = (recording.framing for recording in recordings_of(encoder))
        framing = Framing(frame_size, next((f.crop for f in known if f.fits(frame_size)), Box()), size)
        spec = PolicySpec(
            framing, HORIZON_ROW, ["steering", "throttle"], [0, 0], [1.0, 1.0], 0, True, "stacked", [], 1 / fps
        )
        return Policy(encoder, spec).eval()

    def _ppo(self, env: VecFrameStack) -> PPO:
        config, head = self.config, self.policy.head
        assert isinstance(head, Stacked)
        ppo = PPO(
            "MlpPolicy",
            env,
            learning_rate=lambda _: config.learning_rate * self._left(),
            n_steps=math.ceil(config.rollout / env.num_envs),
            batch_size=config.batch_size,
            n_epochs=config.epochs,
            gamma=config.discount,
            gae_lambda=0.95,
            clip_range=lambda _: config.clip_range * self._left(),
            clip_range_vf=lambda _: VALUE_CLIP_RANGE * REWARD_SCALE * self._left(),
            ent_coef=config.entropy_weight,
            vf_coef=1.0,
            max_grad_norm=1.0,
            policy_kwargs={"net_arch": [ACTOR_UNITS] * 2, "log_std_init": LOG_DEVIATION},
            seed=config.seed + self.state.samples,
        )
        ppo.set_logger(Logger(None, []))
        head.hidden, head.last = ppo.policy.mlp_extractor.policy_net, ppo.policy.action_net  # type: ignore[assignment]
        self.trained = torch.nn.ModuleDict({"ppo": ppo.policy, "statistics": _Statistics(head)})
        return ppo

    def _left(self) -> float:
        """The share of the run that is still to come, as the latest rollout began."""
        config, state = self.config, self.state
        done = (
            state.seconds / (60 * config.minutes) if config.minutes else state.samples / (config.steps or DEFAULT_STEPS)
        )
        return max(0.0, 1 - done)

    def _learn(self) -> None:
        ppo, state = self.ppo, self.state
        started, rollout = time.monotonic() - state.seconds, ppo.n_steps * ppo.n_envs
        with fraction_bar("rl", 1 - self._left()) as bar, deferred_signals() as signals:
            while not state.finished:
                ppo.learn(rollout, ConvertCallback(lambda *_: not signals), reset_num_timesteps=False)
                if signals:
                    raise KeyboardInterrupt(
                        f"{self.folder}: saved at step {state.samples}; the same command continues it"
                    )
                state.step, state.samples = state.step + 1, state.samples + rollout
                state.seconds = time.monotonic() - started
                state.finished = self._left() == 0
                if episodes := list(ppo.ep_info_buffer or ())[-20:]:
                    reward, length = (float(np.mean([episode[key] for episode in episodes])) for key in "rl")
                    figures = {"seconds": round(state.seconds, 2), "episode_reward": reward, "episode_steps": length}
                    state.history.append({"split": "train", "step": state.samples} | figures)
                    bar.set_postfix(episode_reward=f"{reward:.3g}", refresh=False)
                self._save()
                bar.update(1 - self._left() - bar.n)
        if state.history:
            save_curves(state.history, ("episode_reward", "episode_steps"), self.folder / "curves.png")

    def _save(self) -> None:
        checkpoint.write_metrics(self.folder, self.state)
        serialization.write_tensors(
            self.folder / serialization.BEST_NAME, "model", self.policy.describe(), self.policy.state_dict()
        )
        checkpoint.save(self.folder / LAST_NAME, self.state, self.trained, self.ppo.policy.optimizer, {"kind": "ppo"})


class _Statistics(torch.nn.Module):
    """The head's normalisation without its weights, which PPO's checkpoint holds already."""

    def __init__(self, head: Stacked) -> None:
        super().__init__()
        self.register_buffer("mean", head.mean)
        self.register_buffer("scale", head.scale)
