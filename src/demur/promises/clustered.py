"""A promise of any kind for rows from known clusters and from new ones, each on its own evidence.

Both hold at once, so the promise is true of any mixture of the two.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np

from demur._utils import Array
from demur.promises.assessment import Assessment
from demur.promises.evidence import Evidence
from demur.promises.limit import Limit
from demur.promises.policy import NO_POLICY, Aim, Claim, Policy, Ruling, claims_by, right_by, ruled_by
from demur.promises.tolerance import Band
from demur.tables.encoded import Reason
from demur.tables.truth import Truth


@dataclass(frozen=True)
class PerNovelty:
    """A row follows `policies[policy_of[its novelty]]`, or is declined. `names` are those of the links."""

    promise: Any
    names: tuple[str, ...]
    policy_of: Array
    policies: tuple[Policy, ...]

    def rule(self, rows: Assessment) -> Ruling:
        ruling = ruled_by(self.policies, self.policy_of[rows.novelties], rows)
        for novelty, place in enumerate(self.policy_of):
            if self.promise.certified and (place == NO_POLICY or not self.policies[place].promise.certified):
                detail = f"there is no promise for rows from a {_kind(self.names, novelty)}"
                ruling.reason[rows.novelties == novelty] = np.array([Reason("uncertified", detail)], object)
        return ruling

    def right(self, truth: Truth, rows: Assessment) -> Array:
        return right_by(self.policies, self.policy_of[rows.novelties], truth, rows)

    def claims(self, rows: Assessment) -> list[Claim]:
        return claims_by(self.policies, self.labels, self.policy_of[rows.novelties], rows)

    @property
    def labels(self) -> list[str]:
        return _labels(self.names, self.policy_of)


@dataclass(frozen=True)
class Clustered:
    """One `request`, made of each kind of row that has evidence enough. They share the chance of error."""

    request: Any
    confidence: float

    @property
    def fewest_rows(self) -> float:
        return float(self._shared(1).fewest_rows)

    @property
    def criterion(self) -> Band | Limit | None:
        return self.request.criterion

    def certify(self, evidence: Evidence) -> PerNovelty:
        counts = np.bincount(evidence.rows.novelties, minlength=2 ** len(evidence.clusters))
        order, alone = np.argsort(-counts, kind="stable"), 1
        while alone < len(order) and counts[order[alone]] >= self._shared(alone + 1).fewest_rows:
            alone += 1
        policy_of = served_by(np.isin(np.arange(len(counts)), order[:alone]))
        found = self._each(evidence, policy_of, lambda request, part, _: request.certify(part))
        return self._joined(evidence, policy_of, found)

    def shortfalls(self, policy: PerNovelty, evidence: Evidence) -> list[str]:
        """Where the kinds of row fare differently, the promise itself says how."""
        return [] if policy.policy_of.any() else list(self.request.shortfalls(policy, evidence))

    def offers(self, evidence: Evidence, first: PerNovelty, reliability: float) -> list[PerNovelty]:
        """For each offer to the commonest kind of row, those to the others that answer as many."""
        each = self._each(
            evidence,
            first.policy_of,
            lambda request, part, place: (
                request.offers(part, first.policies[place], reliability)
                or [request.pick(part, first.policies[place], replace(self.target, reliability=reliability))]
            ),
        )
        offers = {}
        for lead in each[int(_shares(evidence, first.policy_of).argmax())]:
            chosen = [_answering(lead.promise.coverage, own) for own in each]
            if lead.promise.certified:
                offer = self._joined(evidence, first.policy_of, chosen)
                offers[offer.promise.band.short] = offer
        return sorted(offers.values(), key=lambda offer: offer.promise.coverage)

    def pick(self, evidence: Evidence, first: PerNovelty, target: Aim) -> PerNovelty:
        if target.coverage and (offers := self.offers(evidence, first, target.reliability)):
            return _answering(target.coverage, offers)
        found = self._each(
            evidence,
            first.policy_of,
            lambda request, part, place: request.pick(part, first.policies[place], target),
        )
        return self._joined(evidence, first.policy_of, found)

    @property
    def target(self) -> Aim:
        return self.request.target

    def aimed(self, target: Aim) -> "Clustered":
        return replace(self, request=self.request.aimed(target))

    def _shared(self, parts: int) -> Any:
        return replace(self.request, confidence=1 - (1 - self.confidence) / parts)

    def _each(
        self, evidence: Evidence, policy_of: Array, find: Callable[[Any, Evidence, int], Any]
    ) -> list[Any]:
        kinds = _certified_on(policy_of)
        request = self._shared(len(kinds))
        return [find(request, evidence.of_novelty(novelty), place) for place, novelty in enumerate(kinds)]

    def _joined(self, evidence: Evidence, policy_of: Array, policies: Sequence[Any]) -> PerNovelty:
        labels = _labels(names := tuple(evidence.clusters), policy_of)
        policies = [
            replace(
                one,
                promise=replace(one.promise, confidence=self.confidence, scope=f"for rows from a {label}"),
            )
            for one, label in zip(policies, labels, strict=True)
        ]
        promises = [policy.promise for policy in policies]
        best = max(promises, key=lambda promise: (promise.certified, promise.rows))
        counted = max(
            promises, key=lambda promise: (promise.certified and promise.per != "row", promise is best)
        )
        whole = replace(
            best.joined(promises, _shares(evidence, policy_of).tolist()), scope="", per=counted.per
        )
        if best.certified:
            remarks = [*self._remarks(evidence, policy_of, promises), evidence.note(counted.per)]
        else:
            remarks = [f"For rows from a {labels[promises.index(best)]}:", best.note]
        whole = replace(whole, note=" ".join(remarks), rows=len(np.unique(evidence.position)))
        return PerNovelty(whole, names, policy_of, tuple(policies))

    def _remarks(self, evidence: Evidence, policy_of: Array, promises: list[Any]) -> list[str]:
        """What becomes of each kind of row."""
        remarks = []
        for label, promise in zip(_labels(tuple(evidence.clusters), policy_of), promises, strict=True):
            which = f"rows from a {label}"
            remarks.append(
                f"Of {which} it {promise.in_brief}."
                if promise.certified
                else f"It declines {which}, for which it could certify nothing."
            )
        for j, (name, count) in enumerate(evidence.clusters.items()):
            if (policy_of[np.arange(len(policy_of)) >> j & 1 == 1] == NO_POLICY).all():
                needed = ceil(self._shared(len(promises) + 1).fewest_rows)
                why = f"there are {count:,}, and a promise for new ones takes {needed:,}"
                why = why if count < needed else "too few could be tried as new"
                remarks.append(f"It declines rows from a new {name}: {why}.")
        return remarks


def served_by(stands: Array) -> Array:
    """For each novelty, its place among those that `stands` marks, or that of the next that is newer still.

    A row from a known cluster is taken to be no harder than one from a new cluster.
    """
    kinds = np.flatnonzero(stands).tolist()
    newer = ([place for place, kind in enumerate(kinds) if kind & own == own] for own in range(len(stands)))
    return np.array([places[0] if places else NO_POLICY for places in newer])


def _kind(names: Sequence[str], novelty: int) -> str:
    new = [name for j, name in enumerate(names) if novelty >> j & 1]
    return f"new {' and '.join(new)}" if new else f"known {names[0]}"


def _labels(names: Sequence[str], policy_of: Array) -> list[str]:
    """Each policy goes by the least novelty that it serves."""
    served = (np.flatnonzero(policy_of == place).tolist() for place in range(policy_of.max() + 1))
    return [
        f"known or {_kind(names, own[1])}" if own[0] == 0 and len(own) > 1 else _kind(names, own[0])
        for own in served
    ]


def _certified_on(policy_of: Array) -> list[int]:
    """For each policy, the novelty of its evidence, which is the greatest that it serves."""
    return [int(np.flatnonzero(policy_of == place)[-1]) for place in range(policy_of.max() + 1)]


def _shares(evidence: Evidence, policy_of: Array) -> Array:
    """Of rows like the table's, or the pool's, the share that each policy gets."""
    mixture = evidence.mixture if evidence.pool is None else np.bincount(evidence.pool.rows.novelties)
    assert mixture is not None
    places = policy_of[: len(mixture)]
    return np.bincount(places + 1, mixture + 1e-12, policy_of.max() + 2)[1:] / (mixture.sum() or 1)


def _answering(coverage: float, offers: Sequence[Any]) -> Any:
    return next((offer for offer in offers if offer.promise.coverage >= coverage - 1e-4), offers[-1])
