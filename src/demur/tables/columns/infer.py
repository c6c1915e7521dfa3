"""Deciding what a column means to a model."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from demur._utils import Array, extras
from demur._utils.options import option
from demur.tables.columns import molecules, pairs
from demur.tables.columns.cells import RAGGED, Cells, label
from demur.tables.columns.censoring import are_relations, qualifies
from demur.tables.columns.column import ENTITY, MAX_LEVELS, RELATION, Column, quote
from demur.tables.columns.dates import parse_date
from demur.tables.columns.debris import counts_rows, identifier, is_internal
from demur.tables.columns.entities import is_named_as_id, names_entities
from demur.tables.columns.marks import find_marks, unbounded
from demur.tables.columns.numbers import parse_number
from demur.tables.columns.sentinels import plain_codes, shown
from demur.tables.columns.spelling import Speller, parsed, present

_FEWEST_TEXTS = 50
_YEAR_NAME = re.compile(r"year|yr|jahr|ann[eéo]|año", re.I)
_DATE_NAME = re.compile(r"(?i:(?:^|[\W_])(?:date|datum|day|time))|[a-z]Date")


@dataclass(frozen=True)
class Context:
    """What bears on the type of every column of a table.

    `names` are empty for an array. `missing` are the codes given for a gap, and unless `keep_codes`, numbers
    that are plainly such codes are gaps too.
    """

    speller: Speller
    names: Sequence[str]
    missing: tuple[float, ...]
    keep_codes: bool


def infer_column(cells: Cells, context: Context, kind: str | None, unnamed: bool) -> Column:
    """Type a column, or learn its details if `kind` is given.

    It is `unnamed` if its table is named, but its own name is a program's stand-in for none.
    """
    speller, named = context.speller, bool(context.names)
    if are_relations(cells) and not qualifies(cells.name, context.names):
        return Column(cells.name, "ignored", "says which true values are limits", role=RELATION)
    if kind is None and is_internal(cells.name):
        return Column(cells.name, "ignored", "a library's own index")
    if kind is None and unnamed and 0 < 10 * sum(present(cells).values()) < len(cells):
        return Column(cells.name, "ignored", "no name, and few values")
    if kind == "ignored":
        return Column(cells.name, "ignored", "left out as asked")
    if cells.sparse is not None or cells.name == pairs.COLUMN:
        return _sparse(cells)
    if kind == "text":
        return _text(cells)
    if kind == "molecule" or (
        kind is None and cells.numbers is None and molecules.look_like_smiles(cells.distinct[0])
    ):
        if kind or molecules.available():
            return Column(cells.name, "molecule", "SMILES")
        return Column(cells.name, "ignored", f"SMILES, which need RDKit. {extras.install('chem')}")
    column = None if kind == "category" or (cells.levels and not kind) else spell(cells, speller, kind)
    if column is None:
        column = _category(cells, asked=kind is not None)
        return (
            as_entity(cells) if not kind and "text" not in column.note and names_entities(cells) else column
        )
    values = column.values(cells)
    if column.kind == "number":
        if not kind and named and is_named_as_id(cells.name) and _are_recurring_ids(values):
            return as_entity(cells) if names_entities(cells) else _category(cells, asked=True)
        if (column := _with_codes(column, values, context)).missing:
            values = column.values(cells)
    known = values[np.isfinite(values)]
    if kind and not known.size and np.isinf(values).any():
        example = quote(cells[int(np.isinf(values).argmax())])
        raise ValueError(
            f"Column {cells.name!r} has no {kind}s, only the likes of {example}. "
            f"Drop {option('kinds', kind)}."
        )
    if (column := with_marks(column, cells, values)).marks:
        if kind is None and _are_labels(column, cells, known):
            return _category(cells, asked=False)
        values = column.values(cells)
    if kind is None and named:
        if not known.size:
            return Column(cells.name, "ignored", "no values")
        if column.kind == "number" and (note := identifier(cells.name, known, unnamed)):
            return Column(cells.name, "ignored", note)
        if column.kind == "number" and known[0] in (0, 1) and counts_rows(known):
            column = replace(column, note=f"perhaps a row counter (if so, {option('kinds', 'ignored')})")
        if column.kind == "number" and _DATE_NAME.search(cells.name) and (abs(known - 40_000) < 20_000).all():
            column = replace(column, note="perhaps serial dates; to use them as dates, format them so")
        if column.kind == "number" and _are_years(cells.name, known):
            column = replace(column, years=True)
    return measure(column, cells, values)


def _with_codes(column: Column, values: Array, context: Context) -> Column:
    found = () if context.keep_codes else tuple(c for c in plain_codes(values) if c not in context.missing)
    notes = [column.note, *(f"{shown(code)} read as a gap" for code in found)]
    return replace(column, missing=context.missing + found, note="; ".join(filter(None, notes)))


def _are_recurring_ids(values: Array) -> bool:
    known = values[np.isfinite(values)]
    return len(known) >= 20 and not (known % 1).any() and len(np.unique(known)) < len(known)


def as_entity(cells: Cells) -> Column:
    count = len(set(map(label, cells.distinct[0])) - {""})
    note = f"{count:,} entities, each held out whole (as a feature: {option('kinds', 'category')})"
    return Column(cells.name, "ignored", note, width=count, role=ENTITY)


def as_category(column: Column, cells: Cells) -> Column:
    """A column of entities, for a model that is to take its rows as independent."""
    found = _category(cells, asked=False)
    return replace(found, name=column.name)


def _sparse(cells: Cells) -> Column:
    kept, more = pairs.commonest(matrix := pairs.matrix_of(cells)[0])
    note = f"{len(kept):,} columns by themselves" + ", and all through a linear model" * more
    return Column(cells.name, "sparse", note, learned=more, kept=kept, width=matrix.shape[1])


def _text(cells: Cells) -> Column:
    return Column(cells.name, "text", "free text", learned=True)


def _are_years(name: str, values: Array) -> bool:
    first = 1000 if _YEAR_NAME.search(name) else 1980
    return bool(((values >= first) & (values <= 2100) & (values % 1 == 0)).all())


def spell(cells: Cells, speller: Speller, kind: str | None = None) -> Column | None:
    """The column's spelling as a number or date; None if it is neither, and `kind` does not insist."""
    if cells.dated:
        return Column(cells.name, kind or "date", zoned=cells.zoned)
    if kind != "date" and speller.is_plain(cells):
        return Column(cells.name, "number")
    counts = present(cells)
    if kind != "date":
        numbers = parsed(counts, parse_number)
        if numbers:
            numbers |= parsed(
                {t: n for t, n in counts.items() if t not in numbers}, lambda t: parse_number(unbounded(t))
            )
        units = Counter(number.unit for number in numbers.values() if number.unit)
        # Different words after the numbers make addresses or labels, not measurements.
        usual = {"", *(unit for unit, _ in units.most_common(1))}
        alike = {text: number for text, number in numbers.items() if number.unit in usual}
        if kind or not counts or (_mostly(alike, counts) and not _codes(alike)):
            return speller.number(cells.name, numbers, counts)
    sample = dict(islice(counts.items(), 200))
    if kind or parsed(sample, parse_date):
        dates = parsed(counts, parse_date)
        if kind or _mostly(dates, counts):
            return speller.date(cells.name, dates)
    return None


