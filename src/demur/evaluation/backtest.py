"""`backtest`: how a model would have fared, had it been at work through some history."""

import math
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from numbers import Integral, Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from demur._utils import Array, Foreign
from demur._utils.options import option, share
from demur._utils.progress import report, watching
from demur.estimators.adaptive.stream import AdaptiveState
from demur.estimators.decisions import Decisions, join
from demur.estimators.fitted import FixedState
from demur.estimators.guesses import series_in
from demur.estimators.model import Model
from demur.estimators.state import Promising, State, decide, labelled_for
from demur.evaluation.description import describe
from demur.evaluation.findings import results
from demur.evaluation.listing import RowNames
from demur.evaluation.outcome import Grouping, Labelled, Outcome, check_groups, falling_short, outcomes_of
from demur.evaluation.verdict import Cause, cautions_of, diagnose, judge, pauses_in, stop_cautions
from demur.promises.assessment import Assessment
from demur.promises.baseline import Baseline, Guess, last_value, nearest_to
from demur.promises.checks import Check
from demur.promises.ledger import Ledger
from demur.promises.promise import percent
from demur.promises.verdict import Caution, Verdict
from demur.tables.batch import Batch
from demur.tables.columns.roles import as_key
from demur.tables.columns.targets import Target, is_several, name_of
from demur.tables.frames import as_frame
from demur.tables.source import Drawn, Sample, Source
from demur.tables.units import Units

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The result of a backtest, as sentences, a table, a plot and a page.

_PERIODS = 20


