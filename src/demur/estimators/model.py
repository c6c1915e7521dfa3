"""The fitted parts that turn a table into an `Assessment`."""

from dataclasses import dataclass, replace

import numpy as np

from demur._utils import Array, Foreign
from demur.estimators.arguments import ANY_VALUE, Range
from demur.estimators.learners.learner import Predictor
from demur.estimators.scores.causes import Examples
from demur.estimators.scores.forecaster import Forecaster, Goal
from demur.estimators.scores.scorer import Scorer
from demur.promises.assessment import Assessment
from demur.promises.distribution import Distribution
from demur.promises.segments import Segments
from demur.promises.shift import Unreached
from demur.solvers.rows import Signals
from demur.tables.batch import Batch
from demur.tables.columns.cells import Table
from demur.tables.columns.schema import Schema
from demur.tables.encoded import reasons
from demur.tables.frames import alike
from demur.tables.links import Link, novelty

# The quantiles that shape an interval. At a round level a histogram can be flat, and rounding would choose.
INTERVAL = (0.0500001, 0.9499999)
LEAST_ARM = 0.1  # an interval's least side, in scales


@dataclass(frozen=True)
class Level:
    """True values have moved to `shift` + `factor` times what they were."""

    shift: float = 0.0
    factor: float = 1.0

    @classmethod
    def between(cls, said: Array, y: Array) -> "Level | None":
        """The shift or the factor that takes predictions nearest the true values, if one clearly does."""
        said, y = said[known := np.isfinite(y)], y[known]
        if len(y) < 5:
            return None
        tried = [cls(float(np.median(y - said)))]
        if (said > 0).all() and (factor := float(np.median(y / said))) > 0:
            tried.append(cls(0.0, factor))
        best = min(tried, key=lambda level: np.abs(y - level(said)).mean())
        moved, scatter = np.abs(best(said) - said).mean(), np.abs(y - best(said)).mean()
        return best if moved > 3 * scatter / np.sqrt(len(y)) else None

    def __call__(self, values: Foreign) -> Foreign:
        return self.shift + self.factor * values

    def undone(self, values: Array) -> Array:
        return (values - self.shift) / self.factor

    def applied(self, rows: Assessment, limits: Range) -> Assessment:
        prediction = self(rows.prediction).clip(*limits)
        rows = replace(rows, prediction=prediction, scale=self.factor * rows.scale)
        if (likely := rows.distribution) is None:
            return rows
        parts = tuple(replace(p, shift=self(p.shift), scale=self.factor * p.scale) for p in likely.parts)
        return with_distribution(rows, replace(likely, mean=prediction, parts=parts, support=limits))


