"""An adaptive model's promise, its latest results, and the distribution that follows from them."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from demur._utils import Array, Index
from demur.estimators.arguments import Range
from demur.promises.assessment import Assessment
from demur.promises.distribution import Distribution, Histograms
from demur.promises.limit import Limit
from demur.promises.policy import conformal_width
from demur.promises.segments import UNSEEN, Segments
from demur.promises.tolerance import Band
from demur.tables.batch import Batch
from demur.tables.columns.schema import Schema
from demur.tables.truth import Truth

# The latest labelled rows, declined ones included, by which the threshold is steered.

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


# An adaptive model's distribution: each prediction, plus or minus the latest errors, to its scale.

_SHARES = np.r_[1:10, 9.5, 9.8, 9.95, 10] / 10
_BANDS, _PRIOR = 3, 30  # bands of the score, and the rows that all the errors count for in each


@dataclass(frozen=True)
class LatestErrors:
    """For the rows around each of the `scores`, the distribution function at the `knots`.

    The scale is learned with drift in its errors, so it varies too little. The bands make up for that.
    """

    knots: Array
    scores: Array
    levels: Array

    @classmethod
    def of(cls, window: Window) -> "LatestErrors":
        ratios, scores = (window.ratio, window.score) if len(window) >= _BANDS else np.ones((2, _BANDS))
        sizes, middles, shares = np.quantile(ratios, _SHARES), [], []
        for band in np.array_split(np.argsort(scores, kind="stable"), _BANDS):
            middles.append(np.median(scores[band]))
            # One more error than was seen lies beyond them all.
            below = (ratios[band, None] <= sizes).sum(axis=0) + _PRIOR * _SHARES
            shares.append(np.r_[below / (len(band) + _PRIOR + 1), 1])
        sizes, within = np.r_[sizes, 2 * sizes[-1] + 1], np.array(shares)
        return cls(np.r_[-sizes[::-1], sizes], np.array(middles), (1 + np.c_[-within[:, ::-1], within]) / 2)

    def __call__(self, rows: Assessment, scores: Array, support: Range) -> Distribution:
        weights = np.column_stack([np.interp(scores, self.scores, band) for band in np.eye(_BANDS)])
        errors = Histograms(
            self.knots, np.einsum("ib,bk->ik", weights, self.levels), rows.prediction, rows.scale
        )
        return Distribution(rows.prediction, rows.familiar, (errors,), support)


# What an adaptive model has promised: what makes an answer right, and the parts that must each hold.

MOST_SEGMENTS = 50
OTHERS = "other values"
_FAR = 2.0  # in expected errors; about a tenth of errors are larger


@dataclass(frozen=True)
class Terms:
    """There is a part for each segment, or with a limit one for its passes and then one for its fails.

    The values of a column that `segments` lacks make one more segment, the last.
    """

    goal: Band | Limit
    segments: Segments | None = None

    @property
    def size(self) -> float:
        """An answer is wrong if it `needed` more than this."""
        return self.goal.size if isinstance(self.goal, Band) else 0.0

    @property
    def sides(self) -> int:
        return 1 if isinstance(self.goal, Band) else 2

    @property
    def labels(self) -> list[str]:
        """Those of the parts. A promise that is all one has none."""
        verdicts = [] if isinstance(self.goal, Band) else ["passes", "fails"]
        if self.segments is None:
            return verdicts
        names = [str(value) for value in self.segments.values]
        if self.segments.column is not None:
            names.append(OTHERS)
        return [f"{name}: {verdict}" for name in names for verdict in verdicts] or names

    def placed(self, schema: Schema, batch: Batch, rows: Assessment) -> Assessment:
        """The same, with each row's segment."""
        if self.segments is None:
            return rows
        return replace(rows, segment=self.segments(schema, batch, rows.prediction))

    def parts(self, rows: Assessment) -> Array:
        """The part that each of the `placed` rows is in."""
        parts = np.zeros(len(rows), dtype=np.int64)
        if self.segments is not None:
            last = len(self.labels) // self.sides - 1
            parts += self.sides * np.where(rows.segment == UNSEEN, last, rows.segment)
        return parts + ~self.goal.met(rows.prediction) if isinstance(self.goal, Limit) else parts

    def scores(self, rows: Assessment) -> Array:
        """Lower is surer. With a limit it is the expected error over the distance to the limit."""
        if isinstance(self.goal, Band):
            return rows.uncertainty
        ends = (np.abs(rows.prediction - end) for end in (self.goal.at_least, self.goal.at_most))
        return np.where(rows.familiar, 1 / np.maximum(np.minimum(*ends) / rows.scale, 1e-9), np.inf)

    def results(self, truth: Truth, y: Array, rows: Assessment) -> Window:
        """How `placed` rows fared. `y` has a number for each true value, though it be censored."""
        if isinstance(self.goal, Band):
            needed = self.goal.needed(truth, rows.prediction)
        else:
            needed = np.where(self.goal.right(truth, rows.prediction), 0.0, np.inf)
        ratio = np.abs(y - rows.prediction) / rows.scale
        return Window(self.scores(rows), np.where(rows.familiar, needed, np.inf), ratio, self.parts(rows))

    def far_off(self, results: Window) -> Array:
        """The rows that the model got badly wrong. A verdict cannot show that, as it may be right by luck."""
        return results.needed > self.size if isinstance(self.goal, Band) else results.ratio > _FAR

    def share_far_off(self, results: Window) -> float:
        return float(self.far_off(results).mean()) if len(results) else 0.0


def commonest_segments(each: str | int, schema: Schema, batch: Batch, prediction: Array) -> Segments:
    segments = Segments.learn(each, schema, batch, prediction)
    if len(segments.values) <= MOST_SEGMENTS:
        return segments
    counts = np.bincount(segments(schema, batch, prediction) + 1, minlength=len(segments.values) + 1)[1:]
    kept = np.sort(np.argsort(-counts, kind="stable")[:MOST_SEGMENTS])
    return replace(segments, values=tuple(segments.values[code] for code in kept))
