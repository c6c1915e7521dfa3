"""What counts as a miss."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from demur._base import Array


class Tolerance(Protocol):
    def hits(self, y: Array, prediction: Array) -> Array:
        """Whether each answer is right."""


@dataclass(frozen=True)
class Band:
    """How far a prediction may be from the true value: in its units, or as a share of it if `relative`."""

    size: float
    relative: bool

    def hits(self, y: Array, prediction: Array) -> Array:
        return self.needed(y, prediction) <= self.size

    def needed(self, y: Array, prediction: Array) -> Array:
        """The least `size` at which each answer would be right."""
        error = np.abs(y - prediction)
        if not self.relative:
            return error
        return np.divide(error, np.abs(y), out=np.where(error > 0, np.inf, 0.0), where=y != 0)

    @property
    def short(self) -> str:
        return f"±{rounded_up(self.size, self.relative)}"

    def __str__(self) -> str:
        return self.short + " of the true value" * self.relative


def rounded_up(tolerance: float, relative: bool) -> str:
    """A tolerance for print. A long one is rounded up, so that what is printed is true as well."""
    value = 100 * tolerance if relative else tolerance
    if not math.isclose(float(f"{value:.6g}"), value, rel_tol=1e-12):
        step = 10.0 ** (math.floor(math.log10(value)) - 2)
        value = math.ceil(value / step) * step
    return (f"{value:,.0f}" if 1e6 <= value < 1e15 else f"{value:,.6g}") + "%" * relative
