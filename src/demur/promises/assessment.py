"""What a model says of rows, in the terms that a promise reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from demur._utils import Array
from demur.tables.encoded import Reason

NOISY = Reason("noisy", "the error expected on rows like this is too large for the promise")


@dataclass(frozen=True)
class Assessment:
    """What a fitted model says of rows, before any promise is applied.

    `scale` is the size of error to expect, and `score` ranks the rows: lower is surer. `segment` has the
    codes of `Segments`, if the model has any.
    """

    prediction: Array
    scale: Array
    score: Array
    familiar: Array
    segment: Any = None

    @classmethod
    def join(cls, parts: "Sequence[Assessment]") -> "Assessment":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        joined: list[Any] = [None if own[0] is None else np.concatenate(own) for own in columns]
        return cls(*joined)

    def __len__(self) -> int:
        return len(self.prediction)

    def __getitem__(self, index: Any) -> "Assessment":
        parts: list[Any] = [None if part is None else part[index] for part in vars(self).values()]
        return Assessment(*parts)

    @property
    def uncertainty(self) -> Array:
        return np.where(self.familiar, self.score, np.inf)
