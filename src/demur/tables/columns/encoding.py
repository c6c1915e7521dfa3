"""How a column's cells become part of a matrix, and which of them are unreadable or unfamiliar."""

import math
import re
import warnings
from collections.abc import Callable, Iterator

import numpy as np

from demur._utils import Array, DemurWarning
from demur._utils.options import option
from demur.solvers.rows import sketch
from demur.tables.columns import molecules
from demur.tables.columns.cells import RAGGED, Cells, date_text, label
from demur.tables.columns.column import PERIODS, Column, checksum, kind_of_range, quote
from demur.tables.columns.dates import local_times
from demur.tables.columns.numbers import parse_number
from demur.tables.columns.vectors import among, matrix_of, stacked_vectors
from demur.tables.encoded import BadCells, Fault, Reason

# Why a cell is unreadable or unfamiliar, in words.


def complaint(column: Column, text: str, value: float) -> Reason:
    """The reason to decline a row with this cell, which the column reads as `value`."""
    name, low, high = column.name, column.low, column.high
    if text.startswith(RAGGED):
        return Reason("unreadable", "the row has more cells than the header has names")
    if math.isinf(value):
        return Reason("unreadable", f"{name!r} is {quote(text)}, {_fault(column, text)}", name)
    show = date_text if column.kind == "date" else "{:.10g}".format
    if column.kind == "category" and label(text):
        what = f"{quote(text)}, which training never saw"
    elif math.isnan(value):
        what = "empty, and never was in training"
    elif low is None or high is None:
        what = f"{show(value)}, but was always empty in training"
    elif low == high:
        what = f"{show(value)}, but was always {show(low)} in training"
    else:
        what = f"{show(value)}, far outside the {show(low)} to {show(high)} seen in training"
    verb = "holds" if column.kind == "vector" and not math.isnan(value) else "is"
    return Reason("unfamiliar", f"{name!r} {verb} {what}", name)


def _fault(column: Column, text: str) -> str:
    if column.kind == "vector":
        return f"not {column.width} finite numbers"
    if column.kind == "date":
        return _date_fault(column, text)
    number = parse_number(text, column.unit)
    if number and not column.accepts(number.unit):
        return f"but training was in {column.unit!r}" if column.unit else "but training had no unit"
    if number and number.ambiguous:
        return f"which needs {option('decimal')} to say what its mark means"
    return "not a number"


def _date_fault(column: Column, text: str) -> str:
    if re.fullmatch(r"\s*\d{5}([.,]\d+)?\s*", text):
        # Spreadsheets count from 1900 or from 1904, and the number does not say which.
        return "which looks like a spreadsheet's serial number: format the column as dates"
    if (date := column.date_in(text)) is None:
        return "not a date"
    if date.ambiguous and column.day_first is None:
        return f"which needs {option('day_first', True)} or {option('day_first', False)}"
    if column.zoned:
        return "with no time zone, but training had one: give the zone"
    return "with a time zone, but training had none: give the local time alone"


# How a column's cells become part of a matrix, and which of them are unreadable or unfamiliar.

GAP = -1.2345e30  # the `identity` of an empty cell among numbers
# By the kind of novelty, the fault and the rows that have it.
_Novel = dict[str, tuple[Fault, Array]]


def encode(column: Column, cells: Cells, out: Array) -> list[BadCells]:
    """Fill `out` (features × rows, zeroed), and return the cells that are unreadable or unfamiliar."""
    return _ENCODERS.get(column.kind, _encode_values)(column, cells, out)


def _bad(
    column: Column, unreadable: Array, novel: _Novel, keys: Array, reason: Callable[[int], Reason]
) -> list[BadCells]:
    faults = {"unreadable": (Fault.UNREADABLE, unreadable)} | ({} if math.isinf(column.reach) else novel)
    return [
        BadCells(kind, fault, np.flatnonzero(bad), keys, reason)
        for kind, (fault, bad) in faults.items()
        if bad.any()
    ]


