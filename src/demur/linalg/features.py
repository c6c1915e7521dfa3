"""Ridge on finitely many features, from a summary: the columns of X, or a Nyström basis."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from demur._base import Array
from demur._base.resources import blocks, threaded
from demur.data.rows import Rows
from demur.kernels.kernel import Basis
from demur.linalg.spectrum import EPS, Spectrum, effective_rows
from demur.linalg.summary import Moments, Triangle


@dataclass(frozen=True)
class LinearMap:
    """Maps x to its coordinates p along the principal axes of the training rows.

    The axes are orthonormal for x / `scale`. `slack` is how far off their span rounding alone can put a row.
    """

    mean: Array
    axes: Array
    scale: Array
    slack: float

    def __call__(self, X: Array) -> Array:
        return (X - self.mean) @ self.axes

    def outside(self, X: Array, p: Array) -> Array:
        """The squared length of the part of x that the axes do not span."""
        if self.axes.shape[0] == self.axes.shape[1]:
            return np.zeros(len(X))
        z = (X - self.mean) / self.scale
        length = np.square(z - p @ (self.axes.T * self.scale)).sum(axis=1)
        return np.where(length > self.slack**2 * (1 + np.square(z).sum(axis=1)), length, 0.0)

    def inner(self, X: Array, p: Array, some: slice) -> Array:
        """The whole inner products of the centred rows `some` of X with all of them."""
        z = (X - self.mean) / self.scale
        return z[some] @ z.T

    def expand(self, x: Array, p: Array) -> tuple[Array, float]:
        """The part of x outside the span, as coefficients and as the weight of a new centre."""
        return (x - self.mean) / self.scale**2 - self.axes @ p, 0.0


@dataclass(frozen=True)
class NystromMap:
    """The same for a kernel, whose values at the centres are the features.

    `whole` says that the class is the kernel's whole space, of which the centres span only a part.
    """

    basis: Basis
    mean: Array
    axes: Array
    whole: bool

    def __call__(self, X: Array) -> Array:
        features = self.basis(X)
        features -= self.mean
        return features @ self.axes

    @cached_property
    def _origin(self) -> Array:
        return self.mean @ self.axes

    def outside(self, X: Array, p: Array) -> Array:
        if not self.whole:
            return np.zeros(len(X))
        return np.maximum(self.basis.kernel.diagonal(X) - np.square(p + self._origin).sum(axis=1), 0)

    def inner(self, X: Array, p: Array, some: slice) -> Array:
        offsets = p @ self._origin + self._origin @ self._origin / 2
        return self.basis.kernel(X[some], X) - offsets - offsets[some, None]

    def expand(self, x: Array, p: Array) -> tuple[Array, float]:
        return -self.axes @ (p + self._origin), 1.0


@dataclass(frozen=True)
class FeatureFactor:
    """A `Factor`. `sample` is a bounded sample of the rows, for what needs residuals one by one."""

    map: LinearMap | NystromMap
    spectrum: Spectrum
    mean: float
    base: float
    count: int
    floor: float
    sample: Rows

    def weights(self, alphas: Array) -> Array:
        """The coefficients along the axes, (a, r)."""
        k = self.spectrum.k
        return np.sqrt(k) * self.spectrum.u / (k + alphas[:, None])

    def residuals(self, rows: Rows, p: Array, alphas: Array) -> tuple[Array, Array]:
        """Leave-one-out residuals of training rows, and their diagonal of H: both (n, a). Overwrites p."""
        residuals = (rows.y - self.mean)[:, None] - p @ self.weights(alphas).T
        hat = np.square(p, out=p) @ (1 / (self.spectrum.k[:, None] + alphas))
        hat = (hat + self.base) * rows.w[:, None]
        # A row that alone fixes a coefficient has a residual of 0/0. The mean is what is left to predict it.
        alone = hat > 1 - 1e-10
        return np.where(alone, (rows.y - self.mean)[:, None], residuals / np.where(alone, 1, 1 - hat)), hat

    def loo(self, alphas: Array) -> Array:
        def total(rows: Rows) -> Array:
            return rows.w @ np.square(self.residuals(rows, self.map(rows.X), alphas)[0])

        return self.sample.reduce(total, len(self.map.mean) + len(alphas)) / len(self.sample)

    def merged(self) -> "FeatureFactor":
        """The same fits with copies of a row as one row. The sample must hold every row."""
        first, weights = self.sample.originals()
        spectrum = replace(self.spectrum, n=len(first) - self.spectrum.centered)
        return replace(
            self, spectrum=spectrum, count=len(first), sample=replace(self.sample[first], w=weights)
        )

    def predict(self, X: Array, alphas: Array) -> Array:
        return self.map(X) @ self.weights(alphas).T + self.mean

    def solve(self, alpha: float) -> "FeatureSolution":
        alphas = np.array([max(alpha, self.floor)])
        coef = self.map.axes @ self.weights(alphas)[0]
        return FeatureSolution(self, float(alphas[0]), coef, float(self.mean - self.map.mean @ coef))


def linear_factor(
    summary: Triangle, sample: Rows, *, fit_intercept: bool, standardize: bool, penalised: bool
) -> FeatureFactor:
    """Factor by the singular values of R, and judge its rank with the columns at equal length."""
    root, width = summary.about(fit_intercept), len(summary.mean) - 1
    R, z = root[:, :-1], root[:, -1]
    deviation = linalg.norm(summary.root[:, :-1], axis=0) / np.sqrt(summary.weight)
    offset = np.abs(summary.mean[:-1])
    flat = deviation <= 4 * EPS * offset
    scale = np.where(flat, np.where(offset > 0, offset, 1.0), deviation)
    U, s, Vt = linalg.svd(R / scale, full_matrices=False, lapack_driver="gesvd")

    # A direction is dropped only if the rounding of X itself could have made it.
    rounding = EPS * (max(width, 16) * s[0] + 4 * np.sqrt(summary.weight) * (np.abs(Vt) @ (offset / scale)))
    keep = (s > rounding) & (np.arange(len(s)) < summary.count - fit_intercept)
    U, s, Vt = U[:, keep], s[keep], Vt[keep]
    slack = 1e3 * EPS * (1 + (offset / scale).max()) + (1e2 * EPS * s[0] / s[-1] if len(s) else 0.0)
    if not standardize and len(s) and (penalised or len(s) < width):
        turn, s, Vt = linalg.svd(s[:, None] * Vt * scale, full_matrices=False, lapack_driver="gesvd")
        U, scale = U @ turn, np.ones(width)
    u = U.T @ z
    spectrum = Spectrum(
        s**2, u, float(np.square(z - U @ u).sum()), summary.count - fit_intercept, fit_intercept
    )
    mean = summary.mean * fit_intercept
    axes = LinearMap(mean[:-1], Vt.T / scale[:, None], scale, float(min(slack, 1e-6)))
    base = fit_intercept / summary.weight
    return FeatureFactor(axes, spectrum, float(mean[-1]), base, summary.count, 0.0, sample)


def nystrom_factor(
    summary: Moments, basis: Basis, sample: Rows, *, fit_intercept: bool, power: int
) -> FeatureFactor:
    """Factor by the eigenvalues of the features' scatter, relative to the penalty's matrix."""
    scatter = summary.about(fit_intercept)
    metric = basis(basis.centers) if power == 1 else None
    k, axes = linalg.eigh(
        scatter[:-1, :-1], metric, check_finite=False, driver="gvd" if power == 1 else "evd"
    )
    noise = max(-k[0], EPS * k[-1], np.finfo(float).tiny)
    cross = scatter[-1, :-1] @ axes
    u = np.where(k > 4 * noise, cross / np.sqrt(np.maximum(k, noise)), 0.0)
    k = np.maximum(k, noise)
    n = summary.count - fit_intercept
    spectrum = Spectrum(k, u, max(float(scatter[-1, -1] - u @ u), 0.0), n, fit_intercept)
    mean = summary.mean * fit_intercept
    features = NystromMap(basis, mean[:-1], axes, power == 1)
    base = fit_intercept / summary.weight
    return FeatureFactor(features, spectrum, float(mean[-1]), base, summary.count, 16 * noise, sample)


@dataclass(frozen=True)
class FeatureSolution:
    """A `Solution`."""

    factor: FeatureFactor
    alpha: float
    coef: Array
    intercept: float

    @property
    def count(self) -> int:
        return self.factor.count

    @property
    def objective(self) -> float:
        return float(self.factor.spectrum.objective(np.array([self.alpha]))[0])

    @property
    def dimension(self) -> float:
        return float(self.count - self.factor.spectrum.freedom(np.array([self.alpha]))[0])

    @property
    def _gain(self) -> Array:
        return 1 / (self.factor.spectrum.k + self.alpha)

    def leverage(self, X: Array) -> Array:
        def part(block: slice) -> Array:
            p = self.factor.map(X[block])
            return self._outside(X[block], p) + np.square(p, out=p) @ self._gain

        return np.concatenate(threaded(part, self._blocks(len(X)))) + self.factor.base

    def _outside(self, X: Array, p: Array) -> Array:
        """The leverage of what the axes do not span."""
        outside = self.factor.map.outside(X, p)
        return outside / self.alpha if self.alpha else np.where(outside > 0, np.inf, 0.0)

    def _blocks(self, rows: int) -> list[slice]:
        return blocks(rows, len(self.coef), max(2**20, 8 * len(self.coef) * 512))

    def _limit(self) -> "FeatureSolution":
        """Unseen directions have infinite leverage with no penalty. A vanishing one gives their limit."""
        return self if self.alpha else replace(self, alpha=1e-9 * self.factor.spectrum.k.min(initial=1.0))

    def covariance(self, X: Array) -> Callable[[slice], Array]:
        features = self.factor.map
        p = features(X)
        outside, alpha = features.outside(X, p), self._limit().alpha

        def band(some: slice) -> Array:
            values = (p[some] * self._gain) @ p.T + self.factor.base
            if (beyond := outside[some] > 0).any():
                values[beyond] += (features.inner(X, p, some) - p[some] @ p.T)[beyond] / alpha
            return values

        return band

    def direction(self, x: Array) -> tuple[Array, float, float]:
        features = self.factor.map
        p = features(x[None])
        coef, new = features.axes @ (p[0] * self._gain), 0.0
        center = features.mean @ coef
        if features.outside(x[None], p)[0]:
            extra, new = features.expand(x, p[0])
            alpha = self._limit().alpha
            coef, new = coef + extra / alpha, new / alpha
            # A new centre's part has mean zero over the rows, as far as the basis can tell.
            center = center if new else features.mean @ coef
        return coef, new, float(self.factor.base - center)

    def without_each(self, rows: Rows, index: Array) -> tuple[Array, Array]:
        def part(block: slice) -> Array:
            some = rows[index[block]]
            p = self.factor.map(some.X)
            outside = self._outside(some.X, p)
            residuals, hat = (v[:, 0] for v in self.factor.residuals(some, p, np.array([self.alpha])))
            return np.c_[residuals, hat / np.maximum(1 - hat, EPS) / some.w + outside]

        residuals, leverage = np.concatenate(threaded(part, self._blocks(len(index)))).T
        return residuals, leverage

    def without_all(self, rows: Rows, index: Array) -> tuple[Array, Array]:
        some = rows[index]
        p, root = self.factor.map(some.X), np.sqrt(some.w)
        residuals = some.y - self.factor.mean - p @ self.factor.weights(np.array([self.alpha]))[0]
        hat = ((p * self._gain) @ p.T + self.factor.base) * np.outer(root, root)
        left, V = np.linalg.eigh(np.eye(len(p)) - hat)
        # As in `residuals`: where the group alone fixes a coefficient, only the mean is left to predict.
        alone, left = left < 1e-10, np.maximum(left, EPS)
        moved = np.where(alone, root * (some.y - self.factor.mean) @ V, root * residuals @ V / left)
        leverage = np.maximum(np.square(V) @ (1 / left) - 1, 0) / some.w + self._outside(some.X, p)
        return V @ moved / root, leverage

    def excess(self, draws: int) -> tuple[Array, float]:
        values, effective = self._excess_weights
        return np.random.default_rng(0).chisquare(1, (draws, len(values))) @ values, effective

    @cached_property
    def _excess_weights(self) -> tuple[Array, float]:
        """vᵀHv is a weighted sum of squared normals. Give the weights, and the rows that carry them."""
        sample = self.factor.sample
        residuals, leverage = self.without_each(sample, np.arange(len(sample)))
        hat = 1 - 1 / (1 + sample.w * leverage)

        def scatter(rows: Rows) -> Array:
            p = self.factor.map(rows.X) * np.sqrt(self._gain)
            p = np.column_stack([p, np.full(len(p), np.sqrt(self.factor.base))]) * (rows.w * rows.y)[:, None]
            return p.T @ p

        total = replace(sample, y=residuals).reduce(scatter, len(self.coef)) * (self.count / len(sample))
        return np.maximum(linalg.eigvalsh(total), 0), effective_rows(sample.w * residuals**2 * hat)
