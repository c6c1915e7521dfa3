"""What counts as a miss."""

import math
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from demur._utils import Array
from demur._utils.options import positive
from demur.promises.distribution import Distribution
from demur.tables.truth import Truth

Tolerance = float | tuple[float, float]


def check_tolerance(tolerance: object) -> Tolerance:
    if not isinstance(tolerance, tuple | list | np.ndarray):
        return positive("tolerance", tolerance)
    if len(tolerance) != 2 or not all(isinstance(side, Real) and float(side) > 0 for side in tolerance):
        raise ValueError(
            f"tolerance must be a number above 0, or a pair of them (under, over), not {tolerance!r}."
        )
    if min(tolerance) == math.inf:
        raise ValueError("tolerance frees both sides, so it promises nothing. Give one of them a number.")
    return float(tolerance[0]), float(tolerance[1])


@dataclass(frozen=True)
class Band:
    """How far a prediction may be from the true value: in its units, or as a share of it if `relative`.

    A pair is how far below it and how far above.
    """

    tolerance: Tolerance
    relative: bool

    @property
    def sides(self) -> tuple[float, float]:
        return self.tolerance if isinstance(self.tolerance, tuple) else (self.tolerance, self.tolerance)

    @property
    def size(self) -> float:
        """The wider side that is not free."""
        return max(filter(math.isfinite, self.sides), default=math.inf)

    def resized(self, size: float) -> "Band":
        """A band of the same shape."""
        if not isinstance(self.tolerance, tuple):
            return replace(self, tolerance=size)
        under, over = (side if math.isinf(side) else size * (side / self.size) for side in self.tolerance)
        return replace(self, tolerance=(under, over))

    def holds(self, other: "Band") -> bool:
        return all(ours >= side for ours, side in zip(self.sides, other.sides, strict=True))

    def right(self, truth: Truth, prediction: Array) -> Array:
        """Whether each answer is within the band of every value that the truth allows."""
        (under, over), excess = self.sides, self._excess(truth, prediction)
        return np.asarray(((excess >= -under) & (excess <= over)).all(axis=0))

    @property
    def is_bounded(self) -> bool:
        """Whether the true values that an answer is right for have a least and a greatest."""
        return max(self.sides) < (1 if self.relative else math.inf)

    def truths(self, prediction: Array) -> tuple[Array, Array]:
        """The least and the greatest true value that each answer is right for."""
        under, over = self.sides
        if not self.relative:
            return prediction - over, prediction + under
        size, positive = np.abs(prediction), prediction >= 0
        inwards, outwards = np.where(positive, over, under), np.where(positive, under, over)
        near = np.where(np.isinf(inwards), -np.inf, size / (1 + inwards))
        far = np.divide(size, 1 - outwards, out=np.full(size.shape, np.inf), where=outwards < 1)
        return np.where(positive, near, -far), np.where(positive, far, -near)

    def answers(self, truth: Array) -> tuple[Array, Array]:
        """The least and the greatest answer that is right for each true value."""
        (under, over), unit = self.sides, np.abs(truth) if self.relative else 1.0
        return truth - under * unit, truth + over * unit

    def chance(self, likely: Distribution, prediction: Array) -> Array:
        """The estimated chance that each answer is right."""
        low, high = self.truths(prediction)
        return likely.probability(at_least=low, at_most=high)

    def needed(self, truth: Truth, prediction: Array) -> Array:
        """The least `size` at which each answer would be right."""
        excess = self._excess(truth, prediction)
        side = np.where(excess > 0, *self.resized(1.0).sides[::-1])
        return np.divide(np.abs(excess), side, out=np.zeros(side.shape), where=np.isfinite(side)).max(axis=0)

    def _excess(self, truth: Truth, prediction: Array) -> Array:
        """How far each prediction is above the worst cases: an interval's ends, and its value nearest 0."""
        y = np.array([truth.value] if truth.far is None else [*truth.ends, np.clip(0.0, *truth.ends)])
        error = prediction - y
        if not self.relative:
            return error
        limit = np.where(np.isinf(y), -np.sign(y), np.where(error == 0, 0.0, np.copysign(np.inf, error)))
        with np.errstate(over="ignore"):  # >0 starts at the least number there is
            return np.divide(error, np.abs(y), out=limit, where=(y != 0) & ~np.isinf(y))

    @property
    def short(self) -> str:
        under, over = (rounded_up(side, self.relative) for side in self.sides)
        if under == over:
            return f"±{over}"
        return " to ".join(text for text in (f"-{under}", f"+{over}") if "inf" not in text)

    @property
    def claim(self) -> str:
        """What is said of the answers that are right."""
        under, over = (rounded_up(side, self.relative) for side in self.sides)
        if under == over:
            return f"within {self}" if math.isfinite(self.size) else "within a tolerance"
        sides = (f"at most {text}" for text in (f"{under} below", f"{over} above") if "inf" not in text)
        return f"{' and '.join(sides)} the true value"

    def __str__(self) -> str:
        return f"{self.short} of the true value" if self.relative else self.short


def rounded_up(tolerance: float, relative: bool) -> str:
    """A tolerance for print. A long one is rounded up, so that what is printed is true as well."""
    value = 100 * tolerance if relative else tolerance
    if not math.isclose(float(f"{value:.6g}"), value, rel_tol=1e-12):
        step = 10.0 ** (math.floor(math.log10(value)) - 2)
        value = math.ceil(value / step) * step
    return (f"{value:,.0f}" if 1e6 <= value < 1e15 else f"{value:,.6g}") + ("%" if relative else "")


def amount(value: float, relative: bool = False, sign: str = "") -> str:
    """A share as a percentage. Otherwise three figures, or the whole number where that is longer."""
    if not math.isfinite(value):
        return "-"
    if relative:
        return f"{value:{sign}.1%}"
    return f"{value:{sign},.0f}" if 100 <= abs(value) < 1e15 else f"{value:{sign}.3g}"
