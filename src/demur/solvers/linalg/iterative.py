"""Ridge on a sparse matrix that is too wide to factorise."""

import warnings

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr

from demur._utils import Array, DemurWarning
from demur.solvers.rows import Rows

_STEPS = 5_000


def solve_sparse(
    rows: Rows, unit: Array, alpha: float, centered: bool, rough: bool = False
) -> tuple[Array, float, float]:
    """Minimise Σ w(y − xᵀβ − b)² + α‖unit·β‖² by LSQR, and return β, b and the minimum."""
    X, root, share = rows.X, np.sqrt(rows.w), centered * rows.w / rows.w.sum()
    mean, level = share @ X, float(share @ rows.y)
    A = LinearOperator(
        X.shape,
        matvec=lambda v: root * (X @ (v / unit) - mean @ (v / unit)),
        rmatvec=lambda u: (X.T @ (root * u) - mean * (root @ u)) / unit,
        dtype=float,
    )
    tolerance, steps = (1e-4, 200) if rough else (1e-11, _STEPS)
    result = lsqr(A, root * (rows.y - level), np.sqrt(alpha), tolerance, tolerance, 1e12, steps)
    if result[1] in (3, 6, 7) and not rough:
        message = f"Least squares stopped short of the optimum after {result[2]:,} steps. Raise alpha."
        warnings.warn(message, DemurWarning, stacklevel=2)
    return result[0] / unit, level - float(mean @ (result[0] / unit)), float(result[4] ** 2)
