"""The test for rows whose values are each familiar, but not together."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur._utils import Array
from demur._utils.resources import blocks, threaded
from demur.solvers.kernels.blocks import evaluate, lifted, nearest
from demur.solvers.rows import Rows, in_single, sample_positions, two_valued
from demur.tables.columns.column import ENTITY
from demur.tables.columns.schema import Schema
from demur.tables.encoded import Reason, reasons

_REFERENCE = 600  # rows at most, as every decision visits each


@dataclass(frozen=True)
class Gate:
    """Declines a row that is far from all training rows, or breaks a linear relation that they all keep.

    Far is twice the largest gap between a training row and its neighbour. Along each principal axis
    of the `numeric` columns, a row may go three times as far as any training row did. A column whose
    `unit` is infinite has no say.
    """

    mean: Array
    unit: Array
    reference: Array
    radius: float
    numeric: Array
    axes: Array
    spans: Array
    names: tuple[str, ...]

    @classmethod
    def learn(
        cls, matrix: Array, schema: Schema, groups: Array, size: int | None = None
    ) -> tuple["Gate", Array]:
        """The gate, and each row's distance to the nearest of `size` reference rows outside its group."""
        mean, unit = Rows(matrix, np.zeros(len(matrix)), np.ones(len(matrix))).scaling()
        binary = two_valued(matrix)
        unit = np.where(binary & (np.ptp(matrix, axis=0) > 0), np.ptp(matrix, axis=0) / 2, unit)
        columns = [schema.columns[source] for source in schema.sources]
        reach = min(column.reach for column in columns)
        # Time moves on, so a later row is far from every training row. The column's own limit judges that.
        # A new entity is ordinary.
        free = np.array(
            [column.is_clock or column.role == ENTITY or column.reach > reach for column in columns]
        )
        Z, chosen = (
            (matrix - mean) / (unit := np.where(free, np.inf, unit)),
            sample_positions(len(matrix), size or int(np.clip(2**17 // len(mean), 250, _REFERENCE)), 0),
        )
        points = Z[chosen] if size else in_single(Z[chosen])

        def apart(block: slice) -> Array:
            squares = evaluate(None, Z[block], points)
            squares[groups[block, None] == groups[chosen]] = np.inf
            return np.sqrt(squares.min(axis=1))

        distance = np.concatenate(threaded(apart, blocks(len(Z), len(points), 2**22)))
        numeric = np.flatnonzero(~binary & ~free)
        if len(numeric) > 500 or groups.max() < 2 * len(numeric) + 10 or math.isinf(reach):
            numeric = numeric[:0]  # too few rows to tell a relation from chance
        values, axes = np.linalg.eigh(Z[:, numeric].T @ Z[:, numeric])
        along = np.abs(Z[:, numeric] @ axes)
        # A row with a leverage near 1 breaks a relation that all the others keep. If many do, so will new
        # rows.
        leverage = np.square(along) @ (1 / (np.abs(values) + 1e-9 * len(Z)))
        if (leverage > 0.9).sum() > max(5, 0.01 * len(Z)):
            numeric, axes, along = numeric[:0], axes[:0, :0], along[:, :0]
        spans, radius = reach * (3 * along.max(axis=0) + 1e-6), reach * max(2 * float(distance.max()), 3.0)
        return cls(mean, unit, points, radius, numeric, axes, spans, tuple(c.name for c in columns)), distance

    @cached_property
    def _lifted(self) -> Array:
        return lifted(self.reference)

    def distance(self, matrix: Array) -> tuple[Array, Array, Array]:
        """Each row's distance to the nearest reference row, the row as it is scaled, and the gap between."""
        Z = (np.minimum(np.maximum(matrix, -1e100), 1e100) - self.mean) / self.unit
        gaps = Z - self.reference[nearest(Z, self._lifted)]
        return np.sqrt(np.einsum("ij,ij->i", gaps, gaps)), Z, gaps

    def inspect(self, matrix: Array) -> tuple[Array, Array]:
        """Each row's distance, and the reason to decline it, or ""."""
        (distance, Z, gaps), problems = self.distance(matrix), reasons(len(matrix))
        strain = np.abs(Z[:, self.numeric] @ self.axes) / self.spans
        for row in np.flatnonzero((strain > 1).any(axis=1)):
            leading = self.numeric[np.argsort(-np.abs(self.axes[:, strain[row].argmax()]))[:2]]
            names = list(dict.fromkeys(self.names[j] for j in np.sort(leading)))
            detail = f"no training row has values of {' and '.join(map(repr, names))} like these together"
            problems[row] = Reason("unfamiliar", detail, names[0])
        for row in np.flatnonzero((distance > self.radius) & (problems == "")):
            name = self.names[np.abs(gaps[row]).argmax()]
            problems[row] = Reason(
                "unfamiliar", f"far from every training row, most of all in {name!r}", name
            )
        return distance, problems
