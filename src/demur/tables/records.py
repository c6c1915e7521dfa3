"""Rows given as dicts, as a service gets them."""

from collections.abc import Iterable, Mapping, Sized

import numpy as np
from scipy import sparse

from demur._utils import Foreign
from demur.tables.arrow import as_table
from demur.tables.columns.names import one_spelling
from demur.tables.given import as_frame, beside, is_pandas

_FEW = 16
_SPLIT = {"index", "columns", "data", "index_names", "column_names"}


class Records(list[Mapping[Foreign, Foreign]]):
    """A table as a list of rows. A name that a row lacks is a gap there, unless it has it in another case."""

    def __init__(self, rows: Iterable[Mapping[Foreign, Foreign]] = ()) -> None:
        super().__init__(rows)
        if len(self) > 1 and any(
            name != usual for name, usual in one_spelling(self).items() if isinstance(name, str)
        ):
            usual = one_spelling(self)
            self[:] = [{usual[name]: cell for name, cell in row.items()} for row in self]

    @property
    def labels(self) -> list[Foreign]:
        return list(self[0] if len(self) == 1 else dict.fromkeys(label for row in self for label in row))

    def column(self, label: object) -> list[Foreign]:
        """A cell that is neither one value nor a vector becomes text, so that its row alone is unreadable."""
        cells = [row.get(label) for row in self]
        return [str(cell) if isinstance(cell, dict | set | complex) else cell for cell in cells]


def few_rows(X: Foreign) -> Records | None:
    """X as `Records`, if it is a few of those or one row of a pandas frame."""
    if isinstance(X, Records):
        return X if len(X) <= _FEW else None
    if not (is_pandas(X) and X.ndim == 2 and len(X) == 1 and X.columns.is_unique):
        return None
    return Records([dict(zip(X.columns.tolist(), X.to_numpy(object)[0].tolist(), strict=True))])


def as_rows(X: Foreign) -> Foreign:
    """One row or many, in a form that `Table` takes. Dicts and a pandas Series become `Records`."""
    if isinstance(X, np.ndarray | Records):
        return X
    if sparse.issparse(X):
        return X if X.ndim == 2 else X.tocoo().reshape(1, -1).tocsr()
    if isinstance(X, np.void) and X.dtype.names:
        return np.array([X])
    if is_pandas(X) and X.ndim == 1 and not hasattr(X, "dask"):
        return Records([dict(X.items())])
    if isinstance(X, list | tuple) and X and all(map(_is_named_row, X)):
        return Records(dict(row.items()) if is_pandas(row) else row._asdict() for row in X)
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        if not all(isinstance(row, Mapping) for row in X):
            raise ValueError("Some rows are dicts and some are not. Give each as a dict of its columns.")
        return Records(X)
    return _from_dict(X) if isinstance(X, Mapping) else as_table(X)


def _is_named_row(row: Foreign) -> bool:
    """As `iterrows` and `itertuples` give. The second renames a column whose name is no identifier."""
    if is_pandas(row):
        return row.ndim == 1 and all(isinstance(label, str) for label in row.index)
    return not any(name.startswith("_") for name in getattr(row, "_fields", ["_"]))


def as_training_table(X: Foreign) -> Foreign:
    """The X of a fit, with dicts as a frame."""
    first = X[0] if isinstance(X, list | tuple) and X else None
    if not (isinstance(X, Mapping) or isinstance(first, Mapping) or _is_named_row(first)):
        return as_table(X)
    rows = as_rows(X)
    return (
        as_frame({name: rows.column(name) for name in rows.labels}, None)
        if isinstance(rows, Records)
        else rows
    )


def _from_dict(X: Mapping[Foreign, Foreign]) -> Records:
    """One row, or a table in any of the shapes that a frame's `to_dict` gives."""
    if {"columns", "data"} <= set(X) <= _SPLIT and isinstance(X["data"], list):
        return Records(dict(zip(X["columns"], row, strict=True)) for row in X["data"])
    parts = list(X.values())
    if parts and all(map(is_pandas, parts)):
        parts = [beside(parts[0], repr(name), part, repr(next(iter(X)))) for name, part in X.items()]
    elif parts and all(isinstance(part, Mapping) for part in parts):
        inner = list(dict.fromkeys(label for part in parts for label in part))
        if not any(isinstance(name, str) for name in X) and all(isinstance(name, str) for name in inner):
            return Records(parts)  # its keys are the rows' labels
        return Records({name: part.get(row) for name, part in X.items()} for row in inner)
    if not parts or not all(isinstance(p, Sized) and not isinstance(p, str | bytes | Mapping) for p in parts):
        return Records([X])
    if len(set(map(len, parts))) > 1:
        raise ValueError("The columns of X differ in length. Give each a value for every row.")
    parts = [part.to_pylist() if hasattr(part, "to_pylist") else part for part in parts]
    return Records(dict(zip(X, row, strict=True)) for row in zip(*parts, strict=True))
