"""Sparse matrices."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from demur._utils import Array, Foreign


class Sparse(sparse.csr_array):
    """Rows that have a length, as an array's do."""

    def __len__(self) -> int:
        return int(self.shape[0])


def as_sparse(X: Foreign) -> Sparse:
    matrix = Sparse(X, dtype=float)
    if not matrix.has_canonical_format:
        (matrix := matrix.copy()).sum_duplicates()
    return matrix


def dense(X: Foreign) -> Array:
    return np.asarray(X.toarray()) if sparse.issparse(X) else X


def sketch(X: Foreign) -> Array:
    """A dense matrix whose rows are equal where those of X are."""
    if not sparse.issparse(X):
        return X
    spread = sparse.csr_array(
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
