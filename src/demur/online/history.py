"""The latest labelled rows, on which a model is refitted."""

from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
from scipy import ndimage

from demur._base import Array
from demur.columns.kept import Kept
from demur.columns.schema import Schema
from demur.data.batch import Batch, take
from demur.estimators.model import Model

_SPAN = 97  # the rows around each one whose median error is its level
_MOVED = 1.0  # in median errors


@dataclass(frozen=True)
class History:
    """`table` is `Kept` or, for a user's own estimator, of the type that it was given.

    `y` is the `truth` as a model is to learn it. These are the last of `total` rows, and the last `fresh` of
    them have come since the model was fitted.
    """

    table: Any
    y: Array
    truth: Array
    total: int
    fresh: int = 0

    @classmethod
    def of(cls, batch: Batch, schema: Schema, as_given: bool) -> "History":
        table = (
            take(schema.arranged(batch.table), np.arange(len(batch)))
            if as_given
            else Kept.of(schema, batch.table)
        )
        return cls(table, y := batch.y.copy(), y, len(y))

    def __len__(self) -> int:
        return len(self.y)

    def latest(self, rows: int) -> "History":
        if rows >= len(self):
            return self
        index = np.arange(len(self) - rows, len(self))
        table = self.table[index] if isinstance(self.table, Kept) else take(self.table, index)
        return History(table, self.y[index], self.truth[index], self.total, min(self.fresh, rows))

    def extended(self, batch: Batch, schema: Schema) -> "History":
        if not len(batch):
            return self
        own = self.table
        table = (
            own + Kept.of(schema, batch.table)
            if isinstance(own, Kept)
            else _stacked(own, schema.arranged(batch.table))
        )
        return History(
            table,
            np.r_[self.y, batch.y],
            np.r_[self.truth, batch.y],
            self.total + len(batch),
            self.fresh + len(batch),
        )

    def levelled(self, model: Model) -> "History":
        """The same, with every true value moved to the level of the latest, if that has moved by much.

        A model fitted to several levels would take the differences for noise.
        """
        recent = self.latest(self.fresh).batch()
        recent = recent.with_encoding(model.read(recent.table).encoded)
        known = np.flatnonzero(recent.encoded.faults == 0)
        if len(known) < _SPAN:
            return replace(self, fresh=0)
        error = recent.y[known] - model.predict(recent[known])
        level = ndimage.median_filter(error, _SPAN, mode="reflect")
        if np.abs(level).max() < _MOVED * np.median(np.abs(error - level)):
            return replace(self, fresh=0)
        levels = np.r_[np.zeros(len(self) - len(recent)), np.interp(np.arange(len(recent)), known, level)]
        return replace(self, y=self.y - levels + levels[-1], fresh=0)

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
