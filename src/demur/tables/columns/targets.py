"""What a true value means. A `Target` learns that from the training values, and reads every later one."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import narwhals as nw
import numpy as np

from demur._utils import Array, DemurWarning, Foreign
from demur._utils.options import option
from demur.tables.columns.cells import Cells, Table, as_text
from demur.tables.columns.censoring import read_truth, relations_for, with_relations, without_qualifier
from demur.tables.columns.codes import among_codes, as_typed, certain_codes, likely_codes, shown
from demur.tables.columns.column import quote
from demur.tables.columns.infer import spell
from demur.tables.columns.names import find_column, listing, place_of
from demur.tables.columns.scalars import NumberColumn
from demur.tables.columns.spelling import Speller
from demur.tables.frames import Records, as_array, as_numbers, is_gap
from demur.tables.truth import Truth

Name = str | int
_NO_TABLE = Table(Records())


@dataclass(frozen=True)
class Target:
    """How the values of one target are read. One that has learned nothing takes them as they stand.

    Attributes
    ----------
    column : its name if it has one, its spelling and unit, its codes for a gap, and the range of the measured
        values, whose ends stand for the limit in a word such as "<LOD"
    written : whether the training values were text. If not, later text must show its own spelling
    tick : the seconds in its unit if it is a time, and 0 if it is not
    keeps_codes : whether no other number is ever taken for a code
    """

    column: NumberColumn = field(default_factory=lambda: NumberColumn(""))
    written: bool = False
    tick: float | None = None
    keeps_codes: bool = False

    @classmethod
    def learn(cls, cells: Cells, table: Table, missing: tuple[float, ...], keep_codes: bool) -> "Target":
        """A number that may be a code or may be real is refused, as either guess can make a promise false."""
        target = cls(_spelled(cells, table), cells.numbers is None, cells.tick, keep_codes)
        truth = target.read(cells, table)
        values = truth.measured[~among_codes(truth.measured, missing)]
        codes = () if keep_codes else certain_codes(values)
        for code in (code for code in (() if keep_codes else likely_codes(values)) if code not in codes):
            raise ValueError(
                f"{cells.name or 'y'!r} is {shown(code)} in {among_codes(values, (code,)).sum():,} rows, "
                "which may be a real value or a code for a missing one. If it is a code, give "
                f"{option('missing', [shown(code)])}. If it is real, give {option('keep_codes', True)}."
            )
        target = replace(target, column=replace(target.column, missing=missing + codes))
        column = target.column.measured(cells, (truth := target.without_codes(truth)).value)
        if len(measured := truth.measured[np.isfinite(truth.measured)]):
            column = replace(column, low=float(measured.min()), high=float(measured.max()))
        return replace(target, column=column)

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def codes(self) -> tuple[float, ...]:
        return self.column.missing

    def read(self, cells: Cells, table: Table) -> Truth:
        """NaN for a gap, and infinite where a cell of the `table` is unreadable. A code is still a number."""
        column = replace(self.column, name=cells.name or "y", missing=())
        if conflict := column.conflict(cells):
            raise ValueError(f"{column.name!r} is {conflict}.")
        if not self.written and cells.numbers is None:
            column = replace(_spelled(cells, table), name=column.name, low=column.low, high=column.high)
        column = column.respelled(table)
        if cells.numbers is None:
            return read_truth(cells, column)
        if cells.tick and self.tick == 0:
            raise ValueError(
                f"{column.name!r} holds times, and the training values were plain numbers. "
                "Give numbers in the unit that those had."
            )
        values = as_typed(column.values(cells))
        return Truth(values * (cells.tick / self.tick) if cells.tick and self.tick else values)

    def without_codes(self, truth: Truth, more: tuple[float, ...] = ()) -> Truth:
        """NaN for each of its codes, and for any `more`. A limit such as >999 is never one."""
        if not (codes := self.codes + more):
            return truth
        gaps = among_codes(truth.measured, codes)
        return Truth.between(*(np.where(gaps, np.nan, end) for end in (truth.value, truth.other_end)))


def without_codes(truth: Truth, targets: Sequence[Target]) -> Truth:
    """The same for one target or for several."""
    if truth.value.ndim == 1:
        return targets[0].without_codes(truth)
    return Truth.side_by_side([target.without_codes(truth[:, j]) for j, target in enumerate(targets)])


def _spelled(cells: Cells, table: Table) -> NumberColumn:
    column = spell(cells, Speller(table, table.decimal), "number")
    assert isinstance(column, NumberColumn)
    return without_qualifier(column, cells)


def target_in(frame: Foreign, name: str, missing: tuple[float, ...] = (), keep_codes: bool = True) -> Target:
    """Learn a column of a file."""
    cells = (table := Table(frame)).find(name)
    values = (target := Target.learn(cells, table, missing, keep_codes)).read(cells, table).value
    good, strays = np.isfinite(values).sum(), np.isinf(values)
    if not good or strays.sum() > good:
        why = f"it has the likes of {quote(cells[int(strays.argmax())])}" if strays.any() else "it is empty"
        raise ValueError(f"Column {cells.name!r} must hold numbers, but {why}. Choose another column.")
    return target


def truth_in(frame: Foreign, targets: Sequence[Target], names: Sequence[str]) -> tuple[Truth, list[str]]:
    """A file's columns of these `names`, with NaN for each unreadable cell, and the texts of those."""
    table, truths, strays = Table(frame), [], list[str]()
    names = [find_column(table.names, name) for name in names]
    for name, target in zip(names, targets, strict=True):
        truth = target.read(cells := table.find(name), table)
        unreadable = np.isinf(truth.value)
        strays += [cells[row] for row in np.flatnonzero(unreadable).tolist()]
        ends = (np.where(unreadable, np.nan, end) for end in (truth.value, truth.other_end))
        truths.append(with_relations(Truth.between(*ends), relations_for(table, name, names), name))
    return Truth.side_by_side(truths), strays


