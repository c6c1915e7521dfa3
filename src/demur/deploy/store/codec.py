"""Rows, keys and decisions as the store holds them, and back again."""

import hashlib
import json
import secrets
import time
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from demur._utils import Array, Foreign
from demur._utils.options import option
from demur.estimators.fitted import FixedState
from demur.estimators.state import State
from demur.tables.batch import one_each
from demur.tables.columns.cells import Cells, Table, as_text, date_text, label
from demur.tables.columns.column import RELATION, Column
from demur.tables.columns.names import name_key
from demur.tables.columns.roles import as_key
from demur.tables.columns.scalars import DateColumn, ScalarColumn
from demur.tables.columns.schema import Schema
from demur.tables.columns.vectors import as_pairs
from demur.tables.frames import Records

Row = dict[str, Foreign]
_LONGEST_KEY = 200
_WHOLE = 2**53  # up to here a float holds every whole number
as_json = json.JSONEncoder(default=as_text, separators=(",", ":")).encode


def encodable(text: str) -> str:
    """Text with any lone surrogate spelled out, as JSON lets them in and UTF-8 does not."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def digest(text: str, salt: str = "") -> int:
    """63 bits, which every database holds."""
    hashed = hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=8, key=salt.encode())
    return int.from_bytes(hashed.digest()) >> 1


def new_key() -> str:
    """The letter keeps a spreadsheet from reading a number, and the time keeps new keys together on disk."""
    return f"k{time.time_ns() >> 20:011x}{secrets.token_hex(10)}"


def stored_keys(keys: Foreign, count: int) -> list[str]:
    """Each key as one text. One that an index could not hold is cut short, and ends in a hash of it all."""
    if isinstance(keys, list | tuple):  # NumPy would widen each text to the longest
        keys = np.fromiter(keys, object, len(keys))
    texts = list(map(as_key, one_each("keys", keys, count)))
    if not all(texts):
        raise ValueError(f"A row has no key. Give each its own ({option('keys')}).")
    return [key if len(key) <= _LONGEST_KEY and key.isprintable() else _shortened(key) for key in texts]


def _shortened(key: str) -> str:
    start = "".join(letter if letter.isprintable() else "?" for letter in key[: _LONGEST_KEY // 2])
    return f"{start}~{hashlib.sha256(key.encode(errors='surrogatepass')).hexdigest()[:32]}"


def rows_of(schema: Schema, X: Foreign) -> list[Row]:
    """Each row's cells, under the model's names.

    Numbers are as the model read them, so that rows from files of several spellings can be read together.
    """
    table = schema.table(X)
    if table.sparse is not None:
        return [{"X": pairs} for pairs in as_pairs(table.sparse)]
    model_columns = {place: schema.columns[i] for i, place in schema.positions(table).items()}
    if not table.named:
        model_columns = dict(enumerate(schema.columns))
    columns = {
        column.name: _as_read(column, table, table.cells(place)) for place, column in model_columns.items()
    }
    for column in schema.columns:
        if column.kind != "ignored" and column.name not in columns:  # a constant, which may be left out
            columns[column.name] = _as_given(column.repeated(table.rows))
    taken = {table.names[place] for place in model_columns} | set(columns)
    others: list[Row] = [{} for _ in range(table.rows)]
    if isinstance(given := table.given, Records):
        others = [{str(name): cell for name, cell in row.items() if str(name) not in taken} for row in given]
    else:
        columns |= {
            name: _as_given(table.cells(i)) for i, name in enumerate(table.names) if name not in taken
        }
    lines = zip(*columns.values(), strict=True)
    return [dict(zip(columns, cells, strict=True)) | rest for cells, rest in zip(lines, others, strict=True)]


def _as_given(cells: Cells) -> list[Foreign]:
    if cells.numbers is None or cells.dated:
        texts, codes = cells.distinct
        texts = [_zoned(text) if cells.zoned and text else text or None for text in texts]  # type: ignore[misc]
        return [texts[code] for code in codes.tolist()]
    return [x if abs(x) < _WHOLE else cells[row] or None for row, x in enumerate(cells.numbers.tolist())]


def _as_read(column: Column, table: Table, cells: Cells) -> list[Foreign]:
    given = _as_given(cells)
    if isinstance(column, ScalarColumn) and column.conflict(cells):
        return [f"{cells[row]} ({cells.stated})" for row in range(len(cells))]
    if cells.numbers is not None or not isinstance(column, ScalarColumn):
        return given
    trained, column = column, column.respelled(table)
    if isinstance(column, DateColumn) and table.day_first is None and column is trained:
        return given
    values = column.values(cells)
    for row in np.flatnonzero(np.isfinite(values) & (column.marked(cells) < 0)).tolist():
        given[row] = value = float(values[row])
        if isinstance(column, DateColumn):
            given[row] = _zoned(date_text(value)) if column.zoned else date_text(value)
    return given


def _zoned(moment: str) -> str:
    return f"{moment}+00:00" if " " in moment else f"{moment} 00:00:00+00:00"


def table_of(rows: Sequence[Row], names: Sequence[str]) -> pa.Table:
    """Some columns of stored rows, whatever the case of their names. One that a row lacks is a gap there."""
    spellings: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        spellings.setdefault(name_key(name), []).append(name)
    columns = []
    for name in names:
        cells = [row.get(name) for row in rows]
        for other in spellings.get(name_key(name), []):
            if other not in names:
                cells = [row.get(other) if c is None else c for c, row in zip(cells, rows, strict=True)]
        if set(map(type, cells)) <= {int, float, type(None)} and not any(map(_is_long, cells)):
            columns.append(pa.array(cells, pa.float64()))
        else:
            columns.append(pa.array([encodable(as_text(cell)) for cell in cells], pa.string()))
    return pa.table(columns, names=list(names))


def _is_long(cell: object) -> bool:
    return isinstance(cell, int) and abs(cell) >= _WHOLE


def columns_for(state: State, rows: Sequence[Row]) -> list[str]:
    """The columns that a model needs, and any others of its training table that these rows have."""
    present = set(map(name_key, {name for row in rows for name in row}))
    names = [
        column.name
        for model in state.models
        for column in model.schema.columns
        if column.kind != "ignored"
        or not model.schema.named
        or (column.role != RELATION and name_key(column.name) in present)
    ]
    if state.origin.group and name_key(state.origin.group) in present:
        names.append(state.origin.group)
    return list(dict.fromkeys(names))


def differing(state: State, old: Sequence[Row], new: Sequence[Row]) -> Array:
    """Which pairs of rows differ in a cell that the model reads. One that the old row lacks is skipped."""
    names, schema = columns_for(state, new), state.models[0].schema
    folded = [set(map(name_key, row)) for row in old]
    filled = [
        {name: cell for name, cell in later.items() if name_key(name) not in known} | earlier
        for earlier, later, known in zip(old, new, folded, strict=True)
    ]
    return np.asarray(schema.row_hashes(table_of(filled, names)) != schema.row_hashes(table_of(new, names)))


def units_of(state: State, rows: Sequence[Row]) -> list[int | None]:
    """A hash of each row's group, its cluster or itself, if the promise counts that once."""
    if not isinstance(state, FixedState):
        return [None] * len(rows)
    if state.origin.group:
        labels = (label(as_text(cell)) for cell in table_of(rows, [state.origin.group])[0].to_pylist())
        return [digest(text) if text else None for text in labels]
    head, hashes = state.heads[0], np.zeros(len(rows), dtype=np.uint64)
    equal = bool({"copies", "replicates"} & set(head.evidence.assumptions))
    if equal or head.relations.once or head.relations.apart:
        table, schema = table_of(rows, columns_for(state, rows)), head.model.schema
        hashes = head.relations.unit_hashes(schema, table)
        hashes = np.where(hashes == 0, schema.row_hashes(table), hashes) if equal else hashes
    return [unit or None for unit in (hashes >> np.uint64(1)).tolist()]
