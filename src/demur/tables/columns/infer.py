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
from demur.tables.columns import molecules
from demur.tables.columns.cells import Cells, is_missing, is_molecule
from demur.tables.columns.censoring import are_relations, owner_of
from demur.tables.columns.codes import certain_codes, likely_codes, shown
from demur.tables.columns.column import (
    COUNTER,
    ENTITY,
    IDENTIFIER,
    MAX_LEVELS,
    RELATION,
    UNREAD,
    CategoryColumn,
    Column,
    IgnoredColumn,
    count_levels,
    quote,
)
from demur.tables.columns.dates import find_zone, parse_date
from demur.tables.columns.effects import TextColumn, count_words
from demur.tables.columns.forms import with_form
from demur.tables.columns.formulas import FormulaColumn, are_formulas
from demur.tables.columns.molecules import MoleculeColumn
from demur.tables.columns.numbers import attached_word, conversion, parse_number, unbounded
from demur.tables.columns.scalars import DateColumn, NumberColumn, ScalarColumn
from demur.tables.columns.spelling import Speller, parsed, present
from demur.tables.columns.vectors import COLUMN, SparseColumn, VectorColumn, common_length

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
_SERIAL = re.compile(r"(?=.*\d)[^\W_]*(?:[-_ #/]\d+)?(?:\.[a-z]{3,4})?|[\da-fA-F-]{16,}")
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
        return VectorColumn.learn(cells, length)
    if are_relations(cells) and not owner_of(cells, speller.table):
        return IgnoredColumn(cells.name, "says which true values are limits", role=RELATION)
    if kind is None and is_internal(cells.name):
        return IgnoredColumn(cells.name, "a program's own column")
    if kind is None and unnamed and 0 < 10 * sum(present(cells).values()) < len(cells):
        return IgnoredColumn(cells.name, "no name, and few values")
    if kind is None and are_separators(cells):
        return IgnoredColumn(cells.name, "only stray separators")
    if kind == "ignored":
        return IgnoredColumn(cells.name, "left out as asked")
    if cells.sparse is not None or cells.name == COLUMN:
        return SparseColumn.learn(cells)
    if kind == "text":
        return _text(cells)
    if kind == "molecule" or (kind is None and _are_molecules(cells)):
        if kind or molecules.available():
            return MoleculeColumn.learn(cells)
        return IgnoredColumn(cells.name, f"SMILES, which need RDKit. {extras.install('chem')}", role=UNREAD)
    if kind is None and are_formulas(cells):
        return FormulaColumn.learn(cells)
    column = None if kind == "category" or (cells.levels and not kind) else spell(cells, speller, kind)
    if kind is None and named and column:
        column = _as_named(column, cells, speller)
    if column is None:
        return _category(cells) if kind is None else CategoryColumn.learn(cells)
    values = column.values(cells)
    if isinstance(column, DateColumn) and column.zoned:
        column = replace(column, zone=find_zone(values, column.offsets(cells), cells.zone))
    if isinstance(column, NumberColumn):
        if not kind and named and is_named_as_id(cells.name) and _are_recurring_ids(values):
            return CategoryColumn.learn(cells)
        if (column := _with_codes(column, values, context)).missing:
            values = column.values(cells)
    known = values[np.isfinite(values)]
    if kind and not known.size and np.isinf(values).any():
        example = quote(cells[int(np.isinf(values).argmax())])
        raise ValueError(
            f"Column {cells.name!r} has no {kind}s, only the likes of {example}. "
            f"Drop {option('kinds', kind)}."
        )
    if (column := column.with_marks(cells, values)).marks:
        if kind is None and _are_labels(column, cells, known):
            return _category(cells)
        values = column.values(cells)
    if kind is None and named:
        if not known.size:
            return IgnoredColumn(cells.name, "no values")
        if isinstance(column, NumberColumn) and (role := identifier(cells.name, known, unnamed)):
            return _naming(cells.name, role)
        if isinstance(column, NumberColumn) and known[0] in (0, 1) and counts_rows(known):
            column = replace(column, note=f"perhaps a row counter (if so, {option('kinds', 'ignored')})")
        if (
            isinstance(column, NumberColumn)
            and _DATE_NAME.search(cells.name)
            and (abs(known - 40_000) < 20_000).all()
        ):
            column = replace(column, note="perhaps serial dates; to use them as dates, format them so")
        if isinstance(column, NumberColumn) and _are_years(cells.name, known):
            column = replace(column, years=True)
    return column.measured(cells, values)


def _naming(name: str, role: str) -> Column:
    why = "it counts the rows" if role == COUNTER else "every value differs"
    return IgnoredColumn(name, f"identifier: {why}", role=role)


