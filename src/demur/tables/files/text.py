"""Text files, plain or gzipped: delimited, ARFF, JSON Lines, SD and LIBSVM."""

import codecs
import gzip
import io
import re
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import filterfalse, islice, takewhile
from pathlib import Path
from typing import Any, TypeVar

import chardet
import numpy as np
import pyarrow as pa

from demur._utils import Foreign
from demur._utils.options import option
from demur.tables.columns import vectors
from demur.tables.columns.names import tidy
from demur.tables.files.delimited import open_delimited
from demur.tables.files.notes import Note
from demur.tables.files.opened import Layout, OpenFile
from demur.tables.files.records import is_remark, is_sdf, open_json_lines, open_sdf

# ARFF, the format of Weka and OpenML.

T = TypeVar("T")
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_DECLARATION = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.I)
_CELL = re.compile(rf"\s*((?:\d+\s+)?(?:{_QUOTED})|[^,]*?)\s*(?:,|$)")
_UNCOMMENTED = re.compile(rf"(?:{_QUOTED}|[^\s]|\s(?!%))*")
_WEIGHT = re.compile(r",\s*\{[\d.eE+-]+\}$")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
# Java's letters for the parts of a date, as `strptime` has them. A longer run of one may mean a name.
_DATE_PARTS = dict(zip("yMdDHhmsSaEZXz", "YmdjHIMSfpazzZ", strict=True))
_DATE_RUNS = {"yy": "y", "MMM": "b", "MMMM": "B", "EEEE": "A"}


def is_arff(lines: Iterator[str]) -> bool:
    first = next((line for line in map(str.strip, lines) if line and line[0] != "%"), "")
    return bool(re.match(r"@relation\s", first, re.I))


@dataclass(frozen=True)
class _Attribute:
    """`levels` are those of a nominal one, and `form` is a date's format."""

    name: str
    numeric: bool
    levels: tuple[str, ...] = ()
    form: str | None = None

    @classmethod
    def declared(cls, line: str) -> "_Attribute":
        if not (match := _DECLARATION.fullmatch(line)):
            raise ValueError("not an attribute")
        name, kind = _unquoted(match[1]), match[2]
        if kind.startswith("{") and "}" in kind:
            return cls(name, False, tuple(map(_unquoted, _split(kind[1 : kind.rindex("}")]))))
        if not (known := re.match(r"(?i)(numeric|real|integer)|string|date", kind)):
            raise ValueError(f"the type {kind!r} is no column of a table")
        return cls(name, bool(known[1]), form=_date_form(kind))

    @property
    def absent(self) -> str:
        """What a sparse row means by leaving it out."""
        return "0" if self.numeric else repr(self.levels[0]) if self.levels else "?"

    def value(self, cell: str) -> object:
        if cell in ("?", ""):
            return None
        if self.numeric:
            return float(_unquoted(cell))
        if self.form:
            return datetime.strptime(_unquoted(cell), self.form)
        if (text := _unquoted(cell)) not in self.levels and self.levels:
            raise ValueError(f"{text!r} is not a level of {self.name!r}")
        return text

    def column(self, cells: tuple[Any, ...]) -> pa.Array:
        if self.form:
            return pa.array(cells, pa.timestamp("ms", "UTC" if "%z" in self.form else None))
        array = pa.array(cells, pa.float64() if self.numeric else pa.string())
        return array.dictionary_encode() if self.levels else array


def open_arff(name: str, lines: Callable[[], Iterator[str]], notes: list[Note]) -> OpenFile:
    def parsed(numbered: Iterable[tuple[int, str]], parse: Callable[[str], T]) -> Iterator[T]:
        for number, line in numbered:
            try:
                yield parse(line)
            except ValueError as error:
                raise ValueError(
                    f"{name} is faulty ARFF on line {number} ({error!s:.200}). Mend it."
                ) from None

    def content(start: int) -> Iterator[tuple[int, str]]:
        numbered = enumerate(map(str.strip, lines()), 1)
        return islice(((number, line) for number, line in numbered if line and line[0] != "%"), start, None)

    declarations = takewhile(
        lambda numbered_line: not numbered_line[1].lower().startswith("@data"), content(1)
    )
    attributes = list(parsed(declarations, _Attribute.declared))
    if not attributes:
        raise ValueError(f"{name} is ARFF with no attributes. Export it again.")
    names = tidy(attribute.name for attribute in attributes)

    def read(size: int) -> Iterator[pa.Table]:
        rows = parsed(content(len(attributes) + 2), partial(_row, attributes))
        while chunk := list(islice(rows, size)):
            yield pa.table(list(map(_Attribute.column, attributes, zip(*chunk, strict=True))), names=names)

    return OpenFile(names, [Note("format", name="ARFF"), *notes], read)


def _row(attributes: list[_Attribute], line: str) -> list[object]:
    if " %" in line and (match := _UNCOMMENTED.match(line)):
        line = match[0].strip()
    line = _WEIGHT.sub("", line) if line.endswith("}") else line
    if line.startswith("{") and line.endswith("}"):
        cells = [attribute.absent for attribute in attributes]
        for index, cell in (pair.split(None, 1) for pair in _split(line[1:-1]) if pair):
            if not 0 <= int(index) < len(cells):
                raise ValueError(f"there is no attribute {index}")
            cells[int(index)] = cell
    elif len(cells := _split(line)) != len(attributes):
        raise ValueError(f"{len(cells)} cells for {len(attributes)} attributes")
    return list(map(_Attribute.value, attributes, cells))


def _split(text: str) -> list[str]:
    if "'" not in text and '"' not in text:
        return list(map(str.strip, text.split(",")))
    cells = _CELL.findall(text)
    return cells if text.endswith(",") else cells[:-1]


