"""Delimited text: its separator, the comments above it, and its rows."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, filterfalse, islice
from operator import itemgetter
from typing import Any

from demur._utils.options import option
from demur.tables.columns.cells import COMMA_SEPARATED, is_missing
from demur.tables.columns.names import counted
from demur.tables.columns.numbers import parse_number
from demur.tables.files.grid import DEPTH, Row, grid_source, is_value, reach
from demur.tables.files.notes import Note
from demur.tables.files.opened import Dialect, Layout, OpenFile

Lines = Callable[[], Iterator[str]]
_DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
_COMMENT, _COMMENT_ALONE = re.compile(r" *(?:#+|%|//|!)"), re.compile(r" *(?:#+|%|//|!)\s")
_REMARK = re.compile(r" *#+ ")  # among the rows
_LONGEST_PREAMBLE = 2000


def open_delimited(
    name: str, lines: Lines, layout: Layout, expect: Sequence[str], notes: list[Note]
) -> OpenFile:
    if layout.delimiter != ";" and _has_stray_semicolons(list(islice(lines(), 200))):
        lines = partial(_without_semicolons, lines)
    declared = re.fullmatch(r'"?sep=(.)"?', next(filter(str.strip, lines()), "").rstrip("\r\n"))
    given = {"tab": "\t", "\\t": "\t", "space": " "}.get(layout.delimiter or "", layout.delimiter)
    given = given or (declared[1] if declared else None)
    if given and (len(given) != 1 or given in '"\r\n'):
        raise ValueError(f"{option('delimiter')} must be one character, or the word tab, not {given!r}.")
    skipped, delimiter = (1, given) if declared and given else _preamble(lines, given)
    if skipped and not declared:
        notes = [*notes, Note("above", lines=counted(skipped, "line"))]

    def rows() -> Iterator[Row]:
        spanned: list[str] = []
        line, spanning, width, remarks = 1 + skipped, 0, 0, 0
        # The added line makes a quote left open in the last row span lines too.
        text = chain(islice(lines(), skipped, None), ["\n"])
        if delimiter == " ":  # a mark before the names is no column
            text = chain([re.sub(rf"^{_COMMENT.pattern}\s", "", next(text))], text)
        try:
            # The filter passes every line, and keeps those of the current row.
            for row in _split(filterfalse(spanned.append, text), delimiter):
                if len(spanned) > 1:
                    # Only such a row can swallow others, so only it must be quoted strictly, padding aside.
                    bare = spanned if delimiter == " " else (part.replace(" ", "") for part in spanned)
                    list(_split(bare, delimiter, strict=True))
                    if _are_rows(spanned, delimiter, len(row)):
                        raise ValueError(
                            f"{name} has quotes on lines {line} and {line + len(spanned) - 1}, which make "
                            "one cell of the rows between. Remove them, or quote those two cells whole."
                        )
                    spanning = spanning or line
                line += len(spanned)
                spanned.clear()
                if len(row) == width or not (width and row and _REMARK.match(row[0])):
                    width = len(row) if len(row) > width and line < skipped + DEPTH else width
                    yield row
                else:
                    remarks += 1
        except csv.Error as error:
            raise ValueError(
                f"{name} has a quote that is never closed, or a cell of over 128 kB, in the row that starts "
                f"on line {line}. Mend that row."
            ) from error
        noticed = {
            Note("comments", comments=counted(remarks, "comment")): remarks,
            Note("spanning", first=spanning): spanning,
        }
        read_notes.extend(note for note, holds in noticed.items() if holds and note not in read_notes)

    read_notes = [Note("delimiter", delimiter=_DELIMITERS.get(delimiter, repr(delimiter))), *notes]
    source = grid_source(name, rows, layout.header, expect, read_notes)
    if delimiter != ",":
        return source if delimiter == " " else replace(source, dialect=Dialect(delimiter))
    marked = {COMMA_SEPARATED: b""}
    return replace(source, read=lambda size: (t.replace_schema_metadata(marked) for t in source.read(size)))


def _are_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether the lines of one row would be rows but for their quotes, with values in the same places."""
    rows = [_cells(line.replace('"', ""), delimiter) for line in lines if line.strip()]
    shapes = Counter(tuple(is_value(c) or is_missing(c) for c in row) for row in rows if len(row) == width)
    alike = max((count for shape, count in shapes.items() if any(shape)), default=0)
    return width > 1 and len(rows) > 1 and alike >= 0.75 * len(rows)