@dataclass(frozen=True, repr=False)
class Backtest:
    """How a model fared on the rows after the first `start`, in time order. It prints in sentences.

    Attributes
    ----------
    verdict : "kept", "broken" or "untested"
        As `evaluate` gives it, with `overall` and `claims`. An adaptive model's allowance counts for it.
    answered, within : float
        The share of rows answered, and the share of answers with a true value that were right.
    baseline
        As in `Promise`. The guess has only the labels that the model had.
    ledger : the last of `ledgers`, which has one for each step, after `ends` rows
    spare : (steps,) floats
        After each step, the misses that the tightest part of the promise can still take.
    pauses : list of (first, end)
        The runs of rows in which it was paused.
    decisions, y, hits, positions, times
        For each row: what was said, its true value, whether the answer was right, its place in X, its time.
    model : the model as the last label left it
    """

    model: Promising[State]
    outcome: Outcome
    decisions: Decisions
    y: Array
    hits: Array
    positions: Array
    times: Array
    ends: Array
    ledgers: list[Ledger]
    spare: Array
    parts: dict[str, Array]
    expected: float
    target: str
    order: str
    start: int
    delay: int

    @property
    def overall(self) -> Check:
        return self.outcome.overall

    @property
    def claims(self) -> list[Check]:
        return self.outcome.claims

    @property
    def baseline(self) -> Baseline | None:
        return self.outcome.baseline

    @cached_property
    def judgement(self) -> Verdict:
        cautions = list(stop_cautions(self.decisions, self.expected, self.parts, self._when))
        if self.outcome.verdict != "broken":
            cautions += self._bad_periods()
        if not self.adaptive and self.outcome.verdict != "broken":
            cautions += cautions_of(self.outcome, "") if self.answered < self.expected else []
        return judge(self.outcome, cautions, self.adaptive)

    @property
    def verdict(self) -> str:
        return self.judgement.word

    @cached_property
    def cause(self) -> Cause | None:
        """The likeliest cause of a broken promise."""
        return diagnose(self.outcome, self.model.schema_, "", self._names.one)

    @property
    def answered(self) -> float:
        return float(self.decisions.accepted.mean())

    @property
    def within(self) -> float:
        return self._within(slice(None))

    @property
    def ledger(self) -> Ledger:
        return self.ledgers[-1]

    @property
    def adaptive(self) -> bool:
        return self.decisions.learned is not None

    @cached_property
    def pauses(self) -> list[tuple[int, int]]:
        return pauses_in(self.decisions, self.ends)

    @cached_property
    def table(self) -> dict[str, Array]:
        """For each of up to 20 periods, its first time, its rows and shares, and the ledger at its end."""
        steps, periods = self._steps, self._periods
        columns = {
            "from": self.times[[period.start for period in periods]],
            "rows": np.diff(self.ends[steps], prepend=0),
            "answered": np.array([self.decisions.accepted[period].mean() for period in periods]),
            "within": np.array([self._within(period) for period in periods]),
        }
        for name in ("answers", "misses", "debt", "allowance", "left"):
            columns[name] = np.array([getattr(self.ledgers[step], name) for step in steps])
        paused = [any(a < period.stop and period.start < b for a, b in self.pauses) for period in periods]
        return columns | {"spare": self.spare[steps], "paused": np.array(paused)}

    @property
    def labels(self) -> list[str]:
        """Where each period starts, in the order column's own values, or else as a row's number from 1."""
        return [self._label(period.start) for period in self._periods]

    def to_frame(self, backend: str | None = None) -> Foreign:
        """`table` as a "pandas", "polars" or "pyarrow" frame: by default the first installed."""
        return as_frame(self.table, backend)

    def plot(self, axes: "Sequence[Axes] | None" = None) -> "Sequence[Axes]":
        """Draw the shares on the first of two Matplotlib axes, and `spare` on the second. Return both."""
        from demur.evaluation.plots import over_time

        least, order = self.outcome.promise.least_reliability, self.order or "Row"
        spare = self.ends, self.spare
        return over_time(
            self.table, self.labels, spare, self.pauses, reliability=least, order=order, axes=axes
        )

    def to_html(
        self, path: str | os.PathLike[str], *, warnings: Sequence[str] = (), command: str = ""
    ) -> None:
        """Write the report as one self-contained page, with these `warnings` beside its own.

        `command` is the one to run if the promise broke.
        """
        from matplotlib.figure import Figure

        from demur.evaluation.page import WIDTH, embedded, plain_style, render

        with plain_style():
            axes = Figure(figsize=(WIDTH, 5.6), layout="constrained").subplots(2, sharex=True)
            image = embedded(self.plot(axes)[0])
        shown = results(self.target, self.outcome, self.judgement, self._names, warnings)
        render(
            "backtest.html",
            path,
            b=self,
            r=replace(shown, cause=self.cause, command=command),
            image=image,
            pauses=[(self._label(first), self._label(end - 1), end - first) for first, end in self.pauses],
            model=describe(self.model),
        )

    def __repr__(self) -> str:
        lines = [
            str(self.judgement),
            f"After {self.start:,} rows to start from, it answered {self.answered:.1%} of the next "
            f"{len(self.y):,}.",
        ]
        for check, part in zip(self.claims, self.outcome.parts, strict=True):
            lines.append(f"  {check.line}, against {percent(part.reliability)} promised")
        if self.baseline and not self.baseline.finding:
            lines.append(str(self.baseline))
        if self.adaptive and self.spare[-1] > 0:
            lines.append(f"It pauses after at most {self.spare[-1]:,.0f} more misses in a row.")
        return "\n".join([*lines, f"The likeliest cause: {self.cause.finding}"] if self.cause else lines)

    @cached_property
    def _steps(self) -> Array:
        """The last step of each period."""
        return np.unique(np.linspace(0, len(self.ends), _PERIODS + 1)[1:].round().astype(int).clip(1)) - 1

    @property
    def _periods(self) -> list[slice]:
        return [slice(*pair) for pair in pairwise([0, *self.ends[self._steps].tolist()])]

    @cached_property
    def _names(self) -> RowNames:
        """The outcome's positions count the replayed rows."""
        return RowNames(self.order, self.times if self.order else None, numbers=self.positions)

    def _label(self, row: int) -> str:
        return as_key(self.times[row]) if self.order else f"{self.positions[row] + 1:,}"

    def _when(self, row: int) -> str:
        return f"{self.order or 'row'} {self._label(row)}"

    def _bad_periods(self) -> list[Caution]:
        """A stale model can look well over a whole history. An adaptive one answers only for its end."""
        outcome, starts = self.outcome, [period.start for period in self._periods]
        codes = np.searchsorted(starts, outcome.labelled.position, "right") - 1
        periods = Grouping([self._when(start) for start in starts], codes, ordered=True)
        short = falling_short(check_groups(outcome.promise, outcome.answers, periods), outcome.promise)
        return [
            Caution(
                f"It fell short in the period from {check.label}.",
                f"There, {check.within:,} of {check.answered:,} answers were right.",
                "Find what changed there before you rely on it.",
            )
            for check in short
            if not self.adaptive or check.label == periods.labels[-1]
        ][:1]

    def _within(self, rows: slice) -> float:
        judged = self.decisions.accepted[rows] & ~np.isnan(self.y[rows])
        return float(self.hits[rows][judged].mean()) if judged.any() else math.nan


# `backtest`: how a model would have fared, had it been at work through some history.


