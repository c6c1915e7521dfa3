"""What a declining regressor says about each row."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np

from demur._utils import Array, Foreign, Index
from demur.estimators.arguments import Range
from demur.promises.assessment import Assessment
from demur.promises.policy import Ruling
from demur.tables.batch import count_rows
from demur.tables.columns.cells import Cells, Table, label
from demur.tables.columns.infer import spell
from demur.tables.columns.names import fold
from demur.tables.columns.spelling import Speller
from demur.tables.columns.targets import Name
from demur.tables.encoded import reasons
from demur.tables.frames import Records, as_frame, as_rows, beside, index_of

COLUMNS = (
    "prediction",
    "accepted",
    "reason",
    "uncertainty",
    "lower",
    "upper",
    "verdict",
    "probability",
    "learned",
)


@dataclass(frozen=True)
class Decisions:
    """One entry for each row, in order. For several targets each array is (m, k), in the order of `targets`.

    Index it as an array, to take some of its rows.

    Attributes
    ----------
    prediction : (m,) floats, NaN where declined
    accepted : (m,) booleans
    reason : (m,) strings, empty where answered
    uncertainty : (m,) floats
        The score that ranks the rows: lower is surer, and an unfamiliar row has inf. It is not a standard
        deviation: for that, use the model's `distribution`.
    lower, upper : (m,) floats, infinite for an unfamiliar row
    verdict : (m,) strings or None
        With a limit: "pass", "fail", or "" where declined.
    probability : (m,) floats or None
        The estimated chance that the row's answer or verdict is right, or would be; NaN for an unfamiliar
        row. It is an estimate: only the promise is a guarantee. A model from before version 0.3 has none.
    learned : (m,) integers or None
        From an adaptive model: how many labels it had when it decided.

    Examples
    --------
    >>> import numpy as np, demur
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(size=(400, 2))
    >>> y = 10 * X[:, 0] + rng.normal(0, 0.1 + X[:, 1])
    >>> said = demur.SelectiveRegressor(demur.LeastSquares()).fit(X, y).decide([[0.5, 0.1], [50, 0.1]])
    >>> said.prediction.round()
    array([ 5., nan])
    >>> said.reason[1].kind
    'unfamiliar'
    """

    prediction: Array
    accepted: Array
    reason: Array
    uncertainty: Array
    lower: Array
    upper: Array
    _: KW_ONLY
    verdict: Array | None = None
    probability: Array | None = None
    learned: Array | None = None
    targets: tuple[Name, ...] = ()
    index: Foreign = None

    @classmethod
    def of(cls, rows: Assessment, unfamiliar: Array, ruling: Ruling, limits: Range) -> Self:
        accepted, familiar, (below, above) = ruling.accepted, rows.familiar, rows.reach
        return cls(
            np.where(accepted, rows.prediction, np.nan),
            accepted,
            np.where(familiar & ~accepted, ruling.reason, unfamiliar),
            rows.uncertainty,
            np.where(familiar, (rows.prediction - ruling.width * below).clip(*limits), -np.inf),
            np.where(familiar, (rows.prediction + ruling.width * above).clip(*limits), np.inf),
            verdict=ruling.verdict,
            probability=None
            if ruling.probability is None
            else np.where(familiar, ruling.probability, np.nan),
        )

    @classmethod
    def of_columns(
        cls, columns: dict[str, Array], targets: tuple[Name, ...] = (), index: Foreign = None
    ) -> Self:
        return cls(**columns, targets=targets, index=index)

    def __len__(self) -> int:
        return len(self.accepted)

    def __getitem__(self, rows: Index | int | list[int]) -> Self:
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        columns = {name: column[rows] for name, column in self.entries.items()}
        return self.of_columns(columns, self.targets, None if self.index is None else self.index[rows])

    @property
    def entries(self) -> dict[str, Array]:
        """The arrays that it has, by name."""
        return {name: column for name in COLUMNS if (column := getattr(self, name)) is not None}

    def by_target(self) -> list[Self]:
        if not self.targets:
            return [self]
        entries = self.entries.items()
        return [
            self.of_columns({name: column[:, j] for name, column in entries})
            for j in range(len(self.targets))
        ]

    def columns_of(self, names: Iterable[str]) -> dict[str, Array]:
        """Some arrays as the columns of a table. With several targets each name starts with its target's."""
        chosen = {name: self.entries[name] for name in names if name in self.entries}
        if not self.targets:
            return chosen
        return {f"{t}_{name}": chosen[name][:, j] for j, t in enumerate(self.targets) for name in chosen}

    def indexed_as(self, X: Foreign) -> Self:
        return self if (index := index_of(X)) is None else replace(self, index=index)

    def to_records(self) -> list[dict[str, Foreign]]:
        """A dict for each row, as strict JSON: NaN and infinity are None. Several targets nest by name."""

        def plain(cell: list[float] | str | float) -> object:
            if isinstance(cell, list):
                return dict(zip(map(str, self.targets), map(plain, cell), strict=True))
            return str(cell) if isinstance(cell, str) else cell if math.isfinite(cell) else None

        entries = self.entries
        columns = (entry.tolist() for entry in entries.values())
        return [dict(zip(entries, map(plain, row), strict=True)) for row in zip(*columns, strict=True)]

    def to_frame(self, backend: str | None = None) -> Foreign:
        """The arrays as a "pandas", "polars" or "pyarrow" frame: by default the first installed.

        A pandas frame has the index of the one that was decided, so it joins to that.
        """
        columns = self.columns_of(COLUMNS).items()
        frame = as_frame(
            {name: list(map(str, v)) if v.dtype == object else v for name, v in columns}, backend
        )
        return frame if self.index is None or index_of(frame) is None else frame.set_axis(self.index)


