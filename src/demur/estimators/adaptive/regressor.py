"""Regression on rows in time order, under a promise that holds through any drift."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from demur._utils import Array
from demur._utils.checks import seed_from
from demur._utils.options import option
from demur._utils.progress import report
from demur.estimators import flow
from demur.estimators.adaptive.follower import Follower
from demur.estimators.adaptive.history import History
from demur.estimators.adaptive.labels import Counted, Said, Stamped
from demur.estimators.adaptive.tracker import FEWEST_KEPT, MOST_KEPT, Tracker
from demur.estimators.adaptive.window import ROWS, Window
from demur.estimators.arguments import check_gate, plain_names, range_of
from demur.estimators.certified import learner_for, source_of
from demur.estimators.decisions import Decisions
from demur.estimators.declining import Declining
from demur.estimators.explanation import Explanations, explained
from demur.estimators.learners.own import OwnLearner
from demur.estimators.scores.scorer import Ranking
from demur.estimators.selective import check_request
from demur.promises.assessment import Assessment
from demur.promises.binomial import COVERAGE
from demur.promises.ledger import Ledger, RunningPromise
from demur.promises.tolerance import Band
from demur.solvers.rows import fingerprints
from demur.tables.batch import Batch, check_target, count_rows, is_several, one_each, own_index
from demur.tables.columns.keys import as_key
from demur.tables.columns.schema import Schema
from demur.tables.given import beside
from demur.tables.records import as_rows
from demur.tables.sources.origin import Origin
from demur.tables.units import find_units

_STEP = 24  # rows that are learned from together
_MOST_STEPS = 200  # of one update; a larger one takes larger steps
_REHEARSED = 1_000


@dataclass(frozen=True)
class Stream:
    """All that an `AdaptiveRegressor` knows. It refits `template`, whatever its arguments have since become.

    `first` counts the rows of the first fit, and `dry` the latest labelled rows in a row that were declined.
    """

    follower: Follower
    counted: Counted
    template: Any
    seed: int
    first: int
    origin: Origin | None = None
    dry: int = 0


class AdaptiveRegressor(Declining):
    """Answer or decline rows in time order, and learn from their true values as those arrive.

    On any sequence whatever, its misses among labelled answers never exceed (1 − reliability)·answers, plus
    `ledger_.allowance`, plus the answers given while labels were outstanding. `decide` changes nothing.

    Parameters
    ----------
    estimator : regressor, optional
        As for `SelectiveRegressor`. It is refitted to the latest rows when that pays.
    tolerance : float or (under, over), optional
    coverage : float, optional
        Or settle the tolerance at `fit`, so that about this share of the latest rows would have been
        answered. The tolerance then stays fixed, and the share moves. With neither, it is 0.8.
    relative, reliability, gate, exempt, target_range, random_state
        As for `SelectiveRegressor`.

    Attributes
    ----------
    promise_
        It prints in sentences, and has the `.tolerance`.
    ledger_
        The `.answers`, the `.misses`, the `.allowance` and what is `.left` of it.
    threshold_ : float
        A row is answered now if its `uncertainty` is at most this. It is −inf in a pause.
    estimator_ : the regressor as last fitted
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        tolerance: Any = None,
        coverage: float | None = None,
        relative: bool = False,
        reliability: float = 0.9,
        gate: float = 1.0,
        exempt: Any = None,
        target_range: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.tolerance = tolerance
        self.coverage = coverage
        self.relative = relative
        self.reliability = reliability
        self.gate = gate
        self.exempt = exempt
        self.target_range = target_range
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, order: Any = None) -> Self:
        """Fit to history, and rehearse on its latest rows to set the threshold. The ledger starts empty.

        Parameters
        ----------
        X : (n, d) array or frame, or a `LabelledFile`
            The latest 20,000 rows are used.
        y : (n,) numbers
        order : (n,) numbers or dates, optional
            By default the rows are in time order as they stand.
        """
        target, seed = (
            check_request(self.tolerance, self.coverage, self.reliability),
            seed_from(self.random_state),
        )
        sample = source_of(X, y=y, order=order).draw(seed)
        flow.warn(sample.doubts)
        if sample.targets or sample.batch.group is not None or sample.batch.weight is not None:
            raise ValueError(
                "An adaptive model keeps one ledger, of single rows, so it takes no groups, no weights and "
                "one target. Fit a model for each target."
            )
        batch = (
            sample.batch
            if sample.batch.time is None
            else sample.batch[np.argsort(sample.batch.time, kind="stable")]
        )
        batch, count = batch[-MOST_KEPT:], min(len(batch), MOST_KEPT)
        units = find_units(batch.X, batch.y, copies=False)
        flow.check_learnable(batch, units)
        schema = sample.schema.loosened(check_gate(self.gate), plain_names(self.exempt))
        learner, ranking = learner_for(self.estimator, seed), Ranking("learned", bool(self.relative))
        learner.check(schema)
        band = Band(math.inf if target.tolerance is None else target.tolerance, ranking.relative)

        stated = None if self.target_range is None else range_of(self.target_range, batch.y)

        def fitted(rows: int, old: Tracker | None) -> Tracker:
            history = History.of(batch[:rows], schema, not isinstance(learner, OwnLearner))
            return Tracker.fit(learner, ranking, schema, history, stated, seed, old)

        start, room = count - min(int(0.3 * count), _REHEARSED), max(count, FEWEST_KEPT)
        tracker, results = fitted(start, None), Window.empty()
        for at in range(start, count, _STEP):
            report("rehearsing on the latest rows", at - start, count - start)
            tracker, found = tracker.after(batch[at : at + _STEP], band, 0, room)
            results += found
        if target.tolerance is None:
            band = band.resized(_settle(results[-ROWS:], target.coverage or COVERAGE, target.reliability))
        follower = Follower.start(band, target.reliability, fitted(count, tracker), room)
        self.stream_ = Stream(
            follower, Counted.none(bool(units.equal)), learner.template, seed, count, sample.origin
        )
        if not follower.coverage:
            why = (
                f"none of the latest {len(results):,} rows could be answered with {band} at this reliability"
            )
            flow.warn([f"It will decline every row until later labels show better: {why}."])
        return self

    def update(self, X: Any, y: Any, decisions: Any = None, *, keys: Any = None) -> Self:
        """Learn from true values, and enter the answers in the ledger. If this fails, nothing has changed.

        Parameters
        ----------
        X : (m, d) array or frame
            Rows that were decided, declined ones too.
        y : (m,) numbers
            NaN where the true value has not come.
        decisions : optional
            What `decide` said of these rows, or a table of its `accepted` and `prediction`. Give it whenever
            the model has been updated since. By default it is what the model would say now.
        keys : (m,) labels, optional
            One for each row, so that a row given again is not counted again.
        """
        check_is_fitted(self)
        stream, count = self.stream_, count_rows(X := as_rows(X))
        y, keys = ([given] if np.isscalar(given) else given for given in (y, keys))
        if not count:
            return self
        batch = self._read(X)
        if is_several(y):
            raise ValueError("y must have one value for each row, as it had in training.")
        keys = None if keys is None else one_each("keys", beside(X, "keys", keys), count)
        y = check_target(beside(X, "y", y), count, gaps=True)
        batch = replace(batch, y=y, key=own_index(X) if keys is None else _plain_keys(keys))
        said = Said.of(self.decide(X) if decisions is None else decisions, X)
        known = np.flatnonzero(~np.isnan(batch.y))
        if keys is not None:
            fresh, counted = stream.counted.by_key(keys[known])
        else:
            told = [
                batch.y,
                *(part for part in vars(said).values() if decisions is not None and part is not None),
            ]
            hashes = fingerprints(np.column_stack([_steady(self.schema_, batch.X), *told]).astype(float))
            fresh, counted = stream.counted.by_content(hashes[known], decisions is not None)
            if not fresh.all():
                again = f"{(~fresh).sum():,} of these rows were given before, and are not counted again."
                flow.warn([f"{again} If they are new, give each a key ({option('keys')})."])
        new = known[fresh]
        self.stream_ = _learn(replace(stream, counted=counted), batch[new], said[new])
        return self

    def explain(self, X: Any, neighbors: int = 5) -> Explanations:
        """As `SelectiveRegressor.explain`. The correction for the latest errors is part of the baseline."""
        X, tracker = as_rows(X), self.stream_.follower.tracker
        decisions = self.decide(X)
        return explained(tracker.model, X, tracker.assess(self._read(X))[0], decisions, neighbors)

    @property
    def promise_(self) -> RunningPromise:
        follower = self.stream_.follower
        band = follower.band
        return RunningPromise(band.tolerance, band.relative, follower.ledger.reliability, follower.coverage)

    @property
    def ledger_(self) -> Ledger:
        return self.stream_.follower.ledger

    @property
    def threshold_(self) -> float:
        return self.stream_.follower.threshold

    @property
    def estimator_(self) -> Any:
        return self.stream_.follower.tracker.model.predictor.estimator

    @property
    def schema_(self) -> Schema:
        return self.stream_.follower.tracker.model.schema

    def _predict(self, X: Any) -> Array:
        tracker, batch = self.stream_.follower.tracker, self._read(X)
        prediction, unused = tracker.model.predict(batch), np.ones(len(batch))
        return tracker.adjusted(batch.X, Assessment(prediction, unused, unused, unused)).rows.prediction

    def _decide(self, X: Any) -> Decisions:
        follower = self.stream_.follower
        rows, unfamiliar = follower.tracker.assess(batch := self._read(X))
        said = Decisions.of(rows, unfamiliar, follower.rule(rows), follower.tracker.range)
        follower.tracker.model.scorer.blame(batch.X, said.reason)
        return Stamped(*said.entries.values(), np.full(len(rows), follower.ledger.rows))  # type: ignore[call-arg]


