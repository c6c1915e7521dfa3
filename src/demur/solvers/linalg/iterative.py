"""Least squares by iteration: refining an ill-conditioned fit, and ridge on a wide sparse matrix."""

import warnings
from dataclasses import replace
from functools import partial
from math import fsum

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr

from demur._utils import Array, DemurWarning
from demur._utils.resources import blocks
from demur.solvers.linalg.features import FeatureSolution, Triangle
from demur.solvers.linalg.spectrum import EPS
from demur.solvers.rows import Rows

# Iterative refinement of least squares: β += (XᵀWX)⁻¹XᵀW(y − Xβ), with that product in extra precision.
#
# Each factor of a product is split into a head of a few bits and a tail. The heads multiply and add with no
# rounding at all, even in BLAS, so only the terms that hold a tail are rounded, and are 2²⁰ times smaller.

_BITS = 20
_TERMS = 2 ** (52 - 2 * _BITS)  # the products of heads that add up exactly
_WELL_CONDITIONED = 100.0
_GOOD_ENOUGH = 1e-11


def refined(fit: FeatureSolution, summary: Triangle, rows: Rows) -> FeatureSolution:
    """The fit to `rows` after two steps, if it has no penalty, has full rank, and may have lost digits."""
    factor = fit.factor
    axes, mean, k = factor.map.axes, factor.map.mean, factor.spectrum.k
    if fit.alpha or len(k) < len(mean) or not _loses_digits(fit, summary):
        return fit
    for _ in range(2):
        parts = rows.reduce(partial(_gradient_terms, np.append(fit.coef, fit.intercept)), len(mean))
        gradient = np.array([fsum(terms) for terms in np.transpose(parts)])
        step = axes @ ((gradient[:-1] - mean * gradient[-1]) @ axes / k)
        shift = float(gradient[-1] * factor.base - mean @ step)
        fit = replace(fit, coef=fit.coef + step, intercept=fit.intercept + shift)
    return fit


def _loses_digits(fit: FeatureSolution, summary: Triangle) -> bool:
    """Whether the problem is ill-conditioned, and rounding X may move a coefficient in its eleventh digit."""
    factor = fit.factor
    # With the intercept last, the inverse of XᵀWX is root·rootᵀ, and `lengths` are those of the columns.
    root = factor.map.axes / np.sqrt(factor.spectrum.k)
    root = np.block([[root, np.zeros((len(root), 1))], [-factor.map.mean @ root, np.sqrt(factor.base)]])
    lengths = np.append(np.linalg.norm(summary.about(False)[:, : len(fit.coef)], axis=0), summary.weight**0.5)
    beta, gains = np.abs(np.append(fit.coef, fit.intercept)), np.linalg.norm(root, axis=1)
    condition = (gains * lengths).max()
    # A summary made by Cholesky loses digits as the condition squared, whatever the residuals.
    error = EPS * gains * condition * (lengths @ beta + np.sqrt(fit.objective))
    return bool(condition > _WELL_CONDITIONED and (error > _GOOD_ENOUGH * beta).any())


def _gradient_terms(beta: Array, rows: Rows) -> list[Array]:
    """Vectors whose exact sum is AᵀW(y − Aβ) to about 22 digits, A being X and a column of ones."""
    terms = []
    for block in blocks(len(rows), 1, 8 * _TERMS):
        some = rows[block]
        A = np.column_stack([some.X, np.ones(len(some))])
        unit = _power_of_two(np.abs(A).max(axis=0))
        A /= unit
        head, tail = _split(A, 1.0)
        high, low = _split(beta * unit, _power_of_two(np.abs(beta * unit).max()))
        residual, lost = _two_sum(some.y, -(head @ high))
        residual, lost = _two_sum(residual, lost - (head @ low + tail @ (beta * unit)))
        (w, w_low), (r, r_low) = (_split(v, _power_of_two(np.abs(v))) for v in (some.w, residual))
        high, low = _split(w * r, _power_of_two(np.abs(w * r).max()))
        low += w * r_low + w_low * residual + some.w * lost
        terms += [high @ head * unit, (low @ A + high @ tail) * unit]
    return terms


def _power_of_two(size: Array) -> Array:
    """The least that exceeds `size`. Scaling by it rounds nothing."""
    return np.ldexp(1.0, np.frexp(size)[1])


def _split(values: Array, limit: Array | float) -> tuple[Array, Array]:
    """Whole multiples of limit/2²⁰, and the rest."""
    step = np.maximum(limit * 2.0**-_BITS, np.finfo(float).tiny)
    head = np.rint(values / step) * step
    return head, values - head


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """a + b, and exactly what rounding took from it (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


# Ridge on a sparse matrix that is too wide to factorise.

_STEPS = 5_000


def solve_sparse(
    rows: Rows, unit: Array, alpha: float, centered: bool, rough: bool = False
) -> tuple[Array, float, float]:
    """Minimise Σ w(y − xᵀβ − b)² + α‖unit·β‖² by LSQR, and return β, b and the minimum."""
    X, root, share = rows.X, np.sqrt(rows.w), centered * rows.w / rows.w.sum()
    mean, level = share @ X, float(share @ rows.y)
    A = LinearOperator(
        X.shape,
        matvec=lambda v: root * (X @ (v / unit) - mean @ (v / unit)),
        rmatvec=lambda u: (X.T @ (root * u) - mean * (root @ u)) / unit,
        dtype=float,
    )
    tolerance, steps = (1e-4, 200) if rough else (1e-11, _STEPS)
    result = lsqr(A, root * (rows.y - level), np.sqrt(alpha), tolerance, tolerance, 1e12, steps)
    if result[1] in (3, 6, 7) and not rough:
        message = f"Least squares stopped short of the optimum after {result[2]:,} steps. Raise alpha."
        warnings.warn(message, DemurWarning, stacklevel=2)
    return result[0] / unit, level - float(mean @ (result[0] / unit)), float(result[4] ** 2)
