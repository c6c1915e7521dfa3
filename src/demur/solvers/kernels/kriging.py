"""Signs of doubt and local corrections, from the centres or training rows that are nearest to a row."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from demur._utils import Array
from demur._utils.compiled import compiled, is_small
from demur._utils.resources import blocks, threaded
from demur.solvers.kernels.kernel import (
    ORDER,
    STATIONARY,
    Basis,
    Kernel,
    add_up,
    by_bands,
    evaluate,
    lifted,
    plain_profile,
    shares,
    value_at,
)
from demur.solvers.kernels.kernel import nearest as nearest_center
from demur.solvers.rows import Rows, folds, in_single, others, sample_positions

# A Gaussian process for each row that has seen only the centres nearest to it.

NEAR = 10


def krige(order: int, columns: Array, nearest: Array, squares: Array, noise: Array) -> tuple[Array, Array]:
    """The weight of each of a row's `nearest` centres in its mean, and the variance that they leave.

    `columns` are all the centres, (d, m). `nearest`, their squared distances and their `noise` are (n, k).
    """
    rows, count = nearest.shape
    if is_small(40 * rows * count * (count + len(columns))):
        return plain_krige(order, columns, nearest, squares, noise)
    K, weights = np.zeros((count + 1, count + 1, rows)), np.empty((count, rows))
    K[count, :count] = squares.T
    _krige(order, columns, nearest.T.copy(), noise.T.copy(), K, weights)
    return weights.T, K[count, count]


def plain_krige(
    order: int, columns: Array, nearest: Array, squares: Array, noise: Array
) -> tuple[Array, Array]:
    points = columns.T[nearest]
    among = [np.square(points - point[:, None]).sum(axis=2) for point in points.swapaxes(0, 1)]
    K = plain_profile(order, np.stack(among, axis=1)) + noise[:, None] * np.eye(nearest.shape[1])
    k = plain_profile(order, np.minimum(squares, 1e100))
    weights = np.linalg.solve(K, k[..., None])[..., 0]
    return weights, 1 - (k * weights).sum(axis=1)


@compiled(_nrt=False)
def _krige(order: int, columns: Array, nearest: Array, noise: Array, K: Array, work: Array) -> None:
    """K[:, :, i] becomes the kernel among row i's nearest centres and, last, itself.

    Eliminating the centres leaves its variance there, and substituting back leaves the weights in `work`.
    The rows are innermost, so that every step is a vector's.
    """
    count, rows = nearest.shape
    for j in range(len(columns)):
        for a in range(count):
            for i in range(rows):
                work[a, i] = columns[j, np.uint64(nearest[a, i])]
            for b in range(a):
                for i in range(rows):
                    K[a, b, i] += (work[a, i] - work[b, i]) * (work[a, i] - work[b, i])
    for a in range(count + 1):
        for b in range(a + 1):
            for i in range(rows):
                K[a, b, i] = value_at(order, K[a, b, i])
    for a in range(count):
        for b in range(a + 1, count + 1):
            for i in range(rows):
                K[a, b, i] = K[b, a, i] / (K[a, a, i] + noise[a, i])
            for c in range(a + 1, b + 1):
                for i in range(rows):
                    K[b, c, i] -= K[a, b, i] * K[c, a, i]
    for a in range(count - 1, -1, -1):
        for i in range(rows):
            work[a, i] = K[a, count, i]
        for b in range(a + 1, count):
            for i in range(rows):
                work[a, i] -= K[a, b, i] * work[b, i]


# One pass over a kernel model's centres, which gives its prediction and two cheap signs of doubt.
#
# They stand in for the exact leverage, which costs n² a row. The variance is a Gaussian process's given the
# nearest centres alone, and the crowding is Σ 1/(r² + ε)² over all of them.

_LANES = 64
_FURTHEST = 0x7FF0_0000_0000_0000  # the bits of infinity
TIE = 1e-10  # of two centres equally near, the first is nearer by this share, however they were rounded


@dataclass(frozen=True)
class KernelDoubt:
    """The settings for one model: its penalty, or 0 for no variance, and ε, or 0 for no crowding."""

    alpha: float = 0.0
    epsilon: float = 0.0

    @classmethod
    def of_crowding(cls, basis: Basis) -> "KernelDoubt":
        centers = basis.kernel.place(basis.centers)
        squares = evaluate(None, centers[sample_positions(len(centers), 200, 0)], centers)
        apart = np.where(squares > 1e-12, squares, np.inf).min(axis=1)
        return cls(epsilon=max(0.3 * float(np.median(np.minimum(apart, 1.0))), 1e-6))

    def __call__(self, basis: Basis, coef: Array, X: Array, groups: Array | None = None) -> Array:
        """Σ coefᵢ k(x, zᵢ), and the sign of doubt: (2, n). With `groups`, X are the training rows.

        A centre is then left out of the second for the group of the row that it lies on, or is nearest to.
        """
        excluded = None if groups is None else (groups, groups[_rows_at(basis, X)])
        if basis.kernel.family not in ORDER:
            return np.hstack(
                threaded(lambda some: _of_similarity(basis, coef, X, excluded, some), shares(X, len(basis)))
            )
        family, columns, out = basis.kernel.family, basis.columns, np.empty((2, len(X)))

        def use(band: slice, squares: Array) -> None:
            seen = np.where(excluded[0][band, None] == excluded[1], 1e100, squares) if excluded else squares
            if self.alpha:
                out[1, band] = variance(ORDER[family], seen, columns, self.alpha)
            else:
                out[1, band] = crowding(seen, self.epsilon)
            add_up(family, squares, coef, out[0, band])

        by_bands(basis.kernel.place(X), columns, use)
        return out


def _rows_at(basis: Basis, X: Array) -> Array:
    if len(basis) == len(X):
        return np.arange(len(X))
    return nearest_center(basis.kernel.place(basis.centers), lifted(basis.kernel.place(X)))


def _of_similarity(
    basis: Basis, coef: Array, X: Array, excluded: tuple[Array, Array] | None, some: slice
) -> Array:
    """For the Tanimoto kernel the doubt is how little weight the most similar centres have."""
    K = basis(X[some])
    prediction = np.einsum("ij,j->i", K, coef)
    if excluded:
        K[excluded[0][some, None] == excluded[1]] = 0.0
    return np.array([prediction, -np.square(np.square(K, out=K), out=K).sum(axis=1)])


def crowding(squares: Array, epsilon: float) -> Array:
    if is_small(squares.size):
        return np.square(1 / (squares + epsilon)).sum(axis=1)
    _crowding(squares, epsilon, out := np.empty(len(squares)))
    return out


def variance(order: int, squares: Array, columns: Array, alpha: float) -> Array:
    """For each row of squared distances to the centres."""
    shape = len(squares), min(NEAR, squares.shape[1])
    if is_small(4 * squares.size):
        nearest = np.argsort(squares * (1 + TIE * np.arange(squares.shape[1])), axis=1)[:, :NEAR]
    else:
        nearest, lanes = np.zeros(shape, np.int64), np.empty(_LANES, np.int64)
        _nearest(squares, squares.view(np.int64), lanes, np.full(shape, np.inf), nearest)
    near_squares = squares[np.arange(len(squares))[:, None], nearest]
    return krige(order, columns, nearest, near_squares, np.full(shape, alpha))[1]


@compiled(fastmath={"reassoc", "contract"}, _nrt=False)
def _crowding(squares: Array, epsilon: float, out: Array) -> None:
    for i in range(len(squares)):
        total = 0.0
        for m in range(squares.shape[1]):
            total += 1 / ((squares[i, m] + epsilon) * (squares[i, m] + epsilon))
        out[i] = total


@compiled(_nrt=False)
def _nearest(squares: Array, bits: Array, lanes: Array, least: Array, nearest: Array) -> None:
    """Fill in the places of each row's least squares, in order."""
    # Squares are in the order of their bits. Vector steps find the least of each lane, and no lane whose
    # least is beyond as many others' can hold one of the nearest.
    width, count = squares.shape[1], nearest.shape[1]
    for i in range(len(squares)):
        row, bar = bits[i], _FURTHEST
        for a in range(_LANES):
            lanes[a] = _FURTHEST
        for start in range(0, width, _LANES):
            for m in range(np.uint64(_LANES if start + _LANES < width else width - start)):
                square = row[np.uint64(start) + m]
                lanes[m] = square if square < lanes[m] else lanes[m]
        for a in range(_LANES):
            rank = 0
            for b in range(_LANES):
                rank += lanes[b] <= lanes[a]
            bar = lanes[a] if (rank >= count) & (lanes[a] < bar) else bar
        bar += 2**36  # room for ties
        for lane in range(_LANES):
            for place in range(lane, width * (lanes[lane] <= bar), _LANES):
                if row[place] > bar:
                    continue
                tied = squares[i, place] * (1 + TIE * place)
                if tied < least[i, count - 1]:
                    rank = count - 1
                    while rank and least[i, rank - 1] > tied:
                        least[i, rank], nearest[i, rank] = least[i, rank - 1], nearest[i, rank - 1]
                        rank -= 1
                    least[i, rank], nearest[i, rank] = tied, place


