"""Works out which column of a table holds what.

A role is what a column means to ppgeo, such as "steering" or "time". Each role has aliases, the headings that loggers
commonly give it. A user can name another heading with `--columns ROLE=NAME`.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import product

from ppgeo.core.errors import UserError, require
from ppgeo.datasets.tables.units import UNITS_BY_ROLE, split_unit

Aliases = Mapping[str, tuple[str, ...]]
"""The usual headings for each role, as `plain` spells them, the likeliest first."""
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
    "time": ("time", "timestamp", "t", "seconds", "stamp", "datetime", "elapsed", "elapsedtime", "ts"),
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
    "frame": ("frame", "frameid", "frameindex", "framenumber", "imageid", "frameidx", "framenum", "frameno"),
    "depth": ("depth", "depthimage", "depthpath", "depthfile"),
    "positive": ("positive", "positivesteering"),
    "left": ("left",),
    "right": ("right",),
}
"""The roles in a driving log. "left" and "right" are side cameras; "positive" is the side of positive steering."""
_WHEEL_HEADINGS = (
    "{side}wheel {side}wheelspeed {side}wheelvel {side}wheelvelocity wheel{side} wheelspeed{side} {side}speed "
    "speed{side} {side}vel vel{side} {side}velocity velocity{side} v{side} {side}motor motor{side} {side}motorspeed "
    "{side}ctrl {side}cmd cmd{side} {side}pwm pwm{side} {side}rpm rpm{side} v{side[0]} {side}"
)
WHEEL_ALIASES: Aliases = {
    f"{side}_wheel": tuple(_WHEEL_HEADINGS.format(side=side).split()) for side in ("left", "right")
}
"""The roles that take the place of the steering, in the log of a vehicle that steers by the speeds of its wheels."""
_LOG_ALIASES = {**ALIASES, **WHEEL_ALIASES}
OUTPUTS = ("steering", "speed", "throttle", "brake")
"""The roles that a policy can learn to predict."""
STATE_PREFIX = "state:"
"""Starts the role of any other column that a policy reads as an input, as in "state:yawrate"."""
_UNIT_NAMES = "s|sec|ms|us|ns|rad|radians|deg|degrees|mps|kmh|kph|mph|pct"
_UNIT_SUFFIX = re.compile(rf"\s*[(\[].*[)\]]$|[\s_]+({_UNIT_NAMES})$")
"""The end of a heading that states a unit: anything in brackets, or a common unit after a space or an underscore."""


def parse_columns(entries: Sequence[str], aliases: Aliases = _LOG_ALIASES) -> dict[str, str]:
    """Parse the `ROLE=NAME` entries of `--columns` into a heading for each role. The roles must be in `aliases`.

    Example:
        >>> parse_columns(["Steering=wheel", "time=stamp"])
        {'steering': 'wheel', 'time': 'stamp'}
    """
    columns = {}
    for entry in entries:
        role, _, name = entry.partition("=")
        columns[role.strip().lower()] = name.strip()
    for role, name in columns.items():
        require(role in aliases and name, f"--columns {role}: must be ROLE=NAME, with ROLE one of {', '.join(aliases)}")
    return columns


def label_key(column: str) -> str:
    """Return the key in `Drive.labels` of a column that is named by `--state`.

    Example:
        >>> label_key("Velocity"), label_key("yaw_rate")
        ('speed', 'state:yawrate')
    """
    name = plain(column)
    for output in OUTPUTS:
        if name in ALIASES[output]:
            return output
    return STATE_PREFIX + name


def plain(name: str) -> str:
    """Return `name` in lower case, without spaces or punctuation, so that different spellings compare equal.

    Example:
        >>> plain("Steering_Angle")
        'steeringangle'
    """
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def find_roles(
    header: Sequence[str], given: Mapping[str, str], name: str, aliases: Aliases = ALIASES
) -> dict[str, int]:
    """Return the column number of each role that `header` has.

    Args:
        header: The headings of the columns.
        given: The user's heading for some roles, in place of their aliases. If the header lacks such a heading,
            the role is left out.
        name: The table's name, for error messages.
        aliases: The roles to search for.

    Raises:
        UserError: If two columns fit one role equally well.

    Example:
        >>> find_roles(["Time (ms)", "note", "Steering Angle"], {}, "log.csv")
        {'steering': 2, 'time': 0}
    """
    with_units = [plain(heading) for heading in header]
    without_units = [plain(_UNIT_SUFFIX.sub("", heading.casefold())) for heading in header]
    roles = {}
    for role in {**aliases, **given}:
        # Each of the `spellings` is the whole header, simplified in one way. They are tried in order.
        if role in given:
            wanted_names: Sequence[str] = [plain(given[role])]
            spellings = [with_units, without_units]
        else:
            wanted_names = aliases[role]
            spellings = [without_units]
        if role in UNITS_BY_ROLE:  # Rarer units are stripped last, so that `time` wins over `time_min`.
            spellings.append([split_unit(heading, UNITS_BY_ROLE[role])[0] for heading in header])
        matches = _first_matches(spellings, wanted_names)
        if len(matches) > 1:
            choices = " and ".join(f"'{header[column]}'" for column in matches)
            raise UserError(f"{name}: both {choices} could be the {role}; name one with --columns {role}=NAME")
        if matches:
            roles[role] = matches[0]
    return roles


def _first_matches(spellings: Sequence[Sequence[str]], wanted_names: Sequence[str]) -> list[int]:
    """Return the columns that have the first wanted name that occurs, in the first spelling that has any."""
    for headings, wanted in product(spellings, wanted_names):
        matches = [column for column, heading in enumerate(headings) if heading == wanted]
        if matches:
            return matches
    return []
