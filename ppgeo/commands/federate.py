from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import Training
from ppgeo.core.errors import UserError, require
from ppgeo.core.serialization import Json
from ppgeo.federated.config import FederateConfig


@dataclass(kw_only=True)
class Command(Training):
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
