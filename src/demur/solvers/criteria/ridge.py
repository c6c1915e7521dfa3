"""Scoring a path of ridge penalties by any criterion."""

from collections.abc import Callable

import numpy as np

from demur._utils import Array
from demur.solvers.criteria import spectral
from demur.solvers.criteria.path import least
from demur.solvers.folds import folds, others
from demur.solvers.linalg.spectrum import Factor
from demur.solvers.rows import Rows

CRITERIA = ("auto", "sic", "rsic", "loo", "gcv", "evidence", "cv")


class Curves(dict[str, Array]):
    """Each criterion's scores at `alphas`, worked out from one factorisation when first asked for."""

    def __init__(
        self, factor: Factor, alphas: Array, variance: float | None = None, loo: bool = True
    ) -> None:
        self.held_out = "loo" if loo else "gcv"
        self.factor, self.spectrum, self.variance = factor, factor.spectrum, variance
        self.alphas = np.maximum(alphas, factor.floor)

    def __missing__(self, criterion: str) -> Array:
        return self.setdefault(criterion, self._score(criterion))

    def _score(self, criterion: str) -> Array:
        spectrum, alphas, variance = self.spectrum, self.alphas, self.variance
        match criterion:
            case "auto":
                return automatic(self)
            case "regret":
                return spectral.regret(spectrum, alphas, self.factor.floor)
            case "loo":
                return self.factor.loo(alphas)
            case "gcv":
                return spectral.gcv(spectrum, alphas)
            case "evidence":
                return spectral.evidence(spectrum, alphas)
            case "rsic":
                fresh = spectral.fresh_noise(spectrum, alphas, self.factor.floor)
                return spectral.rsic(spectrum, alphas, fresh if variance is None else variance)
            case "sic":
                if variance is None:
                    variance = spectral.pilot_noise(spectrum, self.factor.floor)
                return spectral.sic(spectrum, alphas, variance)
        raise KeyError(criterion)


def automatic(curves: Curves) -> Array:
    """Join an estimate that assumes little but is noisy with steadier ones that assume a model."""
    if curves.spectrum.power == 2:
        return curves[curves.held_out] + 4 * curves["regret"]
    # The mean distance in ln α from three choices is least at their median.
    logs = np.log(np.maximum(curves.alphas, np.finfo(float).tiny))
    low, high = sorted(least(curves[name]) for name in ("regret", "rsic"))
    if curves.held_out == "loo" and curves.spectrum.memo is not None:
        # It is the dear part of each further target, and the median lies between the other two anyway.
        held_out = low + least(curves.factor.loo(curves.alphas[low : high + 1])) if low < high else low
    else:
        held_out = least(curves[curves.held_out])
    return np.abs(logs[:, None] - logs[[held_out, low, high]]).mean(axis=1)


def cross_validate(factorise: Callable[[Array], Factor], rows: Rows, alphas: Array, seed: int) -> Array:
    """The mean squared error over five folds. `factorise` takes the numbers of the rows to train on."""
    total = np.zeros(len(alphas))
    for held in folds(len(rows), 5, seed):
        factor, test = factorise(others(len(rows), held)), rows[held]
        total += test.w @ np.square(
            factor.predict(test.X, np.maximum(alphas, factor.floor)) - test.y[:, None]
        )
    return total / len(rows)
