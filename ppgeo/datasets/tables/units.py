"""The units that headings state, as in `speed (km/h)`, `time_ms` or `latitudeE7`."""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass

from ppgeo.core.errors import require

_IN_BRACKETS = re.compile(r"[(\[](.*)[)\]]$|\s(\w+/\w+)$")
_NOT_UNITS = frozenset(
    (
        *("in", "per", "since", "from", "start", "boot", "midnight", "elapsed", "relative", "time", "decimal"),
        *("utc", "gmt", "local", "unix", "posix", "epoch", "1970", "gps", "gnss", "ros", "wgs84", "wgs", "84", "utm"),
    )
)
"""Words that may stand in the brackets without saying what the unit is."""


@dataclass(frozen=True)
class Units:
    sizes: Mapping[str, float]
    """By spelling, in lower case without punctuation."""
    examples: str
    """For messages."""


def _spelled(sizes: Mapping[str, float]) -> dict[str, float]:
    return {spelling: size for spellings, size in sizes.items() for spelling in spellings.split()}


SECONDS_PER_DAY = 86400.0
_SECONDS = "s sec secs second seconds"
_HOURS = "h hr hrs hour hours"
PACKED = -1.0
"""Stands for the size of NMEA's `hhmmss` and `ddmm.mm`, which pack several units into the digits of one number."""
TIME = Units(
    _spelled(
        {
            _SECONDS: 1.0,
            "ms msec msecs millis millisec millisecond milliseconds": 1e-3,
            "us \N{GREEK SMALL LETTER MU}s usec usecs micros microsec microsecond microseconds": 1e-6,
            "ns nsec nsecs nanos nanosec nanosecond nanoseconds": 1e-9,
            "min mins minute minutes": 60.0,
            _HOURS: 3600.0,
            "day days": SECONDS_PER_DAY,
            "hhmmss hhmmssss hhmmsssss": PACKED,
        }
    ),
    "s, ms, us, ns, min, h or days",
)
LENGTH = Units(
    _spelled(
        {
            "m metre metres meter meters": 1.0,
            "km kilometre kilometres kilometer kilometers": 1000.0,
            "cm": 0.01,
            "mm": 0.001,
            "ft foot feet": 0.3048,
            "mi mile miles": 1609.344,
        }
    ),
    "m, km, cm, mm, ft or mi",
)
SPEED = Units(
    {
        length + time: metres / TIME.sizes[time]
        for length, metres in LENGTH.sizes.items()
        for time in f"{_SECONDS} {_HOURS}".split()
    }
    | _spelled(
        {
            "mps ms1": 1.0,
            "kph kmph kmh1": 1 / 3.6,
            "mph": 0.44704,
            "kn kt kts knot knots": 1852 / 3600,
        }
    ),
    "m/s, km/h, mph, knots, cm/s or ft/s",
)
ANGLE = Units(
    _spelled(
        {
            "deg degs degree degrees dd degn dege degreesnorth degreeseast n e": 1.0,
            "rad radian radians": 180 / math.pi,
            "e7 1e7 x1e7 dege7 deg1e7 degx1e7 degrees1e7 degreesx1e7 1e7deg": 1e-7,
            "e6 1e6 x1e6 dege6 microdegrees": 1e-6,
            "semicircles": 180 / 2**31,
            "nmea ddmm ddmmmm ddmmmmmm dddmm dddmmmm dddmmmmmm": PACKED,
        }
    ),
    "deg, rad, e7, e6, semicircles or NMEA",
)
UNITS_BY_ROLE = {"time": TIME, "speed": SPEED, "x": LENGTH, "y": LENGTH, "latitude": ANGLE, "longitude": ANGLE}


def split_unit(heading: str, units: Units) -> tuple[str, str]:
    """Return the name and the unit in `heading`, in lower case without punctuation.

    What stands in brackets is a unit, known or not. Without brackets, only a known unit is told from the name.

    Example:
        >>> split_unit("GPS speed_km_hr", SPEED)
        ('gpsspeed', 'kmhr')
    """
    heading = unicodedata.normalize("NFKC", heading)
    if match := _IN_BRACKETS.search(heading):
        stated = re.findall(r"[^\W_]+|%", (match[1] or match[2] or "").casefold())
        if unit := "".join(word for word in stated if word not in _NOT_UNITS):
            return "".join(_words(heading[: match.start()])), unit
        heading = heading[: match.start()]
    words = [word for word in _words(heading) if word != "per"]
    for start in range(len(words)):
        unit = "".join(words[start:])
        if unit in units.sizes:
            return "".join(words[:start]), unit
    return "".join(words), ""


def stated_unit(heading: str, units: Units, name: str) -> float | None:
    """Return the size of the unit in `heading`, or None if it states none. `name` is the file's, for the refusal."""
    _, unit = split_unit(heading, units)
    require(not unit or unit in units.sizes, f"{name}: the unit of '{heading}' is not known; use {units.examples}")
    return units.sizes.get(unit)


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return re.findall(r"[^\W_]+", spaced.casefold())
