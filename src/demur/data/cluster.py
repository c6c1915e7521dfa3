"""Rows that live in a Dask collection: sampled, reduced and mapped where they are.

Every task is a pure function of its partition, and sums are taken in a fixed order. So a result does not
depend on scheduling, and what a lost worker held is simply computed again.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial, reduce
from importlib import import_module
from operator import add
from typing import Any

import numpy as np

from demur._base import Array
from demur._base.resources import on_one_core
from demur.data.rows import Rows

_FAN_IN = 4  # summaries that one task holds at once


def require(module: str) -> Any:
    """Import a part of Dask."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"This needs {module}. Install it with: pip install 'demur[dask]'") from error


def is_lazy(X: Any) -> bool:
    """Whether X is a Dask array or frame. Asking does not import Dask."""
    return "dask" in sys.modules and hasattr(X, "__dask_graph__") and hasattr(X, "to_delayed")


def no_rows(X: Any) -> Any:
    """An empty array or frame with the columns of a lazy X, which can be checked without reading it."""
    if X.ndim != 2:
        raise ValueError(f"X must have rows and columns, not {X.ndim} dimension(s). Reshape it.")
    return np.zeros((0, X.shape[1]), X.dtype) if hasattr(X, "chunks") else X._meta


@dataclass(frozen=True)
class Subtotal:
    """The summary of some rows, or None if there were none."""

    value: Any = None

    def __add__(self, other: "Subtotal") -> "Subtotal":
        if self.value is None or other.value is None:
            return other if self.value is None else self
        return Subtotal(self.value + other.value)

    @classmethod
    def of(cls, summarise: Callable[[Rows], Any], width: int, rows: Rows) -> "Subtotal":
        return cls(rows.reduce(summarise, width) if len(rows) else None)


@dataclass(frozen=True)
class Partitions:
    """Delayed pieces of a table, in order, and the number of rows in each."""

    parts: Sequence[Any]
    sizes: Array

    @classmethod
    def of(cls, X: Any, *columns: Any) -> "Partitions":
        """Cut each column (lazy, in memory, or None) where X is cut. A piece is a tuple (X, *columns)."""
        dask = require("dask")
        pieces = [_pieces(X), *(_pieces(column) if is_lazy(column) else [] for column in columns)]
        lengths = iter(_compute([dask.delayed(len)(part) for parts in pieces for part in parts]))
        counts = [[next(lengths) for _ in parts] for parts in pieces]
        sizes = np.array(counts[0], dtype=np.int64)
        if not sizes.sum():
            raise ValueError("X has no rows. Give it some.")
        cut = [_recut(*given, sizes) for given in zip(columns, pieces[1:], counts[1:], strict=True)]
        return cls([dask.delayed(_together)(*row) for row in zip(pieces[0], *cut, strict=True)], sizes)

    def __len__(self) -> int:
        return int(self.sizes.sum())

    def map(self, work: Callable[[Any], Any]) -> list[Any]:
        """Delayed `work` on each piece that has rows. A worker is sent `work` once."""
        delayed = require("dask").delayed
        shared = delayed(_identity)(delayed(work, traverse=False))
        return [delayed(on_one_core)(shared, p) for p, n in zip(self.parts, self.sizes, strict=True) if n]

    def positions(self, size: int, seed: int) -> Array:
        """The very rows that `Rows.sample` draws, however the table is cut."""
        rng, total = np.random.default_rng(seed), len(self)
        return np.arange(total) if total <= size else np.sort(rng.choice(total, size, replace=False))

    def draw(self, size: int, seed: int, pick: Callable[[Any, Array], Any]) -> Sequence[Any]:
        """`pick(piece, index)` for each piece that holds some of `positions`."""
        dask, index, ends = require("dask"), self.positions(size, seed), np.cumsum(self.sizes)
        shares = np.split(index, np.searchsorted(index, ends[:-1]))
        located = zip(self.parts, shares, ends - self.sizes, strict=True)
        return _compute([dask.delayed(pick)(p, some - start) for p, some, start in located if len(some)])


