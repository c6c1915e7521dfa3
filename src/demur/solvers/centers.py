"""The choice of Nyström centres."""

import numpy as np
from scipy.linalg import lapack

from demur.kernels.kernel import Basis, Kernel
from demur.solvers.rows import Rows


def choose_centers(kernel: Kernel, sample: Rows, count: int, seed: int) -> Basis:
    """Take `count` rows at random, less any that the others span already to within rounding."""
    centers = sample.sample(count, seed).X
    K = kernel(centers, centers)
    _, order, rank, _ = lapack.dpstrf(K.T, tol=1e-7 * K.diagonal().max(), lower=1, overwrite_a=1)
    return Basis(kernel, centers[np.sort(order[: max(rank, 1)] - 1)])