def _mostly(read: Mapping[str, object], counts: dict[str, int]) -> bool:
    """Whether the cells that were not read are strays, rather than levels as in 2, 3, 4, 5more."""
    good = sum(counts[text] for text in read)
    stray = sum(counts.values()) - good
    if len(read) > 10:
        return stray <= good or len(counts) - len(read) <= 3
    return good > 0 and stray <= max(1, good / 9)


def _codes(texts: Mapping[str, object]) -> bool:
    """Whole numbers with leading zeros, such as 007, are labels."""
    digits = [text.strip() for text in texts]
    padded = [len(text) for text in digits if len(text) > 2 and text[0] == "0"]
    if not padded or not all(map(str.isdecimal, digits)):
        return False
    widths = set(map(len, digits))
    return len(widths) == 1 or (len(padded) > 1 and min(widths) >= min(padded))


def with_marks(column: Column, cells: Cells, values: Array | None = None) -> Column:
    """A spelled column, with the marks that its cells have. `values` are the cells as it reads them."""
    values = column.values(cells) if values is None else values
    if cells.numbers is not None or not (np.isinf(values).any() and np.isfinite(values).any()):
        return column
    texts, codes = cells.distinct
    counts = Counter(texts[code] for code in codes[np.isinf(values)])
    return replace(
        column, marks=find_marks({t: n for t, n in counts.items() if column.is_stray(t)}, len(cells))
    )


def _are_labels(column: Column, cells: Cells, known: Array) -> bool:
    """Whether the column is a few whole numbers and codes like them, as in 1, 2, 2A, 3."""
    codes = [m for m in column.marks if re.search(r"\d", m) and unbounded(m) == m and not parse_number(m)]
    few = len(cells.distinct[0]) <= min(MAX_LEVELS, len(cells) / 2) if codes else False
    return column.kind == "number" and few and not (known % 1).any()


