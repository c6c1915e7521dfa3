"""Stata, SPSS and SAS files, with their value labels. Each package's own kinds of missing value are gaps."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from demur._utils import extras
from demur.tables.columns.cells import CODES, as_text, label
from demur.tables.columns.names import tidy
from demur.tables.files.opened import Layout, OpenFile

_PACKAGES = {"dta": "Stata", "sav": "SPSS", "por": "SPSS", "xport": "SAS", "sas7bdat": "SAS"}
_SUFFIXES = {".dta": "dta", ".por": "por", ".sav": "sav", ".xpt": "xport", ".sas7bdat": "sas7bdat"}
_STARTS = {
    b"<stata_dta>": "dta",
    b"$FL2": "sav",
    b"$FL3": "sav",
    b"HEADER RECORD*******LIB": "xport",
    bytes(12) + b"\xc2\xea\x81\x60": "sas7bdat",
}


def statistical_format(path: Path, start: bytes) -> str | None:
    """The reader for a file, by its opening bytes. Some formats have none of their own."""
    known = (format_name for mark, format_name in _STARTS.items() if start.startswith(mark))
    return next(known, _SUFFIXES.get(path.suffix.lower()))


def open_statistical(path: Path, name: str, kind: str, layout: Layout) -> OpenFile:
    library, package = extras.require("pyreadstat", "stats"), _PACKAGES[kind]
    encoding = {"encoding": layout.encoding} if layout.encoding and kind != "por" else {}
    notes = [package]
    if kind == "xport" and path.stat().st_size % 80:  # it holds no count of its rows, but is made of cards
        raise ValueError(f"{name} cannot be read as a SAS file, as it is cut short. Copy or export it again.")
    try:
        cells, about = getattr(library, f"read_{kind}")(str(path), output_format="dict", **encoding)
        labels = about.variable_value_labels
        if kind == "sas7bdat" and (catalog := _catalog(path)):
            formats = library.read_sas7bcat(str(catalog), output_format="dict", **encoding)[1].value_labels
            labels = {
                column: formats.get(label_set, {}) for column, label_set in about.variable_to_label.items()
            }
            notes.append(f"value labels from {catalog.name}")
    except (library.ReadstatError, library.PyreadstatError, UnicodeError, OverflowError) as error:
        raise ValueError(
            f"{name} cannot be read as a {package} file ({error}). Copy or export it again."
        ) from error
    names = tidy(cells)
    columns = [_column(list(values), labels.get(column, {})) for column, values in cells.items()]
    fields = [
        pa.field(field_name, a.type, metadata=codes)
        for field_name, (a, codes) in zip(names, columns, strict=True)
    ]
    table = pa.table([array for array, _ in columns], pa.schema(fields))

    def read(size: int) -> Iterator[pa.Table]:
        return (table.slice(start, size) for start in range(0, len(table), size))

    return OpenFile(names, notes, read)


def _catalog(path: Path) -> Path | None:
    """SAS keeps value labels in a file of their own."""
    beside = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    return next((sibling for sibling in beside if sibling.is_file()), None)


def _column(cells: list[Any], labels: Mapping[Any, str]) -> tuple[pa.Array, dict[bytes, str] | None]:
    """The cells, and their field's metadata.

    They are a category if most of their values have a label. Its numbers go with it, for a target, or for a
    model that knows the column as a scale with only its ends labelled.
    """
    cells = [None if cell != cell else cell for cell in cells]
    values = set(cells) - {None, ""}
    if 2 * len(values & labels.keys()) <= len(values):
        array = pa.array(cells)
        return array.cast(pa.float64()) if pa.types.is_null(array.type) else array, None
    texts = {value: labels.get(value) or as_text(value) for value in values}
    # Codes that share a label stay apart.
    uses = Counter(map(label, texts.values()))
    texts = {v: text if uses[label(text)] == 1 else f"{text} ({as_text(v)})" for v, text in texts.items()}
    codes = {text: value for value, text in texts.items() if isinstance(value, int | float)}
    array = pa.array(list(map(texts.get, cells)), pa.string()).dictionary_encode()
    return array, {CODES: json.dumps(codes, sort_keys=True)} if codes else None
