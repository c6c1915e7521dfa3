"""Which segment a row is in. That must be known when deciding, so a column or the prediction says."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur._utils import Array
from demur._utils.options import option
from demur.tables.batch import Batch
from demur.tables.columns.bands import are_amounts, band_edges, band_names
from demur.tables.columns.cells import as_text, label
from demur.tables.columns.keys import as_key
from demur.tables.columns.schema import Schema

PREDICTION = "prediction"
UNSEEN = -1


@dataclass(frozen=True)
class Segments:
    """The values of the schema's `column`, or bands of it between `edges`. With no column, the prediction's.

    `values` name the segments, in order of their codes.
    """

    name: str
    column: int | None
    values: tuple[str | float, ...]
    edges: Array | None = None

    @classmethod
    def learn(cls, each: str | int, schema: Schema, batch: Batch, prediction: Array) -> "Segments":
        if (column := cls.find(each, schema)) is None:
            return cls._banded(PREDICTION, None, prediction)
        described, cells = schema.columns[column], schema.cells(batch.table, column)
        if described.kind == "number" and are_amounts(described.name, numbers := described.values(cells)):
            return cls._banded(described.name, column, numbers)
        shown = {label(text): text.strip() * bool(label(text)) for text in reversed(cells.distinct[0])}
        values = [
            _plain(text) if cells.numbers is not None and not cells.dated else text for text in shown.values()
        ]
        return cls(
            described.name, column, tuple(sorted(values, key=lambda value: (isinstance(value, str), value)))
        )

    @classmethod
    def _banded(cls, name: str, column: int | None, numbers: Array) -> "Segments":
        edges = band_edges(numbers)
        return cls(name, column, (*band_names(edges), *[""] * (not np.isfinite(numbers).all())), edges)

    @staticmethod
    def find(each: str | int, schema: Schema) -> int | None:
        if each == PREDICTION and all(column.name != each for column in schema.columns):
            return None
        try:
            return schema.position(each)
        except ValueError as error:
            raise ValueError(
                f"{error} {option('each')} takes a column of the features, or {PREDICTION!r}. "
                "It cannot be the target, which is not known when deciding."
            ) from None

    def __call__(self, schema: Schema, batch: Batch, prediction: Array) -> Array:
        if self.column is None:
            return self._band(prediction)
        cells = schema.cells(batch.table, self.column)
        if self.edges is not None:
            return self._band(schema.columns[self.column].values(cells))
        texts, codes = cells.distinct
        return np.array([self._codes.get(label(text), UNSEEN) for text in texts], dtype=np.int64)[codes]

    def code(self, value: object) -> int:
        """The segment that a user means by a value, however it is spelled."""
        if self.edges is not None and isinstance(value, int | float | np.number):
            return int(self._band(np.array([value], dtype=float))[0])
        return self._codes.get(label(as_text(value)), self._codes.get(label(as_key(value)), UNSEEN))

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {label(as_text(value)): code for code, value in enumerate(self.values)}

    def _band(self, numbers: Array) -> Array:
        assert self.edges is not None
        bands = np.searchsorted(self.edges, numbers, "right")
        return np.where(np.isfinite(numbers), bands, self._codes.get("", UNSEEN))


def _plain(number: str) -> str | float:
    if number in ("", "true", "false"):
        return number
    return int(number) if number.lstrip("-").isdigit() else float(number)
