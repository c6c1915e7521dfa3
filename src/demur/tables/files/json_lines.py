"""JSON Lines: one object on each line. A log may have a line that a crash cut short."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from demur.tables.columns.names import counted
from demur.tables.files.named import CHUNK, Record, in_chunks, named_source
from demur.tables.files.opened import OpenFile

_FAULTS = (ValueError, RecursionError)


def open_json_lines(
    name: str, lines: Callable[[], Iterator[str]], expect: Sequence[str], notes: list[str]
) -> OpenFile:
    torn = set[int]()

    def chunks() -> Iterator[list[Record]]:
        for index, chunk in enumerate(in_chunks(lines())):
            numbered = enumerate(chunk, index * CHUNK + 1)
            found = _at_once(chunk) or [own for n, line in numbered for own in _on_line(line, n, name, torn)]
            if found:
                yield found

    source = named_source(chunks, expect, ["JSON Lines", *notes])
    if torn and not source.names:
        raise _faulty(min(torn), name)
    if torn:
        source.notes.append(
            f"skipped the torn part of {counted(len(torn), 'line')} (first: line {min(torn)})"
        )
    return source


def is_remark(line: str) -> bool:
    return line.lstrip().startswith(("#", "//", "```"))


def _at_once(lines: list[str]) -> list[Record]:
    """Empty unless each line that is not blank is one object."""
    filled = list(filter(str.strip, lines))
    with suppress(*_FAULTS):
        records = json.loads(f"[{','.join(filled)}]")
        if len(records) == len(filled) and set(map(type, records)) == {dict}:
            return list(records)
    return []


def _on_line(line: str, number: int, name: str, torn: set[int]) -> Iterator[Record]:
    """The whole objects. After a crash, the next is written straight after the torn one."""
    rest = "" if is_remark(line) else line.strip()
    while rest:
        if not rest.startswith("{"):
            raise _faulty(number, name)
        try:
            record, end = json.JSONDecoder().raw_decode(rest)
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