def backtest(
    model: Foreign,
    X: Foreign,
    y: Foreign = None,
    order: Foreign = None,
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
    y : (n,) numbers, or limits such as ">15"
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

    Examples
    --------
    >>> import numpy as np, demur
    >>> X = np.random.default_rng(0).normal(size=(900, 3))
    >>> y, X = X @ [3, 2, 0.5] + np.where(np.arange(900) < 600, 0, 2), X[:, :2]
    >>> demur.backtest(demur.SelectiveRegressor(demur.LeastSquares()), X, y, start=500).verdict
    'broken'
    """
    if not isinstance(model, Promising):
        raise ValueError(f"A {type(model).__name__} makes no promise to replay. Give an AdaptiveRegressor.")
    for name, value, least in (("step", step, 1), ("delay", delay, 0)):
        if not isinstance(value, Integral) or value < least:
            raise ValueError(f"{option(name)} must be a whole number of rows from {least}, not {value!r}.")
    share("labelled", labelled, whole=True)
    sample, batch = _in_order(
        X, y, order, () if start or not model.__sklearn_is_fitted__() else model.state_.origin.targets[:1]
    )
    first = _first(start, len(batch))
    if first:
        if not len(past := batch[np.flatnonzero(~np.isnan(batch.y[:first]))]):
            raise ValueError(
                f"None of the first {first:,} rows has a true value. Give a larger {option('start')}."
            )
        model = _fitted(model, sample, past)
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
    expected = model.state_.policies[0].promise.coverage
    model.state_, replayed = _replayed(model.state_, rest, told, arrivals)
    policy, truth, rows, decisions = (
        model.state_.policies[0],
        rest.truth[:, 0],
        replayed.rows,
        replayed.decisions,
    )
    if not len(known := np.flatnonzero(np.isfinite(truth.value))):
        raise ValueError(
            f"No row after the first {first:,} has a true value. Give a smaller {option('start')}."
        )
    units = Units(np.arange(len(rest)))
    if isinstance(state := model.state_, FixedState):
        measured = replace(rest, y=np.nan_to_num(truth.value), far=None)
        units = state.heads[0].relations.units(state.models[0].schema, measured, model.copies)
    guess = _guess(model.state_.models[0], batch, truth.value, told, arrivals)
    everything = Labelled(truth, rows, decisions, units, np.arange(len(rest)), guess=guess)
    (outcome,) = outcomes_of(model.state_, [everything[known]])
    if isinstance(model.state_, AdaptiveState):
        outcome = _with_allowance(outcome, replayed.ledgers[-1], replayed.parts)
    times, column = (
        rest.position if rest.time is None else rest.time,
        getattr(X, "order", None) if sample else None,
    )
    return Backtest(
        model,
        outcome,
        decisions,
        truth.value,
        hits=policy.right(truth, rows) & decisions.accepted,
        positions=rest.position,
        times=column.shown(times) if column else times,
        ends=np.array([end for end, _ in arrivals]),
        ledgers=replayed.ledgers,
        spare=np.array(replayed.spare),
        parts={part.label: np.flatnonzero(part.rows) for part in policy.claims(rows)},
        expected=expected,
        target=sample.target.name if sample else name_of(y) or "the target",
        order=column.name if column else "" if rest.time is None else name_of(order) or "time",
        start=first,
        delay=int(delay),
    )


def _guess(model: Model, batch: Batch, y: Array, told: Array, arrivals: list[tuple[int, int]]) -> Guess:
    """For the last rows, whose values are y: the mean or the last of those that the model had by then."""
    (ends, arrived), first = np.array(arrivals).T, len(batch) - len(y)
    had = first + np.r_[np.zeros(first, int), np.repeat(np.r_[0, arrived[:-1]], np.diff(ends, prepend=0))]
    known = np.r_[batch.y[:first], np.where(told, y, np.nan)]
    counts, sums = (np.r_[0, np.nancumsum(values)][had] for values in (np.isfinite(known), known))
    mean = np.where(counts, sums / np.maximum(counts, 1), model.examples.y.mean() if model.examples else 0)
    series = series_in(model.schema, model.read(batch.table)).items()
    lasts = (last_value(name, known, codes, np.arange(len(known)), had, mean) for name, codes in series)
    return nearest_to(y, [guess[first:] for guess in (Guess("the mean", mean), *lasts)])


class _Replayed(NamedTuple):
    """`ledgers` and `spare` are after each step, and `parts` has each part's ledger at the end.

    A fixed model keeps no ledger, so its are the ones that it would have.
    """

    rows: Assessment
    decisions: Decisions
    ledgers: list[Ledger]
    spare: list[int]
    parts: Mapping[str, Ledger]


def _with_allowance(outcome: Outcome, whole: Ledger, parts: Mapping[str, Ledger]) -> Outcome:
    """An adaptive model promises a share of its answers but for an allowance, in each part."""

    def allowed(check: Check, ledgers: list[Ledger]) -> Check:
        reliability, allowance = (
            min(ledger.reliability for ledger in ledgers),
            sum(ledger.allowance for ledger in ledgers),
        )
        excess = check.answered - check.within - (1 - reliability) * check.answered
        broken = check.broken and excess > allowance
        # With so few answers it could have missed half of them, and stayed within the allowance.
        too_few = (check.too_few or check.broken) and reliability * check.answered / 2 <= allowance
        return replace(check, broken=broken, too_few=too_few and not broken)

    claims = [allowed(check, [parts.get(check.label, whole)]) for check in outcome.claims]
    used = [ledger for ledger in parts.values() if ledger.answers]
    return replace(outcome, overall=allowed(outcome.overall, used or [whole]), claims=claims)


def _in_order(
    X: Foreign, y: Foreign, order: Foreign, targets: Sequence[Target]
) -> tuple[Sample | None, Batch]:
    sample = X.draw(0) if isinstance(X, Source) else None
    if is_several(sample.batch.y if sample else y):
        raise ValueError("A backtest follows one target. Run one for each.")
    if sample and not sample.whole:
        raise ValueError(f"A backtest of a file takes at most {len(sample.batch):,} rows. Give the latest.")
    batch = sample.batch if sample else Batch.labelled(X, y, order=order, gaps=True, targets=targets)
    return sample, batch if batch.time is None else batch[np.argsort(batch.time, kind="stable")]


def _first(start: Foreign, rows: int) -> int:
    first = round(float(start) * rows) if isinstance(start, Real) and 0 < float(start) < 1 else start
    if not isinstance(first, Real) or float(first) % 1 or not 0 <= float(first) < rows:
        raise ValueError(
            f"{option('start')} must be a share, or a number of rows under {rows:,}, not {start!r}."
        )
    return int(float(first))


def _fitted(model: Foreign, sample: Sample | None, past: Batch) -> Foreign:
    past = replace(past, time=np.arange(len(past)))
    if sample is None:
        return clone(model).fit(past.table.given, past.truth, order=past.time)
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
) -> tuple[State, _Replayed]:
    """Live a model's life: decide a step of rows, and take the labels that have arrived."""
    assessments, said, ledgers, spare = [], [], [], []
    waiting: list[tuple[Assessment, Decisions]] = []
    decided, known, ledger = 0, 0, Ledger(state.policies[0].promise.least_reliability)
    parts: dict[str, Ledger] = {}
    for end, arrived in arrivals:
        assessed = state.assess(batch[decided:end].table)
        assessments.append(assessed[0].rows)
        said.append(decide(state, assessed))
        waiting, decided = [*waiting, (assessments[-1], said[-1])], end
        if arrived > known:
            rows, answers = (
                Assessment.join([places for places, _ in waiting]),
                join([decisions for _, decisions in waiting]),
            )
            some, count = np.flatnonzero(told[known:arrived]), arrived - known
            labelled, policy = replace(batch[known + some], position=None), state.policies[0]
            missed, accepted = ~policy.right(labelled.truth[:, 0], rows[some]), answers.accepted[some]
            ledger = ledger.after(len(some), missed[accepted])
            for part in policy.claims(rows[some]):
                before = parts.get(part.label, Ledger(part.reliability))
                parts[part.label] = before.after(int(part.rows.sum()), missed[accepted & part.rows])
            with watching(None), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "None of the last")
                state = state.after(labelled, answers[some])
            waiting, known = [(rows[count:], answers[count:])], arrived
        if isinstance(state, AdaptiveState):
            ledger, parts = state.follower.ledger, dict(state.follower.ledgers)
        ledgers.append(ledger)
        spare.append(_spare(state, parts.values() or [ledger]))
        report("replaying", end, len(batch))
    return state, _Replayed(Assessment.join(assessments), join(said), ledgers, spare, parts)


def _spare(state: State, ledgers: Iterable[Ledger]) -> int:
    """The misses in a row that would stop the tightest part."""
    if isinstance(state, AdaptiveState):
        return state.follower.spare
    return math.floor(min(ledger.left / ledger.reliability for ledger in ledgers))
