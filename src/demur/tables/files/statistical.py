"""Stata, SPSS and SAS files, with their value labels. Each package's own kinds of missing value are gaps."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from demur._utils import extras
from demur._utils.options import option
from demur.tables.columns.cells import CODES, UNIT, as_text, label
from demur.tables.columns.names import fold, tidy
from demur.tables.columns.numbers import is_unit
from demur.tables.files.notes import Note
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
# For each package: its first day, and by their formats the columns that are times, with what each counts.
_SAS_DAYS = "DATE|DDMMYY|MMDDYY|YYMM|MMYY|MONYY|YYMON|YYQ|JULIAN|WEEKDA|WORDDAT|NLDATE|(E|B|IS)8601DA"
_TIMES = {
    "Stata": (
        "1960-01-01",
        {"%-?t[cC]": "ms", "%-?t?d": "D", "%-?tw": "week", "%-?tm": "1M", "%-?tq": "3M", "%-?th": "6M"},
    ),
    "SPSS": (
        "1582-10-14",
        {"[DM]?TIME": "duration", "DATETIME|YMDHMS": "s", "[AEJS]?DATE|(Q|MO|WK)YR": "86400s"},
    ),
    "SAS": (
        "1960-01-01",
        {"DATETIME|DATEAMPM|DT(DATE|MONYY)|NLDATM|MDYAMPM|(E|B|IS)8601D[TZN]": "s", _SAS_DAYS: "D"}
        | {r"(TIME|TIMEAMPM|TOD|HHMM|MMSS|HOUR|(E|B|IS)8601TM)(?![A-Z_])": "duration"},
    ),
}
_NO_ANSWER = re.compile(
    r"refus|declin|(do ?n.?t|not|un) ?know|not (appl|ascert|stated|asked|answered|reported|availab)|inappl"
    r"|no (answer|response)|missing|skip|^(dk|n/?a|rf)\b"
)
_CODE = re.compile(r"-\d+|9+[6-9]|77+|88+")
_CARD = 80  # bytes: a transport file is made of them


def statistical_format(path: Path, start: bytes) -> str | None:
    """The reader for a file, by its opening bytes. Some formats have none of their own."""
    known = (format_name for mark, format_name in _STARTS.items() if start.startswith(mark))
    return next(known, _SUFFIXES.get(path.suffix.lower()))


def open_statistical(path: Path, name: str, kind: str, layout: Layout) -> OpenFile:
    library, package = extras.require("pyreadstat", "stats"), _PACKAGES[kind]
    encoding = {"encoding": _for_iconv(layout.encoding)} if layout.encoding and kind != "por" else {}
    notes, options = [Note("format", name=package)], {"output_format": "dict", **encoding}
    try:
        cells, about = getattr(library, f"read_{kind}")(
            str(path), disable_datetime_conversion=True, **options
        )
        labels = about.variable_value_labels
        if kind == "sas7bdat" and (catalog := _catalog(path)):
            formats = library.read_sas7bcat(str(catalog), **options)[1].value_labels
            labels = {
                column: formats.get(re.sub(r"\d*\.?\d*$", "", label_set), {})  # without its width
                for column, label_set in about.variable_to_label.items()
            }
            notes.append(Note("catalog", file=catalog.name))
        if kind == "xport":
            _check_transport(path.read_bytes(), sum(about.variable_storage_width.values()))
    except (library.ReadstatError, library.PyreadstatError, ValueError, OverflowError) as error:
        raise ValueError(
            f"{name} cannot be read as a {package} file ({error}). Copy or export it again, or if its text "
            f"is at fault give {option('encoding')}."
        ) from error
    names, columns = tidy(cells), []
    for column, values in cells.items():
        times = _times(values, package, about.original_variable_types.get(column) or "")
        array, metadata = (times, {}) if times is not None else _column(list(values), labels.get(column, {}))
        unit = re.search(r"[(\[]([^()]+)[)\]]\s*$", about.column_names_to_labels.get(column) or "")
        columns.append((array, metadata | ({UNIT: unit[1]} if unit and is_unit(unit[1]) else {}) or None))
    fields = [
        pa.field(field_name, a.type, metadata=codes)
        for field_name, (a, codes) in zip(names, columns, strict=True)
    ]
    table = pa.table([array for array, _ in columns], pa.schema(fields))

    def read(size: int) -> Iterator[pa.Table]:
        return (table.slice(start, size) for start in range(0, len(table), size))

    return OpenFile(names, notes, read)


def _for_iconv(encoding: str) -> str:
    with suppress(LookupError):
        encoding = codecs.lookup(encoding).name
    return encoding.replace("_", "-").removesuffix("-sig").replace("mac-roman", "macintosh")


def _check_transport(content: bytes, width: int) -> None:
    """It holds no count of its rows. After the last one come blanks, to the end of a card."""
    if len(re.findall(rb"HEADER RECORD\*{7}MEMB", content)) > 1:
        raise ValueError("it holds several tables, and each needs a file of its own")
    start = content.find(b"HEADER RECORD*******OBS") + _CARD
    rest = content[len(content) - (len(content) - start) % max(width, 1) :]
    if len(content) % _CARD or rest.strip(b" \0"):
        raise ValueError("it is cut short")


def _times(values: Sequence[Any], package: str, declared: str) -> pa.Array | None:
    """Numbers as the dates, times or durations that their format declares them, if it does."""
    first, steps = _TIMES[package]
    step = next((step for pattern, step in steps.items() if re.match(pattern, declared)), None)
    if step is None or any(isinstance(value, str) for value in values[:1]):
        return None
    counts = np.array(values, dtype=float)
    counts, gaps = np.nan_to_num(counts), np.isnan(counts)
    if step in ("duration", "s", "ms"):
        spans = np.round(counts * (1 if step == "ms" else 1000)).astype("m8[ms]")
        return pa.array(spans if step == "duration" else np.datetime64(first) + spans, mask=gaps)
    whole = np.floor(counts / (86400 if step == "86400s" else 1)).astype(np.int64)
    if step in ("D", "86400s"):
        days = np.datetime64(first) + whole
    elif step == "week":  # Stata's years have 52 each
        days = (np.datetime64(first, "Y") + whole // 52).astype("M8[D]") + whole % 52 * 7
    else:
        days = (np.datetime64(first, "M") + whole * int(step[0])).astype("M8[D]")
    return pa.array(days, mask=gaps)


def _non_answers(labels: Mapping[Any, str], values: set[Any]) -> set[Any]:
    """The labelled numbers that are no amounts: by their words, or as a usual code beyond the amounts."""
    amounts = [value for value in values - labels.keys() if not isinstance(value, str)]

    def is_code(value: float, text: str) -> bool:
        beyond = amounts and not min(amounts) <= value <= max(amounts) and -value not in labels
        return bool(beyond and _CODE.fullmatch(as_text(value)) and not re.search(r"\d", text))

    numbered = ((value, fold(text)) for value, text in labels.items() if not isinstance(value, str))
    return {value for value, text in numbered if _NO_ANSWER.search(text) or is_code(value, text)}


def _catalog(path: Path) -> Path | None:
    """SAS keeps value labels in a file of their own."""
    beside = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    return next((sibling for sibling in beside if sibling.is_file()), None)


def _column(cells: list[Any], labels: Mapping[Any, str]) -> tuple[pa.Array, dict[bytes, str]]:
    """The cells, and their field's metadata.

    They are a category if most of their values have a label. Its numbers go with it, for a target, or for a
    model that knows the column as a scale with only its ends labelled.
    """
    cells = [None if cell != cell else cell for cell in cells]
    values = set(cells) - {None, ""}
    unanswered = _non_answers(labels, values)
    if 2 * len((values - unanswered) & labels.keys()) <= len(values - unanswered):
        array = pa.array([None if cell in unanswered else cell for cell in cells])
        return array.cast(pa.float64()) if pa.types.is_null(array.type) else array, {}
    texts = {value: labels.get(value) or as_text(value) for value in values}
    # Codes that share a label stay apart.
    uses = Counter(map(label, texts.values()))
    texts = {v: text if uses[label(text)] == 1 else f"{text} ({as_text(v)})" for v, text in texts.items()}
    codes = {
        text: value
        for value, text in texts.items()
        if isinstance(value, int | float) and value not in unanswered
    }
    array = pa.array(list(map(texts.get, cells)), pa.string()).dictionary_encode()
    return array, {CODES: json.dumps(codes, sort_keys=True)} if codes else {}
