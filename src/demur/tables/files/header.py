"""Finding the header and the first data row among the opening rows of a sheet or text file."""

import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_high
from typing import NamedTuple

from demur._utils.options import option
from demur.tables.columns.cells import is_missing
from demur.tables.columns.dates import parse_date
from demur.tables.columns.names import fold, tidy
from demur.tables.columns.numbers import parse_number

Row = list[str]
_DEPTH = 50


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
        at = _guess(rows)
    if at is None:
        at = next((i for i, row in enumerate(rows) if _filled(row) > 1 or any(map(is_value, row))), 0)
        if not header and (header is False or not _names_with_numbers(rows[at:])):
            return _headless(rows, at, expect)
    notes = [_skipped(at)] if at else []
    body = rows[at + 1 :]
    if body and median_high(map(reach, body)) > len(rows[at]):
        raise ValueError(
            f"The header has {len(rows[at])} names, but most rows have more cells. Name every column, "
            f"put quotes round cells that hold the separator, or name it with {option('delimiter')}."
        )
    width = min(len(rows[at]), max(map(reach, rows[at:])))
    units = _is_units(body)
    if units:
        notes.append(f"skipped a row of units below the header ({' '.join(' '.join(body[0]).split())[:60]})")
    return Heading(tidy(rows[at][:width]), at + 1 + units, notes)


def _headless(rows: list[Row], at: int, expect: Sequence[str]) -> Heading:
    width = min(median_high(map(len, rows[at:])), max(map(reach, rows[at:])))
    known = len(expect) in (width, len(rows[at])) and len(expect) >= width
    names = list(expect) if known else tidy([""] * width)
    note = f"no header, so the columns are named {names[0]} to {names[-1]} (else {option('header', True)})"
    return Heading(names, at, [_skipped(at), note] if at else [note])


def _skipped(count: int) -> str:
    return f"skipped {count} row{'s' * (count != 1)} above the table"


def is_value(cell: str) -> bool:
    return bool(parse_number(cell) or parse_date(cell))


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _match(rows: list[Row], expect: Sequence[str]) -> int | None:
    """The row with the most expected names, if it has enough to rule out chance."""
    wanted = set(map(fold, expect))
    scores = [len(wanted.intersection(map(fold, row))) for row in rows[:_DEPTH]]
    best = scores.index(max(scores))
    return best if 2 * scores[best] >= min(len(wanted), _filled(rows[best])) > 0 else None


def _guess(rows: list[Row]) -> int | None:
    """The row of words with the most different cells, before the data begin."""
    typical = median_high(map(_filled, rows[len(rows) // 2 :]))
    best, most, data = None, 0, 0
    for i, row in enumerate(rows[:_DEPTH]):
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
    """In how many columns the first row has a word, though nearly all the others have values."""
    count = 0
    for j, cell in enumerate(rows[0]):
        if not (is_missing(cell) or is_value(cell)):
            below = [row[j] for row in rows[1:40] if j < len(row) and not is_missing(row[j])]
            count += bool(below) and sum(map(is_value, below)) >= 0.8 * len(below)
    return count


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


def _is_units(body: list[Row]) -> bool:
    if len(body) < 2 or any(map(is_value, body[0])):
        return False
    alone = len(body[0]) > 2 and sum(not is_missing(cell) for cell in body[0]) == 1
    return _words_over_values(body) >= (1 if alone or _bracketed(body[0]) else 2)
