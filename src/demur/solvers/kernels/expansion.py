"""Kernel ridge on fewer centres than rows, which keeps nothing but the centres and their coefficients."""

from dataclasses import dataclass

import numpy as np
import scipy

from demur._utils import Array
from demur._utils.resources import blocks, threaded
from demur.solvers.kernels.kernel import STATIONARY, Basis, Kernel, lifted, nearest
from demur.solvers.linalg.exact import cholesky, require_exact
from demur.solvers.linalg.spectrum import EPS
from demur.solvers.rows import Rows
from demur.solvers.rows import folds as split

# The choice of Nyström centres.

MAX_CENTERS = 8_000


def choose_centers(kernel: Kernel, sample: Rows, count: int, seed: int) -> Basis:
    """Start from `count` random rows, and drop any centre that the others span to within rounding."""
    centers = sample.sample(count, seed).X
    if kernel.family in STATIONARY and isinstance(centers, np.ndarray) and len(sample) > count:
        centers = _settle(kernel, centers.copy(), sample.sample(8 * count, seed).X)
    K = kernel(centers, centers)
    _, order, rank, _ = scipy.linalg.lapack.dpstrf(K.T, tol=1e-7 * K.diagonal().max(), lower=1, overwrite_a=1)
    return Basis(kernel, centers[np.sort(order[: max(rank, 1)] - 1)])


def _settle(kernel: Kernel, centers: Array, X: Array) -> Array:
    """Three steps of k-means in the kernel's metric, which span a smooth function better than random rows."""
    # Rounding hides the last-digit differences that other units make, which would break ties.
    points = np.round(kernel.place(X), 6)

    for _ in range(3):
        owner, sums = nearest(points, lifted(np.round(kernel.place(centers), 6))), np.zeros_like(centers)
        np.add.at(sums, owner, X - centers[owner])
        centers += sums / np.maximum(np.bincount(owner, minlength=len(centers)), 1)[:, None]
    return centers


# Kernel ridge on fewer centres than rows, which keeps nothing but the centres and their coefficients.

_FOLDS = 4
_FEW_CENTERS = 1000  # up to here a fold costs little, so there are more, which judge the fit more fairly


@dataclass(frozen=True)
class Expansion:
    """Σ coefⱼ k(x, zⱼ) + intercept."""

    basis: Basis
    coef: Array
    intercept: float

    def predict(self, X: Array) -> Array:
        return self.basis.combine(X, self.coef) + self.intercept


def on_centers(
    kernel: Kernel, alpha: float, rows: Rows, groups: Array, seed: int, count: int
) -> tuple[Expansion, Array]:
    """Kernel ridge on at most `count` centres, and each row's prediction without its group."""
    require_exact(count := min(count, len(rows)), "Lower n_centers.", MAX_CENTERS, copies=2 * _FOLDS)
    held = split(groups, 3 * _FOLDS if count <= _FEW_CENTERS and count * len(rows) < 2**22 else _FOLDS, seed)
    basis = choose_centers(kernel, rows, count, seed)
    gram = basis(basis.centers)
    return fit_expansion(basis, rows, (alpha + _unspanned(basis, gram, rows.sample(200, seed))) * gram, held)


def _unspanned(basis: Basis, gram: Array, rows: Rows) -> float:
    """The prior variance that the centres cannot follow. To their model it is so much more noise."""
    lower = cholesky(gram.copy(), 1e-8, 1)
    spanned = np.square(
        scipy.linalg.solve_triangular(lower, basis(rows.X).T, lower=True, check_finite=False)
    ).sum(axis=0)
    return max(float(np.mean(rows.w * (basis.kernel.diagonal(rows.X) - spanned))), 0.0)


def fit_expansion(basis: Basis, rows: Rows, penalty: Array, folds: list[Array]) -> tuple[Expansion, Array]:
    """Minimise Σ wᵢ(yᵢ − f(xᵢ))² + cᵀ·penalty·c. Also predict each of the `folds` from the others' rows.

    The normal equations are sums over rows, so leaving a fold out is a subtraction.
    """
    count, level = len(basis), float(np.average(rows.y, weights=rows.w))
    typical = basis(rows.sample(200, 0).X).mean(axis=0)  # taken off the kernel's values, to spare digits

    def products(fold: Array) -> Array:
        total = np.zeros((count + 2, count + 2))
        for block in blocks(len(fold), count, 2**24):
            some = rows[fold[block]]
            terms = np.ones((len(some), count + 2))
            np.subtract(basis(some.X), typical, out=terms[:, :count])
            terms[:, -1] = some.y - level
            terms *= np.sqrt(some.w)[:, None]
            total += terms.T @ terms
        return total

    def solve(sums: Array) -> Expansion:
        right, sums[-1], sums[:, -1] = np.r_[sums[-1, :-1], 0.0], 0.0, 0.0
        solution = scipy.linalg.lapack.dpotrs(cholesky(sums, rounding, 1), right, lower=1)[0]
        return Expansion(basis, solution[:count], level + float(solution[count] - typical @ solution[:count]))

    by_fold = threaded(products, folds)
    whole, held_out = by_fold[0].copy(), np.empty(len(rows))
    for part in by_fold[1:]:
        whole += part
    whole[:count, :count] += penalty
    rounding = 8 * EPS * np.trace(whole[:-1, :-1])
    for fold, part in zip(folds, by_fold, strict=True):
        held_out[fold] = solve(np.subtract(whole, part, out=part)).predict(rows.X[fold])
    return solve(whole), held_out
