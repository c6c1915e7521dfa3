"""Rows of text, from a delimited file or a sheet, as a table."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from statistics import median_high
from typing import NamedTuple

import pyarrow as pa

from demur._utils.options import option
from demur.tables.columns.cells import RAGGED, is_missing
from demur.tables.columns.dates import parse_date
from demur.tables.columns.infer import SEPARATORS
from demur.tables.columns.names import counted, fold, tidy
from demur.tables.columns.numbers import parse_number, unbounded
from demur.tables.files.opened import Headless, Loss, OpenFile

# Finding the header and the first data row among the opening rows of a sheet or text file.

Row = list[str]
DEPTH = 50  # rows in which a header is looked for
_MOST_HEADERS = 6  # rows of units and descriptions below it


class Heading(NamedTuple):
    names: list[str]
    start: int
    notes: list[str]


def reach(row: Row) -> int:
    """The row's length without its trailing empty cells."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return end


def find_heading(rows: list[Row], header: bool | None, expect: Sequence[str]) -> Heading:
    """Name the columns, and say at which of `rows`, none of them blank, the data start."""
    if (
        header is None
        and expect
        and list(expect) == tidy([""] * len(expect))
        and _match(rows, expect) is None
    ):
        header = False
    at = None if header is False else _match(rows, expect)
    if at is None and header is not False:
        block = _block_above(rows)
        at = None if (at := _guess(rows[block:])) is None else block + at
    if at is None:
        at = next((i for i, row in enumerate(rows) if _filled(row) > 1 or any(map(is_value, row))), 0)
        if not header and (header is False or not _names_with_numbers(rows[at:])):
            return _headless(rows, at, expect)
    notes = [_skipped(at)] if at else []
    body = rows[at + 1 :]
    if body and median_high(reach([cell.strip(SEPARATORS) for cell in row]) for row in body) > len(rows[at]):
        raise ValueError(
            f"The header has {len(rows[at])} names, but most rows have more cells. Name every column, "
            f"put quotes round cells that hold the separator, or name it with {option('delimiter')}."
        )
    width = min(len(rows[at]), max(map(reach, rows[at:])))
    more = next(i for i in range(_MOST_HEADERS + 1) if i == _MOST_HEADERS or not _describes_columns(body[i:]))
    for row in body[:more]:
        notes.append(f"skipped a row of units below the header ({' '.join(' '.join(row).split())[:60]})")
    return Heading(tidy(rows[at][:width]), at + 1 + more, notes)


def _headless(rows: list[Row], at: int, expect: Sequence[str]) -> Heading:
    width = min(median_high(map(len, rows[at:])), max(map(reach, rows[at:])))
    known = len(expect) in (width, len(rows[at])) and len(expect) >= width
    names = list(expect) if known else tidy([""] * width)
    note = f"no header, so the columns are named {names[0]} to {names[-1]} (else {option('header', True)})"
    return Heading(names, at, [*[_skipped(at)] * bool(at), Headless(note)])


def _skipped(count: int) -> str:
    return f"skipped {counted(count, 'row')} above the table"


def is_value(cell: str) -> bool:
    return bool(parse_number(cell) or parse_date(cell))


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _match(rows: list[Row], expect: Sequence[str]) -> int | None:
    """The row with the most expected names, if it has enough to rule out chance."""
    wanted = set(map(fold, expect))
    scores = [len(wanted.intersection(map(fold, row))) for row in rows[:DEPTH]]
    best = scores.index(max(scores))
    return best if 2 * scores[best] >= min(len(wanted), _filled(rows[best])) > 0 else None


