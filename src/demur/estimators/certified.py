"""What the presets of the flow share. They decide from `parts_`, and never from their arguments."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from demur._utils import Array
from demur._utils.checks import one_of, seed_from
from demur.estimators import fitting, flow
from demur.estimators.arguments import check_gate, plain_names
from demur.estimators.decisions import Decisions, side_by_side
from demur.estimators.declining import Declining
from demur.estimators.explanation import explained
from demur.estimators.learners.learner import Learner
from demur.estimators.learners.own import OwnLearner
from demur.estimators.learners.wrapped import WrappedLearner
from demur.estimators.scores.scorer import Ranking
from demur.estimators.several import Assessed, Parts, Several, assess_with, heads_of
from demur.estimators.split import CALIBRATIONS
from demur.promises.lookup import SegmentPromises, TargetPromises
from demur.promises.segmented import PerSegment
from demur.regressors.base import Regressor
from demur.regressors.blend import BlendedRegressor
from demur.tables.cluster import is_lazy
from demur.tables.columns.schema import Schema
from demur.tables.records import as_rows
from demur.tables.sources.lazy import OnDask
from demur.tables.sources.source import InMemory, Source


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
    """A subclass gives the certifiers and the ranking."""

    estimator: Any
    calibration: str
    copies: bool | None
    each: Any
    gate: float
    exempt: Any
    target_range: Any
    random_state: Any
    parts_: Parts

    def fit(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        order: Any = None,
        *,
        sample_weight: Any = None,
        train_only: Any = None,
        like: Any = None,
    ) -> Self:
        """Fit the model, learn where it errs, and certify a promise.

        Parameters
        ----------
        X : (n, d) array or frame, in memory or on Dask, or a `LabelledFile`
            It may have text columns and gaps. A row with a cell that cannot be read is left out.
        y : (n,) numbers, or (n, k) for several targets, with NaN where one was not measured
        groups : (n,) labels, optional
            Rows of one group stay together and count once.
        order : (n,) numbers or dates, optional
            The latest rows calibrate.
        sample_weight : (n,) numbers, optional
            They shape the fit. The promise is per row all the same. Weight 0 leaves a row out.
        train_only : (n,) booleans, optional
            Rows that train but must not calibrate, such as the picks of `suggest` or old history.
        like : (m, d) array or frame, optional
            Unlabelled rows. The promise is then for rows like them, and is approximate.
        """
        columns = {"groups": groups, "order": order, "sample_weight": sample_weight, "train_only": train_only}
        self.parts_ = fitting.fit(
            source_of(X, y=y, **columns), self._plan(), self._requests, self._together, like
        )
        return self

    def calibrate(self, X: Any, y: Any, groups: Any = None, *, like: Any = None) -> Self:
        """Certify the promise anew, in place, on fresh rows: not trained on, and not chosen by `suggest`."""
        check_is_fitted(self)
        X = self._read(X).table
        self.parts_ = fitting.calibrate(self.parts_, self._plan(), self._requests, X, y, groups, like)
        return self

    def explain(self, X: Any, neighbors: int = 5) -> Any:
        """For each row: what moved its prediction and its expected error, and the training rows most like it.

        The result is a list with one for each row, or with several targets a dict of such lists by name.
        """
        check_is_fitted(self)
        parts, X = self.parts_, as_rows(X)
        pairs = zip(heads_of(parts), assess_with(parts, X, type(self).__name__), strict=True)
        found = [explained(head.model, X, said[1], _decided(head, said), neighbors) for head, said in pairs]
        return dict(zip(parts.names, found, strict=True)) if isinstance(parts, Several) else found[0]

    @property
    def promise_(self) -> Any:
        return self.promises_ if isinstance(self.parts_, Several) else self.parts_.policy.promise

    @property
    def promises_(self) -> Mapping[Any, Any]:
        parts = self.parts_
        if isinstance(parts, Several):
            return TargetPromises(
                {name: head.policy for name, head in zip(parts.names, parts.heads, strict=True)}
            )
        return SegmentPromises(parts.policy) if isinstance(parts.policy, PerSegment) else {}

    @property
    def estimator_(self) -> Any:
        return self._by_target(lambda head: head.model.predictor.estimator)

    @property
    def schema_(self) -> Schema:
        return heads_of(self.parts_)[0].model.schema

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def _target_names(self) -> Sequence[Any]:
        check_is_fitted(self)
        return self.parts_.names if isinstance(self.parts_, Several) else ()

    @property
    def _together(self) -> bool:
        return False

    def _requests(self, names: Sequence[Any]) -> list[Any]:
        raise NotImplementedError

    def _ranking(self) -> Ranking:
        raise NotImplementedError

    def _by_target(self, get: Callable[[flow.Fitted], Any]) -> Any:
        parts = self.parts_
        return (
            dict(zip(parts.names, map(get, parts.heads), strict=True))
            if isinstance(parts, Several)
            else get(parts)
        )

    def _plan(self) -> flow.Plan:
        if self.copies not in (None, True, False):
            raise ValueError(f"copies must be True, False or None, not {self.copies!r}.")
        if not isinstance(self.each, str | int | np.integer | None):
            raise ValueError("each must be the name or the number of one column of X, or 'prediction'.")
        return flow.Plan(
            learner_for(self.estimator, self.random_state),
            self._ranking(),
            one_of("calibration", self.calibration, CALIBRATIONS),
            None if self.copies is None else bool(self.copies),
            check_gate(self.gate),
            plain_names(self.exempt),
            int(self.each) if isinstance(self.each, np.integer) else self.each,
            self.target_range,
            seed_from(self.random_state),
        )

    def _predict(self, X: Any) -> Array:
        models = [head.model for head in heads_of(self.parts_)]
        found = [model.predict(model.read(X, type(self).__name__)) for model in models]
        return np.column_stack(found) if len(found) > 1 else found[0]

    def _decide(self, X: Any) -> Decisions:
        return decided(self.parts_, assess_with(self.parts_, X, type(self).__name__))


def decided(parts: Parts, assessed: list[Assessed]) -> Decisions:
    found = list(map(_decided, heads_of(parts), assessed))
    return side_by_side(found, parts.names) if isinstance(parts, Several) else found[0]


def _decided(head: flow.Fitted, assessed: Assessed) -> Decisions:
    batch, rows, unfamiliar = assessed
    decisions = Decisions.of(rows, unfamiliar, head.policy.rule(rows), head.model.range)
    head.model.scorer.blame(batch.X, decisions.reason)
    return decisions
