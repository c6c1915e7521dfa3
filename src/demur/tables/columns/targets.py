"""A target as a `Truth`: from a column of a file, or from the y of a call."""

from collections.abc import Sequence
from dataclasses import replace

import narwhals as nw
import numpy as np
from sklearn.utils.validation import check_array, column_or_1d

from demur._utils import Array, Foreign
from demur.tables.columns.cells import Cells, Table, as_text
from demur.tables.columns.censoring import read_truth, relations_for, with_relations
from demur.tables.columns.column import Column, quote
from demur.tables.columns.infer import measure, spell
from demur.tables.columns.names import find_column
from demur.tables.columns.spelling import Speller
from demur.tables.given import as_array, as_numbers, is_gap
from demur.tables.records import Records
from demur.tables.truth import Truth

Name = str | int


def target_column(frame: Foreign, name: str, decimal: str | None, missing: tuple[float, ...] = ()) -> Column:
    """How a column of true values is spelled."""
    table = Table(frame)
    cells = table.find(name)
    column = _respelled(replace(_spelled(cells, Speller(table, decimal)), missing=missing), decimal)
    values = read_truth(cells, column).value
    good, strays = np.isfinite(values).sum(), np.isinf(values)
    if not good or strays.sum() > good:
        why = f"it has the likes of {quote(cells[int(strays.argmax())])}" if strays.any() else "it is empty"
        raise ValueError(f"Column {cells.name!r} must hold numbers, but {why}. Choose another column.")
    return measure(column, cells, values)


def read_targets(frame: Foreign, columns: Sequence[Column], decimal: str | None = None) -> Truth:
    """A column for each target, with NaN where it is empty or cannot be read."""
    table, truths = Table(frame), []
    names = [find_column(table.names, column.name) for column in columns]
    for name, column in zip(names, columns, strict=True):
        cells = table.find(name)
        if column.low is None:  # it was given in Python, so only this table can show its spelling
            column = replace(_spelled(cells, Speller(table, decimal)), missing=column.missing)
        truth = read_truth(cells, _respelled(column, decimal))
        ends = (np.where(np.isinf(truth.value), np.nan, end) for end in (truth.value, truth.other_end))
        truths.append(with_relations(Truth.between(*ends), relations_for(table, name, names), name))
    return Truth.side_by_side(truths)


def _spelled(cells: Cells, speller: Speller) -> Column:
    column = spell(cells, speller, "number")
    assert column is not None
    return column


def _respelled(column: Column, decimal: str | None) -> Column:
    return replace(column, decimal=decimal, grouped=True) if decimal else column


def as_truth(y: Foreign, X: Foreign = None, gaps: bool = False) -> Truth:
    """The y of a call, (n,) or (n, k). A column of relations in X marks limits too."""
    if isinstance(y, Truth):
        return y
    if is_several(y):
        frame, names = nw.from_native(y, eager_only=True, pass_through=True), list(map(str, target_names(y)))
        is_frame = isinstance(frame, nw.DataFrame)
        given = [series.to_native() for series in frame.iter_columns()] if is_frame else _columns_of(y)
        return Truth.side_by_side(
            [_one(column, X, True, n, names) for column, n in zip(given, names, strict=True)]
        )
    return _one(y, X, gaps, name_of(y), ())


def _columns_of(Y: Foreign) -> list[Foreign]:
    return list((np.array(Y, dtype=object) if isinstance(Y, list | tuple) else np.asanyarray(Y)).T)


def _one(y: Foreign, X: Foreign, gaps: bool, name: str, names: Sequence[str]) -> Truth:
    truth = _from_text(y, gaps) or Truth(check_target(y, gaps=gaps))
    if X is None or (table := Table(X)).rows != len(truth):
        return truth
    return with_relations(truth, relations_for(table, name, names), name)


def _from_text(y: Foreign, gaps: bool) -> Truth | None:
    """None unless some cell is text."""
    if y is None or (given := as_array(y)).dtype.kind not in "OU":
        return None
    if not any(isinstance(cell, str) for cell in given.flat):
        return None
    cells = Cells("y", ["" if is_gap(cell) else as_text(cell) for cell in given.ravel().tolist()])
    truth = read_truth(cells, _spelled(cells, Speller(Table(Records()))))
    if (strays := np.isinf(truth.value)).any():
        raise ValueError(
            f"y must hold numbers, or limits such as '>15', not {quote(cells[int(strays.argmax())])}. "
            "Mend it, or leave that row out."
        )
    check_target(truth.value, gaps=gaps)
    return truth


def check_target(y: Foreign, rows: int | None = None, gaps: bool = False) -> Array:
    """One target as plain numbers."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    finite = "allow-nan" if gaps else True
    y = check_array(
        as_numbers(y), dtype=np.float64, ensure_2d=False, ensure_all_finite=finite, input_name="y"
    )
    y = column_or_1d(y, warn=True)
    if rows is not None and len(y) != rows:
        raise ValueError(f"X has {rows} rows and y has {len(y)}. Give one value of y for each row.")
    return y


def check_targets(Y: Foreign, rows: int) -> Array:
    """Several targets as plain numbers, with NaN for a gap."""
    frame = nw.from_native(Y, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        Y = np.column_stack([check_target(column.to_native(), gaps=True) for column in frame.iter_columns()])
    Y = check_array(as_numbers(Y), dtype=np.float64, ensure_all_finite="allow-nan", input_name="y")
    if len(Y) != rows:
        raise ValueError(f"X has {rows} rows and y has {len(Y)}. Give one row of y for each.")
    return np.asarray(Y)


def is_several(y: Foreign) -> bool:
    """Whether y has several targets. One column is one target."""
    shape = y.shape if hasattr(y, "shape") else np.asarray(y, dtype=object).shape
    return len(shape) == 2 and shape[1] > 1


def name_of(values: Foreign) -> str:
    """What a series is called, or ""."""
    name = getattr(values, "name", None)
    return name if isinstance(name, str) and not hasattr(values, "chunks") else ""


def target_names(y: Foreign) -> tuple[Name, ...]:
    """The names of the columns of several targets, or their numbers."""
    names = getattr(y, "column_names", getattr(y, "columns", None))
    names = tuple(range(np.shape(y)[1]) if names is None else names)
    if len(set(names)) < len(names):
        raise ValueError("Two columns of y have the same name. Rename one.")
    return tuple(name if isinstance(name, str | int) else str(name) for name in names)
