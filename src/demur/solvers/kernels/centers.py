"""The choice of Nyström centres."""

import numpy as np
from scipy.linalg import lapack

from demur._utils import Array
from demur.solvers.kernels.blocks import lifted, nearest
from demur.solvers.kernels.formulas import STATIONARY
from demur.solvers.kernels.kernel import Basis, Kernel
from demur.solvers.rows import Rows

MAX_CENTERS = 8_000


def choose_centers(kernel: Kernel, sample: Rows, count: int, seed: int) -> Basis:
    """Start from `count` random rows, and drop any centre that the others span to within rounding."""
    centers = sample.sample(count, seed).X
    if kernel.family in STATIONARY and isinstance(centers, np.ndarray) and len(sample) > count:
        centers = _settle(kernel, centers.copy(), sample.sample(8 * count, seed).X)
    K = kernel(centers, centers)
    _, order, rank, _ = lapack.dpstrf(K.T, tol=1e-7 * K.diagonal().max(), lower=1, overwrite_a=1)
    return Basis(kernel, centers[np.sort(order[: max(rank, 1)] - 1)])


def _settle(kernel: Kernel, centers: Array, X: Array) -> Array:
    """Three steps of k-means in the kernel's metric, which span a smooth function better than random rows."""
    # Rounding hides the last-digit differences that other units make, which would break ties.
    points = np.round(kernel.place(X), 6)

    for _ in range(3):
        owner, sums = nearest(points, lifted(np.round(kernel.place(centers), 6))), np.zeros_like(centers)
        np.add.at(sums, owner, X - centers[owner])
        centers += sums / np.maximum(np.bincount(owner, minlength=len(centers)), 1)[:, None]
    return centers
