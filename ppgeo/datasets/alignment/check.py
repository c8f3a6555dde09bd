"""Decides whether a drive's labels are on the camera's clock, and moves them there if the evidence is clear.

A vehicle turns a moment after it is steered. If the steering follows the picture's yaw best at such a lead, the clocks
agree. Correlations are compared after Fisher's transformation, atanh, in which their error depends only on the number
of independent samples.
"""

import logging
import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ppgeo.core.errors import require
from ppgeo.core.serialization import Json
from ppgeo.datasets.alignment.motion import SampledMotion
from ppgeo.datasets.alignment.search import STEP_SECONDS, Fit, LeadSearch
from ppgeo.datasets.logs.drive import Drive

log = logging.getLogger(__name__)

MAX_RESPONSE_SECONDS = 0.4
"""How long a vehicle may take to respond to its steering."""
USUAL_RESPONSE_SECONDS = 0.15
"""The lead that labels are given when they are moved. Cars measure about 0.1 s, and model cars about 0.2 s."""
MIN_CORRELATION = 0.5
"""Steering that correlates less than this with the yaw does not follow it."""
_GOOD_CORRELATION = 0.85
"""A part of a drive that correlates this well as logged is right, even if another lap happens to match it better."""
_MIN_TURNS = 3
_MIN_TURNS_TO_REPORT = 10
"""With fewer turns, a poor correlation may be chance, and does not show that the labels are wrong."""
_MIN_TURNING_RATE = 0.02
"""Radians a second by which the yaw rate must vary for a drive to have turns."""
_MIN_SIGNIFICANCE = 5.5
"""Standard errors by which a correlation must exceed zero. It is high because the best of many leads is taken."""
_MIN_ADVANTAGE = 0.3
"""One fit is clearly better than another if its atanh is higher by this, and by `_MIN_ADVANTAGE_ERRORS`."""
_MIN_ADVANTAGE_ERRORS = 2.0
_MIN_ADVANTAGE_OVER_RIVAL = 0.15
_SAME_LEAD_SECONDS = 0.2
"""Parts of a drive agree if their leads differ by no more than this, as the response varies with the speed."""
_NEARBY_LEAD_SECONDS = 2.0
_PART_COUNTS = (2, 4, 8)
"""The drive is also checked in this many parts, to find a clock that jumps."""

Status = Literal["aligned", "corrected", "given", "unchecked", "unrelated", "refused"]


@dataclass(frozen=True)
class Alignment:
    """What the check found, and how it maps the log's times to the footage's: `scale * time + offset`."""

    status: Status
    message: str
    """A sentence for the user, without the drive's name."""
    correlation: float | None = None
    """Of the steering with the yaw. Positive if positive steering turns left."""
    lead: float | None = None
    """Seconds by which the steering, as logged, comes before the yaw at the start of the drive."""
    offset: float = 0.0
    """Seconds."""
    scale: float = 1.0

    def apply(self, drive: Drive) -> Drive:
        """Return `drive` with its labels on the footage's clock."""
        return replace(drive, times=self.scale * drive.times + self.offset)

    def describe(self, drive: Drive) -> Json:
        """Return this as JSON, with the drive's name."""
        return {"drive": drive.name} | vars(self)


def align_drive(drive: Drive, motion: SampledMotion, time_offset: float | None = None) -> Alignment:
    """Run `check_alignment`, and warn of labels that were moved, or that do not follow the picture.

    Raises:
        UserError: If the clocks disagree, and the picture does not show clearly by how much.
    """
    alignment = check_alignment(drive, motion, time_offset)
    require(alignment.status != "refused", f"{drive.name}: {alignment.message}")
    if alignment.status in ("corrected", "unrelated"):
        log.warning("%s: %s", drive.name, alignment.message)
    return alignment


def check_alignment(drive: Drive, motion: SampledMotion, time_offset: float | None = None) -> Alignment:
    """Find where the steering of `drive` belongs in time.

    Args:
        drive: The labelled drive.
        motion: The yaw that was measured in its footage.
        time_offset: Seconds to add to the labels' times, in place of the check.
    """
    if time_offset is not None:
        message = f"its labels were moved by {time_offset:+g} s from their logged times, as asked"
        return Alignment("given", message, offset=time_offset - drive.guessed_shift)
    if drive.are_stills:
        return _unchecked("its frames are separate photographs")
    search = LeadSearch.from_drive(drive, motion)
    if search is None:
        return _unchecked("it is too short, or too few of its frames can be tracked")

    as_logged = search.best(-STEP_SECONDS, MAX_RESPONSE_SECONDS)
    fit = as_logged
    for candidate in (search.best(), search.best_with_drift()):
        if _is_significant(candidate) and _is_clearly_better(candidate, fit):
            # A large lead leaves an end of the drive out. It must not win just because that end is badly tracked.
            on_same_samples = _best_near(search.labelled(candidate), fit, seconds=0)
            if _is_clearly_better(candidate, on_same_samples):
                fit = candidate

    disagreement = _find_disagreement(search, fit, is_as_logged=fit is as_logged)
    if disagreement:
        return _refused(fit, disagreement)
    if fit is as_logged:
        return _judge_as_logged(search, fit)
    if not _holds_throughout(search, fit):
        return _refused(fit, "its steering does not follow the picture as logged, and no one correction fits all of it")
    rival = search.rival(fit)
    if _strength(fit) - _strength(rival) < max(_MIN_ADVANTAGE_OVER_RIVAL, _standard_error(fit)):
        return _refused(fit, f"its steering fits {_when(fit.lead)} about as well as {_when(rival.lead)}")
    return _corrected(fit, as_logged, search.start)


