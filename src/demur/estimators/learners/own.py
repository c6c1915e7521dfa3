"""demur's own regressors as learners. They see the encoded matrix."""

from dataclasses import dataclass

import numpy as np
from sklearn.base import clone

from demur._utils import Foreign
from demur.estimators.learners.learner import Extended, HeldOutFit, Learner, OwnPredictor, Predictor, Training
from demur.estimators.learners.wrapped import WrappedLearner
from demur.regressors.base import LARGE, Regressor
from demur.regressors.blend import BlendedRegressor
from demur.regressors.ridge import RidgeRegressor
from demur.solvers.rows import Rows
from demur.tables.batch import Batch
from demur.tables.columns.schema import Schema

_SCORE_ROWS = 50_000  # the rows of a stream that teach the score
_EXTRA_ROWS = 400


def extended(predictor: Predictor, rows: Rows) -> Predictor:
    """The predictor having learned these rows too, if it can without a refit."""
    if isinstance(predictor, Extended):
        rows, predictor = predictor.rows + rows, predictor.base
    if not (isinstance(predictor, OwnPredictor) and len(rows)):
        return predictor
    if not (isinstance(ridge := predictor.estimator, RidgeRegressor) and ridge.streams):
        return predictor
    return Extended(predictor, latest := rows[-_EXTRA_ROWS:].copy(), ridge.with_rows(latest))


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

    def fit(self, training: Training) -> HeldOutFit:
        estimator, rows = clone(self.template), training.batch.rows
        if isinstance(estimator, BlendedRegressor):
            known = rows, training.units.codes, training.schema.channels
            if large := training.stream is not None or len(rows) > LARGE:
                index, signals = estimator.fit_large(training.stream or rows, *known)
            else:
                index, signals = np.arange(len(rows)), estimator.fit_held_out(*known)
            return HeldOutFit(OwnPredictor(estimator), index, signals, costly_leverage=True, saw_all=large)
        if training.stream is not None and isinstance(estimator, RidgeRegressor) and estimator.streams:
            index = training.some(_SCORE_ROWS)
            signals = estimator.fit_stream(training.stream, rows[index])
        else:
            index = training.some(estimator.max_rows)
            training.warn_if_sampled(estimator, len(index))
            some = rows if len(index) == len(rows) else rows[index]
            signals = estimator.fit_held_out(some, training.units[index].codes)
        return HeldOutFit(OwnPredictor(estimator), index, signals)


def learner_for(estimator: Foreign, random_state: Foreign) -> Learner:
    if estimator is None:
        return OwnLearner(BlendedRegressor(random_state=random_state))
    return OwnLearner(estimator) if isinstance(estimator, Regressor) else WrappedLearner(estimator)
