"""Reads the unit in a column's heading, as in `speed (km/h)`, `time_ms` or `latitudeE7`."""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass

from ppgeo.core.errors import require

_EXPLICIT_UNIT = re.compile(r"[(\[](.*)[)\]]$|\s(\w+/\w+)$")
"""The end of a heading that is clearly meant as a unit: text in brackets, or a ratio such as `km/h`."""
_NOT_UNITS = frozenset(
    (
        *("in", "per", "since", "from", "start", "boot", "midnight", "elapsed", "relative", "time", "decimal"),
        *("utc", "gmt", "local", "unix", "posix", "epoch", "1970", "gps", "gnss", "ros", "wgs84", "wgs", "84", "utm"),
    )
)
"""Words that may stand in the brackets without saying what the unit is."""


@dataclass(frozen=True)
class Units:
    """The known units of one quantity, such as time or length."""

    sizes: Mapping[str, float]
    """The size of each unit in the quantity's base unit, by its spelling in lower case without punctuation."""
    examples: str
    """A few of the units, to suggest in error messages."""


def _by_spelling(sizes: Mapping[str, float]) -> dict[str, float]:
    """Turn each key, which lists spellings separated by spaces, into one key for each spelling."""
    return {spelling: size for spellings, size in sizes.items() for spelling in spellings.split()}


SECONDS_PER_HOUR = 3600.0
SECONDS_PER_DAY = 86400.0
_SECONDS = "s sec secs second seconds"
_HOURS = "h hr hrs hour hours"
PACKED = -1.0
"""A marker in place of a size, for the `hhmmss` and `ddmm.mm` formats of GPS receivers (NMEA).

They pack several units into the digits of one number, so no single factor converts them.
"""
TIME = Units(
    _by_spelling(
        {
            _SECONDS: 1.0,
            "ms msec msecs millis millisec millisecond milliseconds": 1e-3,
            "us \N{GREEK SMALL LETTER MU}s usec usecs micros microsec microsecond microseconds": 1e-6,
            "ns nsec nsecs nanos nanosec nanosecond nanoseconds": 1e-9,
            "min mins minute minutes": 60.0,
            _HOURS: SECONDS_PER_HOUR,
            "day days": SECONDS_PER_DAY,
            "hhmmss hhmmssss hhmmsssss": PACKED,
        }
    ),
    "s, ms, us, ns, min, h or days",
)
"""Units of time, in seconds."""
LENGTH = Units(
    _by_spelling(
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
"""Units of length, in metres."""
_LENGTH_OVER_TIME = {
    length + time: metres / TIME.sizes[time]
    for length, metres in LENGTH.sizes.items()
    for time in f"{_SECONDS} {_HOURS}".split()
}
"""Every unit of length per second and per hour, such as "kmh" for km/h."""
SPEED = Units(
    _LENGTH_OVER_TIME
    | _by_spelling(
        {
            "mps ms1": 1.0,
            "kph kmph kmh1": 1 / 3.6,
            "mph": 0.44704,
            "kn kt kts knot knots": 1852 / 3600,
        }
    ),
    "m/s, km/h, mph, knots, cm/s or ft/s",
)
"""Units of speed, in metres a second."""
ANGLE = Units(
    _by_spelling(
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
"""Units of latitude and longitude, in degrees."""
STEERING = Units(
    _by_spelling({"rad rads radian radians": 1.0, "deg degs degree degrees": math.pi / 180}),
    "rad or deg",
)
"""Units of a steering angle, in radians, or of a yaw rate, in radians a second."""
_STEERING_UNIT = re.compile(rf"\b({'|'.join(STEERING.sizes)})\b( (per )?({_SECONDS.replace(' ', '|')})\b)?")
"""An angle's unit among the words of a heading, and the seconds that make it a rate."""
UNITS_BY_ROLE = {
    "time": TIME,
    "steering": STEERING,
    "speed": SPEED,
    "x": LENGTH,
    "y": LENGTH,
    "latitude": ANGLE,
    "longitude": ANGLE,
}
"""The quantity in each kind of column whose unit ppgeo converts."""


def split_unit(heading: str, units: Units) -> tuple[str, str]:
    """Split `heading` into a name and a unit, both in lower case without punctuation. The unit is "" if it has none.

    Text in brackets is taken as a unit, known or not. Without brackets, only one of `units` is split off.

    Example:
        >>> split_unit("GPS speed_km_hr", SPEED)
        ('gpsspeed', 'kmhr')
        >>> split_unit("Time (UTC)", TIME)
        ('time', '')
    """
    heading = unicodedata.normalize("NFKC", heading)
    if match := _EXPLICIT_UNIT.search(heading):
        heading = heading[: match.start()]
        unit_text = match[1] or match[2] or ""
        unit_words = re.findall(r"[^\W_]+|%", unit_text.casefold())
        unit = "".join(word for word in unit_words if word not in _NOT_UNITS)
        if unit:
            return "".join(_words(heading)), unit
    words = [word for word in _words(heading) if word != "per"]
    for start in range(len(words)):
        unit = "".join(words[start:])
        if unit in units.sizes:
            return "".join(words[:start]), unit
    return "".join(words), ""


def stated_unit(heading: str, units: Units, name: str) -> float | None:
    """Return the size of the unit in `heading`, or None if it states none.

    Args:
        heading: A column's heading.
        units: The units that the column may have. Any other raises a `UserError`.
        name: The table's name, for that error.

    Example:
        >>> stated_unit("time_ms", TIME, "log.csv")
        0.001
    """
    _, unit = split_unit(heading, units)
    require(not unit or unit in units.sizes, f"{name}: the unit of '{heading}' is not known; use {units.examples}")
    return units.sizes.get(unit)


def stated_steering_unit(heading: str) -> str | None:
    """Return "rad", "deg", "rad/s" or "deg/s" if a steering column's heading states one of them, and otherwise None.

    Example:
        >>> [stated_steering_unit(heading) for heading in ("steerDegrees", "steer (rad/s, left is +)", "steer (raw)")]
        ['deg', 'rad/s', None]
    """
    words = _words(heading.replace("\N{DEGREE SIGN}", " deg "))
    match = _STEERING_UNIT.search(" ".join(words))
    if match is None:
        return "rad/s" if words == ["angular", "z"] else None  # The yaw rate of a ROS Twist.
    angle = "rad" if STEERING.sizes[match[1]] == 1 else "deg"
    return f"{angle}/s" if match[2] else angle


def _words(text: str) -> list[str]:
    """Split `text` into lower-case words at spaces, punctuation and the capitals of camelCase."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return re.findall(r"[^\W_]+", spaced.casefold())
