"""Text files, plain or gzipped: delimited, ARFF, JSON Lines and LIBSVM."""

import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, filterfalse, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pyarrow as pa

from demur._utils.options import option
from demur.tables.columns import pairs
from demur.tables.columns.cells import COMMA_SEPARATED, as_text, is_missing
from demur.tables.columns.names import tidy
from demur.tables.columns.numbers import parse_number
from demur.tables.files.arff import is_arff, open_arff
from demur.tables.files.grid import grid_source
from demur.tables.files.header import Row, is_value, reach
from demur.tables.files.opened import Dialect, Layout, OpenFile

Lines = Callable[[], Iterator[str]]
_DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
_LIBSVM = re.compile(r"[-+.\deE]+(?:[ \t]+(?:qid|\d+):[-+.\deE]+)*\s*(?:#.*)?")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SAMPLE = 1 << 22
_DENSE_FEATURES, _MAX_FEATURES = 500, 20_000  # the most that get a column each: to fit to, and in a table


def open_text(path: Path, name: str, layout: Layout, expect: Sequence[str]) -> OpenFile:
    encoding = layout.encoding or _encoding(path, name)
    lines = partial(_lines, path, name, encoding)
    opening = list(islice((line for line in lines() if line.strip()), 200))
    if opening and "\0" in opening[0]:
        raise _not_text(name, encoding)
    otherwise = "" if layout.encoding else f" (else {option('encoding')})"
    notes = [] if encoding == "utf_8" else [f"encoding {encoding}{otherwise}"]
    if opening and not layout.delimiter:
        if is_arff(lines()):
            return open_arff(name, lines, notes)
        if re.match(r"\s*\[\s*(\{|$)", opening[0]):
            raise ValueError(f"{name} is a JSON array. Save it as JSON Lines, one object a line, or as CSV.")
        if re.match(r'\s*\{\s*("|$)', opening[0]):
            return _json_lines(name, lines, notes)
        data = [line.strip() for line in opening if not line.startswith("#")]
        if any(":" in line for line in data) and all(map(_LIBSVM.fullmatch, data)):
            return _libsvm(path, name, expect)
    source = _delimited(name, lines, opening, layout, expect, notes)
    with open_bytes(path, name) as file:
        marked = codecs.lookup(encoding).name != "utf-8" or file.read(3) == codecs.BOM_UTF8
    return replace(source, dialect=replace(source.dialect, marked=marked))


def _not_text(name: str, encoding: str) -> ValueError:
    return ValueError(f"{name} is not all {encoding} text. Name its encoding with {option('encoding')}.")


@contextmanager
def open_bytes(path: Path, name: str) -> Iterator[Any]:
    """The file's bytes, unzipped. A fault met while reading them is reported under the file's `name`."""
    with open(path, "rb") as file, gzip.open(file) as unzipped:
        try:
            yield unzipped if file.peek(2).startswith(b"\x1f\x8b") else file
        except (EOFError, OSError, zlib.error, pa.ArrowException) as error:
            raise ValueError(f"{name} is cut short or damaged ({error}). Copy or export it again.") from error


