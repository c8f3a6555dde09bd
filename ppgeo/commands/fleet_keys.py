from dataclasses import dataclass
from pathlib import Path

import ppgeo
from ppgeo.commands.options import Base
from ppgeo.core.serialization import Json


@dataclass(kw_only=True)
class Command(Base):
    """Makes the keys for `federate` on several machines: a folder for the server, and one for each vehicle."""

    host: list[str]
    """The names or IP addresses by which vehicles reach the server."""
    vehicles: int
    """How many there are in all. A larger number than before adds vehicles; no key is ever replaced."""
    out: Path
    """The folder for the keys."""

    def run(self) -> Json:
        return dict(ppgeo.make_fleet_keys(self.host, self.vehicles, self.out))
