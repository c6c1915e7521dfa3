"""From a table's columns to a matrix, the same way in training and afterwards."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from demur._utils import Array, DemurWarning, Foreign
from demur._utils.options import Spectrum, option
from demur.solvers.rows import as_sparse, fingerprints, sample_positions, single_precision
from demur.solvers.spectra import FEWEST_CHANNELS, Run, find_runs
from demur.tables.columns.cells import Cells, Table
from demur.tables.columns.column import (
    ENTITY,
    KINDS,
    MAX_LEVELS,
    RELATION,
    CategoryColumn,
    Column,
    IgnoredColumn,
)
from demur.tables.columns.effects import Effect, TextColumn, terms_of
from demur.tables.columns.forms import as_trained, with_form
from demur.tables.columns.infer import UNNAMED, Context, infer_column
from demur.tables.columns.names import find_column, listing, name_key, place_of
from demur.tables.columns.scalars import NumberColumn
from demur.tables.columns.spelling import Speller, present
from demur.tables.columns.vectors import SparseColumn, VectorColumn
from demur.tables.encoded import BadCells, Encoded, Fault
from demur.tables.frames import Records, as_frame, few_rows, refuse_if_shuffled, select, with_cells

# Novelty is ordinary once it comes in more columns than `_FEW`, and in more rows than both that and `_OFTEN`.
# A row is then allowed as many novel cells as all but `_RARELY` of the training rows have.
_FEW, _OFTEN, _RARELY = 5, 0.03, 0.01


@dataclass(frozen=True)
class Schema:
    """The columns of a training table. `named` is false if it was an array.

    `allowed` says how many novel cells of a kind a row may have, and still be familiar. `padded` has,
    by position, the names that had spaces round them, and `effects` what was learned of the columns that
    have too many levels or words for a feature each. The `spectra` are runs of columns, in which each number
    of a vector counts as one.
    """

    columns: tuple[Column, ...]
    named: bool = True
    allowed: Mapping[str, int] = field(default_factory=dict)
    padded: Mapping[int, str] = field(default_factory=dict)
    effects: Mapping[int, Effect] = field(default_factory=dict)
    spectra: tuple[Run, ...] = ()

    @classmethod
    def infer(
        cls,
        X: Foreign,
        *,
        kinds: Mapping[str, str] | None = None,
        decimal: str | None = None,
        day_first: bool | None = None,
        missing: tuple[float, ...] = (),
        keep_codes: bool = False,
    ) -> "Schema":
        """Type the columns of an array or frame. `kinds` overrides the choice for the columns it names."""
        table = Table.of(X)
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
        context = Context(
            Speller(table, decimal, day_first), table.names if table.named else (), missing, keep_codes
        )
        unnamed = [bool(UNNAMED.fullmatch(name.strip())) for name in table.names]

        def inferred(position: int, name: str) -> Column:
            cells = table.cells(position)
            column = infer_column(cells, context, asked.get(name), unnamed[position] and some_named)
            return with_form(column, cells) if table.matrix is None or column.codes else column

        some_named = not all(unnamed)
        columns = tuple(inferred(*placed) for placed in enumerate(table.names))
        context = replace(context, proven=frozenset(c for one in columns for c in one.codes) - {*missing})
        columns = tuple(
            inferred(i, table.names[i])
            if isinstance(c, NumberColumn) and {c.low, c.high} & context.proven
            else c
            for i, c in enumerate(columns)
        )
        if len({column.name for column in columns}) < len(columns):
            raise ValueError("Two columns have the same name but for padding. Rename one.")
        if all(column.kind == "ignored" for column in columns):
            # A user's own estimator may read text, and its rows must then be told apart by that.
            texts = [name not in asked and _is_text(table, i) for i, name in enumerate(table.names)]
            columns = tuple(
                TextColumn(c.name, c.note, role=c.role) if text else c
                for c, text in zip(columns, texts, strict=True)
            )
            if not any(texts):
                cls(columns).require_features()
        return cls(columns, table.named, padded={i: n for i, n in enumerate(table.names) if n != n.strip()})

    def require_features(self) -> None:
        """Refuse a table that has nothing for demur's own regressors."""
        if all(
            column.kind == "ignored" or (column.kind == "text" and not column.learned)
            for column in self.columns
        ):
            why = ", ".join(f"{column.name!r} ({column.note})" for column in self.columns[:8])
            ways = f"{option('kinds', 'number')} or {option('kinds', 'category')}"
            raise ValueError(f"No column can be used: {why}. Keep one with {ways}.")

    def narrowed(self, X: Foreign) -> "Schema":
        """The same types and spellings, with the ranges, medians, gaps and levels of the rows X alone."""
        table = self.table(X)
        changed = {}
        for i, position in self.positions(table).items():
            column = self.columns[i].remeasured(cells := table.cells(position))
            changed[i] = with_form(column, cells) if self.columns[i].form else column
        return replace(self.with_columns(changed), effects={})

    def unlearned(self) -> "Schema":
        """The same with no feature that is learned from the target, and so with no text."""
        return replace(self, columns=tuple(map(_unlearned, self.columns)), effects={})

    def with_columns(self, changed: Mapping[int, Column]) -> "Schema":
        columns = tuple(changed.get(i, column) for i, column in enumerate(self.columns))
        return replace(self, columns=columns) if changed else self

    def identity(self, X: Foreign, columns: Collection[int] | None = None) -> dict[int, Array]:
        """The `identity` of these columns, or of all in use, by their places."""
        table = self.table(X)
        places = self.positions(table, wanted=columns or ())
        return {
            i: self._respelled(i, table).identity(
                table.cells(places[i]) if i in places else c.repeated(table.rows)
            )
            for i, c in enumerate(self.columns)
            if (c.kind != "ignored" if columns is None else i in columns)
        }

    def row_hashes(self, X: Foreign) -> Array:
        """A hash of each row's cells: the same from a frame or a file, in single or double precision."""
        values = np.hstack(list(self.identity(X).values()))
        return fingerprints(single_precision(values))

    def loosened(self, reach: float, exempt: Collection[str | int]) -> "Schema":
        """The same with wider familiar ranges, and none at all for the columns `exempt`."""
        free = {self.position(name) for name in exempt}
        columns = (replace(c, reach=math.inf if i in free else reach) for i, c in enumerate(self.columns))
        return replace(self, columns=tuple(columns))

    def with_spectra(self, asked: Spectrum, matrix: Array) -> "Schema":
        """The same with the spectrum that was `asked` for, or with any that these encoded rows show."""
        places, owners = self._numbers
        if asked is False or (isinstance(asked, str) and asked == "auto"):
            some = matrix[sample_positions(len(matrix), 300, 0)] if matrix.shape[1] else np.zeros((0, 1))
            return replace(self, spectra=tuple(find_runs(some[:, places] * (places >= 0))) if asked else ())
        ends = asked if isinstance(asked, tuple | list) else [asked]
        run = np.zeros(0, dtype=int)
        if len(ends) in (1, 2) and all(isinstance(end, str | Real) and end is not True for end in ends):
            first, last = sorted(map(self.position, (ends[0], ends[-1])))
            run = np.flatnonzero((owners >= first) & (owners <= last))
        if np.count_nonzero(places[run] >= 0) < FEWEST_CHANNELS:
            raise ValueError(
                f"{option('spectrum')} must name the first and last of at least {FEWEST_CHANNELS} columns of "
                f"numbers, or one column of vectors, not {asked!r}."
            )
        return replace(self, spectra=((int(run[0]), int(run[-1]) + 1),))

    @cached_property
    def channels(self) -> tuple[Array, ...]:
        """The features of each spectrum."""
        runs = (self._numbers[0][start:stop] for start, stop in self.spectra)
        return tuple(run[run >= 0] for run in runs if np.count_nonzero(run >= 0) >= FEWEST_CHANNELS)

    @cached_property
    def in_spectra(self) -> frozenset[int]:
        """The columns that have no range of their own, as the gate tests a spectrum whole."""
        return frozenset(int(source) for channels in self.channels for source in self.sources[channels])

    @cached_property
    def _numbers(self) -> tuple[Array, Array]:
        """For each column, or each number of a vector: its feature (−1 unless a number) and its column."""
        firsts, places = np.searchsorted(self.sources, range(len(self.columns))), []
        for column, first in zip(self.columns, firsts, strict=True):
            width = column.width if isinstance(column, VectorColumn) else 1
            places.append(first + np.arange(width) if column.kind in ("number", "vector") else np.array([-1]))
        return np.concatenate(places), np.repeat(np.arange(len(places)), list(map(len, places)))

    def number(self, index: int) -> NumberColumn:
        """A column that is known to hold numbers."""
        column = self.columns[index]
        assert isinstance(column, NumberColumn)
        return column

    def position(self, column: str | int) -> int:
        """Which of the columns a user means, by its name or its place."""
        names = [known.name for known in self.columns]
        if isinstance(column, int | np.integer) and str(column) not in names and 0 <= column < len(names):
            return int(column)
        return place_of(names, column)

    def allowing(self, X: Foreign) -> "Schema":
        """Allow for the novelty that is ordinary among the training rows X, as it is in a wide table."""
        table = Table.of(X)
        counts, columns = defaultdict[str, Array](lambda: np.zeros(table.rows, dtype=int)), Counter[str]()
        for index, position in self.positions(table).items():
            column = self._respelled(index, table)
            for kind, rows in column.lone_rows(table.cells(position)) if math.isfinite(column.reach) else ():
                counts[kind][rows] += 1
                columns[kind] += bool(len(rows))
        allowed = {
            kind: int(np.quantile(count, 1 - _RARELY, method="higher"))
            for kind, count in counts.items()
            if columns[kind] > _FEW and np.count_nonzero(count) > max(_FEW, _OFTEN * table.rows)
        }
        return replace(self, allowed=allowed)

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
        plain = [c for c in self.columns if isinstance(c, NumberColumn) and not (c.gaps or c.missing)]
        if len(plain) < len(self.columns):
            return None
        return np.array([column.limits for column in plain]).T.copy()

    def table(self, X: Foreign, owner: str = "the model") -> Table:
        """X as sparse or dense as the training table was."""
        first, given, X = self.columns[0], X, X.given if isinstance(X, Table) else X
        if self.named or not isinstance(first, SparseColumn) or getattr(X, "column_names", ()) == ["X"]:
            return Table.of(X.toarray() if hasattr(X, "tocsr") and X.shape[1] == len(self.columns) else given)
        from sklearn.utils.validation import check_array

        X = X if hasattr(X, "tocsr") else check_array(X, ensure_all_finite=False, ensure_min_samples=0)
        if X.shape[1] != (width := first.width):
            raise ValueError(
                f"X has {X.shape[1]} features, but {owner} is expecting {width} features as input"
            )
        return Table(as_sparse(X))

    def encode(self, X: Foreign, owner: str = "the model") -> Encoded:
        """Encode each row by itself. The matrix may share memory with X."""
        positions = self.positions(table := self.table(X, owner), owner)
        records = few_rows(table.given) if self.named else None
        if records and all(plain := [self._plain_row(record, table, positions) for record in records]):
            return Encoded.sound(np.array(plain))
        if self.named and not table.named and any(c.name != str(i) for i, c in enumerate(self.columns)):
            warnings.warn(
                f"X has no column names, but {owner} was fitted with them. Its columns are taken to be "
                f"{listing([column.name for column in self.columns])}, in that order. "
                "Pass a frame to match by name.",
                DemurWarning,
                stacklevel=4,
            )
        if table.named and not self._by_name(table):
            refuse_if_shuffled(table.names)
        given, limits = table.matrix, self._limits
        if given is not None and limits is not None and ((given >= limits[0]) & (given <= limits[1])).all():
            return Encoded.sound(np.ascontiguousarray(given))
        features = np.zeros((len(self.names), table.rows))
        bad, start = [], 0
        for index, column in enumerate(self.columns):
            if not column.features:
                continue
            stop = start + len(column.features)
            column_cells = (
                table.cells(positions[index]) if index in positions else _assumed(column, table.rows)
            )
            bad += self._encode_column(
                index, self._respelled(index, table), column_cells, features[start:stop]
            )
            start = stop
        rows = Encoded.sound(np.ascontiguousarray(features.T))
        counts = defaultdict[str, Array](lambda: np.zeros(table.rows, dtype=int))
        for cells in bad:
            counts[cells.kind][cells.rows] += 1
        for cells in bad:
            rows.blame(cells, cells.rows[counts[cells.kind][cells.rows] > self.allowed.get(cells.kind, 0)])
        return rows

    def features_of(self, index: int, texts: list[str]) -> Array:
        """What one column makes of each of these cells."""
        features = np.zeros((len(self.columns[index].features), len(texts)))
        self._encode_column(index, self.columns[index], Cells(self.columns[index].name, texts), features)
        return features.T

    def _encode_column(self, index: int, column: Column, cells: Cells, out: Array) -> list[BadCells]:
        if index in self.effects:
            out[-2:] = self.effects[index](terms_of(column, cells))
        bad = column.encode(cells, out)
        return [one for one in bad if one.fault != Fault.FAR] if index in self.in_spectra else bad

    def _plain_row(self, record: Mapping[Any, Any], table: Table, positions: dict[int, int]) -> list[float]:
        """One row's features, without the cost of an array for each cell. Empty if a cell needs more care."""
        row: list[float] = []
        for index, column in enumerate(self.columns):
            if column.features:
                if index not in positions or not (
                    features := column.encode_one(record.get(table.labels[positions[index]]))
                ):
                    return []
                row += features
        return row

    def cells(self, X: Foreign, index: int) -> Cells:
        """One of the columns as X has it, whether or not it is a feature."""
        table = self.table(X)
        return table.cells(self.positions(table, wanted=[index])[index])

    def optional_cells(self, X: Foreign, index: int) -> Cells | None:
        """The same for an ignored column, which X may lack."""
        try:
            return self.cells(X, index)
        except (ValueError, KeyError):
            return None

    def arranged(self, X: Foreign) -> Foreign:
        """X with the training table's columns in their order, for code that may go by position.

        They get their training names, and each cell its training form. An ignored column that X lacks is
        left out, and so is a column of relations, which is known only with the target.
        """
        if isinstance(X := (table := Table.of(X)).given, Records):
            X = as_frame({label: X.column(label) for label in self._wanted(X.labels)}, None)
            table = Table(X := X if self.named else X.to_numpy())
        if table.sparse is not None or (self.columns[0].kind == "sparse" and not self.named):
            return X
        places, where = self.positions(table), {name: i for i, name in enumerate(table.names)}
        for i, position in places.items():
            form = self.columns[i].form
            if form and (cells := as_trained(self._respelled(i, table), table.cells(position))):
                X = with_cells(X, position, cells, form.type, form.nones)
        if not self._by_name(table):
            return X
        for i, column in enumerate(self.columns):
            if i not in places and column.role != RELATION:
                with suppress(ValueError):
                    places[i] = where[column.name] if column.name in where else self._find(table, column.name)
        given = [table.labels[places[i]] for i in sorted(places)]
        if isinstance(X, np.ndarray):
            return X[given]
        return select(
            X, given, [self._label(i, label) for i, label in zip(sorted(places), given, strict=True)]
        )

    def _wanted(self, labels: list[Any]) -> list[Any]:
        known = {name_key(column.name) for column in self.columns}
        return [label for label in labels if name_key(str(label)) in known or not self.named]

    def _label(self, index: int, given: Any) -> Any:
        name = self.padded.get(index, self.columns[index].name)
        return given if str(given) == name else name

    def _respelled(self, index: int, table: Table) -> Column:
        """A column, as it is read in a table that says it is spelled otherwise."""
        return self.columns[index].respelled(table)

    def _by_name(self, table: Table) -> bool:
        return table.named and (
            self.named or {c.name for c in self.columns if c.features} <= set(table.names)
        )

    def positions(
        self, table: Table, owner: str = "the model", wanted: Collection[int] = ()
    ) -> dict[int, int]:
        """Where in the table each column that the model uses is, and any others `wanted`."""
        used = {i: c.name for i, c in enumerate(self.columns) if c.kind != "ignored" or i in wanted}
        if self._by_name(table):
            where = {name: i for i, name in enumerate(table.names)}
            places, varied = {}, not all(self.columns[i].is_optional for i in used)
            for i, name in used.items():
                with suppress(ValueError) if varied and self.columns[i].is_optional else nullcontext():
                    places[i] = where[name] if name in where else self._find(table, name)
            return places
        if len(table.names) != len(self.columns):
            raise ValueError(
                f"X has {len(table.names)} features, but {owner} is expecting {len(self.columns)} "
                "features as input"
            )
        return {i: i for i in used}

    def _find(self, table: Table, name: str) -> int:
        # Another of the model's own columns is neither a match nor a helpful suggestion.
        others = {column.name for column in self.columns} - {name}
        folded = set(map(name_key, others)) - {name_key(name)}
        free = [n for n in table.names if n.strip() not in others and name_key(n) not in folded]
        try:
            return table.names.index(find_column(free, name))
        except ValueError as error:
            raise ValueError(f"The model needs a column that it cannot find. {error.args[0]}") from None


def _unlearned(column: Column) -> Column:
    if isinstance(column, CategoryColumn):
        return replace(column, learned=False, indicators=MAX_LEVELS)
    return (
        IgnoredColumn(column.name, column.note) if column.kind == "text" else replace(column, learned=False)
    )


def _assumed(column: Column, rows: int) -> Cells:
    taken = f"It is taken to be {column.repeated(1)[0]!r}, as in every training row."
    taken = "Each row is taken to be from a new one." if column.role == ENTITY else taken
    warnings.warn(f"There is no column {column.name!r}. {taken}", DemurWarning, stacklevel=5)
    return column.repeated(rows)


def _is_text(table: Table, position: int) -> bool:
    cells = table.cells(position)
    return cells.plain is None and bool(present(cells))
