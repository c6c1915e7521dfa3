"""Kernels: their formulas, their evaluation by blocks, and the basis that one spans on a set of centres."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from demur._utils import Array
from demur._utils.compiled import compiled, is_small, writable
from demur._utils.resources import blocks, cores, on_one_core, threaded
from demur.solvers.rows import as_sparse, dense, is_sparse

# The stationary families, as compiled functions of the squared distance s = r².
#
# rbf       exp(−r²/2) matern12  exp(−t),                t = r matern32  (1 + t) exp(−t),        t = √3 r
# matern52  (1 + t + t²/3) exp(−t), t = √5 r

STATIONARY = ("rbf", "matern52", "matern32", "matern12")
# A family's number in compiled code, which for a Matérn kernel is t²/r².
ORDER = {"rbf": 0, "matern12": 1, "matern32": 3, "matern52": 5}

# exp(-230) is 1e-100. Anything smaller would breed subnormal numbers, which slow BLAS many times over.
FAR = 230.0
_WHOLE = 1.5 * 2**52  # adding it rounds to a whole number, which then sits in the lowest bits


@compiled(inner=True, fastmath={"contract"}, _nrt=False)
def _decay(t: float) -> float:
    """exp(−t) for 0 ≤ t ≤ 230, to rounding. The library's exp is a call, which a loop cannot vectorise."""
    shifted = _WHOLE - t * 1.4426950408889634
    k = shifted - _WHOLE
    r = -t - k * 0.6931471803691238 - k * 1.9082149292705877e-10
    # The terms go in pairs, so that no step waits long for the one before.
    r2, r4 = r * r, (r * r) * (r * r)
    first = (1 + r) + r2 * (1 / 2 + r * (1 / 6))
    second = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
    third = (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800)) + r4 * (1 / 479001600)
    series = first + r4 * (second + r4 * third)
    return series * np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)


def plain_profile(order: int, s: Array) -> Array:
    """The kernel's values, by the formulas as they stand."""
    t = np.minimum(s / 2 if order == 0 else np.sqrt(s * order), FAR)
    return np.exp(-t) * (1 + t * (1 + t * ((order == 5) / 3))) if order > 1 else np.exp(-t)


def profile(order: int, s: Array) -> None:
    """Overwrite a row of squared distances with the kernel's values."""
    if is_small(len(s)):
        s[:] = plain_profile(order, np.minimum(s, 1e100))
    else:
        _profile(order, s)


@compiled(inner=True, fastmath={"contract"}, _nrt=False)
def value_at(order: int, s: float) -> float:
    t = np.sqrt(order * s) if order else 0.5 * s
    t = t if t < FAR else FAR
    return (1 + t * ((order > 1) + t * ((order == 5) / 3))) * _decay(t)


@compiled(fastmath={"contract"}, _nrt=False)
def _profile(order: int, s: Array) -> None:
    for m in range(len(s)):
        s[m] = value_at(order, s[m])


@compiled(fastmath={"contract"}, _nrt=False)
def profile_and_slope(order: int, squares: Array, first: int, slopes: Array) -> None:
    """The same for a block, from the column `first`, and −2 dk/ds.

    Times (xⱼ − zⱼ)²/ℓⱼ², that is dk/d ln ℓⱼ.
    """
    linear, square = 1.0 * (order > 1), (order == 5) / 3
    level, rise = 3.0 if order == 3 else 5 / 3 if order == 5 else 1.0, 5 * square
    for i in range(len(squares)):
        s, slope = squares[i], slopes[i]
        for m in range(np.uint64(first), np.uint64(len(s))):
            t = np.sqrt(order * s[m]) if order else 0.5 * s[m]
            t = t if t < FAR else FAR
            k = _decay(t)
            s[m] = (1 + t * (linear + t * square)) * k
            slope[m] = k * ((level + rise * t) if order != 1 else 1 / t if t > 1e-8 else 0.0)


# Evaluation of a kernel block. Every stationary kernel value in demur comes from this file.
#
# `columns` are the centres transposed, (d, m). A row's values do not depend on the rows that come with it,
# but for rounding where there are over 48 features.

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
    by_bands(X, columns, lambda band, squares: add_up(family, squares, coef, out[band]))
    return out


def add_up(family: str, squares: Array, coef: Array, out: Array) -> None:
    """Σ coefᵢ k for each row of squared distances, which it may overwrite."""
    if is_small(squares.size):
        np.einsum("ij,j->i", plain_profile(ORDER[family], np.minimum(squares, 1e100)), coef, out=out)
    else:
        _profile(ORDER[family], squares.reshape(-1))
        _dot(squares, writable(coef), out)


@compiled(fastmath={"reassoc", "contract"}, _nrt=False)
def _dot(values: Array, coef: Array, out: Array) -> None:
    for i in range(len(values)):
        total = 0.0
        for m in range(len(coef)):
            total += values[i, m] * coef[m]
        out[i] = total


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
    elif not len(columns) or is_small(out.size * len(columns) / 3):
        out[:] = 0.0
        with np.errstate(over="ignore", invalid="ignore"):
            for values, centers in zip(X.T, columns, strict=True):
                out += np.square(values[:, None] - centers)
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


