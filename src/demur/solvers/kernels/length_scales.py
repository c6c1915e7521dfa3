"""Learning a kernel's family and its length scales from the evidence."""

import warnings
from dataclasses import dataclass

import numpy as np
import scipy

from demur._utils import Array, DemurWarning
from demur._utils.progress import report
from demur._utils.resources import threaded
from demur.solvers.kernels.kernel import with_slopes
from demur.solvers.linalg.unlocked import factorise, invert
from demur.solvers.rows import Rows

Span = tuple[float, float]
ANY_ALPHA = (0.0, np.inf)

_SPREAD = 1.0  # the prior's deviation of the log length scales about their mean
_SINGULAR = 1e12  # stands for −ln p(y) where the matrix cannot be factorised
_SCREEN = 400  # rows that find the neighbourhood of the optimum, before all of them refine it
_PART = 500  # rows of each neighbourhood, in a quick search


@dataclass(frozen=True)
class Tuning:
    """A family, its length scales, and the penalty per unit of weight that went with them."""

    family: str
    scales: Array
    alpha: float


def evidence(theta: Array, family: str, rows: Rows, centered: bool, gradient: bool = True) -> tuple:
    """Return −ln p(y), less a constant, and its gradient in θ = (ln ℓ₁ … ln ℓ_d, ln α).

    y ~ N(b·1, s²(K + αW⁻¹)), with s² at its optimum and b, if `centered`, integrated out. For several
    targets it is their mean, each with its own s² and b.
    """
    X, y, noise = rows.X * np.exp(-theta[:-1]), rows.y.reshape(len(rows), -1), np.exp(theta[-1]) / rows.w
    n, ones = len(y) - centered, np.ones(len(y))
    A, slopes = (upper.T for upper in with_slopes(family, X))
    A[np.diag_indices(len(y))] += noise
    if (lower := factorise(A)) is None:
        return _SINGULAR, np.zeros_like(theta)
    c, g = np.hsplit(scipy.linalg.lapack.dpotrs(lower, np.column_stack([y, ones]), lower=1)[0], [-1])
    mass = g.sum()
    c = c - centered * g * (c.sum(axis=0) / mass)
    fit = np.maximum((c * y).sum(axis=0), 1e-300)
    value = 0.5 * (n * np.log(fit).mean() + centered * np.log(mass)) + np.log(lower.diagonal()).sum()
    if not gradient:
        return value, None

    # d value = ½ tr(M dA). Only M's lower triangle is filled, and all calls stay in SciPy's BLAS:
    # alternating with NumPy's leaves two pools of threads spinning against each other.
    M = invert(lower)
    outer = np.hstack([c * np.sqrt(n / fit / len(fit)), g * np.sqrt(centered / abs(mass))])
    M = scipy.linalg.blas.dsyrk(-1.0, outer, 1.0, M, lower=1, overwrite_c=1)
    by_alpha = 0.5 * (M.diagonal() * noise).sum()
    M *= slopes
    products = scipy.linalg.blas.dsymm(1.0, M, np.column_stack([X, ones]), lower=1)
    return value, np.append((X * (X * products[:, -1:] - products[:, :-1])).sum(axis=0), by_alpha)


