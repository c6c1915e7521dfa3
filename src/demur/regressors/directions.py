"""Learning the directions in which the target changes, from the gradients of a kernel fit.

Length scales stretch the axes only. The mean outer product of a fit's gradients also turns them, which
suits a target that depends on sums and differences of features. Each refit under it sharpens it.
"""

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from demur._utils import Array
from demur.solvers.kernels.blocks import with_slopes
from demur.solvers.linalg.exact import cholesky
from demur.solvers.linalg.tridiagonal import rotate
from demur.solvers.rows import Rows

FAMILY = "matern32"
_LENGTH = 2.0  # the length scale, in root mean square distances from the centre
_ROUNDS = 3
_SCREEN = 300  # rows that choose the penalty
_ALPHAS = np.logspace(-4, 0.5, 10)


def gradient_metric(rows: Rows) -> Array:
    """The mean of ∇f ∇fᵀ, (d, d) with trace 1, for rows whose columns are of like size."""
    d = rows.X.shape[1]
    X, metric = rows.X - rows.X.mean(axis=0), np.eye(d) / d
    y, root = rows.y - np.average(rows.y, weights=rows.w), np.sqrt(rows.w / rows.w.mean())
    if np.ptp(rows.y) == 0:
        return metric
    y = root * y / np.abs(y).max()
    few = np.random.default_rng(0).permutation(len(y))[:_SCREEN]
    for _ in range(_ROUNDS):
        turn = projection(metric, X)
        Z = X @ turn
        A, pull = with_slopes(FAMILY, Z, whole=True)
        if np.ptp(root):
            A *= np.outer(root, root)
        lower = cholesky(A, _penalty(A[np.ix_(few, few)], y[few]), 1)
        coef = root * lapack.dpotrs(lower, y, lower=1)[0]
        pulls = blas.dgemm(1.0, pull.T, np.c_[Z, np.ones(len(Z))] * coef[:, None])
        gradients = root[:, None] * (pulls[:, :-1] - pulls[:, -1:] * Z) @ turn.T
        if (size := np.square(gradients).sum()) < 1e-18:
            break
        metric = gradients.T @ gradients / size
    return metric


def projection(metric: Array, X: Array) -> Array:
    """A matrix P (d, d) such that a kernel of length scale 1 suits X·P, and PPᵀ ∝ metric^0.7.

    The power tempers directions that are large by chance, and the floor keeps every direction alive.
    """
    values, vectors = linalg.eigh(metric)
    turn = (vectors * (np.maximum(values, 0) + 1e-6) ** 0.35) @ vectors.T
    radius = np.sqrt((X @ turn).var(axis=0).sum())
    return turn / (_LENGTH * radius) if radius > 1e-12 else turn


def _penalty(K: Array, y: Array) -> float:
    """The α with the greatest evidence."""
    values, rotated, _ = rotate(K, y[:, None])
    total = np.maximum(values, 0) + _ALPHAS[:, None]
    fit = np.maximum((np.square(rotated.T) / total).sum(axis=1), 1e-300)
    return float(_ALPHAS[np.argmin(len(y) * np.log(fit) + np.log(total).sum(axis=1))])
