"""Rows of a table, with a name for everything that travels with them."""

from dataclasses import dataclass, fields, replace
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.utils.validation import check_array, column_or_1d

from demur._base import Array
from demur.data.arrow import solid
from demur.data.encoded import Encoded
from demur.data.given import as_array, as_numbers, beside, is_gap
from demur.data.rows import Rows


@dataclass(frozen=True)
class Batch:
    """Each entry has one value for each row, or is None.

    Attributes
    ----------
    table : the features as they were given, which is how a user's own estimator sees them
    y : the true values
    group : text; rows that share it are not independent
    time : numbers or dates that order the rows
    position : each row's place in its source
    encoded : the features as a matrix, with each row's faults
    """

    table: Any
    y: Any = None
    group: Array | None = None
    time: Array | None = None
    position: Any = None
    encoded: Any = None

    @classmethod
    def labelled(cls, X: Any, y: Any, groups: Any = None, order: Any = None, start: int = 0) -> "Batch":
        """Check the arguments of a `fit`. `start` is the position of the first row."""
        y, groups, order = beside(X, "y", y), beside(X, "groups", groups), beside(X, "order", order)
        y = check_target(y, count_rows(X))
        group = None if groups is None else one_each("groups", groups, len(y)).astype(str)
        time = None if order is None else _check_order(one_each("order", order, len(y)))
        return cls(X, y, group, time, start + np.arange(len(y)))

    def __len__(self) -> int:
        return count_rows(self.table)

    def __getitem__(self, index: Array | slice) -> "Batch":
        if isinstance(index, np.ndarray) and index.dtype == bool:
            return self if index.all() else self[np.flatnonzero(index)]
        given = {f.name: value for f in fields(self)[1:] if (value := getattr(self, f.name)) is not None}
        return Batch(take(self.table, index), **{name: value[index] for name, value in given.items()})

    @property
    def X(self) -> Array:
        return self.encoded.matrix

    @property
    def rows(self) -> Rows:
        return Rows(self.X, self.y, np.ones(len(self.y)))

    def with_encoding(self, encoded: Encoded) -> "Batch":
        return replace(self, encoded=encoded)


def count_rows(X: Any) -> int:
    return (
        X.shape[0] if len(getattr(X, "shape", ())) else len(X if hasattr(X, "__len__") else np.atleast_1d(X))
    )


def take(X: Any, index: Any) -> Any:
    """Some rows of an array or frame, still of the type given."""
    frame = X if isinstance(X, np.ndarray) else nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return nw.from_native(solid(X))[index].to_native()
    if isinstance(X, list | tuple):  # as an array, rows of numbers and text would become all text
        return [X[row] for row in np.arange(len(X))[index]]
    return np.asanyarray(X)[index]


def one_each(name: str, values: Any, rows: int) -> Array:
    values = as_array(values)
    if values.shape != (rows,):
        raise ValueError(f"{name} must have one value for each of the {rows} rows, not shape {values.shape}.")
    return values


def check_target(y: Any, rows: int | None = None) -> Array:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = column_or_1d(check_array(as_numbers(y), dtype=np.float64, ensure_2d=False, input_name="y"), warn=True)
    if rows is not None and len(y) != rows:
        raise ValueError(f"X has {rows} rows and y has {len(y)}. Give one value of y for each row.")
    return y


def _check_order(order: Array) -> Array:
    text = order.dtype.kind in "US" or (
        order.dtype == object and any(isinstance(v, str) or is_gap(v) for v in order)
    )
    if text or (order != order).any():
        raise ValueError("order must hold numbers or dates, with no gaps. Parse text into dates first.")
    return order