def _plain_keys(keys: Array) -> Array:
    return keys if keys.dtype.kind in "iu" else np.array([as_key(key) for key in keys], dtype=object)


def _steady(schema: Schema, X: Array) -> Array:
    """The features that a refit leaves as they are: it can add levels, and fill gaps otherwise."""
    plain = [
        i for i, column in enumerate(schema.columns) if column.kind in ("number", "date") and not column.gaps
    ]
    return X[:, np.searchsorted(schema.sources, plain)]


def _settle(results: Window, coverage: float, reliability: float) -> float:
    """The tolerance that the surest of these rows met, with a standard error to spare."""
    needed = results.needed[np.argsort(results.score, kind="stable")[: math.ceil(coverage * len(results))]]
    level = reliability + math.sqrt(reliability * (1 - reliability) / max(len(needed), 1))
    size = float(np.quantile(needed, min(level, 1), method="higher")) if len(needed) else math.inf
    if not math.isfinite(size):
        raise ValueError(
            "The latest rows cannot settle a tolerance: they are unlike the earlier ones, or it is relative "
            f"and many are 0. Give {option('tolerance')} in the target's units."
        )
    return size * (1 + 1e-9)


def _learn(stream: Stream, batch: Batch, said: Said) -> Stream:
    follower, count = stream.follower, len(batch)
    missed, step = ~follower.band.hits(batch.y, said.prediction), max(_STEP, math.ceil(count / _MOST_STEPS))
    for start in range(0, count, step):
        some = slice(start, start + step)
        # With no record, the rows are taken to have been decided just before this update.
        then = stream.follower.ledger.rows if said.learned is None else np.median(said.learned[some])
        lag = int(max(follower.ledger.rows - then, 0))
        follower = follower.after(batch[some], missed[some][said.accepted[some]], lag)
        report("learning", min(start + step, count), count)
    if follower.refit_pays(stream.first):
        report("refitting", len(follower.tracker.history))
        tracker = follower.tracker.refitted(learner_for(stream.template, stream.seed), stream.seed)
        follower = replace(follower, tracker=tracker)
    dry = 0 if said.accepted.any() or stream.follower.paused else stream.dry + count
    if dry >= 10 and count and (1 - stream.follower.coverage) ** dry < 1e-4:
        flow.warn(
            [
                f"None of the last {dry:,} labelled rows was answered. If only declined rows get labels, the "
                "guarantee covers nothing: label a random sample of the answers too."
            ]
        )
    return replace(stream, follower=follower, dry=dry)
