"""What the declining estimators share: reading a table, and the views of a decision."""

from typing import Any

import numpy as np

from demur._utils import Array, Foreign
from demur.estimators.decisions import Decisions, join
from demur.tables.batch import Batch
from demur.tables.columns.cells import Table
from demur.tables.columns.schema import Schema
from demur.tables.columns.vectors import SparseColumn, VectorColumn
from demur.tables.frames import as_rows, count_rows, take
from demur.tables.partitions import is_lazy, lazy_call, lazy_columns, no_rows, require

# Decisions on Dask arrays and frames, made only when they are computed.


class LazyDecisions(Decisions):
    """`Decisions` whose entries are Dask arrays, or Dask series if X was a frame."""

    def compute(self) -> Decisions:
        """All the entries in memory, from one pass."""
        computed = require("dask").compute(self.entries)[0]
        columns = {name: np.asarray(column) for name, column in computed.items()}
        return Decisions.of_columns(columns).indexed_as(computed["accepted"])

    def to_frame(self, backend: str | None = None) -> Foreign:
        """A Dask frame, or with a `backend` a frame in memory."""
        if backend:
            return self.compute().to_frame(backend)
        frames = require("dask.dataframe")
        series = [
            frames.from_dask_array(entry, columns=name) if hasattr(entry, "chunks") else entry
            for name, entry in self.entries.items()
        ]
        return frames.concat(series, axis=1, ignore_unknown_divisions=True)


def _decide(model: Any, X: Foreign) -> list[Array]:
    return list(model.decide(X).entries.values())


def decide_lazily(model: Any, X: Foreign, none: Decisions) -> LazyDecisions:
    """`none` are the model's decisions on no rows, which show their types."""
    types = {name: entry.dtype for name, entry in none.entries.items()}
    columns = lazy_columns(model, _decide, X, types)
    return LazyDecisions.of_columns({name: columns[name] for name in types})


# What the declining estimators share: reading a table, and the views of a decision.

_BATCH = 32_768


class Declining:
    """A regressor that answers some rows and declines the rest. A public class adds scikit-learn."""

    def decide(self, X: Foreign) -> Decisions:
        """Answer or decline each row of X (m, d), each by itself.

        X may also be one row as a dict or a Series, or a list of dicts.
        """
        require_fitted(self)
        X = as_rows(X)
        if is_lazy(X):
            return decide_lazily(self, X, self._lazily(X))
        if (count := count_rows(X)) <= _BATCH:
            return self._decide(X).indexed_as(X)
        parts = [self._decide(take(X, slice(at, at + _BATCH))) for at in range(0, count, _BATCH)]
        return join(parts).indexed_as(X)

    def predict(self, X: Foreign) -> Array:
        """Predict every row, declined or not, so that scikit-learn's tools work."""
        require_fitted(self)
        if is_lazy(X):
            self._lazily(X)
            return lazy_call(self, "predict", X, "prediction")
        return self._predict(as_rows(X))

    def accept(self, X: Foreign) -> Array:
        """Whether each row is answered."""
        return self.decide(X).accepted

    def uncertainty(self, X: Foreign) -> Array:
        """The score by which rows are declined: lower is surer, and an unfamiliar row has inf.

        It is not a standard deviation. For that, use `distribution(X).std`.
        """
        return self.decide(X).uncertainty

    @property
    def n_features_in_(self) -> int:
        first, schema = self.schema_.columns[0], self.schema_
        return (
            first.width
            if isinstance(first, SparseColumn | VectorColumn) and not schema.named
            else len(schema.columns)
        )

    @property
    def feature_names_in_(self) -> Array:
        if not self.schema_.named:
            raise AttributeError("The model was fitted to an array, so it has no feature_names_in_.")
        return np.array([column.name for column in self.schema_.columns], dtype=object)

    @property
    def schema_(self) -> Schema:
        """How the columns were read."""
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "schema_")

    def _decide(self, X: Foreign) -> Decisions:
        raise NotImplementedError

    def _predict(self, X: Foreign) -> Array:
        raise NotImplementedError

    def _lazily(self, X: Foreign) -> Decisions:
        """The decisions on none of the rows. So a missing column is reported now, and not on computing."""
        if (none := self._decide(no_rows(X))).targets:
            raise ValueError(
                "A model of several targets does not decide lazily. "
                "Use X.map_partitions(lambda rows: model.decide(rows).to_frame())."
            )
        return none

    def _read(self, X: Foreign) -> Batch:
        return Batch(X := Table(as_rows(X)), encoded=self.schema_.encode(X, type(self).__name__))


def require_fitted(model: Declining) -> None:
    if not model.__sklearn_is_fitted__():
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(model)
