"""Each part's threshold, from its latest results, its ledger, and how late the labels come."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from demur._utils import Array
from demur.estimators.adaptive.window import Window
from demur.promises.ledger import CREDIT, Ledger, running_sum

MOST_RISE = 15.0  # the misses beyond the promised share, in one run, that stop the answers
LEAST_LEFT = 3.0  # of the allowance, to start again
TRIAL = 72  # the rows by which a model is judged while it is stopped
PATIENCE = 300  # the rows of a stop before late misses are written off
_PRESSURE_HALF_LIFE = 2_000
_LONG_DELAY = 168
_RESERVE, _SURPLUS = 25.0, 45.0  # the misses to keep in hand at such a delay: lately, and since the fit
_FEARED = (-15.0, 25.0), (0.2, 2 / 3)  # at a debt of so many misses, this share of outstanding answers
_LEAST_SHARE = 0.05


def pressure_after(pressure: float, rows: int, excess: Array) -> float:
    """The debt, fading with time."""
    return running_sum(pressure * 0.5 ** (rows / _PRESSURE_HALF_LIFE), excess, -CREDIT)


def steered(window: Window, size: float, ledger: Ledger, pressure: float, delay: int) -> float:
    """The threshold for rows like those in `window`, of which `delay` are decided before a label comes.

    Answers that are outstanding can go wrong together, unseen. So late labels make it build up a reserve,
    and cap the share that it answers.
    """
    rate, lateness = 1 - ledger.reliability, min(delay / _LONG_DELAY, 1)
    if delay:
        excess = ledger.misses - rate * ledger.answers
        pressure = max(pressure, lateness * ledger.debt) + lateness * _RESERVE
        pressure = max(pressure, lateness * (excess + _SURPLUS))
    ease = 0.9 - pressure / 40 - 0.15 * max(ledger.debt, 0) / ledger.allowance
    threshold = window.threshold(size, rate * float(np.clip(ease, 0.5 - 0.15 * lateness, 1.15)))
    if threshold == -inf:  # a debt is repaid only by answering
        threshold = window.threshold(size, rate * (0.9 - 0.1 * lateness))
    if threshold == -inf or not delay or (share := most_outstanding(ledger) / delay) >= 1:
        return threshold
    return min(threshold, float(np.quantile(window.score, max(share, _LEAST_SHARE))))


def most_outstanding(ledger: Ledger) -> float:
    """The answers that what is left could pay for. The worse the record, the more of them are to miss."""
    return ledger.left / float(np.interp(ledger.debt, *_FEARED))


@dataclass(frozen=True)
class Account:
    """One part of a promise. It stops by itself, and the others go on.

    Attributes
    ----------
    pressure, rise : as in `Follower`
    waited : its labelled rows since it stopped, or None if it has not
    late : its misses that were counted in that time
    """

    ledger: Ledger
    pressure: float = 0.0
    rise: float = 0.0
    waited: int | None = None
    late: int = 0

    def after(self, rows: int, missed: Array, window: Window, size: float) -> "Account":
        """Count labelled `rows`, as `Ledger.after` does. `window` has this part's latest results."""
        ledger, rate = self.ledger.after(rows, missed), 1 - self.ledger.reliability
        pressure = pressure_after(self.pressure, rows, missed - rate)
        now = replace(self, ledger=ledger, pressure=pressure, rise=running_sum(self.rise, missed - rate, 0.0))
        if self.waited is None:
            stops = now.rise > MOST_RISE or ledger.spent
            return replace(now, waited=0, late=overshoot(ledger, now.rise, missed)) if stops else now
        waited, late = self.waited + rows, self.late + int(missed.sum())
        if not recovered(window[-min(waited, TRIAL) :], size, rate) or not waited:
            return replace(now, waited=waited, late=late)
        if (ledger := excused(ledger, waited, late)).left < LEAST_LEFT:
            return replace(now, ledger=ledger, waited=waited, late=late)
        return Account(ledger, pressure)


def overshoot(ledger: Ledger, rise: float, missed: Array) -> int:
    """How many of the misses that brought a stop came after the one that was enough for it."""
    return min(int(max(rise - MOST_RISE, 1 - ledger.left, 0)), int(missed.sum()))


def recovered(latest: Window, size: float, rate: float) -> bool:
    return len(latest) >= 2 * TRIAL / 3 and latest.threshold(size, rate) > -inf


def excused(ledger: Ledger, waited: int, late: int) -> Ledger:
    """After a long stop, the misses that were counted in it are written off if they would prolong it."""
    return ledger.forgiving(late) if ledger.left < MOST_RISE and waited > PATIENCE else ledger
