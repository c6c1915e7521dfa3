"""The threshold with the least expected cost, where a miss and a decline each have a price."""

from dataclasses import dataclass, replace
from math import floor, inf
from operator import attrgetter

import numpy as np

from demur.promises.evidence import Evidence
from demur.promises.nested_tests import rows_needed
from demur.promises.policy import Threshold
from demur.promises.promise import Promise
from demur.promises.tolerance import Band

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
