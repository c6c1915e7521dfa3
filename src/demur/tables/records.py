"""Rows given as dicts, as a service gets them."""

from collections.abc import Mapping
from typing import Any

import numpy as np


class Records(list[Mapping[Any, Any]]):
    """A table as a list of rows. A name that a row lacks is a gap there."""

    @property
    def labels(self) -> list[Any]:
        return list(self[0] if len(self) == 1 else dict.fromkeys(label for row in self for label in row))

    def column(self, label: Any) -> list[Any]:
        """A cell that is no single value becomes text, so that its row alone is unreadable."""
        cells = [row.get(label) for row in self]
        return [str(cell) if isinstance(cell, _NESTED) else cell for cell in cells]


_NESTED = (dict, list, set, tuple, complex, np.ndarray)


def lone_row(X: Any) -> Records | None:
    """X as `Records`, if it is one row of those or of a pandas frame."""
    if isinstance(X, Records):
        return X if len(X) == 1 else None
    if not (hasattr(X, "iloc") and X.ndim == 2 and len(X) == 1 and X.columns.is_unique):
        return None
    return Records([dict(zip(X.columns.tolist(), X.to_numpy(object)[0].tolist(), strict=True))])


def as_rows(X: Any) -> Any:
    """`Records` for a dict, a list of dicts or a pandas Series. Any other table is returned as it is."""
    if hasattr(X, "iloc") and X.ndim == 1 and not hasattr(X, "dask"):
        return Records([dict(X.items())])
    if isinstance(X, list | tuple) and X and not isinstance(X, Records) and isinstance(X[0], Mapping):
        if not all(isinstance(row, Mapping) for row in X):
            raise ValueError("Some rows are dicts and some are not. Give each as a dict of its columns.")
        return Records(X)
    if not isinstance(X, Mapping) or hasattr(X, "tocsr"):
        return X
    if not (
        X
        and all(
            hasattr(cells, "__len__") and not isinstance(cells, str | bytes | Mapping) for cells in X.values()
        )
    ):
        return Records([X])
    if len(set(map(len, X.values()))) > 1:
        raise ValueError("The columns of X differ in length. Give each a value for every row.")
    return Records(dict(zip(X, row, strict=True)) for row in zip(*X.values(), strict=True))
