"""Columns with a role other than feature: the order, the groups, and those that give the target away."""

import numpy as np

from demur._utils import Array, Foreign
from demur.tables.columns.cells import Cells, Table, as_text, date_text, label
from demur.tables.columns.column import Column, quote
from demur.tables.columns.infer import spell
from demur.tables.columns.keys import as_key
from demur.tables.columns.schema import Schema
from demur.tables.columns.spelling import Speller
from demur.tables.columns.timestamps import NO_YEAR
from demur.tables.given import is_gap
from demur.tables.records import Records


def read_numbers(frame: Foreign, column: Column) -> Array:
    """A column as floats, NaN where it is empty or unreadable."""
    values = column.values(Table(frame).find(column.name))
    return np.where(np.isinf(values), np.nan, values)


def order_column(
    frame: Foreign, name: str, *, decimal: str | None = None, day_first: bool | None = None
) -> Column:
    """How the number or date column that orders the rows is spelled."""
    table = Table(frame)
    cells, speller = table.find(name), Speller(table, decimal, day_first)
    column = spell(cells, speller) or spell(cells, speller, "number")
    assert column is not None
    return column


def read_order(frame: Foreign, column: Column, positions: Array) -> Array:
    """The column as floats that sort the rows, which are at `positions` in their file. Each needs a value."""
    return _times(Table(frame).find(column.name), column, positions)


def order_from_text(given: Array) -> Array:
    """The `order` of a call as numbers or dates, where it is text."""
    cells = Cells("order", ["" if is_gap(cell) else as_text(cell) for cell in given.tolist()])
    try:
        column = spell(cells, Speller(Table(Records())))
    except ValueError as error:
        raise ValueError(f"{error.args[0]} Parse the text of order first.") from None
    if column is None:
        raise ValueError(f"order must hold numbers or dates, not {quote(cells[0])}. Give when each row came.")
    times = _times(cells, column, np.arange(len(cells)))
    return np.round(times * 864e5).astype("datetime64[ms]") if column.kind == "date" else times


def _times(cells: Cells, column: Column, positions: Array) -> Array:
    values = column.values(cells)
    if (bad := np.flatnonzero(~np.isfinite(values))).size:
        example = quote(cells[int(bad[0])]) if np.isinf(values[bad[0]]) else "empty"
        raise ValueError(
            f"Column {cells.name!r} orders the rows, so each needs a number or a date, but data row "
            f"{positions[bad[0]] + 1} is {example}. Fill it in, or choose another column."
        )
    yearless = column.kind == "date" and len(cells) and date_text(values[0]).startswith(NO_YEAR)
    if yearless and NO_YEAR[2:] not in cells[0]:
        raise ValueError(f"Column {cells.name!r} orders the rows, but {quote(cells[0])} has no year. Add it.")
    return values


def read_labels(frame: Foreign, name: str) -> Array:
    """A column as stripped text, "" for a gap. Labels that differ only in case get one spelling."""
    texts, codes = Table(frame).find(name).distinct
    shown = {"": ""}
    return np.array([shown.setdefault(label(text), text.strip()) for text in texts], dtype=object)[codes]


def read_keys(frame: Foreign, name: str) -> Array:
    """A column as text that is equal wherever the key is, in any batch. Letter case counts."""
    texts, codes = Table(frame).find(name).distinct
    return np.array([as_key(text) for text in texts], dtype=object)[codes]


def giveaways(schema: Schema, matrix: Array, y: Array) -> list[str]:
    """The columns that alone explain over 99.9% of the target's variance, or of that of its ranks."""
    rows = np.flatnonzero(np.isfinite(y))
    rows = rows[:: len(rows) // 20_000 + 1]
    y = y[rows]
    if len(rows) < 10 or y.min() == y.max():
        return []
    suspects, y, ranks = [], _standard(y), _ranks(y)
    for index, column in enumerate(schema.columns):
        block = matrix[np.ix_(rows, np.flatnonzero(schema.sources == index))]
        if column.kind == "category" and 3 * block.shape[1] <= len(rows):
            share = float(((y @ block) ** 2 / np.maximum(block.sum(axis=0), 1)).sum())
        elif column.kind in ("number", "date"):
            share = max(float(_standard(block[:, 0]) @ y) ** 2, float(_ranks(block[:, 0]) @ ranks) ** 2)
        else:
            continue
        if share > 0.999:
            suspects.append(column.name)
    return suspects


def _standard(values: Array) -> Array:
    """Centred and of length one, or zero if constant."""
    centred = values / (np.abs(values).max() or 1.0)
    centred -= centred.mean()
    return centred / (np.linalg.norm(centred) or 1.0)


def _ranks(values: Array) -> Array:
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return _standard((np.cumsum(counts) - counts / 2)[codes])
