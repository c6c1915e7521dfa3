"""`backtest`: how a model would have fared, had it been at work through some history."""

import warnings
from copy import deepcopy
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from demur._utils import Array
from demur._utils.checks import share
from demur._utils.options import option
from demur._utils.progress import report, watching
from demur.estimators.adaptive.stream import Stream
from demur.estimators.decisions import Decisions, join
from demur.estimators.labels import labelled_for
from demur.estimators.life import Promising, State, decide
from demur.evaluation.outcome import Labelled, judged
from demur.evaluation.replay import Backtest
from demur.promises.assessment import Assessment
from demur.promises.ledger import Ledger
from demur.tables.batch import Batch
from demur.tables.columns.targets import is_several
from demur.tables.sources.source import Drawn, Sample, Source
from demur.tables.units import Units


def backtest(
    model: Any,
    X: Any,
    y: Any = None,
    order: Any = None,
    start: float = 0.3,
    step: int = 24,
    delay: int = 0,
    *,
    labelled: float = 1.0,
) -> Backtest:
    """Fit a copy of a model to the first rows, and replay the rest in order. No row sees its future.

    Parameters
    ----------
    model : AdaptiveRegressor, SelectiveRegressor or LimitChecker
        An adaptive one learns from each label when it arrives. The others stay frozen. It is not changed.
    X : (n, d) array or frame, or a `LabelledFile`
    y : (n,) numbers
        NaN where the true value never came.
    order : (n,) numbers or dates, optional
        By default the rows are in time order as they stand.
    start : int or float
        The rows to fit to, or their share. With 0, a fitted model goes on from where it is.
    step : int
        The rows that are decided between updates.
    delay : int
        The further rows that are decided before a label arrives.
    labelled : float
        The share of rows, picked at random, whose labels the model gets. All are judged.
    """
    if not isinstance(model, Promising):
        raise ValueError(f"A {type(model).__name__} makes no promise to replay. Give an AdaptiveRegressor.")
    for name, value, least in (("step", step, 1), ("delay", delay, 0)):
        if not isinstance(value, Integral) or value < least:
            raise ValueError(f"{option(name)} must be a whole number of rows from {least}, not {value!r}.")
    share("labelled", labelled, whole=True)
    sample, batch = _in_order(X, y, order)
    first = _first(start, len(batch))
    if first:
        past = batch[:first]
        model = _fitted(model, sample, past[~np.isnan(past.y)])
    else:
        check_is_fitted(model)
        model = deepcopy(model)
    if model.state_.names:
        raise ValueError("A backtest follows one target. Run one for each.")
    rest = batch[first:]
    rest = replace(rest, encoded=None).with_truth(
        labelled_for(model.state_, rest.table, rest.truth, gaps=True).truth
    )
    told = ~np.isnan(rest.y[:, 0]) & (np.random.default_rng(0).random(len(rest)) < labelled)
    arrivals = _arrivals(rest, int(step), int(delay))
    model.state_, rows, decisions, ledgers = _replayed(model.state_, rest, told, arrivals)
    truth = rest.truth[:, 0]
    known, hits = np.isfinite(truth.value), model.state_.policies[0].right(truth, rows) & decisions.accepted
    units = Units(np.arange(known.sum()))
    (outcome,) = judged(
        model.state_, [Labelled(truth[known], rows[known], decisions[known], units, rest.position[known])]
    )
    target = (
        sample.origin.target.name if sample and sample.origin else str(getattr(y, "name", "") or "the target")
    )
    times = rest.position if rest.time is None else rest.time
    if rest.time is not None and getattr(X, "order", None):
        times = X.order.shown(rest.time)
    ends = np.array([end for end, _ in arrivals])
    return Backtest(
        model,
        outcome,
        decisions,
        truth.value,
        hits,
        rest.position,
        times,
        ends,
        ledgers,
        target,
        first,
        int(delay),
    )


def _in_order(X: Any, y: Any, order: Any) -> tuple[Sample | None, Batch]:
    sample = X.draw(0) if isinstance(X, Source) else None
    if is_several(sample.batch.y if sample else y):
        raise ValueError("A backtest follows one target. Run one for each.")
    if sample and not sample.whole:
        raise ValueError(f"A backtest of a file takes at most {len(sample.batch):,} rows. Give the latest.")
    batch = sample.batch if sample else Batch.labelled(X, y, order=order, gaps=True)
    return sample, batch if batch.time is None else batch[np.argsort(batch.time, kind="stable")]


def _first(start: Any, rows: int) -> int:
    first = round(float(start) * rows) if isinstance(start, Real) and 0 < float(start) < 1 else start
    if not isinstance(first, Real) or float(first) % 1 or not 0 <= float(first) < rows:
        raise ValueError(
            f"{option('start')} must be a share, or a number of rows under {rows:,}, not {start!r}."
        )
    return int(float(first))


def _fitted(model: Any, sample: Sample | None, past: Batch) -> Any:
    past = replace(past, time=np.arange(len(past)))
    if sample is None:
        return clone(model).fit(past.table, past.truth, order=past.time)
    schema, past = sample.schema.narrowed(past.table), replace(past, position=past.time)
    return clone(model).fit(Drawn(replace(sample, batch=past, schema=schema, total=len(past))))


def _arrivals(batch: Batch, step: int, delay: int) -> list[tuple[int, int]]:
    """After each step, the rows decided and the rows labelled. At the end the last labels come too."""
    ends = np.r_[np.arange(step, len(batch), step), len(batch)]
    known = np.maximum(ends[:-1] - delay, 0)
    if batch.time is not None:
        # Of rows that share a time, none comes before another.
        known = np.minimum(known, np.searchsorted(batch.time, batch.time[ends[:-1]]))
    return list(zip(ends.tolist(), [*known.tolist(), len(batch)], strict=True))


def _replayed(
    state: State, batch: Batch, told: Array, arrivals: list[tuple[int, int]]
) -> tuple[State, Assessment, Decisions, list[Ledger]]:
    """Live a model's life.

    Also give its ledger after each step, or for a fixed model the one it would have.
    """
    assessments, said, ledgers = [], [], []
    waiting: list[tuple[Assessment, Decisions]] = []
    decided, known, ledger = 0, 0, Ledger(state.policies[0].promise.least_reliability)
    for end, arrived in arrivals:
        assessed = state.assess(batch[decided:end].table)
        assessments.append(assessed[0].rows)
        said.append(decide(state, assessed))
        waiting, decided = [*waiting, (assessments[-1], said[-1])], end
        if arrived > known:
            rows, answers = Assessment.join([own for own, _ in waiting]), join([own for _, own in waiting])
            some, count = np.flatnonzero(told[known:arrived]), arrived - known
            labelled = replace(batch[known + some], position=None)
            right = state.policies[0].right(labelled.truth[:, 0], rows[some])
            ledger = ledger.after(len(some), ~right[answers.accepted[some]])
            with watching(None), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "None of the last")
                state = state.after(labelled, answers[some])
            waiting, known = [(rows[count:], answers[count:])], arrived
        ledgers.append(state.follower.ledger if isinstance(state, Stream) else ledger)
        report("replaying", end, len(batch))
    return state, Assessment.join(assessments), join(said), ledgers
