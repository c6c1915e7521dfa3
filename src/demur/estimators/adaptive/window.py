"""The latest labelled rows, declined ones included, by which the threshold is steered."""

from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from demur._utils import Array
from demur.promises.policy import conformal_width

ROWS, _FEWEST = 600, 20


@dataclass(frozen=True)
class Window:
    """For each row its score, the size of tolerance that it `needed`, and its error over its scale."""

    score: Array
    needed: Array
    ratio: Array

    @classmethod
    def empty(cls) -> "Window":
        return cls(np.zeros(0), np.zeros(0), np.zeros(0))

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, index: Any) -> "Window":
        return Window(self.score[index], self.needed[index], self.ratio[index])

    def __add__(self, other: "Window") -> "Window":
        return Window(*map(np.append, vars(self).values(), vars(other).values()))

    def stretched(self, factor: float) -> "Window":
        """The same results, had every score and scale been this many times larger."""
        return Window(self.score * factor, self.needed, self.ratio / factor)

    def miss_rate(self, size: float) -> float:
        return float((self.needed > size).mean()) if len(self) else 0.0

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

    def widths(self, threshold: float, level: float) -> tuple[float, float]:
        """The intervals' half-widths in scales, for answered rows and for the others."""
        sides = (self.score <= threshold, self.score > threshold)
        inside, outside = (conformal_width(self.ratio[side], np.ones(side.sum()), level) for side in sides)
        return inside, outside
