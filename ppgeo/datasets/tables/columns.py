"""Which column holds what."""

import re
from collections.abc import Mapping, Sequence
from itertools import product

from ppgeo.core.errors import UserError, require
from ppgeo.datasets.tables.units import UNITS_BY_ROLE, split_unit

Aliases = Mapping[str, tuple[str, ...]]
"""The usual headings for each role, the likeliest first."""
ALIASES: Aliases = {
    "steering": (
        "steering",
        "steeringangle",
        "steer",
        "steerangle",
        "steeringwheelangle",
        "userangle",
        "angle",
        "wheelangle",
        "steeringcmd",
        "angularz",
    ),
    "speed": ("speed", "velocity", "vehiclespeed", "vel", "linearx"),
    "throttle": ("throttle", "userthrottle", "gas", "accelerator"),
    "brake": ("brake", "braking"),
    "time": ("time", "timestamp", "t", "seconds", "stamp", "datetime", "elapsed", "elapsedtime"),
    "image": (
        "image",
        "center",
        "centre",
        "filename",
        "imagepath",
        "imagename",
        "imagefile",
        "img",
        "imgpath",
        "file",
        "filepath",
        "path",
        "camimagearray",
    ),
    "frame": ("frame", "frameid", "frameindex", "framenumber", "imageid"),
    "depth": ("depth", "depthimage", "depthpath", "depthfile"),
    "positive": ("positive", "positivesteering"),
    "left": ("left",),
    "right": ("right",),
}
OUTPUTS = ("steering", "speed", "throttle", "brake")
STATE_PREFIX = "state:"
_UNITS = "s|sec|ms|us|ns|rad|radians|deg|degrees|mps|kmh|kph|mph|pct"
_UNIT_SUFFIX = re.compile(rf"\s*[(\[].*[)\]]$|[\s_]+({_UNITS})$")


def parse_columns(entries: Sequence[str], aliases: Aliases = ALIASES) -> dict[str, str]:
    """From entries such as `steering=wheel`."""
    columns = {role.strip().lower(): name.strip() for role, _, name in (entry.partition("=") for entry in entries)}
    for role, name in columns.items():
        require(role in aliases and name, f"--columns {role}: must be ROLE=NAME, with ROLE one of {', '.join(aliases)}")
    return columns


def label_key(column: str) -> str:
    """The key in `Drive.labels` of a column that is read as the vehicle's state."""
    return next((name for name in OUTPUTS if plain(column) in ALIASES[name]), STATE_PREFIX + plain(column))


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def find_roles(
    header: Sequence[str], given: Mapping[str, str], name: str, aliases: Aliases = ALIASES
) -> dict[str, int]:
    """Column numbers by role. A `given` name that the header lacks leaves its role out."""
    full = [plain(heading) for heading in header]
    bare = [plain(_UNIT_SUFFIX.sub("", heading.casefold())) for heading in header]
    roles = {}
    for role in {**aliases, **given}:
        names = [plain(given[role])] if role in given else aliases[role]
        spellings = [full, bare] if role in given else [bare]
        if role in UNITS_BY_ROLE:  # Last, so that `time` wins over `time_min`.
            spellings.append([split_unit(heading, UNITS_BY_ROLE[role])[0] for heading in header])
        for headings, alias in product(spellings, names):
            found = [i for i, heading in enumerate(headings) if heading == alias]
            if len(found) > 1:
                choices = " and ".join(f"'{header[i]}'" for i in found)
                raise UserError(f"{name}: both {choices} could be the {role}; name one with --columns {role}=NAME")
            if found:
                roles[role] = found[0]
                break
    return roles
