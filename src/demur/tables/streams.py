"""Sources that are larger than memory: a Dask collection, its latest rows, and those left to train on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from operator import add
from typing import Any

import numpy as np

from demur._utils import Array, Foreign
from demur.solvers.rows import Rows, sample_positions
from demur.tables import source
from demur.tables.batch import Batch
from demur.tables.columns.schema import Schema
from demur.tables.columns.targets import Target
from demur.tables.frames import as_training_table, take
from demur.tables.links import Link
from demur.tables.partitions import Partitions, Subtotal, has_cluster, is_lazy, require
from demur.tables.relations import Bloom, hashes_of
from demur.tables.source import Sample, Source, is_readable
from demur.tables.units import Units

# A Dask array or frame as a `Source`.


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
        return self._table.total(partial(_summarise_partition, list(self.columns), summarise))

    def scattered(self, summarise: Callable[[Batch], Subtotal]) -> list[Any] | None:
        """Each partition's summary, delayed, if there are workers to leave those on."""
        return (
            self._table.map(partial(_summarise_partition, list(self.columns), summarise))
            if has_cluster()
            else None
        )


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


def _summarise_partition(
    names: list[str], summarise: Callable[[Batch], Subtotal], piece: Any, start: int
) -> Subtotal:
    return summarise(Batch.labelled(piece[0], **dict(zip(names, piece[1:], strict=True)), start=start))


# The latest rows of a source that may be larger than memory.


@dataclass(frozen=True)
class _Latest:
    batch: Batch
    most: int

    def __add__(self, other: "_Latest") -> "_Latest":
        return _Latest(_tail(self.batch + other.batch, self.most), self.most)


def latest_rows(source: Source, sample: Sample, most: int) -> Batch:
    """The last `most` rows in time order, encoded. `sample` was drawn from the source."""
    if sample.whole:
        return _tail(sample.batch, most)
    schema, batch = (
        sample.schema,
        source.reduce(partial(_keep_latest, sample.target, most)).value.batch,
    )
    batch = batch.with_encoding(schema.encode(batch.table))
    return batch[is_readable(batch)]


def _tail(batch: Batch, most: int) -> Batch:
    return batch[np.argsort(batch.position if batch.time is None else batch.time, kind="stable")[-most:]]


def _keep_latest(target: Target, most: int, batch: Batch) -> Subtotal:
    batch = batch[~np.isnan(target.without_codes(batch.truth).value)]
    return Subtotal(_Latest(_tail(batch, most), most)) if len(batch) else Subtotal()


# The rows of a large source that are left to train on, once the calibration rows are set aside.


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
