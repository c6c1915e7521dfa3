"""Rows of text, from a delimited file or a sheet, as a table."""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, compress, islice, pairwise, takewhile
from statistics import median_high
from typing import NamedTuple

import pyarrow as pa

from demur._utils.options import option
from demur.tables.columns.cells import RAGGED, UNIT, is_missing
from demur.tables.columns.dates import parse_date
from demur.tables.columns.infer import SEPARATORS
from demur.tables.columns.names import are_positions, counted, fold, name_key, tidy
from demur.tables.columns.numbers import is_unit, parse_number, unbounded
from demur.tables.files.notes import Note
from demur.tables.files.opened import OpenFile

# Finding the header and the first data row among the opening rows of a sheet or text file.

Row = list[str]
DEPTH = 50  # rows in which a header is looked for
_MOST_HEADERS = 6  # rows of units and descriptions below it


class Heading(NamedTuple):
    names: list[str]
    start: int
    notes: list[Note]
    units: list[str]


def reach(row: Row) -> int:
    """The row's length without its trailing empty cells."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return end


def find_heading(rows: list[Row], header: bool | None, expect: Sequence[str]) -> Heading:
    """Name the columns, and say at which of `rows`, none of them blank, the data start."""
    if header is None and expect and are_positions(expect) and _match(rows, expect) is None:
        header = False
    at = None if header is False else _match(rows, expect)
    if at is None and header is not False:
        block = _block_above(rows)
        at = None if (at := _guess(rows[block:])) is None else block + at
    if at is None:
        typical = median_high(map(reach, rows[len(rows) // 2 :]))
        wide = (reach(row) > 0.6 * typical or is_value(row[0]) for row in rows)
        filled = (_filled(row) > 1 or any(map(is_value, row)) for row in rows)
        at = next((i for i, holds in enumerate(zip(wide, filled, strict=True)) if all(holds)), 0)
        if not header and (header is False or not _names_with_numbers(rows[at:])):
            return _headless(rows, at)
    body = rows[at + 1 :]
    if body and median_high(reach([cell.strip(SEPARATORS) for cell in row]) for row in body) > len(rows[at]):
        raise _too_few_names(len(rows[at]))
    width = min(len(rows[at]), max(map(reach, rows[at:])))
    more = next(i for i in range(_MOST_HEADERS + 1) if i == _MOST_HEADERS or not _describes_columns(body[i:]))
    names, below = _padded(rows[at], width), [_padded(row, width) for row in body[:more]]
    start = at + 1 + more
    if at and (joined := _joined(_padded(rows[at - 1], width), names, upper_names=False)):
        names, at = joined, at - 1
    elif below and (joined := _joined(names, below[0], upper_names=True)):
        names = joined
    notes = [_skipped(at)] if at else []
    notes += [Note("units", units=" ".join(" ".join(row).split())[:60]) for row in below]
    stated = max(below, key=lambda row: sum(map(is_unit, row)), default=[""] * width)
    units = ["" if is_missing(u) or u == name else u for name, u in zip(names, stated, strict=True)]
    return Heading(tidy(names), start, notes, units)


def _too_few_names(count: int) -> ValueError:
    return ValueError(
        f"The header has {count} names, but most rows have more cells. Name every column (in R, with "
        "col.names=NA or row.names=FALSE), put quotes round cells that hold the separator, or name it with "
        f"{option('delimiter')}."
    )


def _padded(row: Row, width: int) -> Row:
    return [cell.strip() for cell in row[:width]] + [""] * (width - len(row))


def _joined(upper: Row, lower: Row, upper_names: bool) -> Row | None:
    """Names from both rows, if one row alone does not tell the columns apart and the two do.

    A blank in the upper row may stand for the name before it, as it does where cells were merged.
    """
    names = upper if upper_names else lower
    units = all(is_missing(cell) or is_unit(cell) for cell in lower)
    tops = list(accumulate(upper, lambda before, cell: cell or before, initial=""))[1:]
    spanned = [bool(below) and not (name or units) for name, below in zip(names, lower, strict=True)]
    repeats = {name for name, n in Counter(names).items() if n > 1 and name} | {*compress(tops, spanned)}
    joined = [
        " ".join(dict.fromkeys(filter(None, (top, below)))) if name in repeats or blank else name
        for top, below, name, blank in zip(tops, lower, names, spanned, strict=True)
    ]
    given = list(filter(None, joined))
    return joined if joined != names and len(set(given)) == len(given) else None


def _headless(rows: list[Row], at: int) -> Heading:
    names = tidy([""] * min(median_high(map(len, rows[at:])), max(map(reach, rows[at:]))))
    note = Note("headless", first=names[0], last=names[-1], flag=option("header", True))
    return Heading(names, at, [*[_skipped(at)] * bool(at), note], [""] * len(names))


def _skipped(count: int) -> Note:
    return Note("above", lines=counted(count, "row"))


def is_value(cell: str) -> bool:
    return bool(parse_number(cell) or parse_date(cell))


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _match(rows: list[Row], expect: Sequence[str]) -> int | None:
    """The row with the most expected names, if it has enough to rule out chance."""
    wanted = set(map(name_key, expect))
    scores = [len(wanted.intersection(map(name_key, row))) for row in rows[:DEPTH]]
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
    values = _numbers(cells)
    years = len(values) > 3 and {b - a for a, b in pairwise(values)} == {1} and values[0] > 1000
    return (
        bool(_words_over_values(rows)) or years or (_is_axis(rows[0]) and not any(map(_is_axis, rows[1:4])))
    )


def _numbers(row: Row) -> list[float]:
    return [number.point for cell in row if (number := parse_number(cell))]


def _is_axis(row: Row) -> bool:
    """Whether the row has many numbers that rise or fall by about equal steps."""
    steps = [b - a for a, b in pairwise(_numbers(row))]
    return len(steps) > 6 and all(a and 0.8 < b / a < 1.25 for a, b in pairwise(steps))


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
    if not (words := [cell for cell in body[0] if not is_missing(cell)]):
        return all(cell.strip() in ("", "-", "--", "–", "—") for cell in body[0])
    alone = (len(body[0]) > 2 and len(words) == 1) or any(map(is_unit, words))
    return _words_over_values(body) >= (1 if alone or _bracketed(body[0]) else 2)


# Rows of text, from a delimited file or a sheet, as a table.

# A footer has a row that is surely a summary, and may have others beside it.
_TOTAL = re.compile(
    r"(grand |overall )?(totals?|sum|summe|gesamt|totaal|totale|average|avg|mean|mittelwert|moyenne|median)"
    r"( values?| \(.*\))?[:.]?"
)
_SUMMARY = re.compile(
    rf"{_TOTAL.pattern}|(min|max)(imum)?[:.]?|"
    r"(n|count|range|var(iance)?|r?sd|sem?|cv|st(an)?d(ard)?\.? ?(dev\w*)?|stdev)[:.]?"
)
_FOOTER = 10  # rows, at most


def grid_source(
    name: str,
    rows: Callable[[], Iterator[Row]],
    header: bool | None,
    expect: Sequence[str],
    notes: list[Note],
    stated: Mapping[int, str] | None = None,
) -> OpenFile:
    """Find the table in `rows`. Every row that is left out or mended is counted in `notes`.

    Units may be `stated` for some columns, by their places.
    """
    opening = list(islice((row for row in rows() if not _is_blank(row)), 200))
    if not opening:
        raise ValueError(f"{name} is empty. Export it again.")
    names, start, heading_notes, units = find_heading(opening, header, expect)
    notes += heading_notes
    width = len(names)
    units = [own or (stated or {}).get(j, "") for j, own in enumerate(units)]
    metadata = ({UNIT: unit} if unit else None for unit in units)
    schema = pa.schema(pa.field(n, pa.string(), metadata=m) for n, m in zip(names, metadata, strict=True))
    # Rows that all have a cell more than the header may only end in a separator, unless that cell is used.
    longer = start and len(opening[start - 1]) < median_high(map(len, opening[start - 1 :])) == width + 1

    def body() -> Iterator[Row]:
        counts: dict[str, list[int]] = {}
        held, seen, blanks = deque[Row](), 0, 0
        for number, row in enumerate(rows(), 1):
            if _is_blank(row):
                blanks += bool(held)
                continue
            if (seen := seen + 1) <= start:
                continue
            if blanks:
                counts.setdefault("empty", [0, number - blanks])[0] += blanks
                blanks = 0
            if len(row) != width:
                if longer and len(row) == width + 1 and not _is_blank(row[width:]):
                    raise _too_few_names(width)
                row, fault = _fit(row, width)
                if fault:
                    counts.setdefault(fault, [0, number])[0] += 1
            held.append(row)
            if len(held) > _FOOTER:
                yield held.popleft()
        remarks = [Note(code, rows=counted(n, "row"), first=at) for code, (n, at) in counts.items()]
        if footer := _footer(list(held), opening[start:], seen - start):
            remarks.append(Note("footer", rows=counted(footer, "row").removeprefix("1 ")))
        yield from islice(held, len(held) - footer)
        notes.extend(remark for remark in remarks if remark not in notes)

    def read(size: int) -> Iterator[pa.Table]:
        remaining = body()
        # Rows that were kept as lists would be searched for garbage again and again.
        while cells := list(chain.from_iterable(islice(remaining, size))):
            yield pa.table([pa.array(cells[j::width], pa.string()) for j in range(width)], schema=schema)

    return OpenFile(names, notes, read)


def _is_blank(row: Row) -> bool:
    if row and row[0][-1:].isalnum() and row[0][0] != "`":
        return False
    if row and row[0].startswith("```"):
        return len(row) == 1
    return not any(cell.strip().strip(SEPARATORS) for cell in row)


def _fit(row: Row, width: int) -> tuple[Row, str]:
    """The row at this width, and the code of any note on that."""
    if len(row) < width:
        return row + [""] * (width - len(row)), "short"
    if _is_blank(row[width:]):
        return row[:width], ""
    cells = [*row[: width - 1], " | ".join(row[width - 1 :])]
    return [RAGGED + cell for cell in cells], "long"


def _footer(last: list[Row], opening: list[Row], count: int) -> int:
    """How many of the `last` rows have no word but the likes of "Total", which their column lacks above."""
    labels: list[tuple[int, str]] = []
    for row in reversed(last[max(0, len(last) + 2 - count) :]):
        words = [(j, fold(c)) for j, c in enumerate(row) if not (is_missing(c) or parse_number(c))]
        if len({word for _, word in words}) != 1 or not _SUMMARY.fullmatch(words[0][1]):
            break
        labels.append(words[0])
    above = opening[: count - len(labels)]
    held = {fold(row[j]) for j, _ in labels for row in above if j < len(row)}
    labels = list(takewhile(lambda label: label[1] not in held, labels))
    return len(labels) * (
        any(_TOTAL.fullmatch(word) for _, word in labels) and not any(map(_TOTAL.fullmatch, held))
    )
