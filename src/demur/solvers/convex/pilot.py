"""A robust pilot fit: kernel ridge, tuned by leave-one-out on the rows that are not gross outliers.

It gives the robust learners their noise level, their residuals for resampling, and the middle of their grid.
One eigendecomposition serves throughout: with A = (K + αW⁻¹)⁻¹, leaving the rows O out turns A into
A − A·O A_OO⁻¹ A_O·.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg
from scipy.linalg import blas

from demur._utils import Array
from demur.solvers.linalg.exact import ExactProblem

_GROSS = 4.0  # robust deviations
_WILD = 6.0, 1.5  # robust deviations of the noise, and of y itself
_ABSURD = 3.0  # robust deviations of y
_PLATEAU = 1.003  # errors within this factor are a tie, which goes to the stronger penalty
_TUNING = 2.0  # degrees of freedom that choosing a shrinkage from the data can cost, as in James-Stein
_ROUNDS = 6
_FEWEST = 12  # with fewer rows, none can be called an outlier
_STEPS = np.logspace(-9, 1, 31)  # penalties, as shares of the trace


@dataclass(frozen=True)
class Pilot:
    """`fitted` never saw the `outliers`. `residuals` have the noise's variance, and are 0 at the outliers.

    `wild` marks the outliers that are far off on the scale of y too.
    `level` ∝ (K + αW⁻¹)⁻¹1 sums to 1: coefficients of a nearly constant function. 0 with no intercept.
    """

    alpha: float
    level: Array
    fitted: Array
    residuals: Array
    held_out: Array
    outliers: Array
    wild: Array
    noise: float

    def repeated(self, index: Array) -> "Pilot":
        """The same pilot for rows that are copies of the rows `index`."""
        parts: dict[str, Any] = {
            name: part[index] for name, part in vars(self).items() if isinstance(part, np.ndarray)
        }
        parts["level"] /= np.bincount(index)[index]
        return replace(self, **parts)


def deviation(values: Array) -> float:
    """A normal sample's deviation about zero, from a quantile that a quarter of outliers cannot carry off."""
    return float(np.quantile(np.abs(values), 0.75) / 1.1503)


def pilot(problem: ExactProblem) -> Pilot:
    rows, root = problem.rows, problem.root
    n, centre = len(rows), float(np.median(rows.y)) * problem.fit_intercept
    y = rows.y - centre
    spread = deviation(y) or float(np.abs(y).max()) or 1.0
    K, means, trace = problem.matrix()
    alphas = trace * _STEPS
    if n < 2 or not y.any():
        none = np.zeros(n, bool)
        return Pilot(float(alphas[-10]), problem.share, np.full(n, centre), y, y, none, none, spread)
    k, V = linalg.eigh(K.T, overwrite_a=True, check_finite=False, driver="evd")
    if k[0] < -1e-6 * trace / n:
        raise ValueError("The kernel matrix is not positive semidefinite. Check the kernel.")
    k, V = np.maximum(k[: n - problem.fit_intercept], 0.0), V[:, : n - problem.fit_intercept]
    inverse = 1 / (k[:, None] + alphas)
    diagonals = blas.dgemm(1.0, np.square(V), inverse)

    def duals(targets: Array) -> Array:
        return blas.dgemm(1.0, V, inverse * blas.dgemv(1.0, V, root * targets, trans=1)[:, None])

    def without(out: Array, dual: Array, at: int) -> tuple[Array, Array, Array]:
        """The dual, each row's residual when unseen, and the precision of that residual."""
        dual, diagonal = dual[:, at], diagonals[:, at]
        if not out.any():
            return dual, dual / diagonal, diagonal
        across = blas.dgemm(1.0, V, V[out] * inverse[:, at], trans_b=1)
        among = linalg.inv(across[out], check_finite=False)
        unseen = among @ dual[out]
        dual = np.where(out, 0.0, dual - blas.dgemv(1.0, across, unseen))
        diagonal = diagonal - np.einsum("ij,ij->i", blas.dgemm(1.0, across, among), across)
        diagonal[out] = 1 / among.diagonal()
        diagonal = np.maximum(diagonal, 1e-12 * diagonals[:, at])
        residuals = dual / diagonal
        residuals[out] = unseen
        return dual, residuals, diagonal

    # The wildest targets start outside, so that they can neither mask others nor swamp the rounding.
    usual = deviation(y - np.median(y))
    out = (np.abs(y - np.median(y)) > 2 * _GROSS * (usual or np.inf)) & (n >= _FEWEST)
    first = duals(np.where(out, np.median(y), y))
    at = int(np.abs(first / diagonals)[~out].mean(axis=0).argmin())
    for remaining in range(_ROUNDS, -1, -1):
        shown = np.where(out, np.median(y), y)
        dual = duals(shown)
        tried: dict[int, tuple[Array, Array, Array]] = {}
        while near := [j for j in (at, at - 1, at + 1) if 0 <= j < len(alphas) and j not in tried]:
            tried |= {j: without(out, dual, j) for j in near}
            errors = {j: np.square(tried[j][1][~out]).sum() for j in tried}
            at = max(j for j in errors if errors[j] <= _PLATEAU * min(errors.values()))
        dual, unseen, precision = tried[at]
        unseen = unseen / root + (y - shown)
        scaled = unseen * np.sqrt(alphas[at] * precision)
        # An isolated row's leverage would excuse any residual, so the range of y limits it too.
        absurd = np.abs(unseen) > _ABSURD * max(usual or np.inf, 2 * deviation(unseen))
        gross = (absurd | (np.abs(scaled) > _GROSS * max(deviation(scaled), 1e-6 * spread))) & (n >= _FEWEST)
        if not remaining or (gross == out).all():
            break
        out = gross
    fitted = y - np.where(out, unseen, alphas[at] * dual / root)
    level = problem.share - root * duals(means)[:, at]
    noise = max(deviation(scaled[~out]), 1e-6 * spread)
    far = (np.abs(scaled) > _WILD[0] * noise) & (np.abs(unseen) > _WILD[1] * (usual or np.inf))
    wild = out & (far | absurd)
    # The penalty was chosen to make these residuals small, which their leverage does not account for.
    freedom = alphas[at] * precision[~out].sum()
    residuals = scaled * ~out * np.sqrt(1 + _TUNING / freedom)
    return Pilot(float(alphas[at]), level, centre + fitted, residuals, unseen, out, wild, noise)
