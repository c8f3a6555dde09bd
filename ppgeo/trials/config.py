"""The settings of `ppgeo trial`."""

from pydantic.dataclasses import dataclass

from ppgeo.core.errors import require
from ppgeo.core.options import Config


@dataclass(frozen=True)
class TrialConfig(Config):
    """The settings for a report on road trials."""

    skip_courtesy: bool = False
    """Leave out the events, time and distance of takeovers that the log marks as a courtesy, such as giving way."""
    columns: tuple[str, ...] = ()
    """ROLE=NAME for each column that is not recognised by its heading, such as mode=state."""
    tiles: str = "https://tile.openstreetmap.org/{z}/{x}/{y}.png"
    """The URL of the street map's tiles. The page loads them only when its reader presses a button."""

    def __post_init__(self) -> None:
        require(self.tiles.startswith(("http://", "https://")), f"--tiles {self.tiles}: must be an http(s) URL")
