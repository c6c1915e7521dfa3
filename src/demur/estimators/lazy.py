"""Decisions on Dask arrays and frames, made only when they are computed."""

from typing import Any

import numpy as np

from demur._utils import Array, Foreign
from demur.estimators.decisions import Decisions
from demur.tables.cluster import lazy_columns, require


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
