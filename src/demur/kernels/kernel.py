"""A kernel with its input scaling, and the basis it spans on a set of centres."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from demur._base import Array
from demur._base.resources import blocks, threaded
from demur.kernels.blocks import evaluate
from demur.kernels.formulas import STATIONARY

FAMILIES = (*STATIONARY, "linear", "polynomial", "precomputed")


@dataclass(frozen=True)
class Kernel:
    """k(x, z) on inputs mapped to (x − shift) / scale.

    `family` is one of `FAMILIES`, or a callable (X, Z) -> matrix. "linear" is xᵀz, and "polynomial" is
    (1 + xᵀz/d)³ in d dimensions. With "precomputed" a row already holds its kernel values, and a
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
        if self.family in STATIONARY:
            return evaluate(self.family, X, Z)
        return self._of_product(X @ Z.T)

    def diagonal(self, X: Array) -> Array:
        """k(x, x) for each row."""
        if self.family == "precomputed":
            raise ValueError(
                "This needs k(x, x), which kernel='precomputed' does not give. "
                "Pass the kernel by name or as an object."
            )
        if self.family in STATIONARY:
            return np.ones(len(X))
        if callable(self.family):
            return np.concatenate([np.diag(self(X[b], X[b])) for b in blocks(len(X), 2**16)])
        return self._of_product(np.square(self.place(X)).sum(axis=1))

    def place(self, X: Array) -> Array:
        return (X - self.shift) / self.scale

    def _of_product(self, product: Array) -> Array:
        return product if self.family == "linear" else (1 + product / len(self.scale)) ** 3


@dataclass(frozen=True)
class Basis:
    """The functions k(·, z), one for each centre z."""

    kernel: Kernel
    centers: Array

    def __call__(self, X: Array) -> Array:
        return self.kernel(X, self.centers)

    def __len__(self) -> int:
        return len(self.centers)

    def combine(self, X: Array, coef: Array) -> Array:
        """Σ coefᵢ k(x, zᵢ) for each row, a block at a time, over the centres that count."""
        used = np.flatnonzero(coef)
        if not len(used):
            return np.zeros(len(X))
        active, coef = Basis(self.kernel, self.centers[used]), coef[used]
        # einsum sums each row alike whatever the batch; a BLAS product does not.
        parts = threaded(lambda b: np.einsum("ij,j->i", active(X[b]), coef), blocks(len(X), len(used), 2**22))
        return np.concatenate(parts)

    def extended(self, X: Array) -> "Basis":
        return Basis(self.kernel, np.vstack([self.centers, X]))
