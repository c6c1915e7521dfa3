"""The result of a backtest, as sentences, a table, a plot and a page."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from demur._utils import Array, Foreign
from demur.estimators.decisions import Decisions
from demur.estimators.life import Promising, State
from demur.evaluation.diagnosis import Cause, diagnose
from demur.evaluation.gather import describe, results
from demur.evaluation.groups import Grouping, check_groups, falling_short
from demur.evaluation.judgement import Caution, Judgement, cautions_of, judge
from demur.evaluation.notable import RowNames
from demur.evaluation.outcome import Outcome
from demur.evaluation.stops import pauses_in, stop_cautions
from demur.promises.checks import Check
from demur.promises.ledger import Ledger
from demur.promises.promise import percent
from demur.tables.columns.keys import as_key
from demur.tables.given import as_frame

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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

    @cached_property
    def judgement(self) -> Judgement:
        cautions = list(stop_cautions(self.decisions, self.expected, self.parts, self._when))
        if self.outcome.verdict != "broken":
            cautions += self._bad_periods()
        if not self.adaptive and self.outcome.verdict != "broken":
            cautions += cautions_of(self.outcome, "") if self.answered < self.expected else []
        return judge(self.outcome, cautions, self.adaptive)

    @property
    def verdict(self) -> str:
        return self.judgement.verdict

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
            )
            for check in short
            if not self.adaptive or check.label == periods.labels[-1]
        ][:1]

    def _within(self, rows: slice) -> float:
        judged = self.decisions.accepted[rows] & ~np.isnan(self.y[rows])
        return float(self.hits[rows][judged].mean()) if judged.any() else math.nan
