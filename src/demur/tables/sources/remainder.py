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
from demur.tables.columns.targets import Target
from demur.tables.links import Link
from demur.tables.seen import Bloom, hashes_of
from demur.tables.sources.lazy import OnDask
from demur.tables.sources.source import Source, is_readable
from demur.tables.units import Units


@dataclass(frozen=True)
class SetAside:
    """The calibration rows, and whatever goes with them: their copies, replicates, groups and clusters."""

    positions: Array
    hashes: Array
    groups: Array | None
    links: tuple[Link, ...]

    @classmethod
    def of(cls, sample: Batch, units: Units, held: Array, links: tuple[Link, ...]) -> "SetAside":
        """The `links` remember the rows `held`."""
        hashes = hashes_of(sample.X, sample.y)[units.equal != "replicates"]
        # A row that others equal by chance is known by its position alone.
        lone = np.unique(hashes[held][units.sharing(hashes)[held] == 1])
        groups = None if sample.group is None else np.unique(sample.group[held])
        return cls(sample.position[held], lone, groups, links)

    def holds(self, schema: Schema, batch: Batch, features: Array, labelled: Array) -> Array:
        held = _among(batch.position, self.positions) | _among(features, self.hashes)
        held |= _among(labelled, self.hashes)
        for link in self.links:
            held |= ~link.is_new(schema, batch)
        return held if self.groups is None else held | _among(batch.group, self.groups)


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
    """A `Stream` of about `count` rows, of which `drawn` are a sample. `passed` remembers each pass.

    `prepare` does to each encoded batch what was done to the sample: it imputes limits, and takes logs.
    """

    source: Source
    schema: Schema
    target: Target
    aside: SetAside
    count: int
    drawn: Rows
    prepare: Callable[[Batch], Batch]
    passed: list[Bloom] = field(default_factory=list)

    def __len__(self) -> int:
        return self.count

    def sample(self, size: int, seed: int) -> Rows:
        return self.drawn.sample(size, seed)

    def reduce(self, summarise: Callable[[Rows], Any], width: int) -> Any:
        total = self.source.reduce(self._work(summarise, width)).value
        self.passed.append(total.bloom)
        return total.value

    def scattered(self, summarise: Callable[[Rows], Any]) -> list[Any] | None:
        work = self._work(summarise, 256)
        if not isinstance(self.source, OnDask) or (parts := self.source.scattered(work)) is None:
            return None
        dask = require("dask")
        parts = dask.persist(*parts)
        blooms = dask.compute(*(dask.delayed(_part)(part, "bloom") for part in parts))
        self.passed.append(reduce(add, filter(None, blooms)))
        return [dask.delayed(_part)(part, "value") for part in parts]

    def _work(self, summarise: Callable[[Rows], Any], width: int) -> Callable[[Batch], Subtotal]:
        return partial(
            _summarise, self.schema, self.target, self.prepare, self.aside, 2 * self.count, summarise, width
        )


def _part(subtotal: Subtotal, name: str) -> Any:
    return subtotal.value and getattr(subtotal.value, name)


def _summarise(
    schema: Schema,
    target: Target,
    prepare: Callable[[Batch], Batch],
    aside: SetAside,
    capacity: int,
    summarise: Callable[[Rows], Any],
    width: int,
    batch: Batch,
) -> Subtotal:
    batch = prepare(batch.with_encoding(schema.encode(batch.table)))
    features, labelled = hashes_of(batch.X, batch.y)
    kept = is_readable(batch) & ~aside.holds(schema, batch, features, labelled)
    kept &= (batch.rows.w > 0) & ~np.isnan(target.without_codes(batch.truth).value)
    if not kept.any():
        return Subtotal()
    rows, bloom = (
        batch.rows if kept.all() else batch.rows[kept],
        Bloom.of(np.r_[features[kept], labelled[kept]], capacity),
    )
    return Subtotal(_Summary(rows.reduce(summarise, width), bloom))
