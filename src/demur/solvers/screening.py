"""Finding the few columns of a very wide table that tell of a target."""

import numpy as np
import scipy

from demur._utils import Array
from demur._utils.resources import blocks, threaded
from demur.solvers.rows import Rows
from demur.solvers.trees.boosting import boost

WIDE = 500  # columns, past which they are screened
_BINS, _FALSE_SHARE = 8, 0.1
_MOST = 100  # columns. If more tell of the target, all are kept
_LEFT_OVER = 0.02  # the share of the squared error that the other columns may still explain


def telling(X: Array, *values: Array) -> Array:
    """Mark the columns along which any of these values changes by more than chance.

    Each column is cut into bins by rank, and the bins' mean normal scores get a chi-squared test.
    """
    scores = scipy.special.ndtri((scipy.stats.rankdata(values, axis=1) - 0.5) / len(X))
    scores -= scores.mean(axis=1, keepdims=True)
    scores /= np.maximum(scores.std(axis=1, keepdims=True), 1e-9)

    def p_values(some: slice) -> Array:
        ordered = np.sort(X[:, some].T).T
        edges = np.minimum(ordered[np.arange(1, _BINS) * len(X) // _BINS], np.nextafter(ordered[-1], -np.inf))
        bins = np.sum(X[:, some] > edges[:, None], axis=0, dtype=np.uint8)
        counts = np.array([(bins == place).sum(axis=0) for place in range(_BINS)])
        sums = np.array([scores @ (bins == place) for place in range(_BINS)])
        squares = (np.square(sums) / np.maximum(counts, 1)[:, None]).sum(axis=0)
        return scipy.special.chdtrc(np.maximum(np.count_nonzero(counts, axis=0) - 1, 1), squares)

    p = np.hstack(threaded(p_values, blocks(X.shape[1], len(X), 2**22)))
    return (scipy.stats.false_discovery_control(p, axis=1) <= _FALSE_SHARE).any(axis=0)


def screened(rows: Rows, groups: Array, line: Array, seed: int) -> Array | None:
    """The places of a few columns that hold all the signal, or None if it is spread over many.

    Trees are fitted to the columns found so far, and what they leave is searched again. A column that acts
    only with another shows in the size of that. The `line` has held-out predictions from all the columns,
    and must add next to nothing to the trees'.
    """
    kept, trees = np.zeros(rows.X.shape[1], dtype=bool), np.full(len(rows), rows.y.mean())
    for _ in range(3):
        found = telling(rows.X, rows.y - trees, np.abs(rows.y - trees))
        if not (found & ~kept).any():
            break
        if (kept := kept | found).sum() > _MOST:
            return None
        some = Rows(rows.X[:, kept], rows.y, rows.w)
        trees = boost(some, groups, folds=3, rounds=200, rate=0.12, depth=5, cuts=4, seed=seed)[1]

    def error(*predictions: Array) -> float:
        design = np.column_stack([np.ones(len(rows)), *predictions])
        return float(np.square(rows.y - design @ np.linalg.lstsq(design, rows.y)[0]).sum())

    enough = error(trees) < 0.9 * error() and error(trees, line) > (1 - _LEFT_OVER) * error(trees)
    return np.flatnonzero(kept) if enough else None
