"""Parts that only a migration makes. Each decides as an earlier release did, where today's part does not."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from demur._utils import Array
from demur.estimators.model import Model
from demur.promises.assessment import Assessment
from demur.tables.batch import Batch
from demur.tables.columns.cells import Cells, label
from demur.tables.columns.dates import Date, parse_date
from demur.tables.columns.effects import TextColumn
from demur.tables.columns.molecules import MoleculeColumn
from demur.tables.columns.names import fold
from demur.tables.columns.scalars import DateColumn


class UsualDateColumn(DateColumn):
    """It knows only the usual spellings, and takes no number for a date."""

    def date_in(self, text: str) -> Date | None:
        return parse_date(text, unusual=False)

    def values(self, cells: Cells) -> Array:
        if cells.numbers is None or cells.tick or cells.dated:
            return super().values(cells)
        return np.where(np.isnan(cells.numbers), np.nan, np.inf)


class PlainMoleculeColumn(MoleculeColumn):
    """It reads no extended SMILES, and does not tell mirror images apart."""

    extended = False


@dataclass(frozen=True, kw_only=True)
class EarlierTextColumn(TextColumn):
    """Its `fill` is part of the model's id. In `edition` 0 a word needs spaces round it, and counts once."""

    edition: int = 0
    fill: float = 0.0

    def terms(self, text: str) -> dict[str, int]:
        if self.edition:
            return super().terms(text)
        words = re.findall(r"\w+", fold(text))
        return dict.fromkeys([*words, *map(" ".join, pairwise(words))], 1)


@dataclass(frozen=True)
class Offsets:
    """What is added to the prediction for each entity of the schema's `column`."""

    column: int
    levels: tuple[str, ...]
    shifts: Array

    @cached_property
    def by_level(self) -> dict[str, float]:
        return dict(zip(self.levels, self.shifts.tolist(), strict=True))


@dataclass(frozen=True, kw_only=True)
class OffsetModel(Model):
    """It has a random intercept for each entity, where today's model has an `Effect` among its features."""

    offsets: Offsets

    def beyond_features(self, batch: Batch) -> dict[str, Array]:
        return {self.schema.columns[self.offsets.column].name: self._shifts(batch)}

    def _shifts(self, batch: Batch) -> Array:
        """0 for a new entity, and for every row of a table that lacks the column."""
        if not len(batch) or (cells := self.schema.optional_cells(batch.table, self.offsets.column)) is None:
            return np.zeros(len(batch))
        texts, codes = cells.distinct
        return np.array([self.offsets.by_level.get(label(text), 0.0) for text in texts])[codes]

    def _unlevelled(self, batch: Batch) -> Array:
        return (super()._unlevelled(batch) + self._shifts(batch)).clip(*self.range)

    def _forecast(self, batch: Batch, rows: Assessment) -> Assessment:
        prediction = (rows.prediction + self._shifts(batch)).clip(*self.range)
        return super()._forecast(batch, replace(rows, prediction=prediction))
