"""Text files, plain or gzipped: delimited, ARFF, JSON Lines, SD and LIBSVM."""

import codecs
import gzip
import io
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pyarrow as pa

from demur._utils import Foreign
from demur._utils.options import option
from demur.tables.columns import pairs
from demur.tables.files.arff import is_arff, open_arff
from demur.tables.files.delimited import open_delimited
from demur.tables.files.json_lines import is_remark, open_json_lines
from demur.tables.files.opened import Layout, OpenFile
from demur.tables.files.sdf import is_sdf, open_sdf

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
        if is_sdf(lines()):
            return open_sdf(lines, expect, notes)
        if is_arff(lines()):
            return open_arff(name, lines, notes)
        if re.match(r"\s*\[\s*(\{|$)", opening[0]):
            raise ValueError(f"{name} is a JSON array. Save it as JSON Lines, one object a line, or as CSV.")
        if re.match(r'\s*\{\s*(["{]|$)', next(filterfalse(is_remark, opening), "")):
            return open_json_lines(name, lines, expect, notes)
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
        sample = file.read(_SAMPLE)
    if len(sample) == _SAMPLE:
        # The sample must end on a whole character: after a line end, at an even length for UTF-16.
        end = sample.rfind(b"\n") + 1 or _SAMPLE
        sample = sample[: end - end % 2]
    # All of the sample must decode, but only one character is judged as prose, which a table is not.
    # Judging more takes "£5" in UTF-8 for Windows-1252.
    guess = charset_normalizer.from_bytes(
        sample, steps=1, chunk_size=1, threshold=10.0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if guess is None:
        raise _not_text(name, "UTF-8 or Windows-1252")
    return guess.encoding


def _lines(path: Path, name: str, encoding: str) -> Iterator[str]:
    try:
        with open_bytes(path, name) as raw, io.TextIOWrapper(raw, encoding, newline="") as file:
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


def _sparse(X: Foreign, y: Foreign) -> OpenFile:
    def read(size: int) -> Iterator[pa.Table]:
        for start in range(0, len(y), size):
            yield pa.table(
                {"target": y[start : start + size], pairs.COLUMN: pairs.as_pairs(X[start : start + size])}
            )

    return OpenFile(
        ["target", pairs.COLUMN], [f"LIBSVM text with {X.shape[1]:,} features, kept sparse"], read
    )