# Kriging from each row's nearest training rows, which follows what is too fine for a few centres.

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
        return self._weights(scipy.spatial.KDTree(self.basis.columns.T[among], balanced_tree=False), among, X)

    @cached_property
    def _tree(self) -> "scipy.spatial.KDTree":
        return scipy.spatial.KDTree(self.basis.columns.T, balanced_tree=False)

    def _weights(self, tree: "scipy.spatial.KDTree", among: Array, X: Array) -> Weights:
        order, columns = ORDER[str(self.basis.kernel.family)], self.basis.columns
        placed = self.basis.kernel.place(X).clip(-1e6, 1e6)

        def part(some: slice) -> tuple[Array, Array, Array]:
            distances, places = tree.query(placed[some], NEAR)
            nearest = among[places]
            return nearest, *krige(order, columns, nearest, distances**2, self.noise[nearest])

        pieces = blocks(len(X), NEAR * NEAR, 2**18) or [slice(0)]
        return Weights(*map(np.concatenate, zip(*threaded(part, pieces), strict=True)))


def sharpened(
    kernel: Kernel, alpha: float, rows: Rows, values: Array, groups: Array, seed: int
) -> tuple[Kernel, float]:
    """The kernel with its length scales drawn further apart, for as long as kriging the `values` gains.

    They were learned from a sample. Among all the rows the nearest are nearer, and it can pay to look for
    them along the columns that matter most. Also give the share of the values that kriging leaves.
    """
    test = folds(groups, max(4, len(rows) // 3000), seed)[0]
    spread, least, best = np.log(kernel.scale / kernel.scale.min()), np.inf, kernel
    stretched = (kernel.scale * np.exp(np.minimum(by * spread, 10)) for by in _STRETCHES)
    for tried in (kernel, *(replace(kernel, scale=scale) for scale in stretched)):
        weights = Local.over(tried, alpha, rows, values).without(test, rows.X[test])
        if (error := np.abs(weights.mean(values) - values[test]) @ rows.w[test]) > (1 - _WORTH) * least:
            break
        least, best = error, tried
    return best, float(least / (np.abs(values[test]) @ rows.w[test] or 1))
