"""A test of a promise that may be read after every label. docs/guarantees.md has the argument.

With p the promised miss rate, w(k) = (1 + k/200)^−½ and a few worse rates q, the k-th answer does

    E_q ← (E_q + w(k) − w(k + 1)) · (q/p if it missed, else (1 − q)/(1 − p))

Each step starts a new bet on a change at that answer, from the stake w that is still unspent. While misses
have a chance of p at most, mean(E_q) + w(k + 1) is a supermartingale that starts at 1. By Ville's inequality
it ever reaches 1/δ with a chance of δ at most.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy

from demur._utils import Array

FALSE_ALARMS = 0.05
# The odds of a miss under each q, over the promised odds. Against 10%, these are 12, 15, 20, 30 and 50%.
_ODDS = np.array([27 / 22, 27 / 17, 9 / 4, 27 / 7, 9])
_PACE = 200
_DATING = 2  # the rate by which a change is dated


@dataclass(frozen=True)
class Watch:
    """The test of one part of a promise, which raises a false alarm with a chance of `level` at most.

    Attributes
    ----------
    answers, misses : int
        Those that it has been given.
    wealth : log E_q for each q; empty at the start
    evidence : float
        The statistic, as a share of the way from 1 to the alarm on a log scale.
    rise, changed
        Page's cumulative sum, and the time of the answer at which it last left 0: the likeliest start of a
        change. Both stop at the alarm.
    since : the answers from there on, and their misses
    alarm : the time of the label that raised it, if one has. It lapses once those answers meet the promise,
        and the bets then begin again.
    """

    label: str
    reliability: float
    level: float = FALSE_ALARMS
    answers: int = 0
    misses: int = 0
    wealth: tuple[float, ...] = ()
    evidence: float = 0.0
    rise: float = 0.0
    changed: float | None = None
    alarm: float | None = None
    since: tuple[int, int] = (0, 0)

    def after(self, missed: Array, given: Array, labelled: Array) -> "Watch":
        """Take answers in order: whether each `missed`, and the times when it was `given` and `labelled`."""
        watch, done = self, 0
        while done < len(missed):
            rest = missed[done:]
            later = (
                watch._bet(rest, given[done:], labelled[done:]) if watch.alarm is None else watch._wait(rest)
            )
            watch, done = later, later.answers - self.answers
        return watch

    def _counted(self, missed: Array) -> "Watch":
        answers, misses = len(missed), int(missed.sum())
        since = self.since[0] + answers, self.since[1] + misses
        return replace(self, answers=self.answers + answers, misses=self.misses + misses, since=since)

    def _wait(self, missed: Array) -> "Watch":
        """Take answers until the alarm lapses."""
        answers, misses = self.since[0] + np.arange(1, len(missed) + 1), self.since[1] + np.cumsum(missed)
        if not len(met := np.flatnonzero(misses <= (1 - self.reliability) * answers)):
            return self._counted(missed)
        lapsed = self._counted(missed[: met[0] + 1])
        return Watch(self.label, self.reliability, self.level, lapsed.answers, lapsed.misses)

    def _bet(self, missed: Array, given: Array, labelled: Array) -> "Watch":
        """Take answers until the alarm is raised."""
        ratios = self._log_ratios(missed)
        stake = (1 + (self.answers + np.arange(len(missed) + 1)) / _PACE) ** -0.5
        # The recurrence, unrolled: each bet grows by the ratios from its own start.
        growth = np.cumsum(ratios, axis=0)
        bets = np.log(-np.diff(stake))[:, None] - (growth - ratios)
        start = self.wealth or np.full(len(_ODDS), -np.inf)
        wealth = growth + np.logaddexp.accumulate(np.vstack([start, bets]), axis=0)[1:]
        total = np.logaddexp(
            scipy.special.logsumexp(wealth, axis=1) - math.log(len(_ODDS)), np.log(stake[1:])
        )
        evidence = total / -math.log(self.level)
        last = int(crossed[0]) if len(crossed := np.flatnonzero(evidence >= 1)) else len(missed) - 1

        path = np.r_[self.rise, self.rise + growth[: last + 1, _DATING]]
        lowest = int(path.argmin())
        restarted = path[lowest] <= 0
        counted, latest = self._counted(missed[: last + 1]), missed[lowest : last + 1]
        return replace(
            counted,
            since=(len(latest), int(latest.sum())) if restarted else counted.since,
            wealth=tuple(wealth[last].tolist()),
            evidence=float(np.clip(evidence[last], 0, 1)),
            rise=float(path[-1] - min(path[lowest], 0)),
            changed=float(given[min(lowest, last)]) if restarted else self.changed,
            alarm=float(labelled[: last + 1].max()) if len(crossed) else None,
        )

    def _log_ratios(self, missed: Array) -> Array:
        """For each answer and each q."""
        hit = -np.log1p((1 - self.reliability) * (_ODDS - 1))
        return np.asarray(hit + missed[:, None] * np.log(_ODDS))
