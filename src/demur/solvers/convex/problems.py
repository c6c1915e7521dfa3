"""The Huber, Vapnik and sparse objectives, each posed as a `Quadratic`.

A problem holds what does not depend on the targets or the penalty, so paths and replicates share it.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from demur._utils import Array, DemurWarning
from demur.solvers.convex.quadratic import TIGHT, Quadratic, times


def scoring_tolerance(rows: int) -> float:
    """For fits that are only scored. On few rows a loose fit saves little, and its error sways the choice."""
    return TIGHT if rows <= 400 else 1e-2


@dataclass(frozen=True)
class Fit:
    """f = Σ coefᵢ k(·, xᵢ) + intercept. A constrained fit may have one more centre, at x."""

    coef: Array
    intercept: float
    objective: float
    alpha: float


@dataclass(frozen=True)
class Problem:
    """A Gram matrix (n, n), weights (n,), and the size of a typical residual, which sets the tolerance."""

    K: Array
    w: Array
    fit_intercept: bool
    noise: float

    def solve(self, y: Array, alpha: float, start: Fit | None = None, rtol: float = TIGHT) -> Fit:
        raise NotImplementedError

    def through(
        self, y: Array, fit: Fit, column: Array, diagonal: Callable[[], float]
    ) -> Callable[[float], Fit | None]:
        """Give value -> the best fit with f(x) = value, or None, from k(xᵢ, x) and a way to get k(x, x)."""
        raise NotImplementedError

    def loss(self, residuals: Array) -> Array:
        raise NotImplementedError

    def objective(self, y: Array, fit: Fit) -> float:
        raise NotImplementedError

    def dimension(self, fit: Fit) -> float:
        """Σ ∂f(xᵢ)/∂yᵢ, the fit's degrees of freedom."""
        raise NotImplementedError

    def path(self, y: Array, alphas: Array, rtol: float = TIGHT) -> list[Fit]:
        """The fits at ascending `alphas`, each started from the next larger one's."""

        def descend(fit: Fit | None = None) -> Iterator[Fit]:
            for alpha in alphas[::-1]:
                yield (fit := self.solve(y, float(alpha), fit, rtol))

        return list(descend())[::-1]

    def subset(self, index: Array) -> "Problem":
        return replace(self, K=self.K[index].take(index, axis=1), w=self.w[index])

    def _offset(self, y: Array) -> float:
        return float(np.median(y)) * self.fit_intercept


def _optimum(programme: Quadratic, start: Array, rtol: float) -> tuple[Array, float]:
    c, b, optimal = programme.solve(start, rtol)
    if not optimal:
        warnings.warn(
            "The solver stopped short of the optimum: alpha is most likely too small for this kernel. "
            "Raise alpha, shorten length_scale, or keep standardize=True.",
            DemurWarning,
            stacklevel=2,
        )
    return c, b


