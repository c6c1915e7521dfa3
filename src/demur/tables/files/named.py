"""Records whose cells have names, as in JSON Lines and SD files, as a table of text and fractions."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from demur.tables.columns.cells import as_text
from demur.tables.columns.names import fold, listing, one_spelling, tidy
from demur.tables.files.opened import Loss, OpenFile

Record = dict[str, Any]
Chunk: TypeAlias = list[Record] | pa.Table
CHUNK, WHOLE = 8192, 2**53  # up to that a float holds every whole number
_MOST_NAMES, _RARE = 1000, 0.01  # past so many names, those in a smaller share of the records are skipped
_HELD_BYTES = 2**29


def named_source(chunks: Callable[[], Iterator[Chunk]], expect: Sequence[str], notes: list[str]) -> OpenFile:
    """One pass finds the names. It keeps the cells too, if they are few enough."""
    shapes, seen, size = Counter[tuple[str, ...]](), set[str](), 0
    held: list[tuple[int, dict[str, pa.Array]]] | None = []
    for chunk in chunks():
        shapes.update(chunk_shapes := _shapes(chunk))
        seen.update(present := set[str]().union(*chunk_shapes))
        if held is not None and len(seen) <= _MOST_NAMES and size < _HELD_BYTES:
            held.append((len(chunk), _columns(chunk, present)))
            size += sum(column.nbytes for column in held[-1][1].values())
        else:
            held = None
    spellings = _spellings(shapes, expect, notes)
    names, wanted = tidy(map(_encodable, spellings)), set[str]().union(*spellings.values())
    fractional = [_is_fractional(spelled, held or []) for spelled in spellings.values()]

    def read(rows: int) -> Iterator[pa.Table]:
        fresh = ((len(lot), _columns(lot, wanted & set[str]().union(*_shapes(lot)))) for lot in chunks())
        for count, columns in fresh if held is None else held:
            parts = ([columns[name] for name in spelled if name in columns] for spelled in spellings.values())
            table = pa.table(list(map(partial(_merged, count), parts, fractional)), names=names)
            yield from (table.slice(start, rows) for start in range(0, count, rows))

    return OpenFile(names, notes, read)


def _shapes(chunk: Chunk) -> Counter[tuple[str, ...]]:
    """How many records have each list of names."""
    return Counter(map(tuple, chunk) if isinstance(chunk, list) else {tuple(chunk.column_names): len(chunk)})


def _is_fractional(spellings: list[str], held: list[tuple[int, dict[str, pa.Array]]]) -> bool:
    """Whether a column is of numbers, some with a fraction. Whole ones may be codes or dates, so are text."""
    parts = [columns[name] for _, columns in held for name in spellings if name in columns]
    numeric = all(pa.types.is_float64(part.type) for part in parts)
    return numeric and any(pc.any(pc.not_equal(part, pc.floor(part))).as_py() for part in parts)


def _merged(count: int, parts: list[pa.Array], fractional: bool) -> pa.Array:
    if fractional:
        return pc.coalesce(*parts) if parts else pa.nulls(count, pa.float64())
    texts = [_number_texts(part) if pa.types.is_float64(part.type) else part for part in parts]
    return pc.coalesce(*texts, pa.repeat("", count))


def _spellings(
    shapes: Counter[tuple[str, ...]], expect: Sequence[str], notes: list[str]
) -> dict[str, list[str]]:
    """For each column, the names that it has in the records."""
    usual, spellings, counts = one_spelling(shapes), dict[str, list[str]](), Counter[str]()
    for name, first in usual.items():
        spellings.setdefault(first, []).append(name)
    for shape, count in shapes.items():
        for name in shape:
            counts[usual[name]] += count
    expected, least = set(map(fold, expect)), _RARE * shapes.total()
    rare = [
        name for name, n in counts.most_common()[_MOST_NAMES:] if n < least and fold(name) not in expected
    ]
    if rare:
        notes.append(
            Loss(f"skipped the rarest of {len(counts):,} fields: {listing(list(map(_encodable, rare)), 3)}")
        )
    for name in rare:
        del spellings[name]
    return spellings


def _columns(chunk: Chunk, names: Iterable[str]) -> dict[str, pa.Array]:
    """Each is of floats, or else of text as `as_text` spells it. A cell that is not there is null."""
    if isinstance(chunk, list):
        return {name: _column([record.get(name) for record in chunk]) for name in names}
    arrays = {name: chunk[name].combine_chunks() for name in names}
    return {
        name: array if array.type == pa.float64() else array.cast(pa.string())
        for name, array in arrays.items()
    }


def _column(cells: list[object]) -> pa.Array:
    types = set(map(type, cells)) - {type(None)}
    with suppress(UnicodeError, OverflowError, pa.ArrowInvalid):  # as for a number that no float holds
        if types in ({str}, {bool}):
            return pa.array(cells).cast(pa.string())
        if types <= {int, float}:
            return pa.array(cells, pa.float64(), from_pandas=True)
    return pa.array([None if cell is None else _encodable(_text(cell)) for cell in cells], pa.string())


def _number_texts(numbers: pa.Array) -> pa.Array:
    values = np.array(numbers.fill_null(1.0))
    if (np.abs(values) <= WHOLE).all() and (values % 1 == 0).all():
        return numbers.cast(pa.int64()).cast(pa.string())
    return pa.array([None if cell is None else as_text(cell) for cell in numbers.to_pylist()], pa.string())


def _text(cell: object) -> str:
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, dict | list) else as_text(cell)


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()


def in_chunks(items: Iterator[str]) -> Iterator[list[str]]:
    while chunk := list(islice(items, CHUNK)):
        yield chunk
