"""Folds for cross-validation."""

import numpy as np

from demur._utils import Array


def folds(groups: int | Array, k: int, seed: int) -> list[Array]:
    """The test rows of up to `k` random folds, of a number of rows or of rows' dense group codes."""
    from sklearn.model_selection import GroupKFold

    codes = groups if isinstance(groups, np.ndarray) else np.arange(groups)
    count = int(codes.max()) + 1
    if count < 2:
        raise ValueError(
            "Holding rows out needs two distinct rows or groups, and there is 1 sample. Add rows."
        )
    if k == 1:
        return [np.arange(len(codes))]
    splitter = GroupKFold(min(k, count), shuffle=True, random_state=seed % 2**32)
    return [test for _, test in splitter.split(codes, groups=codes)]


def others(rows: int, held: Array) -> Array:
    """The rows that are not in `held`."""
    return np.delete(np.arange(rows), held)
