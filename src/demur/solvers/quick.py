"""Rough models that take milliseconds, for questions that must be settled before the real fit."""

import numpy as np

from demur._utils import Array
from demur._utils.resources import threaded
from demur.solvers.rows import Rows, folds, others, sample_positions
from demur.solvers.trees.forest import Grid, grow_forest

_WIDTH, _FOLDS = 24, 4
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
    """Each row's prediction without its fold of groups."""
    return _held_out(held := folds(groups, _FOLDS, seed), _ridges(Z, y, held))


def held_out_errors(X: Array, y: Array, groups: Array) -> Array:
    """Without each fold of groups: those of a ridge, a forest or both in turn, whichever are least."""
    y, held = y / (np.abs(y).max() or 1), folds(groups, _FOLDS, 0)
    lines, grid = _ridges(Z := summarised(X, y), y, held), Grid.over(Z, 255)

    def with_forest(fold: tuple[Array, Array]) -> Array:
        test, start = fold
        rest = others(len(y), test)
        rows = Rows(Z[rest], (y - start)[rest], np.ones(len(rest)))
        forest = grow_forest(
            rows, np.arange(len(rest)), trees=12, min_leaf=2, feature_share=0.6, bag=0.9, grid=grid
        )[0]
        return start + forest.mean(Z)

    forests = threaded(with_forest, [*zip(held * 2, [*lines, *0 * lines], strict=True)])
    tried = [lines, *np.reshape(forests, (2, *lines.shape))]
    return min((y - _held_out(held, one) for one in tried), key=lambda errors: np.abs(errors).mean())


def _ridges(Z: Array, y: Array, held: list[Array]) -> Array:
    """For each fold, every row's prediction by a ridge of the others, at the best of a few penalties."""
    fits = np.empty((len(_PENALTIES), len(held), len(y)))
    for fold, test in enumerate(held):
        rest = others(len(y), test)
        center, mean = Z[rest].mean(axis=0), y[rest].mean()
        values, vectors = np.linalg.eigh((A := Z[rest] - center).T @ A)
        coef = (vectors.T @ (A.T @ (y[rest] - mean)))[:, None] / (values[:, None] + len(rest) * _PENALTIES)
        fits[:, fold] = (mean + (Z - center) @ vectors @ coef).clip(y.min(), y.max()).T
    return min(fits, key=lambda fit: np.abs(y - _held_out(held, fit)).mean())


def _held_out(held: list[Array], by_fold: Array) -> Array:
    predictions = np.empty(len(by_fold[0]))
    for test, every in zip(held, by_fold, strict=True):
        predictions[test] = every[test]
    return predictions