def _has_stray_semicolons(opening: list[str]) -> bool:
    """A spreadsheet that expects semicolons takes a line with commas for one cell, and pads it on saving."""
    ends = [line.rstrip().partition(";") for line in opening if line.strip()]
    if not any(mark for _, mark, _ in ends) or any(rest.strip(";") for _, _, rest in ends):
        return False
    return all("," in start for start, _, _ in ends)


def _without_semicolons(lines: Lines) -> Iterator[str]:
    return (re.sub(r";+(?=\s*$)", "", line) for line in lines())


def _preamble(lines: Lines, given: str | None) -> tuple[int, str]:
    """How many lines are comments or a long description, and the separator of those after them."""
    filled = ((number, line) for number, line in enumerate(lines()) if line.strip())
    comments, below = deque[tuple[int, str]](maxlen=_LONGEST_PREAMBLE), []
    for numbered in filled:
        if not _COMMENT.match(numbered[1]):
            rest = (later for later in filled if not _REMARK.match(later[1]))
            below = [numbered, *islice(rest, _LONGEST_PREAMBLE)]
            break
        comments.append(numbered)
    texts = [line for _, line in below]
    if len(texts) > DEPTH:
        delimiter = given or _delimiter(texts[-DEPTH:])
        rows = [_cells(line, delimiter) for line in texts]
        width, count = _commonest_width(rows[-DEPTH:])
        runs = (i for i in range(len(rows) - 2) if {len(row) for row in rows[i : i + 3]} == {width})
        start = next(runs, 0) if count > 0.8 * DEPTH and len(rows[0]) < width else 0
        if start >= DEPTH - 5 and not any(map(is_value, rows[start])):
            return below[start][0], delimiter
    if not (comments and below):
        return 0, given or _delimiter(texts[:200] or [line for _, line in comments][:200])
    delimiter = given or _delimiter(texts[:200])
    first, start = _cells(texts[0], delimiter), below[0][0]
    # The last comments may be the names, and rows may start with such a mark.
    while comments and (any(map(is_value, first)) or not _COMMENT_ALONE.match(comments[-1][1])):
        number, line = comments.pop()
        cells = _cells(re.sub(rf"^{_COMMENT.pattern}\s", "", line) if delimiter == " " else line, delimiter)
        if (
            len(cells) != len(first)
            and len(cells) != _commonest_width([_cells(t, delimiter) for t in texts[:20]])[0]
        ):
            break
        first, start = cells, number
    return start if any(_COMMENT.match(line) for line in islice(lines(), start)) else 0, delimiter


def _cells(line: str, delimiter: str) -> Row:
    with suppress(csv.Error):
        return next(_split([line], delimiter), [])
    return []


def _split(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    lines = (line.replace("\t", " ").strip() for line in lines) if delimiter == " " else lines
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _delimiter(opening: list[str]) -> str:
    """The separator that splits the most lines into the same number of cells."""
    best, most = ",", 0.0
    splits: dict[str, list[Row]] = {}
    for delimiter in _DELIMITERS:
        rows = splits[delimiter] = []
        with suppress(csv.Error):
            rows.extend(_split(opening, delimiter))
        count = _commonest_width(rows)[1]
        cells = [cell for row in rows for cell in row]
        if delimiter == " " and (most or 3 * sum(bool(parse_number(c)) for c in cells) < len(cells)):
            continue
        # Decimal commas split lines evenly too, so a later candidate must do clearly better.
        if count > 1.5 * most and (3 * count >= len(rows) or delimiter == ","):
            best, most = delimiter, count
    if best == "\t" and _tabs_are_padding(splits["\t"], splits[" "]):
        return " "
    if best in ", " and len(opening) > 1 and best not in opening[0] and all(map(parse_number, opening[1:])):
        # One name over cells such as 2,6 is a single column.
        return ";"
    return best


def _commonest_width(rows: list[Row]) -> tuple[int, int]:
    """The usual number of cells in a row that has several, and how many rows have it."""
    return max(Counter(len(row) for row in rows if len(row) > 1).items(), key=itemgetter(1), default=(0, 0))


def _tabs_are_padding(by_tabs: list[Row], by_blanks: list[Row]) -> bool:
    """Whether any run of blanks splits the lines as evenly as tabs, which leave cells joined or too many."""
    (width, even), blanks_even = _commonest_width(by_tabs), _commonest_width(by_blanks)[1]
    joined = sum(any(map(_is_several_numbers, row)) for row in by_tabs)
    doubled = blanks_even == len(by_tabs) and any(reach(row) > width for row in by_tabs)
    return doubled or (blanks_even >= even and 2 * joined > len(by_tabs))


def _is_several_numbers(cell: str) -> bool:
    words = cell.split()
    return len(words) > 1 and not is_value(cell) and all(is_missing(w) or parse_number(w) for w in words)
