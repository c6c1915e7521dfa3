"""A model that follows a stream: it is corrected after every label, and refitted when that pays."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from demur._utils import Array
from demur.estimators.adaptive.history import History
from demur.estimators.adaptive.window import Terms, Window
from demur.estimators.arguments import ANY_VALUE, Range, range_of
from demur.estimators.learners.learner import Extended, Learner, Training
from demur.estimators.learners.own import extended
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

# What the latest errors say about the next ones: which way they lean, and how large they are.

_KEPT, _MOST_FEATURES = 800, 60
_HALF_LIVES = (4.0, 16.0, 128.0)  # in rows, of the mean errors
_TREND_HALF_LIFE, _TREND_RIDGE = 128.0, 30.0
_SPREAD_HALF_LIVES = (12.0, 96.0)
_POWERS = np.array(list(product((0.0, 0.35, 0.7), (0.0, 0.5))))
_MEMORY = 1500.0  # the half-life of the evidence on which of those to trust
_CLIP, _WILD = 5.0, 15.0  # in typical errors


@dataclass(frozen=True)
class Adjusted:
    """Rows with their correction, and what it was made from: a shift from each guide, and factors to try."""

    rows: Assessment
    shifts: Array
    factors: Array

    def __getitem__(self, index: Array) -> "Adjusted":
        return Adjusted(self.rows[index], self.shifts[index], self.factors)


@dataclass(frozen=True)
class Correction:
    """The latest labelled rows, oldest first, and how well each guide has foretold an error.

    The guides are mean errors over three spans, and a ridge regression of the errors on the features.
    Each is trusted only as far as it has helped, so on rows with no drift nothing changes.

    Attributes
    ----------
    center, unit : scale the prediction and the features into a row of `design`
    design, error, scale : of each row, under the model now in use and uncorrected
    ratio : its corrected error over its scale
    gram, cross : the normal equations of the error on the guides' shifts
    fit : for each of the factors tried, the sums of ratio/factor and of ln factor, and the count
    """

    center: Array
    unit: Array
    design: Array
    error: Array
    scale: Array
    ratio: Array
    gram: Array
    cross: Array
    fit: Array

    @classmethod
    def start(cls, X: Array, y: Array, held_out: Assessment, old: "Correction | None") -> "Correction":
        """For a new model, from its held-out results on its latest rows. `old` hands on what it trusts."""
        latest = np.flatnonzero(held_out.familiar)[-_KEPT:]
        rows, guides = held_out[latest], len(_HALF_LIVES) + 1
        terms = _terms(X, held_out)
        unit = np.maximum(terms.std(axis=0), np.ptp(terms, axis=0) / 8)
        unit = np.where(unit > 0, unit, np.inf)
        error = y[latest] - rows.prediction
        ratio = np.minimum(np.abs(error) / rows.scale, _CLIP)
        trust = (
            (old.gram, old.cross, old.fit)
            if old
            else (np.zeros((guides, guides)), np.zeros(guides), np.zeros((3, len(_POWERS))))
        )
        start = cls(terms.mean(axis=0), unit, np.zeros((0, 0)), error, rows.scale, ratio, *trust)
        return replace(start, design=start._design(X[latest], rows))

    def __call__(self, X: Array, rows: Assessment, lag: int = 0) -> Adjusted:
        """Correct rows as if the last `lag` labels had not come yet."""
        known = max(len(self.error) - lag, min(len(self.error), 1))
        design, scale = self.design[:known], self.scale[:known]
        middle, typical = self._typical(known)
        error = np.clip(
            self.error[:known], middle - _CLIP * typical * scale, middle + _CLIP * typical * scale
        )
        precision = (np.median(scale) / scale).clip(0.3, 3) ** 2 if known else scale
        means = [_mean(error, precision * _fading(known, half), 0.0) for half in _HALF_LIVES]
        weights = precision * _fading(known, _TREND_HALF_LIFE)
        weighted = design.T * weights
        slopes = np.linalg.solve(
            weighted @ design + _TREND_RIDGE * np.eye(design.shape[1]), weighted @ (error - means[-1])
        )
        trend = np.einsum("ij,j->i", self._design(X, rows), slopes)
        shifts = np.column_stack([np.broadcast_to(means, (len(rows), len(means))), trend])
        spreads = [_mean(self.ratio[:known], _fading(known, half), 1.0) for half in _SPREAD_HALF_LIVES]
        factors = np.exp(_POWERS @ np.log(np.maximum(spreads, 1e-3)))
        factor = factors[self._best_factor()]
        prediction = rows.prediction + np.einsum("ij,j->i", shifts, self._trust())
        return Adjusted(
            Assessment(prediction, rows.scale * factor, rows.score * factor, rows.familiar), shifts, factors
        )

    def wild(self, rows: Assessment, y: Array) -> Array:
        """The labels that are so far off that no model should be fitted to them."""
        middle, typical = self._typical(len(self.error))
        return np.asarray(np.abs(y - rows.prediction - middle) > _WILD * typical * rows.scale)

    def after(self, X: Array, y: Array, rows: Assessment, adjusted: Adjusted) -> "Correction":
        """Learn from familiar rows: what the model said of them, and how that was `adjusted`."""
        error, typical = y - rows.prediction, self._typical(len(self.error))[1]
        ratio = np.minimum(np.abs(y - adjusted.rows.prediction) / rows.scale, _CLIP * typical)
        # Each row counts as in Huber's loss, so that a wild one cannot settle what is trusted.
        noise = np.maximum(typical * rows.scale, np.abs(y - adjusted.rows.prediction) / 2)
        guides, fade = adjusted.shifts / noise[:, None], 0.5 ** (len(y) / _MEMORY)
        fit = [
            ratio.sum() / adjusted.factors,
            len(y) * np.log(adjusted.factors),
            np.full(len(_POWERS), len(y)),
        ]
        return replace(
            self,
            design=np.vstack([self.design, self._design(X, rows)])[-_KEPT:],
            error=np.r_[self.error, error][-_KEPT:],
            scale=np.r_[self.scale, rows.scale][-_KEPT:],
            ratio=np.r_[self.ratio, ratio][-_KEPT:],
            gram=fade * self.gram + guides.T @ guides,
            cross=fade * self.cross + guides.T @ (error / noise),
            fit=fade * self.fit + np.array(fit),
        )

    def _design(self, X: Array, rows: Assessment) -> Array:
        return np.clip((np.clip(_terms(X, rows), -1e100, 1e100) - self.center) / self.unit, -4, 4)

    def _typical(self, known: int) -> tuple[float, float]:
        """The median of the latest errors, and how far from it they are in scales."""
        error, scale = self.error[:known][-100:], self.scale[:known][-100:]
        if not known:
            return 0.0, 1.0
        middle = float(np.median(error))
        return middle, max(float(np.median(np.abs(error - middle) / scale)), 0.8)

    def _trust(self) -> Array:
        from scipy.optimize import nnls

        root = np.linalg.cholesky(self.gram + (10 + 1e-9 * self.gram.trace()) * np.eye(len(self.gram))).T
        trust = nnls(root, np.linalg.solve(root.T, self.cross))[0]
        return np.asarray(np.r_[trust[:-1] / max(trust[:-1].sum(), 1), min(trust[-1], 1.5)])

    def _best_factor(self) -> int:
        """By the likelihood of Laplace errors, each factor at its best multiple."""
        ratios, logs, count = self.fit
        return int(np.argmin(count * np.log(np.maximum(ratios, 1e-300)) + logs + _POWERS.any(axis=1)))


def _terms(X: Array, rows: Assessment) -> Array:
    return np.column_stack([rows.prediction, X if X.shape[1] <= _MOST_FEATURES else X[:, :0]])


def _fading(count: int, half_life: float) -> Array:
    return 0.5 ** (np.arange(count)[::-1] / half_life)


def _mean(values: Array, weights: Array, otherwise: float) -> float:
    return float(values @ weights / weights.sum()) if len(values) else otherwise


# A model that follows a stream: it is corrected after every label, and refitted when that pays.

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
            self.history.tamed(model).levelled(model),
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
