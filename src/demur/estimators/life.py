"""One life for every model that makes a promise: fit, decide, record, label, judge, and then adapt or stop.

A fit leaves a `State`. A fixed model's and an adaptive one's differ in `after`, which takes the labels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from demur._utils import Array, Foreign
from demur.estimators.decisions import Decisions, side_by_side
from demur.estimators.declining import Declining
from demur.estimators.explanation import Explanations, explained
from demur.estimators.learners.logs import LogPredictor
from demur.estimators.model import Model
from demur.promises.assessment import Assessment
from demur.promises.distribution import Distribution, Distributions
from demur.promises.lookup import TargetPromises, promises_of
from demur.promises.policy import Policy
from demur.promises.promise import Promise
from demur.tables.batch import Batch
from demur.tables.cluster import is_lazy
from demur.tables.columns.schema import Schema
from demur.tables.columns.targets import Name, Target
from demur.tables.records import as_rows
from demur.tables.sources.origin import Origin

T = TypeVar("T")


class Assessed(NamedTuple):
    """For one target: the rows as it reads them, what it says of them, and why any is unfamiliar."""

    batch: Batch
    rows: Assessment
    unfamiliar: Array


class State(Protocol):
    """All that a model knows. It has a model and a policy for each target, and never changes."""

    @property
    def names(self) -> tuple[Name, ...]:
        """The targets' names, or empty for a single target."""

    @property
    def models(self) -> tuple[Model, ...]: ...

    @property
    def policies(self) -> tuple[Policy, ...]: ...

    @property
    def origin(self) -> Origin: ...

    @property
    def together(self) -> bool:
        """Whether an answer is right only if every target's is."""

    @property
    def learned(self) -> int | None:
        """How many labels it has learned from since its fit. None if it never does."""

    def assess(self, X: Foreign, owner: str = ...) -> list[Assessed]: ...

    def predict(self, X: Foreign, owner: str = ...) -> list[Array]: ...

    def after(self, labelled: Batch, said: Decisions) -> Self:
        """The state after learning these labels. `said` has the decisions that were made for their rows."""


S = TypeVar("S", bound=State)


def decide(state: State, assessed: Sequence[Assessed]) -> Decisions:
    decisions = []
    for model, policy, (batch, rows, unfamiliar) in zip(state.models, state.policies, assessed, strict=True):
        said = Decisions.of(rows, unfamiliar, policy.rule(rows), model.range)
        model.scorer.blame(batch.X, said.reason)
        decisions.append(
            said if state.learned is None else replace(said, learned=np.full(len(rows), state.learned))
        )
    chances = [said.probability for said in decisions if said.probability is not None]
    if state.together and chances:  # as if the targets missed independently
        decisions = [replace(said, probability=np.prod(chances, axis=0)) for said in decisions]
    return side_by_side(decisions, state.names)


def by_target(state: State, values: Sequence[T]) -> T | dict[Name, T]:
    """As users get a value for each target: itself for a lone one, and else a dict by name."""
    return dict(zip(state.names, values, strict=True)) if state.names else values[0]


class Promising(Declining, Generic[S]):
    """An estimator with a promise. It decides from its `state_`, and never from its arguments.

    Its two kinds are `Certified`, whose promise is fixed, and `AdaptiveRegressor`.
    """

    state_: S

    def distribution(self, X: Foreign) -> Distribution | Any:
        """What the true value of each row is likely to be, whether or not the row is answered.

        The result is a `Distribution`, or with several targets a dict of them by name.
        """
        self._check_fitted()
        if is_lazy(X):
            raise ValueError(
                "distribution takes rows in memory. Call it on each partition, with map_partitions."
            )
        state, likely = self.state_, list[Distribution]()
        for target in state.assess(as_rows(X), type(self).__name__):
            if target.rows.distribution is None:
                raise ValueError(
                    "This model was fitted by a release before 0.3, and has no distribution. Fit it again."
                )
            likely.append(target.rows.distribution)
        return Distributions(zip(state.names, likely, strict=True)) if state.names else likely[0]

    def explain(self, X: Foreign, neighbors: int = 5) -> Explanations | Any:
        """For each row: what moved its prediction and its expected error, and the training rows most like it.

        The result is a list with one for each row, or with several targets a dict of such lists by name.
        """
        self._check_fitted()
        assessed = self.state_.assess(X := as_rows(X), type(self).__name__)
        parts = zip(self.state_.models, assessed, decide(self.state_, assessed).by_target(), strict=True)
        return by_target(
            self.state_, [explained(m, X, target.rows, said, neighbors) for m, target, said in parts]
        )

    @property
    def promise_(self) -> Promise | Any:
        return self.promises_ if self.state_.names else self.state_.policies[0].promise

    @property
    def promises_(self) -> Mapping[Foreign, Foreign]:
        names, policies = self.state_.names, self.state_.policies
        if names:
            return TargetPromises(dict(zip(names, policies, strict=True)))
        return promises_of(policies[0])

    @property
    def estimator_(self) -> Foreign:
        return by_target(self.state_, [model.predictor.estimator for model in self.state_.models])

    @property
    def target_scale_(self) -> str | dict[Name, str]:
        """It is "log" if the target was modelled in logs, and else "linear"."""
        logged = (isinstance(model.predictor, LogPredictor) for model in self.state_.models)
        return by_target(self.state_, ["log" if in_logs else "linear" for in_logs in logged])

    @property
    def schema_(self) -> Schema:
        return self.state_.models[0].schema

    @property
    def _target_readers(self) -> Sequence[Target]:
        return self.state_.origin.targets

    def _predict(self, X: Foreign) -> Array:
        predictions = self.state_.predict(X, type(self).__name__)
        return np.column_stack(predictions) if self.state_.names else predictions[0]

    def _decide(self, X: Foreign) -> Decisions:
        state = self.state_  # read once, as another thread may replace it
        return decide(state, state.assess(X, type(self).__name__))