@dataclass(frozen=True)
class Model:
    """All that deciding needs, but for the policy. Its `links` tell known clusters from new ones.

    A later calibration may have found another `level`, or a miss to have so many times the `odds` expected.
    """

    schema: Schema
    predictor: Predictor
    scorer: Scorer
    segments: Segments | None = None
    range: Range = ANY_VALUE
    examples: Examples | None = None
    unreached: Unreached | None = None
    forecaster: Forecaster | None = None
    goal: Goal | None = None
    links: tuple[Link, ...] = ()
    level: Level | None = None
    odds: float = 1.0

    @property
    def reads_table(self) -> bool:
        """Whether it calls a user's own estimator or ranking."""
        return self.predictor.reads_table or callable(self.scorer.ranking.by)

    def scored_as(self, ratios: Array) -> "Model":
        """The same on the scale of refits, where it expects these `ratios` of their errors, by novelty.

        A threshold that was set on their scores then answers the share of rows that it did there.
        """
        if (ranking := self.scorer.ranking).by not in ("auto", "learned"):
            return self
        units = tuple(np.where(np.isfinite(ratios), ratios, 1.0).tolist())
        return replace(self, scorer=replace(self.scorer, ranking=replace(ranking, units=units)))

    def relevelled(self, level: Level | None, y: Array) -> "Model":
        """The same, moved to the level of these true values."""
        if level is None:
            return self
        old, goal = self.level or Level(), self.goal and replace(self.goal, anchors=None)
        low = -np.inf if self.range[0] == 0 and (y < 0).any() else self.range[0]
        level = Level(level(old.shift), level.factor * old.factor)
        return replace(self, level=level, goal=goal, range=(low, self.range[1]))

    def chance(self, estimated: Foreign) -> Foreign:
        """The chance that an answer is right, from what the distribution makes of it."""
        return estimated if self.odds == 1 else estimated / (estimated + self.odds * (1 - estimated))

    def read(self, X: Foreign, owner: str = "the model") -> Batch:
        return Batch(table := Table.of(X), encoded=self.schema.encode(table, owner))

    def predict(self, batch: Batch) -> Array:
        """The answer for each row, whether or not it would be given."""
        return self.assess(batch)[0].prediction if self.goal and self.goal.window else self.mean(batch)

    def mean(self, batch: Batch) -> Array:
        if not len(batch):
            return np.zeros(0)
        mean = self._unlevelled(batch)
        return self.level(mean).clip(*self.range) if self.level else mean

    def _unlevelled(self, batch: Batch) -> Array:
        return self.predictor.predict(self.arranged(batch)).clip(*self.range)

    def beyond_features(self, batch: Batch) -> dict[str, Array]:
        """What any column adds to the mean other than through the features."""
        return {}

    def assess(self, batch: Batch) -> tuple[Assessment, Array]:
        """Also give the reason that each row is unfamiliar, or ""."""
        if not len(batch):
            none, codes = np.zeros(0), np.zeros(0, dtype=int)
            rows = Assessment(none, none, none, none > 0, codes, novelty=codes if self.links else None)
            return self._forecast(batch, rows), reasons(0)
        arranged, new = self.arranged(batch), novelty(self.links, self.schema, batch)
        rows, unfamiliar = self.scorer.assess(arranged, self.signals(arranged, new))
        if self.unreached:
            unfamiliar = np.where(unfamiliar == "", self.unreached.reasons(batch.X), unfamiliar)
        rows = replace(rows, familiar=unfamiliar == "", novelty=new)
        return self.placed(batch, self._forecast(batch, rows)), unfamiliar

    def _forecast(self, batch: Batch, rows: Assessment) -> Assessment:
        return self.aimed(rows, self.forecaster(batch.X, rows) if self.forecaster else None)

    def aimed(self, rows: Assessment, likely: Distribution | None) -> Assessment:
        """The rows with their distribution, at the latest level, and with the goal's answers and risks."""
        rows = rows if likely is None else with_distribution(rows, likely)
        rows = self.level.applied(rows, self.range) if self.level else rows
        return self.goal(rows) if self.goal and likely is not None else rows

    def signals(self, arranged: Batch, novelty: Array | None) -> Signals:
        signals = self.predictor.signals(arranged, self.scorer.reads_leverage)
        signals = signals | {"prediction": signals["prediction"].clip(*self.range)}
        return signals if novelty is None else signals | {"novelty": novelty}

    def placed(self, batch: Batch, rows: Assessment) -> Assessment:
        """The same, with each row's segment."""
        if self.segments is None:
            return rows
        return replace(rows, segment=self.segments(self.schema, batch, rows.prediction))

    def arranged(self, batch: Batch) -> Batch:
        """A user's own estimator or ranking reads the table, and may go by position."""
        if not self.reads_table:
            return batch
        return replace(
            batch, table=alike(self.schema.arranged(batch.table), self.examples and self.examples.table)
        )


def with_distribution(rows: Assessment, likely: Distribution) -> Assessment:
    low, high = likely.rough_quantiles(*INTERVAL)
    arms = np.column_stack([rows.prediction - low, high - rows.prediction])
    return replace(rows, distribution=likely, arms=np.maximum(arms, LEAST_ARM * rows.scale[:, None]))
