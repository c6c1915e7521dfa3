"""What a declining regressor says about each row."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np

from demur._utils import Array, Foreign, Index
from demur.estimators.arguments import Range
from demur.promises.assessment import Assessment
from demur.promises.policy import Ruling
from demur.tables.columns.targets import Name
from demur.tables.frames import as_frame, index_of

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
        accepted, familiar = ruling.accepted, rows.familiar
        return cls(
            np.where(accepted, rows.prediction, np.nan),
            accepted,
            np.where(familiar & ~accepted, ruling.reason, unfamiliar),
            rows.uncertainty,
            *rows.interval(ruling.width, limits),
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
