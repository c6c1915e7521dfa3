"""Rows of a table, with a name for everything that travels with them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from demur._utils import Array, Foreign
from demur.solvers.rows import Rows
from demur.tables.columns.cells import Table
from demur.tables.columns.roles import order_from_text
from demur.tables.columns.targets import Target, as_truth
from demur.tables.encoded import Encoded
from demur.tables.frames import (
    as_array,
    as_labels,
    as_numbers,
    beside,
    is_gap,
    is_pandas,
    stacked,
    take,
)
from demur.tables.truth import Truth


@dataclass(frozen=True)
class Batch:
    """Each entry has one value for each row, or is None.

    Attributes
    ----------
    table : the features, as a `Table` however they were given
    y : the true values; for several targets a column each, with NaN where one was not measured
    group : text; rows that share it are not independent
    time : numbers or dates that order the rows
    position : each row's place in its source
    encoded : the features as a matrix, with each row's faults
    weight : how much each row counts in training
    train_only : which rows must not calibrate
    key : what the user calls each row, if not by its position
    far : as in `Truth`, if some of y are only limits
    imputed : y with a likely value in place of each limit, for training
    """

    table: Foreign
    y: Foreign = None
    group: Array | None = None
    time: Array | None = None
    position: Any = None
    encoded: Any = None
    weight: Array | None = None
    train_only: Array | None = None
    key: Array | None = None
    far: Array | None = None
    imputed: Array | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "table", Table.of(self.table))

    @classmethod
    def labelled(
        cls,
        X: Foreign,
        y: Foreign,
        groups: Foreign = None,
        order: Foreign = None,
        sample_weight: Foreign = None,
        train_only: Foreign = None,
        start: int = 0,
        gaps: bool = False,
        targets: Sequence[Target] = (),
    ) -> "Batch":
        """Check the arguments of a `fit`. `start` is the first row's position, and `gaps` lets y be NaN."""
        table = Table.of(X)
        X, rows, names = table.given, table.rows, ("y", "groups", "order", "sample_weight", "train_only")
        y, groups, order, sample_weight, train_only = (
            beside(X, *given)
            for given in zip(names, (y, groups, order, sample_weight, train_only), strict=True)
        )
        if len(truth := as_truth(y, table, gaps, targets)) != rows:
            raise ValueError(f"X has {rows} rows and y has {len(truth)}. Give one value of y for each row.")
        group = None if groups is None else as_labels(one_each("groups", groups, rows))
        time = None if order is None else _check_order(one_each("order", order, rows))
        weight = None if sample_weight is None else check_weights(sample_weight, rows, some=False)
        mask = None if train_only is None else _check_mask(one_each("train_only", train_only, rows))
        return cls(
            table,
            truth.value,
            group,
            time,
            start + np.arange(rows),
            None,
            weight,
            mask,
            own_index(X),
            truth.far,
        )

    def __len__(self) -> int:
        return int(self.table.rows)

    def __getitem__(self, index: Array | slice) -> "Batch":
        if isinstance(index, np.ndarray) and index.dtype == bool:
            return self if index.all() else self[np.flatnonzero(index)]
        given = {f.name: value for f in fields(self)[1:] if (value := getattr(self, f.name)) is not None}
        return Batch(take(self.table.given, index), **{name: value[index] for name, value in given.items()})

    def __add__(self, other: "Batch") -> "Batch":
        """The rows of both, with no encoding."""
        names = ("group", "time", "position", "weight", "train_only", "key")
        pairs = {name: (getattr(self, name), getattr(other, name)) for name in names}
        joined = {
            name: np.concatenate(pair) for name, pair in pairs.items() if not any(v is None for v in pair)
        }
        truth = Truth.between(np.r_[self.y, other.y], np.r_[self.truth.other_end, other.truth.other_end])
        return Batch(stacked(self.table.given, other.table.given), **joined).with_truth(truth)

    @property
    def X(self) -> Array:
        return self.encoded.matrix

    @property
    def rows(self) -> Rows:
        y = self.y if self.imputed is None else self.imputed
        return Rows(self.X, y, np.ones(len(y)) if self.weight is None else self.weight)

    @property
    def truth(self) -> Truth:
        return Truth(self.y, self.far)

    def with_truth(self, truth: Truth) -> "Batch":
        return replace(self, y=truth.value, far=truth.far)

    @property
    def calibrates(self) -> Array:
        return np.ones(len(self), dtype=bool) if self.train_only is None else ~self.train_only

    def with_encoding(self, encoded: Encoded) -> "Batch":
        return replace(self, encoded=encoded)


def one_each(name: str, values: Foreign, rows: int) -> Array:
    if isinstance(values, str):
        raise ValueError(
            f"{name} must have one value for each row, not be a column's name. Give X[{values!r}]."
        )
    values = as_array(values)
    if values.shape != (rows,):
        raise ValueError(f"{name} must have one value for each of the {rows} rows, not shape {values.shape}.")
    return values


def check_weights(sample_weight: Foreign, rows: int, some: bool = True) -> Array:
    """`some`: the weights must not all be zero."""
    if sample_weight is None:
        return np.ones(rows)
    from sklearn.utils.validation import check_array

    if np.isscalar(sample_weight):
        sample_weight = np.full(rows, sample_weight)
    w = check_array(as_numbers(sample_weight), dtype=np.float64, ensure_2d=False, input_name="sample_weight")
    if w.shape != (rows,):
        raise ValueError(f"sample_weight must have one value for each of {rows} rows, not shape {w.shape}.")
    if w.min() < 0 or (some and w.max() == 0):
        raise ValueError("sample_weight must not be negative, and must not be all zero.")
    return w


def own_index(X: Foreign) -> Array | None:
    """The labels of a pandas frame's rows, unless they are only its row numbers."""
    if not is_pandas(X) or (X.index.dtype.kind == "i" and np.array_equal(X.index, np.arange(len(X)))):
        return None
    return np.asarray(X.index if X.index.dtype.kind in "iu" else X.index.map(str))


def _check_mask(mask: Array) -> Array:
    if not all(value in (True, False) for value in set(mask.tolist())):
        raise ValueError("train_only must be True or False for each row, not a list of row numbers.")
    return mask.astype(bool)


def _check_order(order: Array) -> Array:
    if order.dtype.kind in "US" or (order.dtype == object and any(isinstance(cell, str) for cell in order)):
        return order_from_text(order.astype(str) if order.dtype.kind == "S" else order)
    if any(map(is_gap, order)) if order.dtype == object else (order != order).any():
        raise ValueError("order must hold numbers or dates, with no gaps. Fill them in, or drop those rows.")
    return order
