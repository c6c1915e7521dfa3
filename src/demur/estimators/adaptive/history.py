"""The latest labelled rows, on which a model is refitted."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import scipy

from demur._utils import Array, Foreign, Index
from demur.estimators.model import Model
from demur.tables.batch import Batch
from demur.tables.columns.cells import Cells
from demur.tables.columns.column import Column
from demur.tables.columns.dates import as_moment
from demur.tables.columns.scalars import DateColumn, NumberColumn
from demur.tables.columns.schema import Schema
from demur.tables.columns.vectors import as_pairs
from demur.tables.frames import stacked, take

if TYPE_CHECKING:
    import pyarrow as pa

# Rows kept for a later fit, in a form that joins with any others and that a model file can hold.


@dataclass(frozen=True)
class StoredCells:
    """The cells of the `columns` that a model uses: floats for numbers and dates, and else text."""

    columns: tuple[Column, ...]
    contents: tuple[Array, ...]

    @classmethod
    def of(cls, schema: Schema, X: Foreign) -> "StoredCells":
        table = schema.table(X)
        used = {schema.columns[i]: table.cells(at) for i, at in schema.positions(table).items()}
        return cls(tuple(used), tuple(map(_content, used, used.values())))

    def __getitem__(self, index: Index) -> "StoredCells":
        return replace(self, contents=tuple(content[index] for content in self.contents))

    def __add__(self, other: "StoredCells") -> "StoredCells":
        return replace(self, contents=tuple(map(_joined, self.columns, self.contents, other.contents)))

    def frame(self) -> "pa.Table":
        import pyarrow as pa

        def array(column: Column, content: Array) -> "pa.Array":
            if content.dtype == object or not isinstance(column, DateColumn):
                return pa.array(content, pa.string() if content.dtype == object else None)
            gaps = np.isnan(content)
            ticks = np.round(np.where(gaps, 0, content) * 864e8).astype(np.int64)
            return pa.array(ticks, pa.timestamp("us", "UTC" if column.zoned else None), mask=gaps)

        return pa.table(
            {c.name: array(c, content) for c, content in zip(self.columns, self.contents, strict=True)}
        )


def _content(column: Column, cells: Cells) -> Array:
    if cells.sparse is not None:
        return np.array(as_pairs(cells.sparse), dtype=object)
    if (
        isinstance(column, DateColumn)
        and column.zone
        and cells.offsets is not None
        and "/" not in column.zone
    ):
        return _zoned_texts(np.asarray(cells.numbers), cells.offsets)  # its own clock counts
    numbers = cells.plain if isinstance(column, NumberColumn) and column.decimal == "." else cells.numbers
    compact = isinstance(column, DateColumn) and not cells.dated
    numbers = numbers if cells.codes is None else cells.codes
    return (
        _texts(cells) if numbers is None or column.kind in ("category", "text") or compact else numbers.copy()
    )


def _zoned_texts(instants: Array, offsets: Array) -> Array:
    pairs = zip(instants.tolist(), offsets.tolist(), strict=True)
    return np.array(
        ["" if math.isnan(at) else as_moment(at, ahead).isoformat() for at, ahead in pairs], object
    )


def _texts(cells: Cells) -> Array:
    texts, codes = cells.distinct
    return np.array(texts, dtype=object)[codes]


def _joined(column: Column, *contents: Array) -> Array:
    if contents[0].dtype != contents[1].dtype:
        contents = tuple(c if c.dtype == object else _as_texts(column, c) for c in contents)
    return np.concatenate(contents)


def _as_texts(column: Column, numbers: Array) -> Array:
    if isinstance(column, DateColumn) and column.zoned:
        return _zoned_texts(numbers, np.zeros(len(numbers)))
    return _texts(Cells(column.name, numbers, isinstance(column, DateColumn)))


# The latest labelled rows, on which a model is refitted.

_SPAN = 97  # the rows around each one whose median error is its level
_FEW, _FAR = 0.01, 3.0  # the share of rows that may be wild, and by how many times the range of the rest
_MOVED = 1.0  # in median errors


@dataclass(frozen=True)
class History:
    """`table` is `StoredCells` or, for a user's own estimator, of the type that it was given.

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
            else StoredCells.of(schema, batch.table)
        )
        position = np.arange(len(batch)) if batch.position is None else batch.position
        return cls(table, y := batch.rows.y.copy(), y, len(y), 0, position, _keys(batch))

    def __len__(self) -> int:
        return len(self.y)

    def latest(self, rows: int) -> "History":
        return self if rows >= len(self) else self[np.arange(len(self) - rows, len(self))]

    def __getitem__(self, index: Array) -> "History":
        table = self.table[index] if isinstance(self.table, StoredCells) else take(self.table, index)
        each = {name: getattr(self, name)[index] for name in ("y", "truth", "position", "key")}
        return replace(self, table=table, fresh=int((index >= len(self) - self.fresh).sum()), **each)

    def tamed(self, model: Model) -> "History":
        """Without the few fresh rows that have a value far beyond all the others, as one would own a fit."""
        values = np.column_stack([model.read(self.batch().table).X, self.y])
        fresh, (low, high) = (
            np.arange(len(self)) >= len(self) - self.fresh,
            np.quantile(values, [_FEW, 1 - _FEW], axis=0),
        )
        if not fresh.all():
            low, high = (
                np.minimum(low, values[~fresh].min(axis=0)),
                np.maximum(high, values[~fresh].max(axis=0)),
            )
        reach = np.where(high > low, _FAR * (high - low), np.inf)
        wild = fresh & ((values < low - reach) | (values > high + reach)).any(axis=1)
        return self[np.flatnonzero(~wild)] if wild.any() else self

    def extended(self, batch: Batch, schema: Schema) -> "History":
        if not len(batch):
            return self
        kept = self.table
        table = (
            kept + StoredCells.of(schema, batch.table)
            if isinstance(kept, StoredCells)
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
        level = scipy.ndimage.median_filter(error, _SPAN, mode="reflect")
        if np.abs(level).max() < _MOVED * np.median(np.abs(error - level)):
            return replace(self, fresh=0)
        levels = np.r_[np.zeros(len(self) - len(recent)), np.interp(np.arange(len(recent)), known, level)]
        return replace(self, y=self.y - levels + levels[-1], fresh=0)

    def batch(self) -> Batch:
        table = self.table.frame() if isinstance(self.table, StoredCells) else self.table
        return Batch(table, self.y)


def _keys(batch: Batch) -> Array:
    return np.full(len(batch), None) if batch.key is None else batch.key.astype(object)
