"""Interprets the words in a trial log's mode and event columns.

Every word and pattern here is compared with a cell in lower case, without its spaces and punctuation.
"""

import re

from ppgeo.datasets.tables.columns import plain

BLANK = {"", "none", "nan", "na", "null"}
"""Cells that hold no value."""
NO = BLANK | {"false", "no", "n", "f", "off", "inactive"}
"""Cells that say that a flag is not set."""
YES = {"true", "yes", "y", "t", "on", "x", "active"}
"""Cells that say that a flag is set."""

_SYSTEM = r"(auto|automatic|automated|autonomous|autonomy|autopilot|ai|self|model|policy|dnn|local)"
"""Names for the self-driving system."""
_FILLER = r"(mode|drive|driving|pilot|control|steer|steering|angle|nav|navigation|is)*"
"""Words that may follow a name without changing its meaning."""
_ON = r"(on|active|engaged|enabled|running)"
_OFF = r"(off|inactive|disengaged?|disabled|standby|paused|stopped|overrid(e|den)|not(engaged|active|enabled))"
_AUTONOMOUS = re.compile(rf"(full|fully|complete)?{_SYSTEM}{_FILLER}{_ON}?|a|engaged|enabled")
_SYSTEM_OFF = re.compile(rf"({_SYSTEM}{_FILLER})?{_OFF}|(no|not|non){_SYSTEM}{_FILLER}")
_MANUAL = re.compile(
    r"(full|fully|complete)?(manual|manuell?|teleop|e?stop|emergencystop).*"
    rf"|(man|m|human|(safety)?driver|operator|user|remote|takeover|courtesy|idle){_FILLER}"
)
"""Modes in which a person drives, or the vehicle is stopped."""
_NEGATED = re.compile(r".*(off|inactive|disabled|disengaged|released|cleared|false)")
"""Endings that reverse a manual mode, as in `manual off`."""


def is_autonomous(cell: str, number: float) -> bool | None:
    """Return whether a mode says that the model drives, or None if that is not certain.

    The whole of `cell` must be understood: `Autopilot off` and `auto fault` begin like `auto`.

    Args:
        cell: The mode as it is written.
        number: Its value, or NaN if it is not a number.

    Example:
        >>> [is_autonomous(mode, float("nan")) for mode in ("Autopilot on", "Autopilot off", "auto fault")]
        [True, False, None]
    """
    word = plain(cell)
    if number == 1 or word in YES or _AUTONOMOUS.fullmatch(word):
        return True
    if number == 0 or word in NO or _SYSTEM_OFF.fullmatch(word):
        return False
    if _MANUAL.fullmatch(word) and not _NEGATED.fullmatch(word):
        return False
    return None
