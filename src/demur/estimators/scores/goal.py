"""What a model's answers are for: to be within a tolerance, or on the right side of a limit."""

from dataclasses import dataclass, replace

import numpy as np

from demur._utils import Array
from demur.promises.assessment import Assessment
from demur.promises.limit import Limit
from demur.promises.tolerance import Band
from demur.tables.truth import Truth

STEPS = np.array([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75])  # of half a window, from the median
PULL = 0.02  # the chance that an answer must gain, for each half window that it moves from the mean
NEAREST = np.arange(-2, 2)  # the anchors that are tried, on each side of the median
LEAST_RISK = 1e-9  # below this, rounding would decide the order of rows


@dataclass(frozen=True)
class Goal:
    """Gives each row its `risk`, the chance that its answer misses the `criterion`.

    Attributes
    ----------
    ranks : whether the risk is the score too
    window : whether the answer is the one likeliest to be right, in place of the mean
    anchors : answers whose windows hold as many of the target's common values as can be
    """

    criterion: Band | Limit
    ranks: bool = True
    window: bool = False
    anchors: Array | None = None

    def __call__(self, rows: Assessment) -> Assessment:
        assert rows.distribution is not None
        answer = self._likeliest(rows) if self.window else rows.prediction
        risk = np.maximum(1 - self.criterion.chance(rows.distribution, answer), LEAST_RISK)
        if self.window and rows.arms is not None:
            moved = np.outer(answer - rows.prediction, [1, -1])
            rows = replace(rows, arms=np.maximum(rows.arms + moved, rows.arms / 10))
        return replace(rows, prediction=answer, risk=risk, score=risk if self.ranks else rows.score)

    def settled(self, rows: Assessment, truth: Truth, common_values: Array) -> tuple["Goal", Assessment]:
        """Keep the window only if these held-out rows gain by it. Also assess them."""
        plain, band = replace(self, window=False), self.criterion
        if not (self.window and isinstance(band, Band) and band.is_bounded):
            return plain, plain(rows)
        moving = replace(self, anchors=_anchors(band, common_values))
        first, second = plain(rows), moving(rows)
        assert first.risk is not None
        assert second.risk is not None
        # A gain counts only among the rows that might be answered.
        gains = band.right(truth, second.prediction) * 1.0 - band.right(truth, first.prediction)
        gains *= (1 - np.minimum(first.risk, second.risk)) ** 4
        return (moving, second) if gains.sum() > np.sqrt(gains @ gains) else (plain, first)

    def _likeliest(self, rows: Assessment) -> Array:
        band, likely, mean = self.criterion, rows.distribution, rows.prediction[:, None]
        assert isinstance(band, Band)
        assert likely is not None
        median = likely.rough_quantiles(0.5).T
        low, high = band.truths(median)
        half, centred = (high - low) / 2, 2 * median - (low + high) / 2
        tried = [mean, centred + half * STEPS]
        if self.anchors is not None:
            tried.append(self.anchors.take(np.searchsorted(self.anchors, centred) + NEAREST, mode="clip"))
        answers = np.hstack(tried).clip(*likely.support)
        merit = band.chance(likely, answers) - PULL * np.abs(answers - mean) / np.maximum(half, 1e-100)
        return answers[np.arange(len(answers)), np.round(merit, 9).argmax(axis=1)]


def _anchors(band: Band, values: Array) -> Array | None:
    """For each value, the answer midway among those that are right for it and for as many as follow it."""
    if not len(values):
        return None
    least, most = band.answers(values)
    last = np.maximum(np.searchsorted(least, most, "right") - 1, np.arange(len(values)))
    return np.unique((least[last] + most) / 2)
