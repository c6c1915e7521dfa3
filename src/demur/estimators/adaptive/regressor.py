"""Regression on rows in time order, under a promise that holds through any drift."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from demur._utils import Array, Foreign
from demur._utils.options import Spectrum, option, seed_from
from demur._utils.portable import public
from demur._utils.progress import report
from demur.estimators import flow
from demur.estimators.adaptive.follower import Follower
from demur.estimators.adaptive.history import History
from demur.estimators.adaptive.stream import STEP, AdaptiveState, Counted, Journal
from demur.estimators.adaptive.tracker import FEWEST_KEPT, MOST_KEPT, Tracker
from demur.estimators.adaptive.window import ROWS, Terms, Window, commonest_segments
from demur.estimators.arguments import check_gate, plain_names, range_of
from demur.estimators.certified import source_of
from demur.estimators.decisions import Decisions
from demur.estimators.declining import require_fitted
from demur.estimators.learners.own import OwnLearner, learner_for
from demur.estimators.limit import check_limit, check_reliabilities
from demur.estimators.record import recorded
from demur.estimators.scores.scorer import Ranking
from demur.estimators.selective import check_request
from demur.estimators.state import Promising, decide, labelled_for
from demur.estimators.training import with_limits_imputed
from demur.promises.binomial import COVERAGE
from demur.promises.ledger import Ledger
from demur.promises.limit import Limit
from demur.promises.tolerance import Band, Tolerance
from demur.regressors.base import TableEstimator
from demur.solvers.rows import fingerprints, single_precision
from demur.tables.batch import Batch, one_each
from demur.tables.columns.roles import as_key
from demur.tables.frames import as_rows, beside, count_rows
from demur.tables.streams import latest_rows
from demur.tables.units import units_of

_REHEARSED = 1_000


@public
class AdaptiveRegressor(Promising[AdaptiveState], TableEstimator):
    """Answer or decline rows in time order, and learn from their true values as those arrive.

    On any sequence whatever, its misses among labelled answers never exceed (1 − reliability)·answers, plus
    `ledger_.allowance`, plus the answers that awaited their labels when it last answered. The same holds for
    each of `ledgers_`. `decide` changes no later decision.

    Its `distribution`, and so each decision's `probability`, is symmetric, and comes from the latest errors.

    Parameters
    ----------
    estimator : regressor, optional
        As for `SelectiveRegressor`. It is refitted to the latest rows when that pays.
    tolerance : float or (under, over), optional
    coverage : float, optional
        Or settle the tolerance at `fit`, so that about this share of the latest rows would have been
        answered. The tolerance then stays fixed, and the share moves. With neither, it is 0.8.
    at_least, at_most : float, optional
        In place of those, a limit, as for `LimitChecker`. The passes and the fails each have a ledger.
    reliability : float, or with a limit (passes, fails)
    each : column or "prediction", optional
        Keep the promise for each value or band of it. They share one tolerance, and each has its own ledger
        and threshold. Values beyond the 50 commonest at `fit`, and new ones, share one more.
    relative, gate, exempt, target_range, spectrum, random_state
        As for `SelectiveRegressor`.

    Attributes
    ----------
    promise_
        It prints in sentences, and has the `.tolerance` or the `.limit`.
    ledger_
        The `.answers`, the `.misses`, the `.allowance` and what is `.left` of it.
    ledgers_ : dict
        The same for each part of the promise, such as "York" or "passes". Empty if it is all one.
    threshold_ : float, or a dict like `ledgers_`
        A row is answered now if its `uncertainty` is at most this; with a limit, its expected error over its
        distance from the limit. It is −inf in a pause.
    estimator_ : the regressor as last fitted

    Examples
    --------
    >>> import numpy as np, demur
    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((330, 2))
    >>> y = X[:, 0] + rng.normal(0, 0.1, 330)
    >>> model = demur.AdaptiveRegressor(demur.LeastSquares(), at_most=0.7).fit(X[:300], y[:300])
    >>> said = model.decide(X[300:])
    >>> model.update(X[300:], y[300:], said).ledger_.rows
    30
    >>> list(model.ledgers_)
    ['passes', 'fails']
    """

    def __init__(
        self,
        estimator: Foreign = None,
        *,
        tolerance: Tolerance | None = None,
        coverage: float | None = None,
        relative: bool = False,
        at_least: float | None = None,
        at_most: float | None = None,
        reliability: float | tuple[float, float] = 0.9,
        each: str | int | None = None,
        gate: float = 1.0,
        exempt: str | int | Sequence[str | int] | None = None,
        target_range: tuple[float | None, float | None] | None = None,
        spectrum: Spectrum = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.estimator = estimator
        self.tolerance = tolerance
        self.coverage = coverage
        self.relative = relative
        self.at_least = at_least
        self.at_most = at_most
        self.reliability = reliability
        self.each = each
        self.gate = gate
        self.exempt = exempt
        self.target_range = target_range
        self.spectrum = spectrum
        self.random_state = random_state

    def fit(
        self,
        X: Foreign,
        y: Foreign = None,
        order: Foreign = None,
        *,
        missing: Iterable[float] = (),
        keep_codes: bool = False,
    ) -> Self:
        """Fit to history, and rehearse on its latest rows to set the threshold. The ledger starts empty.

        Parameters
        ----------
        X : (n, d) array or frame, or a `LabelledFile`
            The latest 20,000 rows are used.
        y : (n,) numbers
        order : (n,) numbers or dates, optional
            By default the rows are in time order as they stand.
        missing, keep_codes
            As for `SelectiveRegressor`.
        """
        (goal, reliability), seed = self._request(), seed_from(self.random_state)
        if order is False:
            raise ValueError("An adaptive model learns from the order of its rows. Leave out order.")
        sample = (source := source_of(X, keep_codes, missing, y=y, order=order)).draw(seed)
        flow.warn(sample.doubts)
        if sample.names or sample.batch.group is not None or sample.batch.weight is not None:
            raise ValueError(
                "An adaptive model keeps one ledger, of single rows, so it takes no groups, no weights and "
                "one target. Fit a model for each target."
            )
        count = len(batch := latest_rows(source, sample, MOST_KEPT))
        schema = sample.schema.loosened(check_gate(self.gate), plain_names(self.exempt))
        flow.check_learnable(batch, units := units_of(schema, batch, copies=False))
        batch = batch.with_encoding(schema.encode(batch.table))
        batch = batch.with_truth(batch.truth.within(*range_of(self.target_range, batch.truth)))
        batch, schema = with_limits_imputed(batch)[1], schema.with_spectra(self.spectrum, batch.X)
        learner = learner_for(self.estimator, seed)
        ranking = Ranking("learned", bool(self.relative), worst_case=isinstance(goal, Band))
        learner.check(schema)
        stated = None if self.target_range is None else range_of(self.target_range, batch.truth)

        def fitted(rows: int, old: Tracker | None) -> Tracker:
            history = History.of(batch[:rows], schema, not isinstance(learner, OwnLearner))
            return Tracker.fit(learner, ranking, schema, history, stated, seed, old)

        start, room = count - min(int(0.3 * count), _REHEARSED), max(count, FEWEST_KEPT)
        tracker, results, terms = fitted(start, None), Window.empty(), Terms(goal)
        if self.each is not None:
            prediction = tracker.model.predict(tracker.model.read(batch.table))
            terms = Terms(goal, commonest_segments(self.each, schema, batch, prediction))
        for at in range(start, count, STEP):
            report("rehearsing on the latest rows", at - start, count - start)
            tracker, latest = tracker.after(batch[at : at + STEP], terms, 0, room)
            results += latest.familiar
        if isinstance(goal, Band) and self.tolerance is None:
            size = _settle(results[-ROWS:], self.coverage or COVERAGE, reliability[0])
            terms = replace(terms, goal=goal.resized(size))
        follower = Follower.start(terms, reliability, fitted(count, tracker), room)
        counted, journal = Counted.none(bool(units.equal)), Journal(complete=True)
        self.state_ = AdaptiveState(
            follower, counted, learner.template, seed, count, sample.origin, journal=journal
        )
        if not follower.coverage:
            how = f" with {terms.goal}" if isinstance(terms.goal, Band) else ""
            why = f"none of the latest {len(results):,} rows could be answered{how} at this reliability"
            flow.warn([f"It will decline every row until later labels show better: {why}."])
        return self

    def update(self, X: Foreign, y: Foreign, decisions: Foreign = None, *, keys: Foreign = None) -> Self:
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
        require_fitted(self)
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
    def ledgers_(self) -> dict[str, Ledger]:
        return self.state_.follower.ledgers

    @property
    def threshold_(self) -> float | dict[str, float]:
        labels, thresholds = self.state_.follower.terms.labels, self.state_.follower.thresholds.tolist()
        return dict(zip(labels, thresholds, strict=True)) if labels else float(thresholds[0])

    def _request(self) -> tuple[Band | Limit, tuple[float, ...]]:
        """What makes an answer right, and the reliability of each kind. A tolerance to settle is inf."""
        if not isinstance(self.each, str | int | np.integer | None):
            raise ValueError("each must be the name or the number of one column of X, or 'prediction'.")
        if self.at_least is None and self.at_most is None:
            target = check_request(self.tolerance, self.coverage, self.reliability)
            return Band(target.tolerance or math.inf, bool(self.relative)), (target.reliability,)
        if self.tolerance is not None or self.coverage is not None or self.relative:
            raise ValueError(
                "A verdict on a limit is right or wrong however close. Leave out tolerance, coverage and "
                "relative, or leave out the limit."
            )
        return check_limit(None, self.at_least, self.at_most), check_reliabilities(self.reliability)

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
