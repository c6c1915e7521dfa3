"""What a declining regressor says about each row."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from demur._utils import Array
from demur.estimators.arguments import ANY_VALUE, Range
from demur.promises.assessment import Assessment
from demur.promises.policy import Ruling
from demur.tables.given import as_frame


@dataclass(frozen=True)
class Decisions:
    """One entry for each row, in order. For several targets each array is (m, k), in the order of `targets`.

    Index it as an array, to take some of its rows.

    Attributes
    ----------
    prediction : (m,) floats, NaN where declined
    accepted : (m,) booleans
    reason : (m,) strings, empty where answered
    uncertainty : (m,) floats; lower is surer, and an unfamiliar row has inf
    lower, upper : (m,) floats, infinite for an unfamiliar row
    """

    prediction: Array
    accepted: Array
    reason: Array
    uncertainty: Array
    lower: Array
    upper: Array

    # These describe the arrays, and are not among the fields, which all have an entry for each row.
    targets: ClassVar[tuple[Any, ...]] = ()
    index: ClassVar[Any] = None

    @staticmethod
    def of(rows: Assessment, unfamiliar: Array, ruling: Ruling, limits: Range = ANY_VALUE) -> "Decisions":
        accepted, half = ruling.accepted, np.where(rows.familiar, ruling.width * rows.scale, np.inf)
        reason = np.where(rows.familiar & ~accepted, ruling.reason, unfamiliar)
        answer = np.where(accepted, rows.prediction, np.nan)
        lower, upper = (
            np.where(rows.familiar, end.clip(*limits), end)
            for end in (rows.prediction - half, rows.prediction + half)
        )
        said = answer, accepted, reason, rows.uncertainty, lower, upper
        return Decisions(*said) if ruling.verdict is None else Verdicts(*said, ruling.verdict)

    def __len__(self) -> int:
        return len(self.accepted)

    def __getitem__(self, rows: Any) -> Self:
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        taken = type(self)(*(entry[rows] for entry in self.entries.values()))
        return taken.described(self.targets, None if self.index is None else self.index[rows])

    @property
    def entries(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def columns_of(self, names: Iterable[str]) -> dict[str, Array]:
        """Some arrays as the columns of a table. With several targets each name starts with its target's."""
        own = {name: self.entries[name] for name in names}
        if not self.targets:
            return own
        return {f"{target}_{name}": own[name][:, j] for j, target in enumerate(self.targets) for name in own}

    def described(self, targets: tuple[Any, ...], index: Any = None) -> Self:
        vars(self).update(targets=targets, index=index)
        return self

    def indexed_as(self, X: Any) -> Self:
        return self.described(self.targets, X.index if hasattr(X, "iloc") else None)

    def to_records(self) -> list[dict[str, Any]]:
        """A dict for each row, as strict JSON: NaN and infinity are None. Several targets nest by name."""

        def plain(cell: Any) -> Any:
            if isinstance(cell, list):
                return dict(zip(map(str, self.targets), map(plain, cell), strict=True))
            return str(cell) if isinstance(cell, str) else cell if math.isfinite(cell) else None

        columns = (entry.tolist() for entry in self.entries.values())
        return [dict(zip(self.entries, map(plain, row), strict=True)) for row in zip(*columns, strict=True)]

    def to_frame(self, backend: Any = None) -> Any:
        """The arrays as a "pandas", "polars" or "pyarrow" frame: by default the first installed.

        A pandas frame has the index of the one that was decided, so it joins to that.
        """
        columns = {
            name: list(map(str, v)) if v.dtype == object else v
            for name, v in self.columns_of(self.entries).items()
        }
        frame = as_frame(columns, backend)
        return frame.set_axis(self.index) if self.index is not None and hasattr(frame, "iloc") else frame


@dataclass(frozen=True)
class Verdicts(Decisions):
    """`Decisions` against a limit. `verdict` is "pass", "fail", or "" where declined."""

    verdict: Array


def join(parts: Sequence[Decisions]) -> Decisions:
    return _combined(parts, np.concatenate).described(parts[0].targets)


def side_by_side(parts: Sequence[Decisions], targets: tuple[Any, ...]) -> Decisions:
    return _combined(parts, np.column_stack).described(targets)


def _combined(parts: Sequence[Decisions], combine: Callable[[list[Array]], Array]) -> Decisions:
    return type(parts[0])(*(combine([part.entries[name] for part in parts]) for name in parts[0].entries))


def tally(reasons: Array) -> Counter[tuple[str, str | None]]:
    """Count the declined rows by their kind of reason, and the column that it names if any."""
    return Counter((reason.kind, reason.column) for reason in reasons.ravel().tolist() if reason)
