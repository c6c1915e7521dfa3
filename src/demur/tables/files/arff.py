"""ARFF, the format of Weka and OpenML."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import islice, takewhile
from typing import Any, TypeVar

import pyarrow as pa

from demur.tables.columns.names import tidy
from demur.tables.files.opened import OpenFile

T = TypeVar("T")
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_DECLARATION = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.I)
_CELL = re.compile(rf"\s*((?:\d+\s+)?(?:{_QUOTED})|[^,]*?)\s*(?:,|$)")
_UNCOMMENTED = re.compile(rf"(?:{_QUOTED}|[^\s]|\s(?!%))*")
_WEIGHT = re.compile(r",\s*\{[\d.eE+-]+\}$")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_DATE_PARTS = {"yyyy": "%Y", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S"}


def is_arff(lines: Iterator[str]) -> bool:
    first = next((line for line in map(str.strip, lines) if line and line[0] != "%"), "")
    return bool(re.match(r"@relation\s", first, re.I))


@dataclass(frozen=True)
class _Attribute:
    """`levels` are those of a nominal one, and `form` is a date's format."""

    name: str
    numeric: bool
    levels: tuple[str, ...] = ()
    form: str | None = None

    @classmethod
    def declared(cls, line: str) -> "_Attribute":
        if not (match := _DECLARATION.fullmatch(line)):
            raise ValueError("not an attribute")
        name, kind = _unquoted(match[1]), match[2]
        if kind.startswith("{") and "}" in kind:
            return cls(name, False, tuple(map(_unquoted, _split(kind[1 : kind.rindex("}")]))))
        if not (known := re.match(r"(?i)(numeric|real|integer)|string|date", kind)):
            raise ValueError(f"the type {kind!r} is no column of a table")
        return cls(name, bool(known[1]), form=_date_form(kind))

    @property
    def absent(self) -> str:
        """What a sparse row means by leaving it out."""
        return "0" if self.numeric else repr(self.levels[0]) if self.levels else "?"

    def value(self, cell: str) -> str | float | None:
        if cell in ("?", ""):
            return None
        if self.numeric:
            return float(_unquoted(cell))
        if (text := _unquoted(cell)) not in self.levels and self.levels:
            raise ValueError(f"{text!r} is not a level of {self.name!r}")
        return text

    def column(self, cells: tuple[Any, ...]) -> pa.Array:
        if self.form:
            with suppress(ValueError):  # as text, the cells that do not fit are reported like any others
                return pa.array([c and datetime.strptime(c, self.form) for c in cells], pa.timestamp("s"))
        array = pa.array(cells, pa.float64() if self.numeric else pa.string())
        return array.dictionary_encode() if self.levels else array


def open_arff(name: str, lines: Callable[[], Iterator[str]], notes: list[str]) -> OpenFile:
    def parsed(numbered: Iterable[tuple[int, str]], parse: Callable[[str], T]) -> Iterator[T]:
        for number, line in numbered:
            try:
                yield parse(line)
            except ValueError as error:
                raise ValueError(
                    f"{name} is faulty ARFF on line {number} ({error!s:.200}). Mend it."
                ) from None

    def content(start: int) -> Iterator[tuple[int, str]]:
        numbered = enumerate(map(str.strip, lines()), 1)
        return islice(((number, line) for number, line in numbered if line and line[0] != "%"), start, None)

    declarations = takewhile(
        lambda numbered_line: not numbered_line[1].lower().startswith("@data"), content(1)
    )
    attributes = list(parsed(declarations, _Attribute.declared))
    if not attributes:
        raise ValueError(f"{name} is ARFF with no attributes. Export it again.")
    names = tidy(attribute.name for attribute in attributes)

    def read(size: int) -> Iterator[pa.Table]:
        rows = parsed(content(len(attributes) + 2), partial(_row, attributes))
        while chunk := list(islice(rows, size)):
            yield pa.table(list(map(_Attribute.column, attributes, zip(*chunk, strict=True))), names=names)

    return OpenFile(names, ["ARFF", *notes], read)


def _row(attributes: list[_Attribute], line: str) -> list[str | float | None]:
    if " %" in line and (match := _UNCOMMENTED.match(line)):
        line = match[0].strip()
    line = _WEIGHT.sub("", line) if line.endswith("}") else line
    if line.startswith("{") and line.endswith("}"):
        cells = [attribute.absent for attribute in attributes]
        for index, cell in (pair.split(None, 1) for pair in _split(line[1:-1]) if pair):
            if not 0 <= int(index) < len(cells):
                raise ValueError(f"there is no attribute {index}")
            cells[int(index)] = cell
    elif len(cells := _split(line)) != len(attributes):
        raise ValueError(f"{len(cells)} cells for {len(attributes)} attributes")
    return list(map(_Attribute.value, attributes, cells))


def _split(text: str) -> list[str]:
    if "'" not in text and '"' not in text:
        return list(map(str.strip, text.split(",")))
    cells = _CELL.findall(text)
    return cells if text.endswith(",") else cells[:-1]


def _unquoted(cell: str) -> str:
    if len(cell) < 2 or cell[0] not in "'\"" or cell[0] != cell[-1]:
        return cell
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), cell[1:-1])


def _date_form(kind: str) -> str | None:
    """A declared date's Java pattern as `strptime` takes it, if it has only the usual letters."""
    if not (match := re.fullmatch(r"(?i)date\s+([\"']?)(.+)\1", kind)):
        return None
    form = re.sub("|".join(_DATE_PARTS), lambda part: _DATE_PARTS[part[0]], match[2])
    return None if re.search(r"(?<!%)[A-SU-Za-z]", form) else form.replace("'", "")
