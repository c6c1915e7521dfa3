"""Writing a workbook. A value that Excel's own types would change is written as text."""

import io
import math
import re
import tempfile
import traceback
from collections.abc import Iterable, Iterator
from datetime import date, datetime
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import xlsxwriter

from demur.tables.columns.cells import as_text
from demur.tables.columns.names import fold
from demur.tables.files.write import printable

_ROWS, _COLUMNS, _CHARACTERS = 1_048_576, 16_384, 32_767
_OPTIONS = {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
_NO_ZONE = re.compile(r"\d{4}-\d\d-\d\d(?: [\d:.]+)?")
_FIRST_DAY = "1900-03-01"  # before it, Excel counts a 29 February that never was


def check_size(tables: Iterable[pa.Table], rows: int = 1) -> None:
    """Refuse tables that do not fit below so many `rows`."""
    for table in tables:
        if (rows := rows + len(table)) > _ROWS or table.num_columns > _COLUMNS:
            raise ValueError("The table is larger than an Excel sheet can be. Write .csv or .parquet.")


def write_workbook(path: Path, tables: Iterator[pa.Table], numbers: frozenset[str]) -> None:
    # XlsxWriter leaves its zip open when a write fails, so the zip is made in memory.
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory(prefix="demur-") as folder:
        try:
            with xlsxwriter.Workbook(packed, _OPTIONS | {"tmpdir": folder, "use_zip64": True}) as book:
                _fill(book, tables, numbers)
        except xlsxwriter.exceptions.FileCreateError as error:
            traceback.clear_frames(error.args[0].__traceback__)  # closes the zip while `packed` is open
            raise error.args[0] from None
    path.write_bytes(packed.getbuffer())


def _fill(book: Any, tables: Iterator[pa.Table], numbers: frozenset[str]) -> None:
    sheet, row = book.add_worksheet(), 0
    day, moment = (book.add_format({"num_format": f"yyyy-mm-dd{clock}"}) for clock in ("", " hh:mm:ss"))
    sheet.freeze_panes(1, 0)
    for table in tables:
        check_size([table], max(row, 1))
        header = [] if row else [table.column_names]
        columns = map(_cells, table.columns, (fold(name) in numbers for name in table.column_names))
        for cells in chain(header, zip(*columns, strict=True)):
            for j, cell in enumerate(cells):
                if isinstance(cell, date):
                    sheet.write_datetime(row, j, cell, day if type(cell) is date else moment)
                elif isinstance(cell, int | float) and abs(cell) < _exact(cell):
                    sheet.write(row, j, cell)
                elif len(text := as_text(cell)) > _CHARACTERS:
                    raise ValueError(
                        f"Data row {row} has {len(text):,} characters in {table.column_names[j]!r}, and an "
                        f"Excel cell holds {_CHARACTERS:,}. Write .csv or .parquet."
                    )
                elif text:
                    sheet.write_string(row, j, text)
            row += 1


def _exact(number: float) -> float:
    """Excel keeps 15 digits, which would change a long identifier."""
    return 1e15 if isinstance(number, int) else math.inf


def _cells(column: pa.ChunkedArray, amounts: bool) -> list[object]:
    column = printable(column)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return [text and _moment(text) for text in column.cast(pa.string()).to_pylist()]
    if pa.types.is_decimal(column.type):
        return [
            float(n) if n is not None and len(n.as_tuple().digits) < 16 else n for n in column.to_pylist()
        ]
    if pa.types.is_time(column.type):
        return column.cast(pa.string()).to_pylist()
    # Text goes in as numbers when nothing of its meaning is lost: not 007, a key of 1.10 or a doubtful 1.200.
    if column.type == pa.string():
        plain = pc.all(pc.match_substring_regex(column, r"^(-?(0|[1-9]\d{0,14})(\.\d+)?)?$")).as_py()
        plain = plain and (
            amounts or all(f"{float(t):.15g}" == t for t in column.to_pylist() if t and "." in t)
        )
        doubtful = pc.any(pc.match_substring_regex(column, r"^-?[1-9]\d{0,2}\.\d{3}$")).as_py()
        if plain and (not doubtful or pc.any(pc.match_substring_regex(column, r"\.(\d\d?|\d{4,})$")).as_py()):
            return [float(cell) if cell else None for cell in column.to_pylist()]
    return column.to_pylist()


def _moment(text: str) -> date | str:
    if not _NO_ZONE.fullmatch(text) or text < _FIRST_DAY:
        return text
    return datetime.fromisoformat(text) if " " in text else date.fromisoformat(text)
