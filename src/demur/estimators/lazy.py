"""Decisions on Dask arrays and frames, made only when they are computed."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from demur._base import Array
from demur.data.cluster import lazy_columns, require
from demur.estimators.decisions import Decisions


@dataclass(frozen=True)
class LazyDecisions(Decisions):
    """`Decisions` whose entries are Dask arrays, or Dask series if X was a frame."""

    def compute(self) -> Decisions:
        """All six entries in memory, from one pass."""
        return Decisions(*map(np.asarray, require("dask").compute(*_entries(self))))

    def to_frame(self, backend: Any = None) -> Any:
        """A Dask frame, or with a `backend` a frame in memory."""
        if backend:
            return self.compute().to_frame(backend)
        frames = require("dask.dataframe")
        series = [
            frames.from_dask_array(entry, columns=name) if hasattr(entry, "chunks") else entry
            for name, entry in zip(_TYPES, _entries(self), strict=True)
        ]
        return frames.concat(series, axis=1, ignore_unknown_divisions=True)


_TYPES = {field.name: float for field in fields(Decisions)} | {"accepted": bool, "reason": object}


def _entries(decisions: Decisions) -> list[Any]:
    return [getattr(decisions, name) for name in _TYPES]


def _decide(model: Any, X: Any) -> list[Array]:
    return _entries(model.decide(X))


def decide_lazily(model: Any, X: Any) -> LazyDecisions:
    columns = lazy_columns(model, _decide, X, _TYPES)
    return LazyDecisions(*(columns[name] for name in _TYPES))
