"""Evaluation of a kernel block. Every stationary kernel value in demur comes from this file.

`columns` are the centres transposed, (d, m). A row's values do not depend on the rows that come with it,
but for rounding where there are over 48 features.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial import distance

from demur._utils import Array
from demur._utils.compiled import compiled, is_small, writable
from demur._utils.resources import blocks, cores, on_one_core, threaded
from demur.solvers.kernels.formulas import ORDER, profile, profile_and_slope

_TILE = 2**12  # doubles of the centres that stay in the first-level cache while rows pass by
_BAND_BYTES = 2**19  # of distances, which stay in the second-level cache from one step to the next
_SHARE_BYTES = 2**22  # less work than this is not worth a thread
_WIDE = 48  # features


def transposed(Z: Array) -> Array:
    return np.array(Z.T, dtype=float, order="C")


def by_bands(
    X: Array, columns: Array, use: Callable[[slice, Array], object], out: Array | None = None
) -> None:
    """Call `use` with each band of rows and its squared distances to the centres, which it may overwrite."""
    X, (features, centers) = plain(X), columns.shape
    step = max(_BAND_BYTES // (8 * max(centers, 1)), 4, 128 if features > _WIDE else 0)
    lengths = np.einsum("ij,ij->j", columns, columns) if features > _WIDE else None

    def work(share: slice) -> None:
        scratch = np.empty((min(step, share.stop - share.start), centers)) if out is None else out
        for start in range(share.start, share.stop, step):
            band = slice(start, min(start + step, share.stop))
            squares = scratch[: band.stop - start] if out is None else out[band]
            _fill_squares(X[band], columns, lengths, 0, squares)
            use(band, squares)

    large = 8 * len(X) * centers > _SHARE_BYTES
    threaded(
        work, blocks(len(X), centers, max(_SHARE_BYTES, 2 * len(X) * centers // cores() if large else 0))
    )


def evaluate(family: str | None, X: Array, Z: Array) -> Array:
    """Return the (len(X), len(Z)) kernel block, or the squared distances when `family` is None."""
    out = np.empty((len(X), len(Z)))
    by_bands(X, transposed(Z), lambda _, squares: family and from_squares(family, squares), out)
    return out


def weighted_sums(family: str, X: Array, columns: Array, coef: Array) -> Array:
    """Σ coefᵢ k(x, zᵢ) for each row, with no block held in memory."""
    out = np.empty(len(X))
    by_bands(
        X,
        columns,
        lambda band, squares: np.einsum("ij,j->i", from_squares(family, squares), coef, out=out[band]),
    )
    return out


def lifted(Z: Array) -> Array:
    """Centres as `nearest` takes them: (x, 1) times these is ‖z‖² − 2xᵀz."""
    return np.vstack([-2 * Z.T, np.einsum("ij,ij->i", Z, Z)])


def nearest(X: Array, centers: Array) -> Array:
    """A nearest of the `lifted` centres to each row, to within rounding, which BLAS makes quick."""
    X = np.concatenate([X, np.ones((len(X), 1))], axis=1)
    bands = blocks(len(X), centers.shape[1], _BAND_BYTES) or [slice(0)]
    return np.concatenate(threaded(lambda band: (X[band] @ centers).argmin(axis=1), bands))


def with_slopes(family: str, X: Array, whole: bool = False) -> tuple[Array, Array]:
    """The kernel among the rows of X, and −2 dk/ds. Unless `whole`, only the upper triangles are sure."""
    X, columns = plain(X), transposed(X)
    values, slopes = np.zeros((2, len(X), len(X)))
    lengths = np.einsum("ij,ij->j", columns, columns) if len(columns) > _WIDE else None

    def fill(band: slice) -> None:
        first = 0 if whole else band.start
        _fill_squares(X[band], columns, lengths, first, values[band])
        profile_and_slope(ORDER[family], values[band], first, slopes[band])

    bands = blocks(len(X), 1, 8 * 64)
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
    return writable(np.asarray(X, float))


def shares(X: Array, centers: int) -> list[slice]:
    return blocks(len(X), centers, _SHARE_BYTES)


def _fill_squares(X: Array, columns: Array, lengths: Array | None, first: int, out: Array) -> None:
    """By differences, not ‖x‖² + ‖z‖² − 2xᵀz, so that near points lose no digits.

    Given the centres' squared `lengths` it goes by that product after all, which on a wide table is several
    times faster. The pairs that lose digits so are done again.
    """
    if lengths is not None and len(X) > 4:
        with np.errstate(over="ignore", invalid="ignore"):
            row_lengths = np.einsum("ij,ij->i", X, X)[:, None]
            np.matmul(-2 * X, columns, out=out)
            out += lengths
            out += row_lengths
            rows, centers = np.divmod(np.flatnonzero(~(out > 2e-3 * row_lengths)), len(lengths))
            for some in blocks(len(rows), len(columns), _SHARE_BYTES):
                apart = X[rows[some]] - columns.T[centers[some]]
                out[rows[some], centers[some]] = np.einsum("ij,ij->i", apart, apart)
    elif not len(columns):
        out[:] = 0.0
    elif is_small(out.size * len(columns) / 8):
        out[:] = distance.cdist(X, columns.T, "sqeuclidean")
    else:
        tile = max(_TILE // len(columns) // 64 * 64, 256)
        _squares(X, columns, np.zeros(columns.shape[1]), first, tile, out)


@compiled(fastmath={"contract"}, _nrt=False)
def _squares(X: Array, columns: Array, zeros: Array, first: int, tile: int, out: Array) -> None:
    """Four features at a time. `zeros` stands for those that the last four lack."""
    features, width = columns.shape
    for start in range(first, width, tile):
        # Unsigned places cannot be negative, so the loops over them need no test and are vectorised.
        low, high = np.uint64(start), np.uint64(start + tile if start + tile < width else width)
        for i in range(len(X)):
            row = out[i]
            for j in range(0, features, 4):
                a, p = X[i, j], columns[j]
                b, q = (X[i, j + 1], columns[j + 1]) if j + 1 < features else (0.0, zeros)
                c, r = (X[i, j + 2], columns[j + 2]) if j + 2 < features else (0.0, zeros)
                d, s = (X[i, j + 3], columns[j + 3]) if j + 3 < features else (0.0, zeros)
                for m in range(low, high):
                    e, f, g, h = a - p[m], b - q[m], c - r[m], d - s[m]
                    row[m] = (row[m] if j else 0.0) + e * e + f * f + g * g + h * h
