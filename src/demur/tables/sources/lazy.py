"""A Dask array or frame as a `Source`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from demur._utils import Array, Foreign
from demur.solvers.rows import sample_positions
from demur.tables.batch import Batch, take
from demur.tables.cluster import Partitions, Subtotal, has_cluster, is_lazy, require
from demur.tables.records import as_training_table
from demur.tables.sources import source


@dataclass(frozen=True)
class OnDask:
    """A lazy X, with the other arguments of `Batch.labelled` by name, each lazy or not."""

    X: Foreign
    columns: dict[str, Any]
    keep_codes: bool = False
    missing: tuple[float, ...] = ()

    @cached_property
    def _table(self) -> Partitions:
        return Partitions.of(self.X, *self.columns.values())

    def draw(self, seed: int) -> source.Sample:
        parts, *columns = zip(*self._table.draw(source.SAMPLE, seed, _pick), strict=True)
        X, total = _join(self.X, parts), len(self._table)
        given: list[Any] = [None if column[0] is None else np.concatenate(column) for column in columns]
        named, position = (
            dict(zip(self.columns, given, strict=True)),
            sample_positions(total, source.SAMPLE, seed),
        )
        return source.Sample.given(
            X, named, self.columns["y"], self.missing, self.keep_codes, total, position
        )

    def reduce(self, summarise: Callable[[Batch], Subtotal]) -> Subtotal:
        return self._table.total(partial(_summarise, list(self.columns), summarise))

    def scattered(self, summarise: Callable[[Batch], Subtotal]) -> list[Any] | None:
        """Each partition's summary, delayed, if there are workers to leave those on."""
        return self._table.map(partial(_summarise, list(self.columns), summarise)) if has_cluster() else None


def drawn(X: Foreign, size: int, seed: int) -> Foreign:
    """X if it is in memory, and else a sample of its rows."""
    if not is_lazy(X):
        return as_training_table(X)
    return _join(X, [piece[0] for piece in Partitions.of(X).draw(size, seed, _pick)])


def _join(X: Foreign, parts: Iterable[Any]) -> Foreign:
    return (np.concatenate if hasattr(X, "chunks") else require("dask.dataframe.dispatch").concat)(
        list(parts)
    )


def _pick(piece: tuple[Any, ...], index: Array) -> list[Any]:
    return [take(piece[0], index), *(None if part is None else np.asarray(part)[index] for part in piece[1:])]


def _summarise(names: list[str], summarise: Callable[[Batch], Subtotal], piece: Any, start: int) -> Subtotal:
    return summarise(Batch.labelled(piece[0], **dict(zip(names, piece[1:], strict=True)), start=start))
