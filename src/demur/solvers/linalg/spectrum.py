"""What every factorisation boils down to, and what each offers once a penalty is chosen."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np

from demur._utils import Array
from demur.solvers.rows import Rows

EPS = float(np.finfo(float).eps)
Memo = dict[tuple[str, int, bytes], Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Spectrum:
    """A ridge problem in the eigenbasis of its Gram matrix, the intercept's direction taken out.

    `k` are the eigenvalues and `u` the rotated targets. Of the `n` dimensions left to the targets,
    those past len(k) are out of the model's reach, and hold the sum of squares `rest`. The penalty is
    cᵀKc when `power` is 1 and cᵀc when it is 2. Methods take (a,) penalties, and give a row for each.

    Targets on the same rows differ only in `u` and `rest`. They may share a `memo` of what needs neither.
    """

    k: Array
    u: Array
    rest: float
    n: int
    centered: bool
    power: int = 1
    memo: Memo | None = field(default=None, repr=False, compare=False)

    def once(self, name: str, alphas: Array, work: Callable[[], T]) -> T:
        if self.memo is None:
            return work()
        key = name, self.power, alphas.tobytes()
        return self.memo[key] if key in self.memo else self.memo.setdefault(key, work())

    def left(self, alphas: Array) -> Array:
        """1 − h: the share of each rotated target that stays in the residual."""
        return self.once("left", alphas, lambda: alphas[:, None] / (self.k**self.power + alphas[:, None]))

    def filter(self, alphas: Array) -> Array:
        """l, such that the coefficients are c = l·u."""
        return self.once(
            "filter", alphas, lambda: self.k ** (self.power - 1) / (self.k**self.power + alphas[:, None])
        )

    def total(self, weights: Array) -> Array:
        """Σ weight·u², for each row of weights."""
        return np.einsum("ij,j->i", weights, self.u**2)

    def rss(self, alphas: Array) -> Array:
        return self.total(self.once("left²", alphas, lambda: np.square(self.left(alphas)))) + self.rest

    def objective(self, alphas: Array) -> Array:
        """The residual sum of squares and the penalty, at their optimum."""
        return self.total(self.left(alphas)) + self.rest

    def freedom(self, alphas: Array) -> Array:
        """The residual degrees of freedom, n − tr H."""
        return self.once("freedom", alphas, lambda: self.left(alphas).sum(axis=1)) + (self.n - len(self.k))


class Solution(Protocol):
    """The fit at one penalty. It is f(x) = basis(x)·coef + intercept."""

    @property
    def coef(self) -> Array: ...
    @property
    def intercept(self) -> float: ...
    @property
    def objective(self) -> float: ...
    @property
    def count(self) -> int: ...
    @property
    def dimension(self) -> float:
        """tr H, the intercept included."""

    def leverage(self, X: Array) -> Array:
        """h(x): moving f(x) by t raises the objective by t²/h(x) at least."""

    def covariance(self, X: Array) -> Callable[[slice], Array]:
        """Give bands of rows of the matrix h(x, x′) among X, whose diagonal is the leverage."""

    def direction(self, X: Array, a: Array) -> tuple[Array, Array, float]:
        """Σ aᵢ·h(xᵢ, ·) as coefficients, the coefficients of new centres at X, and an intercept."""

    def without_each(self, rows: Rows, index: Array) -> tuple[Array, Array]:
        """Residuals and leverages of the training rows `index`, each under the fit that lacks it."""

    def without_all(self, rows: Rows, index: Array) -> tuple[Array, Array]:
        """The same under the one fit that lacks them all."""

    def excess(self, draws: int) -> tuple[Array, float]:
        """Draws of vᵀHv, v being the leave-one-out residuals times standard normals.

        Also gives the number of rows that in effect carry it.
        """


class Factor(Protocol):
    """One factorisation, which serves every penalty."""

    @property
    def spectrum(self) -> Spectrum: ...
    @property
    def floor(self) -> float:
        """The least penalty that rounding error does not swamp."""

    def loo(self, alphas: Array) -> Array:
        """The mean squared leave-one-out residual at each penalty."""

    def predict(self, X: Array, alphas: Array) -> Array:
        """Predictions at each penalty, (m, a)."""

    def solve(self, alpha: float) -> Solution: ...


def effective_rows(shares: Array) -> float:
    """(Σs)²/Σs²: n when the shares are equal, and 1 when one row has them all."""
    top = shares.max()
    return float((shares / top).sum() ** 2 / np.square(shares / top).sum()) if top > 0 else float(len(shares))
