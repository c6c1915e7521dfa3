"""The checks of a regressor's input, for Dask collections: names at once, values on the workers."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from demur._utils import Foreign
from demur.solvers.rows import Rows
from demur.tables.cluster import Cluster, Partitions, no_rows
from demur.tables.given import as_numbers, in_fitted_order


def check_columns(model: BaseEstimator, X: Foreign, reset: bool = False) -> None:
    """Record the number and names of X's columns, or compare them with the record. No row is read."""
    if not reset:
        check_is_fitted(model)
    validate_data(
        model, no_rows(X) if reset else in_fitted_order(model, no_rows(X)), reset=reset, skip_check_array=True
    )


def lazy_rows(model: BaseEstimator, X: Foreign, y: Foreign, sample_weight: Foreign, reset: bool) -> Cluster:
    if get_tags(model).input_tags.pairwise:
        raise ValueError("kernel='precomputed' needs its matrix in memory. Pass X.compute().")
    check_columns(model, X, reset)
    if not reset and hasattr(X, "columns"):
        X = X[list(in_fitted_order(model, no_rows(X)).columns)]
    table = Partitions.of(X, y, sample_weight)
    rows = Cluster.converted(table, _rows, recount=sample_weight is not None)
    if not len(rows):
        raise ValueError("sample_weight must not be all zero.")
    return rows


def _rows(piece: tuple[Any, Any, Any], start: int) -> Rows:
    X, y = check_X_y(*map(as_numbers, piece[:2]), dtype=np.float64, order="C", y_numeric=True)
    w = 1.0 if piece[2] is None else as_numbers(piece[2])
    w = check_array(np.full(len(y), w) if np.isscalar(w) else w, dtype=np.float64, ensure_2d=False)
    if w.shape != y.shape or w.min() < 0:
        raise ValueError("sample_weight must have one value for each row, and none may be negative.")
    rows = Rows(X, np.asarray(y, dtype=float), w)
    return rows if w.all() else rows[w > 0]
