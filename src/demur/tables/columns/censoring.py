"""Reading a target whose cells may be limits, such as ">15", or have a column of relations beside them."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from demur._utils import Array
from demur.tables.columns.cells import Cells, Sequences, Table, is_missing
from demur.tables.columns.column import quote
from demur.tables.columns.names import fold, listing
from demur.tables.columns.numbers import parse_number
from demur.tables.columns.scalars import NumberColumn
from demur.tables.truth import Truth

# For each relation, the side on which the value lies, and whether the limit itself is ruled out.
_RELATIONS = {
    **dict.fromkeys(("", "=", "==", "~", "≈"), (0, False)),
    **dict.fromkeys((">", ">>"), (1, True)),
    **dict.fromkeys(("<", "<<"), (-1, True)),
    **dict.fromkeys((">=", "=>", "≥"), (1, False)),
    **dict.fromkeys(("<=", "=<", "≤"), (-1, False)),
}
_SIGNED = re.compile(r"([<>=≤≥~≈]+) ?(.+)|(.*\d) ?\+")
_TOO_LOW = re.compile(
    r"< ?[a-z]+|b[dl]l|bdl|b[lq][lq]|bl?lo[dq]|l?lo[dq]|not detected|non-?detect|below [a-z ]+"
)
_TOO_HIGH = re.compile(r"> ?[a-z]+|tntc|a[lq][lq]|uloq|above [a-z ]+")
_EITHER = re.compile(r"n[./]?d\.?")
_UNDETECTED = ("U", "UJ")  # a laboratory's qualifiers, which follow the limit
_WORD_FIRST = re.compile(r"(?P<word>\D+?) ?[(\[]? ?(?P<limit>[<>=≤≥ ]*[-+.,]?\d[^)\]]*)[)\]]?")
_WORD_LAST = re.compile(r"(?P<limit>.*\d.*?) ?[ (\[](?P<word>[<>]?[^\W\d]+)[)\]]?")
_ROLE_WORDS = re.compile(r"relation|qualifier|operator|modifier|prefix|censor\w*|sign|value|result|[\W_]")


def _relation(text: str) -> tuple[int, bool] | None:
    """ChEMBL puts each in quotes, so that a spreadsheet does not take = for a formula."""
    return _RELATIONS.get("" if is_missing(text) else fold(text).strip("'\" "))


def are_relations(cells: Cells) -> bool:
    if cells.numbers is not None or cells.sparse is not None or isinstance(cells, Sequences):
        return False
    texts = cells.distinct[0]
    return (
        len(texts) <= 2 * len(_RELATIONS) and all(map(_relation, texts)) and not all(map(is_missing, texts))
    )


def _stem(name: str) -> str:
    return _ROLE_WORDS.sub("", fold(name))


def qualifies(name: str, others: Sequence[str]) -> str | None:
    """The one of `others` that a column of relations is named after."""
    stem = _stem(name)
    return next((other for other in others if stem and other != name and _stem(other) == stem), None)


def owner_of(relations: Cells, table: Table, targets: Sequence[str] = ()) -> str | None:
    """The column that the relations are named after, or else a feature beside them whose limits they mark."""
    if named := qualifies(relations.name, [*targets, *(table.names if table.named else ())]):
        return named
    places = [i for i, name in enumerate(table.names) if name not in targets]
    at = [table.names[i].strip() for i in places].index(relations.name)
    texts, codes = relations.distinct
    side = np.array([(_relation(text) or (0,))[0] for text in texts])[codes]
    for place in places[max(at - 1, 0) : at] + places[at + 1 : at + 2]:
        cells = table.cells(place)
        values = NumberColumn("").values(cells) if cells.sparse is None else np.full(len(side), np.nan)
        limits = values[np.isfinite(values) & (side != 0)]
        if len(np.unique(limits)) <= len(limits) / 3 and _lean(values, side, 3) > 0.42:
            return table.names[place]
    return None


def _lean(values: Array, side: Array, fewest: int) -> float:
    """From 0.5 if the marked values all lie beyond the others, on their side, to −0.5 if on the other."""
    known = np.isfinite(values)
    exact, marked = np.sort(values[known & (side == 0)]), known & (side != 0)
    if min(len(exact), marked.sum()) < fewest:
        return 0.0
    ranks = sum(np.searchsorted(exact, values[marked], end) for end in ("left", "right")) / 2
    return float(np.mean(side[marked] * (ranks / len(exact) - 0.5)))


def relations_for(table: Table, target: str, targets: Sequence[str] = ()) -> Cells | None:
    """The column that says which of a target's values are limits. The table need not hold the target."""
    if table.matrix is not None or table.sparse is not None:
        return None
    places = [i for i in range(len(table.names)) if table.is_text(i) and _may_be_relations(table, i)]
    names = [*table.names, target, *targets]
    owners = {i: owner_of(table.cells(i), table, [target, *targets]) for i in places}
    relations = [i for i in places if owners[i] == target] or [i for i in places if owners[i] is None]
    if (len(relations) > 1 or len(targets) > 1) and target in table.names:
        at = table.names.index(target)
        beside = [i for i in relations if owners[i] == target or i == at - 1]
        relations = beside or [i for i in relations if i == at + 1 and names[i + 1] not in targets]
    if len(relations) > 1 or (
        relations and len(targets) > 1 and target not in table.names and not owners[relations[0]]
    ):
        raise ValueError(
            f"It is not clear which target {listing([table.names[i] for i in relations])} marks as a limit. "
            f"Name the column after its target, as in '{target} relation'."
        )
    return table.cells(relations[0]) if relations else None


