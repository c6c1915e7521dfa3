"""The count of answers and misses, on which the guarantee rests. docs/over-time.md has the proof."""

import math
from dataclasses import dataclass, replace

import numpy as np

from demur._utils import Array, Foreign
from demur.promises.promise import percent, truth_of
from demur.promises.tolerance import Band, Tolerance

START, CREDIT = 15, 20


@dataclass(frozen=True)
class Ledger:
    """What a model has said, as far as the true values have come. It prints as a sentence.

    Attributes
    ----------
    rows, answers, misses : int
        The labelled rows, those of them that were answered, and the answers that were not within tolerance.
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
        share = f" ({1 - self.misses / self.answers:.1%} within tolerance)" if self.answers else ""
        return (
            f"Of {self.rows:,} labelled rows it answered {self.answers:,} and missed {self.misses:,}{share}. "
            f"The debt is {self.debt:,.1f} misses and the allowance {self.allowance:,.1f}, "
            f"so {max(self.left, 0):,.1f} are left."
        )


def running_sum(start: float, steps: Array, floor: float) -> float:
    """Where a sum ends that is raised to `floor` whenever a step takes it below."""
    path = start + np.cumsum(np.r_[0.0, steps])
    return float(path[-1] + max(floor - path.min(), 0.0))


@dataclass(frozen=True)
class RunningPromise:
    """What an `AdaptiveRegressor` guarantees. It prints in sentences.

    Attributes
    ----------
    tolerance, relative, reliability
        As in `Promise`. They never change.
    coverage : float
        The share of the latest labelled rows that it would answer now. This is no part of the guarantee.
    """

    tolerance: Tolerance
    relative: bool
    reliability: float
    coverage: float

    certified = True
    right, per = "within the tolerance", "row"
    confidence = 0.95  # of a test of its answers; the guarantee itself is certain

    @property
    def least_reliability(self) -> float:
        return self.reliability

    @property
    def band(self) -> Band:
        return Band(self.tolerance, self.relative)

    def kept(self, y: Foreign, prediction: Foreign) -> Array:
        """Whether each prediction is within the tolerance of the true value."""
        return self.band.right(truth_of(y), np.asarray(prediction))

    def __str__(self) -> str:
        return (
            f"Whatever the data do, the labelled answers that are not {self.band.claim} never exceed "
            f"{percent(1 - self.reliability)} of the labelled answers, plus an allowance of {START} + "
            "√(labelled "
            "rows/2), plus the answers that it gave while labels were outstanding. "
            "So the share that is right "
            f"tends to at least {percent(self.reliability)} in the long run, and can be lower until then, "
            "most of all "
            "if labels come late. Nothing is promised of answers that never get a label. "
            f"At present it answers about {self.coverage:.0%} of rows."
        )