def _block_above(rows: list[Row]) -> int:
    """Where the table's own header starts, if a block with values of its own stands above it. Else 0.

    Such a block tells of the site or the instrument. Its rows are unlike the table's, or there is only one.
    """
    body, end = rows[len(rows) // 2 :][:40], 0
    width = median_high(map(reach, body))
    numeric = [j for j in range(width) if _holds_values(body, j)]

    def is_data(row: Row) -> bool:
        cells = [row[j] if j < len(row) else "" for j in numeric]
        fitting = sum(is_missing(cell) or _is_reading(cell) for cell in cells)
        return any(map(_is_reading, cells)) and fitting >= 0.8 * len(cells) and _filled(row) > 0.6 * width

    data = 0
    for i in range(1, min(DEPTH, len(rows) - 2) if numeric else 0):
        if (data := data + is_data(rows[i - 1])) > (len(numeric) > 1):
            break
        row = rows[i]
        if any(map(_is_reading, row)) or not any(map(is_value, rows[i - 1])) or row in rows[:i]:
            continue
        names = {cell.strip() for cell in row if not is_missing(cell)}
        named = _words_over_values([row, *body]) >= len(numeric) - (not row[0].strip())
        if named and len(names) >= max(2, 0.8 * width) and not _bracketed(row):
            end = i
    return end


def _is_reading(cell: str) -> bool:
    return is_value(unbounded(cell))


def _holds_values(rows: list[Row], position: int) -> bool:
    cells = [row[position] for row in rows if position < len(row) and not is_missing(row[position])]
    return bool(cells) and sum(map(_is_reading, cells)) >= 0.8 * len(cells)


def _guess(rows: list[Row]) -> int | None:
    """The row of words with the most different cells, before the data begin."""
    typical = median_high(map(_filled, rows[len(rows) // 2 :]))
    best, most, data = None, 0, 0
    for i, row in enumerate(rows[:DEPTH]):
        if any(map(is_value, row)):
            # In a narrow table, a line such as "Exported, 2024-01-31" is as wide as the data.
            data += _filled(row) >= typical
            if data and (best is not None or typical > 2 or is_value(row[0]) or data > 5):
                break
            continue
        distinct = len({cell.strip() for cell in row if not is_missing(cell)})
        # A row of units under a header with a blank or repeated name must not win.
        ahead = distinct > most and not (best is not None and _bracketed(row))
        if ahead and _filled(row) >= max(min(2, typical), 0.6 * typical) - (not row[0].strip()):
            best, most = i, distinct
    return best


def _words_over_values(rows: list[Row]) -> int:
    """In how many columns the first row has a word of its own, though nearly all the others have values."""
    below = [row for row in rows[1:40] if any(map(is_value, row))]
    return sum(
        not (is_missing(cell) or _is_reading(cell))
        and _holds_values(below, j)
        and not any(row[j : j + 1] == [cell] for row in below)
        for j, cell in enumerate(rows[0])
    )


def _names_with_numbers(rows: list[Row]) -> bool:
    """Whether a first row with numbers in it is a header, as with wavelengths or years."""
    cells = [cell.strip() for cell in rows[0] if cell.strip()]
    if len(cells) > 2 and cells == [str(i) for i in range(len(cells))]:
        return True
    values = [number.point for cell in cells if (number := parse_number(cell))]
    steps = {b - a for a, b in pairwise(values)}
    return bool(_words_over_values(rows)) or (len(values) > 3 and steps == {1} and values[0] > 1000)


def _bracketed(row: Row) -> bool:
    return all(is_missing(cell) or re.fullmatch(r"[(\[].*[)\]]", cell.strip()) for cell in row)


def _describes_columns(body: list[Row]) -> bool:
    """Whether the first row is more of the header: units, other names, or formats such as 5s and 20d."""
    if len(body) < 2:
        return False
    if len(body[0]) > 1 and all(re.fullmatch(r"\d+[sdn]", cell) for cell in body[0]):
        return not all(re.fullmatch(r"\d+[sdn]", cell) for cell in body[1])
    if values := [cell.strip() for cell in body[0] if is_value(cell)]:
        # A quantity with no dimension has the unit 1.
        return set(values) == {"1"} and _words_over_values(body) >= max(2, len(values))
    alone = len(body[0]) > 2 and sum(not is_missing(cell) for cell in body[0]) == 1
    return _words_over_values(body) >= (1 if alone or _bracketed(body[0]) else 2)


# Rows of text, from a delimited file or a sheet, as a table.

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