@dataclass(frozen=True)
class _Dual(Problem):
    """Σ w·loss(r) + α cᵀKc, whose dual has c for its variable and the intercept for its multiplier."""

    width: Array

    def subset(self, index: Array) -> "_Dual":
        return replace(self, K=self.K[index].take(index, axis=1), w=self.w[index], width=self.width[index])

    def _terms(self, alpha: float) -> tuple[Array, Array, Array]:
        """d, e and u of the dual."""
        raise NotImplementedError

    def _programme(self, y: Array, alpha: float) -> Quadratic:
        d, e, u = self._terms(alpha)
        return Quadratic(self.K, d, y, e, u, np.full(len(y), float(self.fit_intercept)), self.noise)

    def _fit(self, programme: Quadratic, start: Array, alpha: float, offset: float, rtol: float) -> Fit:
        c, b = _optimum(programme, start, rtol)
        f = times(programme.K, c)
        loss = self.w @ self.loss((programme.q - f - b)[: len(self.w)])
        return Fit(c, b + offset, float(loss + alpha * (c @ f)), alpha)

    def solve(self, y: Array, alpha: float, start: Fit | None = None, rtol: float = TIGHT) -> Fit:
        offset = self._offset(y)
        programme, c = self._programme(y - offset, alpha), np.zeros(len(y))
        if start is not None:
            # The box scales as 1/α, so this keeps the same variables on it.
            bound = np.abs(start.coef) >= self._terms(start.alpha)[2]
            c = np.where(bound, np.sign(start.coef) * programme.u, start.coef * (start.alpha / alpha))
        return self._fit(programme, c, alpha, offset, rtol)

    def through(
        self, y: Array, fit: Fit, column: Array, diagonal: Callable[[], float]
    ) -> Callable[[float], Fit | None]:
        offset, corner, start = self._offset(y), diagonal(), np.append(fit.coef, 0.0)
        if corner <= 0 and not self.fit_intercept:
            return lambda value: fit if value == 0 else None
        K = np.block([[self.K, column[:, None]], [column, corner]])
        d, e, u = map(np.append, self._terms(fit.alpha), (0.0, 0.0, np.inf))
        a = np.full(len(K), float(self.fit_intercept))

        def at(value: float) -> Fit:
            programme = Quadratic(K, d, np.append(y, value) - offset, e, u, a, self.noise)
            return self._fit(programme, start, fit.alpha, offset, TIGHT)

        return at

    def objective(self, y: Array, fit: Fit) -> float:
        f = times(self.K, fit.coef)
        return float(self.w @ self.loss(y - f - fit.intercept) + fit.alpha * (fit.coef @ f))


class Huber(_Dual):
    """loss = r² up to the row's `width` t, and 2t|r| − t² beyond. A row with t = 0 has no say."""

    def loss(self, residuals: Array) -> Array:
        inner = np.minimum(np.abs(residuals), self.width)
        return inner * (2 * np.abs(residuals) - inner)

    def _terms(self, alpha: float) -> tuple[Array, Array, Array]:
        return alpha / self.w, np.zeros(len(self.w)), self.w * self.width / alpha

    def slopes(self, fit: Fit) -> tuple[Array, Array]:
        """∂cᵢ/∂yᵢ as it is when row i is in the quadratic zone, and whether each row is there.

        Within the zone that is the diagonal of M = (K + αW⁻¹)⁻¹, less (M1)²/1ᵀM1 for an intercept.
        """
        programme = self._programme(fit.coef, fit.alpha)
        inside, slopes = np.abs(fit.coef) < programme.u, np.zeros(len(self.w))
        if not inside.any():
            return slopes + (not self.fit_intercept) / (self.K.diagonal() + programme.d), inside
        free = np.flatnonzero(inside)
        inverse = lapack.dtrtri(programme.factor(free), lower=1, overwrite_c=1)[0]
        ones = inverse.sum(axis=1)
        share = self.fit_intercept / (ones @ ones)
        slopes[free] = np.einsum("ij,ij->j", inverse, inverse) - share * np.einsum("i,ij", ones, inverse) ** 2
        if not inside.all():
            across = blas.dtrmm(1.0, inverse, self.K[~inside].take(free, axis=1).T, lower=1)
            unexplained = self.K.diagonal()[~inside] - np.einsum("ij,ij->j", across, across)
            unexplained += share * (1 - np.einsum("i,ij", ones, across)) ** 2
            slopes[~inside] = 1 / (np.maximum(unexplained, 0.0) + programme.d[~inside])
        return slopes, inside

    def dimension(self, fit: Fit) -> float:
        slopes, inside = self.slopes(fit)
        return float(inside @ (1 - fit.alpha * slopes / self.w))


