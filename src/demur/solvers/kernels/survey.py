"""One pass over a kernel model's centres, which gives its prediction and two cheap signs of doubt.

They stand in for the exact leverage, which costs n² a row. The variance is a Gaussian process's given the
nearest centres alone, and the crowding is Σ 1/(r² + ε)² over all of them.
"""

from dataclasses import dataclass

import numpy as np

from demur._utils import Array
from demur._utils.compiled import compiled
from demur._utils.resources import threaded
from demur.solvers.kernels.blocks import BAND, distances, dot, evaluate, plain, shares
from demur.solvers.kernels.formulas import ORDER, profile
from demur.solvers.kernels.kernel import Basis
from demur.solvers.rows import sample_positions

NEAR, _LANES = 10, 64
TIE = 1e-10  # of two centres equally near, the first is nearer by this share, however they were rounded


@dataclass(frozen=True)
class Survey:
    """The settings for one model: its penalty, or 0 for no variance, and ε, or 0 for no crowding."""

    alpha: float = 0.0
    epsilon: float = 0.0

    @classmethod
    def of_crowding(cls, basis: Basis) -> "Survey":
        centers = basis.kernel.place(basis.centers)
        squares = evaluate(None, centers[sample_positions(len(centers), 200, 0)], centers)
        apart = np.where(squares > 1e-12, squares, np.inf).min(axis=1)
        return cls(epsilon=max(0.3 * float(np.median(np.minimum(apart, 1.0))), 1e-6))

    def __call__(self, basis: Basis, coef: Array, X: Array, groups: Array | None = None) -> Array:
        """Σ coefᵢ k(x, zᵢ), and the sign of doubt: (2, n). With `groups`, X are the training rows.

        Where those are the centres too, each row's own group is then left out of the second.
        """
        own = groups if groups is not None and len(basis) == len(X) else np.zeros(0, dtype=np.int64)
        if basis.kernel.family not in ORDER:
            return np.hstack(
                threaded(lambda some: _of_similarity(basis, coef, X, own, some), shares(X, len(basis)))
            )
        Z, out, settings = plain(basis.kernel.place(X)), np.empty((len(X), 2)), (self.alpha, self.epsilon)
        order, own, coef = ORDER[basis.kernel.family], np.array(own, dtype=np.int64), np.array(coef)
        threaded(
            lambda some: _survey(order, Z[some], basis.columns, coef, *settings, own[some], own, out[some]),
            shares(Z, len(basis)),
        )
        return out.T


def _of_similarity(basis: Basis, coef: Array, X: Array, groups: Array, some: slice) -> Array:
    """For the Tanimoto kernel the doubt is how little weight the most similar centres have."""
    K = basis(X[some])
    prediction = np.einsum("ij,j->i", K, coef)
    if len(groups):
        K[groups[some, None] == groups] = 0.0
    return np.array([prediction, -np.square(np.square(K, out=K), out=K).sum(axis=1)])


@compiled()
def _survey(
    order: int,
    X: Array,
    columns: Array,
    coef: Array,
    alpha: float,
    epsilon: float,
    own: Array,
    groups: Array,
    out: Array,
) -> None:
    step = min(BAND, max(len(columns), 4))  # few features are soon done, and then the band should stay cached
    band, apart = np.empty((min(step, len(X)), columns.shape[1])), np.empty(len(groups))
    for start in range(0, len(X), step):
        rows = X[start : start + step]
        distances(rows, columns, np.int64(0), band[: len(rows)])
        for i in range(len(rows)):
            squares = band[i]
            for m in range(len(groups)):
                apart[m] = 1e100 if groups[m] == own[start + i] else squares[m]
            seen = apart if len(groups) else squares
            out[start + i, 1] = _variance(order, seen, columns, alpha) if alpha else _crowding(seen, epsilon)
            profile(order, squares)
            out[start + i, 0] = dot(squares, coef)


@compiled(fastmath={"reassoc", "contract"})
def _crowding(squares: Array, epsilon: float) -> float:
    total = 0.0
    for m in range(len(squares)):
        total += 1 / (squares[m] + epsilon) ** 2
    return total


@compiled()
def _nearest(squares: Array, nearest: Array) -> None:
    """Fill in the places of the least squares, in order."""
    # Squares are in the order of their bits. Vector steps find the least of each lane, and no lane whose
    # least is beyond as many others' can hold one of the nearest.
    count, bits, most = len(nearest), squares.view(np.int64), np.iinfo(np.int64).max
    lanes, bar = np.full(_LANES, most), most
    for start in range(0, len(bits), _LANES):
        for m in range(np.uint64(min(_LANES, len(bits) - start))):
            lanes[m] = min(lanes[m], bits[np.uint64(start) + m])
    for a in range(_LANES):
        rank = 0
        for b in range(_LANES):
            rank += lanes[b] <= lanes[a]
        bar = min(bar, lanes[a] if rank >= count else bar)
    bar += 2**36  # room for ties
    least = np.full(count, np.inf)
    for lane in range(_LANES):
        for m in range(lane, len(bits) * (lanes[lane] <= bar), _LANES):
            if bits[m] <= bar and squares[m] * (1 + TIE * m) < least[count - 1]:
                tied, place = squares[m] * (1 + TIE * m), count - 1
                while place and least[place - 1] > tied:
                    least[place], nearest[place] = least[place - 1], nearest[place - 1]
                    place -= 1
                least[place], nearest[place] = tied, m


@compiled()
def _variance(order: int, squares: Array, columns: Array, alpha: float) -> float:
    count = min(NEAR, len(squares))
    nearest = np.zeros(count, np.int64)
    _nearest(squares, nearest)
    # The kernel among those centres and, last, the row. Eliminating the centres leaves its variance.
    K, point = np.zeros((count + 1, count + 1)), np.empty(count)
    for j in range(len(columns)):
        for a in range(count):
            point[a] = columns[j, nearest[a]]
        for a in range(np.uint64(count)):
            for b in range(a):
                K[a, b] += (point[a] - point[b]) ** 2
    for a in range(count):
        K[count, a] = squares[nearest[a]]
    profile(order, K.reshape(-1))
    for a in range(count):
        pivot = 1 / (K[a, a] + alpha)
        for b in range(a + 1, count + 1):
            share = K[b, a] * pivot
            for c in range(np.uint64(a + 1), np.uint64(b + 1)):
                K[b, c] -= share * K[c, a]
    return K[count, count]
