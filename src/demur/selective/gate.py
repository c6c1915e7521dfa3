"""The test for rows whose values are each familiar, but not together."""

from dataclasses import dataclass

import numpy as np

from demur._base import Array
from demur._base.resources import blocks, threaded
from demur.columns.schema import Schema
from demur.data.rows import Rows, two_valued
from demur.kernels.blocks import evaluate


@dataclass(frozen=True)
class Gate:
    """Declines a row that is far from all training rows, or breaks a linear relation that they all keep.

    Far is twice the largest gap between a training row and its neighbour. Along each principal axis
    of the `numeric` columns, a row may go three times as far as any training row did.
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
    def learn(cls, matrix: Array, schema: Schema, groups: Array, size: int = 2000) -> tuple["Gate", Array]:
        """The gate, and each row's distance to the nearest of `size` reference rows outside its group."""
        rows = Rows(matrix, groups, np.ones(len(matrix)))
        mean, unit = rows.scaling()
        binary = two_valued(matrix)
        unit = np.where(binary & (np.ptp(matrix, axis=0) > 0), np.ptp(matrix, axis=0) / 2, unit)
        Z, reference = (matrix - mean) / unit, rows.sample(size, 0)
        points = (reference.X - mean) / unit

        def nearest(block: slice) -> Array:
            squares = evaluate(None, Z[block], points)
            squares[groups[block, None] == reference.y] = np.inf
            return np.sqrt(squares.min(axis=1))

        distance = np.concatenate(threaded(nearest, blocks(len(Z), len(points), 2**22)))
        numeric = np.flatnonzero(~binary)
        if len(numeric) > 500 or groups.max() < 2 * len(numeric) + 10:
            numeric = numeric[:0]  # too few rows to tell a relation from chance
        axes = np.linalg.eigh(Z[:, numeric].T @ Z[:, numeric])[1]
        spans = 3 * np.abs(Z[:, numeric] @ axes).max(axis=0) + 1e-6
        names = tuple(schema.columns[source].name for source in schema.sources)
        radius = max(2 * float(distance.max()), 3.0)
        return cls(mean, unit, points, radius, numeric, axes, spans, names), distance

    def inspect(self, matrix: Array) -> tuple[Array, Array]:
        """Each row's distance to the nearest reference row, and the reason to decline it, or ""."""
        Z = (matrix - self.mean) / self.unit

        def nearest(block: slice) -> Array:
            return evaluate(None, Z[block], self.reference).argmin(axis=1)

        closest = np.concatenate(threaded(nearest, blocks(len(Z), len(self.reference), 2**22)))
        gaps = Z - self.reference[closest]
        distance = np.sqrt(np.square(gaps).sum(axis=1))
        problems = np.full(len(Z), "", dtype=object)
        strain = np.abs(Z[:, self.numeric] @ self.axes) / self.spans
        for row in np.flatnonzero((strain > 1).any(axis=1)):
            leading = self.numeric[np.argsort(-np.abs(self.axes[:, strain[row].argmax()]))[:2]]
            names = " and ".join(repr(self.names[j]) for j in np.sort(leading))
            problems[row] = f"unfamiliar: no training row has values of {names} like these together"
        for row in np.flatnonzero((distance > self.radius) & (problems == "")):
            name = self.names[np.abs(gaps[row]).argmax()]
            problems[row] = f"unfamiliar: far from every training row, most of all in {name!r}"
        return distance, problems


def lone_rows(matrix: Array) -> Array:
    """The rows that would be unfamiliar in some column, had they not been trained on."""
    if len(matrix) < 3:
        return np.zeros(len(matrix), dtype=bool)
    low, second, last_but_one, high = np.partition(matrix, [0, 1, -2, -1], axis=0)[[0, 1, -2, -1]]
    above = matrix > last_but_one + (last_but_one - low) / 2
    return (above | (matrix < second - (high - second) / 2)).any(axis=1)
