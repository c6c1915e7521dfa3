"""Records whose cells have names, as in JSON Lines and SD files, as a table of text."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from demur.tables.columns.cells import as_text
from demur.tables.columns.names import fold, listing, one_spelling, tidy
from demur.tables.files.opened import OpenFile

Record = dict[str, Any]
CHUNK = 8192
_MOST_NAMES, _RARE = 1000, 0.01  # past so many names, those in a smaller share of the records are skipped
_HELD_BYTES = 2**29


def named_source(
    chunks: Callable[[], Iterator[list[Record]]], expect: Sequence[str], notes: list[str]
) -> OpenFile:
    """One pass finds the names. It keeps the cells too, if they are few enough."""
    shapes, seen, size = Counter[tuple[str, ...]](), set[str](), 0
    held: list[tuple[int, dict[str, pa.Array]]] | None = []
    for chunk in chunks():
        shapes.update(own := Counter(map(tuple, chunk)))
        seen.update(present := set[str]().union(*own))
        if held is not None and len(seen) <= _MOST_NAMES and size < _HELD_BYTES:
            held.append((len(chunk), _columns(chunk, present)))
            size += sum(column.nbytes for column in held[-1][1].values())
        else:
            held = None
    spellings = _spellings(shapes, expect, notes)
    names, wanted = tidy(map(_encodable, spellings)), set[str]().union(*spellings.values())

    def read(rows: int) -> Iterator[pa.Table]:
        fresh = ((len(chunk), _columns(chunk, wanted & set[str]().union(*chunk))) for chunk in chunks())
        for count, columns in fresh if held is None else held:
            blank = pa.repeat("", count)
            found = ([columns[name] for name in own if name in columns] for own in spellings.values())
            table = pa.table([pc.coalesce(*own, blank) if own else blank for own in found], names=names)
            yield from (table.slice(start, rows) for start in range(0, count, rows))

    return OpenFile(names, notes, read)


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
            f"skipped the rarest of {len(counts):,} fields: {listing(list(map(_encodable, rare)), 3)}"
        )
    for name in rare:
        del spellings[name]
    return spellings


def _columns(chunk: list[Record], names: Iterable[str]) -> dict[str, pa.Array]:
    return {name: _texts([record.get(name) for record in chunk]) for name in names}


def _texts(cells: list[Any]) -> pa.Array:
    """As `as_text` spells them, with null for None. Arrow does that for cells of one plain type."""
    types = set(map(type, cells)) - {type(None)}
    try:
        if types in ({str}, {int}, {bool}):
            return pa.array(cells).cast(pa.string())
        if types <= {int, float}:
            return _number_texts(cells)
    except (UnicodeError, OverflowError, pa.ArrowInvalid):
        pass
    return pa.array([None if cell is None else _encodable(_text(cell)) for cell in cells], pa.string())


def _number_texts(cells: list[float | None]) -> pa.Array:
    numbers = pa.array(cells, pa.float64())
    sizes = np.abs(numbers.fill_null(1.0).to_numpy())
    texts = numbers.cast(pa.string())
    odd = ~((sizes >= 1e-4) & (sizes < 1e9)) | np.asarray(
        pc.match_substring_regex(texts, r"\.\d{3}$").fill_null(False)
    )
    return pc.replace_with_mask(
        texts, odd, pa.array([as_text(cells[i]) for i in np.flatnonzero(odd)], pa.string())
    )


def _text(cell: object) -> str:
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, dict | list) else as_text(cell)


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()


def in_chunks(items: Iterator[Any]) -> Iterator[list[Any]]:
    while chunk := list(islice(items, CHUNK)):
        yield chunk
