"""Rows that live in a Dask collection: sampled, reduced and mapped where they are.

Every task is a pure function of its partition, and sums are taken in a fixed order. So a result does not
depend on scheduling, and what a lost worker held is simply computed again.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from types import ModuleType
from typing import Any

import numpy as np

from demur._utils import Array, Foreign, extras
from demur._utils.resources import on_one_core
from demur.solvers.rows import Rows, sample_positions
from demur.tables.frames import unmasked

_FAN_IN = 4  # summaries that one task holds at once


def require(module: str) -> ModuleType:
    """Import a part of Dask."""
    return extras.require(module, "dask")


def is_lazy(X: Foreign) -> bool:
    """Whether X is a Dask array or frame. Asking does not import Dask."""
    return "dask" in sys.modules and hasattr(X, "__dask_graph__") and hasattr(X, "to_delayed")


def no_rows(X: Foreign) -> Any:
    """An empty array or frame with the columns of a lazy X, which can be checked without reading it."""
    if X.ndim != 2:
        raise ValueError(f"X must have rows and columns, not {X.ndim} dimension(s). Reshape it.")
    if hasattr(X, "chunks"):
        return np.zeros((0, X.shape[1]), X.dtype)
    return X._meta  # noqa: SLF001  Dask documents it.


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
    def of(cls, X: Foreign, *columns: Any) -> "Partitions":
        """Cut each column (lazy, in memory, or None) where X is cut. A piece is a tuple (X, *columns)."""
        dask = require("dask")
        pieces = [_pieces(X), *(_pieces(column) if is_lazy(column) else [] for column in columns)]
        sorted_apart = [
            _check_shuffles(X, pieces[0], *given) for given in zip(columns, pieces[1:], strict=True)
        ]
        lengths = iter(_compute([dask.delayed(len)(part) for parts in pieces for part in parts]))
        counts = [[next(lengths) for _ in parts] for parts in pieces]
        sizes = np.array(counts[0], dtype=np.int64)
        if not sizes.sum():
            raise ValueError("X has no rows. Give it some.")
        cut = [_recut(*given, sizes) for given in zip(columns, pieces[1:], counts[1:], strict=True)]
        pair = dask.delayed(partial(_paired, sorted_apart))
        return cls([pair(*row) for row in zip(pieces[0], *cut, strict=True)], sizes)

    def __len__(self) -> int:
        return int(self.sizes.sum())

    def map(self, work: Callable[[Any, int], Any]) -> list[Any]:
        """Delayed `work(piece, its first row's position)` on each piece with rows. `work` is sent once."""
        delayed = require("dask").delayed
        shared = delayed(_identity)(delayed(work, traverse=False))
        located = zip(self.parts, self.sizes, np.cumsum(self.sizes).tolist(), strict=True)
        return [delayed(on_one_core)(shared, part, end - int(size)) for part, size, end in located if size]

    def total(self, work: Callable[[Any, int], Subtotal]) -> Subtotal:
        """The sum of `map`, in a fixed order."""
        merge, level = require("dask").delayed(_merge), self.map(work)
        while len(level) > 1:
            level = [merge(*level[start : start + _FAN_IN]) for start in range(0, len(level), _FAN_IN)]
        return _compute(level)[0]

    def draw(self, size: int, seed: int, pick: Callable[[Any, Array], Any]) -> Sequence[Any]:
        """`pick(piece, index)` for each piece that holds some of the rows that `Rows.sample` draws."""
        dask, index, ends = require("dask"), sample_positions(len(self), size, seed), np.cumsum(self.sizes)
        shares = np.split(index, np.searchsorted(index, ends[:-1]))
        located = zip(self.parts, shares, ends - self.sizes, strict=True)
        return _compute([dask.delayed(pick)(p, some - start) for p, some, start in located if len(some)])


class Cluster(Partitions):
    """A `Stream` whose pieces are `Rows`."""

    @classmethod
    def converted(
        cls, table: Partitions, to_rows: Callable[[Any, int], Rows], recount: bool = False
    ) -> "Cluster":
        """Turn each piece into `Rows`. `recount` if that may drop some, and their number matters."""
        dask, parts = require("dask"), table.map(to_rows)
        sizes = _compute(list(map(dask.delayed(len), parts))) if recount else table.sizes[table.sizes > 0]
        return cls(parts, np.array(sizes))

    def sample(self, size: int, seed: int) -> Rows:
        drawn = self.draw(size, seed, Rows.__getitem__)
        return Rows(*(np.concatenate([getattr(rows, name) for rows in drawn]) for name in "Xyw"))

    def reduce(self, summarise: Callable[[Rows], Any], width: int) -> Any:
        return self.total(partial(_subtotal, summarise, width)).value

    def scattered(self, summarise: Callable[[Rows], Any]) -> list[Any] | None:
        """Each piece's summary, delayed, if there are workers to leave those on."""
        return self.map(partial(_value, partial(_subtotal, summarise, 256))) if has_cluster() else None


def has_cluster() -> bool:
    """Whether Dask's current scheduler is a `distributed.Client`."""
    scheduler = require("dask.base").get_scheduler()
    return "distributed" in sys.modules and isinstance(
        getattr(scheduler, "__self__", None), require("distributed").Client
    )


def _value(work: Callable[[Any, int], Subtotal], piece: Any, start: int) -> Any:
    return work(piece, start).value


def _subtotal(summarise: Callable[[Rows], Any], width: int, rows: Rows, start: int) -> Subtotal:
    return Subtotal.of(summarise, width, rows)


