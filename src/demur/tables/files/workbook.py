"""Excel and OpenDocument workbooks."""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
from xlsxwriter.utility import xl_cell_to_rowcol, xl_rowcol_to_cell

from demur._utils import DemurWarning
from demur._utils.options import option
from demur.tables.columns.cells import as_text
from demur.tables.columns.names import fold, listing
from demur.tables.files.grid import Row, grid_source, is_value
from demur.tables.files.opened import Layout, OpenFile

# Finding the formulas of an .xlsx sheet that were never calculated, which calamine reads as values.
#
# A program that writes a formula leaves its result empty, or puts 0 there and asks Excel to recalculate.

Place = tuple[int, int]


def uncalculated(path: Path, title: str) -> list[Place]:
    """The row and column, from 0, of each such cell."""
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return []
        book, links = (
            ElementTree.fromstring(archive.read(f"xl/{part}"))
            for part in ("workbook.xml", "_rels/workbook.xml.rels")
        )
        stale = any(e.get("fullCalcOnLoad") in ("1", "true") for e in book.iterfind("{*}calcPr"))
        sheet = next(e for e in book.iterfind(".//{*}sheet") if e.get("name") == title)
        key = next(value for name, value in sheet.items() if name.endswith("}id"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        member = "xl/" + target.lstrip("/").removeprefix("xl/")
        if not re.search(rb"[<:]f[ >/]", archive.read(member)):
            return []
        columns = defaultdict[int, dict[Place, str | None]](dict)
        with archive.open(member) as stream:
            for place, result in _results(stream):
                columns[place[1]][place] = result
    uncalculated_cells = []
    for results in columns.values():
        # A 0 among other results was calculated, even in a workbook that asks to be calculated again.
        absent = {None, "0"} if stale and set(results.values()) <= {None, "0"} else {None}
        uncalculated_cells += [place for place, result in results.items() if result in absent]
    return sorted(uncalculated_cells)


def _results(stream: IO[bytes]) -> Iterator[tuple[Place, str | None]]:
    """Each formula's place and stored result."""
    row = -1
    for _, element in ElementTree.iterparse(stream):
        if not element.tag.endswith("}row"):
            continue
        row, column = int(element.get("r", row + 2)) - 1, -1
        for cell in element:
            column = xl_cell_to_rowcol(cell.attrib["r"])[1] if "r" in cell.attrib else column + 1
            if (formula := cell.find("{*}f")) is None:
                continue
            result = cell.findtext("{*}v") or ("" if cell.get("t") in ("str", "inlineStr") else None)
            span = formula.get("ref", "") if formula.get("t") == "array" else ""
            bottom, right = xl_cell_to_rowcol(span.partition(":")[2]) if ":" in span else (row, column)
            yield from ((at, result) for at in product(range(row, bottom + 1), range(column, right + 1)))
        element.clear()


# Excel and OpenDocument workbooks.


def open_workbook(path: Path, name: str, layout: Layout, expect: Sequence[str]) -> OpenFile:
    try:
        with open(path, "rb") as file, CalamineWorkbook.from_filelike(file) as book:
            titles = _candidates(book, name, layout.sheet)
            sheets, corners = {}, {}
            for title in titles:
                sheet = book.get_sheet_by_name(title)
                sheets[title], corners[title] = _rows(sheet), sheet.start or (0, 0)
    except CalamineError as error:
        raise ValueError(
            f"{name} cannot be opened as a workbook ({error}). Save it as .xlsx or CSV, with no password."
        ) from error
    title = _choose(sheets, name, expect)
    rows = sheets[title]
    _blank_uncalculated(rows, corners[title], uncalculated(path, title), f"Sheet {title!r} of {name}")
    others = [other for other in titles if other != title]
    note = f"sheet {title!r}" + (f" ({option('sheet')} chooses {listing(others)})" if others else "")
    return grid_source(f"Sheet {title!r} of {name}", lambda: iter(rows), layout.header, expect, [note])


def _blank_uncalculated(rows: list[Row], corner: Place, places: list[Place], name: str) -> None:
    """Make a gap of each such formula, with a warning. `rows` start at the cell `corner`."""
    for row, column in places:
        if 0 <= (i := row - corner[0]) < len(rows) and 0 <= (j := column - corner[1]) < len(rows[i]):
            rows[i][j] = ""
    if places:
        warnings.warn(
            f"{name} has formulas that were never calculated ({len(places):,}, the first in "
            f"{xl_rowcol_to_cell(*places[0])}), which are read as gaps. To give them values, "
            "recalculate the workbook in a spreadsheet and save it.",
            DemurWarning,
            stacklevel=2,
        )


def _rows(sheet: CalamineSheet) -> list[Row]:
    rows = sheet.to_python()
    return [list(map(as_text, row)) for row in rows]


def _candidates(book: CalamineWorkbook, name: str, sheet: str | int | None) -> list[str]:
    sheets = [entry for entry in book.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
    titles = [entry.name for entry in sheets]
    if not titles:
        raise ValueError(f"{name} has no sheet of cells. Export it again.")
    if sheet is None:
        return [entry.name for entry in sheets if entry.visible == SheetVisibleEnum.Visible] or titles
    if named := [title for title in titles if fold(title) == fold(str(sheet))]:
        return named[:1]
    if re.fullmatch(r"[0-9]+", str(sheet)) and 1 <= int(sheet) <= len(titles):
        return [titles[int(sheet) - 1]]
    raise ValueError(
        f"{name} has no sheet {sheet!r}. Give {option('sheet')} one of {listing(titles)}, or a number from 1."
    )


def _choose(sheets: dict[str, list[Row]], name: str, expect: Sequence[str]) -> str:
    """The one sheet that holds a table of the expected columns, or that holds nearly all the numbers."""
    wanted = set(map(fold, expect))
    matches = {
        title: max((len(wanted & set(map(fold, row))) for row in rows[:50]), default=0)
        for title, rows in sheets.items()
    }
    best = [title for title in sheets if matches[title] == max(matches.values())]
    if len(best) == 1:
        return best[0]
    sizes = {t: sum(is_value(cell) for row in sheets[t][:1000] for cell in row) for t in best}
    if not any(sizes.values()):
        sizes = {t: sum(cell != "" for row in sheets[t] for cell in row) for t in best}
    largest = max(best, key=sizes.__getitem__)
    rivals = [t for t in best if sizes[t] and (10 * sizes[t] > sizes[largest] or matches[t])]
    if len(rivals) > 1:
        raise ValueError(f"{name} has tables on sheets {listing(rivals)}. Choose one with {option('sheet')}.")
    return largest
