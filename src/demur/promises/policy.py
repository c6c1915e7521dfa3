"""What the flow asks of a certifier, and of the policy that it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from math import inf
from typing import TYPE_CHECKING, Any, Protocol, Self, cast, runtime_checkable

import numpy as np

from demur._utils import Array, DemurWarning
from demur.promises.assessment import NOISY, Assessment
from demur.promises.baseline import Baseline, Guess
from demur.promises.evidence import Evidence
from demur.promises.promise import Promise, Worded
from demur.promises.tolerance import Band, Tolerance
from demur.tables.encoded import Reason, reasons
from demur.tables.truth import Truth

if TYPE_CHECKING:
    from demur.promises.limit import Limit

NO_POLICY = -1
UNCERTIFIED = Reason("uncertified", "the model has no promise to answer under")


class UncertifiedWarning(DemurWarning):
    """It says only what the promise itself does."""


@dataclass(frozen=True)
class Ruling:
    """Which rows are answered, why the other familiar ones are not, and each interval's width in scales.

    `verdict` is what the answer says of a limit, if there is one. `probability` is the estimated chance that
    it is right, if the rows have a distribution.
    """

    accepted: Array
    reason: Array
    width: Array
    verdict: Array | None = None
    probability: Array | None = None


@dataclass(frozen=True)
class Claim:
    """A part of a promise that must hold by itself: a share `reliability` of the answers to these `rows`."""

    label: str
    rows: Array
    reliability: float


class Policy(Protocol):
    """Thresholds and the promise that they keep, as plain data."""

    @property
    def promise(self) -> Any: ...

    def rule(self, rows: Assessment) -> Ruling: ...

    def right(self, truth: Truth, rows: Assessment) -> Array:
        """Whether each row's answer would be right."""

    def claims(self, rows: Assessment) -> list[Claim]:
        """The parts of the promise, if it says more than one thing of all the answers together."""


def restated(policy: Any, confidence: float) -> Any:
    """The same policy and its parts, claiming this confidence. They were certified at that or more."""
    parts = (
        {"policies": tuple(restated(p, confidence) for p in policy.policies)}
        if hasattr(policy, "policies")
        else {}
    )
    return replace(policy, promise=replace(policy.promise, confidence=confidence), **parts)


def baseline_of(
    policy: Policy, guess: Guess, truth: Truth, rows: Assessment, weight: Array | None = None
) -> Baseline | None:
    """A model beside a naive guess at the same rows, each judged as the policy judges an answer."""
    baseline, promise = Baseline.of(guess, truth, rows.prediction, rows.familiar, weight), policy.promise
    if baseline is None or not promise.certified:
        return baseline
    if limit := getattr(promise, "limit", None):
        return baseline.judged(limit.right(truth, guess.values), None, weight)
    # A part that answers nothing has no tolerance to judge by.
    ruling, hits = policy.rule(rows.bare), policy.right(truth, replace(rows, prediction=guess.values))
    promised = ruling.accepted | np.array(
        [not why or why.kind != "uncertified" for why in ruling.reason.tolist()]
    )
    weight = promised * (1.0 if weight is None else weight)
    return baseline.judged(hits, promise.least_reliability, weight) if promised.any() else baseline


def beside_a_guess(policy: Any, evidence: Evidence) -> Any:
    """The same policy, with its promise's `baseline`."""
    if evidence.guess is None or not isinstance(policy.promise, Worded):
        return policy
    baseline = baseline_of(policy, evidence.guess, evidence.truth, evidence.rows, evidence.weight)
    return replace(policy, promise=replace(cast(Any, policy.promise), baseline=baseline))


class Certifier(Protocol):
    """A request, made before the evidence was seen."""

    @property
    def confidence(self) -> float: ...

    @property
    def fewest_rows(self) -> float:
        """The rows with which it could just be certified."""

    @property
    def criterion(self) -> "Band | Limit | None":
        """What makes an answer right, if that is known before the fit. The model then aims at it."""

    def certify(self, evidence: Evidence) -> Policy: ...

    def shortfalls(self, policy: Any, evidence: Evidence) -> list[str]:
        """Where a certified policy is not what was asked for."""


