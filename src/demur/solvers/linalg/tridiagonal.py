"""Eigenvalues and rotated vectors, at about half the price of an eigendecomposition."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from demur._utils import Array
from demur._utils.compiled import compiled

_STEPS = 100  # for each eigenvalue; two or three are usual


def rotate(matrix: Array, vectors: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
    """With matrix = V diag(k) Vᵀ, return k ascending, Vᵀ·vectors, and a solver.

    `vectors` is (n, t). The solver takes an α for each, and gives each (matrix + αI)⁻¹·vector.
    The matrix is overwritten.
    """
    n = len(vectors)
    if n == 1:
        return matrix[0].copy(), vectors.copy(), lambda alphas: vectors / (matrix[0] + alphas)
    work = int(lapack.dsytrd_lwork(n, lower=1)[0])
    reflectors, d, e, tau, _ = lapack.dsytrd(matrix.T, lower=1, lwork=work, overwrite_a=1)
    reduced = _reflect(reflectors.T, tau, np.array(vectors.T, order="C"), False)

    def solve(alphas: Array) -> Array:
        solved = [lapack.dgtsv(e, d + alpha, e, one)[3] for alpha, one in zip(alphas, reduced, strict=True)]
        return _reflect(reflectors.T, tau, np.array(solved), True).T

    size = max(np.abs(d).max(), np.abs(e).max()) or 1.0
    k, u = d / size, np.array(reduced.T, order="C")
    if not _implicit_ql(k, np.append(e / size, 0.0), u, _STEPS):
        raise np.linalg.LinAlgError(
            f"The kernel matrix's eigenvalues did not converge in {_STEPS} steps. Check that the kernel's "
            "values are finite, or use criterion='loo', which takes them from another routine."
        )
    order = np.argsort(k)
    return k[order] * size, u[order], solve


@compiled(fastmath=True)
def _reflect(reflectors: Array, tau: Array, u: Array, back: bool) -> Array:
    for i in range(len(tau)):
        j = len(tau) - 1 - i if back else i
        v = reflectors[j, j + 2 :]
        for row in u:
            tail, step = row[j + 2 :], row[j + 1]
            for m in range(len(v)):
                step += v[m] * tail[m]
            step *= tau[j]
            row[j + 1] -= step
            for m in range(len(v)):
                tail[m] -= step * v[m]
    return u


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
