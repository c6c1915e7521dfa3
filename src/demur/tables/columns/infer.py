"""Deciding what a column means to a model."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import filterfalse, islice

import numpy as np

from demur._utils import Array, extras
from demur._utils.options import option
from demur.tables.columns import molecules, vectors
from demur.tables.columns.cells import RAGGED, Cells, is_missing, is_molecule, label
from demur.tables.columns.censoring import are_relations, qualifies
from demur.tables.columns.codes import certain_codes, likely_codes, shown
from demur.tables.columns.column import (
    COUNTER,
    EDITION,
    ENTITY,
    IDENTIFIER,
    MAX_LEVELS,
    RELATION,
    Column,
    quote,
)
from demur.tables.columns.dates import find_zone, parse_date
from demur.tables.columns.effects import count_words
from demur.tables.columns.forms import with_form
from demur.tables.columns.names import counted
from demur.tables.columns.numbers import attached_word, find_marks, parse_number, unbounded
from demur.tables.columns.spelling import Speller, parsed, present
from demur.tables.columns.vectors import common_length, stacked_vectors

# Columns that an export or a database added, and that say nothing of a row but where it stood.

# What programs call a column that had no name: this reader, pandas, polars, R, Spark and Excel.
UNNAMED = re.compile(r"|column_?\d+|unnamed: ?\d+(?:\.\d+|_level_\d+)*|\.\.\.\d+|_c\d+|_duplicated_\d+", re.I)
SEPARATORS = ",;| \t\r\n"
_INTERNAL = re.compile(r"__\w+__")
_INDEX_NAME = re.compile(r"_?index|level_\d+|row[\W_]?(?:names?|nr|index|id)|(?:object|f)id", re.I)
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|uid|pid|uuid)$|^id[\W_])|[a-z]I[dD]$")
_LOT_NAME = re.compile(r"(?:batch|lot|serial)[\W_]?(?:no\.?|nr|num|number|code|#)?", re.I)
# A column that counts 1, 2, 3 may be a dose or a day, so its name must agree that it only counts rows.
_COUNTER_NAME = re.compile(
    r"#|n|i|column1|(?:.*[\W_])?(?:no|nr|index|idx|counter)\.?|s\.?no\.?"
    r"|(?:row|line|obs|observation|record|case|sample|serial|order|entry|instant|key|seq)"
    r"[\W_]?(?:no|num|number|#)?",
    re.I,
)


def is_named_as_id(name: str) -> bool:
    """Whether the numbers in such a column are labels, however much they look like amounts or dates."""
    return bool(_ID_NAME.search(name) or _LOT_NAME.fullmatch(name))


def is_internal(name: str) -> bool:
    """Whether a library made the column for its own use, as with `__null_dask_index__`."""
    return bool(_INTERNAL.fullmatch(name))


def are_separators(cells: Cells) -> bool:
    """Whether a column holds nothing but the commas or semicolons that a spreadsheet left after its rows."""
    if cells.numbers is not None:
        return False
    texts = cells.distinct[0]
    return not any(text.strip(SEPARATORS) for text in texts) and any(map(str.strip, texts))


def counts_rows(values: Array) -> bool:
    """Whether the numbers go up by one from row to row, but for rows that were removed or joined on."""
    return len(values) >= 10 and not (values % 1).any() and bool(np.mean(np.diff(values) == 1) >= 0.75)


def identifier(name: str, values: Array, unnamed: bool) -> str:
    """The role of a column of these numbers if it is no feature. It is `unnamed` if others have names."""
    # An index is exported first. Further right, a column with no name is as likely to be a measurement.
    index = (unnamed and not re.search(r"[1-9]\d$|[a-z_ ][2-9]$", name)) or _INDEX_NAME.fullmatch(name)
    sure = index or _ID_NAME.search(name)
    if len(values) < 5 or not (sure or unnamed or _COUNTER_NAME.fullmatch(name)) or (values % 1).any():
        return ""
    if index and counts_rows(values):
        return COUNTER
    if len(np.unique(values)) < len(values):
        return ""
    if sure:
        return IDENTIFIER
    # A counter stays dense through filters and shuffles, and stays in order through sampling.
    rows = len(values)
    dense = 0 <= values.min() <= max(1, rows / 20) and values.max() <= 2 * rows
    ordered = rows >= 1000 and (np.diff(values) > 0).all()
    return COUNTER if rows >= 10 and (dense or ordered) else ""


# Deciding what a column means to a model.

_FEWEST_TEXTS = 50
_YEAR_NAME = re.compile(r"year|yr|jahr|ann[eéo]|año", re.I)
_DATE_NAME = re.compile(r"(?i:(?:^|[\W_])(?:date|datum|day|time))|[a-z]Date")


@dataclass(frozen=True)
class Context:
    """What bears on the type of every column of a table.

    `names` are empty for an array. `missing` are the codes given for a gap, and unless `keep_codes`, numbers
    that cannot be real are gaps too. So is one that looks like a code, and is `proven` one by another column.
    """

    speller: Speller
    names: Sequence[str]
    missing: tuple[float, ...]
    keep_codes: bool
    proven: frozenset[float] = frozenset()


def infer_column(cells: Cells, context: Context, kind: str | None, unnamed: bool) -> Column:
    """Type a column, or learn its details if `kind` is given.

    It is `unnamed` if its table is named, but its own name is a program's stand-in for none.
    """
    speller, named = context.speller, bool(context.names)
    if kind is None and not is_internal(cells.name) and (length := common_length(cells)):
        return _vector(cells, length)
    if are_relations(cells) and not qualifies(cells.name, context.names):
        return Column(cells.name, "ignored", "says which true values are limits", role=RELATION)
    if kind is None and is_internal(cells.name):
        return Column(cells.name, "ignored", "a library's own index")
    if kind is None and unnamed and 0 < 10 * sum(present(cells).values()) < len(cells):
        return Column(cells.name, "ignored", "no name, and few values")
    if kind is None and are_separators(cells):
        return Column(cells.name, "ignored", "only stray separators")
    if kind == "ignored":
        return Column(cells.name, "ignored", "left out as asked")
    if cells.sparse is not None or cells.name == vectors.COLUMN:
        return _sparse(cells)
    if kind == "text":
        return _text(cells)
    if kind == "molecule" or (kind is None and _are_molecules(cells)):
        if kind or molecules.available():
            return _molecule(cells)
        return Column(cells.name, "ignored", f"SMILES, which need RDKit. {extras.install('chem')}")
    column = None if kind == "category" or (cells.levels and not kind) else spell(cells, speller, kind)
    if kind is None and named and column:
        column = _as_named(column, cells, speller)
    if column is None:
        return _category(cells, asked=kind is not None)
    values = column.values(cells)
    if column.zoned:
        column = replace(column, zone=find_zone(values, column.offsets(cells), cells.zone))
    if column.kind == "number":
        if not kind and named and is_named_as_id(cells.name) and _are_recurring_ids(values):
            return _category(cells, asked=True)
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
        if column.kind == "number" and (role := identifier(cells.name, known, unnamed)):
            return _naming(cells.name, role)
        if column.kind == "number" and known[0] in (0, 1) and counts_rows(known):
            column = replace(column, note=f"perhaps a row counter (if so, {option('kinds', 'ignored')})")
        if column.kind == "number" and _DATE_NAME.search(cells.name) and (abs(known - 40_000) < 20_000).all():
            column = replace(column, note="perhaps serial dates; to use them as dates, format them so")
        if column.kind == "number" and _are_years(cells.name, known):
            column = replace(column, years=True)
    return measure(column, cells, values)


def _naming(name: str, role: str) -> Column:
    why = "it counts the rows" if role == COUNTER else "every value differs"
    return Column(name, "ignored", f"identifier: {why}", role=role)


def _as_named(column: Column, cells: Cells, speller: Speller) -> Column | None:
    """Numbers such as 20240131 are dates if all can be. But a lot's number may start with its date."""
    if cells.dated:
        return column
    if is_named_as_id(cells.name):
        usual = column.kind != "date" or any(parse_date(text, unusual=False) for text in present(cells))
        return column if usual else None
    # Most columns are ruled out by their first cell.
    filled = filterfalse(is_missing, map(cells.__getitem__, range(len(cells))))
    if column.kind == "date" or not _is_compact_date(next(filled, "")):
        return column
    if not all(map(_is_compact_date, texts := present(cells))):
        return column
    return spell(cells, speller, "date") if len(texts) >= 10 or _DATE_NAME.search(cells.name) else column


