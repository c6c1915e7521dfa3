"""JSON Lines: one object on each line. A log may have a line that a crash cut short."""

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from demur.tables.columns.names import counted, fold
from demur.tables.files.named import CHUNK, WHOLE, Chunk, Record, in_chunks, named_source
from demur.tables.files.opened import Loss, OpenFile

_FAULTS = (ValueError, RecursionError)
_decode = json.JSONDecoder().raw_decode
_SHOWING, _WIDEST = 100, 1000  # lines, and fields
_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.float64(), float: pa.float64()}


def open_json_lines(
    name: str, lines: Callable[[], Iterator[str]], expect: Sequence[str], notes: list[str]
) -> OpenFile:
    torn = set[int]()

    def chunks() -> Iterator[Chunk]:
        for index, chunk in enumerate(in_chunks(lines())):
            numbered = enumerate(chunk, index * CHUNK + 1)
            records = _at_once(chunk) or [
                record for n, line in numbered for record in _on_line(line, n, name, torn)
            ]
            if records:
                yield records

    source = named_source(chunks, expect, ["JSON Lines", *notes])
    if torn and not source.names:
        raise _faulty(min(torn), name)
    if torn:
        source.notes.append(
            Loss(f"skipped the torn part of {counted(len(torn), 'line')} (first: line {min(torn)})")
        )
    return source


def is_remark(line: str) -> bool:
    return line.lstrip().startswith(("#", "//", "```"))


def _at_once(lines: list[str]) -> Chunk:
    """Empty unless each line that is not blank is an object, with plain fields that the first few show."""
    filled = list(filter(str.strip, lines))
    with suppress(*_FAULTS, TypeError, KeyError):
        kinds: dict[str, type] = {}
        for record in map(json.loads, filled[:_SHOWING]):
            for name, cell in dict.items(record):
                kinds[name] = kinds.get(name, float) if cell is None else type(cell)
        if len(set(map(fold, kinds))) == len(kinds) <= _WIDEST:
            schema = pa.schema({name: _TYPES[kind] for name, kind in kinds.items()})
            options = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error")
            table = pyarrow.json.read_json(io.BytesIO("".join(filled).encode()), parse_options=options)
            table.validate(full=True)
            if len(table) == len(filled) and all(map(_is_exact, table.columns)):
                return table
    return []


def _is_exact(column: pa.ChunkedArray) -> bool:
    """Whether no cell may have been rounded, or is NaN."""
    return column.type != pa.float64() or pc.all(pc.less(pc.abs(column), WHOLE)).as_py() is not False


def _on_line(line: str, number: int, name: str, torn: set[int]) -> Iterator[Record]:
    """The whole objects. After a crash, the next is written straight after the torn one."""
    rest = "" if is_remark(line) else line.strip()
    while rest:
        if not rest.startswith("{"):
            raise _faulty(number, name)
        try:
            record, end = _decode(rest)
        except _FAULTS as error:
            if not (after := _last_object(rest)) and not _is_cut_short(rest, error):
                raise _faulty(number, name) from None
            torn.add(number)
            yield from after
            return
        yield record
        rest = rest[end:].lstrip()


def _is_cut_short(text: str, error: Exception) -> bool:
    if not isinstance(error, json.JSONDecodeError):
        return False
    return not text.endswith("}") or error.pos >= len(text) or error.msg.startswith("Unterminated")


def _last_object(text: str) -> list[Record]:
    """Where an object could be one of the torn record's values, it must have that record's first field."""
    for start in islice(re.finditer(r'(?!^)\{\s*"', text), 100):
        before, after = text[: start.start()], text[start.start() :]
        first = before.partition(":")[0].lstrip("{ ")
        if not before.rstrip().endswith((":", "[")) or first.casefold() in after.casefold():
            with suppress(*_FAULTS):
                return [json.loads(after)]
    return []


def _faulty(number: int, name: str) -> ValueError:
    return ValueError(f"Line {number} of {name} is not a JSON object. Put one whole object on each line.")
