"""Evaluation of a kernel block. Every stationary kernel value in demur comes from this file.

`columns` are the centres transposed, (d, m). A row's values do not depend on the rows that come with it,
but for rounding where there are over 48 features.
"""

import numpy as np

from demur._utils import Array
from demur._utils.compiled import compiled
from demur._utils.resources import blocks, on_one_core, threaded
from demur.solvers.kernels.formulas import ORDER, profile, profile_and_slope

_TILE = 2**15  # doubles of the centres that stay in the second-level cache while rows pass by
_SHARE_BYTES = 2**22  # less work than this is not worth a thread
BAND = 64  # rows that pass together
_WIDE = 48  # features


def transposed(Z: Array) -> Array:
    return np.array(Z.T, dtype=float, order="C")


def evaluate(family: str | None, X: Array, Z: Array) -> Array:
    """Return the (len(X), len(Z)) kernel block, or the squared distances when `family` is None."""
    X, columns, out = plain(X), transposed(Z), np.empty((len(X), len(Z)))
    threaded(lambda some: _fill(ORDER[family], X[some], columns, out[some]), shares(X, columns.shape[1]))
    return out


def weighted_sums(family: str, X: Array, columns: Array, coef: Array) -> Array:
    """Σ coefᵢ k(x, zᵢ) for each row, with no block held in memory."""
    X, out = plain(X), np.empty(len(X))
    threaded(
        lambda some: _sums(ORDER[family], X[some], columns, coef, out[some]), shares(X, columns.shape[1])
    )
    return out


def nearest(X: Array, columns: Array) -> Array:
    """The first of the nearest centres to each row."""
    X, out = plain(X), np.empty(len(X), dtype=np.int64)
    threaded(lambda some: _nearest(X[some], columns, out[some]), shares(X, columns.shape[1]))
    return out


def with_slopes(family: str, X: Array, whole: bool = False) -> tuple[Array, Array]:
    """The kernel among the rows of X, and −2 dk/ds. Unless `whole`, only the upper triangles are sure."""
    X, columns = plain(X), transposed(X)
    values, slopes = np.zeros((2, len(X), len(X)))

    def fill(some: slice) -> None:
        _fill_with_slopes(
            ORDER[family], X[some], columns, 0 if whole else some.start, values[some], slopes[some]
        )

    bands = blocks(len(X), 1, 8 * BAND)
    if 4 * len(X) ** 2 < _SHARE_BYTES:
        on_one_core(threaded, fill, bands)
    else:
        threaded(fill, bands)
    return values, slopes


def from_squares(family: str, squares: Array) -> Array:
    """Overwrite a block of squared distances with the kernel's values."""
    profile(ORDER[family], squares.reshape(-1))
    return squares


def plain(X: Array) -> Array:
    return np.require(X, float, ["C", "W"])  # any other kind of array would be compiled for anew


def shares(X: Array, centers: int) -> list[slice]:
    return blocks(len(X), centers, _SHARE_BYTES)


@compiled(fastmath={"contract"})
def _wide_distances(X: Array, columns: Array, out: Array) -> None:
    """By a matrix product, which is several times faster. Pairs that lose digits so are done again."""
    np.dot(X, columns, out)
    lengths = np.zeros(columns.shape[1])
    for j in range(len(columns)):
        for m in range(len(lengths)):
            lengths[m] += columns[j, m] ** 2
    for i in range(len(X)):
        own = 0.0
        for j in range(len(columns)):
            own += X[i, j] ** 2
        for m in range(len(lengths)):
            out[i, m] = own + lengths[m] - 2 * out[i, m]
            if not out[i, m] > 1e-3 * (own + lengths[m]):
                out[i, m] = 0.0
                for j in range(len(columns)):
                    out[i, m] += (X[i, j] - columns[j, m]) ** 2


@compiled(fastmath={"contract"})
def distances(X: Array, columns: Array, first: int, out: Array) -> None:
    # `first` is never a bare 0, for which this would be compiled again.
    # Differences, not ‖x‖² + ‖z‖² − 2xᵀz: near points lose no digits.
    features, width = columns.shape
    if features > _WIDE and len(X) > 4:
        return _wide_distances(X, columns, out)
    tile, point, zeros = max(_TILE // max(features, 1), 256), np.zeros(features + 4), np.zeros(width)
    for start in range(first, width, tile):
        # Unsigned places cannot be negative, so the loops over them need no test and are vectorised.
        low, high = np.uint64(start), np.uint64(min(start + tile, width))
        for i in range(len(X)):
            row = out[i]
            for j in range(features):
                point[j] = X[i, j]
            for j in range(0, max(features, 1), 4):  # zeros make up the last four
                a, b, c, d = point[j], point[j + 1], point[j + 2], point[j + 3]
                p = columns[j] if j < features else zeros
                q = columns[j + 1] if j + 1 < features else zeros
                r = columns[j + 2] if j + 2 < features else zeros
                s = columns[j + 3] if j + 3 < features else zeros
                if j:
                    for m in range(low, high):
                        row[m] = (
                            row[m] + (a - p[m]) ** 2 + (b - q[m]) ** 2 + (c - r[m]) ** 2 + (d - s[m]) ** 2
                        )
                else:
                    for m in range(low, high):
                        row[m] = (a - p[m]) ** 2 + (b - q[m]) ** 2 + (c - r[m]) ** 2 + (d - s[m]) ** 2


@compiled()
def _fill(order: int, X: Array, columns: Array, out: Array) -> None:
    for start in range(0, len(X), BAND):
        distances(X[start : start + BAND], columns, np.int64(0), out[start : start + BAND])
        for i in range(start, min(start + BAND, len(X))):
            profile(order, out[i])


@compiled()
def _fill_with_slopes(order: int, X: Array, columns: Array, first: int, values: Array, slopes: Array) -> None:
    distances(X, columns, first, values)
    for i in range(len(X)):
        profile_and_slope(order, values[i, first:], slopes[i, first:])


@compiled(fastmath={"reassoc", "contract"})
def dot(values: Array, coef: Array) -> float:
    total = 0.0
    for m in range(len(values)):
        total += values[m] * coef[m]
    return total


@compiled()
def _sums(order: int, X: Array, columns: Array, coef: Array, out: Array) -> None:
    band = np.empty((min(BAND, len(X)), columns.shape[1]))
    for start in range(0, len(X), BAND):
        rows = X[start : start + BAND]
        _fill(order, rows, columns, band[: len(rows)])
        for i in range(len(rows)):
            out[start + i] = dot(band[i], coef)


@compiled()
def _nearest(X: Array, columns: Array, out: Array) -> None:
    band = np.empty((min(BAND, len(X)), columns.shape[1]))
    for start in range(0, len(X), BAND):
        rows = X[start : start + BAND]
        distances(rows, columns, np.int64(0), band[: len(rows)])
        for i in range(len(rows)):
            # Squares are in the order of their bits, and the least of integers is the faster to find.
            bits, least, at = band[i].view(np.int64), np.iinfo(np.int64).max, 0
            for m in range(len(bits)):
                least = min(least, bits[m])
            while bits[at] != least:
                at += 1
            out[start + i] = at
