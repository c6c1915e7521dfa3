"""The single rows that a report names: every miss, and the oddest."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from demur._utils import Array, Foreign
from demur.estimators.explanation import brief
from demur.estimators.model import Model
from demur.evaluation.outcome import Labelled, Outcome
from demur.tables.columns.cells import Table
from demur.tables.columns.column import NAMING
from demur.tables.columns.roles import as_key
from demur.tables.columns.schema import Schema
from demur.tables.frames import take

_ODDEST = 8


@dataclass(frozen=True)
class RowNames:
    """What to call the row at each position: its key if it has one, and else its number from 1.

    The keys are `values`, or else the column of `table` called `heading`, which is read only when asked for.
    `numbers` are the rows' places in a file, from 0.
    """

    heading: str = ""
    values: Array | None = None
    table: Foreign = None
    numbers: Array | None = None

    @classmethod
    def found_in(cls, X: Foreign, schema: Schema) -> Self:
        """By the column that named the training rows, or was left out as an identifier, if X has it."""
        for role in NAMING:
            for index in (i for i, column in enumerate(schema.columns) if column.role == role):
                if (cells := schema.optional_cells(take(X, slice(1)), index)) is not None:
                    return cls(cells.name, table=X)
        return cls()

    def keys(self, positions: Array) -> list[str] | None:
        if self.values is not None:
            return [as_key(key) for key in self.values[positions]]
        if self.table is None:
            return None
        cells = Table(take(self.table, positions)).find(self.heading)
        return [cells[row] for row in range(len(positions))]

    def number(self, positions: Array) -> Array:
        return 1 + (positions if self.numbers is None else self.numbers[positions])

    def one(self, position: int) -> str:
        keys = self.keys(places := np.array([position]))
        return f"{self.heading} {keys[0]}" if keys else f"row {self.number(places)[0]:,}"


def misses(outcome: Outcome) -> Array:
    """The largest first. Against a limit, the wrong passes come before the wrong fails."""
    answers, limit = outcome.answers, outcome.limit
    missed = np.flatnonzero(
        answers.accepted & ~(answers.hits if answers.own_hits is None else answers.own_hits)
    )
    fails = np.zeros(len(missed)) if limit is None else ~limit.met(answers.prediction[missed])
    return missed[np.lexsort((-np.nan_to_num(np.abs(outcome.errors[missed])), fails))]


def oddest(model: Model, outcome: Outcome, some: Array, leverage: Array | None) -> Array:
    """The unfamiliar rows, and then `some` by their leverage or their distance from the training rows."""
    labelled = outcome.labelled
    oddness = np.where(labelled.rows.familiar, 0.0, np.inf)
    if leverage is not None:
        oddness[some] += leverage
    elif labelled.matrix is not None and labelled.independent:
        oddness[some] += model.scorer.gate.distance(labelled.matrix[some])[0]
    order = np.argsort(-oddness, kind="stable")[:_ODDEST]
    return order[oddness[order] > 0]


def oddest_cells(model: Model, rows: Labelled) -> Array:
    """For each row, the cell that it was declined for, or else the one furthest from its mean."""
    if rows.table is None or not len(rows):
        return np.full(len(rows), "", dtype=object)
    schema, batch = model.schema, model.read(take(rows.table, rows.position))
    furthest = schema.sources[np.abs(model.scorer.gate.distance(batch.X)[1]).argmax(axis=1)]
    texts = []
    for row, (index, why) in enumerate(zip(furthest, rows.said.reason, strict=True)):
        blamed = why and why.kind in ("unfamiliar", "unreadable") and why.column
        column = schema.columns[index := schema.position(blamed) if blamed else index]
        shown = column.is_shown and column.kind != "vector"
        texts.append(
            f"{column.name} = {brief(schema.cells(batch.table, index)[row]) or '(empty)'}"
            if shown
            else column.name
        )
    return np.array(texts, dtype=object)


def listed(outcome: Outcome, names: RowNames, rows: Array) -> dict[str, Array]:
    """These rows as the columns of a table. `relation` is ">" or "<" where `actual` is only a limit."""
    labelled, limit = outcome.labelled, outcome.limit
    positions, truth, prediction = (
        labelled.position[rows],
        labelled.truth[rows],
        labelled.rows.prediction[rows],
    )
    table = (
        {}
        if (keys := names.keys(positions)) is None
        else {"key": np.array([key.encode(errors="replace").decode() for key in keys], dtype=object)}
    )
    table["row"] = names.number(positions)
    if limit is not None:
        table["verdict"] = np.where(limit.met(prediction), "pass", "fail")
    if truth.censored.any():
        table["relation"] = np.where(truth.censored, np.where(truth.other_end > truth.value, ">", "<"), "")
    return table | {"actual": truth.value, "prediction": prediction, "error": outcome.errors[rows]}


def verdict_table(outcome: Outcome) -> dict[str, dict[str, int]]:
    """For "pass", "fail" and "declined": the rows that truly "pass", "fail", or are "unknown"."""
    if (limit := outcome.limit) is None:
        return {}
    truth, answers = outcome.labelled.truth, outcome.answers
    passes, fails, met = limit.surely(0, truth), limit.surely(1, truth), limit.met(answers.prediction)
    said = {"pass": answers.accepted & met, "fail": answers.accepted & ~met, "declined": ~answers.accepted}
    truly = {"pass": passes, "fail": fails, "unknown": ~passes & ~fails}
    return {
        name: {kind: int((rows & are).sum()) for kind, are in truly.items()} for name, rows in said.items()
    }