def _encode_levels(column: Column, cells: Cells, out: Array) -> list[BadCells]:
    texts, keys = cells.distinct
    slots = np.array([column.slots.get(label(text), -1) for text in texts], dtype=np.intp)[keys]
    known = np.flatnonzero(slots >= 0)
    if column.indicators:
        out[slots[known], known] = 1.0
    if column.indicators and column.open:
        out[column.indicators, slots < 0] = 1.0
    if len(known) == len(slots):
        return []
    unreadable = np.array([text.startswith(RAGGED) for text in texts])[keys]
    novel = {"level": (Fault.NEW, (slots < 0) & ~unreadable & (not column.open))}
    return _bad(column, unreadable, novel, keys, lambda row: complaint(column, cells[row], math.nan))


def _encode_values(column: Column, cells: Cells, out: Array) -> list[BadCells]:
    values = column.values(cells)
    finite, marks = np.isfinite(values), column.marked(cells)
    clock = out[0] = np.where(finite, values, column.fill)
    if column.zone and column.cycles:
        clock = local_times(column.zone, clock, column.offsets(cells))
    for i, cycle in enumerate(column.cycles):
        angle = 2 * np.pi * (clock / PERIODS[cycle] % 1)
        out[2 * i + 1], out[2 * i + 2] = np.sin(angle), np.cos(angle)
    if column.marks:
        rows = np.flatnonzero(marks >= 0)
        out[1 + 2 * len(column.cycles) + marks[rows], rows] = 1.0
    if column.gaps:
        out[-1] = ~finite & (marks < 0)
    if (inside := (values >= column.limits[0]) & (values <= column.limits[1])).all():
        return []
    return _bad(
        column,
        np.isinf(values),
        _novel(column, finite & ~inside, np.isnan(values) & (marks < 0)),
        values if cells.numbers is not None else cells.distinct[1],
        lambda row: complaint(column, cells[row], float(values[row])),
    )


def _novel(column: Column, outside: Array, gaps: Array) -> _Novel:
    fault = Fault.NEW if column.low == column.high else Fault.FAR
    return {
        kind_of_range(column.low, column.high): (fault, outside),
        "gap": (Fault.NEW, gaps & (not column.gaps)),
    }


def _encode_vectors(column: Column, cells: Cells, out: Array) -> list[BadCells]:
    """All the numbers share one range. Whether the vector as a whole is familiar is left to the gate."""
    matrix = stacked_vectors(cells, column.width or 0)
    finite, (low, high) = np.isfinite(matrix[:, 0]), column.limits
    out[: column.width] = np.where(finite, matrix.T, column.fill)
    if column.gaps:
        out[-1] = ~finite
    worst = np.where(matrix.min(axis=1) < low, matrix.min(axis=1), matrix.max(axis=1))
    novel = _novel(column, finite & ((worst < low) | (worst > high)), np.isnan(worst))
    keys = np.arange(len(cells))
    return _bad(column, np.isinf(worst), novel, keys, lambda row: complaint(column, cells[row], worst[row]))


def _encode_sparse(column: Column, cells: Cells, out: Array) -> list[BadCells]:
    matrix, bad = matrix_of(cells)
    out[: len(column.kept)] = among(np.array(column.kept), matrix).T.toarray()
    reason = Reason("unreadable", f"{column.name!r} is not all finite numbers", column.name)
    return _bad(column, bad, {}, np.zeros(len(bad)), lambda _: reason)


def _describe(column: Column, cells: Cells) -> list[molecules.Described | None]:
    if column.probes:
        column.probes.check()
    return [
        molecules.described(cells[row].strip(), column.edition > 0, column.parents)
        for row in range(len(cells))
    ]


