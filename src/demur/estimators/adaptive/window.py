"""The latest labelled rows, declined ones included, by which the threshold is steered."""

from dataclasses import dataclass
from math import inf

import numpy as np

from demur._utils import Array, Index
from demur.promises.policy import conformal_width

ROWS, _FEWEST = 600, 20
_ENOUGH = 100  # the rows of a part that set its threshold with no help from others


@dataclass(frozen=True)
class Window:
    """For each row: its score, the tolerance that it `needed`, its error over its scale, and its part."""

    score: Array
    needed: Array
    ratio: Array
    part: Array

    @classmethod
    def empty(cls) -> "Window":
        return cls(np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, index: Index) -> "Window":
        return Window(self.score[index], self.needed[index], self.ratio[index], self.part[index])

    def __add__(self, other: "Window") -> "Window":
        return Window(*map(np.append, vars(self).values(), vars(other).values()))

    def stretched(self, factor: float) -> "Window":
        """The same results, had every score and scale been this many times larger."""
        return Window(self.score * factor, self.needed, self.ratio / factor, self.part)

    @property
    def familiar(self) -> "Window":
        return self[np.isfinite(self.score)]

    def latest(self) -> "Window":
        """The last `ROWS` of each part."""
        order = np.argsort(self.part, kind="stable")
        ends = np.searchsorted(self.part[order], self.part[order], "right")
        return self[np.sort(order[ends - np.arange(len(order)) <= ROWS])]

    def guiding(self, part: int, sides: int) -> "Window":
        """The rows of a part and, if those are few, the latest with its verdict from other segments."""
        chosen = self.part == part
        if (lacking := _ENOUGH - chosen.sum()) > 0:
            chosen[np.flatnonzero(~chosen & (self.part % sides == part % sides))[-lacking:]] = True
        return self[chosen]

    def threshold(self, size: float, aim: float) -> float:
        """The loosest at which these rows miss at the rate `aim` or less, or −inf."""
        order = np.argsort(self.score, kind="stable")
        score, count = np.append(self.score[order], inf), np.arange(1, len(order) + 1)
        met = (
            (np.cumsum(self.needed[order] > size) <= aim * count) & (count >= _FEWEST) & (np.diff(score) > 0)
        )
        if not met.any():
            return -inf
        last = np.flatnonzero(met)[-1]
        return float(min((score[last] + score[last + 1]) / 2, 1.5 * score[last]))

    def widths(self, answered: Array, level: float) -> tuple[float, float]:
        """The intervals' half-widths in scales, for the rows marked `answered` and for the others."""
        sides = (answered, ~answered)
        inside, outside = (conformal_width(self.ratio[side], np.ones(side.sum()), level) for side in sides)
        return inside, outside
