"""What a declining regressor says about each row."""

from dataclasses import dataclass, fields
from importlib.util import find_spec
from typing import Any

import narwhals as nw
import numpy as np

from demur._base import Array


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

    def __len__(self) -> int:
        return len(self.accepted)

    def to_frame(self, backend: Any = None) -> Any:
        """The six arrays as a "pandas", "polars" or "pyarrow" frame: by default the first installed."""
        backend = backend or next(name for name in ("pandas", "polars", "pyarrow") if find_spec(name))
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return nw.from_dict(columns | {"reason": self.reason.tolist()}, backend=backend).to_native()


def join(parts: list[Decisions]) -> Decisions:
    return Decisions(
        *(np.concatenate([getattr(p, field.name) for p in parts]) for field in fields(Decisions))
    )
