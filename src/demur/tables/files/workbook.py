"""Excel and OpenDocument workbooks."""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
from xlsxwriter.utility import xl_cell_to_rowcol, xl_rowcol_to_cell

from demur._utils import DemurWarning
from demur._utils.options import option
from demur.tables.columns.cells import as_text
from demur.tables.columns.names import listing, name_key
from demur.tables.files.grid import Row, grid_source, is_value
from demur.tables.files.notes import Note
from demur.tables.files.opened import Layout, OpenFile

# What calamine leaves out of an .xlsx sheet: its formats, and which formulas were never calculated.
#
# A program that writes a formula leaves its result empty, or puts 0 there and asks Excel to recalculate.

Place = tuple[int, int]


@contextmanager
def _sheet_xml(path: Path, title: str) -> Iterator[tuple[zipfile.ZipFile, ElementTree.Element, str] | None]:
    """The archive, its workbook, and the member that holds a sheet. None unless it is .xlsx."""
    if not zipfile.is_zipfile(path):
        yield None
        return
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            yield None
            return
        book, links = (
            ElementTree.fromstring(archive.read(f"xl/{part}"))
            for part in ("workbook.xml", "_rels/workbook.xml.rels")
        )
        sheet = next(e for e in book.iterfind(".//{*}sheet") if e.get("name") == title)
        key = next(value for name, value in sheet.items() if name.endswith("}id"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        yield archive, book, "xl/" + target.lstrip("/").removeprefix("xl/")


def _uncalculated(archive: zipfile.ZipFile, book: ElementTree.Element, member: str) -> list[Place]:
    """The row and column, from 0, of each such cell."""
    if not re.search(rb"[<:]f[ >/]", archive.read(member)):
        return []
    stale = any(e.get("fullCalcOnLoad") in ("1", "true") for e in book.iterfind("{*}calcPr"))
    columns = defaultdict[int, dict[Place, str | None]](dict)
    for place, result in _results(_cells(archive, member)):
        columns[place[1]][place] = result
    uncalculated_cells = []
    for results in columns.values():
        # A 0 among other results was calculated, even in a workbook that asks to be calculated again.
        absent = {None, "0"} if stale and set(results.values()) <= {None, "0"} else {None}
        uncalculated_cells += [place for place, result in results.items() if result in absent]
    return sorted(uncalculated_cells)


def _cells(archive: zipfile.ZipFile, member: str) -> Iterator[tuple[Place, ElementTree.Element]]:
    row = -1
    with archive.open(member) as stream:
        for _, element in ElementTree.iterparse(stream):
            if not element.tag.endswith("}row"):
                continue
            row, column = int(element.get("r", row + 2)) - 1, -1
            for cell in element:
                column = xl_cell_to_rowcol(cell.attrib["r"])[1] if "r" in cell.attrib else column + 1
                yield (row, column), cell
            element.clear()


def _results(cells: Iterable[tuple[Place, ElementTree.Element]]) -> Iterator[tuple[Place, str | None]]:
    """Each formula's place and stored result."""
    for (row, column), cell in cells:
        if (formula := cell.find("{*}f")) is not None:
            result = cell.findtext("{*}v") or ("" if cell.get("t") in ("str", "inlineStr") else None)
            span = formula.get("ref", "") if formula.get("t") == "array" else ""
            bottom, right = xl_cell_to_rowcol(span.partition(":")[2]) if ":" in span else (row, column)
            yield from ((at, result) for at in product(range(row, bottom + 1), range(column, right + 1)))


def _formats(archive: zipfile.ZipFile, member: str) -> dict[Place, str]:
    """For each number whose format says more than its value does: its unit, or the zeros that pad a code."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = {e.get("numFmtId"): e.get("formatCode", "") for e in styles.iterfind("{*}numFmts/{*}numFmt")}
    said = [_said_by(codes.get(e.get("numFmtId"), "")) for e in styles.iterfind("{*}cellXfs/{*}xf")]
    by_style = {str(i): text for i, text in enumerate(said) if text}
    numbers = (
        (place, cell.get("s", "0"))
        for place, cell in (_cells(archive, member) if by_style else ())
        if cell.get("t", "n") == "n" and cell.findtext("{*}v")
    )
    return {place: by_style[style] for place, style in numbers if style in by_style}


def _said_by(code: str) -> str:
    """A format that ends in a comma shows thousands, and its words are then no unit of the stored value."""
    code = code.partition(";")[0]
    pieces = re.findall(r'"([^"]*)"|\\(.)|\[\$([^-\]]*)[^\]]*\]|\[[^\]]*\]|[_*].|([$€£¥°])|(.)', code)
    digits = "".join(piece[-1] for piece in pieces).strip()
    if re.fullmatch("0{3,}", code):
        return code
    return (
        "".join("".join(p[:-1]) for p in pieces).strip(" ()-+")
        if re.fullmatch(r"[#0?.,]*[#0?]", digits)
        else ""
    )


def _apply_formats(rows: list[Row], corner: Place, formats: dict[Place, str]) -> dict[int, str]:
    """Give the unit of each column that has one. Where a column has several, each cell gets its own."""
    units = defaultdict[int, set[str]](set)
    for (_, column), said in formats.items():
        units[column - corner[1]].add(said)
    for (row, column), said in formats.items():
        cells, j = rows[row - corner[0]], column - corner[1]
        if said.isdigit():
            cells[j] = cells[j].zfill(len(said)) if cells[j].isdigit() else cells[j]
        elif len(units[j]) > 1:
            cells[j] = f"{cells[j]} {said}"
    return {j: said.pop() for j, said in units.items() if len(said) == 1 and not min(said).isdigit()}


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
    name, corner = f"Sheet {title!r} of {name}", corners[title]
    with _sheet_xml(path, title) as xml:
        units = _apply_formats(rows, corner, _formats(xml[0], xml[2])) if xml else {}
        _blank_uncalculated(rows, corner, _uncalculated(*xml) if xml else [], name)
    others = [other for other in titles if other != title]
    note = Note("sheet", title=title, others=f" ({option('sheet')} chooses {listing(others)})" * bool(others))
    return grid_source(name, lambda: iter(rows), layout.header, expect, [note], units)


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
    """A merged cell holds for each cell that it covers, unless it is a line across the whole sheet."""
    rows, (top, left) = [list(map(as_text, row)) for row in sheet.to_python()], sheet.start or (0, 0)
    for (first, start), (last, end) in sheet.merged_cell_ranges or ():
        covered, start, end = rows[max(first - top, 0) : last - top + 1], start - left, end - left + 1
        if covered and first >= top and 0 <= start < len(rows[0]) and end - start < len(rows[0]):
            for row in covered:
                row[start:end] = [covered[0][start]] * len(row[start:end])
    return rows


def _candidates(book: CalamineWorkbook, name: str, sheet: str | int | None) -> list[str]:
    sheets = [entry for entry in book.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
    titles = [entry.name for entry in sheets]
    if not titles:
        raise ValueError(f"{name} has no sheet of cells. Export it again.")
    if sheet is None:
        return [entry.name for entry in sheets if entry.visible == SheetVisibleEnum.Visible] or titles
    if named := [title for title in titles if name_key(title) == name_key(str(sheet))]:
        return named[:1]
    if re.fullmatch(r"[0-9]+", str(sheet)) and 1 <= int(sheet) <= len(titles):
        return [titles[int(sheet) - 1]]
    raise ValueError(
        f"{name} has no sheet {sheet!r}. Give {option('sheet')} one of {listing(titles)}, or a number from 1."
    )


def _choose(sheets: dict[str, list[Row]], name: str, expect: Sequence[str]) -> str:
    """The one sheet that holds a table of the expected columns, or that holds nearly all the numbers."""
    wanted = set(map(name_key, expect))
    matches = {
        title: max((len(wanted & set(map(name_key, row))) for row in rows[:50]), default=0)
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
