"""The fitted parts that turn a table into an `Assessment`, and the training of them."""

from dataclasses import dataclass, replace

import numpy as np

from demur._utils import Array, Foreign
from demur._utils.progress import report
from demur.estimators.arguments import ANY_VALUE, Range
from demur.estimators.entities import Offsets
from demur.estimators.learners.learner import Learned, Predictor, Training
from demur.estimators.scores.examples import Examples
from demur.estimators.scores.forecaster import Forecaster
from demur.estimators.scores.goal import Goal
from demur.estimators.scores.scorer import Ranking, Scorer
from demur.promises.assessment import Assessment
from demur.promises.distribution import Distribution
from demur.promises.segments import Segments
from demur.promises.unreached import Unreached
from demur.regressors.core import Signals
from demur.solvers.rows import fingerprints
from demur.tables.batch import Batch
from demur.tables.columns.schema import Schema
from demur.tables.encoded import reasons
from demur.tables.given import alike
from demur.tables.seen import Bloom
from demur.tables.units import Units

# The quantiles that shape an interval. At a round level a histogram can be flat, and rounding would choose.
INTERVAL = (0.0500001, 0.9499999)
LEAST_ARM = 0.1  # an interval's least side, in scales
_CELL = 3  # units with the same features, from which new rows will be scored as they are


@dataclass(frozen=True)
class Model:
    """All that deciding needs, but for the policy."""

    schema: Schema
    predictor: Predictor
    scorer: Scorer
    segments: Segments | None = None
    range: Range = ANY_VALUE
    examples: Examples | None = None
    offsets: Offsets | None = None
    unreached: Unreached | None = None
    forecaster: Forecaster | None = None
    goal: Goal | None = None

    @property
    def reads_table(self) -> bool:
        """Whether it calls a user's own estimator or ranking."""
        return self.predictor.reads_table or callable(self.scorer.ranking.by)

    def read(self, X: Foreign, owner: str = "the model") -> Batch:
        return Batch(X, encoded=self.schema.encode(X, owner))

    def predict(self, batch: Batch) -> Array:
        """The answer for each row, whether or not it would be given."""
        return self.assess(batch)[0].prediction if self.goal and self.goal.window else self.mean(batch)

    def mean(self, batch: Batch) -> Array:
        if not len(batch):
            return np.zeros(0)
        return self._offset(batch, self.predictor.predict(self.arranged(batch)).clip(*self.range))

    def assess(self, batch: Batch) -> tuple[Assessment, Array]:
        """Also give the reason that each row is unfamiliar, or ""."""
        if not len(batch):
            none = np.zeros(0)
            return self._forecast(
                batch, Assessment(none, none, none, none.astype(bool), none.astype(int))
            ), reasons(0)
        arranged = self.arranged(batch)
        rows, unfamiliar = self.scorer.assess(arranged, self.signals(arranged))
        if self.unreached:
            unfamiliar = np.where(unfamiliar == "", self.unreached.reasons(batch.X), unfamiliar)
        rows = replace(rows, prediction=self._offset(batch, rows.prediction), familiar=unfamiliar == "")
        return self.placed(batch, self._forecast(batch, rows)), unfamiliar

    def _forecast(self, batch: Batch, rows: Assessment) -> Assessment:
        if self.forecaster is None:
            return rows
        rows = with_distribution(rows, self.forecaster(batch.X, rows))
        return self.goal(rows) if self.goal else rows

    def _offset(self, batch: Batch, prediction: Array) -> Array:
        return (
            (prediction + self.offsets(self.schema, batch)).clip(*self.range) if self.offsets else prediction
        )

    def signals(self, arranged: Batch) -> Signals:
        return _within(self.range, self.predictor.signals(arranged, self.scorer.reads_leverage))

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


@dataclass(frozen=True)
class Trained:
    """A model, and what it says of the training rows `index`: `held_out`, and `as_new` as in `Evidence`.

    `saw_all` says that the other rows trained it too, and `whole` remembers those of a stream.
    """

    model: Model
    index: Array
    held_out: Assessment
    as_new: Assessment
    saw_all: bool
    whole: Bloom | None = None


def scored(
    learned: Learned,
    ranking: Ranking,
    schema: Schema,
    training: Training,
    lone: Array,
    each: str | int | None = None,
    limits: Range = ANY_VALUE,
) -> Trained:
    """Learn where a predictor errs. Rows marked `lone` would be unfamiliar if left out."""
    learned, index = replace(learned, signals=_within(limits, learned.signals)), learned.index
    batch, units = training.batch if len(index) == len(lone) else training.batch[index], training.units[index]
    report("learning where the model errs", len(index))
    scorer, held_out = Scorer.learn(ranking, schema, batch, learned, units.codes, training.seed)
    segments = None if each is None else Segments.learn(each, schema, batch, held_out.prediction)
    everyone = training.batch if learned.saw_all else batch
    examples = Examples.keep(
        everyone, everyone.y if learned.saw_all else held_out.prediction, learned.predictor.reads_table
    )
    model = Model(schema, learned.predictor, scorer, segments, limits, examples)
    held_out = model.placed(batch, replace(held_out, familiar=held_out.familiar & ~lone[index]))
    return Trained(model, index, held_out, as_new(model, batch, units, held_out), learned.saw_all)


def as_new(model: Model, batch: Batch, units: Units, held_out: Assessment) -> Assessment:
    """Training rows that share their features with others get the scores that new rows there will get."""
    cells = fingerprints(batch.X)
    if not len(shared := np.flatnonzero(units.sharing(cells) >= _CELL)):
        return held_out
    _, first, cell = np.unique(cells[shared], return_index=True, return_inverse=True)
    fitted, rows = (
        replace(model, offsets=None).assess(batch[shared[first]])[0],
        held_out[np.arange(len(batch))],
    )
    for name in ("score", "scale", "segment", "risk", "arms"):
        if (column := getattr(rows, name)) is not None:
            column[shared] = getattr(fitted, name)[cell]
    return rows


def with_distribution(rows: Assessment, likely: Distribution) -> Assessment:
    low, high = likely.rough_quantiles(*INTERVAL)
    arms = np.column_stack([rows.prediction - low, high - rows.prediction])
    return replace(rows, distribution=likely, arms=np.maximum(arms, LEAST_ARM * rows.scale[:, None]))


def _within(limits: Range, signals: Signals) -> Signals:
    return signals | {"prediction": signals["prediction"].clip(*limits)}
