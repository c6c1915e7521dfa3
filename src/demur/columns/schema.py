"""From a table's columns to a matrix, the same way in training and afterwards."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from demur._base import Array
from demur.columns.cells import Table
from demur.columns.column import KINDS, Column
from demur.columns.encoded import Encoded
from demur.columns.infer import infer_column, remeasure
from demur.columns.names import find_column, fold
from demur.columns.spelling import Speller, check_decimal


@dataclass(frozen=True)
class Schema:
    """The columns of a training table. `named` is false if it was an array."""

    columns: tuple[Column, ...]
    named: bool = True

    @classmethod
    def infer(
        cls,
        X: Any,
        *,
        kinds: Mapping[str, str] | None = None,
        decimal: str | None = None,
        day_first: bool | None = None,
        missing: tuple[float, ...] = (),
    ) -> "Schema":
        """Type the columns of an array or frame. `kinds` overrides the choice for the columns it names."""
        table = Table(X)
        shape = (table.rows, len(table.names))
        if table.named and not table.rows:
            raise ValueError("The table has names but no rows of data. Give it some rows.")
        if 0 in shape:
            what = "feature" if table.rows else "sample"
            raise ValueError(f"Found 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")
        asked = {find_column(table.names, str(name)): kind for name, kind in (kinds or {}).items()}
        for name, kind in asked.items():
            if kind not in KINDS:
                raise ValueError(f"The kind of {name!r} must be one of {', '.join(KINDS)}, not {kind!r}.")
        speller = Speller(table, decimal, day_first)
        columns = tuple(
            infer_column(table.cells(i), speller, asked.get(name), table.named, missing)
            for i, name in enumerate(table.names)
        )
        if len({column.name for column in columns}) < len(columns):
            raise ValueError("Two columns have the same name but for padding. Rename one.")
        if all(column.kind == "ignored" for column in columns):
            why = ", ".join(f"{column.name!r} ({column.note})" for column in columns[:8])
            raise ValueError(f"No column can be used: {why}. Keep one with --number or --category.")
        return cls(columns, table.named)

    def narrowed(self, X: Any) -> "Schema":
        """The same types and spellings, with the ranges, medians, gaps and levels of the rows X alone."""
        table = Table(X)
        found = {i: remeasure(self.columns[i], table.cells(at)) for i, at in self._positions(table).items()}
        return replace(self, columns=tuple(found.get(i, column) for i, column in enumerate(self.columns)))

    @cached_property
    def names(self) -> list[str]:
        """The name of each matrix column."""
        return [name for column in self.columns for name in column.features]

    @cached_property
    def sources(self) -> Array:
        """For each matrix column, its index in `columns`."""
        return np.repeat(np.arange(len(self.columns)), [len(column.features) for column in self.columns])

    @cached_property
    def _limits(self) -> Array | None:
        """The familiar ranges (2 × columns), if a familiar array of numbers is its own encoding."""
        if any(column.kind != "number" or column.gaps or column.missing for column in self.columns):
            return None
        return np.array([column.limits for column in self.columns]).T.copy()

    def encode(self, X: Any, *, decimal: str | None = None, day_first: bool | None = None) -> Encoded:
        """Encode each row by itself. The matrix may share memory with X.

        `decimal` and `day_first` are for a file that is spelled otherwise than the training file was.
        """
        check_decimal(decimal)
        table = Table(X)
        positions = self._positions(table)
        given, limits = table.matrix, self._limits
        if given is not None and limits is not None and ((given >= limits[0]) & (given <= limits[1])).all():
            return Encoded.sound(np.ascontiguousarray(given))
        features = np.zeros((len(self.names), table.rows))
        rows, start = Encoded.sound(features.T), 0
        for index, position in positions.items():
            column = self.columns[index]
            if decimal:
                column = replace(column, decimal=decimal, grouped=True)
            if day_first is not None:
                column = replace(column, day_first=day_first)
            stop = start + len(column.features)
            column.encode(table.cells(position), features[start:stop], rows)
            start = stop
        return replace(rows, matrix=np.ascontiguousarray(features.T))

    def _positions(self, table: Table) -> dict[int, int]:
        """Where in the table each column that the model uses is."""
        used = {i: column.name for i, column in enumerate(self.columns) if column.kind != "ignored"}
        if table.named and (self.named or set(used.values()) <= set(table.names)):
            where = {name: i for i, name in enumerate(table.names)}
            return {i: where[name] if name in where else self._find(table, name) for i, name in used.items()}
        if len(table.names) != len(self.columns):
            raise ValueError(
                f"X has {len(table.names)} features, but the model is expecting {len(self.columns)} "
                "features as input"
            )
        return {i: i for i in used}

    def _find(self, table: Table, name: str) -> int:
        # Another of the model's own columns is neither a match nor a helpful suggestion.
        others = {column.name for column in self.columns} - {name}
        folded = set(map(fold, others)) - {fold(name)}
        free = [n for n in table.names if n.strip() not in others and fold(n) not in folded]
        try:
            return table.names.index(find_column(free, name))
        except ValueError as error:
            message = str(error).partition(" The columns are")[0]
            raise ValueError(f"The model needs a column that it cannot find. {message}") from None