def _unquoted(cell: str) -> str:
    if len(cell) < 2 or cell[0] not in "'\"" or cell[0] != cell[-1]:
        return cell
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), cell[1:-1])


def _date_form(kind: str) -> str | None:
    """A declared date's Java pattern, as `strptime` takes it."""

    def part(found: re.Match[str]) -> str:
        if not found[2]:
            return found[1]
        if found[2] not in _DATE_PARTS:
            raise ValueError(f"the letter {found[2]} in a date's format cannot be read")
        return "%" + _DATE_RUNS.get(found[0], _DATE_PARTS[found[2]])

    match = re.fullmatch(r"(?i)date\s+(.+)", kind)
    return re.sub(r"'([^']*)'|([A-Za-z])\2*", part, _unquoted(match[1].strip())) if match else None


# Text files, plain or gzipped: delimited, ARFF, JSON Lines, SD and LIBSVM.

_LIBSVM = re.compile(r"[-+.\deE]+(?:[ \t]+(?:qid|\d+):[-+.\deE]+)*\s*(?:#.*)?")
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252"]
_SAMPLE = 1 << 22
_DENSE_FEATURES, _MAX_FEATURES = 500, 20_000  # the most that get a column each: to fit to, and in a table


def open_text(path: Path, name: str, layout: Layout, expect: Sequence[str]) -> OpenFile:
    encoding = layout.encoding or _encoding(path, name)
    lines = partial(_lines, path, name, encoding)
    opening = list(islice(filter(str.strip, lines("replace")), 200))
    if opening and "\0" in opening[0]:
        raise _not_text(name, encoding)
    otherwise = "" if layout.encoding else f" (else {option('encoding')})"
    notes = [] if encoding == "utf-8" else [Note("encoding", encoding=encoding, otherwise=otherwise)]
    if opening and not layout.delimiter:
        if is_sdf(lines("replace")):
            return open_sdf(lines, expect, notes)
        if is_arff(lines("replace")):
            return open_arff(name, lines, notes)
        if re.match(r"\s*\[\s*(\{|$)", opening[0]):
            raise ValueError(f"{name} is a JSON array. Save it as JSON Lines, one object a line, or as CSV.")
        if re.match(r'\s*\{\s*(["{]|$)', next(filterfalse(is_remark, opening), "")):
            # JSON is UTF-8, and a crash may tear a line inside a letter.
            json_encoding = layout.encoding or encoding.replace("cp1252", "utf-8")
            lines = partial(_lines, path, name, json_encoding, "surrogateescape")
            return open_json_lines(name, lines, expect, notes * (json_encoding == encoding))
        data = [line.strip() for line in opening if not line.startswith("#")]
        if any(":" in line for line in data) and all(map(_LIBSVM.fullmatch, data)):
            return _libsvm(lines(), name, expect)
    source = open_delimited(name, lines, layout, expect, notes)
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
        found = chardet.detect(file.read(_SAMPLE), max_bytes=_SAMPLE, include_encodings=_ENCODINGS)[
            "encoding"
        ]
    return codecs.lookup(found or "ascii").name.replace("ascii", "utf-8").removesuffix("-sig")


def _lines(path: Path, name: str, encoding: str, errors: str = "strict") -> Iterator[str]:
    try:
        with open_bytes(path, name) as raw, io.TextIOWrapper(raw, encoding, errors, newline="") as file:
            yield file.readline().removeprefix("\ufeff")
            yield from file
    except UnicodeError as error:
        raise _not_text(name, encoding) from error
    except LookupError as error:
        raise ValueError(f"{option('encoding', encoding)} is unknown. Try utf-8 or cp1252.") from error


def _libsvm(lines: Iterator[str], name: str, expect: Sequence[str]) -> OpenFile:
    from sklearn.datasets import load_svmlight_file

    with tempfile.TemporaryFile() as file:  # the loader takes only ASCII, with Unix line ends
        file.writelines(f"{line.strip()}\n".encode() for line in lines)
        file.seek(0)
        try:
            # Features keep the file's own numbers, so two files agree whichever each leaves out.
            X, y = load_svmlight_file(file, zero_based=True)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{name} looks like LIBSVM, but has a faulty line: {error}. Mend it.") from error
    expected = [int(column[1:]) for column in expect if re.fullmatch(r"x[0-9]+", column)]
    first = 0 if 0 in expected or 0 in X.indices else 1
    width = max([X.shape[1], *(index + 1 for index in expected)])
    if vectors.COLUMN in expect or width > (_DENSE_FEATURES if vectors.WANTED in expect else _MAX_FEATURES):
        if expected:
            X, width = X[:, : max(expected) + 1], max(expected) + 1
        else:
            return _sparse(X, y)
    X.resize(len(y), width)
    names = ["target", *(f"x{index}" for index in range(first, width))]
    notes = [Note("libsvm")]
    if expected and width > max(expected) + 1:
        notes.append(Note("unused", last=max(expected)))

    def read(size: int) -> Iterator[pa.Table]:
        for start in range(0, len(y), size):
            features = np.ascontiguousarray(X[start : start + size].toarray().T)
            yield pa.table([y[start : start + size], *features[first:]], names=names)

    return OpenFile(names, notes, read)


def _sparse(X: Foreign, y: Foreign) -> OpenFile:
    def read(size: int) -> Iterator[pa.Table]:
        for start in range(0, len(y), size):
            yield pa.table(
                {"target": y[start : start + size], vectors.COLUMN: vectors.as_pairs(X[start : start + size])}
            )

    return OpenFile(["target", vectors.COLUMN], [Note("sparse", features=X.shape[1])], read)