def _as_named(column: ScalarColumn, cells: Cells, speller: Speller) -> ScalarColumn | None:
    """Numbers such as 20240131 are dates if all can be. But a lot's number may start with its date."""
    if cells.dated:
        return column
    if is_named_as_id(cells.name):
        usual = not isinstance(column, DateColumn) or any(
            parse_date(text, unusual=False) for text in present(cells)
        )
        return column if usual else None
    # Most columns are ruled out by their first cell.
    filled = filterfalse(is_missing, map(cells.__getitem__, range(len(cells))))
    if isinstance(column, DateColumn) or not _is_compact_date(next(filled, "")):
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


def _with_codes(column: NumberColumn, values: Array, context: Context) -> NumberColumn:
    found = set[float]() if context.keep_codes else {*certain_codes(values)}
    found |= context.proven and context.proven & {*likely_codes(values)}
    codes = tuple(sorted(found - {*context.missing}))
    notes = [column.note, *(f"{shown(code)} read as a gap" for code in codes)]
    return replace(column, missing=context.missing + codes, note="; ".join(filter(None, notes)))


def _are_recurring_ids(values: Array) -> bool:
    known = values[np.isfinite(values)]
    return len(known) >= 20 and not (known % 1).any() and len(np.unique(known)) < len(known)


def as_entity(column: Column, cells: Cells) -> Column:
    """A category, or a column of whole numbers, as names."""
    numbered = column.numbered if isinstance(column, CategoryColumn) else isinstance(column, NumberColumn)
    return with_form(replace(CategoryColumn.learn(cells).as_entity(numbered), name=column.name), cells)


def may_hold_signal(column: Column, cells: Cells) -> bool:
    """Whether a column of text that was left out unasked has more in it than a serial number or a hash."""
    if column.kind != "ignored" or column.role not in (IDENTIFIER, ENTITY, UNREAD):
        return False
    if cells.plain is not None or is_named_as_id(column.name) or _COUNTER_NAME.fullmatch(column.name):
        return False
    some = list(islice(present(cells), 200))
    return 2 * sum(not _SERIAL.fullmatch(text.strip()) for text in some) > len(some)


def _text(cells: Cells) -> Column:
    return TextColumn(cells.name, "free text", learned=True)


def _are_years(name: str, values: Array) -> bool:
    first = 1000 if _YEAR_NAME.search(name) else 1980
    return bool(((values >= first) & (values <= 2100) & (values % 1 == 0)).all())


def spell(cells: Cells, speller: Speller, kind: str | None = None) -> ScalarColumn | None:
    """The column's spelling as a number or date; None if it is neither, and `kind` does not insist."""
    if cells.dated and kind != "number":
        return DateColumn(cells.name, zoned=cells.zoned)
    if kind != "date" and (cells.dated or cells.codes is not None or speller.is_plain(cells)):
        return NumberColumn(cells.name)
    if kind != "date" and cells.plain is not None and not re.search(r"\.|(?<![^|])0\d", cells.joined):
        return speller.number(cells.name, {}, {})  # whole numbers, of which none is padded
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
        usual = max(units, key=units.__getitem__, default="")
        alike = {text: n for text, n in numbers.items() if not n.unit or conversion(n.unit, usual) > 0}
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


def _are_labels(column: ScalarColumn, cells: Cells, known: Array) -> bool:
    """Whether the column is a few whole numbers and codes like them, as in 1, 2, 2A, 3."""
    codes = [m for m in column.marks if re.search(r"\d", m) and unbounded(m) == m and not parse_number(m)]
    few = len(cells.distinct[0]) <= min(MAX_LEVELS, len(cells) / 2) if codes else False
    return isinstance(column, NumberColumn) and few and not (known % 1).any()


def _category(cells: Cells) -> Column:
    """What to make of words that were given no kind: levels, free text or an identifier."""
    counts = count_levels(cells)[0]
    filled, levels = counts.total() - counts[""], len(counts) - bool(counts[""])
    if filled >= 5:
        if sum(map(count_words, counts)) / len(counts) > 4 and levels > max(filled / 2, 4):
            too_little = IgnoredColumn(cells.name, "free text, too little to learn from", role=UNREAD)
            return _text(cells) if filled >= _FEWEST_TEXTS else too_little
        if levels == filled:
            return _naming(cells.name, IDENTIFIER)
        if levels > 0.9 * filled or MAX_LEVELS < 0.7 * filled < levels < 1000:
            return IgnoredColumn(cells.name, "identifier: most values differ", role=ENTITY)
    column = CategoryColumn.learn(cells)
    if cells.levels or 2 * sum(n for key, n in counts.items() if parse_number(key)) <= filled:
        return column
    return replace(
        column, note=f"{column.note}; many look like numbers ({option('kinds', 'number')} reads them so)"
    )