def measure(column: Column, cells: Cells, values: Array) -> Column:
    """Add the range, the median and the count of gaps and strays to a spelled column."""
    known, strays = values[np.isfinite(values)], np.flatnonzero(np.isinf(values))
    marked = column.marked(cells) >= 0
    gaps = int(np.count_nonzero(np.isnan(values) & ~marked))
    notes = [column.note, f"{gaps} missing" if gaps else ""]
    if column.marks:
        notes.append(f"{marked.sum()} marked, such as {quote(column.marks[0])}")
    if strays.size:
        notes.append(f"{strays.size} unreadable, such as {quote(cells[int(strays[0])])}")
    column = replace(column, gaps=gaps > 0, note="; ".join(filter(None, notes)))
    if not known.size:
        return column
    # Halving first keeps the mean of the two middle values from overflowing.
    fill = 2 * float(np.median(known / 2, overwrite_input=True))
    cycles = _cycles(known) if column.kind == "date" else ()
    return replace(column, low=float(known.min()), high=float(known.max()), fill=fill, cycles=cycles)


def remeasure(column: Column, cells: Cells) -> Column:
    """A column that is already typed, as other cells have it. Its note stays, being about the whole file."""
    if column.kind == "category":
        return replace(_category(cells, asked=True), name=column.name, note=column.note)
    if column.kind in ("molecule", "sparse") or column.learned:
        return replace(_sparse(cells), width=column.width) if column.kind == "sparse" else column
    blank = replace(column, low=None, high=None, fill=0.0, cycles=())
    return replace(measure(blank, cells, column.values(cells)), note=column.note)


def _cycles(days: Array) -> tuple[str, ...]:
    """The periods that the dates go round more than once, and meet at several phases."""
    if len(days) < 30:
        return ()
    span, dates = np.ptp(days), np.unique(np.floor(days))
    supported = {
        "year": span >= 540 and len(np.unique(dates % 365.2425 // 30)) >= 4,
        "week": span >= 21 and len(dates) >= 15 and np.median(np.diff(dates)) < 7,
        "day": span >= 2 and len(np.unique(np.round(days % 1 * 24) % 24)) >= 3,
    }
    return tuple(cycle for cycle, wanted in supported.items() if wanted)


def _category(cells: Cells, asked: bool) -> Column:
    texts, codes = cells.distinct
    counts, spellings = Counter[str](), {"": ""}
    for text, count in sorted(zip(texts, np.bincount(codes).tolist(), strict=True)):
        if not text.startswith(RAGGED):
            key = label(text)
            counts[key] += count
            spellings.setdefault(key, text.strip())
    gaps = counts[""]
    filled, levels = counts.total() - gaps, len(counts) - bool(gaps)
    if not asked and filled >= 5:
        words = sum(key.count(" ") + 1 for key in counts) / len(counts)
        if words > 4 and levels > max(filled / 2, 4):
            return (
                _text(cells)
                if filled >= _FEWEST_TEXTS
                else Column(cells.name, "ignored", "free text, too little to learn from")
            )
        if levels == filled:
            return Column(cells.name, "ignored", "identifier: every value differs")
        if levels > 0.9 * filled or MAX_LEVELS < 0.7 * filled < levels < 1000:
            return Column(cells.name, "ignored", "identifier: most values differ")
    order = sorted(counts, key=lambda key: (key != "", -counts[key], key))
    notes = [f"{levels} level{'s' * (levels != 1)}"]
    notes += ["each with a learned effect"] * (many := len(order) > MAX_LEVELS)
    notes += [f"{gaps} missing"] * bool(gaps)
    if not (asked or cells.levels) and 2 * sum(n for key, n in counts.items() if parse_number(key)) > filled:
        notes.append(f"many look like numbers ({option('kinds', 'number')} reads them so)")
    # About as many new rows will have a new level as there are levels with one row.
    new = many and list(counts.values()).count(1) >= 0.01 * filled
    shown_levels = tuple(spellings[key] for key in order)
    return Column(
        cells.name,
        "category",
        "; ".join(notes),
        gaps=gaps > 0,
        levels=shown_levels,
        learned=many,
        open=new,
        # Beside a level's own 0/1 feature, a model could work a row's target back out of the level's effect.
        indicators=0 if many else MAX_LEVELS,
    )
