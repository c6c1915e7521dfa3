"""What an adaptive model has promised: what makes an answer right, and the parts that must each hold."""

from dataclasses import dataclass, replace

import numpy as np

from demur._utils import Array
from demur.estimators.adaptive.window import Window
from demur.promises.assessment import Assessment
from demur.promises.limit import Limit
from demur.promises.segments import UNSEEN, Segments
from demur.promises.tolerance import Band
from demur.tables.batch import Batch
from demur.tables.columns.schema import Schema
from demur.tables.truth import Truth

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
