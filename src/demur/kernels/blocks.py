"""Evaluation of a kernel block. Every stationary kernel value in demur comes from this file."""

import numpy as np
from numba import njit

from demur._base import Array
from demur._base.resources import blocks, on_one_core, threaded
from demur.kernels.formulas import profile, slope

_TILE_BYTES = 2**18  # a tile and its temporaries stay in the second-level cache
_SHARE_BYTES = 2**22  # less work than this is not worth a thread
_STEP = 64  # rows in each step of the staircase that covers a triangle


def evaluate(family: str | None, X: Array, Z: Array) -> Array:
    """Return the (len(X), len(Z)) kernel block, or the squared distances when `family` is None."""
    X, columns = np.ascontiguousarray(X), np.ascontiguousarray(Z.T)
    out = np.empty((len(X), len(Z)))

    def fill(share: slice) -> None:
        rows, values = X[share], out[share]
        for tile in blocks(len(rows), len(Z), _TILE_BYTES):
            _squared_distances(rows[tile], columns, values[tile])
            if family is not None:
                profile(family, values[tile])

    threaded(fill, blocks(len(X), len(Z), _SHARE_BYTES))
    return out


def with_slopes(family: str, X: Array) -> tuple[Array, Array]:
    """The kernel among the rows of X, and its `slope`. Only the upper triangles are sure to be filled."""
    X = np.ascontiguousarray(X)
    values, slopes = np.zeros((2, len(X), len(X)))

    def fill(share: slice) -> None:
        rows, right = X[share], slice(share.start, None)
        columns = np.ascontiguousarray(X[right].T)
        for tile in blocks(len(rows), columns.shape[1], _TILE_BYTES):
            squares = np.empty((len(rows[tile]), columns.shape[1]))
            _squared_distances(rows[tile], columns, squares)
            profile(family, k := squares.copy())
            values[share, right][tile], slopes[share, right][tile] = k, slope(family, squares, k)

    shares = blocks(len(X), 1, 8 * _STEP)
    if 4 * len(X) ** 2 < _SHARE_BYTES:
        on_one_core(threaded, fill, shares)
    else:
        threaded(fill, shares)
    return values, slopes


@njit(cache=True, nogil=True)
def _squared_distances(X: Array, columns: Array, out: Array) -> None:
    # Differences, not ‖x‖² + ‖z‖² − 2xᵀz: near points lose no digits, and no row depends on its batch.
    features, width = columns.shape
    whole = features - features % 4
    for i in range(len(X)):
        row = out[i]
        row[:] = 0.0
        for j in range(0, whole, 4):
            a, b, c, d = X[i, j], X[i, j + 1], X[i, j + 2], X[i, j + 3]
            p, q, r, s = columns[j], columns[j + 1], columns[j + 2], columns[j + 3]
            for m in range(width):
                row[m] += ((a - p[m]) ** 2 + (b - q[m]) ** 2) + ((c - r[m]) ** 2 + (d - s[m]) ** 2)
        for j in range(whole, features):
            a, p = X[i, j], columns[j]
            for m in range(width):
                row[m] += (a - p[m]) ** 2