def _encode_molecules(column: Column, cells: Cells, out: Array) -> list[BadCells]:
    """Whether a single molecule is familiar is left to the gate."""
    described = _describe(column, cells)
    for row, molecule in enumerate(described):
        if molecule:
            out[molecule.places, row] = molecule.values
    forms = np.array([one.form if one else "unreadable" for one in described], dtype=str)
    if not column.open and (forms == "salt").any():
        message = f"{column.name!r} has salts, and training had none. Each is read as its parent molecule."
        warnings.warn(message, DemurWarning, stacklevel=6)

    def reason(row: int) -> Reason:
        start = f"{column.name!r} is {quote(cells[row])}"
        if described[row] is None:
            return Reason("unreadable", f"{start}, not a molecule", column.name)
        detail = f"{start}, a salt or mixture with no clear parent, and training had none"
        return Reason("unfamiliar", detail, column.name)

    novel = {"mixture": (Fault.NEW, (forms == "mixture") & (not column.open))}
    return _bad(column, forms == "unreadable", novel, np.arange(len(forms)), reason)


_ENCODERS = {
    "category": _encode_levels,
    "vector": _encode_vectors,
    "sparse": _encode_sparse,
    "molecule": _encode_molecules,
}


def identity(column: Column, cells: Cells) -> Array:
    """Numbers (rows, k) that are equal where the cells mean the same, whatever a fit has learned."""
    if column.kind == "sparse":
        return sketch(matrix_of(cells)[0])
    if column.kind == "vector":
        return np.nan_to_num(stacked_vectors(cells, column.width or 0), nan=GAP)
    if column.kind == "molecule":
        sums = [
            math.fsum(molecule.values * np.cos(molecule.places * 1.0)) if molecule else 0.0
            for molecule in _describe(column, cells)
        ]
        return np.array(sums).reshape(-1, 1)
    values = np.full(len(cells), np.inf) if column.kind in ("category", "ignored") else column.values(cells)
    if (worded := np.isinf(values) | (column.marked(cells) >= 0)).any():
        texts, codes = cells.distinct
        values = np.where(worded, np.array([checksum(label(text)) for text in texts])[codes], values)
    return np.where(np.isnan(values), GAP, values)[:, None]


def plain_features(column: Column, cell: object) -> list[float]:
    """The features of one familiar number, level or gap, as `encode` gives them. Else empty."""
    if column.learned or column.kind not in ("number", "category"):
        return []
    features = [0.0] * len(column.features)
    gap = cell is None or (isinstance(cell, float) and math.isnan(cell))
    if column.kind == "category" and (gap or isinstance(cell, str)):
        if (slot := column.slots.get(label("" if gap else str(cell)))) is None:
            return []
        features[slot] = 1.0
    elif column.kind == "number" and gap and column.gaps:
        features[0], features[-1] = column.fill, 1.0
    elif column.kind == "number" and isinstance(cell, int | float) and not isinstance(cell, bool):
        low, high = column.limits
        if not low <= cell <= high or any(math.isclose(cell, code, rel_tol=1e-6) for code in column.missing):
            return []
        features[0] = float(cell)
    else:
        return []
    return features


def lone_rows(column: Column, cells: Cells) -> Iterator[tuple[str, Array]]:
    """The training rows that would be unfamiliar here had they been left out, by kind of novelty."""
    if math.isinf(column.reach) or column.open or column.kind not in ("number", "date", "category"):
        return
    if column.kind == "category":
        texts, codes = cells.distinct
        numbered: dict[str, int] = {}
        levels = np.array([numbered.setdefault(label(text), len(numbered)) for text in texts])[codes]
        yield "level", np.flatnonzero(np.bincount(levels)[levels] == 1)
        return
    values = column.values(cells)
    if len(gaps := np.flatnonzero(np.isnan(values) & (column.marked(cells) < 0))) == 1:
        yield "gap", gaps
    if len(known := values[np.isfinite(values)]) > 2:
        low, second, last_but_one, high = np.partition(known, [0, 1, -2, -1])[[0, 1, -2, -1]].tolist()
        for end, rest in ((low, (second, high)), (high, (low, last_but_one))):
            below, above = column.widened(*rest)
            if not below <= end <= above:
                yield kind_of_range(*rest), np.flatnonzero(values == end)
