"""A row's encoding names only its first problem. These look past the mild ones to any that they hide."""

from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from demur._base import Array
from demur.tables.cells import Cells
from demur.tables.schema import Column, Encoded, Schema


class _Unlimited(Column):
    @cached_property
    def limits(self) -> tuple[float, float]:
        largest = float(np.finfo(float).max)
        return super().limits if self.low == self.high else (-largest, largest)


class _Credulous(Column):
    def encode(self, cells: Cells, out: Array, problems: Array) -> None:
        super().encode(cells, out, problems)
        problems[~_starts_unreadable(problems)] = ""


def problems_but_distance(schema: Schema, X: Any, encoded: Encoded) -> Array:
    """Each row's problem, if a far value in a column that varied in training is not one."""
    return _again(schema, X, encoded, _Unlimited)


def unreadable(schema: Schema, X: Any, encoded: Encoded) -> Array:
    """Whether any cell of each row could not be read."""
    return _starts_unreadable(_again(schema, X, encoded, _Credulous))


def _again(schema: Schema, X: Any, encoded: Encoded, kind: type[Column]) -> Array:
    if isinstance(X, Encoded) or not (encoded.problems != "").any():
        return encoded.problems
    columns = (kind(**{f.name: getattr(c, f.name) for f in fields(c)}) for c in schema.columns)
    return replace(schema, columns=tuple(columns)).encode(X).problems


def _starts_unreadable(problems: Array) -> Array:
    found = problems != ""
    found[found] = [problem.startswith("unreadable:") for problem in problems[found]]
    return found
