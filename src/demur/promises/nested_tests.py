"""Binomial tests on the nested sets of rows that a threshold on a score answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, inf, log

import numpy as np
import scipy

from demur._utils import Array
from demur.solvers.linalg.spectrum import effective_rows

LEVELS = np.arange(2, 21) / 20
_STARTS, _STEP = 4, 0.02  # where the risks are unknown; and the least share of rows between two tests
_DRAWS = 500
_ALL = float(np.finfo(float).max)  # a threshold that every finite score passes
_LARGE_TIE = 0.02  # of the reference rows


def rows_needed(reliability: float, delta: float) -> int:
    """The fewest answered rows, all within a tolerance, that can certify it."""
    return ceil(log(delta) / log(reliability))


def thresholds(scores: Array, coverages: Array, ties_in: bool = True) -> Array:
    """For each coverage, a threshold just under the next score above that quantile.

    The rows below an order statistic are a fair sample of what lies below it; the row on it is not.
    Rows that tie across the quantile are all answered, or all declined. If answered, the threshold is midway
    to the next score, since a refit gives the same rows scores that are near but not equal.
    """
    if not len(scores):
        return np.full(len(coverages), _ALL)
    ordered, counts = np.append(np.sort(scores), inf), np.maximum(np.ceil(coverages * len(scores) - 1e-9), 1)
    counts = np.minimum(counts.astype(int), len(scores))
    if ties_in:
        last = ordered[counts - 1]
        counts = np.minimum(np.searchsorted(ordered, last + 1e-9 * np.abs(last), "right"), len(scores))
    above = np.minimum(ordered[counts], _ALL)
    under = (
        ordered[counts - 1] / 2 + above / 2
        if ties_in
        else above - 1e-10 * np.abs(above) - np.finfo(float).tiny
    )
    return np.where(above < _ALL, under, _ALL)


@dataclass(frozen=True)
class Reading:
    """One way to rank and to weigh the rows.

    A `lenient` one is a precaution and not part of the claim, so it never fails for want of rows alone.
    """

    scores: Array
    weights: Array
    lenient: bool = False


@dataclass(frozen=True)
class Cap:
    """A second claim: the loosest `threshold` that it allows at a chance of error.

    `misses` is about how many that lets through, as foreseen before any true value was read.
    """

    threshold: Callable[[float], float]
    misses: float


@dataclass(frozen=True)
class NestedSets:
    """A claim passes only if it does by each of `readings`.

    `scores` and `weights` give the share answered. `reference` are scores fixed before these rows were seen,
    and `risk` the chance of a miss that the model gives each of those.
    The claim must also have been true of the answers in each of the `stretches` of rows.
    """

    scores: Array
    weights: Array
    reference: Array
    readings: list[Reading]
    stretches: Sequence[Array] = ()
    risk: Array | None = None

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

    def fixed_sequence_test(
        self, hits: Array, reliability: float, delta: float, cap: Cap | None = None
    ) -> float | None:
        """The loosest threshold that the fallback procedure certifies, if any.

        The thresholds are tested from the strictest on, and a few get a share of the chance of error. A test
        that passes hands on all that it holds. Each must be under the `cap` too, which takes no share of its
        own: two claims that must both pass are false together no more often than one.
        """
        loosest, held = None, 0.0
        for threshold, share in zip(*self._sequence(reliability, delta, cap), strict=True):
            held += share
            allowed = held and (cap is None or threshold <= cap.threshold(held))
            if allowed and self._chance(threshold, hits, reliability, held) <= held:
                loosest = float(threshold)
            else:
                held = 0.0
        return loosest

    def fixed_thresholds(self, coverages: Array) -> Array:
        """Those that answer these shares of the reference."""
        return thresholds(self._ranked, coverages)

    def most_reliability(self, threshold: float, hits: Array, delta: float) -> float:
        """The greatest share of right answers that is certified at a threshold, by bisection."""
        low, high = 0.0, 1.0
        for _ in range(12):
            middle = (low + high) / 2
            low, high = (
                (middle, high) if self._chance(threshold, hits, middle, delta) <= delta else (low, middle)
            )
        return low

    def rows_to_show(self, hits: Array, reliability: float, delta: float) -> float | None:
        """About how many rows would certify the best set, if its share of hits is high enough to hope."""
        answered = self.readings[0].scores[:, None] <= self.fixed_thresholds(LEVELS)
        counts = answered.sum(axis=0)
        spare = np.where(counts >= 10, answered[hits].sum(axis=0) / (counts + 1) - reliability, 0)
        spread = (1 - scipy.special.ndtri(delta)) ** 2 * reliability * (1 - reliability)
        factors = spread / (spare[spare > 0] ** 2 * counts[spare > 0])
        return float(f"{max(factors.min(), 1.5) * len(hits):.2g}") if len(factors) else None

    @cached_property
    def _ranked(self) -> Array:
        return self.reference[np.isfinite(self.reference)]

    def _sequence(self, reliability: float, delta: float, cap: Cap | None) -> tuple[Array, Array]:
        """The thresholds to test, and each one's own share of `delta`. No true value has a say in them.

        Each has just the rows to allow another miss. A test between two such would only be a way to fail.
        """
        weights = self.readings[0].weights
        total = (len(weights) and effective_rows(weights)) * len(self._ranked) / (len(self.reference) or 1)
        counts = np.unique(np.linspace(1, max(total, 1), 1000).round())
        allowed = scipy.stats.binom.ppf(delta, counts, 1 - reliability) - 1
        steps = np.flatnonzero(np.diff(allowed, prepend=-1))
        steps = steps[np.unique(counts[steps] // (_STEP * counts[-1]), return_index=True)[1]]
        steps = np.unique(np.r_[steps, len(counts) - 1])
        counts, allowed, shares = counts[steps], allowed[steps], np.zeros(len(steps))
        levels = counts / counts[-1]
        if self.risk is None or not len(self._ranked):
            starts = np.geomspace(min(1.5 * counts[0], counts[-1]), counts[-1], _STARTS + 1)[:-1]
            np.add.at(shares, np.searchsorted(counts, starts - 1e-6), delta / _STARTS)
        else:
            risk = self.risk[np.argsort(self.reference, kind="stable")][: len(self._ranked)]
            ends = np.ceil(levels * len(risk)).astype(int)
            expected = counts * np.cumsum(risk)[ends - 1] / ends
            starts = np.array([_best_start(counts, allowed, expected, reliability)])
            if cap and cap.misses < allowed[starts[0]]:
                # The cap may fall anywhere before that, so the first test that can pass gets half the chance.
                early = min(np.searchsorted(counts, rows_needed(reliability, delta / 2)), len(counts) - 1)
                starts = np.array(
                    [early, _best_start(counts, np.minimum(allowed, cap.misses), expected, reliability)]
                )
            np.add.at(shares, starts, delta / len(starts))
        return self.fixed_thresholds(levels), shares

    def _answered_by_stretch(self, threshold: float) -> list[Array]:
        answered = self.readings[0].scores <= threshold
        return [rows[answered[rows]] for rows in self.stretches if answered[rows].any()]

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
        chances[hopeful] = scipy.special.betainc(rows * share, rows * (1 - share) + 1, reliability)
        return chances


def _best_start(counts: Array, allowed: Array, expected: Array, reliability: float) -> int:
    """The test to start from that answers the most rows, on average over misses drawn about the `expected`.

    An early start is often undone by a few stray misses, and a late one by risks that were too hopeful. So
    the draws allow the risks to be off by a third or so, and the surest rows to be less sure than they seem.
    """
    rng, sizes = np.random.default_rng(0), np.diff(counts, prepend=0).astype(int)
    factor, floor = rng.lognormal(0, 0.3, (_DRAWS, 1)), rng.exponential(0.1, (_DRAWS, 1))
    chances = factor * np.diff(expected, prepend=0) / sizes + floor * (1 - reliability)
    passed = np.cumsum(rng.binomial(sizes, chances.clip(0, 1)), axis=1) <= allowed
    reached = np.zeros((_DRAWS, len(counts) + 1))
    for test in reversed(range(len(counts))):
        reached[:, test] = passed[:, test] * np.maximum(reached[:, test + 1], counts[test])
    return int(reached.mean(axis=0).argmax())


# Conformal selection (Jin and Candès 2023): picks from a pool, with a bound on the share that are false.


def p_values(reading: Reading, hits: Array, scores: Array) -> Array:
    """(1 + the calibration rows that are not hits and score as well) / (n + 1). A lower score is better."""
    order = np.argsort(reading.scores, kind="stable")
    weights, total = reading.weights[order], reading.weights.sum()
    false = np.r_[0.0, np.cumsum(weights * ~hits[order])]
    new_weight = weights @ weights / total if total else 1.0
    chances = (new_weight + false[np.searchsorted(reading.scores[order], scores, "right")]) / (
        new_weight + total
    )
    return np.where(np.isfinite(scores), chances, 1.0)
