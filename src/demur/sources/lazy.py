"""A Dask array or frame as a `Source`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from demur._base import Array
from demur.columns.schema import Schema
from demur.data.batch import Batch, take
from demur.data.cluster import Partitions, Subtotal, require
from demur.data.rows import sample_positions
from demur.sources import source


@dataclass(frozen=True)
class OnDask:
    """A lazy X, with the other arguments of `Batch.labelled` by name, each lazy or not."""

    X: Any
    columns: dict[str, Any]

    @cached_property
    def _table(self) -> Partitions:
        return Partitions.of(self.X, *self.columns.values())

    def draw(self, seed: int) -> source.Sample:
        parts, *columns = zip(*self._table.draw(source.SAMPLE, seed, _pick), strict=True)
        join = np.concatenate if hasattr(self.X, "chunks") else require("dask.dataframe.dispatch").concat
        X, total = join(list(parts)), len(self._table)
        given: list[Any] = [None if column[0] is None else np.concatenate(column) for column in columns]
        batch = Batch.labelled(X, **dict(zip(self.columns, given, strict=True)))
        batch = replace(batch, position=sample_positions(total, source.SAMPLE, seed))
        return source.Sample.of(batch, Schema.infer(X), total).screened()

    def reduce(self, summarise: Callable[[Batch], Subtotal]) -> Subtotal:
        return self._table.total(partial(_summarise, list(self.columns), summarise))


def _pick(piece: tuple[Any, ...], index: Array) -> list[Any]:
    return [take(piece[0], index), *(None if part is None else np.asarray(part)[index] for part in piece[1:])]


def _summarise(names: list[str], summarise: Callable[[Batch], Subtotal], piece: Any, start: int) -> Subtotal:
    return summarise(Batch.labelled(piece[0], **dict(zip(names, piece[1:], strict=True)), start=start))