def _is_compact_date(text: str) -> bool:
    return bool(re.fullmatch(r"\s*(?:19|20)(?:\d\d){3,6}\s*", text) and parse_date(text))


def _are_molecules(cells: Cells) -> bool:
    if cells.numbers is not None:
        return False
    return any(map(is_molecule, cells.objects[:200])) or molecules.look_like_smiles(
        cells.distinct[0], cells.name
    )


def _molecule(cells: Cells) -> Column:
    """Where most cells have several parts, as ionic liquids do, each part counts."""
    counts = present(cells)
    several = sum(count for text, count in counts.items() if "." in text.strip().partition(" ")[0])
    parents = 2 * several <= sum(counts.values())
    note = "SMILES; a salt is read as its parent" if parents else "SMILES; salts and mixtures are read whole"
    probes = molecules.Probes.taken()
    return Column(
        cells.name, "molecule", note, open=several > 0, edition=EDITION, parents=parents, probes=probes
    )


def _vector(cells: Cells, length: int) -> Column:
    matrix = stacked_vectors(cells, length)
    column = Column(
        cells.name, "vector", f"{length:,} numbers", gaps=bool(np.isnan(matrix).any()), width=length
    )
    if not (known := matrix[np.isfinite(matrix[:, 0])]).size:
        return column
    return replace(
        column, low=float(known.min()), high=float(known.max()), fill=float(np.median(known[:1000]))
    )


