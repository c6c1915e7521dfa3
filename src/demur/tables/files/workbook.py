"""Excel and OpenDocument workbooks."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
from xlsxwriter.utility import xl_rowcol_to_cell

from demur._utils import DemurWarning
from demur._utils.options import option
from demur.tables.columns.cells import as_text
from demur.tables.columns.names import fold, listing
from demur.tables.files.formulas import Place, uncalculated
from demur.tables.files.grid import grid_source
from demur.tables.files.header import Row, is_value
from demur.tables.files.opened import Layout, OpenFile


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
