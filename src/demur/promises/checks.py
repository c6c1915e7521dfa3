"""Checking a promise against new rows, without crying wolf and without false comfort."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import scipy

from demur._utils import Array
from demur.promises.policy import Claim
from demur.promises.promise import Statement, percent
from demur.promises.verdict import finding_of
from demur.solvers.linalg.spectrum import effective_rows
from demur.tables.units import Units

# A drift warning comes unasked with every batch, so it must be rare by chance and large enough to matter.
DRIFT_LEVEL, DRIFT_GAP = 0.001, 0.05
_REFIT_GAP = 0.1  # where the share was measured on refits, from which the model differs by 3 points or so
UNSURE = 0.05  # rows are too few to tell if they leave room for a shortfall larger than this


@dataclass(frozen=True)
class Check:
    """How some rows fared.

    Of the `rows`, some were `answered`. Those were `within` the tolerance, `too_high` or `too_low`.
    `tested` counts the independent answers, and `p_value` is the chance that so few of them would be within
    it if the promise were only just true. `lower_bound` is the least share within it that they leave room
    for, at the promise's confidence. `rmse_answered` is NaN if nothing was answered. The `relative` ones are
    of each error over its true value, where that is not 0. `declined` counts each kind of reason.
    """

    label: str
    rows: int
    answered: int
    within: int
    rmse_answered: float
    rmse_all: float
    tested: int
    p_value: float
    broken: bool = False
    lower_bound: float = 0.0
    too_few: bool = False
    too_high: int = 0
    too_low: int = 0
    relative_rmse_answered: float = math.nan
    relative_rmse_all: float = math.nan
    declined: dict[str, int] = field(default_factory=dict)

    @property
    def verdict(self) -> str:
        """One of "kept", "broken" and "untested". "kept" only says that it was not shown to be broken."""
        return finding_of([self], [])

    @property
    def enough(self) -> bool:
        return bool(self.answered) and not self.too_few

    @property
    def finding(self) -> str:
        """The verdict in a person's words."""
        return "falls short" if self.broken else "too few to tell" if self.too_few else self.verdict

    @property
    def line(self) -> str:
        counts = f" ({self.within:,} of {self.answered:,} within, at least {floor(self.lower_bound)})"
        return f"{self.label or '(empty)'}: {self.finding}{counts * bool(self.answered)}"

    def sentence(self, promise: Statement, named: bool = False) -> str:
        if not self.answered:
            return f"Untested: no row {'was answered' if self.rows else 'has a true value'}."
        counts = f"{self.within:,} of {self.answered:,} answers were {promise.right}"
        bound = (
            f"With {percent(promise.confidence)} confidence, "
            "these rows alone show that the long-run share is at least "
            f"{floor(self.lower_bound)}"
        )
        counted = f", from {self.tested:,} independent {'answer' if self.tested == 1 else 'answers'}"
        counted = "" if self.tested == self.answered else counted
        if self.broken:
            p_value = f"p = {self.p_value:.2g}" if self.p_value >= 1e-15 else "p < 1e-15"
            which = f" for {self.label!r}" if named else ""
            finding = f"Broken{which}: only {counts}, fewer than chance can explain ({p_value})."
        elif self.too_few:
            finding = f"Too few to tell: {counts}."
        elif self.lower_bound < promise.least_reliability:
            finding = f"Kept, as far as these rows can tell: {counts}."
        else:
            finding = f"Kept: {counts}."
        if promise.per != "row":
            counted += f", as the promise counts each {promise.per} once"
        sides = f" Of the misses, {self.too_high:,} were too high and {self.too_low:,} too low."
        return f"{finding} {bound}{counted}.{sides if self.too_high + self.too_low else ''}"


def lower_bound(right: float, answers: float, confidence: float) -> float:
    """The least long-run share of right answers that these leave room for."""
    return float(scipy.special.betaincinv(right, answers - right + 1, 1 - confidence)) if right else 0.0


def is_too_few(bound: float, reliability: float) -> bool:
    """Whether answers with this `lower_bound` cannot tell that a promise is kept."""
    return bound < reliability - min(UNSURE, (1 - reliability) / 2)


def floor(share: float) -> str:
    """A lower bound for print, rounded down."""
    return f"{math.floor(1000 * share) / 10:g}%"


