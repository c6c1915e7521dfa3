"""Answers set against true values, and the test of each part of the promise."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from demur._utils import Array, Foreign
from demur.estimators.decisions import Decisions, tally
from demur.estimators.life import State
from demur.evaluation.groups import Grouping, check_groups
from demur.promises.assessment import Assessment
from demur.promises.checks import Answers, Check, audit, verdict_of
from demur.promises.limit import Limit
from demur.promises.policy import Claim, Policy
from demur.tables.truth import Truth
from demur.tables.units import Units


@dataclass(frozen=True)
class Labelled:
    """Rows of one target with their true values, the model's view of them, and what was said.

    Of a long record of answers the model goes over the declined rows and a `sample` of all. Of the other
    rows only the answer and the segment are known. `independent` is false for the calibration rows.
    """

    truth: Truth
    rows: Assessment
    said: Decisions
    units: Units
    position: Array
    matrix: Array | None = None
    by: Grouping | None = None
    sample: Array | None = None
    warnings: tuple[str, ...] = ()
    independent: bool = True

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, index: Array) -> Self:
        parts = {name: part for name, part in vars(self).items() if name not in ("warnings", "independent")}
        return replace(self, **{name: part[index] for name, part in parts.items() if part is not None})

    @property
    def sampled(self) -> Array:
        """The places of the rows of which all is known, and which stand for the rest."""
        return np.arange(len(self)) if self.sample is None else np.flatnonzero(self.sample)


@dataclass(frozen=True)
class Outcome:
    """How one target fared. `claims` has the test of each of the promise's `parts`.

    Bands are in order. Of other parts the broken ones come first.
    """

    policy: Policy
    labelled: Labelled
    answers: Answers
    overall: Check
    parts: list[Claim]
    claims: list[Check]
    groups: list[Check]

    @property
    def verdict(self) -> str:
        return verdict_of(self.overall, self.claims)

    @cached_property
    def promise(self) -> Foreign:
        return self.policy.promise

    @property
    def limit(self) -> Limit | None:
        """None if the promise is of a tolerance."""
        return None if self.labelled.said.verdict is None else self.promise.limit

    @property
    def relative(self) -> bool:
        """Whether errors are shares of the true value."""
        return self.limit is None and bool(self.promise.relative)

    @property
    def errors(self) -> Array:
        """As the promise measures them. They are NaN where only a limit of the true value is known."""
        return self.answers.relative_errors if self.relative else self.answers.prediction - self.answers.y

    @property
    def reasons(self) -> Counter[tuple[str, str | None]]:
        return tally(self.labelled.said.reason)

    @property
    def warnings(self) -> list[str]:
        messages = list(self.labelled.warnings)
        if censored := np.count_nonzero(self.labelled.truth.censored & self.answers.accepted):
            messages.append(
                f"For {censored:,} of the answers only a limit of the true value is known. Those count as "
                "right only if they are right for every value beyond it, and are left out of the RMSE."
            )
        return messages


def outcomes_of(state: State, targets: Sequence[Labelled]) -> list[Outcome]:
    """Judge each answer as its policy does, and test each part of the promise."""
    right = [
        policy.right(target.truth, target.rows)
        for policy, target in zip(state.policies, targets, strict=True)
    ]
    outcomes = []
    for model, policy, labelled, own_hits in zip(state.models, state.policies, targets, right, strict=True):
        hits = np.all(right, axis=0) if state.together else own_hits
        measured = np.where(labelled.truth.censored, np.nan, labelled.truth.value)
        answers = Answers(
            measured,
            labelled.rows.prediction,
            labelled.said.accepted,
            hits,
            labelled.units,
            own_hits,
            labelled.said.reason,
        )
        promise, parts = policy.promise, policy.claims(labelled.rows)
        overall, claims = audit(promise, answers, parts, 1 if state.together else len(targets))
        places = {part.label: place for place, part in enumerate(parts)}
        if model.segments and model.segments.edges is not None:
            claims.sort(key=lambda claim: places[claim.label])
        parts = [parts[places[claim.label]] for claim in claims]
        groups = [] if labelled.by is None else check_groups(promise, answers, labelled.by)
        outcomes.append(Outcome(policy, labelled, answers, overall, parts, claims, groups))
    return outcomes
