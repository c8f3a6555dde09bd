"""Commands that train an encoder or a policy."""

from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import Base, Training
from ppgeo.core.errors import UserError, require
from ppgeo.core.serialization import Json
from ppgeo.federated.config import FederateConfig
from ppgeo.finetune.config import FinetuneConfig
from ppgeo.pretrain.config import PretrainConfig
from ppgeo.sim.config import RlConfig


@dataclass(kw_only=True)
class PretrainCommand(Training):
    """Learns depth, pose and camera, then the encoder. The same command continues a stopped run."""

    shards: Positional[str]
    """A folder made by ingest, or its http(s) URL."""
    out: Path
    """The run folder."""
    settings: PretrainConfig

    def run(self) -> Json:
        return dict(ppgeo.run_pretraining(self.shards, self.out, self.settings, self.overwrite))


@dataclass(kw_only=True)
class FinetuneCommand(Training):
    """Trains a steering policy. The same command continues a stopped run."""

    logs: Positional[list[Path]]
    """Labelled drives, or folders of them."""
    encoder: str
    """A run folder, an exported file, another project's checkpoint, imagenet:NAME or random:NAME."""
    out: Path
    """The run folder."""
    settings: FinetuneConfig

    def run(self) -> Json:
        return dict(ppgeo.run_finetuning(self.logs, self.encoder, self.out, self.settings, self.overwrite))


@dataclass(kw_only=True)
class FederateCommand(Training):
    """Fine-tunes one policy over vehicles that share weights, but not logs. The same command continues a run."""

    logs: Positional[list[Path]] = field(default_factory=list)
    """A log or folder for each vehicle to run on this machine; with --join, this vehicle's logs."""
    encoder: str | None = None
    """A run folder, an exported file, another project's checkpoint, imagenet:NAME or random:NAME."""
    out: Path | None = None
    """The run folder."""
    join: str | None = None
    """HOST:PORT of a server to train for, as one vehicle. It sets all options but --keys, --columns and --positive."""
    authority: Path | None = None
    """With --join: the certificate that the server's --tls was signed with. Default: the one in --keys."""
    settings: FederateConfig

    def run(self) -> Json:
        if self.join:
            require(not (self.encoder or self.out), "--join: the server has the --encoder, and writes the --out")
            own = self.settings
            return dict(ppgeo.join_fleet(self.logs, self.join, self.authority, own.columns, own.positive, own.keys))
        if not (self.encoder and self.out):
            raise UserError("give --encoder and --out, or --join a server (see ppgeo federate --help)")
        return dict(ppgeo.federate(self.logs, self.encoder, self.out, self.settings, self.overwrite))


@dataclass(kw_only=True)
class FleetKeysCommand(Base):
    """Makes the keys for `federate` on several machines: a folder for the server, and one for each vehicle."""

    host: list[str]
    """The names or IP addresses by which vehicles reach the server."""
    vehicles: int
    """How many there are in all. A larger number than before adds vehicles; no key is ever replaced."""
    out: Path
    """The folder for the keys."""

    def run(self) -> Json:
        return dict(ppgeo.make_fleet_keys(self.host, self.vehicles, self.out))


@dataclass(kw_only=True)
class RlCommand(Training):
    """Trains a policy by PPO on a frozen encoder, in a simulator. The same command continues a stopped run."""

    encoder: str
    """Any SOURCE, such as a run folder, imagenet:resnet34 or imagenet:vit_small_patch14_dinov2."""
    out: Path
    """The run folder."""
    settings: RlConfig

    def run(self) -> Json:
        return dict(ppgeo.run_rl(self.encoder, self.out, self.settings, self.overwrite))
