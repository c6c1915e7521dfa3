"""Giving a user's own estimator each cell as training spelled and typed it.

The gate reads "High" as "high", and "2024-03-04" as a date. The estimator would not, and would answer wrongly
for a row that the gate has passed.
"""

import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from numbers import Integral, Real
from typing import Any

import numpy as np

from demur._utils import Foreign
from demur.tables.columns.cells import SEQUENCES, Cells, as_text, is_missing, is_molecule
from demur.tables.columns.codes import among_codes
from demur.tables.columns.column import CategoryColumn, Column, Form
from demur.tables.columns.dates import OWN, as_moment, as_tzinfo, local_times, offsets_in
from demur.tables.columns.molecules import as_molecule
from demur.tables.columns.numbers import DIGITS, form
from demur.tables.columns.scalars import DateColumn, NumberColumn, ScalarColumn
from demur.tables.columns.vectors import VectorColumn, stacked_vectors
from demur.tables.frames import is_gap

_TYPES: dict[str, Any] = {
    "text": str,
    "bool": bool | np.bool_,
    "integer": Integral,
    "float": Real,
    "datetime": datetime,
    "date": date,
    "vector": SEQUENCES,
}
_NUMERIC = ("integer", "float")
# Text of any other kind gets the training spelling that has the same `identity`.
_OWN_RULE = ("number", "date", "category", "vector", "molecule", "formula", "text")
_DIRECTIVES = ("%Y", "%B", "%b", "%A", "%a", "%z", "%m", "%d", "%H", "%I", "%M", "%S", "%y", "%p")


def type_of(cells: Cells) -> str:
    """The one type that all the cells have, gaps aside, or ""."""
    if not len(cells.objects):
        return "datetime" if cells.dated else "integer" if cells.are_integers else "float"
    examples = {type(cell): cell for cell in cells.objects if type(cell) is str or not is_gap(cell)}
    kinds = {
        "molecule" if is_molecule(cell) else next((n for n, t in _TYPES.items() if isinstance(cell, t)), "")
        for cell in examples.values()
    }
    return "float" if kinds == set(_NUMERIC) else kinds.pop() if len(kinds) == 1 else ""


def with_form(column: Column, cells: Cells) -> Column:
    """A typed column, with the `Form` that these training cells have."""
    if column.kind in ("ignored", "sparse") or not (held := type_of(cells)):
        return replace(column, form=None)
    nulls = {type(cell) for cell in cells.objects if type(cell) is not str and is_gap(cell)}
    learned = Form(held, nones=nulls == {type(None)})
    if held in _NUMERIC and column.codes and cells.numbers is not None:
        coded = cells.numbers[among_codes(cells.numbers, column.codes)]
        if len(coded) and not np.isnan(cells.numbers).any():
            learned = replace(learned, gap=as_text(coded[0]))
    if held == "text":
        counts = Counter(cell for cell in cells.objects if isinstance(cell, str))
        texts = [text for text, _ in counts.most_common()]
        gaps = (
            text
            for text in texts
            if (not column.key(text) if isinstance(column, CategoryColumn) else is_missing(text))
        )
        learned = replace(learned, gap=None if nulls else next(gaps, None), spellings=_odd(column, texts))
    if isinstance(column, DateColumn) and held != "date":
        zone = "" if column.zone == OWN else column.zone
        learned = replace(learned, pattern=zone if held == "datetime" else _date_format(column, cells))
        if held == "text":
            read = np.flatnonzero(np.isfinite(column.values(cells)))
            learned = replace(learned, spellings=tuple(cells[row] for row in read[:1].tolist()))
    if isinstance(column, NumberColumn) and held == "text":
        read = np.flatnonzero(np.isfinite(column.values(cells)) & (column.marked(cells) < 0))
        learned = replace(learned, pattern=cells[int(read[0])] if len(read) else "")
    return replace(column, form=learned)


def _odd(column: Column, texts: list[str]) -> tuple[str, ...]:
    if column.kind not in _OWN_RULE:
        return tuple(texts)
    levels = set(column.levels if isinstance(column, CategoryColumn) else ())
    odd = {column.key(text) for text in texts if text not in levels} if levels else ()
    return tuple(text for text in texts if column.key(text) in odd) if odd else ()


