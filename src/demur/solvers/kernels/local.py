"""Kriging from each row's nearest training rows, which follows what is too fine for a few centres."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from demur._utils import Array
from demur._utils.resources import blocks, threaded
from demur.solvers.folds import folds, others
from demur.solvers.kernels.blocks import from_squares
from demur.solvers.kernels.doubt import NEAR
from demur.solvers.kernels.formulas import STATIONARY
from demur.solvers.kernels.kernel import Basis, Kernel
from demur.solvers.rows import Rows

_WIDEST, _MOST_CELLS = 32, 10**6  # beyond these the search is slow, or the file large


@dataclass(frozen=True)
class Weights:
    """For each row: its `nearest` centres and their `weights`, both (n, NEAR), and the `variance` left."""

    nearest: Array
    weights: Array
    variance: Array

    def mean(self, values: Array) -> Array:
        return (self.weights * values[self.nearest]).sum(axis=1)


@dataclass(frozen=True)
class Local:
    """A Gaussian process that has seen `values` at its centres, each with the variance `noise`."""

    basis: Basis
    noise: Array
    values: Array

    @staticmethod
    def suits(kernel: Kernel, rows: Rows, groups: Array) -> bool:
        small = rows.X.shape[1] <= _WIDEST and rows.X.size <= _MOST_CELLS
        return kernel.family in STATIONARY and small and groups.max() >= NEAR

    @classmethod
    def over(cls, kernel: Kernel, alpha: float, rows: Rows) -> "Local":
        """With every value 0, until `seeing` others."""
        # A nudge leaves no two centres equally near, so that any search finds the same ones.
        nudge = 1e-5 * np.minimum(kernel.scale, 1) * np.random.default_rng(0).normal(size=rows.X.shape)
        return cls(Basis(kernel, _single(rows.X + nudge)), max(alpha, 1e-6) / rows.w, np.zeros(len(rows)))

    def seeing(self, values: Array) -> "Local":
        return replace(self, values=values)

    def __call__(self, X: Array) -> tuple[Array, Array]:
        """Each row's mean and variance."""
        found = self._weights(self._tree, np.arange(len(self.basis)), X)
        return found.mean(self.values), found.variance

    def held_out(self, X: Array, groups: Array, seed: int) -> Weights:
        """For the training rows X, each from centres outside its group."""
        out = Weights(np.empty((len(X), NEAR), int), np.empty((len(X), NEAR)), np.empty(len(X)))
        for test in folds(groups, 20, seed):
            among = others(len(X), test)
            found = self._weights(KDTree(self._points[among]), among, X[test])
            out.nearest[test], out.weights[test], out.variance[test] = vars(found).values()
        return out

    @cached_property
    def _points(self) -> Array:
        return self.basis.kernel.place(self.basis.centers)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._points)

    def _weights(self, tree: KDTree, among: Array, X: Array) -> Weights:
        family, placed = self.basis.kernel.family, self.basis.kernel.place(X).clip(-1e6, 1e6)

        def part(some: slice) -> tuple[Array, Array, Array]:
            nearest = among[tree.query(placed[some], NEAR)[1]]
            points = self._points[nearest]
            lengths = np.square(points - placed[some, None]).sum(axis=2)
            points -= points[:, :1].copy()
            inner = points @ points.swapaxes(1, 2)
            own = np.einsum("naa->na", inner)
            K = from_squares(family, np.maximum(own[:, :, None] + own[:, None] - 2 * inner, 0))
            K[:, range(NEAR), range(NEAR)] += self.noise[nearest]
            k = from_squares(family, lengths)
            weights = np.linalg.solve(K, k[..., None])[..., 0]
            return nearest, weights, 1 - (weights * k).sum(axis=1)

        pieces = blocks(len(X), NEAR * NEAR, 2**19) or [slice(0)]
        return Weights(*map(np.concatenate, zip(*threaded(part, pieces), strict=True)))


def _single(X: Array) -> Array:
    return X.astype(np.float32).astype(float)  # half the room in a file
