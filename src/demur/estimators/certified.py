"""What the presets of the flow share. They decide from `parts_`, and never from their arguments."""

import math
from numbers import Real
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from demur._base import Array
from demur._base.checks import one_of, seed_from
from demur.columns.schema import Schema
from demur.data.batch import Batch
from demur.data.cluster import is_lazy
from demur.estimators import flow
from demur.estimators.decisions import Decisions
from demur.estimators.declining import Declining
from demur.estimators.split import CALIBRATIONS
from demur.learners.learner import Learner
from demur.learners.own import OwnLearner
from demur.learners.wrapped import WrappedLearner
from demur.promises.policy import Certifier
from demur.regressors.base import Regressor
from demur.regressors.blend import BlendedRegressor
from demur.scores.scorer import Ranking
from demur.sources.lazy import OnDask
from demur.sources.source import InMemory, Source


def learner_for(estimator: Any, random_state: Any) -> Learner:
    if estimator is None:
        return OwnLearner(BlendedRegressor(random_state=random_state))
    return OwnLearner(estimator) if isinstance(estimator, Regressor) else WrappedLearner(estimator)


def source_of(X: Any, **columns: Any) -> Source:
    if not isinstance(X, Source):
        if columns["y"] is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        return OnDask(X, columns) if is_lazy(X) else InMemory(X, columns)
    if given := [name for name, column in columns.items() if column is not None]:
        raise ValueError(f"A LabelledFile names its own columns, so leave out {given[0]}.")
    return X


class Certified(Declining):
    """A subclass gives the certifier and the ranking."""

    estimator: Any
    calibration: str
    copies: bool | None
    gate: float
    exempt: Any
    random_state: Any
    parts_: flow.Fitted

    def fit(self, X: Any, y: Any = None, groups: Any = None, order: Any = None) -> Self:
        """Fit the model, learn where it errs, and certify a promise.

        Parameters
        ----------
        X : (n, d) array or frame, in memory or on Dask, or a `LabelledFile`
            It may have text columns and gaps. A row with a cell that cannot be read is left out.
        y : (n,) numbers
        groups : (n,) labels, optional
            Rows of one group stay together and count once.
        order : (n,) numbers or dates, optional
            The latest rows calibrate.
        """
        self.parts_ = flow.fit(source_of(X, y=y, groups=groups, order=order), self._plan())
        return self

    def calibrate(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Certify the promise anew, in place, on fresh rows: not trained on, and not chosen by `suggest`."""
        check_is_fitted(self)
        plan, encoded = self._plan(), self._read(X).encoded
        self.parts_ = flow.calibrate(self.parts_, Batch.labelled(X, y, groups).with_encoding(encoded), plan)
        return self

    @property
    def promise_(self) -> Any:
        return self.parts_.policy.promise

    @property
    def estimator_(self) -> Any:
        return self.parts_.model.predictor.estimator

    @property
    def schema_(self) -> Schema:
        return self.parts_.model.schema

    def _certifier(self) -> Certifier:
        raise NotImplementedError

    def _ranking(self) -> Ranking:
        raise NotImplementedError

    def _plan(self) -> flow.Plan:
        if self.copies not in (None, True, False):
            raise ValueError(f"copies must be True, False or None, not {self.copies!r}.")
        if not (isinstance(self.gate, Real) and 1 <= float(self.gate) <= math.inf):
            raise ValueError(f"gate must be a number from 1, or inf to turn it off, not {self.gate!r}.")
        exempt = (
            (self.exempt,)
            if isinstance(self.exempt, str | int)
            else ()
            if self.exempt is None
            else tuple(self.exempt)
        )
        return flow.Plan(
            learner_for(self.estimator, self.random_state),
            self._ranking(),
            self._certifier(),
            one_of("calibration", self.calibration, CALIBRATIONS),
            None if self.copies is None else bool(self.copies),
            float(self.gate),
            exempt,
            seed_from(self.random_state),
        )

    def _predict(self, batch: Batch) -> Array:
        return self.parts_.model.predict(batch)

    def _decide(self, batch: Batch) -> Decisions:
        rows, unfamiliar = self.parts_.model.assess(batch)
        return Decisions.of(rows, unfamiliar, self.parts_.policy.rule(rows))
