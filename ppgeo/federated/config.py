"""The settings of `ppgeo federate`."""

from pathlib import Path

from pydantic.dataclasses import dataclass

from ppgeo.core.errors import require_positive
from ppgeo.finetune.config import FinetuneConfig


@dataclass(frozen=True)
class FederateConfig(FinetuneConfig):
    """The settings of fine-tuning, and those of the rounds and the server's connection."""

    epochs: float | None = None
    """Passes over a vehicle's labels in each round. Default: a tenth of what finetune would do."""
    rounds: int = 10
    """The number of rounds. In each, every vehicle trains on its own logs, and the server averages the weights."""
    vehicles: int | None = None
    """The number of vehicles to wait for before the first round. Default: one for each LOG and each key."""
    timeout: float = 1800.0
    """Seconds to wait for a vehicle's answer, before going on without it."""
    listen: str | None = None
    """HOST:PORT for other machines to join. Default: only the vehicles for each LOG take part."""
    keys: Path | None = None
    """This machine's folder from `ppgeo fleet-keys`. Needed unless --listen or --join is loopback."""
    tls: tuple[Path, Path, Path] | None = None
    """Your own TLS files: the authority's certificate, the server's certificate and its key. Default: from --keys."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "rounds", "vehicles", "timeout")
