"""Columns with a role other than feature: keys, groups, the order, bands, and giveaways of the target."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from uuid import UUID

import numpy as np

from demur._utils import Array, Foreign
from demur.tables.columns.cells import Cells, Table, as_text, date_text, label
from demur.tables.columns.column import CategoryColumn, kept_apart, level_key, quote
from demur.tables.columns.dates import NO_YEAR
from demur.tables.columns.infer import spell
from demur.tables.columns.names import find_column
from demur.tables.columns.scalars import DateColumn, ScalarColumn
from demur.tables.columns.schema import Schema
from demur.tables.columns.spelling import Speller
from demur.tables.frames import Records, is_gap, python_values

# Keys, which name a row across files and batches.

_PLAIN = re.compile(r"\d+|[A-Za-z][\w-]*\d", re.ASCII)
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(?:$|[ T]\d\d:[\d:]+(?:\.\d{6}(\d*[1-9]))?)")


def as_key(value: object) -> str:
    """One text for a key, whatever type or file carried it, or "" for a gap. Case counts, and NA is a key."""
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    if isinstance(value, bytes):
        return str(UUID(bytes=value)) if len(value) == 16 else value.decode(errors="backslashreplace")
    if stamp := _MOMENT.match(text := "" if is_gap(value) else as_text(value).strip()):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text)
            moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
            if stamp[1]:  # digits past the microsecond, which a datetime drops
                return moment.isoformat(" ", "microseconds") + stamp[1]
            return str(moment).removesuffix(" 00:00:00")
    return label(text) if re.fullmatch(r"-?\d+\.0+", text) else text


def keys_in(table: Foreign, name: str, what: str) -> Array:
    """A column of an Arrow table as keys. They are objects, so that one long key does not widen them all."""
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        column = table[find_column(table.column_names, name)]
    except ValueError as error:
        raise ValueError(f"In {what}: {error}") from None
    if pa.types.is_integer(column.type):
        return np.array(column.cast(pa.string()).fill_null(""), dtype=object)
    if column.type in (pa.string(), pa.large_string()):
        keys = np.array(column := column.fill_null(""), dtype=object)
        odd = ~np.array(pc.match_substring_regex(column, f"^(?:{_PLAIN.pattern})$"), dtype=bool)
        keys[odd] = list(map(as_key, keys[odd]))
        return keys
    # Times keep their nanoseconds, and come in UTC.
    cells = column.to_numpy() if pa.types.is_timestamp(column.type) else python_values(column)
    return np.array([as_key(cell) for cell in cells], dtype=object)


# Columns with a role other than feature: the order, the groups, and those that give the target away.


def read_numbers(frame: Foreign, column: ScalarColumn) -> Array:
    """A column as floats, NaN where it is empty or unreadable."""
    values = column.values(Table(frame).find(column.name))
    return np.where(np.isinf(values), np.nan, values)


def order_column(
    frame: Foreign, name: str, *, decimal: str | None = None, day_first: bool | None = None
) -> ScalarColumn:
    """How the number or date column that orders the rows is spelled."""
    table = Table(frame)
    cells, speller = table.find(name), Speller(table, decimal, day_first)
    column = spell(cells, speller) or spell(cells, speller, "number")
    assert column is not None
    return column


def read_order(frame: Foreign, column: ScalarColumn, positions: Array) -> Array:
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
    return np.round(times * 864e5).astype("datetime64[ms]") if isinstance(column, DateColumn) else times


def _times(cells: Cells, column: ScalarColumn, positions: Array) -> Array:
    values = column.values(cells)
    if (bad := np.flatnonzero(~np.isfinite(values))).size:
        example = quote(cells[int(bad[0])]) if np.isinf(values[bad[0]]) else "empty"
        raise ValueError(
            f"Column {cells.name!r} orders the rows, so each needs a number or a date, but data row "
            f"{positions[bad[0]] + 1} is {example}. Fill it in, or choose another column."
        )
    yearless = isinstance(column, DateColumn) and len(cells) and date_text(values[0]).startswith(NO_YEAR)
    if yearless and NO_YEAR[2:] not in cells[0]:
        raise ValueError(f"Column {cells.name!r} orders the rows, but {quote(cells[0])} has no year. Add it.")
    return values


def read_labels(frame: Foreign, name: str) -> Array:
    """A column as stripped text, "" for a gap. Labels that differ only in case get one spelling."""
    texts, codes = (cells := Table(frame).find(name)).distinct
    shown, apart = {"": ""}, kept_apart(cells)
    return np.array([shown.setdefault(level_key(t, apart), t.strip()) for t in texts], dtype=object)[codes]


def read_keys(frame: Foreign, name: str) -> Array:
    """A column as text that is equal wherever the key is, in any batch. Case counts, and NA is a gap."""
    texts, codes = Table(frame).find(name).distinct
    return np.array([label(text) and as_key(text) for text in texts], dtype=object)[codes]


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
        if isinstance(column, CategoryColumn) and 3 * block.shape[1] <= len(rows):
            share = float(((y @ block) ** 2 / np.maximum(block.sum(axis=0), 1)).sum())
        elif isinstance(column, ScalarColumn):
            share = max(float(_standard(block[:, 0]) @ y) ** 2, float(_ranks(block[:, 0]) @ ranks) ** 2)
        else:
            continue
        if share > 0.999:
            suspects.append(column.name)
    return suspects


def giveaway_pair(schema: Schema, matrix: Array, y: Array) -> list[str]:
    """Two columns whose product or ratio is all but the target, as area and a price per area are."""
    rows = np.flatnonzero(np.isfinite(y))
    rows = rows[:: len(rows) // 5_000 + 1]
    firsts = np.searchsorted(schema.sources, range(len(schema.columns)))
    numbers = [i for i, c in enumerate(schema.columns) if c.kind == "number" and i not in schema.in_spectra]
    numbers = [i for i in numbers if (matrix[rows, firsts[i]] > 0).all()][:500]
    if len(rows) < 20 or len(numbers) < 2:
        return []
    logs = np.log(matrix[np.ix_(rows, firsts[numbers])])
    logs -= logs.mean(axis=0)
    products, y = logs.T @ logs, y[rows]
    squares, spreads = products.diagonal(), []
    # The target may itself be a logarithm.
    for target in [y, y * np.log(10), *([np.log(y)] if y.min() > 0 else [])]:
        along, total = logs.T @ (target := target - target.mean()), target @ target
        for sign in (1, -1):
            left = total + squares[:, None] + squares + 2 * (sign * (products - along) - along[:, None])
            np.fill_diagonal(left, np.inf)
            spreads.append((left.min() / total if total else np.inf, divmod(int(left.argmin()), len(left))))
    share, pair = min(spreads)
    return [schema.columns[numbers[i]].name for i in sorted(pair)] if share < 0.001 else []


def _standard(values: Array) -> Array:
    """Centred and of length one, or zero if constant."""
    centred = values / (np.abs(values).max() or 1.0)
    centred -= centred.mean()
    return centred / (np.linalg.norm(centred) or 1.0)


def _ranks(values: Array) -> Array:
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return _standard((np.cumsum(counts) - counts / 2)[codes])


# Cutting many different numbers into a few bands.

MOST_VALUES = 12  # with no more different values than this, each stands alone
_BANDS = 5
_MOST_CODES = 30  # more whole numbers than this are amounts, unless each has rows enough to stand alone
_ROWS_EACH = 100
_CODE_NAME = re.compile(
    r"(?:^|[\W_])(?:id|code|no|site|zone|zip|district|region|store|plant|ward|lab)$", re.I
)


def are_amounts(name: str, numbers: Array) -> bool:
    """Whether the numbers are to be cut into bands.

    Codes are not: neighbouring ones need have nothing alike.
    """
    known = numbers[np.isfinite(numbers)]
    if (count := len(np.unique(known))) <= MOST_VALUES or (known % 1).any():
        return count > MOST_VALUES
    named_as_code = _CODE_NAME.search(name) and 3 * count <= len(known)
    return not (named_as_code or len(known) >= count * (5 if count <= _MOST_CODES else _ROWS_EACH))


def band_edges(numbers: Array) -> Array:
    """The least value of each band but the first. They are round, and the bands are about equally full."""
    known = numbers[np.isfinite(numbers)].astype(float)
    edges = np.unique(np.quantile(known, np.arange(1, _BANDS) / _BANDS, method="higher"))
    edges = edges[edges > known.min()]
    gap = np.diff(np.r_[known.min(), edges]).min(initial=np.inf)
    return np.round(edges, 1 - int(np.floor(np.log10(gap)))) if len(edges) else edges


def band_names(edges: Array) -> list[str]:
    shown = [f"{edge:,.12g}" for edge in edges]
    if not shown:
        return ["any"]
    return [
        f"under {shown[0]}",
        *(f"{low} to {high}" for low, high in pairwise(shown)),
        f"{shown[-1]} or more",
    ]