class Vapnik(_Dual):
    """loss = max(|r| − `width`, 0)."""

    def loss(self, residuals: Array) -> Array:
        return np.maximum(np.abs(residuals) - self.width, 0.0)

    def _terms(self, alpha: float) -> tuple[Array, Array, Array]:
        return np.zeros(len(self.w)), self.width, self.w / (2 * alpha)

    def dimension(self, fit: Fit) -> float:
        return float(len(self._programme(fit.coef, fit.alpha).free(fit.coef)))


class Lasso(Problem):
    """Σ w·r² + α Σ|c|, with the intercept taken out by centring."""

    @cached_property
    def _share(self) -> Array:
        return self.w / self.w.sum() * self.fit_intercept

    @cached_property
    def _means(self) -> Array:
        return times(self.K, self._share)

    @cached_property
    def _gram(self) -> Array:
        design = (self.K - self._means) * np.sqrt(self.w)[:, None]
        upper = blas.dsyrk(1.0, design.T)
        return np.ascontiguousarray(upper + np.triu(upper, 1).T)

    def correlations(self, y: Array) -> Array:
        """q. Every coefficient is zero from α = 2·max|q| upwards."""
        # What centring leaves of a constant column is rounding error.
        varying = self._gram.diagonal() > self.w.sum() * (1e-13 * self._means) ** 2
        return times(self.K, self.w * (y - self._share @ y)) * varying

    def floor(self, error: float) -> float:
        """The least α that rounding leaves meaningful, given that α Σ|c| is about Σ w·error²."""
        return float(error * np.sqrt(4e-12 * self._gram.diagonal().max() * self.w.sum()))

    def loss(self, residuals: Array) -> Array:
        return np.square(residuals)

    def objective(self, y: Array, fit: Fit) -> float:
        residuals = y - fit.intercept - times(self.K, fit.coef)
        return float(self.w @ self.loss(residuals) + fit.alpha * np.abs(fit.coef).sum())

    def dimension(self, fit: Fit) -> float:
        return float(np.count_nonzero(fit.coef) + self.fit_intercept)

    def _coef(self, gram: Array, q: Array, a: Array, alpha: float, start: Array, rtol: float) -> Array:
        zeros = np.zeros(len(q))
        return _optimum(
            Quadratic(gram, zeros, q, zeros + alpha / 2, zeros + np.inf, a, alpha / 2), start, rtol
        )[0]

    def _fit(self, y: Array, c: Array, intercept: float, alpha: float) -> Fit:
        fit = Fit(c, float(intercept), 0.0, alpha)
        return replace(fit, objective=self.objective(y, fit))

    def solve(self, y: Array, alpha: float, start: Fit | None = None, rtol: float = TIGHT) -> Fit:
        zeros = np.zeros(len(y))
        c = self._coef(self._gram, self.correlations(y), zeros, alpha, start.coef if start else zeros, rtol)
        return self._fit(y, c, self._share @ y - self._means @ c, alpha)

    def through(
        self, y: Array, fit: Fit, column: Array, diagonal: Callable[[], float]
    ) -> Callable[[float], Fit | None]:
        q, alpha, total, apart = self.correlations(y), fit.alpha, self.w.sum(), column - self._means

        def by_equality(value: float) -> Fit | None:
            start, nearest = fit.coef.copy(), np.abs(column).argmax()
            if abs(column[nearest]) <= 1e-50 * np.abs(self.K.diagonal()).max():
                return fit if value == column @ fit.coef else None
            start[nearest] += (value - column @ start) / column[nearest]
            return self._fit(y, self._coef(self._gram, q, column, alpha, start, TIGHT), 0.0, alpha)

        if not self.fit_intercept:
            return by_equality
        # The constraint fixes the intercept, whose distance from its free value is one more squared term.
        gram = self._gram + total * np.outer(apart, apart)

        def by_intercept(value: float) -> Fit:
            pulled = q + total * (value - self._share @ y) * apart
            c = self._coef(gram, pulled, np.zeros(len(y)), alpha, fit.coef, TIGHT)
            return self._fit(y, c, value - column @ c, alpha)

        return by_intercept
