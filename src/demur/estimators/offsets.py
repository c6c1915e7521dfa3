"""The random intercepts that models of file format 3 hold. A fit gives each entity an `Effect` instead."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur._utils import Array
from demur.tables.batch import Batch
from demur.tables.columns.cells import label
from demur.tables.columns.schema import Schema


@dataclass(frozen=True)
class Offsets:
    """What is added to the prediction for each entity of the schema's `column`."""

    column: int
    levels: tuple[str, ...]
    shifts: Array

    @cached_property
    def _by_level(self) -> dict[str, float]:
        return dict(zip(self.levels, self.shifts.tolist(), strict=True))

    def __call__(self, schema: Schema, batch: Batch) -> Array:
        """0 for a new entity, and for every row of a table that lacks the column."""
        if (cells := schema.optional_cells(batch.table, self.column)) is None:
            return np.zeros(len(batch))
        texts, codes = cells.distinct
        return np.array([self._by_level.get(label(text), 0.0) for text in texts])[codes]