def _may_be_relations(table: Table, position: int) -> bool:
    opening = table.first_cells(position, limit=50)
    return all(_relation(opening[row]) for row in range(len(opening))) and are_relations(
        table.cells(position)
    )


def without_qualifier(column: NumberColumn, cells: Cells) -> NumberColumn:
    """`32 U` means not detected at 32. U is a unit only if every number has it, and they are many."""
    if column.unit not in _UNDETECTED:
        return column
    units = [number.unit for text in cells.distinct[0] if (number := parse_number(text))]
    return column if set(units) == {column.unit} and len(units) > 3 else replace(column, unit="", note="")


def read_truth(cells: Cells, column: NumberColumn) -> Truth:
    """A target's cells: NaN for a gap, and infinite where unreadable.

    A word such as "<LOD" gives no limit, so the least value measured in training stands for it.
    """
    values = column.values(cells)
    if not (strays := np.isinf(values)).any():
        return Truth(values)
    texts, codes = cells.distinct
    measured = values[np.isfinite(values)]
    ends = (column.low, column.high) if column.low is not None or not len(measured) else _ends(measured)
    limits, relations = np.full(len(texts), np.inf), np.zeros((len(texts), 2), dtype=int)
    for code in np.unique(codes[strays]):
        limits[code], relations[code] = _limit(texts[code], column, *ends)
    return _beyond(np.where(strays, limits[codes], values), *relations[codes].T)


def _ends(values: Array) -> tuple[float, float]:
    return float(values.min()), float(values.max())


def _limit(
    text: str, column: NumberColumn, low: float | None, high: float | None
) -> tuple[float, tuple[int, bool]]:
    word = fold(text := _as_signed(text.strip()))
    if _EITHER.fullmatch(word):
        raise ValueError(
            f"{quote(text)} in {column.name!r} may mean not detected, which must count, or not determined. "
            "Write the limit in its place, as in <0.5, or leave the cell empty if it was not measured."
        )
    if _TOO_LOW.fullmatch(word) and low is not None:
        return low, (-1, False)
    if _TOO_HIGH.fullmatch(word) and high is not None:
        return high, (1, False)
    if (signed := _SIGNED.fullmatch(word)) and (relation := _RELATIONS.get(signed[1] or ">=")):
        number = text.strip().lstrip("<>=≤≥~≈＜＞＝ ").rstrip("+ ")
        return float(column.values(Cells(column.name, [number]))[0]), relation
    return np.inf, (0, False)


def _as_signed(text: str) -> str:
    """`<32` for `ND (<32)`, `<LOD (32)` and `32 U`. Other text is returned as it is."""
    for match in filter(None, (_WORD_FIRST.fullmatch(text), _WORD_LAST.fullmatch(text))):
        word, limit = fold(match["word"]), match["limit"]
        low = match["word"] in _UNDETECTED or _TOO_LOW.fullmatch(word) or _EITHER.fullmatch(word)
        if low or _TOO_HIGH.fullmatch(word):
            return limit if limit[0] in "<>=≤≥" else ("<" if low else ">") + limit
    return text


def with_relations(truth: Truth, relations: Cells | None, target: str) -> Truth:
    """The same, with a limit wherever the column of `relations` says so."""
    if relations is None:
        return truth
    texts, codes = relations.distinct
    side, strict = np.array([_relation(text) for text in texts], dtype=int)[codes].T
    side = side * ~truth.censored
    _check_direction(truth.value, side, relations.name, target)
    marked = _beyond(truth.value, side, strict)
    return Truth.between(marked.value, np.where(truth.censored, truth.other_end, marked.other_end))


def _check_direction(values: Array, side: Array, name: str, target: str) -> None:
    """The relation of a concentration is the wrong way round for its negative logarithm."""
    if _lean(values, side, 10) < -0.35 and not qualifies(name, [target]):
        raise ValueError(
            f"{name!r} seems to be the wrong way round for the target: its limits lie at the other end of "
            f"the values. Swap its < and >, or if it is right, rename it '{target or 'TARGET'} relation'."
        )


def _beyond(limit: Array, side: Array, strict: Array) -> Truth:
    censored = (side != 0) & np.isfinite(limit)
    far = np.where(censored, np.copysign(np.inf, side), limit)
    # The next double stands for a limit that is ruled out, so that >15 surely fails "at most 15".
    return Truth.between(np.where(censored & (strict == 1), np.nextafter(limit, far), limit), far)
