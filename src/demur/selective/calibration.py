"""From out-of-sample scores and errors to a threshold, and to the promise that it keeps."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, inf, log

import numpy as np
from scipy import stats

from demur._base import Array
from demur.selective.promise import Promise, errors, margin

LEVELS = np.arange(2, 21) / 20
_STARTS, _SPACING = 5, 1.6
_ALL = float(np.finfo(float).max)  # a threshold that every finite score passes


def rows_needed(reliability: float, delta: float) -> int:
    """The fewest answered rows, all within a tolerance, that can certify it."""
    return ceil(log(delta) / log(reliability))


def thresholds(scores: Array, coverages: Array) -> Array:
    """For each coverage, a threshold just under the next score above that quantile.

    The rows below an order statistic are a fair sample of what lies below it; the row on it is not.
    """
    ordered = np.append(np.sort(scores), inf)
    last = ordered[np.maximum(np.ceil(coverages * len(scores) - 1e-9).astype(int) - 1, 0)]
    above = ordered[np.minimum(np.searchsorted(ordered, last + 1e-9 * np.abs(last), "right"), len(scores))]
    return np.where(
        np.isfinite(above), np.minimum(above, _ALL) - 1e-10 * np.minimum(np.abs(above), _ALL), _ALL
    )


@dataclass(frozen=True)
class Calibration:
    """Independent rows with their out-of-sample results, and the terms on which to certify.

    `score` ranks the rows, and `scale` is the size of error expected on each. `index` is each row's
    place in the table that it came from. `ladder` holds thresholds at `LEVELS` that were fixed before
    these rows were seen. `terms` is a promise that lacks only its tolerance and coverage.
    """

    y: Array
    prediction: Array
    score: Array
    scale: Array
    familiar: Array
    index: Array
    ladder: Array
    terms: Promise

    @cached_property
    def _errors(self) -> Array:
        return errors(self.y, self.prediction, self.terms.relative)

    @cached_property
    def _scores(self) -> Array:
        return np.where(self.familiar, self.score, inf)

    @property
    def _delta(self) -> float:
        return 1 - self.terms.confidence

    def certify(self, tolerance: float | None, coverage: float | None) -> tuple[Promise, float]:
        """The promise and threshold for a target that was chosen before these rows were seen."""
        if tolerance is None:
            found = self._at_coverage(0.8 if coverage is None else coverage, self._delta)
        else:
            found = self._at_tolerance(tolerance)
        return found or self._refusal(tolerance, coverage, self._delta)

    @cached_property
    def grid(self) -> list[tuple[Promise, float]]:
        """Promises that hold all at once, so that any may be picked after seeing them."""
        levels = self._grid_levels()
        found = (self._at_coverage(float(level), self._delta / len(levels)) for level in levels)
        return list({offer[1]: offer for offer in found if offer}.values())

    def pick(self, tolerance: float | None, coverage: float | None) -> tuple[Promise, float]:
        """The promise and threshold for a target chosen afterwards, from the grid."""
        if tolerance is not None:
            for promise, threshold in reversed(self.grid):
                if promise.tolerance <= tolerance:
                    return replace(promise, tolerance=tolerance), threshold
        elif self.grid:
            enough = (offer for offer in self.grid if offer[0].coverage >= (coverage or 0.8) - 0.005)
            return next(enough, self.grid[-1])
        return self._refusal(tolerance, coverage, self._delta)

    def widths(self, threshold: float) -> tuple[float, float]:
        """The conformal half-widths, in units of `scale`: for answered rows, and for noisy ones."""
        ratios, answered = np.abs(self.y - self.prediction) / self.scale, self._scores <= threshold

        def quantile(values: Array) -> float:
            rank = ceil((len(values) + 1) * self.terms.reliability - 1e-9)
            return float(np.sort(values)[rank - 1]) if rank <= len(values) else inf

        return quantile(ratios[answered]), quantile(ratios[self.familiar & ~answered])

    def _grid_levels(self) -> Array:
        """The most levels that, sharing the chance of error equally, each have rows enough."""
        for first, level in enumerate(LEVELS):
            if level * len(self.y) >= rows_needed(
                self.terms.reliability, self._delta / (len(LEVELS) - first)
            ):
                return LEVELS[first:]
        return LEVELS[:0]

    def _at_coverage(self, coverage: float, delta: float) -> tuple[Promise, float] | None:
        threshold = float(thresholds(self._scores, np.array([coverage]))[0])
        answered = np.sort(self._errors[self._scores <= threshold])
        rank = int(stats.binom.ppf(1 - delta, len(answered), self.terms.reliability))
        if rank >= len(answered) or not np.isfinite(answered[rank]):
            return None
        if abs(len(answered) - coverage * len(self.y)) >= 1:  # ties or unfamiliar rows stood in the way
            coverage = len(answered) / len(self.y)
        # The last digits of a prediction differ between machines, and must not decide a tie.
        tolerance = float(answered[rank]) * (1 + 1e-9)
        return replace(self.terms, tolerance=tolerance, coverage=coverage), threshold

    def _tally(self, tolerance: float) -> tuple[Array, Array]:
        answered = self._scores[:, None] <= self.ladder
        return answered.sum(axis=0), answered[self._errors <= tolerance].sum(axis=0)

    @cached_property
    def _starts(self) -> Array:
        """Rungs spaced geometrically from the first with rows enough. Close ones would only waste a share."""
        for count in range(_STARTS, 0, -1):
            needed = 1.5 * rows_needed(self.terms.reliability, self._delta / count)
            first = LEVELS[min(int(np.searchsorted(LEVELS * len(self.y), needed)), len(LEVELS) - 1)]
            if first * _SPACING ** (count - 1) < 1:
                break
        return np.round(np.geomspace(first, 1, count + 1)[:-1] * 20).astype(int) - 2

    def _at_tolerance(self, tolerance: float) -> tuple[Promise, float] | None:
        """Climb the ladder by the fallback procedure, with an exact binomial test on each rung.

        A few rungs get a share of the chance of error. A rung that passes hands on all that it holds.
        """
        shares = np.bincount(self._starts, minlength=len(LEVELS)) * self._delta / len(self._starts)
        answered, within = self._tally(tolerance)
        chances = stats.binom.sf(within - 1, answered, self.terms.reliability)
        found, held = None, 0.0
        for rung, chance in enumerate(chances):
            held += shares[rung]
            if held and chance <= held:
                promise = replace(
                    self.terms, tolerance=tolerance, coverage=float(answered[rung] / len(self.y))
                )
                found = promise, float(self.ladder[rung])
            else:
                held = 0.0
        return found

    def _refusal(
        self, tolerance: float | None, coverage: float | None, delta: float
    ) -> tuple[Promise, float]:
        terms, advice = self.terms, []
        coverage = 1.0 if tolerance is not None else coverage or 0.8
        least = rows_needed(terms.reliability, delta)
        needed = ceil(least / coverage * len(self.y) / max(self.familiar.sum(), 1))
        if tolerance is not None and len(self.y) >= needed:
            answered, within = self._tally(tolerance)
            spare = np.where(answered >= least, within / np.maximum(answered, 1) - terms.reliability, 0)
            spread = stats.norm.isf(delta / _STARTS) ** 2 * terms.reliability * (1 - terms.reliability)
            factors = spread / (spare[spare > 0] ** 2 * answered[spare > 0])
            if len(factors):
                rows = float(f"{max(factors.min(), 1.5) * len(self.y):.2g}")
                advice.append(
                    f"Roughly {rows:,.0f} calibration rows might show it; there are {len(self.y):,}."
                )
        elif len(self.y) < needed:
            advice.append(
                f"That needs at least {least:,} answered rows, so {needed:,} independent calibration rows: "
                f"{needed - len(self.y):,} more than there are."
            )
        elif terms.relative:
            advice.append("Too many true values are 0 for a relative tolerance.")
        if self.grid:
            tightest = min(self.grid, key=lambda offer: offer[0].tolerance)[0]
            offers = dict.fromkeys([tightest, self.grid[-1][0]])
            options = (f"{margin(p.tolerance, p.relative)} on {p.coverage:.0%} of rows" for p in offers)
            advice.append(f"It could promise {', or '.join(options)}: see retarget.")
        elif (reliability := int(100 * delta ** (1 / max(int(coverage * self.familiar.sum()), 1)))) >= 50:
            advice.append(f"These rows can support a reliability of {reliability}% at most.")
        asked = inf if tolerance is None else tolerance
        return replace(terms, tolerance=asked, coverage=0.0, certified=False, note=" ".join(advice)), -inf
