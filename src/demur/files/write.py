"""Writing rows and their results, a batch at a time."""

import csv
import gzip
import io
import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from itertools import chain
from pathlib import Path
from typing import IO, Any

import narwhals as nw
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from demur._base import Array
from demur._base.files import atomic
from demur.columns.cells import as_text
from demur.columns.names import fold

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = (
    r"^ *[-+](?:-*|inf|[ $€£¥]*[.,]?\d[\d.,' \x{a0}\x{202f}]*(?:[eE][-+]?\d+)?[ %$€£°\pL]{0,5}) *$"
)
_EXCEL_ROWS, _EXCEL_COLUMNS = 1_048_576, 16_384


def check_suffix(path: str | os.PathLike[str]) -> str:
    """The suffix that chooses the format of `path`."""
    for suffix in SUFFIXES:
        if os.fspath(path).lower().endswith(suffix):
            return suffix
    raise ValueError(
        f"Cannot tell what format to give {path}. End its name with one of {', '.join(SUFFIXES)}."
    )


def write_table(
    path: str | os.PathLike[str] | None, batches: Iterable[tuple[Any, Mapping[str, Array]]]
) -> None:
    """Write each frame with its extra columns after it. With no path, write CSV to standard output."""
    tables = (_joined(frame, extra) for frame, extra in batches)
    if path is None:
        # The console's own encoding may lack the file's characters.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        _delimited(sys.stdout, tables, ",")
        sys.stdout.flush()
        return
    suffix = check_suffix(path)
    with atomic(path) as scratch:
        if suffix == ".parquet":
            _parquet(scratch, tables)
        elif suffix == ".xlsx":
            _excel(scratch, tables)
        else:
            opener: Any = gzip.open if suffix.endswith(".gz") else open
            with opener(scratch, "wt", encoding="utf-8", newline="") as file:
                _delimited(file, tables, "\t" if "tsv" in suffix else ",")


def _joined(frame: Any, extra: Mapping[str, Array]) -> pa.Table:
    table = frame if isinstance(frame, pa.Table) else nw.from_native(frame, eager_only=True).to_arrow()
    ours, names = set(map(fold, extra)), []
    taken = ours | set(map(fold, table.column_names))
    for name in table.column_names:
        if fold(name) in ours:
            while fold(name) in taken:
                name += "_input"
            taken.add(fold(name))
        names.append(name)
    added = [
        pa.array(a, pa.string() if a.dtype.kind in "OU" else None, from_pandas=True) for a in extra.values()
    ]
    return pa.table([*table.columns, *added], names=[*names, *extra])


def _text(column: Any) -> Any:
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        return pa.array(map(as_text, column.to_pylist()), pa.string())
    return column.cast(pa.string())


def _inert(column: Any) -> list[str | None]:
    """The cells as text, with an apostrophe before any that a spreadsheet would run."""
    text = _text(column)
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return text.to_pylist()
    risky = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _SIGNED_NUMBER)
    )
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text).to_pylist()


def _delimited(file: IO[str], tables: Iterator[pa.Table], delimiter: str) -> None:
    plain = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    # Before Python 3.13, a cell with a lone carriage return is not quoted, and so splits its row.
    quoted = csv.writer(file, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for i, table in enumerate(tables):
        header = [_inert(pa.array(table.column_names, pa.string()))] * (i == 0)
        columns = [_inert(column) for column in table.columns]
        returns = any("\r" in "".join(filter(None, cells)) for cells in header + columns)
        (quoted if returns else plain).writerows(chain(header, zip(*columns, strict=True)))


def _parquet(path: Path, tables: Iterator[pa.Table]) -> None:
    first = next(tables, pa.table({}))
    with pq.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            try:
                writer.write_table(table.cast(first.schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise ValueError(
                    f"A column changes type part of the way down ({error}). Write CSV."
                ) from error


def _excel(path: Path, tables: Iterator[pa.Table]) -> None:
    import xlsxwriter

    options = {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
    with xlsxwriter.Workbook(path, options | {"remove_timezone": True}) as book:
        sheet, row = book.add_worksheet(), 0
        day, moment = (book.add_format({"num_format": f"yyyy-mm-dd{clock}"}) for clock in ("", " hh:mm:ss"))
        sheet.freeze_panes(1, 0)
        for table in tables:
            if max(row, 1) + len(table) > _EXCEL_ROWS or table.num_columns > _EXCEL_COLUMNS:
                raise ValueError("The table is larger than an Excel sheet can be. Write .csv or .parquet.")
            header = [table.column_names] * (row == 0)
            for cells in chain(header, zip(*map(_excel_cells, table.columns), strict=True)):
                for j, cell in enumerate(cells):
                    if isinstance(cell, date):
                        sheet.write_datetime(row, j, cell, day if type(cell) is date else moment)
                    elif isinstance(cell, int | float) and math.isfinite(cell) and abs(cell) < _exact(cell):
                        sheet.write(row, j, cell)
                    elif text := as_text(cell):
                        sheet.write_string(row, j, text)
                row += 1


def _exact(number: float) -> float:
    """Excel keeps 15 digits, which would change a long identifier."""
    return 1e15 if isinstance(number, int) else math.inf


def _excel_cells(column: Any) -> list[Any]:
    """Text goes in as numbers when nothing of its meaning is lost: not 007, and not a doubtful 1.200."""
    if column.type == pa.string():
        plain = pc.all(pc.match_substring_regex(column, r"^(-?(0|[1-9]\d{0,14})(\.\d+)?)?$")).as_py()
        doubtful = pc.any(pc.match_substring_regex(column, r"^-?[1-9]\d{0,2}\.\d{3}$")).as_py()
        if plain and (not doubtful or pc.any(pc.match_substring_regex(column, r"\.(\d\d?|\d{4,})$")).as_py()):
            return [float(cell) if cell else None for cell in column.to_pylist()]
    return column.to_pylist()
