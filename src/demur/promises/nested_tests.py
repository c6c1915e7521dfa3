"""Binomial tests on the nested sets of rows that a threshold on a score answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, inf, log

import numpy as np
from scipy import special

from demur._utils import Array
from demur.solvers.linalg.spectrum import effective_rows

LEVELS = np.arange(2, 21) / 20
_STARTS, _SPACING = 5, 1.6
_ALL = float(np.finfo(float).max)  # a threshold that every finite score passes
_LARGE_TIE = 0.02  # of the reference rows


def rows_needed(reliability: float, delta: float) -> int:
    """The fewest answered rows, all within a tolerance, that can certify it."""
    return ceil(log(delta) / log(reliability))


def thresholds(scores: Array, coverages: Array, ties_in: bool = True) -> Array:
    """For each coverage, a threshold just under the next score above that quantile.

    The rows below an order statistic are a fair sample of what lies below it; the row on it is not.
    Rows that tie across the quantile are all answered, or all declined.
    """
    if not len(scores):
        return np.full(len(coverages), _ALL)
    ordered, counts = np.append(np.sort(scores), inf), np.maximum(np.ceil(coverages * len(scores) - 1e-9), 1)
    counts = np.minimum(counts.astype(int), len(scores))
    if ties_in:
        last = ordered[counts - 1]
        counts = np.minimum(np.searchsorted(ordered, last + 1e-9 * np.abs(last), "right"), len(scores))
    above = np.minimum(ordered[counts], _ALL)
    return np.where(above < _ALL, above - 1e-10 * np.abs(above) - np.finfo(float).tiny, _ALL)


@dataclass(frozen=True)
class Reading:
    """One way to rank and to weigh the rows.

    A `lenient` one is a precaution and not part of the claim, so it never fails for want of rows alone.
    """

    scores: Array
    weights: Array
    lenient: bool = False


@dataclass(frozen=True)
class Ladder:
    """A claim passes only if it does by each of `readings`, and its p-value is multiplied by `margin`.

    `scores` and `weights` give the share answered. `reference` are scores fixed before these rows were seen.
    The claim must also have been true of the answers in each of the `stretches` of rows.
    """

    scores: Array
    weights: Array
    reference: Array
    readings: list[Reading]
    margin: float = 1.0
    stretches: Sequence[Array] = ()

    def coverage(self, threshold: float) -> float:
        return float(self.weights @ (self.scores <= threshold) / (self.weights.sum() or 1))

    def threshold(self, coverage: float) -> float:
        """Answer this share of the rows, in a way that leaves them a fair sample of those answered later.

        Taking in a tie because the rows below it fell short would favour samples that are rich in it. So
        ties stay out, unless the reference shows a large one, and then the reference sets the threshold.
        """
        share = np.array([coverage])
        inside, outside = (thresholds(self.reference, share, ties_in)[0] for ties_in in (True, False))
        tied = np.count_nonzero((self.reference > outside) & (self.reference <= inside))
        if tied > max(2, _LARGE_TIE * len(self.reference)):
            return float(inside)
        return float(thresholds(self.scores, share, ties_in=False)[0])

    def least_size(self, threshold: float, needed: Array, reliability: float, delta: float) -> float:
        """The least limit on `needed` that a share `reliability` of answers is certified to meet, or inf."""
        order, sizes = np.argsort(needed, kind="stable"), []
        for reading in self.readings:
            rows = order[reading.scores[order] <= threshold]
            weights = reading.weights[rows]
            hits, squares = np.cumsum(weights), np.cumsum(np.square(weights))
            failed = self._chances(hits, squares, weights, reliability, delta, reading.lenient) > delta
            first = np.flatnonzero(np.r_[True, failed])[-1]
            sizes.append(needed[rows[first]] if first < len(rows) else inf)
        for rows in self._answered_by_stretch(threshold):
            sizes.append(np.sort(needed[rows])[ceil(reliability * len(rows) - 1e-9) - 1])
        return float(max(sizes))

    def climb(self, hits: Array, reliability: float, delta: float) -> float | None:
        """The loosest of the `rungs` that the fallback procedure certifies, if any.

        A few rungs get a share of the chance of error. A rung that passes hands on all that it holds.
        """
        starts = self._starts(reliability, delta)
        shares = np.bincount(starts, minlength=len(LEVELS)) * delta / len(starts)
        found, held = None, 0.0
        for rung, share in zip(self.rungs, shares, strict=True):
            held += share
            if held and self._chance(rung, hits, reliability, held) <= held:
                found = float(rung)
            else:
                held = 0.0
        return found

    def rows_to_show(self, hits: Array, reliability: float, delta: float) -> float | None:
        """About how many rows would certify the best rung, if its share of hits is high enough to hope."""
        answered = self.readings[0].scores[:, None] <= self.rungs
        counts = answered.sum(axis=0)
        spare = np.where(
            counts >= rows_needed(reliability, delta),
            answered[hits].sum(axis=0) / np.maximum(counts, 1) - reliability,
            0,
        )
        spread = special.ndtri(delta / _STARTS / self.margin) ** 2 * reliability * (1 - reliability)
        factors = spread / (spare[spare > 0] ** 2 * counts[spare > 0])
        return float(f"{max(factors.min(), 1.5) * len(hits):.2g}") if len(factors) else None

    @cached_property
    def rungs(self) -> Array:
        return thresholds(self.reference[np.isfinite(self.reference)], LEVELS)

    def _answered_by_stretch(self, threshold: float) -> list[Array]:
        answered = self.readings[0].scores <= threshold
        return [rows[answered[rows]] for rows in self.stretches if answered[rows].any()]

    def _starts(self, reliability: float, delta: float) -> Array:
        """Rungs spaced geometrically from the first with rows enough. Close ones would only waste a share."""
        weights, ranked = self.readings[0].weights, np.isfinite(self.reference)
        expected = LEVELS * (len(weights) and effective_rows(weights)) * ranked.sum() / (len(ranked) or 1)
        for count in range(_STARTS, 0, -1):
            needed = 1.5 * rows_needed(reliability, delta / count)
            first = LEVELS[min(int(np.searchsorted(expected, needed)), len(LEVELS) - 1)]
            if first * _SPACING ** (count - 1) < 1:
                break
        return np.round(np.geomspace(first, 1, count + 1)[:-1] * 20).astype(int) - 2

    def _chance(self, threshold: float, hits: Array, reliability: float, delta: float) -> float:
        if any(hits[rows].mean() < reliability for rows in self._answered_by_stretch(threshold)):
            return 1.0
        chances = []
        for reading in self.readings:
            answered = reading.scores <= threshold
            weights, right = reading.weights[answered], reading.weights[answered & hits]
            total, squares = np.array([[right.sum()], [np.square(right).sum()]])
            chances.append(
                self._chances(total, squares, weights, reliability, delta, reading.lenient)[0]
                if len(weights)
                else 1
            )
        return float(max(chances))

    def _chances(
        self, hits: Array, squares: Array, weights: Array, reliability: float, delta: float, lenient: bool
    ) -> Array:
        """P(so many hits, if only a share `reliability` were), from the sums of their weights and squares.

        With equal weights this is the exact binomial test. Otherwise the number of rows is the lesser of
        (Σw)²/Σw² and the one that gives the share's own variance, which is larger if heavy rows miss more.
        """
        total, power = weights.sum(), np.square(weights).sum()
        share, chances = np.minimum(hits / (total or 1), 1.0), np.ones(len(hits))
        if not (hopeful := share >= reliability).any():
            return chances
        share, squares = share[hopeful], squares[hopeful]
        variance = (squares * (1 - share) ** 2 + (power - squares) * share**2) / total**2
        missed, rows = share < 1 - 1e-12, np.full(len(share), total**2 / power)
        rows[missed] = np.minimum(rows, share * (1 - share) / np.maximum(variance, 1e-300))[missed]
        if lenient:
            rows = np.maximum(rows, min(len(weights), 2 * rows_needed(reliability, delta)))
        # With no miss there is no wider tolerance to move to, so the margin would only refuse.
        chances[hopeful] = special.betainc(rows * share, rows * (1 - share) + 1, reliability) * np.where(
            missed, self.margin, 1
        )
        return chances
