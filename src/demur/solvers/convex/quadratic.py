"""The one quadratic programme behind the Huber, Vapnik and sparse learners.

    minimise ½ cᵀ(K + diag d)c − qᵀc + Σ eᵢ|cᵢ|    with |cᵢ| ≤ uᵢ, and aᵀc held at its starting value

Cheap steps come near the optimum, and an active-set method ends on the optimality conditions.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from demur._utils import Array
from demur._utils.compiled import compiled

# The compiled loops of `quadratic`. Each moves c in place, and keeps the gradient g = Qc − q beside it.
#
# Throughout, Q = K + diag(d), `e` weighs |c|, `u` bounds |c|, and `a` is the equality's row, or all zero.

JITTER = 1e-13  # on the factor's diagonal only: it shortens steps, and does not move the optimum
_compiled = compiled(fastmath={"reassoc", "contract", "nsz"})


@_compiled
def _slopes(c: float, e: float, u: float) -> tuple[float, float]:
    """The slope of e|c| just above and just below c, infinite past a bound."""
    return (np.inf if c >= u else (e if c >= 0 else -e)), (-np.inf if c <= -u else (-e if c <= 0 else e))


@_compiled
def _stop(c: float, e: float, u: float, way: float) -> float:
    """The first kink or bound that c meets when it moves that way."""
    return 0.0 if e > 0 and c * way < 0 else way * u


@_compiled
def sweep(
    K: Array, d: Array, e: Array, u: Array, paired: bool, c: Array, g: Array, tol: float, steps: int
) -> None:
    """Greedy coordinate descent; if `paired`, on two at once so that Σc stays (second-order SMO)."""
    n = len(c)
    curve, up, down, score = np.diag(K) + d, np.empty(n), np.empty(n), np.empty(n)
    bits = score.view(np.int64)
    least = 1e-12 * curve.max() + 1e-300
    for k in range(n):
        up[k], down[k] = _slopes(c[k], e[k], u[k])
    for _ in range(steps):
        if not paired:
            for k in range(n):
                score[k] = max(-(g[k] + up[k]), g[k] + down[k], 0.0)
            i = _largest(bits)
            if score[i] <= tol:
                return
            way = 1.0 if g[i] + up[i] < 0 else -1.0
            _move(K, d, e, u, c, g, up, down, i, way, score[i] / max(curve[i], least))
            continue
        i, low, high = 0, np.inf, -np.inf
        for k in range(n):
            if g[k] + up[k] < low:
                i, low = k, g[k] + up[k]
            high = max(high, g[k] + down[k])
        if high - low <= 2 * tol:
            return
        row, curvature = K[i], curve[i]
        for k in range(n):
            score[k] = max(g[k] + down[k] - low, 0.0) ** 2 / max(curvature + curve[k] - 2 * row[k], least)
        j = _largest(bits)
        step = (g[j] + down[j] - low) / max(curvature + curve[j] - 2 * row[j], least)
        step = min(step, _stop(c[i], e[i], u[i], 1.0) - c[i], c[j] - _stop(c[j], e[j], u[j], -1.0))
        _move(K, d, e, u, c, g, up, down, i, 1.0, step)
        _move(K, d, e, u, c, g, up, down, j, -1.0, step)


@_compiled
def _largest(bits: Array) -> int:
    # Positive doubles order as their bits do, and a maximum of integers is vectorised.
    top = 0
    for k in range(len(bits)):
        top = max(top, bits[k])
    for k in range(len(bits)):
        if bits[k] == top:
            return k
    return 0


@_compiled
def _move(
    K: Array,
    d: Array,
    e: Array,
    u: Array,
    c: Array,
    g: Array,
    up: Array,
    down: Array,
    i: int,
    way: float,
    step: float,
) -> None:
    stop = _stop(c[i], e[i], u[i], way)
    value = stop if step >= abs(stop - c[i]) * (1 - 1e-14) else c[i] + way * step
    _shift(K, d, g, i, value - c[i])
    c[i] = value
    up[i], down[i] = _slopes(value, e[i], u[i])


@_compiled
def _shift(K: Array, d: Array, g: Array, i: int, change: float) -> None:
    row = K[i]
    for k in range(len(g)):
        g[k] += change * row[k]
    g[i] += change * d[i]


@_compiled
def pivot(
    K: Array, d: Array, e: Array, u: Array, a: Array, c: Array, g: Array, free: Array, R: Array, m: int,
    tol: float, steps: int,
) -> tuple[bool, float]:  # fmt: skip
    """The primal active-set method. RᵀR is Q + aaᵀ on free[:m], and is updated as that set changes.

    Returns whether the optimality conditions hold, and the equality's multiplier.
    """
    n, tied, b = len(c), (a != 0).any(), 0.0
    root, sign, seen = np.sqrt(np.abs(np.diag(K)) + d), np.sign(c), c.copy()
    held = np.ones(n, np.bool_)
    held[free[:m]] = False
    pull = -(g + e * sign)
    for _ in range(steps):
        F = free[:m]
        p = _forward(R, pull[F] - b * a[F])
        if tied and (a[F] != 0).any():
            v = _forward(R, a[F])
            more = (p * v).sum() / (v * v).sum()
            p, b = (p - more * v) * (m > 1), b + more
        _backward(R, p)

        share, blocked, stop = 1.0, -1, 0.0
        for k in range(m):
            if p[k] != 0:
                i = F[k]
                edge = 0.0 if e[i] > 0 and sign[i] * p[k] < 0 else np.sign(p[k]) * u[i]
                if (edge - c[i]) / p[k] < share:
                    share, blocked, stop = max((edge - c[i]) / p[k], 0.0), k, edge
        for k in range(m):
            c[F[k]] += share * p[k]
            pull[F[k]] -= share * (pull[F[k]] - b * a[F[k]])
        if blocked >= 0:
            c[F[blocked]], held[F[blocked]] = stop, True
            _remove(R, free, m, blocked)
            m -= 1
            continue

        size = 0.0
        for i in range(n):
            size += root[i] * abs(c[i])
            if c[i] != seen[i]:
                _shift(K, d, g, i, c[i] - seen[i])
                seen[i] = c[i]
        j, way, worst, settled = -1, 0.0, 0.0, True
        for i in range(n):
            slope, limit = g[i] + b * a[i], tol + 1e-15 * size * root[i]
            if held[i]:
                above, below = _slopes(c[i], e[i], u[i])
                gain = max(-(slope + above), slope + below)
                if gain > limit and gain > worst:
                    j, way, worst = i, (1.0 if slope + above < 0 else -1.0), gain
            else:
                pull[i] = -(g[i] + e[i] * sign[i])
                settled &= abs(slope + e[i] * sign[i]) <= limit
        if j >= 0:
            sign[j], held[j] = (np.sign(c[j]) if c[j] != 0 else way), False
            pull[j] = -(g[j] + e[j] * sign[j])
            column, diagonal = _forward(R, K[j][F] + a[j] * a[F]), K[j, j] + d[j] + a[j] ** 2
            R[:m, m], R[m, m] = (
                column,
                np.sqrt(max(diagonal - (column**2).sum(), 0.0) + JITTER * diagonal + 1e-200),
            )
            free[m] = j
            m += 1
        elif settled:
            return True, b
    return False, b


@_compiled
def _forward(R: Array, x: Array) -> Array:
    m = len(x)
    for i in range(m):
        x[i] /= R[i, i]
        value, row, rest = x[i], R[i, i + 1 : m], x[i + 1 :]
        for k in range(len(rest)):
            rest[k] -= value * row[k]
    return x


@_compiled
def _backward(R: Array, x: Array) -> None:
    m = len(x)
    for i in range(m - 1, -1, -1):
        total, row, rest = 0.0, R[i, i + 1 : m], x[i + 1 :]
        for k in range(len(rest)):
            total += row[k] * rest[k]
        x[i] = (x[i] - total) / R[i, i]


@_compiled
def _remove(R: Array, free: Array, m: int, gone: int) -> None:
    """Delete a column, and make R triangular again by Givens rotations."""
    for i in range(m):
        row = R[i, max(gone, i - 1) : m]
        for k in range(len(row) - 1):
            row[k] = row[k + 1]
    for i in range(gone, m - 1):
        free[i] = free[i + 1]
        upper, lower = R[i, i : m - 1], R[i + 1, i : m - 1]
        length = np.hypot(upper[0], lower[0])
        cos, sin = upper[0] / length, lower[0] / length
        for k in range(len(upper)):
            upper[k], lower[k] = cos * upper[k] + sin * lower[k], cos * lower[k] - sin * upper[k]


@compiled()
def triangle(K: Array, index: Array) -> Array:
    """The upper triangle of K[index, index], and zeros below: all that Cholesky reads, in one copy."""
    block = np.zeros((len(index), len(index)))
    for i in range(len(index)):
        row = K[index[i]]
        for j in range(i, len(index)):
            block[i, j] = row[index[j]]
    return block


# The one quadratic programme behind the Huber, Vapnik and sparse learners.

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
