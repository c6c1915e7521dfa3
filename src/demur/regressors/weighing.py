"""How much each part of the blend counts, from its held-out errors."""

import numpy as np
from scipy import optimize

from demur._utils import Array
from demur.solvers.rows import Rows
from demur.solvers.trees.forest import grow_forest


def emphasis_on(misses: Rows, groups: Array, seed: int) -> Array:
    """√weight over the size of error expected near each row: the rows that get answered are quiet."""
    expected = grow_forest(misses, groups, trees=60, min_leaf=10, feature_share=0.6, bag=0.5, seed=seed)[1]
    return np.sqrt(misses.w) / (expected + (0.3 * expected.mean() or 1.0))


def best_weights(errors: Array, scatter: Array) -> Array:
    """The w ≥ 0 with Σw = 1 that minimises ‖errors·w‖², less what `scatter` (n, parts) adds to it.

    The weights are shrunk towards equal by about one row's worth.
    """
    rows, parts = errors.shape
    scale = np.linalg.norm(errors, axis=0).min()
    if scale == 0:
        return np.eye(parts)[np.argmin(np.abs(errors).max(axis=0))]
    errors, scatter = errors / scale, scatter / scale
    values, vectors = np.linalg.eigh(errors.T @ errors - np.diag(np.square(scatter).sum(axis=0)))
    root = (vectors * np.sqrt(np.maximum(values, 0) + 1 / rows)).T
    # The last row only sets the length of the solution, whose direction is that of the constrained one.
    weights = optimize.nnls(np.vstack([root, np.ones(parts)]), np.r_[np.zeros(parts), 1.0])[0]
    return weights / weights.sum()
