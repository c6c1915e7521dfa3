"""Folds for cross-validation."""

import numpy as np

from demur._base import Array


def folds(groups: int | Array, k: int, seed: int) -> list[Array]:
    """The test rows of up to `k` random folds, of a number of rows or of rows' dense group codes."""
    codes = groups if isinstance(groups, np.ndarray) else np.arange(groups)
    count = int(codes.max()) + 1
    if count < 2:
        raise ValueError(
            "Holding rows out needs two distinct rows or groups, and there is 1 sample. Add rows."
        )
    fold = np.random.default_rng(seed).permutation(count)[codes] % k
    return [np.flatnonzero(fold == i) for i in range(min(k, count))]


def others(rows: int, held: Array) -> Array:
    """The rows that are not in `held`."""
    return np.delete(np.arange(rows), held)
