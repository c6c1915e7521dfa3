"""A model that follows a stream: it is corrected after every label, and refitted when that pays."""

from dataclasses import dataclass, replace

import numpy as np

from demur._utils import Array
from demur.estimators.adaptive.correction import Adjusted, Correction
from demur.estimators.adaptive.history import History
from demur.estimators.adaptive.terms import Terms
from demur.estimators.adaptive.window import Window
from demur.estimators.arguments import ANY_VALUE, Range, range_of
from demur.estimators.learners.learner import Learner, Training
from demur.estimators.learners.own import Extended, extended
from demur.estimators.model import Model
from demur.estimators.scores.scorer import Ranking
from demur.estimators.training import explainable, scored
from demur.promises.assessment import Assessment
from demur.solvers.tobit import truncated_moments
from demur.tables.batch import Batch
from demur.tables.columns.learning import with_effects
from demur.tables.columns.schema import Schema
from demur.tables.encoded import Fault
from demur.tables.units import Units

FEWEST_KEPT, MOST_KEPT = 3_000, 20_000
_INTERVAL, _LONGEST_INTERVAL = 336, 1_000
_CHEAP = 1_000  # a fit to fewer rows costs about the same
_COMPARED = 300  # the latest rows, on which two models' scores are compared
_WORSE, _GROWN, _STRANGE = 1.1, 1.25, 0.05


@dataclass(frozen=True)
class Tracker:
    """Everything that is learned from labels, as distinct from what is owed for answers.

    Attributes
    ----------
    trained : the rows that the model was fitted to
    range : of the target. Unless it was `stated`, it lasts until a true value is negative
    since : the rows since then, those of them that were unfamiliar, and their errors over their scales
    """

    model: Model
    correction: Correction
    window: Window
    history: History
    trained: int
    range: Range
    stated: bool
    since: tuple[int, int, float] = (0, 0, 0.0)

    @classmethod
    def fit(
        cls,
        learner: Learner,
        ranking: Ranking,
        schema: Schema,
        history: History,
        stated: Range | None,
        seed: int,
        old: "Tracker | None" = None,
    ) -> "Tracker":
        """Fit to the history, with more weight on later rows. `old` hands on its window and its trust."""
        batch, count = history.batch(), len(history)
        schema = schema.narrowed(batch.table).allowing(batch.table)
        weight = 0.5 ** (np.arange(count)[::-1] / max(1500, 0.4 * count))
        # Neighbours in time resemble each other, so they are held out together.
        blocks = Units(np.arange(count) // int(np.clip(count // 100, 1, 24)))
        batch = replace(batch, weight=weight if learner.weighs else None)
        schema, batch = with_effects(schema, batch, blocks.codes, seed)
        training = Training(batch, blocks, seed, schema)
        trained = scored(learner.fit(training), ranking, training)
        examples = (model := explainable(trained)).examples
        assert examples is not None
        some = examples.position
        examples = replace(
            examples, y=history.truth[some], position=history.position[some], key=history.key[some]
        )
        limits = stated or (old.range if old else range_of(None, batch.truth))
        correction = Correction.start(batch.X, batch.y, trained.held_out, old.correction if old else None)
        window = Window.empty()
        if old:
            latest = batch[trained.index[-_COMPARED:]]
            now = correction(latest.X, trained.held_out[-_COMPARED:]).rows
            window = old.window.stretched(_growth(old.assess(old.model.read(latest.table))[0], now))
        return cls(
            replace(model, examples=examples),
            correction,
            window,
            history,
            count,
            limits,
            bool(stated),
        )

    def refitted(self, learner: Learner, seed: int) -> "Tracker":
        model = self.model
        if isinstance(model.predictor, Extended):
            model = replace(model, predictor=model.predictor.base)
        return self.fit(
            learner,
            model.scorer.ranking,
            model.schema,
            self.history.levelled(model),
            self.range if self.stated else None,
            seed,
            self,
        )

    def adjusted(self, X: Array, rows: Assessment, lag: int = 0) -> Adjusted:
        adjusted = self.correction(X, rows, lag)
        prediction = adjusted.rows.prediction.clip(*self.range)
        return replace(adjusted, rows=replace(adjusted.rows, prediction=prediction))

    def assess(self, batch: Batch) -> tuple[Assessment, Array]:
        rows, unfamiliar = self.model.assess(batch)
        return self.adjusted(batch.X, rows).rows, unfamiliar

    def replayed(self, batch: Batch, terms: Terms, lag: int) -> Window:
        """How it would have fared on labelled rows, learning nothing."""
        batch = batch.with_encoding(self.model.read(batch.table).encoded)
        rows = self.adjusted(batch.X, self.model.assess(batch)[0], lag).rows
        return terms.results(batch.truth, batch.y, terms.placed(self.model.schema, batch, rows))

    def after(self, batch: Batch, terms: Terms, lag: int, room: int) -> tuple["Tracker", Window]:
        """Learn from rows that were decided `lag` labels ago. Also give every row's result."""
        batch = batch.with_encoding(self.model.read(batch.table).encoded)
        said, truth = self.model.assess(batch)[0], batch.truth
        if truth.censored.any():
            # The mean absolute error of a normal law is 0.8 deviations.
            expected = self.adjusted(batch.X, said).rows
            likely = truncated_moments(expected.prediction, expected.scale / 0.8, *truth.ends)[0]
            batch = replace(batch, y=likely, far=None, imputed=None)
        familiar, wild = said.familiar, said.familiar & self.correction.wild(said, batch.y)
        X, y, rows = batch.X[familiar], batch.y[familiar], said[familiar]
        adjusted = self.adjusted(batch.X, said, lag)
        results = terms.results(truth, batch.y, terms.placed(self.model.schema, batch, adjusted.rows))
        usable = batch[~wild & (batch.encoded.faults < Fault.UNREADABLE)]
        errors = np.minimum(np.abs(y - rows.prediction) / rows.scale, 10).sum()
        seen, strange, total = self.since
        return replace(
            self,
            model=replace(self.model, predictor=extended(self.model.predictor, batch.rows[familiar & ~wild])),
            correction=self.correction.after(X, y, rows, adjusted[familiar]),
            range=self.range if self.stated or usable.y.min(initial=0) >= 0 else ANY_VALUE,
            window=(self.window + results[familiar]).latest(),
            history=self.history.extended(usable, self.model.schema).latest(room),
            since=(seen + len(batch), strange + int((~familiar).sum()), total + float(errors)),
        ), results

    def refit_pays(self, first: int) -> bool:
        """Whether it is time, and the errors have grown, or many rows are unfamiliar, or there are many more.

        A fit to more rows than the `first` one costs more, and so waits longer.
        """
        seen, strange, errors = self.since
        size = len(self.history)
        growth = size / max(first, _CHEAP)
        if seen < max(np.clip(0.8 * _INTERVAL * growth, _INTERVAL, _LONGEST_INTERVAL), size / 12):
            return False
        if size < 30 or np.ptp(self.history.y) == 0:
            return False
        stale = seen > 3 * max(size, FEWEST_KEPT)
        return bool(
            errors > _WORSE * (seen - strange)
            or strange > _STRANGE * seen
            or size > _GROWN * self.trained
            or stale
        )


def _growth(before: Assessment, now: Assessment) -> float:
    """How many times larger a refit has made the scores of the same rows, if it has.

    Its held-out errors include drift that the correction takes out again. Against the old threshold, it
    could then decline every row.
    """
    both = before.familiar & now.familiar
    return max(float(np.median(now.score[both] / before.score[both])), 1.0) if both.any() else 1.0
