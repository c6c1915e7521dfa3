"""The one quadratic programme behind the Huber, Vapnik and sparse learners.

    minimise ½ cᵀ(K + diag d)c − qᵀc + Σ eᵢ|cᵢ|    with |cᵢ| ≤ uᵢ, and aᵀc held at its starting value

Cheap steps come near the optimum, and an active-set method ends on the optimality conditions.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from demur._utils import Array
from demur.solvers.convex.steps import JITTER, pivot, sweep, triangle

TIGHT = 1e-10
_PIVOTS = 60  # for each variable
_SWEEPS = 12  # for each variable
_NEWTON = 20


def times(K: Array, c: Array) -> Array:
    """Kc for a symmetric K, in the BLAS that the factorisations use."""
    return blas.dsymv(1.0, K.T, c)


@dataclass(frozen=True)
class Quadratic:
    """The programme above. `a` is zero if there is no equality; `unit` is a gradient that is large."""

    K: Array
    d: Array
    q: Array
    e: Array
    u: Array
    a: Array
    unit: float

    def solve(self, start: Array, rtol: float = TIGHT) -> tuple[Array, float, bool]:
        """From a feasible start, return c, the equality's multiplier, and whether c is optimal to `rtol`."""
        c, tol = start.copy(), rtol * self.unit
        if self.d.any():
            c = self._newton(c)
        g = self._gradient(c)
        plain = not self.a.any() or (self.a == 1).all()
        # Without a box, coordinate steps would spread over many variables, each to be pivoted out again.
        if plain and np.isfinite(self.u).any():
            rough = max(tol, 1e-3 * self.unit)
            sweep(self.K, self.d, self.e, self.u, bool(self.a.any()), c, g, rough, _SWEEPS * len(c))
        b, fault = self._conditions(c, g) if plain else (0.0, np.inf)
        if fault <= tol:
            return c, b, True
        done, b = self._pivot(c, g, tol)
        if not plain:
            return c, b, done
        b, fault = self._conditions(c, self._gradient(c))
        return c, b, done and fault <= max(2 * tol, 1e-2 * self.unit)

    def free(self, c: Array) -> Array:
        """The variables that are at neither a bound nor a kink."""
        return np.flatnonzero((np.abs(c) < self.u) & ((c != 0) | (self.e == 0)))

    def factor(self, free: Array, a: Array | None = None) -> Array:
        """The lower Cholesky factor of K + diag d, plus aaᵀ if given, on the variables `free`."""
        jitter = JITTER
        while jitter < 1e-5:
            block = triangle(self.K, free).T
            if a is not None:
                block = blas.dsyr(1.0, a[free], a=block, lower=1, overwrite_a=1)
            block[np.diag_indices(len(free))] += self.d[free] + jitter * block.diagonal() + 1e-200
            lower, failed = lapack.dpotrf(block, lower=1, overwrite_a=1)
            if not failed:
                return lower
            jitter *= 30
        raise ValueError("The kernel matrix is not positive semidefinite. Check the kernel.")

    def _gradient(self, c: Array) -> Array:
        return times(self.K, c) + self.d * c - self.q

    def _conditions(self, c: Array, g: Array) -> tuple[float, float]:
        """The multiplier of Σc that best meets the optimality conditions, and by how much it fails."""
        low = (g + np.where(c >= 0, self.e, -self.e))[c < self.u].min(initial=np.inf)
        high = (g + np.where(c <= 0, -self.e, self.e))[c > -self.u].max(initial=-np.inf)
        if not self.a.any():
            return 0.0, float(max(-low, high))
        return float(-(low + high) / 2), float((high - low) / 2)

    def _pivot(self, c: Array, g: Array, tol: float) -> tuple[bool, float]:
        n, inside = len(c), self.free(c)
        m, free, R = len(inside), np.zeros(n, np.int64), np.empty((n, n))
        size = np.sqrt(self.K.diagonal().mean() or 1.0) / (np.abs(self.a).max() or 1.0)
        a = self.a * size
        if m:
            free[:m], R[:m, :m] = inside, self.factor(inside, a).T
        done, b = pivot(self.K, self.d, self.e, self.u, a, c, g, free, R, m, tol, _PIVOTS * (n + 20))
        np.clip(c, -self.u, self.u, out=c)
        return done, b * size

    def _newton(self, start: Array) -> Array:
        """Swap many variables at once between free and bound (semismooth Newton); `start` if that cycles."""
        c, side = start, np.sign(start) * (np.abs(start) >= self.u * (1 - 1e-12))
        for _ in range(_NEWTON):
            free = np.flatnonzero((side == 0) & (self.u > 0))
            if not len(free):
                break
            c = side * np.where(side == 0, 0.0, self.u)
            sides = np.column_stack([-self._gradient(c)[free], self.a[free]])
            step, along = lapack.dpotrs(self.factor(free), sides, lower=1)[0].T
            c[free], b = step, 0.0
            if self.a.any():
                b = self.a @ (c - start) / (self.a[free] @ along)
                c[free] -= b * along
            stays = side * (self._gradient(c) + b * self.a) < 0
            previous, side = side, np.where(side == 0, np.sign(c) * (np.abs(c) > self.u), side * stays)
            if (side == previous).all():
                return c
        return start
