"""Opening a file, a folder or standard input as a table."""

import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from demur._utils import DemurWarning
from demur._utils.options import option
from demur.tables.columns.cells import RAGGED, Cells, Table
from demur.tables.columns.column import kept_apart, level_key, quote
from demur.tables.columns.dates import find_zone
from demur.tables.columns.infer import are_separators, spell
from demur.tables.columns.names import counted, listing, name_key, tidy
from demur.tables.columns.scalars import DateColumn
from demur.tables.columns.spelling import Speller
from demur.tables.files.notes import Note
from demur.tables.files.opened import Layout, OpenFile, check_units
from demur.tables.files.statistical import open_statistical, statistical_format
from demur.tables.files.text import open_bytes, open_text
from demur.tables.frames import solid

_TEXT = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_VERSIONED = {"a Delta": "_delta_log", "a Hudi": ".hoodie", "an Iceberg": "metadata/*.metadata.json"}
_AUTOMATIC = Layout()


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
) -> pa.Table:
    """Read a table as people save it, with its columns typed and its names stripped.

    Each option is worked out from the file when it is not given.

    Parameters
    ----------
    path : str or path-like
        CSV or TSV (plain or gzipped), Excel, Parquet, ARFF, JSON Lines, LIBSVM text, SD, Stata, SPSS or SAS;
        a folder of CSV or Parquet files; or ``"-"`` for standard input.
    sheet : str or int, optional
        A workbook's sheet, by name or by position from 1.
    header : bool, optional
        Whether the table has a row of names. Without one they are ``column1``, ``column2``, ...
    delimiter : str, optional
        The character between cells.
    encoding : str, optional
        Needed for text that is not UTF-8, UTF-16 or Windows-1252.
    decimal : {".", ","}, optional
        The decimal mark.
    day_first : bool, optional
        Whether 01/02/2024 is in February.

    Returns
    -------
    pyarrow.Table
        Numbers as float64, dates as timestamps, other cells as stripped text, and gaps as nulls. Columns
        that the file types, other than text, keep their types. Times with an offset are in UTC, or if it
        changes with daylight saving in a zone that has those changes. A column with marks such as ``<0.01``
        stays text, which the declining estimators read. Convert the table with ``.to_pandas()`` or
        ``polars.from_arrow``.

    Raises
    ------
    ValueError
        If the file is faulty or ambiguous. The message names the option that settles it.

    Warns
    -----
    DemurWarning
        If unreadable cells became nulls, or rows were ragged or left out.

    Examples
    --------
    >>> import pathlib, tempfile, demur
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "pumps.csv")
    ...     _ = path.write_text("Pump tests\\n\\nmaker;bore\\nAlfa;1,5 cm\\nBeta;n/a\\n")
    ...     demur.read_table(path).to_pydict()
    {'maker': ['Alfa', 'Beta'], 'bore': [1.5, None]}
    """
    source = open_table(path, Layout(sheet, header, delimiter, encoding, decimal, day_first))
    frame = source.whole()
    table = Table(frame)
    speller = Speller(table, decimal, day_first)
    doubts: list[str] = [note for note in source.notes if note.is_loss]
    columns = [
        _typed(table.cells(i), speller, doubts) if column.type in (pa.string(), pa.large_string()) else column
        for i, column in enumerate(frame.columns)
    ]
    if doubts:
        warnings.warn(f"In {path}: {'; '.join(doubts)}.", DemurWarning, stacklevel=2)
    fields = [field.with_type(column.type) for field, column in zip(frame.schema, columns, strict=True)]
    return pa.table(columns, pa.schema(fields))


def _typed(cells: Cells, speller: Speller, doubts: list[str]) -> pa.Array:
    if are_separators(cells):
        return pa.nulls(len(cells), pa.float64())
    column = spell(cells, speller)
    if column is None or column.with_marks(cells).marks:
        texts, codes = cells.distinct
        apart = kept_apart(cells)
        kept = [
            text.strip() if level_key(text, apart) and not text.startswith(RAGGED) else None for text in texts
        ]
        return pa.array(kept, pa.string()).take(codes)
    values = column.values(cells)
    if (strays := np.flatnonzero(np.isinf(values))).size:
        example = quote(cells[int(strays[0])])
        doubts.append(f"{cells.name!r} has {strays.size} unreadable, such as {example}, now missing")
    gaps = ~np.isfinite(values)
    if not isinstance(column, DateColumn):
        return pa.array(values, mask=gaps)
    milliseconds = np.round(np.where(gaps, 0, values) * 86_400_000).astype(np.int64)
    zone = find_zone(values, column.offsets(cells)) if column.zoned else None
    return pa.array(
        milliseconds, pa.timestamp("ms", zone if zone is None or "/" in zone else "UTC"), mask=gaps
    )


