"""Checking a promise against new rows, without crying wolf."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from demur._base import Array
from demur.selective.promise import Promise
from demur.selective.units import representatives

# A drift warning comes unasked with every batch, so it must be rare by chance and large enough to matter.
DRIFT_LEVEL, DRIFT_GAP = 0.001, 0.05


@dataclass(frozen=True)
class Check:
    """How some rows fared.

    Of the `rows`, some were `answered`, and of those some were `within` the tolerance. `tested` counts the
    independent answers, and `p_value` is the chance that so few of them would be within it if the promise
    were only just true. `rmse_answered` is NaN if nothing was answered.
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

    @property
    def verdict(self) -> str:
        """One of "kept", "broken" and "untested"."""
        return "broken" if self.broken else "kept" if self.answered else "untested"

    def sentence(self, promise: Promise) -> str:
        if not self.answered:
            return "Untested: no row was answered."
        test = f"(p = {self.p_value:.2g}, from {self.tested:,} independent answer{'s' * (self.tested != 1)})"
        if self.broken:
            return f"Broken: more answers missed than chance can explain {test}."
        if self.within < promise.reliability * self.answered:
            return f"Kept, as far as these rows can tell: the shortfall is within chance {test}."
        return f"Kept: {self.within:,} of {self.answered:,} answers were within the tolerance."


def audit(
    promise: Promise,
    y: Array,
    prediction: Array,
    accepted: Array,
    labels: Array | None = None,
    groups: Array | None = None,
) -> tuple[Check, list[Check]]:
    """Test the promise by the exact one-sided binomial test, on all rows and on those with each label.

    A true promise is called broken with a chance of at most 1 − confidence. By Holm's method, so is the
    chance that any label is, however many there are. Of answers that share one of `groups`, one counts.
    """
    kept = accepted & promise.kept(y, prediction)
    squares, level = np.square(y - prediction), 1 - promise.confidence

    def check(label: str, rows: Array) -> Check:
        answers = rows[accepted[rows]]
        tested = answers if groups is None else answers[representatives(groups[answers], 0)]
        p_value = float(stats.binom.cdf(kept[tested].sum(), len(tested), promise.reliability))
        errors = _root_mean(squares[answers]), _root_mean(squares[rows])
        return Check(label, len(rows), len(answers), int(kept[rows].sum()), *errors, len(tested), p_value)

    overall = check("all rows", np.arange(len(y)))
    overall = replace(overall, broken=overall.p_value <= level)
    if labels is None:
        return overall, []
    names, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(sizes)[:-1])
    checks = [check(str(name), rows) for name, rows in zip(names, members, strict=True)]
    family = sorted((i for i, one in enumerate(checks) if one.tested), key=lambda i: checks[i].p_value)
    for rank, i in enumerate(family):
        if checks[i].p_value > level / (len(family) - rank):
            break
        checks[i] = replace(checks[i], broken=True)
    return overall, sorted(checks, key=lambda one: (not one.broken, -one.rows))


def drifted(promise: Promise, answered: int, rows: int) -> bool:
    """Whether the share answered is too far from the promised one for the rows to be like the old ones.

    The promised share is itself an estimate, so this is Fisher's exact test of two samples.
    """
    if not (promise.certified and rows) or abs(answered / rows - promise.coverage) < DRIFT_GAP:
        return False
    before = round(promise.coverage * promise.rows)
    law = stats.hypergeom(promise.rows + rows, before + answered, promise.rows)
    return bool(2 * min(law.cdf(before), law.sf(before - 1)) <= DRIFT_LEVEL)


def _root_mean(squares: Array) -> float:
    return math.sqrt(squares.mean()) if len(squares) else math.nan
