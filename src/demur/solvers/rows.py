"""Labelled, weighted rows: in one piece, or as a stream of pieces that can be reduced."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, Protocol

import numpy as np
import scipy

from demur._utils import Array, Foreign, Index
from demur._utils.progress import report
from demur._utils.resources import blocks, cores, threaded

# Sparse matrices.


def is_sparse(X: Foreign) -> bool:
    """This does not wait for SciPy to load."""
    return hasattr(X, "tocsr")


def as_sparse(X: Foreign) -> Any:
    from demur.solvers.sparse import Sparse

    matrix = Sparse(X, dtype=float)
    if not matrix.has_canonical_format:
        (matrix := matrix.copy()).sum_duplicates()
    return matrix


def dense(X: Foreign) -> Array:
    return np.asarray(X.toarray()) if is_sparse(X) else X


def sketch(X: Foreign) -> Array:
    """A dense matrix whose rows are equal where those of X are."""
    if not is_sparse(X):
        return X
    spread = scipy.sparse.csr_array(
        (X.data * np.cos(X.indices), np.zeros_like(X.indices), X.indptr), shape=(X.shape[0], 1)
    )
    return np.column_stack([spread @ np.ones(1), X.sum(axis=1)])


def moments(X: Foreign, share: Array) -> tuple[Array, Array]:
    """Each column's mean and deviation, with rows that count for these shares."""
    mean = share @ X
    weights = np.repeat(share, np.diff(X.indptr))
    stored, squares = (
        np.bincount(X.indices, w, X.shape[1])
        for w in (weights, weights * np.square(X.data - mean[X.indices]))
    )
    deviation = np.sqrt(squares + np.maximum(1 - stored, 0) * (1 - stored > 1e-12) * mean**2)
    return mean, deviation * (deviation > 1e-12 * np.abs(mean))  # the mean of a constant is rounded


@dataclass(frozen=True)
class ByBlocks:
    """Sparse `Rows` as a `Stream` of dense blocks."""

    rows: Any

    def __len__(self) -> int:
        return len(self.rows)

    def sample(self, size: int, seed: int) -> Any:
        return self.rows.sample(size, seed).densified()

    def reduce(self, summarise: Callable[[Any], Any], width: int) -> Any:
        return self.rows.reduce(lambda block: summarise(block.densified()), max(width, self.rows.X.shape[1]))


# Labelled, weighted rows: in one piece, or as a stream of pieces that can be reduced.


@dataclass(frozen=True)
class Rows:
    """Features (n, d), targets (n,) or (n, k), and positive weights (n,)."""

    X: Array
    y: Array
    w: Array

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Index) -> "Rows":
        return Rows(self.X[index], self.y[index], self.w[index])

    def __add__(self, other: "Rows") -> "Rows":
        return Rows(np.vstack([self.X, other.X]), np.r_[self.y, other.y], np.r_[self.w, other.w])

    def copy(self) -> "Rows":
        """Rows that a model can keep, whatever the caller then does to its arrays."""
        return Rows(self.X.copy(), self.y.copy(), self.w.copy())

    def densified(self) -> "Rows":
        return Rows(dense(self.X), self.y, self.w)

    def each(self) -> list["Rows"]:
        """The same rows for each column of a 2-D y."""
        return [Rows(self.X, y, self.w) for y in np.array(self.y.T, order="C")]

    def copies(self) -> Array:
        """A code for each row, shared by those that agree in X and y."""
        return group_codes(row_keys(np.c_[sketch(self.X), self.y]))

    def distinct(self) -> tuple[Array, Array]:
        """The first of each set of copies, in order, and each set's total weight."""
        codes = self.copies()
        return np.unique(codes, return_index=True)[1], np.bincount(codes, self.w)

    def originals(self) -> tuple[Array, Array]:
        """`distinct` where equal rows look like copies, and all rows where coarse values explain them."""
        first, weights = self.distinct()
        if len(first) == len(self):
            return first, weights
        place = group_codes(row_keys(sketch(self.X)))
        rows, values = np.bincount(place), np.bincount(place[first])
        if 5 * len(first) < len(self) or np.mean(values[rows > values] > 1) > 0.5:
            return np.arange(len(self)), self.w
        return first, weights

    def sample(self, size: int, seed: int) -> "Rows":
        """At most `size` rows at random, in their order."""
        return self if len(self) <= size else self[sample_positions(len(self), size, seed)]

    def reduce(self, summarise: Callable[["Rows"], Any], width: int) -> Any:
        """Add up the summaries of blocks, which are sized for `width` doubles a row."""
        # A block is tall enough for BLAS to run at speed, and otherwise small enough for the cache.
        pieces = blocks(len(self), width, max(2**22, 8 * width * 4096))
        wave = 8 * cores() if width < 256 else 2 * cores()

        def parts() -> Iterator[Any]:
            for start in range(0, len(pieces), wave):
                some = pieces[start : start + wave]
                yield from threaded(lambda block: summarise(self[block]), some)
                if len(pieces) > wave:
                    report("summarising", some[-1].stop, len(self))

        return reduce(add, parts())

    def scaling(self) -> tuple[Array, Array]:
        """Each column's weighted mean and deviation; a constant column has deviation 1."""
        share = self.w / self.w.sum()
        if is_sparse(self.X):
            mean, deviation = moments(self.X, share)
        else:
            mean = self.X[0] + share @ (self.X - self.X[0])
            deviation = np.sqrt(share @ np.square(self.X - mean))
        return mean, np.where(deviation > 1e-15 * np.abs(mean), deviation, 1.0)


def sample_positions(total: int, size: int, seed: int) -> Array:
    """At most `size` of `total` rows at random, ascending."""
    if total <= size:
        return np.arange(total)
    return np.sort(np.random.default_rng(seed).choice(total, size, replace=False))


def row_keys(X: Array) -> Array:
    """One value for each row, equal where the rows are."""
    X = np.ascontiguousarray(X + 0.0)  # adding zero makes −0 and 0 the same bytes
    return X.view(f"V{X.itemsize * X.shape[1]}").ravel()


def fingerprints(values: Array, start: Array | None = None) -> Array:
    """A 64-bit hash of each row. `start` holds the hashes of the columns that come before these."""
    hashes = np.zeros(len(values), dtype=np.uint64) if start is None else start
    for column in np.atleast_2d(values.T):
        hashes = (hashes ^ (column + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    return hashes


def single_precision(values: Array) -> Array:
    """Doubles rounded so, to hash alike whichever precision a table kept."""
    return values.clip(-3e38, 3e38).astype(np.float32).astype(float)


def two_valued(X: Array) -> Array:
    """Which columns have at most two values. Scaled by its deviation, a rare one would swamp the rest."""
    return ((X.min(axis=0) == X) | (X.max(axis=0) == X)).all(axis=0)


def group_codes(keys: Array) -> Array:
    """Number equal keys alike, from 0, in order of first appearance, so that no unit changes a code."""
    _, first, code = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[code]


# For each row the "prediction", and by name whatever else says how far off it may be, such as the "leverage".
Signals = dict[str, Array]


class Stream(Protocol):
    """Rows that may not fit in memory. `Rows` is one too."""

    def __len__(self) -> int: ...
    def sample(self, size: int, seed: int) -> Rows: ...
    def reduce(self, summarise: Callable[[Rows], Any], width: int) -> Any: ...


def in_single(X: Array) -> Array:
    """Rounded to single precision, which takes half the room in a file."""
    return X.astype(np.float32).astype(float)


# Folds for cross-validation.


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
