"""Commands that train an encoder or a policy."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import Command, TrainingCommand
from ppgeo.commands.wording import count, next_command, trained_policy
from ppgeo.core.errors import UserError, require
from ppgeo.core.serialization import Json
from ppgeo.federated.config import FederateConfig
from ppgeo.finetune.config import FinetuneConfig
from ppgeo.pretrain.config import PretrainConfig
from ppgeo.sim.config import RlConfig

_STAGE_TITLES = {"geometry": "Stage 1 (depth and camera motion)", "motion": "Stage 2 (the encoder)"}


@dataclass(kw_only=True)
class PretrainCommand(TrainingCommand):
    """Train an encoder without labels: first depth and camera motion, then the encoder.

    The same command continues a stopped run.
    """

    shards: Positional[str]
    """A folder made by ingest, or its http(s) URL."""
    out: Path
    """The run folder."""
    settings: PretrainConfig

    def run(self) -> Json:
        return ppgeo.run_pretraining(self.shards, self.out, self.settings, self.overwrite)

    def summary(self, result: Json) -> Iterator[str]:
        stages = [stage for stage in _STAGE_TITLES if stage in result]
        for stage in stages:
            metrics = result[stage]
            effort = f"{count(metrics['steps'], 'step')} in {metrics['seconds'] / 60:.1f} min"
            health = "passed" if metrics["health"] == "ok" else metrics["health"]
            yield f"{_STAGE_TITLES[stage]}: {effort}. Health checks: {health}."
        if "geometry" in result:
            yield f"Look at {self.out / 'geometry' / 'depth.png'}: near things should be bright, and the road smooth."
        if "motion" in result:
            yield f"The encoder is in {self.out}. With a labelled drive, `ppgeo compare` shows whether it helps."
            yield next_command("finetune", "LABELLED_DRIVE", "--encoder", self.out, "--out", "policy")
        else:
            yield next_command("depth", self.out, "VIDEO", "--out", "depth.mp4")


@dataclass(kw_only=True)
class FinetuneCommand(TrainingCommand):
    """Train a steering policy. The same command continues a stopped run."""

    logs: Positional[list[Path]]
    """Labelled drives, or folders of them."""
    encoder: str
    """A run folder, an exported file, another project's checkpoint, imagenet:NAME or random:NAME."""
    out: Path
    """The run folder."""
    settings: FinetuneConfig

    def run(self) -> Json:
        return ppgeo.run_finetuning(self.logs, self.encoder, self.out, self.settings, self.overwrite)

    def summary(self, result: Json) -> Iterator[str]:
        frames = count(result["training_frames"], "labelled frame")
        yield f"The policy in {self.out} was trained on {frames}. It gives {', '.join(result['outputs'])}."
        yield from trained_policy(result)


@dataclass(kw_only=True)
class FederateCommand(TrainingCommand):
    """Fine-tune one policy over vehicles that share weights, but not logs. The same command continues a run."""

    logs: Positional[list[Path]] = field(default_factory=list)
    """A log or folder for each vehicle to run on this machine; with --join, this vehicle's logs."""
    encoder: str | None = None
    """A run folder, an exported file, another project's checkpoint, imagenet:NAME or random:NAME."""
    out: Path | None = None
    """The run folder."""
    join: str | None = None
    """HOST:PORT of a server to train for, as one vehicle. It sets all options but --keys, and those that describe
    the logs: --columns, --positive, --exclude and --time-offset."""
    authority: Path | None = None
    """With --join: the certificate that the server's --tls was signed with. Default: the one in --keys."""
    settings: FederateConfig

    def run(self) -> Json:
        if self.join:
            require(not (self.encoder or self.out), "--join: the server has the --encoder, and writes the --out")
            own = self.settings
            return ppgeo.join_fleet(
                self.logs, self.join, self.authority, own.columns, own.positive, own.keys, own.exclude, own.time_offset
            )
        if not (self.encoder and self.out):
            raise UserError("give --encoder and --out, or --join a server (see ppgeo federate --help)")
        return ppgeo.federate(self.logs, self.encoder, self.out, self.settings, self.overwrite)

    def summary(self, result: Json) -> Iterator[str]:
        if self.join:
            yield f"This vehicle trained in {count(result['rounds'], 'round')}. The server has the policy."
            return
        vehicles = count(max(result["vehicles_by_round"]), "vehicle")
        yield f"The policy in {self.out} was trained on {vehicles}, in {count(result['rounds'], 'round')}."
        yield from trained_policy(result)


@dataclass(kw_only=True)
class FleetKeysCommand(Command):
    """Make the keys for `federate` on several machines: a folder for the server, and one for each vehicle."""

    host: list[str]
    """The names or IP addresses by which vehicles reach the server."""
    vehicles: int
    """How many there are in all. A larger number than before adds vehicles; no key is ever replaced."""
    out: Path
    """The folder for the keys."""

    def run(self) -> Json:
        return ppgeo.make_fleet_keys(self.host, self.vehicles, self.out)

    def summary(self, result: Json) -> Iterator[str]:
        yield f"{self.out} holds keys for {count(len(result['vehicles']), 'vehicle')} ({len(result['added'])} new)."
        yield "Copy each vehicle's folder to it in secret. It is the --keys of `ppgeo federate --join`."
        listen = ("--listen", "0.0.0.0:9092", "--keys", result["server"])
        yield next_command("federate", "--encoder", "run", "--out", "fleet", *listen)


@dataclass(kw_only=True)
class RlCommand(TrainingCommand):
    """Train a policy by PPO on a frozen encoder, in a simulator. The same command continues a stopped run."""

    encoder: str
    """A run folder, an exported file, or a name such as imagenet:resnet34 or imagenet:vit_small_patch14_dinov2."""
    out: Path
    """The run folder."""
    settings: RlConfig

    def run(self) -> Json:
        return ppgeo.run_rl(self.encoder, self.out, self.settings, self.overwrite)

    def summary(self, result: Json) -> Iterator[str]:
        yield f"The policy in {self.out} was trained for {count(result['steps'], 'step')} of the simulator."
        if reward := result["episode_reward"]:
            yield f"Its mean reward for an episode went from {reward['first']:.3g} to {reward['last']:.3g}."
        else:
            yield "No episode ended, so there is no reward to judge it by. Train for longer."
        options = ("--env-options", *self.settings.env_options) if self.settings.env_options else ()
        yield next_command("drive", self.out, "--env", self.settings.env, *options)
