"""The latest labelled rows, on which a model is refitted."""

from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np

from demur._base import Array
from demur.columns.kept import Kept
from demur.columns.schema import Schema
from demur.data.batch import Batch, take


@dataclass(frozen=True)
class History:
    """`table` is `Kept` or, for a user's own estimator, of the type that it was given."""

    table: Any
    y: Array

    @classmethod
    def of(cls, batch: Batch, schema: Schema, as_given: bool) -> "History":
        table = (
            take(schema.arranged(batch.table), np.arange(len(batch)))
            if as_given
            else Kept.of(schema, batch.table)
        )
        return cls(table, batch.y.copy())

    def __len__(self) -> int:
        return len(self.y)

    def latest(self, rows: int) -> "History":
        if rows >= len(self):
            return self
        index = np.arange(len(self) - rows, len(self))
        return History(
            self.table[index] if isinstance(self.table, Kept) else take(self.table, index), self.y[index]
        )

    def extended(self, batch: Batch, schema: Schema) -> "History":
        if not len(batch):
            return self
        own = self.table
        table = (
            own + Kept.of(schema, batch.table)
            if isinstance(own, Kept)
            else _stacked(own, schema.arranged(batch.table))
        )
        return History(table, np.r_[self.y, batch.y])

    def batch(self) -> Batch:
        return Batch(self.table.frame() if isinstance(self.table, Kept) else self.table, self.y)


def _stacked(old: Any, new: Any) -> Any:
    first, second = (nw.from_native(table, eager_only=True, pass_through=True) for table in (old, new))
    if not isinstance(first, nw.DataFrame):
        return [*old, *new] if isinstance(old, list) else np.concatenate([old, np.asarray(new)])
    if not isinstance(second, nw.DataFrame) or second.implementation != first.implementation:
        raise ValueError(
            f"The estimator was fitted to a {type(old).__name__}. Give update the same kind of table."
        )
    joined = nw.concat([first, second[first.columns]], how="vertical")
    levels = [name for name, kind in first.schema.items() if kind == nw.Categorical]
    return (
        joined.with_columns(nw.col(levels).cast(nw.Categorical)).to_native() if levels else joined.to_native()
    )
