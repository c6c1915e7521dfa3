"""A promise, and its wording."""

import math
from dataclasses import dataclass

import numpy as np

from demur._base import Array


def errors(y: Array, prediction: Array, relative: bool) -> Array:
    """|y − prediction|, as a share of |y| if `relative`."""
    size = np.abs(y - prediction)
    return np.divide(size, np.abs(y), out=np.where(size > 0, np.inf, 0.0), where=y != 0) if relative else size


@dataclass(frozen=True)
class Promise:
    """What a `SelectiveRegressor` has certified. It prints as a sentence.

    Attributes
    ----------
    tolerance : float
        In the units of y, or a share of the true value if `relative`.
    coverage : float
        The share of rows that it expects to answer. This is an estimate, and no part of the guarantee.
    reliability, confidence : float
        With chance `confidence`, a share `reliability` of answers or more is within the tolerance.
    exact : bool
        Whether that is a theorem, given independent rows like the calibration rows.
    rows : int
        The independent calibration rows behind it.
    certified : bool
        If false, every row is declined, and `note` says what would help.
    """

    tolerance: float
    coverage: float
    reliability: float
    confidence: float
    exact: bool
    relative: bool
    rows: int
    certified: bool = True
    note: str = ""

    def kept(self, y: Array, prediction: Array) -> Array:
        """Whether each prediction is within the tolerance of the true value."""
        return errors(np.asarray(y, dtype=float), np.asarray(prediction), self.relative) <= self.tolerance

    def __str__(self) -> str:
        share, sure = f"{100 * self.reliability:g}%", f"{100 * self.confidence:g}% confidence"
        within = margin(self.tolerance, self.relative) if math.isfinite(self.tolerance) else "a tolerance"
        if not self.certified:
            claim = (
                f"Declines every row: it cannot certify that {share} of answers are within {within} ({sure})."
            )
        else:
            claim = (
                f"Answers about {self.coverage:.0%} of rows like these. "
                f"In the long run at least {share} of its answers are within {within} ({sure})."
            )
        return f"{claim} {self.note}".strip()


def margin(tolerance: float, relative: bool) -> str:
    """The tolerance for print. A long one is rounded up, so that what is printed is true as well."""
    value = 100 * tolerance if relative else tolerance
    if not math.isclose(float(f"{value:.6g}"), value, rel_tol=1e-12):
        step = 10.0 ** (math.floor(math.log10(value)) - 2)
        value = math.ceil(value / step) * step
    text = f"{value:,.0f}" if 1e6 <= value < 1e15 else f"{value:,.6g}"
    return f"±{text}% of the true value" if relative else f"±{text}"
