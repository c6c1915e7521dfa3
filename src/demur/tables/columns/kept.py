"""Rows kept for a later fit, in a form that joins with any others and that a model file can hold."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._utils import Array
from demur.tables.columns.cells import Cells
from demur.tables.columns.column import Column
from demur.tables.columns.pairs import as_pairs
from demur.tables.columns.schema import Schema


@dataclass(frozen=True)
class Kept:
    """The cells of the `columns` that a model uses: floats for numbers and dates, and else text."""

    columns: tuple[Column, ...]
    contents: tuple[Array, ...]

    @classmethod
    def of(cls, schema: Schema, X: Any) -> "Kept":
        table = schema.table(X)
        used = {schema.columns[i]: table.cells(at) for i, at in schema.positions(table).items()}
        return cls(tuple(used), tuple(map(_content, used, used.values())))

    def __getitem__(self, index: Any) -> "Kept":
        return replace(self, contents=tuple(content[index] for content in self.contents))

    def __add__(self, other: "Kept") -> "Kept":
        return replace(self, contents=tuple(map(_joined, self.columns, self.contents, other.contents)))

    def frame(self) -> Any:
        import pyarrow as pa

        def array(column: Column, content: Array) -> Any:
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
    numbers = cells.plain if column.kind == "number" and column.decimal == "." else cells.numbers
    return _texts(cells) if numbers is None or column.kind in ("category", "text") else numbers.copy()


def _texts(cells: Cells) -> Array:
    texts, codes = cells.distinct
    return np.array(texts, dtype=object)[codes]


def _joined(column: Column, *contents: Array) -> Array:
    if contents[0].dtype != contents[1].dtype:
        dated = column.kind == "date"
        contents = tuple(
            c if c.dtype == object else _texts(Cells(column.name, c, dated, zoned=bool(column.zoned)))
            for c in contents
        )
    return np.concatenate(contents)