def targets_of(
    y: Foreign, names: Sequence[str], missing: tuple[float, ...], keep_codes: bool
) -> tuple[Target, ...]:
    """Learn the y of a call, whose columns have these `names`."""
    return tuple(
        Target.learn(_cells(name, column, gaps=is_several(y)), _NO_TABLE, missing, keep_codes)
        for name, column in zip(names, _columns_of(y), strict=True)
    )


def as_truth(y: Foreign, X: Foreign = None, gaps: bool = False, targets: Sequence[Target] = ()) -> Truth:
    """The y of a call, (n,) or (n, k), in the order of the `targets`. A column of X may mark limits too."""
    if isinstance(y, Truth):
        return y
    columns, several = _columns_of(y), is_several(y)
    names = list(map(str, target_names(y))) if several else [name_of(y)]
    order = target_order([target.name for target in targets], y) if several and targets else range(len(names))
    table, truths = None if X is None else Table.of(X), []
    for place, target in zip(order, targets or [Target()] * len(names), strict=True):
        truth = target.read(cells := _cells(names[place], columns[place], gaps or several), _NO_TABLE)
        if (strays := np.isinf(truth.value)).any():
            unit = f" in {target.column.unit}" if target.column.unit else ""
            raise ValueError(
                f"y must hold numbers{unit}, or limits such as '>15', not "
                f"{quote(cells[int(strays.argmax())])}. Mend it, or leave that row out."
            )
        if cells.numbers is None:
            check_target(truth.value, gaps=gaps or several)
        if table is not None and table.rows == len(truth):
            truth = with_relations(truth, relations_for(table, cells.name, names * several), cells.name)
        truths.append(truth)
    return Truth.side_by_side(truths) if several else truths[0]


def _columns_of(y: Foreign) -> list[Foreign]:
    if isinstance(y, Truth):
        return list(np.atleast_2d(y.value.T))
    if not is_several(y):
        return [y]
    if isinstance(frame := nw.from_native(y, eager_only=True, pass_through=True), nw.DataFrame):
        return [series.to_native() for series in frame.iter_columns()]
    return list((np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asanyarray(y)).T)


def _cells(name: str, y: Foreign, gaps: bool) -> Cells:
    """Text if any cell is, and else numbers. A time is counted in its own unit."""
    given = as_array(y)
    if given.dtype.kind in "OU" and any(isinstance(cell, str) for cell in given.flat):
        return Cells(name, ["" if is_gap(cell) else as_text(cell) for cell in given.ravel().tolist()])
    cells = Cells(name, check_target(y, gaps=gaps))
    if given.dtype.kind in "mM":
        step, count = np.datetime_data(given.dtype)
        cells.tick = np.timedelta64(count, step).astype("m8[ns]") / np.timedelta64(1, "s")  # type: ignore[call-overload]
    return cells


def check_target(y: Foreign, rows: int | None = None, gaps: bool = False) -> Array:
    """One target as plain numbers."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    from sklearn.utils.validation import check_array, column_or_1d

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
    from sklearn.utils.validation import check_array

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


def target_order(names: Sequence[Name], y: Foreign) -> list[int]:
    """The column of y for each of a model's targets."""
    ours, given = (list(map(str, labels)) for labels in (names, target_names(y)))
    named = [labels != list(map(str, range(len(labels)))) for labels in (ours, given)]
    if all(named) or set(ours) == set(given):
        return [place_of(given, name) for name in ours]
    if len(given) != len(ours):
        raise ValueError(
            f"y has {len(given)} columns, and the model has {len(ours)} targets. Give one for each."
        )
    if named[0]:
        message = f"y has no names, so its columns are taken to be {listing(names)}, in that order."
        warnings.warn(message, DemurWarning, stacklevel=4)
    return list(range(len(ours)))
