"""Calling the user's own estimator or ranking, which sees the table as it was given."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone

from demur._base import Array
from demur.data.folds import folds, others
from demur.selective.declining import take


def ask(function: Callable[[Any], Any], X: Any, wanted: Array) -> Array:
    """A number for each row marked `wanted`, and 0 for the rest: a new category could make it raise."""
    values = np.zeros(len(wanted))
    if wanted.any():
        found = np.asarray(function(X if wanted.all() else take(X, np.flatnonzero(wanted))), float).ravel()
        if len(found) != wanted.sum() or np.isnan(found).any():
            raise ValueError(
                "The estimator's predict, and a callable rank_by, must give a number for each row."
            )
        values[wanted] = found
    return values


def fit_held_out(estimator: Any, X: Any, y: Array, groups: Array, seed: int) -> Array:
    """Fit, and return each row's prediction by a copy that did not see its group."""
    predictions = np.empty(len(y))
    for test in folds(groups, 10 if len(y) < 5000 else 5, seed):
        train = others(len(y), test)
        copy = clone(estimator).fit(take(X, train), y[train])
        predictions[test] = ask(copy.predict, take(X, test), np.ones(len(test), dtype=bool))
    estimator.fit(X, y)
    return predictions
