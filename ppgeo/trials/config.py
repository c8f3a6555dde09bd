"""The settings of `ppgeo trial`."""

from pydantic.dataclasses import dataclass

from ppgeo.core.errors import require
from ppgeo.core.options import Config


@dataclass(frozen=True)
class TrialConfig(Config):
    skip_courtesy: bool = False
    """Leave out takeovers that are marked as courtesy: their events, their time and their distance."""
    columns: tuple[str, ...] = ()
    """ROLE=NAME for each column that cannot be guessed, such as mode=state."""
    tiles: str = "https://tile.openstreetmap.org/{z}/{x}/{y}.png"
    """The street map that the page loads, once its reader asks for it."""

    def __post_init__(self) -> None:
        require(self.tiles.startswith(("http://", "https://")), f"--tiles {self.tiles}: must be an http(s) URL")