def _strength(fit: Fit) -> float:
    # Capped, as the last fraction of a per cent says more about the tracking than about the clocks.
    return math.atanh(min(abs(fit.correlation), 0.999))


def _standard_error(fit: Fit) -> float:
    """Return the standard error of `_strength`, counting two independent samples for each turn."""
    return 1 / math.sqrt(max(2 * fit.turns - 3, 1))


def _follows(fit: Fit) -> bool:
    """Return whether the steering follows the yaw through a few turns, though perhaps by chance."""
    return abs(fit.correlation) >= MIN_CORRELATION and fit.turns >= _MIN_TURNS


def _is_significant(fit: Fit) -> bool:
    """Return whether the steering follows the yaw better than it could by chance."""
    return _follows(fit) and _strength(fit) > _MIN_SIGNIFICANCE * _standard_error(fit)


def _is_clearly_better(fit: Fit, other: Fit) -> bool:
    needed = max(_MIN_ADVANTAGE, _MIN_ADVANTAGE_ERRORS * _standard_error(fit))
    return _strength(fit) - _strength(other) > needed


def _best_near(part: LeadSearch, fit: Fit, seconds: float) -> Fit:
    """Return the best fit to `part` whose lead is within `seconds` of that of `fit`."""
    return part.best(fit.lead - seconds, fit.lead + seconds, fit.drift)


def _find_disagreement(search: LeadSearch, fit: Fit, is_as_logged: bool) -> str | None:
    """Describe a part of the drive that clearly needs another lead than `fit` gives it, if there is one."""
    for count in _PART_COUNTS:
        for part in search.labelled(fit).split(count):
            own = part.best(drift=fit.drift)
            shared = _best_near(part, fit, _SAME_LEAD_SECONDS)
            is_good_enough = is_as_logged and abs(shared.correlation) >= _GOOD_CORRELATION
            if _is_significant(own) and _is_clearly_better(own, shared) and not is_good_enough:
                first, last = search.start + part.elapsed[[0, -1]]
                lead = own.lead + own.drift * part.elapsed.mean()
                return f"from {first:.0f} to {last:.0f} s its steering comes {_when(lead)}, but elsewhere it does not"
    return None


def _holds_throughout(search: LeadSearch, fit: Fit) -> bool:
    """Return whether each quarter of the drive that has turns has its own peak at `fit`, and not merely near it."""
    for part in search.labelled(fit).split(4):
        nearby = _best_near(part, fit, _NEARBY_LEAD_SECONDS)
        shared = _best_near(part, fit, _SAME_LEAD_SECONDS)
        if _follows(nearby) and _strength(nearby) - _strength(shared) > _MIN_ADVANTAGE:
            return False
    return True


def _judge_as_logged(search: LeadSearch, fit: Fit) -> Alignment:
    """Return the verdict on labels for which no other lead is clearly better."""
    best = _best_near(search, fit, _NEARBY_LEAD_SECONDS)
    if _follows(fit) and _strength(best) - _strength(fit) < _MIN_ADVANTAGE:
        message = f"its steering follows the picture (correlation {abs(fit.correlation):.2f}, {_when(fit.lead)})"
        return Alignment("aligned", message, fit.correlation, fit.lead)
    if np.std(search.yaw) < _MIN_TURNING_RATE:
        return _unchecked("it has no turns")
    if _follows(best) and _strength(best) - _strength(fit) >= _MIN_ADVANTAGE:
        return _unchecked(f"it has too few turns to be sure that its steering comes {_when(best.lead)}, as it seems to")
    if max(fit.turns, best.turns) < _MIN_TURNS_TO_REPORT:
        return _unchecked("it has too few turns")
    message = (
        f"its steering does not follow the picture at any time offset (correlation {abs(fit.correlation):.2f} as "
        "logged); check that the log belongs to this footage, and that the right column is read"
    )
    return Alignment("unrelated", message, fit.correlation)


def _corrected(fit: Fit, as_logged: Fit, start: float) -> Alignment:
    """Return the map of times that undoes `fit`. `start` is the time at which its lead holds."""
    clocks_start_together = -STEP_SECONDS <= fit.lead <= MAX_RESPONSE_SECONDS
    response = fit.lead if clocks_start_together else USUAL_RESPONSE_SECONDS
    # The yaw at time t follows the steering that was logged at t - lead - drift * (t - start). Solve that for t.
    scale = 1 / (1 - fit.drift)
    offset = (fit.lead - fit.drift * start) * scale - response

    changes = []
    if not clocks_start_together:
        changes.append(f"its steering came {_when(fit.lead)}, so its labels were moved by {fit.lead - response:+.2f} s")
    if fit.drift:
        pace = "slow" if fit.drift > 0 else "fast"
        changes.append(f"its log's clock ran {abs(fit.drift):.2%} {pace}, which was corrected")
    message = (
        f"{'; '.join(changes)} (the correlation with the picture rose from {abs(as_logged.correlation):.2f} to "
        f"{abs(fit.correlation):.2f}; --time-offset overrides this)"
    )
    return Alignment("corrected", message, fit.correlation, fit.lead, offset, scale)


def _refused(fit: Fit, cause: str) -> Alignment:
    message = (
        f"its log and its camera have different clocks: {cause}; see `ppgeo inspect`, "
        "then give --time-offset SECONDS, or leave a stretch out with --exclude"
    )
    return Alignment("refused", message, fit.correlation, fit.lead)


def _unchecked(cause: str) -> Alignment:
    return Alignment("unchecked", f"the timing of its labels cannot be checked against the picture, as {cause}")


def _when(lead: float) -> str:
    """Return a lead in words.

    Example:
        >>> _when(-3.0)
        '3.00 s after the turning'
    """
    return f"{abs(lead):.2f} s {'after' if lead < 0 else 'before'} the turning"
