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
from demur.estimators.adaptive.regressor import AdaptiveRegressor
from demur.estimators.certified import Certified, decided
from demur.estimators.decisions import Decisions, join
from demur.estimators.several import assess_with, heads_of
from demur.evaluation.replay import Backtest
from demur.promises.ledger import Ledger
from demur.tables.batch import Batch, check_target, count_rows, is_several
from demur.tables.given import beside
from demur.tables.sources.source import Drawn, Sample, Source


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
    if not isinstance(model, AdaptiveRegressor | Certified):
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
    rest = batch[first:]
    told = ~np.isnan(rest.y) & (np.random.default_rng(0).random(len(rest)) < labelled)
    arrivals = _arrivals(rest, int(step), int(delay))
    replay = _adaptive if isinstance(model, AdaptiveRegressor) else _frozen
    decisions, hits, ledgers = replay(model, rest, told, arrivals)
    target = (
        sample.origin.target.name if sample and sample.origin else str(getattr(y, "name", "") or "the target")
    )
    times = rest.position if rest.time is None else rest.time
    if rest.time is not None and getattr(X, "order", None):
        times = X.order.shown(rest.time)
    ends = np.array([end for end, _ in arrivals])
    return Backtest(
        model, decisions, rest.y, hits, rest.position, times, ends, ledgers, target, first, int(delay)
    )


def _in_order(X: Any, y: Any, order: Any) -> tuple[Sample | None, Batch]:
    sample = X.draw(0) if isinstance(X, Source) else None
    if is_several(sample.batch.y if sample else y):
        raise ValueError("A backtest follows one target. Run one for each.")
    if sample and not sample.whole:
        raise ValueError(f"A backtest of a file takes at most {len(sample.batch):,} rows. Give the latest.")
    if sample:
        batch = sample.batch
    else:
        truth = check_target(beside(X, "y", y), count_rows(X), gaps=True)
        batch = replace(Batch.labelled(X, np.zeros(len(truth)), order=order), y=truth)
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
        return clone(model).fit(past.table, past.y, order=past.time)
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


Replayed = tuple[Decisions, Array, list[Ledger]]


def _adaptive(
    model: AdaptiveRegressor, batch: Batch, told: Array, arrivals: list[tuple[int, int]]
) -> Replayed:
    said: list[Decisions] = []
    waiting: list[Decisions] = []
    ledgers, decided_, known = [], 0, 0
    for end, arrived in arrivals:
        said.append(model.decide(batch[decided_:end].table))
        waiting, decided_ = [join([*waiting, said[-1]])], end
        if arrived > known:
            rows = batch[known:arrived]
            with watching(None), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "None of the last")
                truth = np.where(told[known:arrived], rows.y, np.nan)
                model.update(rows.table, truth, waiting[0][: len(rows)], keys=_keys(model, rows))
            waiting, known = [waiting[0][len(rows) :]], arrived
        ledgers.append(model.ledger_)
        report("replaying", end, len(batch))
    decisions = join(said)
    return decisions, model.promise_.kept(batch.y, decisions.prediction), ledgers


def _keys(model: AdaptiveRegressor, rows: Batch) -> Array:
    """Each row comes once, even if it equals another. The count keeps these from any earlier replay's."""
    return np.char.add(f"replayed at {model.ledger_.rows}, row ", rows.position.astype(str))


def _frozen(model: Certified, batch: Batch, told: Array, arrivals: list[tuple[int, int]]) -> Replayed:
    head, *others = heads_of(model.parts_)
    if others:
        raise ValueError("A backtest follows one target. Run one for each.")
    assessed = assess_with(model.parts_, batch.table)
    decisions, hits = decided(model.parts_, assessed), head.policy.hits(assessed[0][1], batch.y)
    ledgers, known = [Ledger(head.policy.promise.least_reliability)], 0
    for _, arrived in arrivals:
        some = known + np.flatnonzero(told[known:arrived])
        ledgers.append(ledgers[-1].after(len(some), ~hits[some[decisions.accepted[some]]]))
        known = arrived
    return decisions, hits & decisions.accepted, ledgers[1:]
