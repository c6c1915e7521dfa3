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
    """target⁻¹(Σ cⱼ k(x·directions, zⱼ) + b), held within `limits` on the warped scale."""

    directions: Array
    basis: Basis
    coef: Array
    intercept: float
    target: Warp
    limits: tuple[float, float]

    def predict(self, X: Array) -> Array:
        warped = self.basis.combine(project(X, self.directions), self.coef) + self.intercept
        return self.target.inverse(np.clip(warped, *self.limits))


def project(X: Array, directions: Array) -> Array:
    """X·directions, where a vector stands for a diagonal matrix."""
    # einsum sums each row alike whatever the batch; a BLAS product does not.
    return np.einsum("ij,jk->ik", X, directions) if directions.ndim == 2 else X * directions


def _whitening(rows: Rows) -> Array:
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
    start = _whitening(rows.sample(20_000, seed))
    scaled = Rows(project(rows.X, start), target(rows.y), rows.w)

    def projected(metric: Array | None) -> tuple[Array, Rows]:
        directions = 0.5 / np.sqrt(d) * start if metric is None else start @ projection(metric, scaled.X)
        return directions, Rows(project(rows.X, directions), scaled.y, rows.w)

    def ridge(alpha: float | str) -> KernelRidge:
        centers = n if n <= _EXACT_ROWS else _CENTERS
        return KernelRidge(
            alpha, kernel=FAMILY, length_scale=1.0, standardize=False, n_centers=centers, random_state=seed
        )

    held = folds(groups, 4 if n <= 1000 else 3 if n <= _EXACT_ROWS else 2, seed)
    size = 1000 if n <= _EXACT_ROWS else 2500
    metrics = [gradient_metric(scaled[others(n, test)].sample(size, seed)) for test in held if d <= _WIDEST]
    directions, placed = projected(np.mean(metrics, axis=0) if metrics else None)
    model = ridge("auto")
    # Directions that come from a small share of many rows leak too little to need learning again.
    if not metrics or n > max(4 * size, 20 * d * d):
        held_out = model.core.fit_held_out(placed, groups)["prediction"]
    else:
        model.core.fit(placed)
        held_out = np.empty(n)
        for test, metric in zip(held, metrics, strict=True):
            other, placed = ridge(model.alpha_).core, projected(metric)[1]
            other.fit(placed)
            assert other.left_out is not None
            held_out[test] = other.left_out(placed, groups, test)["prediction"]

    # sinh would directions a small overshoot into a wild one.
    margin = 0.5 if target.bent[0] else 1e6
    limits = (float(scaled.y.min() - margin), float(scaled.y.max() + margin))
    basis = model.core.basis()
    assert basis is not None
    fitted = DirectionalKernel(directions, basis, model.dual_coef_, model.intercept_, target, limits)
    return fitted, target.inverse(np.clip(held_out, *limits))
