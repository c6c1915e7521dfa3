"""A kernel with its input scaling, and the basis it spans on a set of centres."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from demur._utils import Array
from demur._utils.resources import blocks, threaded
from demur.solvers.kernels.blocks import evaluate, from_squares, transposed, weighted_sums
from demur.solvers.kernels.formulas import STATIONARY
from demur.solvers.sparse import Sparse, as_sparse, dense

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
        if self.family in STATIONARY and not isinstance(Z, Sparse):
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
        if isinstance(X, Sparse):
            return Sparse((X.data / self.scale[X.indices], X.indices, X.indptr), shape=X.shape)
        return (X - self.shift) / self.scale

    def _of_product(self, product: Array) -> Array:
        return product if self.family == "linear" else (1 + product / len(self.scale)) ** 3


@dataclass(frozen=True)
class Basis:
    """The functions k(·, z), one for each centre z."""

    kernel: Kernel
    centers: Array

    def __call__(self, X: Array) -> Array:
        if self.kernel.family == "tanimoto" or isinstance(self.centers, Sparse):
            return self.kernel.of_placed(self.kernel.place(X), *self._placed)
        return self.kernel(X, self.centers)

    def __len__(self) -> int:
        return len(self.centers)

    def combine(self, X: Array, coef: Array) -> Array:
        """Σ coefᵢ k(x, zᵢ) for each row, a block at a time, over the centres that count."""
        if (
            self.kernel.family in STATIONARY
            and not isinstance(X, Sparse)
            and 2 * np.count_nonzero(coef) > len(coef)
        ):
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
            as_sparse(sparse.vstack([self.centers, X]))
            if isinstance(X, Sparse)
            else np.vstack([self.centers, X])
        )
        return Basis(self.kernel, stacked)


def _lengths(X: Array) -> Array:
    return np.asarray((X * X).sum(axis=1)) if isinstance(X, Sparse) else np.einsum("ij,ij->i", X, X)
