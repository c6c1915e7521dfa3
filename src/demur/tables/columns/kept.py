"""Rows kept for a later fit, in a form that joins with any others and that a model file can hold."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from demur._utils import Array, Foreign, Index
from demur.tables.columns.cells import Cells
from demur.tables.columns.column import Column
from demur.tables.columns.pairs import as_pairs
from demur.tables.columns.schema import Schema
from demur.tables.columns.zones import as_moment

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Kept:
    """The cells of the `columns` that a model uses: floats for numbers and dates, and else text."""

    columns: tuple[Column, ...]
    contents: tuple[Array, ...]

    @classmethod
    def of(cls, schema: Schema, X: Foreign) -> "Kept":
        table = schema.table(X)
        used = {schema.columns[i]: table.cells(at) for i, at in schema.positions(table).items()}
        return cls(tuple(used), tuple(map(_content, used, used.values())))

    def __getitem__(self, index: Index) -> "Kept":
        return replace(self, contents=tuple(content[index] for content in self.contents))

    def __add__(self, other: "Kept") -> "Kept":
        return replace(self, contents=tuple(map(_joined, self.columns, self.contents, other.contents)))

    def frame(self) -> "pa.Table":
        import pyarrow as pa

        def array(column: Column, content: Array) -> "pa.Array":
            if content.dtype == object or column.kind != "date":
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
    if column.zone and cells.offsets is not None and "/" not in column.zone:
        return _zoned_texts(np.asarray(cells.numbers), cells.offsets)  # its own clock counts
    numbers = cells.plain if column.kind == "number" and column.decimal == "." else cells.numbers
    compact = column.kind == "date" and not cells.dated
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
    if column.zoned:
        return _zoned_texts(numbers, np.zeros(len(numbers)))
    return _texts(Cells(column.name, numbers, column.kind == "date"))
