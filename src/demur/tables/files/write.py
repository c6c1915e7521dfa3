"""Writing rows and their results, a batch at a time."""

import gzip
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import IO, Any

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from demur._utils import Array, Foreign
from demur._utils.files import atomic
from demur._utils.resources import threaded
from demur.tables.columns.cells import as_text
from demur.tables.columns.names import fold
from demur.tables.files.opened import PLAIN, Dialect
from demur.tables.frames import python_values

# Any Arrow column as one that a CSV file or a sheet can hold.

_AS_THEY_ARE = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_decimal,
    pa.types.is_boolean,
    pa.types.is_timestamp,
    pa.types.is_date,
    pa.types.is_time,
    pa.types.is_string,
)


def printable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers, truth values, dates, times or text. A duration becomes seconds, which is how it is read."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_duration(column.type):
        return pa.array(np.asarray(column) / np.timedelta64(1, "s"), from_pandas=True)
    if any(is_kind(column.type) for is_kind in _AS_THEY_ARE):
        return column
    return pa.array(map(_text, python_values(column)), pa.string())


def _text(value: object) -> str:
    if not isinstance(value, bytes):
        return as_text(value)
    text = value.decode(errors="surrogateescape")
    return text if text.isprintable() else f"0x{value.hex()}"


# Writing rows and their results, a batch at a time.

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")
KEPT_ASIDE = "_input"  # follows the name of an input column that a result has too
# A cell that has apostrophes there already gets another, so that the guard can be taken off again.
_FORMULA = r"^'*(?:\s*[=+\-@]|[\t\r])"
_SIGNED_NUMBER = (
    r"^ *[-+](?:-*|inf|[ $€£¥]*[.,]?\d[\d.,' \x{a0}\x{202f}]*(?:[eE][-+]?\d+)?[ %$€£°\pL]{0,5}) *$"
)


def check_suffix(path: str | os.PathLike[str]) -> str:
    """The suffix that chooses the format of `path`."""
    for suffix in SUFFIXES:
        if os.fspath(path).lower().endswith(suffix):
            return suffix
    raise ValueError(
        f"Cannot tell what format to give {path}. End its name with one of {', '.join(SUFFIXES)}."
    )


def write_table(
    path: str | os.PathLike[str] | None,
    batches: Iterable[tuple[Any, Mapping[str, Array]]],
    dialect: Dialect = PLAIN,
) -> None:
    """Write each frame with its extra columns after it. With no path, write CSV to standard output."""
    tables = (_joined(frame, extra) for frame, extra in batches)
    if path is None:
        # The console's own encoding may lack the file's characters.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        _delimited(sys.stdout, tables, dialect.delimiter, dialect.decimal)
        sys.stdout.flush()
        return
    suffix = check_suffix(path)
    with atomic(path) as scratch:
        if suffix == ".parquet":
            _parquet(scratch, tables)
        elif suffix == ".xlsx":
            from demur.tables.files.excel import write_workbook

            write_workbook(scratch, tables, dialect.numbers)
        else:
            with open(scratch, "wb") as raw:
                # With no name and no time in its header, the same rows give the same bytes.
                stream: Any = gzip.GzipFile("", "wb", fileobj=raw, mtime=0) if suffix.endswith(".gz") else raw
                with io.TextIOWrapper(stream, "utf-8-sig" if dialect.marked else "utf-8", newline="") as file:
                    _delimited(file, tables, "\t" if "tsv" in suffix else dialect.delimiter, dialect.decimal)


def _joined(frame: Foreign, extra: Mapping[str, Array]) -> pa.Table:
    table = frame if isinstance(frame, pa.Table) else nw.from_native(frame, eager_only=True).to_arrow()
    ours, names = set(map(fold, extra)), []
    taken = ours | set(map(fold, table.column_names))
    for name in table.column_names:
        if fold(name) in ours:
            while fold(name) in taken:
                name += KEPT_ASIDE
            taken.add(fold(name))
        names.append(name)
    added = [
        pa.array(a, pa.string() if a.dtype.kind in "OU" else None, from_pandas=True) for a in extra.values()
    ]
    return pa.table([*table.columns, *added], names=[*names, *extra])


def _inert(column: pa.ChunkedArray, delimiter: str, decimal: str) -> pa.ChunkedArray:
    """The cells as they are written, with an apostrophe before any that a spreadsheet would run."""
    column = printable(column)
    text, kind = column.cast(pa.string()).fill_null(""), column.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        text = text if decimal == "." else pc.replace_substring(text, ".", decimal)
    elif pc.any(pc.match_substring_regex(text, _FORMULA)).as_py():
        text = pc.if_else(_is_risky(text), pc.binary_join_element_wise("'", text, ""), text)
    if not pc.any(special := pc.match_substring_regex(text, f'["\r\n{re.escape(delimiter)}]')).as_py():
        return text
    return pc.if_else(
        special, pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', ""), text
    )


def _is_risky(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _SIGNED_NUMBER)
    )


def unguarded(table: pa.Table) -> pa.Table:
    """A table that was written here, without the apostrophes that guard a spreadsheet from it."""

    def plain(text: pa.ChunkedArray) -> pa.ChunkedArray:
        if not pc.any(quoted := pc.starts_with(text, "'")).as_py():
            return text
        rest = pc.utf8_slice_codeunits(text, 1)
        return pc.if_else(pc.and_(quoted, _is_risky(rest)), rest, text)

    columns = [plain(column) if pa.types.is_string(column.type) else column for column in table.columns]
    names = plain(pa.array(table.column_names, pa.string())).to_pylist()
    fields = (field.with_name(name) for field, name in zip(table.schema, names, strict=True))
    return pa.table(columns, pa.schema(fields, table.schema.metadata))


def _delimited(file: IO[str], tables: Iterator[pa.Table], delimiter: str, decimal: str) -> None:
    """Arrow's own writer quotes all text or none, and Python's takes several times as long."""

    def cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
        return _inert(column, delimiter, decimal)

    def lines(columns: list[pa.ChunkedArray]) -> Iterator[str]:
        joined = pc.binary_join_element_wise(*threaded(cells, columns), delimiter)
        return (f"{line}\n" if line else '""\n' for line in joined.to_pylist())

    for i, table in enumerate(tables):
        if not i:
            file.write(delimiter.join(cells(pa.array(table.column_names, pa.string())).to_pylist()) + "\n")
        file.write("".join(lines(table.columns)))


def _parquet(path: Path, tables: Iterator[pa.Table]) -> None:
    import pyarrow.parquet as pq

    first = next(tables, pa.table({}))
    with pq.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            try:
                writer.write_table(table.cast(first.schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise ValueError(
                    f"A column changes type part of the way down ({error}). Write CSV."
                ) from error
