"""A likely value for each target that is known only to lie in an interval.

This is Tobit regression by expectation-maximisation. A ridge fit on linear and Gaussian kernel features gives
each row a normal law; the interval cuts that off; and the mean of what is left is the row's next target.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from demur._utils import Array
from demur.solvers.rows import sample_positions

_CENTERS, _ROWS, _ROUNDS = 200, 20_000, 40


@dataclass(frozen=True)
class Tobit:
    mean: Array
    unit: Array
    centers: Array
    coef: Array
    intercept: float
    deviation: float

    @classmethod
    def fit(cls, X: Array, low: Array, high: Array) -> "Tobit":
        """To rows X (n, d) whose targets lie from `low` to `high`. At most one end of each is infinite."""
        some = sample_positions(len(X), _ROWS, 0)
        X, low, high = X[some], low[some], high[some]
        mean, unit = X.mean(axis=0), np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), np.inf)
        unit = unit * np.sqrt(max(np.isfinite(unit).sum(), 1))
        centers = (X[sample_positions(len(X), _CENTERS, 0)] - mean) / unit
        values, vectors = np.linalg.eigh(_kernel(centers, centers))
        whitening = (vectors / np.sqrt(np.abs(values)))[:, values > 1e-8 * values[-1]]
        features = _kernel((X - mean) / unit, centers) @ whitening
        U, singular, Vt = np.linalg.svd(features - (level := features.mean(axis=0)), full_matrices=False)
        y, spread = np.where(np.isfinite(high), high, low), np.zeros(len(X))
        shrink = _shrinkage(singular, U.T @ (y - y.mean()), y.var() * len(y), len(y))
        for _ in range(_ROUNDS):
            fitted = y.mean() + U @ (shrink * (U.T @ y))
            squares = np.square(y - fitted).sum() + spread.sum()
            deviation = max(float(np.sqrt(squares / max(len(y) - shrink.sum() - 1, 1))), 1e-300)
            y, spread = truncated_moments(fitted, deviation, low, high)
        coef = Vt.T @ (shrink * (U.T @ y) / np.maximum(singular, 1e-300))
        return cls(mean, unit, centers, whitening @ coef, float(y.mean() - level @ coef), deviation)

    def impute(self, X: Array, low: Array, high: Array) -> Array:
        fitted = _kernel((X - self.mean) / self.unit, self.centers) @ self.coef + self.intercept
        return truncated_moments(fitted, self.deviation, low, high)[0]


def _kernel(Z: Array, centers: Array) -> Array:
    Z = Z.clip(-10, 10)
    product = Z @ centers.clip(-10, 10).T
    squares = np.square(Z).sum(axis=1)[:, None] + np.square(centers.clip(-10, 10)).sum(axis=1) - 2 * product
    return np.asarray(4 * product + np.exp(-squares))


def _shrinkage(singular: Array, rotated: Array, total: float, rows: int) -> Array:
    """The ridge's factor on each axis, at the penalty with the best generalised cross-validation."""
    factors = singular**2 / (singular**2 + np.logspace(-3, 3, 13)[:, None])
    squares = total - (factors * (2 - factors)) @ rotated**2
    return factors[np.argmin(squares / np.maximum(rows - 1.2 * factors.sum(axis=1) - 1, 1e-9) ** 2)]


def truncated_moments(mean: Array, deviation: Array | float, low: Array, high: Array) -> tuple[Array, Array]:
    """The mean and variance of a normal law, given that its value lies from `low` to `high`."""
    with np.errstate(all="ignore"):
        # Mirrored where need be, so that the tail is the lower one, in which log Φ keeps its digits.
        sign = np.where(low - mean > mean - high, -1.0, 1.0)
        a, b = np.sort([sign * (low - mean) / deviation, sign * (high - mean) / deviation], axis=0).clip(
            -1e4, 1e4
        )
        log_mass = scipy.special.log_ndtr(b) + np.log1p(
            -np.exp(scipy.special.log_ndtr(a) - scipy.special.log_ndtr(b))
        )
        at_a, at_b = (np.exp(-z * z / 2 - log_mass) / np.sqrt(2 * np.pi) for z in (a, b))
        shift, spread = at_a - at_b, 1 + a * at_a - b * at_b - (at_a - at_b) ** 2
        sound = np.isfinite(shift + spread) & (low < high)
        expected = np.where(sound, mean + sign * deviation * shift, mean).clip(low, high)
        return expected, np.where(sound, np.square(deviation) * spread.clip(0, 1), 0.0)
