"""One life for every model that makes a promise: fit, decide, record, label, judge, and then adapt or stop.

A fit leaves a `State`. A fixed model's and an adaptive one's differ in `after`, which takes the labels.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar, cast

import numpy as np

from demur._utils import Array, Foreign
from demur.estimators.decisions import Decisions, side_by_side
from demur.estimators.declining import Declining, require_fitted
from demur.estimators.explanation import Explanations, explained
from demur.estimators.learners.logs import LogPredictor
from demur.estimators.model import Model
from demur.promises.assessment import Assessment
from demur.promises.clustered import PerNovelty
from demur.promises.distribution import Distribution, Distributions
from demur.promises.ledger import Ledger
from demur.promises.policy import Policy
from demur.promises.promise import Promise, Statement
from demur.promises.segments import PerSegment
from demur.tables.batch import Batch
from demur.tables.columns.codes import certain_codes
from demur.tables.columns.names import listing
from demur.tables.columns.schema import Schema
from demur.tables.columns.targets import Name, Target, is_several
from demur.tables.frames import as_rows
from demur.tables.partitions import is_lazy
from demur.tables.source import Origin, is_readable
from demur.tables.truth import Truth

# Several promises, by the name of a target or the value of a segment.


def by_name(promises: Mapping[Any, Any]) -> str:
    return "\n".join(f"{name}: {promise}".replace("\n", "\n  ") for name, promise in promises.items())


class SegmentPromises(Mapping[Any, Any]):
    """Each segment's promise. A value is found however it is spelled, and a number finds its band."""

    def __init__(self, policy: PerSegment) -> None:
        self._policy = policy

    def __getitem__(self, value: object) -> Any:
        return self._policy.promise_for(value)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._policy.segments.values)

    def __len__(self) -> int:
        return len(self._policy.policy_of)

    def __repr__(self) -> str:
        return by_name(self)


def promises_of(policy: Policy) -> Mapping[Any, Any]:
    """Those of a policy's parts: its segments, or else its known and new clusters."""
    if isinstance(policy, PerNovelty):
        return {label: part.promise for label, part in zip(policy.labels, policy.policies, strict=True)}
    return SegmentPromises(policy) if isinstance(policy, PerSegment) else {}


class TargetPromises(Mapping[Any, Any]):
    """Each target's promise. With segments, `[name, value]` gives that of one segment."""

    def __init__(self, policies: dict[Any, Any]) -> None:
        self._policies = policies

    def __getitem__(self, key: Any) -> Any:
        name, *values = key if isinstance(key, tuple) else (key,)
        if name not in self._policies:
            raise KeyError(f"There is no target {name!r}. The targets are {listing(list(self))}.")
        policy = self._policies[name]
        if values and not isinstance(policy, PerSegment):
            raise KeyError("The model has no segments. Give only the target's name.")
        return policy.promise_for(*values) if values else policy.promise

    def __iter__(self) -> Iterator[Any]:
        return iter(self._policies)

    def __len__(self) -> int:
        return len(self._policies)

    @property
    def certified(self) -> bool:
        return all(promise.certified for promise in self.values())

    def __repr__(self) -> str:
        return by_name(self)


# The state that a fit leaves, and the estimator that decides from it.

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
        said = (
            said
            if said.probability is None or model.odds == 1
            else replace(said, probability=model.chance(said.probability))
        )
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
        require_fitted(self)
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
            likely.append(target.rows.distribution.blanked(~is_readable(target.batch)))
        return Distributions(zip(state.names, likely, strict=True)) if state.names else likely[0]

    def explain(self, X: Foreign, neighbors: int = 5) -> Explanations | Any:
        """For each row: what moved its prediction and its expected error, and the training rows most like it.

        The result is a list with one for each row, or with several targets a dict of such lists by name.
        """
        require_fitted(self)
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


# True values that come after a fit, read as the fit read its own.


def labelled_for(state: State, X: Foreign, y: Foreign, groups: Foreign = None, gaps: bool = False) -> Batch:
    """Labelled rows with a column of y for each target, which has NaN where a code stood for a gap."""
    names = state.names
    if not isinstance(y, Truth) and is_several(y) != bool(names):
        wanted = f"a column for each of {listing(names)}" if names else "one value for each row"
        raise ValueError(f"y must have {wanted}, as it had in training.")
    targets, columns = state.origin.targets, []
    batch = Batch.labelled(X, y, groups, gaps=gaps, targets=targets)
    truth = batch.truth if batch.y.ndim == 2 else batch.truth[:, None]
    for j, (target, model) in enumerate(zip(targets, state.models, strict=True)):
        # Only where training had no negative value does a negative code show itself. Any other is a miss.
        looks = model.range[0] >= 0 and not target.keeps_codes
        more = certain_codes(truth[:, j].measured) if looks else ()
        columns.append(target.without_codes(truth[:, j], more).within(*model.range))
    return batch.with_truth(Truth.side_by_side(columns))


# A model's promise and columns as plain data, for programs.

Summary = dict[str, Any]
_TERMS = (
    "certified",
    "tolerance",
    "relative",
    "coverage",
    "reliability",
    "confidence",
    "exact",
    "rows",
    "per",
    "effective_rows",
    "shares",
    "stretches",
    "bad_rows",
    "bad_passes",
    "costs",
)


def terms(promise: Statement | Mapping[Name, Statement]) -> Summary:
    if isinstance(promise, Mapping):
        return {"text": str(promise), "targets": {str(name): terms(part) for name, part in promise.items()}}
    known = {*vars(promise), "certified", "coverage"}
    baseline, words = getattr(promise, "baseline", None), str(promise)
    summary = {"text": words, "sentence": words.partition("\n")[0], "baseline": baseline and asdict(baseline)}
    return summary | {name: getattr(promise, name) for name in _TERMS if name in known}


def ledger_terms(ledger: Ledger) -> Summary:
    return asdict(ledger) | {"allowance": ledger.allowance, "left": ledger.left}


def answers_nothing(model: object) -> bool:
    """Whether it has a fixed promise, and could certify none."""
    fitted = isinstance(model, Promising) and model.__sklearn_is_fitted__()
    return fitted and not any(policy.promise.certified for policy in cast(Foreign, model).state_.policies)


def origin_of(model: object) -> Origin | None:
    return model.state_.origin if isinstance(model, Promising) and model.__sklearn_is_fitted__() else None


def target_of(model: object) -> str | None:
    """The name of its target, or of the first of several."""
    return next(iter(origin.target_names), None) if (origin := origin_of(model)) else None
