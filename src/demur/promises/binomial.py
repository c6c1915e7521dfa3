"""One threshold and one tolerance for all rows, certified by the binomial law."""

from dataclasses import dataclass, replace
from math import ceil, inf, isfinite
from operator import attrgetter

import numpy as np

from demur._base import Array
from demur._base.options import option
from demur.promises.evidence import Evidence
from demur.promises.ladder import LEVELS, Ladder, rows_needed
from demur.promises.policy import Threshold
from demur.promises.promise import Promise, percent
from demur.promises.tolerance import Band

COVERAGE = 0.8
# The request has this share of the chance of error, and the alternatives the rest, so that all hold at once.
_REQUEST = 0.8


@dataclass(frozen=True)
class Binomial:
    """A request for a `tolerance` or a `coverage`."""

    tolerance: float | None
    coverage: float | None
    relative: bool
    reliability: float
    confidence: float

    def certify(self, evidence: Evidence) -> Threshold:
        ladder, delta = _ladder(evidence), self._delta(len(evidence))
        if self.tolerance is None:
            found = self._at_coverage(evidence, ladder, self.coverage or COVERAGE, delta)
        else:
            found = self._at_tolerance(evidence, ladder, self.tolerance, delta)
        return found or self.refusal(evidence, self._grid(evidence))

    def shortfalls(self, policy: Threshold, evidence: Evidence) -> list[str]:
        asked, given = self.coverage or COVERAGE, policy.promise.coverage
        if self.tolerance is not None or -0.03 <= given - asked <= 0.05:
            return []
        cause = "rows that the model cannot tell apart are answered or declined together."
        if (familiar := np.average(evidence.rows.familiar, weights=evidence.size)) < asked:
            ways = f"Loosen that test with {option('gate', 2)}, or free a column with {option('exempt')}."
            cause = f"{1 - familiar:.0%} of them are unlike the other training rows. {ways}"
        return [f"It will answer about {given:.0%} of rows, not the {asked:.0%} asked for: {cause}"]

    def offers(self, evidence: Evidence, first: Threshold) -> list[Threshold]:
        """`first`, which this request gave, and the alternatives, by ascending coverage."""
        return _frontier([first] * first.promise.certified + self._grid(evidence))

    def pick(
        self, evidence: Evidence, first: Threshold, tolerance: float | None, coverage: float | None
    ) -> Threshold:
        """The best of the `offers` that meets a target chosen afterwards."""
        offers, request = self.offers(evidence, first), replace(self, tolerance=tolerance, coverage=coverage)
        if tolerance is not None:
            for offer in reversed(offers):
                if offer.promise.tolerance <= tolerance:
                    return replace(offer, promise=replace(offer.promise, tolerance=tolerance))
        elif offers:
            return next(
                (o for o in offers if o.promise.coverage >= (coverage or COVERAGE) - 1e-4), offers[-1]
            )
        return request.refusal(evidence, offers)

    @property
    def _spare(self) -> float:
        return (1 - _REQUEST) * (1 - self.confidence)

    def _delta(self, rows: int) -> float:
        """The request's chance of error. It has all of it where the rows are too few for an alternative."""
        return 1 - self.confidence - self._spare * bool(len(self._levels(rows)))

    def _levels(self, rows: int) -> Array:
        """The most coverages that, sharing the spare chance of error equally, each have rows enough."""
        for first, level in enumerate(LEVELS):
            if level * rows >= rows_needed(self.reliability, self._spare / (len(LEVELS) - first)):
                return LEVELS[first:]
        return LEVELS[:0]

    def _grid(self, evidence: Evidence) -> list[Threshold]:
        ladder, levels = _ladder(evidence), self._levels(len(evidence))
        found = (self._at_coverage(evidence, ladder, float(c), self._spare / len(levels)) for c in levels)
        return _frontier([offer for offer in found if offer])

    def _promise(self, evidence: Evidence, tolerance: float, coverage: float) -> Promise:
        return Promise(
            tolerance, coverage, self.reliability, self.confidence, relative=self.relative, **evidence.terms
        )

    def _at_coverage(
        self, evidence: Evidence, ladder: Ladder, coverage: float, delta: float
    ) -> Threshold | None:
        threshold = ladder.threshold(coverage)
        needed = Band(inf, self.relative).needed(evidence.y, evidence.rows.prediction)
        if not isfinite(size := ladder.least_size(threshold, needed, self.reliability, delta)):
            return None
        if abs((answered := ladder.coverage(threshold)) - coverage) >= max(1 / len(evidence), 0.004):
            coverage = answered  # ties or unfamiliar rows stood in the way
        # The last digits of a prediction differ between machines, and must not decide a tie.
        return Threshold.on(evidence, self._promise(evidence, size * (1 + 1e-9), coverage), threshold)

    def _at_tolerance(
        self, evidence: Evidence, ladder: Ladder, tolerance: float, delta: float
    ) -> Threshold | None:
        hits = Band(tolerance, self.relative).hits(evidence.y, evidence.rows.prediction)
        if (threshold := ladder.climb(hits, self.reliability, delta)) is None:
            return None
        return Threshold.on(
            evidence, self._promise(evidence, tolerance, ladder.coverage(threshold)), threshold
        )

    def refusal(self, evidence: Evidence, offers: list[Threshold]) -> Threshold:
        """The policy that declines every row, with a note on what would help."""
        advice = self._advice(evidence, bool(offers))
        if offers:
            ends = dict.fromkeys(offer.promise for offer in (offers[0], offers[-1]))
            options = (f"{promise.band} on {promise.coverage:.0%} of rows" for promise in ends)
            advice.append(f"It could promise {', or '.join(options)}: see retarget.")
        promise = self._promise(evidence, inf if self.tolerance is None else self.tolerance, 0.0)
        return Threshold.on(evidence, replace(promise, certified=False, note=" ".join(advice)), -inf)

    def _advice(self, evidence: Evidence, offered: bool) -> list[str]:
        rows, familiar = len(evidence), max(int(evidence.rows.familiar.sum()), 1)
        coverage, delta = 1.0 if self.tolerance is not None else self.coverage or COVERAGE, self._delta(rows)

        def needed(delta: float) -> int:
            return ceil(rows_needed(self.reliability, delta) / coverage * max(rows, 1) / familiar)

        advice, zeros = [], int((evidence.y == 0).sum())
        if self.relative and zeros:
            advice.append(
                f"{zeros:,} of the {rows:,} true values are 0, and no prediction is within a share of 0. "
                "Give the tolerance in the target's units, or leave those rows out."
            )
        if rows < needed(delta):
            delta = self._delta(needed(delta))
            advice.append(
                f"That needs at least {rows_needed(self.reliability, delta):,} answered rows, "
                f"so {needed(delta):,} "
                f"independent calibration rows: {needed(delta) - rows:,} more than there are."
            )
            most = int(100 * self._delta(rows) ** (1 / max(int(coverage * familiar), 1))) / 100
            if not (offered or advice[1:]) and 0.5 <= most < self.reliability:
                advice.append(f"These rows can support a reliability of {percent(most)} at most.")
        elif self.tolerance is not None:
            hits = Band(self.tolerance, self.relative).hits(evidence.y, evidence.rows.prediction)
            if more := _ladder(evidence).rows_to_show(hits, self.reliability, delta):
                advice.append(f"Roughly {more:,.0f} calibration rows might show it; there are {rows:,}.")
        return advice


def _ladder(evidence: Evidence) -> Ladder:
    return evidence.ladder(attrgetter("uncertainty"))


def _frontier(offers: list[Threshold]) -> list[Threshold]:
    """Those that no other beats by answering as many rows within a tolerance as tight."""
    kept: list[Threshold] = []
    for offer in sorted(offers, key=lambda offer: (-offer.promise.coverage, offer.promise.band.size)):
        if not kept or offer.promise.band.size < kept[-1].promise.band.size:
            kept.append(offer)
    return kept[::-1]
