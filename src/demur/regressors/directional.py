"""A second kernel model for the blend: learned directions, and a warped target where it is skewed."""

from dataclasses import dataclass

import numpy as np

from demur._base import Array
from demur.data.folds import folds, others
from demur.data.rows import Rows, two_valued
from demur.kernels.directions import FAMILY, gradient_metric, projection
from demur.kernels.kernel import Basis
from demur.regressors.kernel_ridge import KernelRidge
from demur.regressors.warp import Warp

_EXACT_ROWS = 4000
_CENTERS = 2000
_WIDEST = 1000  # a metric has d² entries; beyond this many columns the axes are left as they are


@dataclass(frozen=True)
class DirectionalKernel:
    """target⁻¹(Σ cⱼ k(x·turn, zⱼ) + b), held within `limits` on the warped scale."""

    turn: Array
    basis: Basis
    coef: Array
    intercept: float
    target: Warp
    limits: tuple[float, float]

    def predict(self, X: Array) -> Array:
        warped = self.basis.combine(project(X, self.turn), self.coef) + self.intercept
        return self.target.inverse(np.clip(warped, *self.limits))


def project(X: Array, turn: Array) -> Array:
    """X·turn, where a vector stands for a diagonal matrix."""
    # einsum sums each row alike whatever the batch; a BLAS product does not.
    return np.einsum("ij,jk->ik", X, turn) if turn.ndim == 2 else X * turn


def _frame(rows: Rows) -> Array:
    """Where the search for directions starts: columns of like size, most of their correlation removed."""
    n, d = rows.X.shape
    graded = ~two_valued(rows.X)
    mean, deviation = rows.scaling()
    unit = np.where(graded, deviation, 1.0)
    if d > _WIDEST:
        return 1 / unit
    Z, whitening = ((rows.X - mean) / unit)[:, graded], np.eye(d)
    values, vectors = np.linalg.eigh(Z.T @ Z / n)
    whitening[np.ix_(graded, graded)] = (vectors / (values + 0.01 + graded.sum() / n) ** 0.4) @ vectors.T
    return whitening / unit[:, None]


def fit_directional(rows: Rows, groups: Array, seed: int) -> tuple[DirectionalKernel, Array]:
    """Fit, and predict each row with its group left out of the directions and of the solve."""
    n, d = rows.X.shape
    target = Warp.over(rows.y[:, None])
    frame = _frame(rows.sample(20_000, seed))
    scaled = Rows(project(rows.X, frame), target(rows.y), rows.w)

    def turned(metric: Array | None) -> tuple[Array, Rows]:
        turn = 0.5 / np.sqrt(d) * frame if metric is None else frame @ projection(metric, scaled.X)
        return turn, Rows(project(rows.X, turn), scaled.y, rows.w)

    def ridge(alpha: float | str) -> KernelRidge:
        centers = n if n <= _EXACT_ROWS else _CENTERS
        return KernelRidge(
            alpha, kernel=FAMILY, length_scale=1.0, standardize=False, n_centers=centers, random_state=seed
        )

    held = folds(groups, 4 if n <= 1000 else 3 if n <= _EXACT_ROWS else 2, seed)
    size = 1000 if n <= _EXACT_ROWS else 2500
    metrics = [gradient_metric(scaled[others(n, test)].sample(size, seed)) for test in held if d <= _WIDEST]
    turn, placed = turned(np.mean(metrics, axis=0) if metrics else None)
    model = ridge("auto")
    # Directions learned from a small share of many rows are too few numbers to flatter them.
    if not metrics or n > max(4 * size, 20 * d * d):
        held_out = model._fit_held_out(placed, groups)[:, 0]
    else:
        model._fit(placed)
        held_out = np.empty(n)
        for test, metric in zip(held, metrics, strict=True):
            other, placed = ridge(model.alpha_), turned(metric)[1]
            other._fit(placed)
            held_out[test] = other._left_out_signals(other._optimum, placed, groups, test)[:, 0]

    # sinh would turn a small overshoot into a wild one.
    margin = 0.5 if target.bent[0] else 1e6
    limits = (float(scaled.y.min() - margin), float(scaled.y.max() + margin))
    fitted = DirectionalKernel(turn, model._basis, model.dual_coef_, model.intercept_, target, limits)
    return fitted, target.inverse(np.clip(held_out, *limits))
