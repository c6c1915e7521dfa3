"""The count of answers and misses, on which the guarantee rests. docs/guarantees.md has the proof."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from demur._utils import Array, Foreign
from demur.promises.baseline import Baseline
from demur.promises.limit import Limit
from demur.promises.promise import Worded, percent, truth_of
from demur.promises.tolerance import Band, Tolerance

START, CREDIT = 15, 20


@dataclass(frozen=True)
class Ledger:
    """What a model has said, as far as the true values have come. It prints as a sentence.

    Attributes
    ----------
    rows, answers, misses : int
        The labelled rows, those of them that were answered, and the answers that were wrong.
    debt : float
        misses − (1 − reliability)·answers, except that it never goes below −20: old credit lapses.
    allowance : float
        The debt allowed: 15 + √(rows/2), plus `late`.
    late : int
        Misses that were written off. They are from one stop, and were answered before it, while labels were
        outstanding.
    left : float
        allowance − debt. Under 1, every row is declined.
    """

    reliability: float
    rows: int = 0
    answers: int = 0
    misses: int = 0
    debt: float = 0.0
    late: int = 0

    @property
    def allowance(self) -> float:
        return START + math.sqrt(self.rows / 2) + self.late

    @property
    def left(self) -> float:
        return self.allowance - self.debt

    @property
    def spent(self) -> bool:
        return self.left < 1

    def after(self, rows: int, missed: Array) -> "Ledger":
        """Count labelled `rows`. `missed` has an entry for each of them that was answered."""
        debt = running_sum(self.debt, missed - (1 - self.reliability), -CREDIT)
        counts = self.rows + rows, self.answers + len(missed), self.misses + int(missed.sum())
        return Ledger(self.reliability, *counts, debt, self.late)

    def forgiving(self, late: int) -> "Ledger":
        """Only the worst stop is ever written off, so the allowance does not grow with their number."""
        return replace(self, late=max(self.late, late))

    def __str__(self) -> str:
        share = f" ({1 - self.misses / self.answers:.1%} right)" if self.answers else ""
        return (
            f"Of {self.rows:,} labelled rows it answered {self.answers:,} and missed {self.misses:,}{share}."
        )


def running_sum(start: float, steps: Array, floor: float) -> float:
    """Where a sum ends that is raised to `floor` whenever a step takes it below."""
    path = start + np.cumsum(np.r_[0.0, steps])
    return float(path[-1] + max(floor - path.min(), 0.0))


@dataclass(frozen=True)
class RunningPromise(Worded):
    """What an `AdaptiveRegressor` guarantees. It prints in sentences.

    Attributes
    ----------
    tolerance, relative
        As in `Promise`. With a limit, the tolerance is None.
    limit : `.at_least` and `.at_most`, or None
    reliability : float, or with a limit (passes, fails)
    coverage : float
        The share of the latest labelled rows that it would answer now. This is no part of the guarantee.
    scope : str
        The segments for which it holds one by one, if any.
    caught : float or None
        With a limit, the share of the latest rows that truly failed which it would fail now. An estimate.
    baseline
        As in `Promise`, on the latest labelled rows.
    """

    goal: Band | Limit
    reliability: float | tuple[float, float]
    coverage: float
    scope: str = ""
    caught: float | None = None
    baseline: Baseline | None = field(default=None, compare=False)
    tolerance: Tolerance | None = field(init=False)
    relative: bool = field(init=False)

    certified, per = True, "row"
    confidence = 0.95  # of a test of its answers; the guarantee itself is certain

    def __post_init__(self) -> None:
        band = self.goal if isinstance(self.goal, Band) else None
        vars(self).update(tolerance=band and band.tolerance, relative=bool(band and band.relative))

    @property
    def least_reliability(self) -> float:
        return float(np.min(self.reliability))

    @property
    def band(self) -> Band | None:
        return self.goal if isinstance(self.goal, Band) else None

    @property
    def limit(self) -> Limit | None:
        return self.goal if isinstance(self.goal, Limit) else None

    @property
    def right(self) -> str:
        return "on the right side of the limit" if self.limit else "within the tolerance"

    def kept(self, y: Foreign, prediction: Foreign) -> Array:
        """Whether each prediction is within the tolerance of the true value, or on its side of the limit."""
        return self.goal.right(truth_of(y), np.asarray(prediction))

    @property
    def sentence(self) -> str:
        shares = [percent(share) for share in np.atleast_1d(self.reliability).tolist()]
        if isinstance(self.goal, Band):
            claim = f"answers are {self.goal.claim}"
        else:
            claim = f"passes are truly {self.goal.words(0)}, and {shares[1]} of its fails are not"
        return (
            f"Whatever the data do, at least {shares[0]} of its labelled {claim}, but for a margin. "
            f"At present it answers about {self.coverage:.0%} of rows."
        )

    @property
    def remarks(self) -> str:
        sentences = [
            f"The margin is {START} + √(labelled rows/2) misses, plus twice the most answers whose labels "
            "were ever outstanding at once.",
            f"The promise holds for {self.scope}, counted apart." if self.scope else "",
            f"So the share that is right can be under {percent(self.least_reliability)}, most of all while "
            "answers are few or labels come late. Nothing is promised of answers that never get a label.",
            "" if self.caught is None else f"It catches about {self.caught:.0%} of the rows that truly fail.",
        ]
        return " ".join(filter(None, sentences))
