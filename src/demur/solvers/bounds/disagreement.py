"""The ε-disagreement coefficient of a linear class, and the floor on coverage that it gives."""

from dataclasses import dataclass
from math import isinf, sqrt

import numpy as np

from demur._utils import Array


@dataclass(frozen=True)
class CoverageFloor:
    """Theorem 3.8's lower limit on the share of rows answered. It prints as a sentence.

    Attributes
    ----------
    coefficient : float
        θ, the ε-disagreement coefficient, in the units of 1/y.
    radius : float
        The root mean square distance from the best model within which every plausible model lies.
    floor : float
        1 − θ·radius, or 0 if that is less.
    observed : float
        The share of the same rows that is in fact answered.
    """

    coefficient: float
    radius: float
    floor: float
    observed: float

    @property
    def vacuous(self) -> bool:
        return self.floor == 0

    def __str__(self) -> str:
        seen = f"{self.observed:.1%} of these rows are answered."
        if not self.vacuous:
            return f"The floor on coverage is {int(1000 * self.floor) / 10}%. In fact {seen}"
        if isinf(self.radius):
            return f"The floor is vacuous: the risk bound is infinite on so few rows. {seen}"
        return (
            f"The floor is vacuous: it promises no coverage at all until epsilon is "
            f"{self.coefficient * self.radius:.3g} times as large, or there are more training rows. {seen}"
        )


def coefficient(q: Array, epsilon: float) -> float:
    """θ = sup over r of P(two models within r of the best differ by ε at x)/r, from q = xᵀΣ⁻¹x (N,).

    Such models differ by up to 2r√q, so the j-th largest q joins the disagreement at r = ε/(2√q).
    """
    shares = np.arange(1, len(q) + 1) / len(q)
    return float((shares * 2 * np.sqrt(np.sort(q)[::-1])).max() / epsilon)


def radius(slack: float, objective: float, count: int, additive: bool) -> float:
    """The square root in Theorem 3.8, with the unknown R(f*) replaced by its upper limit σ·R̂(f̂).

    That makes it √(2σ(σ² − 1)·R̂). Under an additive bound Δ it is √(4Δ).
    """
    if isinf(slack):
        return slack
    sigma = 1.0 if additive else sqrt(1 + slack / objective)
    return sqrt(2 * sigma * slack / count)
