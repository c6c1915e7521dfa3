"""From a table's columns to a matrix, the same way in training and afterwards."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from demur._base import Array
from demur._base.options import option
from demur.columns.cells import Cells, Table
from demur.columns.column import KINDS, Column
from demur.columns.infer import infer_column, remeasure
from demur.columns.names import find_column, fold
from demur.columns.spelling import Speller
from demur.data.encoded import Encoded

# Novelty is ordinary once it comes in more columns than `_FEW`, and in more rows than both that and `_OFTEN`.
# A row is then allowed as many novel cells as all but `_RARELY` of the training rows have.
_FEW, _OFTEN, _RARELY = 5, 0.03, 0.01


@dataclass(frozen=True)
class Schema:
    """The columns of a training table. `named` is false if it was an array.

    `allowed` says how many novel cells of a kind a row may have, and still be familiar.
    """

    columns: tuple[Column, ...]
    named: bool = True
    allowed: Mapping[str, int] = field(default_factory=dict)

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
            ways = f"{option('kinds', 'number')} or {option('kinds', 'category')}"
            raise ValueError(f"No column can be used: {why}. Keep one with {ways}.")
        return cls(columns, table.named)

    def narrowed(self, X: Any) -> "Schema":
        """The same types and spellings, with the ranges, medians, gaps and levels of the rows X alone."""
        table = Table(X)
        found = {i: remeasure(self.columns[i], table.cells(at)) for i, at in self.positions(table).items()}
        return replace(self, columns=tuple(found.get(i, column) for i, column in enumerate(self.columns)))

    def loosened(self, reach: float, exempt: Collection[str | int]) -> "Schema":
        """The same with wider familiar ranges, and none at all for the columns `exempt`."""
        free = {self.position(name) for name in exempt}
        columns = (replace(c, reach=math.inf if i in free else reach) for i, c in enumerate(self.columns))
        return replace(self, columns=tuple(columns))

    def position(self, column: str | int) -> int:
        """Which of the columns a user means, by its name or its place."""
        names = [own.name for own in self.columns]
        if isinstance(column, int | np.integer) and str(column) not in names and 0 <= column < len(names):
            return int(column)
        return names.index(find_column(names, str(column)))

    def allowing(self, X: Any) -> tuple["Schema", Array]:
        """Allow for the novelty that is ordinary among the training rows X, as it is in a wide table.

        Also return which of them would be unfamiliar even so, had they been left out.
        """
        table = Table(X)
        counts, columns = defaultdict[str, Array](lambda: np.zeros(table.rows, dtype=int)), Counter[str]()
        for index, position in self.positions(table).items():
            for kind, rows in self._respelled(index, table).lone(table.cells(position)):
                counts[kind][rows] += 1
                columns[kind] += bool(len(rows))
        allowed, lone = {}, np.zeros(table.rows, dtype=bool)
        for kind, count in counts.items():
            if columns[kind] > _FEW and np.count_nonzero(count) > max(_FEW, _OFTEN * table.rows):
                allowed[kind] = int(np.quantile(count, 1 - _RARELY, method="higher"))
            lone |= count > allowed.get(kind, 0)
        return replace(self, allowed=allowed), lone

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

    def encode(self, X: Any, owner: str = "the model") -> Encoded:
        """Encode each row by itself. The matrix may share memory with X."""
        table = Table(X)
        positions = self.positions(table, owner)
        given, limits = table.matrix, self._limits
        if given is not None and limits is not None and ((given >= limits[0]) & (given <= limits[1])).all():
            return Encoded.sound(np.ascontiguousarray(given))
        features = np.zeros((len(self.names), table.rows))
        found, start = [], 0
        for index, position in positions.items():
            stop = start + len(self.columns[index].features)
            found += self._respelled(index, table).encode(table.cells(position), features[start:stop])
            start = stop
        rows = Encoded.sound(np.ascontiguousarray(features.T))
        counts = defaultdict[str, Array](lambda: np.zeros(table.rows, dtype=int))
        for cells in found:
            counts[cells.kind][cells.rows] += 1
        for cells in found:
            rows.blame(cells, cells.rows[counts[cells.kind][cells.rows] > self.allowed.get(cells.kind, 0)])
        return rows

    def cells(self, X: Any, index: int) -> Cells:
        """One of the columns as X has it, whether or not it is a feature."""
        table = Table(X)
        return table.cells(self.positions(table, wanted=[index])[index])

    def _respelled(self, index: int, table: Table) -> Column:
        """A column, as it is read in a table that says it is spelled otherwise."""
        column = self.columns[index]
        if table.decimal:
            column = replace(column, decimal=table.decimal, grouped=True)
        return column if table.day_first is None else replace(column, day_first=table.day_first)

    def positions(
        self, table: Table, owner: str = "the model", wanted: Collection[int] = ()
    ) -> dict[int, int]:
        """Where in the table each column that the model uses is, and any others `wanted`."""
        used = {i: c.name for i, c in enumerate(self.columns) if c.kind != "ignored" or i in wanted}
        if table.named and (self.named or set(used.values()) <= set(table.names)):
            where = {name: i for i, name in enumerate(table.names)}
            return {i: where[name] if name in where else self._find(table, name) for i, name in used.items()}
        if len(table.names) != len(self.columns):
            raise ValueError(
                f"X has {len(table.names)} features, but {owner} is expecting {len(self.columns)} "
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
