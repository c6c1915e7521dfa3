"""The latest labelled rows, on which a model is refitted."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from demur._utils import Array, Foreign
from demur.estimators.model import Model
from demur.tables.batch import Batch, take
from demur.tables.columns.kept import Kept
from demur.tables.columns.schema import Schema
from demur.tables.given import stacked

_SPAN = 97  # the rows around each one whose median error is its level
_MOVED = 1.0  # in median errors


@dataclass(frozen=True)
class History:
    """`table` is `Kept` or, for a user's own estimator, of the type that it was given.

    `y` is the `truth` as a model is to learn it. These are the last of `total` rows, and the last `fresh` of
    them have come since the model was fitted. `position` and `key` are as in `Batch`, and the positions
    of later rows go on from those of the first fit.
    """

    table: Foreign
    y: Array
    truth: Array
    total: int
    fresh: int
    position: Array
    key: Array

    @classmethod
    def of(cls, batch: Batch, schema: Schema, as_given: bool) -> "History":
        table = (
            take(schema.arranged(batch.table), np.arange(len(batch)))
            if as_given
            else Kept.of(schema, batch.table)
        )
        position = np.arange(len(batch)) if batch.position is None else batch.position
        return cls(table, y := batch.rows.y.copy(), y, len(y), 0, position, _keys(batch))

    def __len__(self) -> int:
        return len(self.y)

    def latest(self, rows: int) -> "History":
        if rows >= len(self):
            return self
        index = np.arange(len(self) - rows, len(self))
        table = self.table[index] if isinstance(self.table, Kept) else take(self.table, index)
        each = {name: getattr(self, name)[index] for name in ("y", "truth", "position", "key")}
        return replace(self, table=table, fresh=min(self.fresh, rows), **each)

    def extended(self, batch: Batch, schema: Schema) -> "History":
        if not len(batch):
            return self
        kept = self.table
        table = (
            kept + Kept.of(schema, batch.table)
            if isinstance(kept, Kept)
            else stacked(kept, schema.arranged(batch.table))
        )
        return History(
            table,
            np.r_[self.y, batch.y],
            np.r_[self.truth, batch.y],
            self.total + len(batch),
            self.fresh + len(batch),
            np.r_[
                self.position,
                self.position.max() + 1 + np.arange(len(batch)) if batch.position is None else batch.position,
            ],
            np.r_[self.key, _keys(batch)],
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
        table = self.table.frame() if isinstance(self.table, Kept) else self.table
        return Batch(table, self.y)


def _keys(batch: Batch) -> Array:
    return np.full(len(batch), None) if batch.key is None else batch.key.astype(object)