def tune(
    rows: Rows,
    families: tuple[str, ...],
    centered: bool,
    scales: Array | None = None,
    alphas: Span = ANY_ALPHA,
    quick: bool = False,
) -> Tuning:
    """Choose among `families`, and learn the length scales unless they are given.

    The penalty stays within `alphas`: scales that suit a penalty far below the one used would underfit.
    A `quick` search takes the rows a neighbourhood at a time.
    """
    # Copies of a row would pass for proof that there is no noise.
    first, weights = rows.originals()
    rows = Rows(rows.X[first], rows.y[first], weights)
    mean, unit = rows.scaling()
    weight = rows.w.mean()
    y = rows.y.reshape(len(rows), -1)
    y = (y - centered * y.mean(axis=0))[:, np.ptp(y, axis=0) > 0]
    varying = np.ptp(rows.X, axis=0) > 0
    start = np.log(
        np.full(len(unit), np.sqrt(2.0 * max(varying.sum(), 1))) if scales is None else scales / unit
    )
    low, high = np.log(np.clip(np.divide(alphas, weight), 1e-6, 1e3))
    theta = np.append(start[varying], np.clip(np.log(0.05), low, high))
    family = families[len(families) // 2]
    if len(rows) > 3 and varying.any() and y.size:
        # Rounding hides the last-digit differences that other units make, which a search would amplify.
        X, y = (
            np.round((rows.X - mean) / unit, 6)[:, varying],
            np.round(y / np.sqrt(np.mean(y**2, axis=0)), 6),
        )
        scaled = Rows(X, y, rows.w / weight)
        family, theta = _search(scaled, families, centered, theta, scales is None, (low, high), quick)
    start[varying] = theta[:-1]
    return Tuning(
        family, np.exp(start) * unit if scales is None else scales, float(np.exp(theta[-1]) * weight)
    )


def _search(
    rows: Rows,
    families: tuple[str, ...],
    centered: bool,
    theta: Array,
    free: bool,
    span: Span,
    quick: bool,
) -> tuple[str, Array]:
    limits = [(-5.0, 9.0) if free else (t, t) for t in theta[:-1]] + [span]

    def total(theta: Array, family: str, parts: list[Rows], gradient: bool = True) -> list:
        each = threaded(lambda part: evidence(theta, family, part, centered, gradient), parts)
        return [sum(term[0] for term in each), sum(term[1] for term in each) if gradient else None]

    def descend(family: str, parts: list[Rows], theta: Array, steps: int) -> tuple[float, Array]:
        def loss(theta: Array) -> tuple[float, Array]:
            value, gradient = total(theta, family, parts)
            apart = np.append(theta[:-1] - theta[:-1].mean(), 0.0) / _SPREAD
            return (value + apart @ apart / 2) / size, (gradient + apart / _SPREAD) / size

        count = sum(map(len, parts))
        size = np.sqrt(count * len(parts))  # L-BFGS-B's first step is the gradient itself
        history = [np.inf]

        def settle(intermediate_result: "scipy.optimize.OptimizeResult") -> None:
            history.append(intermediate_result.fun * size)
            report(f"learning {family} length scales on {count:,} rows", len(history) - 1, unit="steps")
            if len(history) > 3 and history[-3] - history[-1] < 0.2 * len(parts):
                raise StopIteration

        options = {"maxiter": steps, "maxfun": 2 * steps, "maxcor": 20}
        optimum = scipy.optimize.minimize(
            loss, theta, jac=True, bounds=limits, callback=settle, options=options
        )
        # The limits on steps are deliberate, and rounding alone can end a line search near the optimum.
        if not optimum.fun * size < _SINGULAR / 2:
            warnings.warn(
                f"The search for {family} length scales failed: the kernel matrix is singular to rounding, "
                "most likely from uneven weights. Even out sample_weight, or give kernel and length_scale.",
                DemurWarning,
                stacklevel=2,
            )
        return optimum.fun * size, optimum.x

    def split(theta: Array) -> list[Rows]:
        return _neighbourhoods(rows, np.exp(theta[:-1])) if quick else [rows]

    few = rows.sample(_SCREEN * 3 // 4 if quick else _SCREEN, 0)
    middle = families[len(families) // 2]
    optima = {middle: descend(middle, [few], theta, 40)}
    for family in families:
        if family != middle:
            start = optima[middle][1].copy()
            start[:-1] += free * (_REACH[family] - _REACH[middle])
            optima[family] = descend(family, [few], start, 15)
    if few is rows:
        family = min(optima, key=lambda name: optima[name][0])
        return family, optima[family][1]
    parts = split(optima[middle][1])
    if len(optima) > 1:
        middle = min(optima, key=lambda name: total(optima[name][1], name, parts, False)[0])
    return middle, descend(middle, parts, optima[middle][1], 20)[1]


def _neighbourhoods(rows: Rows, scales: Array) -> list[Rows]:
    """Halve the rows along their longest side until each part is small.

    The sum of the parts' evidence costs far less than the whole's, and still sees the nearest pairs.
    """
    if len(rows) <= _PART:
        return [rows]
    order = np.argsort(rows.X[:, (rows.X.std(axis=0) / scales).argmax()], kind="stable")
    return [part for half in np.array_split(order, 2) for part in _neighbourhoods(rows[half], scales)]


# Rougher families need longer scales for the same fit. These logarithms only set where a search starts.
_REACH = {"rbf": 0.0, "matern52": 0.5, "matern32": 0.9, "matern12": 2.0}