def _date_format(column: DateColumn, cells: Cells) -> str:
    """The format that gives back the training cells, or ""."""
    some = Cells(cells.name, [cells[row] for row in range(0, len(cells), len(cells) // 50 + 1)])
    read = zip(range(len(some)), column.values(some).tolist(), column.offsets(some).tolist(), strict=True)
    moments = {some[row]: as_moment(days, ahead) for row, days, ahead in read if math.isfinite(days)}
    for pattern in map(_format_of, moments, moments.values()):
        if all(_written(text, pattern) == moment for text, moment in moments.items()):
            return pattern
    return ""


def _format_of(text: str, moment: datetime) -> str:
    """A guess, in which each piece of the text is the first part of the moment that is spelled so."""
    parts = [(moment.strftime(directive), directive) for directive in _DIRECTIVES]
    parts += [(spelled.lstrip("0"), directive) for spelled, directive in parts if directive[1] in "mdHI"]
    parts += [(moment.isoformat()[-6:], "%z")] if moment.tzinfo else []
    spellings = sorted({spelled.lower() for spelled, _ in parts} - {""}, key=len, reverse=True)
    pieces = re.split(f"({'|'.join(map(re.escape, spellings))})", text, flags=re.I)
    for i, piece in enumerate(pieces):
        fits = (
            code for spelled, code in parts if spelled.lower() == piece.lower() and code not in pieces[:i]
        )
        pieces[i] = next(fits, piece) if i % 2 else piece.replace("%", "%%")
    return "".join(pieces)


def _written(text: str, pattern: str) -> datetime | None:
    with suppress(ValueError, re.error):
        return datetime.strptime(text, pattern) if "%Y" in pattern or "%y" in pattern else None
    return None


def as_trained(column: Column, cells: Cells) -> list[Foreign] | None:
    """The cells in the column's `form`, with None for a null. None if they have that form already."""
    if (trained := column.form) is None or not len(cells):
        return None
    held = type_of(cells)
    if isinstance(column, CategoryColumn):
        retyped = _levels(column, trained, cells)
    elif trained.type == "text" and isinstance(column, ScalarColumn):
        retyped = _texts(column, trained, cells, held == "text")
    elif trained.type == "text" and column.kind not in _OWN_RULE:
        spellings = trained.spellings[::-1]
        usual = dict(
            zip(map(bytes, column.identity(Cells(column.name, [*spellings]))), spellings, strict=True)
        )
        meanings = enumerate(map(bytes, column.identity(cells)))
        retyped = [usual.get(meaning, cells[row]) or trained.gap for row, meaning in meanings]
    elif _needs_nothing(column, trained, cells, held):
        return None
    elif isinstance(column, ScalarColumn):
        retyped = [_typed(column, trained, value) for value in column.values(cells).tolist()]
    elif isinstance(column, VectorColumn) and trained.type == "vector":
        retyped = [v if np.isfinite(v[0]) else None for v in stacked_vectors(cells, column.width)]
        return [None if vector is None else vector.tolist() for vector in retyped]
    else:
        texts = [cells[row] for row in range(len(cells))]
        return [as_molecule(text) if trained.type == "molecule" else text or trained.gap for text in texts]
    if held == trained.type and all(map(_same, retyped, _given(cells))):
        return None
    return retyped


def _given(cells: Cells) -> list[Foreign]:
    return list(cells.objects) if cells.numbers is None else cells.numbers.tolist()


def _same(ours: object, given: object) -> bool:
    return is_gap(given) if ours is None else not is_gap(given) and ours == given


def _needs_nothing(column: Column, trained: Form, cells: Cells, held: str) -> bool:
    if isinstance(column, DateColumn) and trained.type == "datetime" and cells.zoned and column.zone != OWN:
        return cells.zone == (trained.pattern or "UTC") or _same_clock(column, cells)
    if cells.numbers is None or held not in _NUMERIC or trained.type not in _NUMERIC:
        return held == trained.type
    gaps = np.isnan(cells.numbers) if trained.gap else among_codes(cells.numbers, column.codes)
    whole = trained.type == "integer" and held == "float" and not (cells.numbers % 1).any()
    return not (whole or (column.codes and gaps.any()))


def _same_clock(column: DateColumn, cells: Cells) -> bool:
    assert cells.numbers is not None
    known = np.isfinite(cells.numbers)
    return np.allclose(offsets_in(column.zone, cells.numbers[known]), column.offsets(cells)[known])


def _levels(column: CategoryColumn, trained: Form, cells: Cells) -> list[Foreign]:
    """A spelling that training had is kept. A new level is left as it is."""
    seen = set(trained.spellings)
    usual = {column.key(text): text for text in (*column.levels, *reversed(trained.spellings))}

    def level(text: str) -> object:
        key = column.key(text)
        if text in seen and (key or text.strip() or trained.gap is not None):
            return text
        if not key:
            return trained.gap
        text = usual.get(key, text)
        with suppress(ValueError, KeyError):
            return _FROM_TEXT[trained.type](text)
        return text

    texts, codes = cells.distinct
    levels = list(map(level, texts))
    return [levels[code] for code in codes.tolist()]


_FROM_TEXT: dict[str, Any] = {
    "bool": {"true": True, "false": False}.__getitem__,
    "integer": int,
    "float": float,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
}


def _texts(column: ScalarColumn, trained: Form, cells: Cells, are_texts: bool) -> list[Foreign]:
    """Numbers or dates that were text in training. Marks, and cells that cannot be read, are left alone."""
    values, marked = column.values(cells).tolist(), (column.marked(cells) >= 0).tolist()
    offsets = column.offsets(cells) if isinstance(column, DateColumn) else np.zeros(len(cells))
    if isinstance(column, DateColumn) and column.zoned:
        instants = np.nan_to_num(values, posinf=0)
        offsets = local_times(column.zone, instants, offsets) - instants if column.zone else instants * 0
    respelled = list[str | None]()
    for row, value in enumerate(values):
        text = cells[row]
        if math.isnan(value) and not marked[row]:
            kept = are_texts and not is_gap(cells.objects[row]) and (trained.gap is None and text.strip())
            respelled.append(text if kept or not is_missing(text) else trained.gap)
        elif marked[row] or math.isinf(value) or not trained.pattern:
            respelled.append(text)
        elif isinstance(column, DateColumn):
            moment = as_moment(value, offsets[row])
            written = _written(text, trained.pattern)
            as_wanted = written and written == moment and written.utcoffset() == moment.utcoffset()
            respelled.append(_cased(text if as_wanted else moment.strftime(trained.pattern), trained))
        elif isinstance(column, NumberColumn):
            marks_agree = column.grouped or ("," if column.decimal == "." else ".") not in text
            as_wanted = are_texts and form(text) == form(trained.pattern) and marks_agree
            value = value * 100 if column.unit == "%" else value
            respelled.append(text if as_wanted else _like(trained.pattern, value, column.decimal))
    return respelled


def _cased(text: str, trained: Form) -> str:
    example = "".join(trained.spellings)
    return text.upper() if example.isupper() else text.lower() if example.islower() else text


def _like(example: str, value: float, decimal: str) -> str:
    digits = np.format_float_positional(value, 15, fractional=False, trim="-").replace(".", decimal)
    return DIGITS.sub(digits, re.sub(r"[-()]|(?<=\d)[' ](?=\d)", "", example), 1)


def _typed(column: Column, trained: Form, value: float) -> object:
    if not math.isfinite(value):
        if trained.gap is None or math.isinf(value):
            return None
        value = float(trained.gap)
    elif isinstance(column, DateColumn):
        moment = as_moment(value, 0.0 if column.zoned else math.nan)
        if trained.type in _NUMERIC:
            return int(moment.strftime(trained.pattern or "%Y%m%d"))
        if trained.type == "date":
            return moment.date()
        return moment.astimezone(as_tzinfo(trained.pattern)) if column.zoned else moment
    return int(value) if trained.type == "integer" and not value % 1 and abs(value) < 2**63 else value
