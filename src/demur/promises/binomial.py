"""One threshold and one tolerance for all rows, certified by the binomial law."""

from dataclasses import dataclass, replace
from math import ceil, floor, inf, isfinite
from operator import attrgetter

import numpy as np

from demur._utils import Array
from demur._utils.options import option
from demur.promises.evidence import Evidence, obstacle, on_confidence, on_counting
from demur.promises.nested_tests import LEVELS, NestedSets, rows_needed
from demur.promises.policy import Aim, Threshold
from demur.promises.promise import Promise, percent
from demur.promises.tolerance import Band, Tolerance

COVERAGE = 0.8
RELIABILITIES = (0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Binomial:
    """A request for a `tolerance` or a `coverage`.

    The chance of error is shared out before the evidence is seen, so that all promises hold at once. The
    request has `own_share` of it. Other coverages have three quarters of the rest, and other reliabilities
    one.
    """

    tolerance: Tolerance | None
    coverage: float | None
    relative: bool
    reliability: float
    confidence: float
    own_share: float = 0.8

    @property
    def fewest_rows(self) -> float:
        return rows_needed(self.reliability, 1 - self.confidence) / self._share

    def certify(self, evidence: Evidence) -> Threshold:
        return self.best(evidence) or self.refusal(evidence, _frontier(self._grid(evidence)))

    def best(self, evidence: Evidence) -> Threshold | None:
        """The request's own test, or an offer that meets its tolerance on more rows. They hold at once."""
        own = self.attempt(evidence, self._delta(evidence.worth))
        if self.tolerance is None:
            return own
        met = [own, *(self.as_asked(offer) for offer in self._grid(evidence))]
        return max(filter(None, met), key=lambda policy: policy.promise.coverage, default=None)

    def as_asked(self, offer: Threshold) -> Threshold | None:
        if not self.band.holds(offer.promise.band):
            return None
        return replace(offer, promise=replace(offer.promise, tolerance=self.band.tolerance))

    def shortfalls(self, policy: Threshold, evidence: Evidence) -> list[str]:
        asked, given = self.coverage or COVERAGE, policy.promise.coverage
        if self.tolerance is not None or -0.03 <= given - asked <= 0.05:
            return []
        cause = "rows that the model cannot tell apart are answered or declined together."
        if (familiar := _sets(evidence).coverage(np.finfo(float).max)) < asked:
            ways = f"Loosen that test with {option('gate', 2)}, or free a column with {option('exempt')}."
            cause = f"{1 - familiar:.0%} of them are unlike the other training rows. {ways}"
        return [f"It will answer about {given:.0%} of rows, not the {asked:.0%} asked for: {cause}"]

    def offers(self, evidence: Evidence, first: Threshold, reliability: float) -> list[Threshold]:
        """By ascending coverage, the best that hold at this reliability. `first` is what the request gave."""
        policies = [first] * first.promise.certified + self._grid(evidence)
        if reliability != self.reliability and len(self._levels(evidence.worth)):
            others = [other for other in RELIABILITIES if other != self.reliability]
            for other in [other for other in others if other >= reliability][:1]:
                policies += replace(self, reliability=other).few(
                    evidence, (1 - self.own_share) / 4 / len(others)
                )
        return [
            Threshold.on(evidence, replace(offer.promise, reliability=reliability), offer.threshold)
            if offer.promise.reliability > reliability
            else offer
            for offer in _frontier([offer for offer in policies if offer.promise.reliability >= reliability])
        ]

    def pick(self, evidence: Evidence, first: Threshold, target: Aim) -> Threshold:
        """The best of the `offers` that meets a target chosen afterwards."""
        offers = self.offers(evidence, first, target.reliability)
        if target.tolerance is not None:
            for offer in reversed(offers):
                if met := self.aimed(target).as_asked(offer):
                    return met
        elif offers:
            least = (target.coverage or COVERAGE) - 1e-4
            return next((offer for offer in offers if offer.promise.coverage >= least), offers[-1])
        return self.aimed(target).refusal(evidence, offers)

    @property
    def target(self) -> Aim:
        return Aim(self.tolerance, self.coverage, self.reliability)

    def aimed(self, target: Aim) -> "Binomial":
        return replace(self, **vars(target))

    @property
    def band(self) -> Band:
        return Band(inf if self.tolerance is None else self.tolerance, self.relative)

    @property
    def criterion(self) -> Band | None:
        return None if self.tolerance is None else self.band

    @property
    def _spare(self) -> float:
        """The chance of error for the other coverages."""
        return 0.75 * (1 - self.own_share) * (1 - self.confidence)

    @property
    def _share(self) -> float:
        return 1.0 if self.tolerance is not None else self.coverage or COVERAGE

    def _delta(self, rows: float) -> float:
        """The request's chance of error. It has all of it where the rows are too few for an alternative."""
        return (1 - self.confidence) * (self.own_share if len(self._levels(rows)) else 1)

    def _levels(self, rows: float) -> Array:
        """The most coverages that, sharing their chance of error equally, each have rows enough."""
        spare = self._spare
        for first, level in enumerate(LEVELS):
            if level * rows >= rows_needed(self.reliability, spare / (len(LEVELS) - first)):
                return LEVELS[first:]
        return LEVELS[:0]

    def _grid(self, evidence: Evidence) -> list[Threshold]:
        sets, levels = _sets(evidence), self._levels(evidence.worth)
        delta = self._spare / (len(levels) or 1)
        return list(filter(None, (self._at_coverage(evidence, sets, float(c), delta) for c in levels)))

    def few(self, evidence: Evidence, share: float) -> list[Threshold]:
        """The request and five coverages, with this share of the chance of error between them."""
        sets, delta = _sets(evidence), share * (1 - self.confidence) / 2
        grid = (self._at_coverage(evidence, sets, fifths / 5, delta / 5) for fifths in range(1, 6))
        return list(filter(None, [self.attempt(evidence, delta), *grid]))

    def _promise(self, evidence: Evidence, band: Band, coverage: float) -> Promise:
        terms = self.reliability, self.confidence
        return Promise(band.tolerance, coverage, *terms, relative=self.relative, **evidence.terms)

    def attempt(self, evidence: Evidence, delta: float) -> Threshold | None:
        sets = _sets(evidence)
        if self.tolerance is None:
            return self._at_coverage(evidence, sets, self._share, delta)
        if (threshold := sets.fixed_sequence_test(evidence.hits(self.band), self.reliability, delta)) is None:
            return None
        return Threshold.on(evidence, self._promise(evidence, self.band, sets.coverage(threshold)), threshold)

    def _at_coverage(
        self, evidence: Evidence, sets: NestedSets, coverage: float, delta: float
    ) -> Threshold | None:
        threshold = sets.threshold(coverage)
        size = sets.least_size(threshold, evidence.needed(self.band), self.reliability, delta)
        if not isfinite(size):
            return None
        if abs((answered := sets.coverage(threshold)) - coverage) >= max(1 / len(evidence), 0.004):
            coverage = answered  # ties or unfamiliar rows stood in the way
        # The last digits of a prediction differ between machines, and must not decide a tie.
        band = self.band.resized(size * (1 + 1e-9))
        return Threshold.on(evidence, self._promise(evidence, band, coverage), threshold)

    def refusal(self, evidence: Evidence, offers: list[Threshold]) -> Threshold:
        """The policy that declines every row, with a note on what would help."""

        def at(confidence: float) -> str:
            policy = replace(self, confidence=confidence).best(evidence)
            return (
                f"answer {policy.promise.coverage:.0%} of rows, {policy.promise.band.claim}" if policy else ""
            )

        advice = [cause] if (cause := obstacle(evidence)) else self._advice(evidence, bool(offers))
        advice += on_confidence(self.confidence, at)
        if offers:
            ends = dict.fromkeys(offer.promise for offer in (offers[0], offers[-1]))
            options = (f"{promise.band} on {promise.coverage:.0%} of rows" for promise in ends)
            advice.append(f"It could promise {', or '.join(options)}: see retarget.")
        lower = [other for other in RELIABILITIES[::-1] if other < self.reliability]
        for other in lower if self.tolerance is not None and len(self._levels(evidence.worth)) else ():
            others = len(RELIABILITIES) - (self.reliability in RELIABILITIES)
            delta = (1 - self.own_share) / 4 / others * (1 - self.confidence) / 2
            if weaker := replace(self, reliability=other).attempt(evidence, delta):
                share = weaker.promise.coverage
                advice.append(
                    f"At this tolerance it could answer {share:.0%} of rows with a reliability of "
                    f"{percent(other)}."
                )
                break
        promise = self._promise(evidence, self.band, 0.0)
        return Threshold.on(evidence, replace(promise, certified=False, note=" ".join(advice)), -inf)

    def _advice(self, evidence: Evidence, offered: bool) -> list[str]:
        rows, familiar = len(evidence), max(float(evidence.rows.familiar.sum()), 1)
        familiar = familiar * evidence.worth / rows if rows else 1
        coverage, delta = self._share, self._delta(evidence.worth)

        def needed(delta: float) -> int:
            return ceil(rows_needed(self.reliability, delta) / coverage * max(rows, 1) / familiar)

        advice, zeros = [], int((evidence.y == 0).sum())
        if self.relative and zeros:
            advice.append(
                f"{zeros:,} of the {rows:,} true values are 0, and no prediction is within a share of 0. "
                "Give the tolerance in the target's units, or leave those rows out."
            )
        if censored := int(evidence.truth.censored.sum()):
            advice.append(
                f"{censored:,} of the {rows:,} true values are only limits, and an answer to such a row "
                "counts as a miss. A tolerance on one side, or a limit to pass or fail, asks less of them."
            )
        advice += on_counting(evidence)
        if rows < needed(delta):
            delta = self._delta(needed(delta) * evidence.worth / max(rows, 1))
            advice.append(
                f"That needs at least {rows_needed(self.reliability, delta):,} answered rows, "
                f"so {needed(delta):,} "
                f"independent calibration rows: {needed(delta) - rows:,} more than there are."
            )
            most = int(100 * self._delta(evidence.worth) ** (1 / max(int(coverage * familiar), 1))) / 100
            if not (offered or (self.relative and zeros)) and 0.5 <= most < self.reliability:
                advice.append(f"These rows can support a reliability of {percent(most)} at most.")
        elif self.tolerance is not None and (
            more := _sets(evidence).rows_to_show(evidence.hits(self.band), self.reliability, delta)
        ):
            advice.append(
                f"Roughly {more - rows:,.0f} more calibration rows might show it; there are {rows:,}."
            )
        elif self.tolerance is not None and not (self.relative and zeros):
            advice.append(self._on_a_better_model(evidence))
        return advice

    def _on_a_better_model(self, evidence: Evidence) -> str:
        """At best, a model's error falls about as the fourth root of its rows."""
        surest = np.argsort(evidence.rows.uncertainty, kind="stable")[: max(len(evidence) // 5, 20)]
        needed = np.sort(evidence.needed(self.band)[surest])
        times = min(needed[int((1 + self.reliability) / 2 * (len(needed) - 1))] / self.band.size, 10) ** 4
        advice = (
            "Even on the rows that it is surest of, "
            f"only {(needed <= self.band.size).mean():.0%} of answers are right."
        )
        if times > 100:
            return (
                f"{advice} That is unlikely to mend with 100 times as many labels: it needs better columns."
            )
        more = float(f"{max(times - 1, 1) * len(evidence):.1g}")
        return (
            f"{advice} It would take {more:,.0f} more labels or so at the least, "
            "and more if the errors are noise."
        )


def _sets(evidence: Evidence) -> NestedSets:
    return evidence.nested_sets(attrgetter("uncertainty"))


def _frontier(offers: list[Threshold]) -> list[Threshold]:
    """Those that no other beats by answering as many rows within a tolerance as tight, as it is printed."""
    kept: list[Threshold] = []
    for offer in sorted(offers, key=lambda offer: (-offer.promise.coverage, offer.promise.band.size)):
        band, last = offer.promise.band, kept[-1].promise.band if kept else None
        if last is None or (band.size < last.size and band.short != last.short):
            kept.append(offer)
    return kept[::-1]


# The threshold with the least expected cost, where a miss and a decline each have a price.

_COVERAGES = np.arange(1, 21) / 20


@dataclass(frozen=True)
class LeastCost:
    """A request for the cheapest of 20 offers. Each has its own reliability, and they hold all at once."""

    band: Band
    miss: float
    decline: float
    confidence: float

    @property
    def criterion(self) -> Band:
        return self.band

    @property
    def fewest_rows(self) -> float:
        return rows_needed(0.8, self._delta)

    @property
    def _delta(self) -> float:
        return (1 - self.confidence) / len(_COVERAGES)

    def certify(self, evidence: Evidence) -> Threshold:
        sets, hits = evidence.nested_sets(attrgetter("uncertainty")), evidence.hits(self.band)
        weights = np.ones(len(evidence)) if evidence.weight is None else evidence.weight
        weights = weights / (weights.sum() or 1)
        # The model's own risks steady the estimate of the cost. The promise does not rest on them.
        missed = ~hits if evidence.rows.risk is None else (~hits + evidence.rows.risk) / 2
        best = (self.decline, -inf, 0.0)
        for threshold in sets.fixed_thresholds(_COVERAGES).tolist():
            cost = weights @ np.where(
                evidence.rows.uncertainty <= threshold, self.miss * missed, self.decline
            )
            if cost < best[0] and (level := floor(100 * sets.most_reliability(threshold, hits, self._delta))):
                best = (float(cost), threshold, level / 100)
        _, threshold, reliability = best
        cost = weights @ np.where(evidence.rows.uncertainty <= threshold, self.miss * ~hits, self.decline)
        costs = float(cost), float(self.miss * weights @ ~hits), self.decline
        terms = evidence.terms
        terms.update(relative=self.band.relative, costs=costs)
        promise = Promise(
            self.band.tolerance, sets.coverage(threshold), reliability, self.confidence, **terms
        )
        if not reliability:
            even = max(1 - self.decline / self.miss, 0.01)
            note = "At these costs, no answers that it can certify are cheaper than declining."
            promise = replace(promise, reliability=round(even, 4), certified=False, note=note)
        return Threshold.on(evidence, promise, threshold)

    def shortfalls(self, policy: Threshold, evidence: Evidence) -> list[str]:
        return []
