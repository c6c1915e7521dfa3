"""Extra columns for trees, which cut along axes and so miss what lies between correlated columns."""

import numpy as np
from scipy import linalg

from demur._utils import Array

_MOST = 16  # of each kind
_WIDEST = 1000


def contrasts(X: Array) -> Array:
    """A matrix (d, k) whose columns combine those of X (n, d). The target plays no part.

    They are the differences of the most correlated pairs, which are ratios if the columns are
    logarithms, and the whitened form of each column that the others largely explain.
    """
    n, d = X.shape
    used = [j for j in range(d) if len(np.unique(np.round(X[:2000, j], 9))) > 4][:_WIDEST]
    if len(used) < 2:
        return np.zeros((d, 0))
    deviation = X[:, used].std(axis=0)
    correlation = np.corrcoef(X[:, used], rowvar=False)
    axes = np.eye(len(used))

    first, second = np.triu_indices(len(used), 1)
    strength = np.abs(correlation[first, second])
    # The difference of two copies of a column would be nothing but rounding.
    pairs = _largest(np.where(strength < 1 - 1e-6, strength, 0), max(0.2, 4 / np.sqrt(n)), len(used))
    first, second = first[pairs], second[pairs]
    differences = [axes[:, first] - np.sign(correlation[first, second]) * axes[:, second]]

    if n >= 10 * len(used):
        values, vectors = linalg.eigh(correlation)
        whitening = (vectors / np.sqrt(values + 1e-3)) @ vectors.T
        inflation = np.square(whitening).sum(axis=0)  # 1 / (1 − R²) of a column on the others
        differences.append(whitening[:, _largest(inflation, 2.0, len(used))])

    matrix = np.zeros((d, sum(part.shape[1] for part in differences)))
    matrix[used] = np.hstack(differences) / deviation[:, None]
    return matrix


def _largest(values: Array, least: float, count: int) -> Array:
    values = values.astype(np.float32)  # so that rounding does not reorder equals
    return np.argsort(-values, kind="stable")[: min(count, _MOST, int((values > least).sum()))]