# A kernel with its input scaling, and the basis it spans on a set of centres.

FAMILIES = (*STATIONARY, "linear", "polynomial", "tanimoto", "precomputed")


@dataclass(frozen=True)
class Kernel:
    """k(x, z) on inputs mapped to (x − shift) / scale.

    `family` is one of `FAMILIES`, or a callable (X, Z) -> matrix. "linear" is xᵀz, and "polynomial" is
    (1 + xᵀz/d)³ in d dimensions, and "tanimoto" is xᵀz/(‖x‖² + ‖z‖² − xᵀz). Sparse rows are not shifted.
    With "precomputed" a row already holds its kernel values, and a
    centre is the number of one of its columns.
    """

    family: Any
    shift: Array
    scale: Array

    def __call__(self, X: Array, Z: Array) -> Array:
        if self.family == "precomputed":
            return X[:, Z]
        X, Z = self.place(X), self.place(Z)
        if callable(self.family):
            K = np.array(self.family(X, Z), dtype=float, order="C")
            if K.shape != (len(X), len(Z)) or not np.isfinite(K).all():
                raise ValueError("kernel(X, Z) must give a finite matrix of shape (len(X), len(Z)).")
            return K
        if self.family in STATIONARY and not is_sparse(Z):
            return evaluate(self.family, X, Z)
        return self.of_placed(X, Z, _lengths(Z))

    def of_placed(self, X: Array, Z: Array, lengths: Array) -> Array:
        """From the rows' inner products. `lengths` are the squared lengths of Z."""
        product = np.ascontiguousarray(dense(X @ Z.T))
        if self.family in ("linear", "polynomial"):
            return self._of_product(product)
        apart = _lengths(X)[:, None] + lengths
        apart -= product
        if self.family == "tanimoto":
            return np.divide(product, apart, out=np.ones_like(product), where=apart > 0)
        return from_squares(self.family, np.maximum(apart - product, 0))

    def diagonal(self, X: Array) -> Array:
        """k(x, x) for each row."""
        if self.family == "precomputed":
            raise ValueError(
                "This needs k(x, x), which kernel='precomputed' does not give. "
                "Pass the kernel by name or as an object."
            )
        if self.family in (*STATIONARY, "tanimoto"):
            return np.ones(len(X))
        if callable(self.family):
            return np.concatenate([np.diag(self(X[b], X[b])) for b in blocks(len(X), 2**16)])
        return self._of_product(_lengths(self.place(X)))

    def place(self, X: Array) -> Array:
        if is_sparse(X):
            placed: Any = X.copy()
            placed.data /= self.scale[placed.indices]
            return placed
        return (X - self.shift) / self.scale

    def _of_product(self, product: Array) -> Array:
        return product if self.family == "linear" else (1 + product / len(self.scale)) ** 3


@dataclass(frozen=True)
class Basis:
    """The functions k(·, z), one for each centre z."""

    kernel: Kernel
    centers: Array

    def __call__(self, X: Array) -> Array:
        if self.kernel.family == "tanimoto" or is_sparse(self.centers):
            return self.kernel.of_placed(self.kernel.place(X), *self._placed)
        return self.kernel(X, self.centers)

    def __len__(self) -> int:
        return len(self.centers)

    def combine(self, X: Array, coef: Array) -> Array:
        """Σ coefᵢ k(x, zᵢ) for each row, a block at a time, over the centres that count."""
        if self.kernel.family in STATIONARY and not is_sparse(X) and 2 * np.count_nonzero(coef) > len(coef):
            return weighted_sums(self.kernel.family, self.kernel.place(X), self.columns, np.array(coef))
        used = np.flatnonzero(coef)
        if not len(used):
            return np.zeros(len(X))
        active, coef = self if len(used) == len(self) else Basis(self.kernel, self.centers[used]), coef[used]
        # einsum sums each row alike whatever the batch; a BLAS product does not.
        parts = threaded(lambda b: np.einsum("ij,j->i", active(X[b]), coef), blocks(len(X), len(used), 2**22))
        return np.concatenate(parts)

    @cached_property
    def _placed(self) -> tuple[Array, Array]:
        return (placed := self.kernel.place(self.centers)), _lengths(placed)

    @cached_property
    def columns(self) -> Array:
        """The centres as compiled code takes them."""
        return transposed(self.kernel.place(self.centers))

    def extended(self, X: Array) -> "Basis":
        stacked = (
            as_sparse(scipy.sparse.vstack([self.centers, X]))
            if is_sparse(X)
            else np.vstack([self.centers, X])
        )
        return Basis(self.kernel, stacked)


def _lengths(X: Array) -> Array:
    return np.asarray((X * X).sum(axis=1)) if is_sparse(X) else np.einsum("ij,ij->i", X, X)