def join(parts: Sequence[Decisions]) -> Decisions:
    return _combined(parts, np.concatenate, parts[0].targets)


def side_by_side(parts: Sequence[Decisions], targets: tuple[Name, ...]) -> Decisions:
    """Each target's decisions as one. `targets` is empty for a lone one."""
    return _combined(parts, np.column_stack, targets) if targets else parts[0]


def _combined(
    parts: Sequence[Decisions], combine: Callable[[list[Array]], Array], targets: tuple[Name, ...]
) -> Decisions:
    columns = {name: combine([part.entries[name] for part in parts]) for name in parts[0].entries}
    return Decisions.of_columns(columns, targets)


def tally(reasons: Array) -> Counter[tuple[str, str | None]]:
    """Count the declined rows by their kind of reason, and the column that it names if any."""
    return Counter((reason.kind, reason.column) for reason in reasons.ravel().tolist() if reason)


# Decisions as they come back: from `decide`, as its records, or as columns of a file of answers.

DECIDED_BY = "decided_by"  # the column of a log that has the model's id
_NEEDED = ("accepted", "prediction")


def result_names(targets: Sequence[Name], results: Sequence[str]) -> list[str]:
    return [f"{target}_{name}" for target in targets for name in results] or list(results)


def holds_decisions(names: Sequence[str], targets: Sequence[Name]) -> bool:
    return set(map(fold, result_names(targets, _NEEDED))) <= set(map(fold, names))


def recorded(given: Foreign, X: Foreign, targets: Sequence[Name] = ()) -> Decisions:
    """What was said of the rows of X. From a table, only `accepted`, `prediction` and `learned` are read."""
    if isinstance(given, Decisions):
        if given.index is not None and (index := index_of(X)) is not None and not index.equals(given.index):
            places = given.to_frame("pandas").assign(place=range(len(given)))["place"]
            given = given[np.asarray(beside(X, "decisions", places))]
        return _one_each(given, X)
    given = as_rows(beside(X, "decisions", given))
    if isinstance(given, Records) and targets:
        given = Records(map(_flattened, given))
    if isinstance(given, np.ndarray) or not holds_decisions((table := Table(given)).names, targets):
        raise ValueError(
            "decisions must be what decide returned, or a table with its accepted and prediction."
        )
    prefixes = [f"{target}_" for target in targets] or [""]
    return _one_each(side_by_side([_read(table, prefix) for prefix in prefixes], tuple(targets)), X)


def _one_each(decisions: Decisions, X: Foreign) -> Decisions:
    if len(decisions) != (rows := count_rows(X)):
        raise ValueError(f"decisions must have one value for each of the {rows} rows, not {len(decisions)}.")
    return decisions


def _flattened(record: Mapping[str, Foreign]) -> dict[str, Foreign]:
    nested = {name: cell for name, cell in record.items() if isinstance(cell, Mapping)}
    return {
        **record,
        **{f"{target}_{name}": value for name in nested for target, value in nested[name].items()},
    }


def _read(table: Table, prefix: str) -> Decisions:
    accepted, prediction = _booleans(table.find(f"{prefix}accepted")), _numbers(table, f"{prefix}prediction")
    if not np.isfinite(prediction[accepted]).all():
        raise ValueError("Each answered row needs its prediction. Give the decisions as they were written.")
    learned, unknown = _learned(table), np.full(len(accepted), np.nan)
    answer = np.where(accepted, prediction, np.nan)
    return Decisions(answer, accepted, reasons(len(accepted)), unknown, unknown, unknown, learned=learned)


def learned_in(table: Table) -> Array:
    """How many labels the model had as it decided each row. NaN where it was not adaptive."""
    return _numbers(table, "learned") if "learned" in map(fold, table.names) else np.full(table.rows, np.nan)


def _learned(table: Table) -> Array | None:
    if not (adaptive := np.isfinite(learned := learned_in(table))).any():
        return None
    if not adaptive.all():
        raise ValueError(
            f"{(~adaptive).sum():,} of these decisions have no 'learned', so a fixed model gave them and an "
            "adaptive one the rest. Give one model's decisions."
        )
    return learned.astype(np.int64)


def _booleans(cells: Cells) -> Array:
    texts, codes = cells.distinct
    if odd := set(map(label, texts)) - {"true", "false", "1", "0"}:
        raise ValueError(
            f"{cells.name!r} must be True or False, not {min(odd)!r}. Give it as it was written."
        )
    return np.array([label(text) in ("true", "1") for text in texts], dtype=bool)[codes]


def _numbers(table: Table, name: str) -> Array:
    column = spell(cells := table.find(name), Speller(table, table.decimal), "number")
    assert column is not None
    return column.values(cells)
