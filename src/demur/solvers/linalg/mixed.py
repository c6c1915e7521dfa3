"""The tridiagonal reduction in mixed precision, which takes about half the time.

The reduction is limited by the speed of memory, so single precision halves it. Its error is in proportion to
the matrix's norm, and a kernel matrix's few largest eigenvalues would make that swamp a weak penalty. The
first steps, being those of Lanczos, take just those eigenvalues out. So they are done in double precision.
Lanczos alone would not do: most of the eigenvalues lie above a weak penalty, and all those count.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from demur._utils import Array
from demur._utils.resources import blocks
from demur.solvers.linalg.spectrum import EPS, Spectrum
from demur.solvers.linalg.tridiagonal import Tridiagonal, reflect

_DOUBLE_STEPS = 64
_ERROR = 8 * 2.0**-24  # of the norm of what is reduced in single precision. This is measured, and no theorem
_RELATIVE_ERROR = 1e-5
_REFINEMENTS = 12


def rotate_mixed(matrix: Array, vector: Array) -> tuple[Array, Array, Callable[[Array], Array], float]:
    """As `rotate` for one vector (n, 1), and then how far an eigenvalue may be off beyond its fifth digit.

    The solver refines its answer against the matrix itself, and so has the accuracy of double precision.
    """
    matrix, diagonal = matrix.T, matrix.diagonal().copy()
    reduction, error = _reduce(matrix)
    matrix[np.diag_indices(len(matrix))] = diagonal  # the upper triangle is then the matrix as it was

    k, u = reduction.spectrum(reduction.reflect(vector, "T"))

    def solve(alphas: Array) -> Array:
        solution, residual = np.zeros_like(vector), vector
        for _ in range(_REFINEMENTS):
            solution += reduction.solve(reduction.reflect(residual, "T"), alphas)
            residual = vector - alphas * solution - blas.dsymv(1.0, matrix, solution[:, 0])[:, None]
            if blas.dnrm2(residual[:, 0]) <= EPS * (k[-1] + alphas[0]) * blas.dnrm2(solution[:, 0]):
                return solution
        return linalg.solve(matrix + alphas * np.eye(len(k)), vector, assume_a="sym")

    return k, u, solve, error


def _reduce(matrix: Array) -> tuple[Tridiagonal, float]:
    reflectors, tau, d, e = _first_steps(matrix)
    rest = matrix[len(d) :, len(d) :]
    unit = max(np.abs(rest.diagonal()).max(), EPS * np.abs(d).max(), np.finfo(float).tiny)
    single = np.zeros(rest.shape, np.float32, order="F")
    for band in blocks(len(rest), len(rest), 2**20):
        # The small constant keeps out subnormal numbers, on which arithmetic is many times slower.
        single[band.start :, band] = np.tril(rest[band.start :, band]) / unit + 1e-14
    later = Tridiagonal.of(single)
    norm = linalg.eigvalsh_tridiagonal(later.d, later.e, select="i", select_range=(len(rest) - 1,) * 2)[0]

    def both(vectors: Array, transpose: str) -> Array:
        if transpose == "T":
            vectors = reflect(reflectors, tau, vectors, "T")
        vectors = np.vstack([vectors[: len(d)], later.reflect(vectors[len(d) :], transpose)])
        return vectors if transpose == "T" else reflect(reflectors, tau, vectors, "N")

    return Tridiagonal(np.r_[d, unit * later.d], np.r_[e, unit * later.e], both), _ERROR * unit * abs(norm)


def _first_steps(matrix: Array) -> tuple[Array, Array, Array, Array]:
    """One panel of `dsytrd`, which SciPy does not offer alone. It updates the lower triangle in place.

    The reflectors V so far have made the matrix A − VWᵀ − WVᵀ, and that is formed only at the end.
    """
    V, W = (np.zeros((len(matrix), _DOUBLE_STEPS + 1), order="F") for _ in range(2))
    tau, d, e = np.zeros((3, _DOUBLE_STEPS))

    def update(x: Array) -> Array:
        # All calls stay in SciPy's BLAS: alternating with NumPy's leaves two pools of threads spinning.
        back = blas.dgemv(1.0, V, blas.dgemv(1.0, W, x, trans=1))
        return back + blas.dgemv(1.0, W, blas.dgemv(1.0, V, x, trans=1))

    for j in range(_DOUBLE_STEPS):
        column = matrix[:, j] - blas.dgemv(1.0, V, W[j]) - blas.dgemv(1.0, W, V[j])
        d[j], v = column[j], np.zeros(len(matrix))
        e[j], v[j + 2 :], tau[j] = lapack.dlarfg(len(v) - j - 1, column[j + 1], column[j + 2 :])
        v[j + 1] = 1.0
        w = tau[j] * (blas.dsymv(1.0, matrix, v, lower=1) - update(v))
        w[: j + 1] = 0.0
        V[:, j], W[:, j] = v, w - tau[j] / 2 * blas.ddot(w, v) * v
    blas.dsyr2k(-1.0, V, W, 1.0, matrix, lower=1, overwrite_c=1)
    return V, tau, d, e


def perturbed(spectrum: Spectrum, error: float) -> list[Spectrum]:
    """Spectra that an `error` in the matrix could have turned into this one, chosen to differ the most.

    All eigenvalues move up, or down, or each its own way. Those within the error of zero are not told apart,
    so the last spectrum gives the whole of their targets to one of them, as a faint signal would.
    """
    k, u = spectrum.k, spectrum.u
    signs = np.vstack([np.ones(len(k)), np.random.default_rng(0).choice([-1.0, 1.0], (2, len(k)))])
    moves = np.vstack([signs, -signs]) * (error + _RELATIVE_ERROR * k)
    spectra = [replace(spectrum, k=np.maximum(k + move, EPS * k[-1])) for move in moves]
    if faint := np.count_nonzero(k < error):
        gathered = np.r_[np.zeros(faint - 1), np.linalg.norm(u[:faint]), u[faint:]]
        spectra.append(replace(spectrum, k=np.r_[k[: faint - 1], error, k[faint:]], u=gathered))
    return spectra
