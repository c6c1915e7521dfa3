"""Rough models that take milliseconds, for questions that must be settled before the real fit."""

import numpy as np

from demur._utils import Array
from demur.solvers.folds import folds, others
from demur.solvers.rows import Rows, sample_positions
from demur.solvers.trees.forest import grow_forest

_WIDTH = 24
_PENALTIES = np.array([1e-4, 1e-2, 0.1, 1.0])  # for each row, on columns of deviation 1


def principal_axes(X: Array, count: int) -> Array:
    """About the leading `count` axes (d, count) of centred rows."""
    from sklearn.utils.extmath import randomized_svd

    return np.asarray(
        randomized_svd(X[sample_positions(len(X), 2000, 0)], count, n_iter=2, random_state=0)[2].T
    )


def summarised(X: Array, y: Array) -> Array:
    """Standardised columns: all of a few, or those of many that follow y most and their principal axes."""
    mean, unit = Rows(X := X.clip(-1e100, 1e100), y, np.ones(len(y))).scaling()
    if (Z := (X - mean) / unit).shape[1] <= 2 * _WIDTH:
        return Z
    best = np.argsort(-np.abs((y - y.mean()) @ Z), kind="stable")[:_WIDTH]
    scores = Z @ principal_axes(Z, min(_WIDTH, len(Z) // 4))
    return np.hstack([Z[:, best], scores / (scores.std(axis=0) + 1e-9)])


def held_out_ridge(Z: Array, y: Array, groups: Array, seed: int) -> Array:
    """Each row's prediction without its fold of groups, at the best of a few penalties."""
    tried = np.empty((len(y), len(_PENALTIES)))
    for test in folds(groups, 5, seed):
        rest = others(len(y), test)
        center, mean = Z[rest].mean(axis=0), y[rest].mean()
        values, vectors = np.linalg.eigh((A := Z[rest] - center).T @ A)
        coef = (vectors.T @ (A.T @ (y[rest] - mean)))[:, None] / (values[:, None] + len(rest) * _PENALTIES)
        tried[test] = (mean + (Z[test] - center) @ vectors @ coef).clip(y.min(), y.max())
    return tried[:, np.abs(tried - y[:, None]).mean(axis=0).argmin()]


def held_out_errors(X: Array, y: Array, groups: Array) -> Array:
    """Without each group: those of a ridge, a forest or a forest on the ridge's errors, whichever is best."""
    y = y / (np.abs(y).max() or 1)
    linear = y - held_out_ridge(Z := summarised(X, y), y, groups, 0)
    options = {"trees": 40, "min_leaf": 3, "feature_share": 0.6}
    tried = [
        target - grow_forest(Rows(Z, target, np.ones(len(y))), groups, **options)[1]  # type: ignore[arg-type]
        for target in (y, linear)
    ]
    return min([linear, *tried], key=lambda errors: np.abs(errors).mean())
