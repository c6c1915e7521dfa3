"""Eigenvalues and rotated vectors, at about half the price of an eigendecomposition."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import blas, eigh_tridiagonal, lapack

from demur._utils import Array
from demur._utils.compiled import compiled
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
        solved = [lapack.dgtsv(self.e, self.d + alpha, self.e, one)[3] for alpha, one in pairs]
        return self.reflect(np.transpose(solved), "N")

    def spectrum(self, reduced: Array) -> tuple[Array, Array]:
        """The eigenvalues, ascending, and the vectors in the eigenbasis."""
        if len(self.d) <= _LAPACK_ROWS:
            with suppress(np.linalg.LinAlgError, ValueError):  # the loop below succeeds, or names the cause
                k, vectors = eigh_tridiagonal(self.d, self.e)
                return k, blas.dgemm(1.0, vectors, reduced, trans_a=1)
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
    turned = lapack.get_lapack_funcs("ormqr", (reflectors,))("L", transpose, below, tau, padded, work)[0]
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
