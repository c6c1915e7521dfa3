"""A table's rows as a model takes them, and what is wrong with any of them."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from demur._base import Array


class Fault(IntEnum):
    """What can be wrong with a cell, the gravest last."""

    NONE = 0
    FAR = 1  # a value far outside a range
    NEW = 2  # a category, a gap, or a change in a constant, that training never had
    UNREADABLE = 3


@dataclass(frozen=True)
class Encoded:
    """A finite matrix, each row's gravest `Fault`, and that fault as a reason to decline the row, or ""."""

    matrix: Array
    faults: Array
    problems: Array

    @classmethod
    def sound(cls, matrix: Array) -> "Encoded":
        problems = np.empty(len(matrix), dtype=object)
        problems.fill("")  # several times faster than np.full
        return cls(matrix, np.zeros(len(matrix), dtype=np.int8), problems)

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, index: Any) -> "Encoded":
        return Encoded(self.matrix[index], self.faults[index], self.problems[index])

    def blame(self, faults: Array, keys: Array, reason: Callable[[int], str]) -> None:
        """Record the faults that are graver than those known, wording a reason once for each distinct key."""
        rows = np.flatnonzero(faults > self.faults)
        _, first, codes = np.unique(keys[rows], return_index=True, return_inverse=True)
        self.faults[rows] = faults[rows]
        self.problems[rows] = np.array([reason(row) for row in rows[first]], dtype=object)[codes]
