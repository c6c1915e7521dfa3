"""Rows of text, from a delimited file or a sheet, as a table."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import pyarrow as pa

from demur.tables.columns.cells import RAGGED, is_missing
from demur.tables.columns.debris import SEPARATORS
from demur.tables.columns.names import counted, fold
from demur.tables.columns.numbers import parse_number
from demur.tables.files.header import Row, find_heading
from demur.tables.files.opened import Loss, OpenFile

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totaal|totale|average|mean):?")


def grid_source(
    name: str, rows: Callable[[], Iterator[Row]], header: bool | None, expect: Sequence[str], notes: list[str]
) -> OpenFile:
    """Find the table in `rows`. Every row that is left out or mended is counted in `notes`."""
    opening = list(islice((row for row in rows() if not _is_blank(row)), 200))
    if not opening:
        raise ValueError(f"{name} is empty. Export it again.")
    names, start, heading_notes = find_heading(opening, header, expect)
    notes += heading_notes
    width = len(names)

    def body() -> Iterator[Row]:
        counts: dict[str, list[int]] = {}
        held, seen, blanks = None, 0, 0
        for number, row in enumerate(rows(), 1):
            if _is_blank(row):
                blanks += held is not None
                continue
            if (seen := seen + 1) <= start:
                continue
            if blanks:
                counts.setdefault("empty, skipped", [0, number - blanks])[0] += blanks
                blanks = 0
            if len(row) != width:
                row, fault = _fit(row, width)
                if fault:
                    counts.setdefault(fault, [0, number])[0] += 1
            if held is not None:
                yield held
            held = row
        remarks = [
            type(what)(f"{counted(n, 'row')} {what} (first: row {at})") for what, (n, at) in counts.items()
        ]
        if held is not None and seen > start + 2 and _is_total(held, opening[start:][: seen - start - 1]):
            remarks.append(Loss("skipped the last row, which holds totals"))
        elif held is not None:
            yield held
        notes.extend(remark for remark in remarks if remark not in notes)

    def read(size: int) -> Iterator[pa.Table]:
        remaining = body()
        while chunk := list(islice(remaining, size)):
            yield pa.table([pa.array(cells, pa.string()) for cells in zip(*chunk, strict=True)], names=names)

    return OpenFile(names, notes, read)


def _is_blank(row: Row) -> bool:
    if row and row[0][-1:].isalnum() and row[0][0] != "`":
        return False
    if row and row[0].startswith("```"):
        return len(row) == 1
    return not any(cell.strip().strip(SEPARATORS) for cell in row)


def _fit(row: Row, width: int) -> tuple[Row, str]:
    if len(row) < width:
        return row + [""] * (width - len(row)), Loss("with too few cells, the rest taken as empty")
    if _is_blank(row[width:]):
        return row[:width], ""
    cells = [*row[: width - 1], " | ".join(row[width - 1 :])]
    return [RAGGED + cell for cell in cells], Loss("with too many cells, marked unreadable")


def _is_total(row: Row, above: list[Row]) -> bool:
    """Whether the row's only word is one like "Total", which its column does not otherwise hold."""
    words = [(j, fold(cell)) for j, cell in enumerate(row) if not (is_missing(cell) or parse_number(cell))]
    if len(words) != 1 or not _TOTAL.fullmatch(words[0][1]):
        return False
    j = words[0][0]
    return not any(_TOTAL.fullmatch(fold(other[j])) for other in above if j < len(other))