def open_table(
    path: str | os.PathLike[str], layout: Layout = _AUTOMATIC, *, expect: Sequence[str] | None = None
) -> OpenFile:
    """Open a table without typing its cells. `expect` holds the training file's column names."""
    expect, file, piped = list(expect or ()), Path(path), os.fspath(path) == "-"
    if not piped:
        if not file.exists():
            raise FileNotFoundError(f"There is no file {file}. Check its name and folder.")
        if file.is_dir():
            return _open_folder(file, layout, expect)
        if file.is_file():
            return _open_file(file, str(file), layout, expect)
    # A stream can be read only once, and a source is read several times.
    spool = tempfile.TemporaryDirectory(prefix="demur-")
    copy = Path(spool.name, "input")
    with nullcontext(sys.stdin.buffer) if piped else open(file, "rb") as stream, open(copy, "wb") as out:
        shutil.copyfileobj(stream, out)
    source = _open_file(copy, "Standard input" if piped else str(file), layout, expect)
    source.spool = spool
    return source


def _is_parquet(path: Path, name: str) -> bool:
    with open_bytes(path, name) as file:
        # The fifth byte tells Parquet from a header that starts with the name PAR1.
        return file.read(5) == b"PAR1\x15" or path.suffix.lower() in (".parquet", ".pq")


def _open_file(path: Path, name: str, layout: Layout, expect: Sequence[str]) -> OpenFile:
    with open(path, "rb") as file:
        start = file.read(32)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from demur.tables.files.workbook import open_workbook

        return open_workbook(path, name, layout, expect)
    if layout.sheet is not None:
        raise ValueError(f"{name} is not a workbook, so it has no sheets. Drop {option('sheet')}.")
    if kind := statistical_format(path, start):
        return open_statistical(path, name, kind, layout)
    return _open_parquet(path, name) if _is_parquet(path, name) else open_text(path, name, layout, expect)


def _open_parquet(path: Path, name: str) -> OpenFile:
    import pyarrow.parquet as pq

    with open_bytes(path, name):
        stored = pq.read_schema(path).names
    kept = [i for i, column in enumerate(stored) if not column.startswith("__index_level_")]
    names = tidy(stored[i] for i in kept)

    def read(size: int) -> Iterator[pa.Table]:
        with open_bytes(path, name), pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            for batch in file.iter_batches(size):
                yield solid(pa.table(batch.select(kept).rename_columns(names)).replace_schema_metadata())

    return OpenFile(names, [Note("format", name="Parquet")], read)


def _table_roots(folder: Path) -> Iterator[Path]:
    while "=" in folder.name or folder.name == "data":
        yield (folder := folder.parent)


def _open_folder(folder: Path, layout: Layout, expect: Sequence[str]) -> OpenFile:
    """Join the files in order of name. A subfolder called year=2024 gives its files that column."""
    root = folder.resolve()
    for kind, log in _VERSIONED.items():
        # A partition's folder has the log above it, and Iceberg's data folder has it alongside.
        if any(root.rglob(log)) or any(any(above.glob(log)) for above in _table_roots(root)):
            raise ValueError(
                f"{folder} holds {kind} table, whose files keep deleted rows. Export it to Parquet."
            )
    import pyarrow.dataset as ds

    entries = sorted(map(Path, ds.dataset(root, schema=pa.schema([])).files))
    files = [p.relative_to(root) for p in entries if p.name.lower().endswith(_TEXT) or _is_parquet(p, str(p))]
    if not files:
        raise ValueError(f"The folder {folder} has no CSV or Parquet files. Name a file instead.")
    # The keys are read as text and typed like any other cells, so that site=007 keeps its zeros.
    fields = [unquote(step.split("=")[0]) for p in files for step in p.parent.parts if "=" in step]
    hive = ds.partitioning(pa.schema(dict.fromkeys(fields, pa.string())), flavor="hive")
    names: list[str] = []
    parts = []
    for file in files:
        part = _open_file(folder / file, str(folder / file), layout, names or expect)
        values = ds.get_partition_keys(hive.parse(file.as_posix()))
        keys = {
            key: pa.scalar(values.get(key), pa.string()) for key in hive.schema.names if key not in part.names
        }
        file_names = [*part.names, *keys]
        names = names or file_names
        spelled = {name_key(column): column for column in file_names}
        order = [
            column if column in file_names else spelled.get(name_key(column), column) for column in names
        ]
        if odd := sorted(set(order) ^ set(file_names)):
            raise ValueError(
                f"{file} and {files[0]} in {folder} differ in {listing(odd)}. Move one of them out."
            )
        parts.append((file, part, keys, order))
    notes = [Note("folder", files=counted(len(files), "file")), *parts[0][1].notes]
    if others := sorted({str(p.relative_to(root)) for p in entries} - set(map(str, files))):
        notes.append(Note("other files", names=listing(others, 4)))

    def read(size: int) -> Iterator[pa.Table]:
        schemas = list[pa.Schema]()
        for file, part, keys, order in parts:
            for batch in part.read(size):
                for key, value in keys.items():
                    batch = batch.append_column(key, pa.repeat(value, len(batch)))
                batch = batch.select(order).rename_columns(names)
                if not any(batch.schema.equals(seen, check_metadata=True) for seen in schemas):
                    for seen in schemas:
                        check_units(seen, batch.schema, str(folder / file))
                    schemas.append(batch.schema)
                yield batch
            notes.extend([n.of_part(file) for n in part.notes if {n, n.of_part(file)}.isdisjoint(notes)])

    return OpenFile(names, notes, read, dialect=parts[0][1].dialect)
