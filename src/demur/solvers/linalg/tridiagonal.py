"""Eigenvalues and rotated vectors, at about half the price of an eigendecomposition."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy

from demur._utils import Array
from demur._utils.compiled import compiled
from demur._utils.resources import blocks
from demur.solvers.linalg.spectrum import EPS, Spectrum
from demur.solvers.linalg.unlocked import reduce_to_tridiagonal

_STEPS = 100  # for each eigenvalue; two or three are usual
_LAPACK_ROWS = 1_200  # up to here T's eigenvectors cost little, and spare a first run the compiling


def rotate(matrix: Array, vectors: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
    """With matrix = V diag(k) Vᵀ, return k ascending, Vᵀ·vectors, and a solver.

    `vectors` is (n, t). The solver takes an α for each, and gives each (matrix + αI)⁻¹·vector.
    The matrix is overwritten.
    """
    if len(vectors) == 1:
        return matrix[0].copy(), vectors.copy(), lambda alphas: vectors / (matrix[0] + alphas)
    reduction = Tridiagonal.of(matrix.T)
    reduced = reduction.reflect(vectors, "T")
    return *reduction.spectrum(reduced), lambda alphas: reduction.solve(reduced, alphas)


@dataclass(frozen=True)
class Tridiagonal:
    """A symmetric matrix as QTQᵀ. T has the diagonal `d`, with `e` beside it.

    `reflect(vectors, "N")` is Q·vectors, and with "T" it is Qᵀ·vectors, which are called `reduced`.
    """

    d: Array
    e: Array
    reflect: Callable[[Array, str], Array]

    @classmethod
    def of(cls, matrix: Array) -> "Tridiagonal":
        """Reduce the lower triangle of a matrix in Fortran order, in place and in its own precision."""
        reflectors, d, e, tau = reduce_to_tridiagonal(matrix)
        return cls(d.astype(float), e.astype(float), partial(reflect, reflectors, tau))

    def solve(self, reduced: Array, alphas: Array) -> Array:
        """(matrix + αI)⁻¹·vector, with an α for each vector."""
        pairs = zip(alphas, reduced.T, strict=True)
        solved = [scipy.linalg.lapack.dgtsv(self.e, self.d + alpha, self.e, one)[3] for alpha, one in pairs]
        return self.reflect(np.transpose(solved), "N")

    def spectrum(self, reduced: Array) -> tuple[Array, Array]:
        """The eigenvalues, ascending, and the vectors in the eigenbasis."""
        if len(self.d) <= _LAPACK_ROWS:
            with suppress(np.linalg.LinAlgError, ValueError):  # the loop below succeeds, or names the cause
                k, vectors = scipy.linalg.eigh_tridiagonal(self.d, self.e)
                return k, scipy.linalg.blas.dgemm(1.0, vectors, reduced, trans_a=1)
        size = max(np.abs(self.d).max(), np.abs(self.e).max()) or 1.0
        k, u = self.d / size, np.array(reduced, order="C")
        if not _implicit_ql(k, np.append(self.e / size, 0.0), u, _STEPS):
            raise np.linalg.LinAlgError(
                f"The kernel matrix's eigenvalues did not converge in {_STEPS} steps. Check that the "
                "kernel's values are finite, or use criterion='loo', which takes them from another routine."
            )
        order = np.argsort(k)
        return k[order] * size, u[order]


def reflect(reflectors: Array, tau: Array, vectors: Array, transpose: str) -> Array:
    """Q·vectors or Qᵀ·vectors, for the Q of `sytrd`: that of a QR factorisation of all rows but the first."""
    # A view that starts one element in spares a copy. The unused first row wraps round to its end, as zeros.
    n = len(vectors)
    reflectors[0, 1:] = 0
    below = reflectors.ravel("F")[1 : 1 + n * len(tau)].reshape((n, len(tau)), order="F")
    size = np.abs(vectors).max(axis=0) + np.finfo(float).tiny  # single precision has a narrow range
    padded = np.vstack([vectors[1:] / size, np.zeros_like(size)]).astype(reflectors.dtype)
    # The least workspace asks for one reflector at a time, which is the faster way for a few vectors.
    work = len(size) if len(size) < 8 else 64 * len(size) + 4160
    turned = scipy.linalg.lapack.get_lapack_funcs("ormqr", (reflectors,))(
        "L", transpose, below, tau, padded, work
    )[0]
    return np.vstack([vectors[:1], turned[:-1] * size])


@compiled()
def _implicit_ql(d: Array, e: Array, u: Array, steps: int) -> bool:
    """Turn d into the eigenvalues and rotate u, in place. Return whether all of them converged."""
    # LAPACK offers all the eigenvectors or none. Turning a vector instead costs O(n²) in all.
    # The matrix has norm about 1, so 1e-17 is below the error that the reduction has already made.
    n = len(d)
    for top in range(n):
        for step in range(steps + 1):
            end = top
            while end < n - 1 and abs(e[end]) > 1e-17 + 1.1e-16 * (abs(d[end]) + abs(d[end + 1])):
                end += 1
            if end == top:
                break
            if step == steps:
                return False
            g = (d[top + 1] - d[top]) / (2 * e[top])
            g = d[end] - d[top] + e[top] / (g + np.copysign(np.sqrt(g * g + 1), g))
            sine, cosine, shift = 1.0, 1.0, 0.0
            for i in range(end - 1, top - 1, -1):
                f, b = sine * e[i], cosine * e[i]
                r = np.sqrt(f * f + g * g)
                e[i + 1] = r
                sine, cosine = (f / r, g / r) if r > 0 else (0.0, 1.0)
                g = d[i + 1] - shift
                r = (d[i] - g) * sine + 2 * cosine * b
                shift = sine * r
                d[i + 1] = g + shift
                g = cosine * r - b
                for t in range(u.shape[1]):
                    upper, lower = u[i, t], u[i + 1, t]
                    u[i, t], u[i + 1, t] = cosine * upper - sine * lower, sine * upper + cosine * lower
            d[top] -= shift
            e[top], e[end] = g, 0.0
    return bool(np.isfinite(d).all())


# The tridiagonal reduction in mixed precision, which takes about half the time.
#
# The reduction is limited by the speed of memory, so single precision halves it. Its error is in proportion
# to the matrix's norm, and a kernel matrix's few largest eigenvalues would make that swamp a weak penalty.
# The first steps, being those of Lanczos, take just those eigenvalues out. So they are done in double
# precision. Lanczos alone would not do: most of the eigenvalues lie above a weak penalty, and all those
# count.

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
            residual = (
                vector - alphas * solution - scipy.linalg.blas.dsymv(1.0, matrix, solution[:, 0])[:, None]
            )
            if scipy.linalg.blas.dnrm2(residual[:, 0]) <= EPS * (k[-1] + alphas[0]) * scipy.linalg.blas.dnrm2(
                solution[:, 0]
            ):
                return solution
        return scipy.linalg.solve(matrix + alphas * np.eye(len(k)), vector, assume_a="sym")

    return k, u, solve, error


def _reduce(matrix: Array) -> tuple[Tridiagonal, float]:
    matrix = np.require(matrix, float, ["F", "W", "A"])  # BLAS overwrites no other kind
    reflectors, tau, d, e = _first_steps(matrix)
    rest = matrix[len(d) :, len(d) :]
    unit = max(np.abs(rest.diagonal()).max(), EPS * np.abs(d).max(), np.finfo(float).tiny)
    single = np.zeros(rest.shape, np.float32, order="F")
    for band in blocks(len(rest), len(rest), 2**20):
        # The small constant keeps out subnormal numbers, on which arithmetic is many times slower.
        single[band.start :, band] = np.tril(rest[band.start :, band]) / unit + 1e-14
    later = Tridiagonal.of(single)
    norm = scipy.linalg.eigvalsh_tridiagonal(later.d, later.e, select="i", select_range=(len(rest) - 1,) * 2)[
        0
    ]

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
        back = scipy.linalg.blas.dgemv(1.0, V, scipy.linalg.blas.dgemv(1.0, W, x, trans=1))
        return back + scipy.linalg.blas.dgemv(1.0, W, scipy.linalg.blas.dgemv(1.0, V, x, trans=1))

    for j in range(_DOUBLE_STEPS):
        column = matrix[:, j] - scipy.linalg.blas.dgemv(1.0, V, W[j]) - scipy.linalg.blas.dgemv(1.0, W, V[j])
        d[j], v = column[j], np.zeros(len(matrix))
        e[j], v[j + 2 :], tau[j] = scipy.linalg.lapack.dlarfg(len(v) - j - 1, column[j + 1], column[j + 2 :])
        v[j + 1] = 1.0
        w = tau[j] * (scipy.linalg.blas.dsymv(1.0, matrix, v, lower=1) - update(v))
        w[: j + 1] = 0.0
        V[:, j], W[:, j] = v, w - tau[j] / 2 * scipy.linalg.blas.ddot(w, v) * v
    scipy.linalg.blas.dsyr2k(-1.0, V, W, 1.0, matrix, lower=1, overwrite_c=1)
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
