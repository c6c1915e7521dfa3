"""Ridge on finitely many features, from a summary: the columns of X, or a Nyström basis."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from demur._utils import Array
from demur._utils.resources import blocks, threaded
from demur.solvers.kernels.kernel import Basis
from demur.solvers.linalg.spectrum import EPS, Spectrum, effective_rows
from demur.solvers.rows import Rows

# Summaries of weighted rows [features, y] that merge with `+`, in any order.
#
# Each is centred on its own mean, and a merge adds the scatter between the two means, so a large offset costs
# no digits.


def _center(table: Array, w: Array) -> Array:
    """Centre the table and scale its rows by √w, in place. Return the mean."""
    first = table[0].copy()
    table -= first  # leaves a constant column exactly zero
    rest = w @ table / w.sum()
    table -= rest
    if (w != 1).any():
        table *= np.sqrt(w)[:, None]
    return first + rest


@dataclass(frozen=True)
class _Summary:
    count: int
    weight: float
    mean: Array

    def _pooled(self, other: "_Summary") -> tuple[int, float, Array, Array]:
        """The joint count, weight and mean, and a row that carries the scatter between the means."""
        weight, gap = self.weight + other.weight, other.mean - self.mean
        between = gap * np.sqrt(self.weight * other.weight / weight)
        return self.count + other.count, weight, self.mean + gap * (other.weight / weight), between


@dataclass(frozen=True)
class Moments(_Summary):
    """The scatter matrix itself: the fastest summary, for features that a penalty will tame."""

    scatter: Array

    @classmethod
    def of(cls, features: Array, y: Array, w: Array) -> "Moments":
        """Summarise a block, overwriting `features`."""
        target = y.reshape(len(y), -1).copy()
        mean = np.append(_center(features, w), _center(target, w))
        cross = target.T @ features
        scatter = np.block([[features.T @ features, cross.T], [cross, target.T @ target]])
        return cls(len(y), float(w.sum()), mean, scatter)

    def __add__(self, other: "Moments") -> "Moments":
        count, weight, mean, between = self._pooled(other)
        scatter = np.outer(between, between)
        scatter += self.scatter
        scatter += other.scatter
        return Moments(count, weight, mean, scatter)

    def about(self, centered: bool) -> Array:
        return self.scatter if centered else self.scatter + self.weight * np.outer(self.mean, self.mean)


@dataclass(frozen=True)
class Triangle(_Summary):
    """R with RᵀR the scatter matrix: it keeps the digits that squaring would lose."""

    root: Array

    @classmethod
    def of(cls, features: Array, y: Array, w: Array) -> "Triangle":
        table = np.column_stack([features, y])
        mean = _center(table, w)
        return cls(len(y), float(w.sum()), mean, _root(table))

    def __add__(self, other: "Triangle") -> "Triangle":
        count, weight, mean, between = self._pooled(other)
        return Triangle(count, weight, mean, _householder(np.vstack([self.root, other.root, between])))

    def about(self, centered: bool) -> Array:
        return self.root if centered else np.vstack([self.root, np.sqrt(self.weight) * self.mean])


def _root(table: Array) -> Array:
    """Use Cholesky where it provably keeps ten digits, being several times faster; else Householder."""
    rows, width = table.shape
    if rows > 16 * width:
        scatter = table.T @ table
        size = np.sqrt(scatter.diagonal())
        if size.all():
            values = linalg.eigvalsh(scatter / np.outer(size, size), check_finite=False)
            if values[0] > 1e-6 * values[-1]:
                return np.linalg.cholesky(scatter).T
    return _householder(table)


def _householder(table: Array) -> Array:
    return np.asarray(np.linalg.qr(table, "r"))


# Ridge on finitely many features, from a summary: the columns of X, or a Nyström basis.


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

    def expand(self, X: Array, p: Array, a: Array) -> tuple[Array, Array]:
        """The part of Σ aᵢxᵢ outside the span, as coefficients and as the weights of new centres."""
        return a @ (X - self.mean) / self.scale**2 - self.axes @ (a @ p), np.zeros(len(X))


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

    def expand(self, X: Array, p: Array, a: Array) -> tuple[Array, Array]:
        return -self.axes @ (a @ (p + self._origin)), a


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

    def merged(self, first: Array, weights: Array) -> "FeatureFactor":
        """The same fits with copies of a row as one row, as `Rows.originals` gives them for all the rows."""
        if len(first) == self.count:
            return self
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


def linear_factors(
    summary: Triangle, sample: Rows, *, fit_intercept: bool, standardize: bool, penalised: bool
) -> list[FeatureFactor]:
    """Factor by the singular values of R, and judge its rank with the columns at equal length."""
    root, width = summary.about(fit_intercept), sample.X.shape[1]
    R, z = root[:, :width], root[:, width:]
    deviation = linalg.norm(summary.root[:, :width], axis=0) / np.sqrt(summary.weight)
    offset = np.abs(summary.mean[:width])
    flat = deviation <= 4 * EPS * offset
    scale = np.where(flat, np.where(offset > 0, offset, 1.0), deviation)
    U, s, Vt = _svd(R / scale)

    # A direction is dropped only if the rounding of X itself could have made it.
    rounding = EPS * (max(width, 16) * s[0] + 4 * np.sqrt(summary.weight) * (np.abs(Vt) @ (offset / scale)))
    keep = (s > rounding) & (np.arange(len(s)) < summary.count - fit_intercept)
    U, s, Vt = U[:, keep], s[keep], Vt[keep]
    slack = 1e3 * EPS * (1 + (offset / scale).max()) + (1e2 * EPS * s[0] / s[-1] if len(s) else 0.0)
    if not standardize and len(s) and (penalised or len(s) < width):
        turn, s, Vt = _svd(s[:, None] * Vt * scale, graded=scale.max() > 1e3 * scale.min())
        U, scale = U @ turn, np.ones(width)
    u = U.T @ z
    axes = LinearMap(
        summary.mean[:width] * fit_intercept, Vt.T / scale[:, None], scale, float(min(slack, 1e-6))
    )
    return _for_each(axes, s**2, u.T, np.square(z - U @ u).sum(axis=0), 0.0, summary, sample, fit_intercept)


def _svd(matrix: Array, graded: bool = False) -> tuple[Array, Array, Array]:
    """By divide and conquer, which is many times faster than QR iteration on a wide table.

    Its errors are relative to the largest singular value. That loses nothing unless the columns are `graded`,
    of very unlike lengths: QR iteration then keeps the small values' digits. It also converges more surely.
    """
    if not graded:
        with suppress(linalg.LinAlgError):
            return linalg.svd(matrix, full_matrices=False, lapack_driver="gesdd")
    return linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")


def nystrom_factors(
    summary: Moments, basis: Basis, sample: Rows, *, fit_intercept: bool, power: int
) -> list[FeatureFactor]:
    """Factor by the eigenvalues of the features' scatter, relative to the penalty's matrix."""
    scatter, m = summary.about(fit_intercept), len(basis)
    metric = basis(basis.centers) if power == 1 else None
    k, axes = linalg.eigh(scatter[:m, :m], metric, check_finite=False, driver="gvd" if power == 1 else "evd")
    noise = max(-k[0], EPS * k[-1], np.finfo(float).tiny)
    u = np.where(k > 4 * noise, scatter[m:, :m] @ axes / np.sqrt(np.maximum(k, noise)), 0.0)
    rest = np.maximum(scatter.diagonal()[m:] - np.square(u).sum(axis=1), 0.0)
    features = NystromMap(basis, summary.mean[:m] * fit_intercept, axes, power == 1)
    return _for_each(features, np.maximum(k, noise), u, rest, 16 * noise, summary, sample, fit_intercept)


def _for_each(
    features: LinearMap | NystromMap,
    k: Array,
    u: Array,
    rest: Array,
    floor: float,
    summary: Triangle | Moments,
    sample: Rows,
    centered: bool,
) -> list[FeatureFactor]:
    """A factor for each target, from its row of `u`."""
    count, base, means = summary.count, centered / summary.weight, summary.mean[-len(u) :] * centered
    spectra = (
        Spectrum(k, rotated, left, count - centered, centered)
        for rotated, left in zip(np.array(u, order="C"), rest.tolist(), strict=True)
    )
    targets = zip(spectra, means.tolist(), [sample] if sample.y.ndim == 1 else sample.each(), strict=True)
    return [
        FeatureFactor(features, spectrum, mean, base, count, floor, rows) for spectrum, mean, rows in targets
    ]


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

    def direction(self, X: Array, a: Array) -> tuple[Array, Array, float]:
        features = self.factor.map
        p = features(X)
        coef, new = features.axes @ (a @ p * self._gain), np.zeros(len(X))
        center = features.mean @ coef
        if (beyond := a * (features.outside(X, p) > 0)).any():
            extra, new = features.expand(X, p, beyond / self._limit().alpha)
            coef = coef + extra
            # A new centre's part has mean zero over the rows, as far as the basis can tell.
            center = center if new.any() else features.mean @ coef
        return coef, new, float(a.sum() * self.factor.base - center)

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
