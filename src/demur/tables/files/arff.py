"""ARFF, the format of Weka and OpenML."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import chain, count, islice
from typing import Any

import pyarrow as pa

from demur.tables.columns.names import tidy
from demur.tables.files.opened import OpenFile

_DECLARATION = re.compile(r"""\s*@attribute\s+('.*?'|".*?"|[^\s{]+)\s*(.*?)\s*""", re.I)
_DATE_PARTS = {"yyyy": "%Y", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S"}


def is_arff(lines: Iterator[str]) -> bool:
    first = next((line for line in map(str.strip, lines) if line and line[0] != "%"), "")
    return bool(re.match(r"@relation\s", first, re.I))


def open_arff(name: str, lines: Callable[[], Iterator[str]], notes: list[str]) -> OpenFile:
    with _decoded(name, lines()) as content:
        names, kinds = zip(*content["attributes"], strict=True)
    declared = filter(None, map(_DECLARATION.fullmatch, lines()))
    forms = [_date_form(found[2]) for found in islice(declared, len(names))]

    def read(size: int) -> Iterator[pa.Table]:
        with _decoded(name, lines()) as content:
            while chunk := list(islice(content["data"], size)):
                yield pa.table(list(map(_column, zip(*chunk, strict=True), kinds, forms)), names=tidy(names))

    return OpenFile(tidy(names), ["ARFF", *notes], read)


def _date_form(kind: str) -> str | None:
    """A declared date's Java pattern as `strptime` takes it, if it has only the usual letters."""
    if not (found := re.fullmatch(r"(?i)date\s+([\"']?)(.+)\1", kind)):
        return None
    form = re.sub("|".join(_DATE_PARTS), lambda part: _DATE_PARTS[part[0]], found[2])
    return None if re.search(r"(?<!%)[A-SU-Za-z]", form) else form.replace("'", "")


def _column(cells: tuple[Any, ...], kind: str | list[str], form: str | None) -> pa.Array:
    if form:
        with suppress(ValueError):  # as text, the cells that do not fit are reported like any others
            return pa.array([cell and datetime.strptime(cell, form) for cell in cells], pa.timestamp("s"))
    if isinstance(kind, list):
        return pa.array(cells, pa.string()).dictionary_encode()
    return pa.array(cells, pa.string() if kind == "STRING" else pa.float64())


@contextmanager
def _decoded(name: str, lines: Iterator[str]) -> Iterator[Any]:
    import arff

    # The library counts no lines among the data.
    numbers = count(1)
    lines = (line for line, _ in zip(lines, numbers, strict=False))
    try:
        yield arff.load(chain(_header(lines), lines), return_type=arff.DENSE_GEN)
    except arff.ArffException as error:
        fault = re.sub(r",? (at|in) line %d", "", error.message).strip()
        raise ValueError(
            f"{name} is faulty ARFF on line {next(numbers) - 1} ({fault[:200]}). Mend it."
        ) from error


def _header(lines: Iterator[str]) -> Iterator[str]:
    """The lines up to @data. The library refuses dates and tabs, and would round a fractional "integer"."""
    for line in lines:
        if declared := _DECLARATION.fullmatch(line):
            kind = re.sub(r"(?i)^date\b.*", "string", declared[2])
            yield f"@attribute {declared[1]} {re.sub(r'(?i)^(integer|real|numeric).*', 'real', kind)}"
        else:
            yield "@relation table" if line.strip().lower().startswith("@relation") else line.strip()
        if line.strip().lower().startswith("@data"):
            return
