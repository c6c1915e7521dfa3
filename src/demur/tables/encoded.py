"""A table's rows as a model takes them, and what is wrong with any of them."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np

from demur._utils import Array, Index


class Reason(str):
    """Why a row is declined. It is the text "kind: detail", and keeps its fields so that none parses it."""

    kind: str
    detail: str
    column: str | None

    def __new__(cls, kind: str, detail: str, column: str | None = None) -> Self:
        reason = super().__new__(cls, f"{kind}: {detail}")
        reason.kind, reason.detail, reason.column = kind, detail, column
        return reason

    def __reduce__(self) -> tuple[Any, ...]:
        return Reason, (self.kind, self.detail, self.column)

    @staticmethod
    def kind_of(text: str) -> str:
        """That of a reason that has been through a file, or "" for none."""
        return text.partition(":")[0]


OUTSIDE_SPAN = Reason("unfamiliar", "outside the training rows' span")


def reasons(shape: int | tuple[int, ...], reason: str = "") -> Array:
    """An array of one reason. `np.full` is slower, and would turn a `Reason` into plain text."""
    filled = np.empty(shape, dtype=object)
    filled.fill(reason)
    return filled


class Fault(IntEnum):
    """What can be wrong with a cell, the gravest last."""

    NONE = 0
    FAR = 1  # a value far outside a range
    NEW = 2  # a category, a gap, or a change in a constant, that training never had
    UNREADABLE = 3


@dataclass(frozen=True)
class BadCells:
    """The `rows` of one column that have one `fault`. Rows with equal `keys` have the same `reason`.

    `kind` is the kind of novelty, under which a schema counts them: "flag", "number", "level" or "gap".
    """

    kind: str
    fault: Fault
    rows: Array
    keys: Array
    reason: Callable[[int], Reason]


@dataclass(frozen=True)
class Encoded:
    """A finite matrix, each row's gravest `Fault`, and that fault as a `Reason` to decline the row, or ""."""

    matrix: Array
    faults: Array
    problems: Array

    @classmethod
    def sound(cls, matrix: Array) -> "Encoded":
        return cls(matrix, np.zeros(len(matrix), dtype=np.int8), reasons(len(matrix)))

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, index: Index) -> "Encoded":
        return Encoded(self.matrix[index], self.faults[index], self.problems[index])

    def blame(self, cells: BadCells, rows: Array) -> None:
        """Record the fault of `cells` for those of `rows` that have no graver one."""
        rows = rows[self.faults[rows] < cells.fault]
        _, first, codes = np.unique(cells.keys[rows], return_index=True, return_inverse=True)
        self.faults[rows] = cells.fault
        self.problems[rows] = np.fromiter(map(cells.reason, rows[first]), object, len(first))[codes]
