"""A Gaussian process for each row that has seen only the centres nearest to it."""

import numpy as np

from demur._utils import Array
from demur._utils.compiled import compiled, is_small
from demur.solvers.kernels.formulas import plain_profile, value_at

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
