"""One pass over a kernel model's centres, which gives its prediction and two cheap signs of doubt.

They stand in for the exact leverage, which costs n² a row. The variance is a Gaussian process's given the
nearest centres alone, and the crowding is Σ 1/(r² + ε)² over all of them.
"""

from dataclasses import dataclass

import numpy as np

from demur._utils import Array
from demur._utils.compiled import compiled, is_small
from demur._utils.resources import threaded
from demur.solvers.kernels.blocks import by_bands, evaluate, from_squares, lifted, shares
from demur.solvers.kernels.blocks import nearest as nearest_center
from demur.solvers.kernels.formulas import ORDER
from demur.solvers.kernels.kernel import Basis
from demur.solvers.kernels.kriging import NEAR, krige
from demur.solvers.rows import sample_positions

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
            np.einsum("ij,j->i", from_squares(family, squares), coef, out=out[0, band])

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