class Cluster(Partitions):
    """A `Stream` whose pieces are `Rows`."""

    @classmethod
    def converted(cls, table: Partitions, to_rows: Callable[[Any], Rows], recount: bool = False) -> "Cluster":
        """Turn each piece into `Rows`. `recount` if that may drop some, and their number matters."""
        dask, parts = require("dask"), table.map(to_rows)
        sizes = _compute(list(map(dask.delayed(len), parts))) if recount else table.sizes[table.sizes > 0]
        return cls(parts, np.array(sizes))

    def sample(self, size: int, seed: int) -> Rows:
        drawn = self.draw(size, seed, Rows.__getitem__)
        return Rows(*(np.concatenate([getattr(rows, name) for rows in drawn]) for name in "Xyw"))

    def reduce(self, summarise: Callable[[Rows], Any], width: int) -> Any:
        merge = require("dask").delayed(_merge)
        level = self.map(partial(Subtotal.of, summarise, width))
        while len(level) > 1:
            level = [merge(*level[start : start + _FAN_IN]) for start in range(0, len(level), _FAN_IN)]
        return _compute(level)[0].value


def _compute(tasks: list[Any]) -> Any:
    # Each delayed call is a layer, and Dask takes time quadratic in the layers. So they are made one.
    root = require("dask").delayed(_together)(*tasks)
    return require("dask.delayed").Delayed(root.key, require("dask.utils").ensure_dict(root.dask)).compute()


def _pieces(X: Any) -> list[Any]:
    if X.ndim == 2 and hasattr(X, "chunks") and X.numblocks[1] > 1:
        X = X.rechunk({1: -1})
    # Optimised apart, X and y would each run their own shuffle, and their rows would no longer pair up.
    parts = X.to_delayed(optimize_graph=False)
    return parts if isinstance(parts, list) else list(parts.ravel())


def _recut(column: Any, parts: list[Any], counts: list[int], sizes: Array) -> list[Any]:
    if column is None or np.isscalar(column):
        return [column] * len(sizes)
    delayed, ends = require("dask").delayed, np.cumsum(sizes)
    if (length := sum(counts) if parts else len(column)) != ends[-1]:
        raise ValueError(f"X has {ends[-1]:,} rows, but a column given with it has {length:,}. Match them.")
    if not parts:
        return np.split(np.asarray(column), ends[:-1])
    if np.array_equal(counts, sizes):
        return parts
    edges, cut = np.cumsum([0, *counts]), []
    for start, stop in zip(ends - sizes, ends, strict=True):
        first, last = np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop)
        cut.append(delayed(_span)(start - edges[first], stop - edges[first], *parts[first:last]))
    return cut


def _span(start: int, stop: int, *pieces: Any) -> Array:
    return np.concatenate(pieces)[start:stop] if pieces else np.zeros(0)


def _together(*pieces: Any) -> tuple[Any, ...]:
    return pieces


def _identity(value: Any) -> Any:
    return value


def _merge(*subtotals: Subtotal) -> Subtotal:
    return reduce(add, subtotals)


def lazy_columns(model: Any, ask: Callable[[Any, Any], Any], X: Any, types: Mapping[str, Any]) -> Any:
    """Lazily run `ask(model, piece)`, which gives one array for each of `types`, on each piece of X.

    The result is a Dask frame with X's index, or a Dask array of records. Either is indexed by name.
    """
    # The copy keeps the answer from changing if the model is fitted again before it is computed.
    shared = require("dask").delayed(copy(model), traverse=False)
    empty = np.zeros(0, list(types.items()))
    if not hasattr(X, "chunks"):
        work = partial(_frame, ask, empty.dtype)
        return X.map_partitions(work, shared, meta=work(X._meta, None))
    X = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X
    return X.map_blocks(partial(_records, ask, empty.dtype), shared, drop_axis=1, meta=empty)


def lazy_call(model: Any, method: str, X: Any, name: str, dtype: Any = float, **options: Any) -> Any:
    """The lazy result of a method that gives one value a row: a Dask array, or a series for a frame."""
    return lazy_columns(model, partial(_call, method, options), X, {name: dtype})[name]


def _call(method: str, options: Mapping[str, Any], model: Any, X: Any) -> list[Array]:
    return [getattr(model, method)(X, **options)]


def _records(ask: Callable[[Any, Any], Any], dtype: np.dtype, X: Any, model: Any) -> Array:
    records = np.zeros(len(X), dtype)
    if len(X):
        for name, values in zip(dtype.names or (), on_one_core(ask, model, X), strict=True):
            records[name] = values
    return records


def _frame(ask: Callable[[Any, Any], Any], dtype: np.dtype, X: Any, model: Any) -> Any:
    frame = type(X)(_records(ask, dtype, X, model), index=X.index)
    return frame.astype({name: dtype[name] for name in frame.columns})