@dataclass(frozen=True)
class Aim:
    """What `retarget` asks for: a tolerance or a coverage, and a reliability."""

    tolerance: Tolerance | None
    coverage: float | None
    reliability: float


@runtime_checkable
class Adjustable(Certifier, Protocol):
    """A request that certifies other promises with its own, for `retarget` to choose from."""

    @property
    def target(self) -> Aim: ...

    def aimed(self, target: Aim) -> Self: ...

    def offers(self, evidence: Evidence, first: Any, reliability: float) -> Sequence[Policy]: ...

    def pick(self, evidence: Evidence, first: Any, target: Aim) -> Policy: ...


@dataclass(frozen=True)
class Threshold:
    """Answers a row whose score is at most `threshold`. `widths` are for answered rows and for noisy ones."""

    promise: Promise
    threshold: float
    widths: tuple[float, float]

    @classmethod
    def on(cls, evidence: Evidence, promise: Promise, threshold: float) -> "Threshold":
        answered = evidence.rows.uncertainty <= threshold
        return cls(promise, threshold, conformal_widths(evidence, answered, promise.reliability))

    def rule(self, rows: Assessment) -> Ruling:
        accepted = rows.uncertainty <= self.threshold
        reason = reasons(len(rows), NOISY if self.promise.certified else UNCERTIFIED)
        band, chance = self.promise.band, None
        if rows.distribution is not None:
            chance = (
                band.chance(rows.distribution, rows.prediction)
                if band.size < inf
                else np.full(len(rows), np.nan)
            )
        return Ruling(accepted, reason, np.where(accepted, *self.widths), probability=chance)

    def right(self, truth: Truth, rows: Assessment) -> Array:
        return self.promise.band.right(truth, rows.prediction)

    def claims(self, rows: Assessment) -> list[Claim]:
        return []


def ruled_by(policies: Sequence[Policy], places: Array, rows: Assessment) -> Ruling:
    """Each row by the policy at its place. One with `NO_POLICY` is declined."""
    whole = policies[0].rule(rows)
    whole.accepted[:], whole.reason[:], whole.width[:] = False, reasons(1, UNCERTIFIED), np.inf
    if whole.verdict is not None:
        whole.verdict[:] = ""
    for place in np.unique(places[places != NO_POLICY]):
        ruling = policies[place].rule(rows[places == place])
        for field in fields(ruling):
            if (values := getattr(ruling, field.name)) is not None:
                getattr(whole, field.name)[places == place] = values
    return whole


def right_by(policies: Sequence[Policy], places: Array, truth: Truth, rows: Assessment) -> Array:
    hits = np.zeros(len(rows), dtype=bool)
    for place in np.unique(places[places != NO_POLICY]):
        hits[places == place] = policies[place].right(truth[places == place], rows[places == place])
    return hits


def claims_by(
    policies: Sequence[Policy], names: Sequence[str], places: Array, rows: Assessment
) -> list[Claim]:
    claimed = []
    for place, (policy, name) in enumerate(zip(policies, names, strict=True)):
        inside = places == place
        parts = [Claim(f"{name}: {c.label}", c.rows & inside, c.reliability) for c in policy.claims(rows)]
        claimed += parts or [Claim(name, inside, policy.promise.least_reliability)]
    return claimed


def conformal_widths(evidence: Evidence, answered: Array, level: float) -> tuple[float, float]:
    """The multiples of `reach` that hold a share `level` of true values, if answered and if not."""
    (low, high), (below, above), answer = evidence.truth.ends, evidence.rows.reach, evidence.rows.prediction
    ratios = np.maximum((answer - low) / below, (high - answer) / above)
    weights = np.ones(len(ratios)) if evidence.weight is None else evidence.weight
    sides = (answered, evidence.rows.familiar & ~answered)
    inside, outside = (conformal_width(ratios[side], weights[side], level) for side in sides)
    return inside, outside


def conformal_width(ratios: Array, weights: Array, level: float) -> float:
    """The quantile of the ratios, and of one more row, of a typical weight, that lies beyond them all."""
    order, total = np.argsort(ratios), weights.sum()
    rank = np.searchsorted(
        np.cumsum(weights[order]), (total + weights @ weights / (total or 1)) * level - 1e-9
    )
    return float(ratios[order[rank]]) if rank < len(ratios) else inf
