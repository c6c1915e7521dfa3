"""One of demur's regressors as a learner. It sees the encoded matrix."""

from dataclasses import dataclass

import numpy as np
from sklearn.base import clone

from demur._utils import Array
from demur.estimators.learners.learner import Learned, Predictor, Training
from demur.regressors.base import Regressor
from demur.regressors.core import LARGE, Signals
from demur.solvers.rows import Rows
from demur.tables.batch import Batch
from demur.tables.columns.schema import Schema

_SCORE_ROWS = 50_000  # the rows of a stream that teach the score
_EXTRA_ROWS = 400


@dataclass(frozen=True)
class OwnPredictor:
    estimator: Regressor
    reads_table = False

    def predict(self, batch: Batch) -> Array:
        return self.estimator.core.predict(_tamed(batch.X))

    def signals(self, batch: Batch, leverage: bool) -> Signals:
        return self.estimator.core.signals(_tamed(batch.X), leverage)

    def assumptions(self, batch: Batch) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True)
class Extended:
    """A ridge model that has also learned the latest `rows`. Its other signals are still those of `base`."""

    base: OwnPredictor
    rows: Rows
    estimator: Regressor
    reads_table = False

    def predict(self, batch: Batch) -> Array:
        return self.estimator.core.predict(_tamed(batch.X))

    def signals(self, batch: Batch, leverage: bool) -> Signals:
        return self.base.signals(batch, leverage) | {"prediction": self.predict(batch)}

    def assumptions(self, batch: Batch) -> tuple[str, ...]:
        return ()


def extended(predictor: Predictor, rows: Rows) -> Predictor:
    """The predictor having learned these rows too, if it can without a refit."""
    if isinstance(predictor, Extended):
        rows, predictor = predictor.rows + rows, predictor.base
    if not (
        isinstance(predictor, OwnPredictor) and len(rows) and (learn := predictor.estimator.core.with_rows)
    ):
        return predictor
    return Extended(predictor, latest := rows[-_EXTRA_ROWS:].copy(), learn(latest))


def _tamed(X: Array) -> Array:
    return np.clip(X, -1e100, 1e100)  # such a row is declined anyway, and must not overflow


@dataclass(frozen=True)
class OwnLearner:
    template: Regressor
    weighs = True

    def check(self, schema: Schema) -> None:
        schema.require_features()

    def pinned(self, schema: Schema) -> list[int]:
        return []

    def takes_new_levels(self, schema: Schema, batch: Batch, column: int) -> bool:
        return True

    def fit(self, training: Training) -> Learned:
        estimator, rows = clone(self.template), training.batch.rows
        core = estimator.core
        if core.fit_large and (training.stream is not None or len(rows) > LARGE):
            index, signals = core.fit_large(training.stream or rows, rows, training.units.codes)
            return Learned(OwnPredictor(estimator), index, signals, core.costly_leverage, saw_all=True)
        if training.stream is not None and core.fit_stream:
            index = training.some(_SCORE_ROWS)
            signals = core.fit_stream(training.stream, rows[index])
        else:
            index = training.some(core.max_rows)
            training.warn_if_sampled(estimator, len(index))
            signals = core.fit_held_out(
                rows if len(index) == len(rows) else rows[index], training.units[index].codes
            )
        return Learned(OwnPredictor(estimator), index, signals, core.costly_leverage)
