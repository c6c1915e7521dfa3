"""The state of a model with a fixed promise: a head for each target."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from demur._utils import Array, Foreign
from demur._utils.resources import blocks, cores, threaded
from demur.estimators.decisions import Decisions, join
from demur.estimators.model import Model
from demur.estimators.state import Assessed, Promising, State, decide
from demur.promises.assessment import Assessment
from demur.promises.binomial import LeastCost
from demur.promises.evidence import Evidence
from demur.promises.limit import PassOrFail
from demur.promises.policy import Adjustable, Aim, Certifier, Policy
from demur.promises.promise import Promise
from demur.tables.batch import Batch
from demur.tables.columns.cells import Table
from demur.tables.columns.targets import Name
from demur.tables.relations import Relations
from demur.tables.source import Origin

_SHARE = 2500  # rows, at most, that one core decides at a time


@dataclass(frozen=True)
class TargetState:
    """What a fit leaves for one target.

    Attributes
    ----------
    relations : which rows count once, and which it has seen
    certifier, first : the request that was certified, and the policy that it gave
    policy : the one in force, which differs from `first` after `retarget`
    asked, aim : the request that the estimator's arguments made, and what `retarget` has asked for since
    """

    model: Model
    relations: Relations
    evidence: Evidence
    certifier: Certifier
    first: Policy
    policy: Policy
    origin: Origin
    asked: Certifier | None = None
    aim: Aim | None = None


@dataclass(frozen=True)
class FixedState:
    """A `State`. Targets go together if they have `target_scales`, which make their scores comparable."""

    names: tuple[Name, ...]
    heads: tuple[TargetState, ...]
    target_scales: tuple[float, ...] = ()

    learned = None

    @property
    def models(self) -> tuple[Model, ...]:
        return tuple(head.model for head in self.heads)

    @property
    def policies(self) -> tuple[Policy, ...]:
        return tuple(head.policy for head in self.heads)

    @property
    def origin(self) -> Origin:
        return self.heads[0].origin

    @property
    def together(self) -> bool:
        return bool(self.target_scales)

    def assess(self, X: Foreign, owner: str = "the model") -> list[Assessed]:
        return assess(self.models, self.target_scales, X, owner)

    def predict(self, X: Foreign, owner: str = "the model") -> list[Array]:
        return [model.predict(model.read(X, owner)) for model in self.models]

    def after(self, labelled: Batch, said: Decisions) -> Self:
        return self


class FixedPromise(Promising[FixedState]):
    """What deciding needs of a `SelectiveRegressor` or a `LimitChecker`."""

    def _decide(self, X: Foreign) -> Decisions:
        """Many rows are shared out among the cores, unless a user's own code would have to bear that."""
        state, table = self.state_, Table.of(X)
        batches = [model.read(table, type(self).__name__) for model in state.models]

        def part(some: Sequence[Batch]) -> Decisions:
            return decide(state, _assess(state.models, state.target_scales, some))

        if (count := len(batches[0])) <= _SHARE or any(model.reads_table for model in state.models):
            return part(batches)
        shares = cores() * -(-count // (cores() * _SHARE))
        slices = blocks(count, 1, 8 * -(-count // shares))
        return join(threaded(lambda some: part([batch[some] for batch in batches]), slices))


def assess(
    models: Sequence[Model], target_scales: Sequence[float], X: Foreign, owner: str = "the model"
) -> list[Assessed]:
    table = Table.of(X)
    return _assess(models, target_scales, [model.read(table, owner) for model in models])


def _assess(
    models: Sequence[Model], target_scales: Sequence[float], batches: Sequence[Batch]
) -> list[Assessed]:
    assessed = [Assessed(batch, *model.assess(batch)) for model, batch in zip(models, batches, strict=True)]
    if not target_scales:
        return assessed
    reason = reduce(
        lambda first, other: np.where(first == "", other, first), (target.unfamiliar for target in assessed)
    )
    joint = jointly([target.rows for target in assessed], target_scales)
    return [Assessed(target.batch, rows, reason) for target, rows in zip(assessed, joint, strict=True)]


def jointly(rows: Sequence[Assessment], target_scales: Sequence[float]) -> list[Assessment]:
    """A row is as unsure as its least sure target."""
    score = reduce(
        np.maximum, (target.score / unit for target, unit in zip(rows, target_scales, strict=True))
    )
    familiar = reduce(np.bitwise_and, (target.familiar for target in rows))
    novelties = [target.novelty for target in rows if target.novelty is not None]
    novelty = reduce(np.maximum, novelties) if novelties and rows[0].novelty is not None else None
    return [replace(target, score=score, familiar=familiar, novelty=novelty) for target in rows]


# A model's id, by which a record of answers knows who gave them.


def model_id(state: State) -> str:
    """A hash of what a model learned, and of the promise that it decides under.

    A hash of its file would change with the file's format, and a stopped model would then start again. So
    what goes in here must stay the same from one release to the next.
    """
    facts: list[object] = [list(map(str, state.names)), state.learned]
    arrays: list[Array] = []
    for model, policy in zip(state.models, state.policies, strict=True):
        facts += [
            [c.name, c.kind, float(getattr(c, "fill", 0)), float(c.reach)] for c in model.schema.columns
        ]
        arrays.append(np.ravel(policy.promise.least_reliability))
        arrays.append(np.ravel(policy.promise.coverage))
        arrays.append(np.ravel(getattr(policy.promise, "tolerance", ())))
        if limit := getattr(policy.promise, "limit", None):
            arrays.append(np.array([limit.at_least, limit.at_most]))
        if model.examples and not isinstance(state, FixedState):
            arrays += [model.examples.y, model.examples.weights]
        if model.level:
            facts.append([model.level.shift, model.level.factor])
        if model.segments:
            facts.append(model.segments.name)
    for head in state.heads if isinstance(state, FixedState) else ():
        rows = head.evidence.rows
        arrays += [rows.prediction, rows.uncertainty, head.policy.rule(rows).accepted]
    digest = hashlib.sha256(json.dumps(facts).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array, "<f8").data)
    # The letter keeps a spreadsheet from reading it as a number.
    return f"m{digest.hexdigest()[:19]}"


def offers_of(head: TargetState) -> list[Promise]:
    if isinstance(head.asked, LeastCost | PassOrFail) or not isinstance(head.certifier, Adjustable):
        return []
    offers = head.certifier.offers(head.evidence, head.first, head.policy.promise.reliability)
    return [replace(offer.promise, confidence=head.first.promise.confidence) for offer in offers]
