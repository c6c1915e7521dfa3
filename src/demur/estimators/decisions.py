"""What a declining regressor says about each row."""

from collections import Counter
from dataclasses import dataclass, fields
from importlib.util import find_spec
from typing import Any

import narwhals as nw
import numpy as np

from demur._base import Array
from demur.promises.policy import Ruling
from demur.scores.scorer import Assessment


@dataclass(frozen=True)
class Decisions:
    """One entry for each row, in order.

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

    @classmethod
    def of(cls, rows: Assessment, unfamiliar: Array, ruling: Ruling) -> "Decisions":
        accepted, half = ruling.accepted, np.where(rows.familiar, ruling.width * rows.scale, np.inf)
        reason = np.where(rows.familiar & ~accepted, ruling.reason, unfamiliar)
        answer = np.where(accepted, rows.prediction, np.nan)
        return cls(answer, accepted, reason, rows.uncertainty, rows.prediction - half, rows.prediction + half)

    def __len__(self) -> int:
        return len(self.accepted)

    def to_frame(self, backend: Any = None) -> Any:
        """The six arrays as a "pandas", "polars" or "pyarrow" frame: by default the first installed."""
        backend = backend or next(name for name in ("pandas", "polars", "pyarrow") if find_spec(name))
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return nw.from_dict(columns | {"reason": list(map(str, self.reason))}, backend=backend).to_native()


def join(parts: list[Decisions]) -> Decisions:
    return Decisions(
        *(np.concatenate([getattr(p, field.name) for p in parts]) for field in fields(Decisions))
    )


def tally(reasons: Array) -> Counter[tuple[str, str | None]]:
    """Count the declined rows by their kind of reason, and the column that it names if any."""
    return Counter((reason.kind, reason.column) for reason in reasons.tolist() if reason)
