"""Kriging from each row's nearest training rows, which follows what is too fine for a few centres."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from demur._utils import Array
from demur._utils.resources import blocks, threaded
from demur.solvers.folds import folds, others
from demur.solvers.kernels.formulas import ORDER, STATIONARY
from demur.solvers.kernels.kernel import Basis, Kernel
from demur.solvers.kernels.kriging import NEAR, krige
from demur.solvers.rows import Rows, in_single

SCATTERS = ("residual_scatter", "target_scatter")
_WIDEST, _MOST_CELLS = 32, 10**6  # beyond these the search is slow, or the file large
_STRETCHES, _WORTH = (0.15, 0.3, 0.5), 0.003


@dataclass(frozen=True)
class Weights:
    """For each row: its `nearest` centres and their `weights`, both (n, NEAR), and the `variance` left."""

    nearest: Array
    weights: Array
    variance: Array

    def mean(self, values: Array, power: int = 1) -> Array:
        return (self.weights * values[self.nearest] ** power).sum(axis=1)


@dataclass(frozen=True)
class Local:
    """A Gaussian process that has seen `values` at its centres, each with the variance `noise`.

    The values are what another model leaves of the centres' `targets`, which are kept less their mean.
    """

    basis: Basis
    noise: Array
    values: Array
    targets: Array | None = None

    @staticmethod
    def suits(kernel: Kernel, rows: Rows, groups: Array) -> bool:
        small = rows.X.shape[1] <= _WIDEST and rows.X.size <= _MOST_CELLS
        return kernel.family in STATIONARY and small and groups.max() >= 2 * NEAR

    @classmethod
    def over(cls, kernel: Kernel, alpha: float, rows: Rows, values: Array) -> "Local":
        # A nudge leaves no two centres equally near, so that any search finds the same ones.
        nudge = 1e-5 * np.minimum(kernel.scale, 1) * np.random.default_rng(0).normal(size=rows.X.shape)
        basis = Basis(kernel, in_single(rows.X + nudge))
        return cls(basis, max(alpha, 1e-6) / rows.w, values, rows.y - rows.y.mean())

    def __call__(self, X: Array) -> tuple[Array, dict[str, Array]]:
        """Each row's mean, and its signs of doubt."""
        return self.by(self._weights(self._tree, np.arange(len(self.basis)), X))

    def by(self, weights: Weights) -> tuple[Array, dict[str, Array]]:
        """The same from the rows' weights. A scatter is a variance among the neighbours."""
        columns = [self.values] if self.targets is None else [self.values, self.targets]
        means, doubts = list(map(weights.mean, columns)), {"variance": weights.variance}
        for name, column, mean in zip(SCATTERS, columns, means, strict=False):
            doubts[name] = weights.mean(column, 2) - mean * mean
        return means[0], doubts

    def held_out(self, X: Array, groups: Array, seed: int) -> Weights:
        """For the training rows X, each from centres outside its group."""
        out = Weights(np.empty((len(X), NEAR), int), np.empty((len(X), NEAR)), np.empty(len(X)))
        for test in folds(groups, 20, seed):
            weights = self.without(test, X[test])
            out.nearest[test], out.weights[test], out.variance[test] = vars(weights).values()
        return out

    def without(self, left_out: Array, X: Array) -> Weights:
        among = others(len(self.basis), left_out)
        return self._weights(KDTree(self.basis.columns.T[among], balanced_tree=False), among, X)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.basis.columns.T, balanced_tree=False)

    def _weights(self, tree: KDTree, among: Array, X: Array) -> Weights:
        order, columns = ORDER[str(self.basis.kernel.family)], self.basis.columns
        placed = self.basis.kernel.place(X).clip(-1e6, 1e6)

        def part(some: slice) -> tuple[Array, Array, Array]:
            distances, places = tree.query(placed[some], NEAR)
            nearest = among[places]
            return nearest, *krige(order, columns, nearest, distances**2, self.noise[nearest])

        pieces = blocks(len(X), NEAR * NEAR, 2**18) or [slice(0)]
        return Weights(*map(np.concatenate, zip(*threaded(part, pieces), strict=True)))


def sharpened(kernel: Kernel, alpha: float, rows: Rows, values: Array, groups: Array, seed: int) -> Kernel:
    """The kernel with its length scales drawn further apart, for as long as kriging the `values` gains.

    They were learned from a sample. Among all the rows the nearest are nearer, and it can pay to look for
    them along the columns that matter most.
    """
    test = folds(groups, max(4, len(rows) // 3000), seed)[0]
    spread, least, best = np.log(kernel.scale / kernel.scale.min()), np.inf, kernel
    stretched = (kernel.scale * np.exp(np.minimum(by * spread, 10)) for by in _STRETCHES)
    for tried in (kernel, *(replace(kernel, scale=scale) for scale in stretched)):
        weights = Local.over(tried, alpha, rows, values).without(test, rows.X[test])
        if (error := np.abs(weights.mean(values) - values[test]) @ rows.w[test]) > (1 - _WORTH) * least:
            break
        least, best = error, tried
    return best