def _with_codes(column: Column, values: Array, context: Context) -> Column:
    found = set[float]() if context.keep_codes else {*certain_codes(values)}
    found |= context.proven and context.proven & {*likely_codes(values)}
    codes = tuple(sorted(found - {*context.missing}))
    notes = [column.note, *(f"{shown(code)} read as a gap" for code in codes)]
    return replace(column, missing=context.missing + codes, note="; ".join(filter(None, notes)))


def _are_recurring_ids(values: Array) -> bool:
    known = values[np.isfinite(values)]
    return len(known) >= 20 and not (known % 1).any() and len(np.unique(known)) < len(known)


def as_entity(column: Column, cells: Cells) -> Column:
    """A category or a column of whole numbers as names: each has a learned effect, and a new one has none."""
    category = _category(cells, asked=True)
    note = f"{counted(len(set(category.levels) - {''}), 'name')}, each with a learned effect"
    entity = replace(
        category, name=column.name, note=note, learned=True, open=True, indicators=0, role=ENTITY
    )
    return with_form(replace(entity, numbered=column.numbered or column.kind == "number"), cells)


def _sparse(cells: Cells) -> Column:
    kept, more = vectors.commonest(matrix := vectors.matrix_of(cells)[0])
    note = f"{len(kept):,} columns by themselves"
    if more:
        note += ", and all through a linear model"
    return Column(cells.name, "sparse", note, learned=more, kept=kept, width=matrix.shape[1])


def _text(cells: Cells) -> Column:
    return Column(cells.name, "text", "free text", learned=True, edition=EDITION)


def _are_years(name: str, values: Array) -> bool:
    first = 1000 if _YEAR_NAME.search(name) else 1980
    return bool(((values >= first) & (values <= 2100) & (values % 1 == 0)).all())


def spell(cells: Cells, speller: Speller, kind: str | None = None) -> Column | None:
    """The column's spelling as a number or date; None if it is neither, and `kind` does not insist."""
    if cells.dated:
        return Column(cells.name, kind or "date", zoned=cells.zoned, edition=EDITION)
    if kind != "date" and (cells.codes is not None or speller.is_plain(cells)):
        return Column(cells.name, "number")
    counts = present(cells)
    if kind != "date":
        parse = partial(parse_number, known_unit=_attached_unit(counts))
        numbers = parsed(counts, parse)
        if numbers:
            numbers |= parsed(
                {t: n for t, n in counts.items() if t not in numbers}, lambda t: parse(unbounded(t))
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


def _attached_unit(counts: dict[str, int]) -> str:
    """The word that is joined to most of the numbers, if it is a unit: 1Story and 4th are labels."""
    some = list(islice(counts, 200))
    words = Counter(map(attached_word, some))
    del words[""]
    for word, count in words.most_common(1):
        if re.search(r"\d.|[04-9]", word) or word == "th" or 2 * count <= len(some):
            break
        if not word.isascii() or count > max(10, 0.9 * len(some)):
            return word
    return ""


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
        category = as_entity(column, cells) if column.role == ENTITY else _category(cells, asked=True)
        return replace(category, name=column.name, note=column.note)
    if column.kind == "vector":
        return _vector(cells, column.width or 0)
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
        words = sum(map(count_words, counts)) / len(counts)
        if words > 4 and levels > max(filled / 2, 4):
            return (
                _text(cells)
                if filled >= _FEWEST_TEXTS
                else Column(cells.name, "ignored", "free text, too little to learn from")
            )
        if levels == filled:
            return _naming(cells.name, IDENTIFIER)
        if levels > 0.9 * filled or MAX_LEVELS < 0.7 * filled < levels < 1000:
            return Column(cells.name, "ignored", "identifier: most values differ", role=ENTITY)
    order = sorted(counts, key=lambda key: (key != "", -counts[key], key))
    notes = [counted(levels, "level")]
    if many := len(order) > MAX_LEVELS:
        notes.append("each with a learned effect")
    if gaps:
        notes.append(f"{gaps} missing")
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