def _compute(tasks: list[Any]) -> Any:
    # Each delayed call is a layer, and Dask takes time quadratic in the layers. So they are made one.
    root = require("dask").delayed(_together)(*tasks)
    return require("dask.delayed").Delayed(root.key, require("dask.utils").ensure_dict(root.dask)).compute()


def _pieces(X: Foreign) -> list[Any]:
    if X.ndim == 2 and hasattr(X, "chunks") and X.numblocks[1] > 1:
        X = X.rechunk({1: -1})
    # Optimised apart, X and y would each run their own shuffle, and their rows would no longer pair up.
    parts = X.to_delayed(optimize_graph=False)
    return parts if isinstance(parts, list) else list(parts.ravel())


_UNPAIRED = (
    "X and a column given with it may not be in the same order: Dask would shuffle or merge each apart. "
    "Take both from one frame, as in fit(frame[columns], frame[target]) with no .values, or persist it first."
)


def _check_shuffles(X: Foreign, pieces: list[Any], column: Foreign, parts: list[Any]) -> bool:
    """Refuse a column that does not go through X's own shuffles. Return whether only an index pairs them."""
    if column is None or np.isscalar(column) or _shuffles(pieces) == _shuffles(parts):
        return False
    if getattr(X, "known_divisions", False) and X.divisions == getattr(column, "divisions", None):
        return True
    raise ValueError(_UNPAIRED)


def _shuffles(parts: list[Any]) -> set[str]:
    """The names of the steps that leave rows in no fixed order."""
    graphs = {id(part.dask): part.dask for part in parts}.values()
    names = {str(key[0] if isinstance(key, tuple) else key) for graph in graphs for key in graph}
    # A shuffle on disk names its first step anew each time, and only its last step by what it computes.
    return {name for name in names if "shuffle" in name and not name.startswith("shuffle-partition")}


def _paired(by_index: list[bool], X: Foreign, *columns: Any) -> tuple[Any, ...]:
    for column, needed in zip(columns, by_index, strict=True):
        if hasattr(X, "iloc") and hasattr(column, "iloc"):
            same = X.index.equals(column.index)
            reordered = not same and len(X) == len(column) and X.index.isin(column.index).all()
            if reordered or (needed and not (same and X.index.is_unique)):
                raise ValueError(_UNPAIRED)
    return tuple(map(unmasked, (X, *columns)))


def _recut(column: Foreign, parts: list[Any], counts: list[int], sizes: Array) -> list[Any]:
    if column is None or np.isscalar(column):
        return [column] * len(sizes)
    delayed, ends = require("dask").delayed, np.cumsum(sizes)
    if (length := sum(counts) if parts else len(column)) != ends[-1]:
        raise ValueError(f"X has {ends[-1]:,} rows, but a column given with it has {length:,}. Match them.")
    if not parts:
        return np.split(np.asarray(unmasked(column)), ends[:-1])
    if np.array_equal(counts, sizes):
        return parts
    edges, cut = np.cumsum([0, *counts]), []
    for start, stop in zip(ends - sizes, ends, strict=True):
        first, last = np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop)
        cut.append(delayed(_span)(start - edges[first], stop - edges[first], *parts[first:last]))
    return cut


def _span(start: int, stop: int, *pieces: Any) -> Array:
    return np.concatenate(list(map(unmasked, pieces)))[start:stop] if pieces else np.zeros(0)


def _together(*pieces: Any) -> tuple[Any, ...]:
    return pieces


def _identity(value: Any) -> Any:
    return value


def _merge(*subtotals: Subtotal) -> Subtotal:
    return reduce(add, subtotals)


def lazy_columns(model: Any, ask: Callable[[Any, Any], Any], X: Foreign, types: Mapping[str, Any]) -> Any:
    """Lazily run `ask(model, piece)`, which gives one array for each of `types`, on each piece of X.

    The result is a Dask frame with X's index, or a Dask array of records. Either is indexed by name.
    """
    # The copy keeps the answer from changing if the model is fitted again before it is computed.
    shared = require("dask").delayed(copy(model), traverse=False)
    empty = np.zeros(0, list(types.items()))
    if not hasattr(X, "chunks"):
        work = partial(_frame, ask, empty.dtype)
        return X.map_partitions(work, shared, meta=work(no_rows(X), None))
    X = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X
    return X.map_blocks(partial(_records, ask, empty.dtype), shared, drop_axis=1, meta=empty)


def lazy_call(model: Any, method: str, X: Foreign, name: str, dtype: Any = float, **options: Any) -> Any:
    """The lazy result of a method that gives one value a row: a Dask array, or a series for a frame."""
    return lazy_columns(model, partial(_call, method, options), X, {name: dtype})[name]


def _call(method: str, options: Mapping[str, Any], model: Any, X: Foreign) -> list[Array]:
    return [getattr(model, method)(X, **options)]


def _records(ask: Callable[[Any, Any], Any], dtype: np.dtype, X: Foreign, model: Any) -> Array:
    records = np.zeros(len(X), dtype)
    if len(X):
        for name, values in zip(dtype.names or (), on_one_core(ask, model, X), strict=True):
            records[name] = values
    return records


def _frame(ask: Callable[[Any, Any], Any], dtype: np.dtype, X: Foreign, model: Any) -> Any:
    frame = type(X)(_records(ask, dtype, X, model), index=X.index)
    return frame.astype({name: dtype[name] for name in frame.columns})
