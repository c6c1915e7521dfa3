"""Scoring a path of ridge penalties by any criterion."""

from collections.abc import Callable

import numpy as np

from demur._base import Array
from demur.criteria import spectral
from demur.criteria.folds import folds, others
from demur.solvers.rows import Rows
from demur.solvers.spectrum import Factor

CRITERIA = ("auto", "sic", "rsic", "loo", "gcv", "evidence", "cv")


def score(criterion: str, factor: Factor, alphas: Array, variance: float | None) -> Array:
    """Any criterion that one factorisation serves."""
    spectrum, alphas = factor.spectrum, np.maximum(alphas, factor.floor)
    match criterion:
        case "loo":
            return factor.loo(alphas)
        case "gcv":
            return spectral.gcv(spectrum, alphas)
        case "evidence":
            return spectral.evidence(spectrum, alphas)
        case "rsic":
            return spectral.rsic(spectrum, alphas, variance)
    variance = spectral.pilot_noise(spectrum, factor.floor) if variance is None else variance
    return spectral.sic(spectrum, alphas, variance)


def cross_validate(factorise: Callable[[Array], Factor], rows: Rows, alphas: Array, seed: int) -> Array:
    """The mean squared error over five folds. `factorise` takes the numbers of the rows to train on."""
    total = np.zeros(len(alphas))
    for held in folds(len(rows), 5, seed):
        factor, test = factorise(others(len(rows), held)), rows[held]
        total += test.w @ np.square(
            factor.predict(test.X, np.maximum(alphas, factor.floor)) - test.y[:, None]
        )
    return total / rows.w.sum()