def _encoding(path: Path, name: str) -> str:
    with open_bytes(path, name) as file:
        sample = file.read(_SAMPLE)
    if len(sample) == _SAMPLE:
        # The sample must end on a whole character: after a line end, at an even length for UTF-16.
        end = sample.rfind(b"\n") + 1 or _SAMPLE
        sample = sample[: end - end % 2]
    # All of the sample must decode, but only one character is judged as prose, which a table is not.
    # Judging more takes "£5" in UTF-8 for Windows-1252.
    found = charset_normalizer.from_bytes(
        sample, steps=1, chunk_size=1, threshold=10.0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if found is None:
        raise _not_text(name, "UTF-8 or Windows-1252")
    return found.encoding


def _lines(path: Path, name: str, encoding: str) -> Iterator[str]:
    try:
        with open_bytes(path, name) as raw, io.TextIOWrapper(raw, encoding, newline="") as file:
            yield file.readline().removeprefix("\ufeff")
            yield from file
    except UnicodeError as error:
        raise _not_text(name, encoding) from error
    except LookupError as error:
        raise ValueError(f"{option('encoding', encoding)} is unknown. Try utf-8 or cp1252.") from error


def _delimited(
    name: str, lines: Lines, opening: list[str], layout: Layout, expect: Sequence[str], notes: list[str]
) -> OpenFile:
    declared = re.fullmatch(r'"?sep=(.)"?', opening[0].rstrip("\r\n")) if opening else None
    given = {"tab": "\t", "\\t": "\t", "space": " "}.get(layout.delimiter or "", layout.delimiter)
    delimiter = given or (declared[1] if declared else _delimiter(opening))
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError(f"{option('delimiter')} must be one character, or the word tab, not {delimiter!r}.")

    def rows() -> Iterator[Row]:
        spanned: list[str] = []
        line, spanning = 1 + bool(declared), 0
        # The added line makes a quote left open in the last row span lines too.
        text = chain(islice(lines(), bool(declared), None), ["\n"])
        try:
            # The filter passes every line, and keeps those of the current row.
            for row in _split(filterfalse(spanned.append, text), delimiter):
                if len(spanned) > 1:
                    # Only such a row can swallow others, so only it must be quoted strictly, padding aside.
                    bare = spanned if delimiter == " " else (part.replace(" ", "") for part in spanned)
                    list(_split(bare, delimiter, strict=True))
                    spanning = spanning or line
                line += len(spanned)
                spanned.clear()
                yield row
        except csv.Error as error:
            raise ValueError(
                f"{name} has a quote that is never closed, or a cell of over 128 kB, in the row that starts "
                f"on line {line}. Mend that row."
            ) from error
        if spanning and (remark := f"a quoted cell spans lines (first: line {spanning})") not in found:
            found.append(remark)

    found = [f"separated by {_DELIMITERS.get(delimiter, repr(delimiter))}", *notes]
    source = grid_source(name, rows, layout.header, expect, found)
    if delimiter != ",":
        return source if delimiter == " " else replace(source, dialect=Dialect(delimiter))
    marked = {COMMA_SEPARATED: b""}
    return replace(source, read=lambda size: (t.replace_schema_metadata(marked) for t in source.read(size)))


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


def _json_lines(name: str, lines: Lines, notes: list[str]) -> OpenFile:
    def records() -> Iterator[dict[str, Any]]:
        for number, line in enumerate(lines(), 1):
            if line.strip():
                try:
                    yield {**json.loads(line)}
                except (ValueError, TypeError, RecursionError) as error:
                    raise ValueError(
                        f"Line {number} of {name} is not a JSON object. Put one whole object on each line."
                    ) from error

    keys = list(dict.fromkeys(key for record in records() for key in record))
    names = tidy(keys)

    def cell(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else as_text(value)

    def read(size: int) -> Iterator[pa.Table]:
        remaining = records()
        while chunk := list(islice(remaining, size)):
            yield pa.table([[cell(record.get(key)) for record in chunk] for key in keys], names=names)

    return OpenFile(names, ["JSON Lines", *notes], read)


def _libsvm(path: Path, name: str, expect: Sequence[str]) -> OpenFile:
    from sklearn.datasets import load_svmlight_file

    with open_bytes(path, name) as file:
        try:
            # Features keep the file's own numbers, so two files agree whichever each leaves out.
            X, y = load_svmlight_file(file, zero_based=True)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{name} looks like LIBSVM, but has a faulty line: {error}. Mend it.") from error
    expected = [int(column[1:]) for column in expect if re.fullmatch(r"x[0-9]+", column)]
    first = 0 if 0 in expected or 0 in X.indices else 1
    width = max([X.shape[1], *(index + 1 for index in expected)])
    if pairs.COLUMN in expect or width > (_DENSE_FEATURES if pairs.WANTED in expect else _MAX_FEATURES):
        if expected:
            X, width = X[:, : max(expected) + 1], max(expected) + 1
        else:
            return _sparse(X, y)
    X.resize(len(y), width)
    names = ["target", *(f"x{index}" for index in range(first, width))]
    notes = ["LIBSVM text; absent features are 0"]
    if expected and width > max(expected) + 1:
        notes.append(f"features after x{max(expected)} were not in training, and are not used")

    def read(size: int) -> Iterator[pa.Table]:
        for start in range(0, len(y), size):
            features = np.ascontiguousarray(X[start : start + size].toarray().T)
            yield pa.table([y[start : start + size], *features[first:]], names=names)

    return OpenFile(names, notes, read)


def _sparse(X: Any, y: Any) -> OpenFile:
    def read(size: int) -> Iterator[pa.Table]:
        for start in range(0, len(y), size):
            yield pa.table(
                {"target": y[start : start + size], pairs.COLUMN: pairs.as_pairs(X[start : start + size])}
            )

    return OpenFile(
        ["target", pairs.COLUMN], [f"LIBSVM text with {X.shape[1]:,} features, kept sparse"], read
    )