@dataclass(frozen=True)
class Answers:
    """Labelled rows with their predictions, whether each was answered, and whether that answer is right.

    Where targets go together, `hits` is for them all and `own_hits` for this one.
    """

    y: Array
    prediction: Array
    accepted: Array
    hits: Array
    units: Units
    own_hits: Array | None = None
    reasons: Array | None = None

    @cached_property
    def relative_errors(self) -> Array:
        """NaN where the true value is 0."""
        return (self.prediction - self.y) / np.where(self.y == 0, np.nan, np.abs(self.y))

    def check(self, label: str, rows: Array, reliability: float, confidence: float) -> Check:
        """Test some of the rows by the one-sided binomial test, on one random row of each unit."""
        answers, errors = rows[self.accepted[rows]], self.prediction - self.y
        missed = errors[answers[~(self.hits if self.own_hits is None else self.own_hits)[answers]]]
        units, why = self.units[rows], [] if self.reasons is None else self.reasons[rows].tolist()
        chosen = units.representatives(0)
        chosen = chosen[self.accepted[rows[chosen]]]
        # A group counts once, as the promise says. Merged rows keep their share, in case they are no copies.
        weights = np.ones(len(chosen)) if units.grouped else units.sizes[chosen]
        p_value, bound, size = 1.0, 0.0, effective_rows(weights) if len(chosen) else 0.0
        if size:
            right = size * np.average(self.hits[rows[chosen]], weights=weights)
            p_value = (
                float(scipy.special.betainc(size - right, right + 1, 1 - reliability))
                if right < size
                else 1.0
            )
            bound = lower_bound(right, size, confidence)
        return Check(
            label,
            len(rows),
            len(answers),
            int(self.hits[answers].sum()),
            _root_mean_square(errors[answers]),
            _root_mean_square(errors[rows]),
            round(size),
            p_value,
            lower_bound=bound,
            too_few=bool(len(answers)) and is_too_few(bound, reliability),
            too_high=int((missed > 0).sum()),
            too_low=int((missed < 0).sum()),
            relative_rmse_answered=_root_mean_square(self.relative_errors[answers]),
            relative_rmse_all=_root_mean_square(self.relative_errors[rows]),
            declined=dict(Counter(reason.kind for reason in why if reason).most_common()),
        )


def holm_marked(checks: list[Check], confidence: float) -> list[Check]:
    """Mark the broken ones by Holm's method: the chance of wrongly marking any is 1 − confidence at most."""
    checks = list(checks)
    family = sorted((i for i, one in enumerate(checks) if one.tested), key=lambda i: checks[i].p_value)
    for rank, i in enumerate(family):
        if checks[i].p_value > (1 - confidence) / (len(family) - rank):
            break
        checks[i] = replace(checks[i], broken=True, too_few=False)
    return checks


def audit(
    promise: Statement, answers: Answers, claims: Sequence[Claim] = (), rivals: int = 1
) -> tuple[Check, list[Check]]:
    """Test the promise on all rows, and each of its `claims`. It is one of `rivals` under one verdict."""
    claims = [Claim("all rows", np.ones(len(answers.y), dtype=bool), promise.least_reliability), *claims]
    checks = [
        answers.check(c.label, np.flatnonzero(c.rows), c.reliability, promise.confidence) for c in claims
    ]
    overall, *parts = holm_marked(checks, 1 - (1 - promise.confidence) / rivals)
    return overall, _broken_first(parts)


def _broken_first(checks: list[Check]) -> list[Check]:
    return sorted(checks, key=lambda one: (not one.broken, -one.rows))


def drifted(promise: Statement, answered: int, rows: int) -> bool:
    """Whether the share answered is too far from the promised one for the rows to be like the old ones.

    The promised share is itself an estimate, so this is Fisher's exact test of two samples.
    """
    if not (promise.certified and rows and promise.rows) or abs(answered / rows - promise.coverage) < (
        DRIFT_GAP if promise.exact else _REFIT_GAP
    ):
        return False
    before = round(promise.coverage * promise.rows)
    law = scipy.stats.hypergeom(promise.rows + rows, before + answered, promise.rows)
    return bool(2 * min(law.cdf(before), law.sf(before - 1)) <= DRIFT_LEVEL)


def drift_sentence(promise: Statement, answered: int, rows: int) -> str:
    share = answered / rows
    moved = (
        "has collapsed"
        if share < promise.coverage / 2
        else "has fallen"
        if share < promise.coverage
        else "has risen"
    )
    return (
        f"The share answered {moved}: {share:.0%} of these rows, "
        f"where about {promise.coverage:.0%} were expected. "
        "That signals drift: they are not like the calibration rows, so the promise may not hold."
    )


def _root_mean_square(errors: Array) -> float:
    errors = errors[~np.isnan(errors)]
    return math.sqrt(np.square(errors).mean()) if len(errors) else math.nan
