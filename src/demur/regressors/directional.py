"""A second kernel model for the blend: learned directions, and a warped target where it is skewed."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from demur._utils import Array
from demur._utils.resources import blocks, threaded
from demur.regressors.directions import FAMILY, gradient_metric, projection
from demur.regressors.kernel_ridge import KernelRidge
from demur.regressors.warp import Warp
from demur.solvers.folds import folds, others
from demur.solvers.kernels.kernel import Basis, Kernel
from demur.solvers.linalg.exact import ExactProblem
from demur.solvers.linalg.left_out import left_out
from demur.solvers.rows import Rows, two_valued

_EXACT_ROWS = 4000
_CENTERS = 2000
_SMALL = 4096  # entries of a matrix of directions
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
        return self.finished(self.basis.combine(self.placed(X), self.coef))

    def placed(self, X: Array) -> Array:
        return project(X, self.directions)

    def finished(self, sums: Array) -> Array:
        return self.target.inverse(
            np.minimum(np.maximum(sums + self.intercept, self.limits[0]), self.limits[1])
        )


def project(X: Array, directions: Array) -> Array:
    """X·directions, where a vector stands for a diagonal matrix."""
    if directions.ndim == 1:
        return X * directions
    # These sum each row alike whatever the batch, which BLAS does not. The second skips a wide table's zeros.
    if directions.size <= _SMALL:
        return np.einsum("ij,kj->ik", np.ascontiguousarray(X), np.ascontiguousarray(directions.T))
    parts = blocks(len(X), directions.size, 2**27) or [slice(0)]
    return np.vstack(threaded(lambda some: sparse.csr_array(X[some]) @ directions, parts))


def shortened(X: Array) -> Array:
    """Wide centres in single precision, and very wide ones in half, to take less room in a file."""
    if X.shape[1] > _WIDEST and np.abs(X).max() < 6e4:
        return X.astype(np.float16).astype(float)
    return X.astype(np.float32).astype(float) if X.shape[1] > 24 and X.size > 2**15 else X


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


def fit_directional(
    rows: Rows, groups: Array, seed: int, bits: Array | None = None, held_out: bool = True
) -> tuple[DirectionalKernel, Array]:
    """Fit and, if asked, predict each row with its group left out of the directions and of the solve.

    The `bits` of a fingerprint are left to the other kernel, if there are other columns.
    """
    if bits is not None and bits.any() and (~bits).sum() >= 5:
        fitted, predictions = fit_directional(
            Rows(rows.X[:, ~bits], rows.y, rows.w), groups, seed, None, held_out
        )
        directions = np.zeros((len(bits), (~bits).sum()))
        directions[~bits] = fitted.directions if fitted.directions.ndim == 2 else np.diag(fitted.directions)
        return replace(fitted, directions=directions), predictions
    n, d = rows.X.shape
    target = Warp.over(rows.y[:, None])
    start = _whitening(rows.sample(20_000, seed))
    scaled = Rows(project(rows.X, start), target(rows.y), rows.w)

    def projected(metric: Array | None) -> tuple[Array, Rows]:
        directions = 0.5 / np.sqrt(d) * start if metric is None else start @ projection(metric, scaled.X)
        return directions, Rows(shortened(project(rows.X, directions)), scaled.y, rows.w)

    def ridge(alpha: float | str) -> KernelRidge:
        centers = n if n <= _EXACT_ROWS else _CENTERS
        return KernelRidge(
            alpha, kernel=FAMILY, length_scale=1.0, standardize=False, n_centers=centers, random_state=seed
        )

    held = folds(groups, 4 if n <= 1000 else 3 if n < 1700 else 2, seed)
    size = 1000 if n <= _EXACT_ROWS else 2500
    metrics = [gradient_metric(scaled[others(n, test)].sample(size, seed)) for test in held if d <= _WIDEST]
    directions, placed = projected(np.mean(metrics, axis=0) if metrics else None)
    model = ridge("auto")
    if 1200 < n <= _EXACT_ROWS:
        # The penalty is a ratio of noise to signal, which half of these rows tell as well as all.
        pilot = ridge("auto").set_params(criterion="evidence")
        pilot.core.fit(placed.sample(max(1100, n // 2), seed))
        model = ridge(pilot.alpha_)
    # Directions that come from a small share of many rows leak too little to need learning again.
    if not held_out:
        model.core.fit(placed)
        predictions = np.zeros(0)
    elif not metrics or n > max(4 * size, 20 * d * d):
        predictions = model.core.fit_held_out(placed, groups)["prediction"]
    else:
        model.core.fit(placed)
        predictions = np.empty(n)
        for test, metric in zip(held, metrics, strict=True):
            other, placed = ridge(model.alpha_).core, projected(metric)[1]
            if n <= _EXACT_ROWS:
                problem = ExactProblem(Basis(Kernel(FAMILY, np.zeros(d), np.ones(d)), placed.X), placed, True)
                predictions[test] = left_out(problem, model.alpha_, groups, test)
                continue
            other.fit(placed)
            assert other.left_out is not None
            predictions[test] = other.left_out(placed, groups, test)["prediction"]

    # sinh would turn a small overshoot into a wild one.
    margin = 0.5 if target.bent[0] else 1e6
    limits = (float(scaled.y.min() - margin), float(scaled.y.max() + margin))
    basis = model.core.basis()
    assert basis is not None
    fitted = DirectionalKernel(directions, basis, model.dual_coef_, model.intercept_, target, limits)
    return fitted, target.inverse(np.clip(predictions, *limits))
