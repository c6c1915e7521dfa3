"""Regression on rows in time order, under a promise that holds through any drift."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np

from demur._utils import Array, Foreign
from demur._utils.checks import seed_from
from demur._utils.options import option
from demur._utils.portable import public
from demur._utils.progress import report
from demur.estimators import flow
from demur.estimators.adaptive.follower import Follower
from demur.estimators.adaptive.history import History
from demur.estimators.adaptive.journal import Journal
from demur.estimators.adaptive.labels import Counted
from demur.estimators.adaptive.stream import STEP, Stream
from demur.estimators.adaptive.tracker import FEWEST_KEPT, MOST_KEPT, Tracker
from demur.estimators.adaptive.window import ROWS, Window
from demur.estimators.arguments import check_gate, plain_names, range_of
from demur.estimators.certified import learner_for, source_of
from demur.estimators.decisions import Decisions
from demur.estimators.labels import labelled_for
from demur.estimators.learners.own import OwnLearner
from demur.estimators.life import Promising, decide
from demur.estimators.preparing import with_limits_imputed
from demur.estimators.recorded import recorded
from demur.estimators.scores.scorer import Ranking
from demur.estimators.selective import check_request
from demur.promises.binomial import COVERAGE
from demur.promises.ledger import Ledger
from demur.promises.tolerance import Band
from demur.solvers.rows import fingerprints, single_precision
from demur.tables.batch import Batch, count_rows, one_each
from demur.tables.columns.keys import as_key
from demur.tables.given import beside
from demur.tables.records import as_rows
from demur.tables.sources.latest import latest_rows
from demur.tables.units import units_of

_REHEARSED = 1_000


@public
class AdaptiveRegressor(Promising[Stream]):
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

    def fit(self, X: Any, y: Any = None, order: Any = None, *, keep_codes: bool = False) -> Self:
        """Fit to history, and rehearse on its latest rows to set the threshold. The ledger starts empty.

        Parameters
        ----------
        X : (n, d) array or frame, or a `LabelledFile`
            The latest 20,000 rows are used.
        y : (n,) numbers
        order : (n,) numbers or dates, optional
            By default the rows are in time order as they stand.
        keep_codes : bool
            As for `SelectiveRegressor`.
        """
        target, seed = (
            check_request(self.tolerance, self.coverage, self.reliability),
            seed_from(self.random_state),
        )
        if order is False:
            raise ValueError("An adaptive model learns from the order of its rows. Leave out order.")
        sample = (source := source_of(X, keep_codes, y=y, order=order)).draw(seed)
        flow.warn(sample.doubts)
        if sample.targets or sample.batch.group is not None or sample.batch.weight is not None:
            raise ValueError(
                "An adaptive model keeps one ledger, of single rows, so it takes no groups, no weights and "
                "one target. Fit a model for each target."
            )
        count = len(batch := latest_rows(source, sample, MOST_KEPT))
        schema = sample.schema.without_entities(batch.table)
        schema = schema.loosened(check_gate(self.gate), plain_names(self.exempt))
        flow.check_learnable(batch, units := units_of(schema, batch, copies=False))
        batch = batch.with_encoding(schema.encode(batch.table))
        batch = batch.with_truth(batch.truth.within(*range_of(self.target_range, batch.truth)))
        batch = with_limits_imputed(batch)[1]
        learner, ranking = learner_for(self.estimator, seed), Ranking("learned", bool(self.relative))
        learner.check(schema)
        band = Band(math.inf if target.tolerance is None else target.tolerance, ranking.relative)

        stated = None if self.target_range is None else range_of(self.target_range, batch.truth)

        def fitted(rows: int, old: Tracker | None) -> Tracker:
            history = History.of(batch[:rows], schema, not isinstance(learner, OwnLearner))
            return Tracker.fit(learner, ranking, schema, history, stated, seed, old)

        start, room = count - min(int(0.3 * count), _REHEARSED), max(count, FEWEST_KEPT)
        tracker, results = fitted(start, None), Window.empty()
        for at in range(start, count, STEP):
            report("rehearsing on the latest rows", at - start, count - start)
            tracker, found = tracker.after(batch[at : at + STEP], band, 0, room)
            results += found
        if target.tolerance is None:
            band = band.resized(_settle(results[-ROWS:], target.coverage or COVERAGE, target.reliability))
        follower = Follower.start(band, target.reliability, fitted(count, tracker), room)
        counted, journal = Counted.none(bool(units.equal)), Journal(complete=True)
        self.state_ = Stream(follower, counted, learner.template, seed, count, sample.origin, journal=journal)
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
        y : (m,) numbers, or limits such as ">15"
            NaN where the true value has not come.
        decisions : optional
            What `decide` said of these rows, or a table of its `accepted` and `prediction`. Without it, the
            model goes by its own memory of what it said, which is not saved, and refuses if that may fall
            short.
        keys : (m,) labels, optional
            One for each row, so that a row given again is not counted again. A key that comes with another
            row or another value is refused.
        """
        self._check_fitted()
        if not (count := count_rows(X := as_rows(X))):
            return self
        y, keys = ([given] if np.isscalar(given) else given for given in (y, keys))
        keys = None if keys is None else one_each("keys", beside(X, "keys", keys), count)
        with self.state_.journal.updating:
            stream, rows = self.state_, self.schema_.row_hashes(X)
            batch = labelled_for(stream, X, y, gaps=True)
            batch = replace(batch, position=None, key=batch.key if keys is None else _plain_keys(keys))
            said = None if decisions is None else recorded(decisions, X)
            new, counted = _not_counted_yet(stream.counted, batch, rows, keys, said)
            if said is None:
                now = decide(stream, stream.assess(batch[new].table))
                said = stream.journal.recall(rows[new], now, unchanged=not stream.learned)
            else:
                said = said[new]
            self.state_ = replace(stream, counted=counted).after(batch[new], said)
            stream.journal.close(rows)
        return self

    @property
    def ledger_(self) -> Ledger:
        return self.state_.follower.ledger

    @property
    def threshold_(self) -> float:
        return self.state_.follower.threshold

    def _decide(self, X: Foreign) -> Decisions:
        said = super()._decide(X)
        self.state_.journal.record(self.schema_.row_hashes(X), said)
        return said


def _plain_keys(keys: Array) -> Array:
    return keys if keys.dtype.kind in "iu" else np.array([as_key(key) for key in keys], dtype=object)


def _not_counted_yet(
    counted: Counted, batch: Batch, rows: Array, keys: Array | None, said: Decisions | None
) -> tuple[Array, Counted]:
    """The places of the labelled rows that are no repeats, and the memory with them in it."""
    known = np.flatnonzero(~np.isnan(batch.y[:, 0]))
    contents = fingerprints(single_precision(np.column_stack([batch.y, batch.truth.other_end])), rows)[known]
    if keys is not None:
        fresh, counted = counted.by_key(keys[known], contents)
        return known[fresh], counted
    if said is not None:
        told = [np.nan_to_num(said.prediction), *([] if said.learned is None else [said.learned])]
        contents = fingerprints(single_precision(np.column_stack(told))[known], contents)
    fresh, counted = counted.by_content(contents, said is not None)
    if not fresh.all():
        again = f"{(~fresh).sum():,} of these rows were given before, and are not counted again."
        flow.warn([f"{again} If they are new, give each a key ({option('keys')})."])
    return known[fresh], counted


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
