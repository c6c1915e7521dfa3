"""The learned score: how large an error to expect on a row."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn import config_context

from demur._utils import Array
from demur.regressors.core import Signals
from demur.regressors.fingerprints import fingerprint_columns
from demur.solvers.rows import Rows
from demur.solvers.trees.forest import Forest, affordable, grow_forest

_KEPT = 64  # trees. Few rows grow more, so that enough are out of bag
_KNOTS = np.linspace(0, 1, 33)


@dataclass(frozen=True)
class ErrorScale:
    """Predicts |residual| from a row's features and the signals that it `names`.

    It averages two models. A forest finds where the data are noisy. A log-linear trend in the signals'
    ranks is steadier on few rows, and is not drowned by many features.
    """

    names: tuple[str, ...]
    knots: Array
    trend: Array
    unit: float
    forest: Forest

    @classmethod
    def learn(
        cls, X: Array, errors: Array, signals: Signals, groups: Array, seed: int
    ) -> tuple["ErrorScale", Array]:
        """The model, and each row's score from the trees that did not see its group."""
        # No one wild label may own the scale, and rounding keeps other units from changing a tree.
        errors = np.minimum(errors, np.quantile(errors, 0.995))
        unit = float(errors.mean()) or float(np.spacing(np.abs(signals["prediction"]).max()))
        errors = np.round(errors / unit, 6)
        columns = np.column_stack([*signals.values()])
        knots = np.quantile(np.nan_to_num(columns, posinf=1e300), _KNOTS, axis=0).T
        ranks = _ranks(columns.T, map(rank_marks, knots))
        trend = _fit_trend(terms := trend_terms(ranks), errors + 1e-3)
        # Among so many bits the forest would find only chance, and would overlook the signals.
        bits = fingerprint_columns(X)
        table = Rows(
            np.column_stack([X * ~(bits & (bits.sum() > len(X) / 2)), ranks]), errors, np.ones(len(X))
        )
        trees = int(np.clip(144_000 * affordable(table.X.shape[1]) // len(X), 64, 200))
        leaf = max(5, round(len(X) ** 0.5 / 8))
        forest, held_out, _ = grow_forest(
            table,
            groups,
            trees=trees,
            min_leaf=leaf,
            feature_share=0.5,
            seed=seed,
            kept=_KEPT * affordable(table.X.shape[1]),
        )
        model = cls(tuple(signals), knots, trend, unit, forest)
        return model, model._combine(terms @ trend, held_out)

    def __call__(self, X: Array, signals: Signals) -> Array:
        ranks = _ranks([signals[name] for name in self.names], self._marks)
        level = np.einsum("ij,j->i", trend_terms(ranks), self.trend)
        return self._combine(level, self.forest.mean(np.concatenate([X, ranks], axis=1)))

    @cached_property
    def _marks(self) -> list[tuple[Array, Array]]:
        return list(map(rank_marks, self.knots))

    def _combine(self, level: Array, forest: Array) -> Array:
        return self.unit * ((forest + 1e-3) ** 0.7 * np.exp(0.3 * level))


def rank_marks(knots: Array) -> tuple[Array, Array]:
    """A signal's quantiles and their ranks. Those that differ by rounding alone would make that a rank."""
    distinct = np.r_[True, np.diff(knots) > 1e-12 * np.abs(knots[1:])]
    return knots[distinct], _KNOTS[distinct]


def _ranks(signals: Iterable[Array], marks: Iterable[tuple[Array, Array]]) -> Array:
    """Each signal as its place, from 0 to 1, among those of the training rows."""
    return np.array([np.interp(signal, *mark) for signal, mark in zip(signals, marks, strict=True)]).T


def trend_terms(ranks: Array) -> Array:
    centred = np.ascontiguousarray(2 * ranks - 1)
    square = centred * centred
    return np.concatenate(
        [np.ones((len(ranks), 1)), centred, square - 1 / 3, (square - 0.6) * centred], axis=1
    )


def _fit_trend(terms: Array, errors: Array) -> Array:
    """Gamma regression, with a ridge that holds it flat on few rows."""
    from sklearn.linear_model import GammaRegressor

    model = GammaRegressor(alpha=20 / len(errors), fit_intercept=False, solver="newton-cholesky")
    with config_context(assume_finite=True, skip_parameter_validation=True):
        return np.asarray(model.fit(terms, errors).coef_)
