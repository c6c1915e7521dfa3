"""What a model says of rows, in the terms that a promise reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._utils import Array, Index
from demur.promises.distribution import Distribution
from demur.tables.encoded import Reason

_SEGMENTS = 2**24  # more than a model can have
NOISY = Reason("noisy", "the error expected on rows like this is too large for the promise")


@dataclass(frozen=True)
class Assessment:
    """What a fitted model says of rows, before any promise is applied.

    Attributes
    ----------
    prediction : the answer that it would give
    scale : the size of error to expect
    score : what ranks the rows; lower is surer
    segment : the codes of `Segments`, if the model has any
    risk : the estimated chance that the answer misses the model's goal, if it has one
    arms : (n, 2), how far the likely values reach below and above the prediction; by default `scale`
    novelty : if the model has links, a number with bit j set if the row's cluster under link j is new
    distribution : what the risk and the arms come from. It is too large to keep, so evidence is `bare`
    """

    prediction: Array
    scale: Array
    score: Array
    familiar: Array
    segment: Any = None
    risk: Array | None = None
    arms: Array | None = None
    novelty: Array | None = None
    distribution: Distribution | None = None

    @classmethod
    def join(cls, parts: "Sequence[Assessment]") -> "Assessment":
        columns = zip(*(vars(part.bare).values() for part in parts), strict=True)
        joined: list[Any] = [None if parts[0] is None else np.concatenate(parts) for parts in columns]
        return cls(*joined)

    def __len__(self) -> int:
        return len(self.prediction)

    def __getitem__(self, index: Index) -> "Assessment":
        parts: list[Any] = [None if part is None else part[index] for part in vars(self).values()]
        return Assessment(*parts)

    @property
    def bare(self) -> "Assessment":
        return self if self.distribution is None else replace(self, distribution=None)

    @property
    def novelties(self) -> Array:
        return np.zeros(len(self), dtype=int) if self.novelty is None else self.novelty

    @property
    def part(self) -> Array | None:
        """The segment and the novelty as one number, which is all that judging needs beside the answer."""
        if self.novelty is None:
            return self.segment
        return _SEGMENTS * self.novelty + (0 if self.segment is None else self.segment)

    @classmethod
    def of_answers(cls, prediction: Array, part: Array) -> "Assessment":
        ones, novelty = np.ones(len(prediction)), (part + 1) // _SEGMENTS
        return cls(prediction, ones, ones, ones > 0, part - _SEGMENTS * novelty, novelty=novelty)

    def interval(self, width: Array | float, limits: tuple[float, float]) -> tuple[Array, Array]:
        """`width` times the reach on each side, or without end for an unfamiliar row."""
        below, above = self.reach
        return (
            np.where(self.familiar, (self.prediction - width * below).clip(*limits), -np.inf),
            np.where(self.familiar, (self.prediction + width * above).clip(*limits), np.inf),
        )

    @property
    def reach(self) -> tuple[Array, Array]:
        """The units of an interval's lower and upper side."""
        return (self.scale, self.scale) if self.arms is None else (self.arms[:, 0], self.arms[:, 1])

    @property
    def uncertainty(self) -> Array:
        return np.where(self.familiar, self.score, np.inf)
