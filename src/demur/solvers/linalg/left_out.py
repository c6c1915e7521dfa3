"""Held-out predictions for some of the rows, from a Cholesky factor that ends with them."""

import numpy as np
from scipy.linalg import lapack

from demur._utils import Array
from demur.solvers.linalg.exact import ExactProblem, cholesky
from demur.solvers.linalg.unlocked import invert


def left_out(problem: ExactProblem, alpha: float, groups: Array, wanted: Array) -> Array:
    """Predict the rows `wanted`, which are whole groups, each without its group.

    That needs only their block of (K̃ + αI)⁻¹, which is the inverse of the factor's last block.
    """
    first = len(groups) - len(wanted)
    problem = problem.part(np.r_[np.delete(np.arange(len(groups)), wanted), wanted])
    K, _, trace = problem.matrix()
    lower = cholesky(K, max(alpha, problem.floor(trace)), 1)
    dual, along = lapack.dpotrs(lower, np.c_[problem.target, problem.axis], lower=1)[0].T
    inverse = invert(lower[first:, first:])
    # The intercept's direction is an eigenvector, and is taken out.
    axis, dual = problem.axis[first:] * np.sqrt(problem.axis @ along), dual[first:]
    residuals, codes = dual / np.maximum(inverse.diagonal() - axis**2, 1e-300), groups[wanted]
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    for end, size in zip(np.cumsum(sizes)[sizes > 1], sizes[sizes > 1], strict=True):
        members = order[end - size : end]
        block = inverse[np.maximum.outer(members, members), np.minimum.outer(members, members)]
        residuals[members] = np.linalg.solve(block - np.outer(axis[members], axis[members]), dual[members])
    return np.asarray(problem.rows.y[first:] - residuals / problem.root[first:])
