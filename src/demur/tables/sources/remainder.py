"""The rows of a large source that are left to train on, once the calibration rows are set aside."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from demur._utils import Array
from demur.solvers.rows import Rows
from demur.tables.batch import Batch
from demur.tables.cluster import Subtotal, require
from demur.tables.columns.schema import Schema
from demur.tables.seen import Bloom, hashes_of
from demur.tables.sources.source import Source, is_readable
from demur.tables.units import Units


@dataclass(frozen=True)
class SetAside:
    """The calibration rows, and whatever goes with them: their copies, their groups and all later rows."""

    positions: Array
    hashes: Array
    groups: Array | None
    after: Any

    @classmethod
    def of(cls, sample: Batch, units: Units, held: Array) -> "SetAside":
        hashes = hashes_of(sample.X, sample.y)[1]
        # A row that others equal by chance is known by its position alone.
        own = np.unique(hashes[held][units.sharing(hashes)[held] == 1])
        groups = None if sample.group is None else np.unique(sample.group[held])
        after = None
        if sample.time is not None:
            earlier = np.setdiff1d(np.flatnonzero(sample.calibrates), held)
            after = sample.time[earlier].max() if len(earlier) else sample.time[held].min()
        return cls(sample.position[held], own, groups, after)

    def holds(self, batch: Batch, hashes: Array) -> Array:
        found = _among(batch.position, self.positions) | _among(hashes, self.hashes)
        if self.groups is not None:
            found |= _among(batch.group, self.groups)
        return found if batch.time is None else found | ((batch.time > self.after) & batch.calibrates)


def _among(values: Any, ascending: Array) -> Array:
    if not len(ascending):
        return np.zeros(len(values), dtype=bool)
    return ascending.take(np.searchsorted(ascending, values), mode="clip") == values


@dataclass(frozen=True)
class _Summary:
    value: Any
    bloom: Bloom

    def __add__(self, other: "_Summary") -> "_Summary":
        return _Summary(self.value + other.value, self.bloom + other.bloom)


@dataclass(frozen=True)
class Remainder:
    """A `Stream` of about `count` rows, of which `drawn` are a sample. `passed` remembers each pass."""

    source: Source
    schema: Schema
    aside: SetAside
    count: int
    drawn: Rows
    passed: list[Bloom] = field(default_factory=list)

    def __len__(self) -> int:
        return self.count

    def sample(self, size: int, seed: int) -> Rows:
        return self.drawn.sample(size, seed)

    def reduce(self, summarise: Callable[[Rows], Any], width: int) -> Any:
        work = partial(_summarise, self.schema, self.aside, 2 * self.count, summarise, width)
        total = self.source.reduce(work).value
        self.passed.append(total.bloom)
        return total.value

    def scattered(self, summarise: Callable[[Rows], Any], needed: bool) -> list[Any] | None:
        work = partial(_summarise, self.schema, self.aside, 2 * self.count, summarise, 256)
        if not hasattr(self.source, "scattered") or (parts := self.source.scattered(work, needed)) is None:
            return None
        dask = require("dask")
        parts = dask.persist(*parts)
        blooms = dask.compute(*(dask.delayed(_part)(part, "bloom") for part in parts))
        self.passed.append(reduce(add, filter(None, blooms)))
        return [dask.delayed(_part)(part, "value") for part in parts]


def _part(subtotal: Subtotal, name: str) -> Any:
    return subtotal.value and getattr(subtotal.value, name)


def _summarise(
    schema: Schema, aside: SetAside, capacity: int, summarise: Callable[[Rows], Any], width: int, batch: Batch
) -> Subtotal:
    batch = batch.with_encoding(schema.encode(batch.table))
    features, labelled = hashes_of(batch.X, batch.y)
    kept = is_readable(batch) & ~aside.holds(batch, labelled)
    kept &= batch.rows.w > 0
    if not kept.any():
        return Subtotal()
    rows, bloom = (
        batch.rows if kept.all() else batch.rows[kept],
        Bloom.of(np.r_[features[kept], labelled[kept]], capacity),
    )
    return Subtotal(_Summary(rows.reduce(summarise, width), bloom))
