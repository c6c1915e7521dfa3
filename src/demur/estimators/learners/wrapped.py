"""A user's own estimator as a learner. It sees the table's own cells, in the training table's columns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import stats
from sklearn import get_config
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import has_fit_parameter

from demur._utils import Array
from demur.estimators.learners.learner import Learned, Training
from demur.regressors.core import Signals
from demur.solvers.folds import folds, others
from demur.solvers.rows import Rows, sample_positions
from demur.solvers.trees.forest import grow_forest
from demur.tables.batch import Batch, take
from demur.tables.columns.schema import Schema
from demur.tables.given import in_fitted_order, unmasked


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


def _predict(estimator: Any, X: Any) -> Any:
    # A frozen model was trained elsewhere, perhaps with its columns in another order.
    named = hasattr(estimator, "feature_names_in_")
    return estimator.predict(unmasked(in_fitted_order(estimator, X) if named else X))


@dataclass(frozen=True)
class WrappedPredictor:
    estimator: Any
    reads_table = True

    def predict(self, batch: Batch) -> Array:
        return ask(partial(_predict, self.estimator), batch.table, np.ones(len(batch), dtype=bool))

    def signals(self, batch: Batch, leverage: bool) -> Signals:
        return {"prediction": ask(partial(_predict, self.estimator), batch.table, batch.encoded.faults == 0)}

    def assumptions(self, batch: Batch) -> tuple[str, ...]:
        inside = [self.estimator, *self.estimator.get_params().values()]
        if not any(isinstance(part, FrozenEstimator) and hasattr(part, "predict") for part in inside):
            return ()
        batch = batch[(batch.encoded.faults == 0) & ~batch.truth.censored]
        batch = batch[sample_positions(len(batch), 2000, 0)]
        if len(batch) > 9 and _has_memorised(batch, self.predict(batch)):
            raise ValueError(
                "The frozen model seems to have been trained on these rows: it follows their noise. "
                "A promise "
                "from them would be false. Give rows that it has not seen, or pass it unfitted."
            )
        return ("frozen",)


def _has_memorised(batch: Batch, prediction: Array) -> bool:
    """Whether a model seems to have been trained on these rows.

    It then has next to no error, or it leans towards each row's own noise: where it departs from what it
    predicts for the neighbouring rows, the true value lies further still the same way.
    """
    errors = batch.y - prediction
    if (np.abs(errors) <= 1e-4 * batch.y.std()).mean() > 0.95:
        return True
    rows = Rows(batch.X, prediction, np.ones(len(errors)))
    lean = prediction - grow_forest(rows, np.arange(len(rows)), trees=60, min_leaf=2)[1]
    if not (np.ptp(lean) and np.ptp(errors)):
        return False
    return bool(stats.spearmanr(lean, errors).statistic > 0.3 + 2 / np.sqrt(len(errors)))


@dataclass(frozen=True)
class WrappedLearner:
    template: Any

    @property
    def weighs(self) -> bool:
        return _weight_argument(self.template) is not None

    def check(self, schema: Schema) -> None:
        """It may read columns that demur cannot."""

    def fit(self, training: Training) -> Learned:
        batch = training.batch
        training.warn_if_sampled(self.template, len(batch))
        predictions = np.empty(len(batch))
        for test in folds(training.units.codes, 10 if len(batch) < 5000 else 5, training.seed):
            predictions[test] = self._fitted(batch[others(len(batch), test)]).predict(batch[test])
        return Learned(self._fitted(batch), np.arange(len(batch)), {"prediction": predictions})

    def refit(self, training: Training) -> WrappedPredictor:
        return self._fitted(training.batch)

    def _fitted(self, batch: Batch) -> WrappedPredictor:
        estimator, argument = clone(self.template), _weight_argument(self.template)
        if batch.weight is not None and argument is None:
            raise ValueError(f"{type(self.template).__name__} takes no sample_weight. Leave the weights out.")
        estimator.fit(
            unmasked(batch.table),
            batch.rows.y,
            **{} if batch.weight is None else {str(argument): batch.weight},
        )
        return WrappedPredictor(estimator)


def _weight_argument(estimator: Any) -> str | None:
    """The name by which its `fit` takes weights, if it does."""
    if not hasattr(estimator, "steps") or isinstance(estimator, FrozenEstimator):
        return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None
    name, last = estimator.steps[-1]
    inner = _weight_argument(last)
    return inner and (inner if get_config()["enable_metadata_routing"] else f"{name}__{inner}")
