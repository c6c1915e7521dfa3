"""Finding the formulas of an .xlsx sheet that were never calculated, which calamine reads as values.

A program that writes a formula leaves its result empty, or puts 0 there and asks Excel to recalculate.
"""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

from xlsxwriter.utility import xl_cell_to_rowcol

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
