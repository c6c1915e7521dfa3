"""What ties rows into clusters, such as a patient, a run or a sample that was scanned several times.

A link is a rule, so it serves any table. One that is `remembering` some rows also knows their clusters again.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy

from demur._utils import Array, Foreign
from demur.solvers.rows import fingerprints, group_codes, in_single, single_precision
from demur.tables.batch import Batch
from demur.tables.columns.column import GAP
from demur.tables.columns.names import listing
from demur.tables.columns.schema import Schema

_NEIGHBOURS = 8  # of each point, which are enough to hold a cluster together


@dataclass(frozen=True)
class SharedValues:
    """Rows that are equal in some of the schema's `columns`. `known` has those values of each cluster."""

    name: str
    columns: tuple[int, ...]
    known: Array | None = None

    @classmethod
    def of(cls, schema: Schema, columns: tuple[int, ...]) -> Self:
        names = [schema.columns[i].name for i in columns]
        rest = [c.name for c in schema.columns if c.features and c.name not in names]
        if len(names) == 1:
            return cls(repr(names[0]), columns)
        which = f"all columns but {rest[0]!r}" if len(rest) == 1 and len(names) > 2 else listing(names, 4)
        return cls(f"combination of {which}", columns)

    def values(self, schema: Schema, X: Foreign) -> Array:
        return np.column_stack([*cells_as_numbers(schema, X, self.columns).values()])

    def hashes(self, schema: Schema, X: Foreign) -> Array:
        """Equal for the rows of one cluster, in any table. A row whose cells are all empty is in none: 0."""
        return _hashes(self.values(schema, X))

    def codes(self, schema: Schema, batch: Batch) -> Array:
        return partition(self.values(schema, batch.table))

    def remembering(self, schema: Schema, batch: Batch) -> Self:
        values = self.values(schema, batch.table)
        hashes, first = np.unique(_hashes(values), return_index=True)
        return replace(self, known=values[first[hashes != 0]])

    def is_new(self, schema: Schema, batch: Batch) -> Array:
        hashes, known = self.hashes(schema, batch.table), self._known_hashes
        return (known.take(np.searchsorted(known, hashes), mode="clip") != hashes) | (hashes == 0)

    @cached_property
    def _known_hashes(self) -> Array:
        assert self.known is not None
        return np.sort(np.append(_hashes(self.known), np.uint64(0)))


@dataclass(frozen=True)
class NearCopies:
    """Rows whose points, (the `columns` − `center`)·`axes`, lie within `radius`. `known` has the centres."""

    columns: tuple[int, ...]
    center: Array
    axes: Array
    radius: float
    known: Array | None = None

    name = "set of near copies"

    def points(self, schema: Schema, X: Foreign) -> Array:
        values = np.hstack([*schema.identity(X, self.columns).values()]).clip(-1e100, 1e100)
        return np.where(values == GAP, 0.0, values - self.center) @ self.axes

    def codes(self, schema: Schema, batch: Batch) -> Array:
        return within(self.radius, self.points(schema, batch.table))

    def remembering(self, schema: Schema, batch: Batch) -> Self:
        codes = within(self.radius, points := self.points(schema, batch.table))
        sums = np.column_stack([np.bincount(codes, along) for along in points.T])
        return replace(self, known=in_single(sums / np.bincount(codes)[:, None]))

    def is_new(self, schema: Schema, batch: Batch) -> Array:
        points = self.points(schema, batch.table)
        return np.isinf(self._tree.query(points, distance_upper_bound=self.radius)[0])

    @cached_property
    def _tree(self) -> "scipy.spatial.KDTree":
        return scipy.spatial.KDTree(self.known)


@dataclass(frozen=True)
class SharedTruth:
    """Rows with one true value, as the scans of a sample that the lab measured once.

    A new row has no true value, so these clusters can only count once. Nor is an old value met again a sign
    of an old sample, so it remembers none. The rows must be equal in the `columns` too.
    """

    columns: tuple[int, ...] = ()

    name = "set of rows with one true value"

    def codes(self, schema: Schema, batch: Batch) -> Array:
        values = np.column_stack([batch.y, *cells_as_numbers(schema, batch.table, self.columns).values()])
        return partition(np.where(batch.truth.censored[:, None], GAP, values))

    def remembering(self, schema: Schema, batch: Batch) -> Self:
        return self

    def is_new(self, schema: Schema, batch: Batch) -> Array:
        return np.ones(len(batch), dtype=bool)


Link = SharedValues | NearCopies | SharedTruth


def novelty(links: tuple[Link, ...], schema: Schema, batch: Batch) -> Array | None:
    """For each row, a number with bit j set if its cluster under link j is new. None if there is no link."""
    bits = [link.is_new(schema, batch).astype(np.int64) << j for j, link in enumerate(links)]
    return np.sum(bits, axis=0) if bits else None


def cells_as_numbers(schema: Schema, X: Foreign, columns: tuple[int, ...]) -> dict[int, Array]:
    """For columns of single cells: numbers that are equal where the cells are, and `GAP` where empty."""
    numbers = {}
    for index, identity in schema.identity(X, columns).items():
        values, kind = identity[:, 0], schema.columns[index].kind
        if kind == "number":  # a value must be known again after it has been through single precision
            values = np.where(values % 1 == 0, values, single_precision(values))
        numbers[index] = values if kind in ("number", "date") else np.where(values == 0, GAP, values)
    return numbers


def partition(values: Array) -> Array:
    """Codes for the rows that are equal. One whose cells are all empty stands alone."""
    hashes = _hashes(values)
    return group_codes(np.where(hashes == 0, np.arange(len(hashes), dtype=np.uint64), hashes))


def within(radius: float, points: Array) -> Array:
    """Codes for the points that steps of at most `radius` join."""
    codes = group_codes(fingerprints(points))
    points = points[np.unique(codes, return_index=True)[1]]
    near = scipy.spatial.KDTree(points).query(points, _NEIGHBOURS, distance_upper_bound=radius)[1]
    start, step = np.nonzero(near < len(points))
    graph = scipy.sparse.coo_array(
        (np.ones(len(start)), (start, near[start, step])), shape=(len(points),) * 2
    )
    return group_codes(scipy.sparse.csgraph.connected_components(graph, directed=False)[1][codes])


def _hashes(values: Array) -> Array:
    hashes = fingerprints(values, np.ones(len(values), dtype=np.uint64))
    return np.where((values == GAP).all(axis=1), np.uint64(0), hashes)
