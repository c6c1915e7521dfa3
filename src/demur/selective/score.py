"""The learned score: how large an error to expect on a row."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from demur._base import Array
from demur.data.folds import folds, others
from demur.data.rows import Rows
from demur.trees.forest import Forest, grow_forest

_KNOTS = np.linspace(0, 1, 33)


@dataclass(frozen=True)
class ErrorScale:
    """Predicts |residual| from a row's features and its signals: the prediction, then hints at its error.

    It averages two models. A forest finds where the data are noisy. A log-linear trend in the signals'
    ranks is steadier on few rows, and is not drowned by many features.
    """

    knots: Array
    trend: Array
    unit: float
    forest: Forest

    @classmethod
    def learn(cls, rows: Rows, signals: Array, groups: Array, seed: int) -> tuple["ErrorScale", Array]:
        """The model, and each row's score from trees and a trend that did not see its group."""
        errors = np.abs(rows.y - signals[:, 0])
        # No one wild label may own the scale, and rounding keeps other units from changing a tree.
        errors = np.minimum(errors, np.quantile(errors, 0.995))
        unit = float(errors.mean()) or float(np.spacing(np.abs(rows.y).max()))
        errors = np.round(errors / unit, 6)
        knots = np.quantile(np.nan_to_num(signals, posinf=1e300), _KNOTS, axis=0).T
        ranks = _ranks(signals, knots)
        terms, level = _terms(ranks), np.empty(len(rows))
        for test in folds(groups, 10, seed):
            train = others(len(rows), test)
            level[test] = terms[test] @ _fit_trend(terms[train], errors[train])
        table = Rows(np.column_stack([rows.X, ranks]), errors, rows.w)
        trees = 300 if len(rows) < 10_000 else 100
        leaf = max(5, round(len(rows) ** 0.5 / 8))
        forest, held_out, _ = grow_forest(
            table, groups, trees=trees, min_leaf=leaf, feature_share=0.5, seed=seed
        )
        model = cls(knots, _fit_trend(terms, errors), unit, forest)
        return model, model._combine(level, held_out)

    def __call__(self, X: Array, signals: Array) -> Array:
        ranks = _ranks(signals, self.knots)
        level = np.einsum("ij,j->i", _terms(ranks), self.trend)
        return self._combine(level, self.forest.predict(np.column_stack([X, ranks]))[0])

    def _combine(self, level: Array, forest: Array) -> Array:
        return self.unit * ((forest + 1e-3) ** 0.7 * np.exp(0.3 * level))


def _ranks(signals: Array, knots: Array) -> Array:
    """Each signal as its place, from 0 to 1, among those of the training rows."""
    columns = []
    for signal, marks in zip(signals.T, knots, strict=True):
        # Marks that differ by rounding alone would turn that rounding into a rank.
        distinct = np.r_[True, np.diff(marks) > 1e-12 * np.abs(marks[1:])]
        columns.append(np.interp(signal, marks[distinct], _KNOTS[distinct]))
    return np.column_stack(columns)


def _terms(ranks: Array) -> Array:
    centred = 2 * ranks - 1
    return np.column_stack([np.ones(len(ranks)), centred, centred**2 - 1 / 3, centred**3 - 0.6 * centred])


def _fit_trend(terms: Array, errors: Array) -> Array:
    """Gamma regression with a log link, and a ridge that holds it flat when rows are few."""

    def loss(beta: Array) -> tuple[float, Array]:
        level = terms @ beta
        ratio = (errors + 1e-3) * np.exp(-level)
        return (level + ratio).sum() + 10 * beta @ beta, terms.T @ (1 - ratio) + 20 * beta

    def curvature(beta: Array) -> Array:
        return (terms.T * ((errors + 1e-3) * np.exp(-terms @ beta))) @ terms + 20 * np.eye(len(beta))

    return optimize.minimize(loss, np.zeros(terms.shape[1]), jac=True, hess=curvature, method="trust-exact").x
