"""Drift that shows before any label comes: the share of rows answered moves."""

from dataclasses import dataclass, replace

import numpy as np

from demur._utils import Foreign
from demur.estimators.decisions import Decisions
from demur.estimators.fitted import Fitted
from demur.estimators.life import Promising
from demur.promises.checks import drift_sentence, drifted
from demur.promises.promise import Statement
from demur.tables.columns.targets import Name
from demur.tables.records import as_rows


@dataclass(frozen=True)
class Drift:
    """For one target: the new `rows` and those `answered`. It is true if they show drift, and prints why.

    `trained` counts the rows that are left out because they trained the model. Results add up with `+`.
    """

    promise: Statement
    rows: int = 0
    answered: int = 0
    trained: int = 0

    def __add__(self, other: "Drift") -> "Drift":
        return replace(
            self,
            **{name: getattr(self, name) + getattr(other, name) for name in ("rows", "answered", "trained")},
        )

    def __bool__(self) -> bool:
        return drifted(self.promise, self.answered, self.rows)

    def __str__(self) -> str:
        if self:
            return drift_sentence(self.promise, self.answered, self.rows)
        return f"It answers {self.answered:,} of these {self.rows:,} rows, which shows no drift."


def drift(model: Promising[Fitted], X: Foreign) -> Drift | dict[Name, Drift]:
    """Test whether the share of unlabelled rows that a model answers is the one that it expected.

    Drift in the target alone cannot be seen without labels. With several targets the result is a dict by
    name.
    """
    if not isinstance(getattr(model, "state_", None), Fitted):
        raise ValueError(
            "drift takes a fitted SelectiveRegressor or LimitChecker, which expects a share to answer."
        )
    found = drift_by_target(model.state_, X := as_rows(X), model.decide(X))
    return dict(zip(model.state_.names, found, strict=True)) if model.state_.names else found[0]


def drift_by_target(state: Fitted, X: Foreign, decisions: Decisions) -> list[Drift]:
    found = []
    for head, said in zip(state.heads, decisions.by_target(), strict=True):
        known = head.seen.feature_overlap(head.model.read(X).X).rows
        counts = (np.count_nonzero(rows) for rows in (~known, said.accepted & ~known, known))
        found.append(Drift(head.policy.promise, *map(int, counts)))
    return found
