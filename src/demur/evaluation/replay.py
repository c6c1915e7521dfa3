"""The result of a backtest, as sentences, a table, a plot and a page."""

import math
import os
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from demur._utils import Array
from demur.estimators.decisions import Decisions, tally
from demur.evaluation.gather import describe, in_words
from demur.evaluation.outcome import Outcome
from demur.promises.checks import Check
from demur.promises.ledger import Ledger
from demur.promises.limit import VERDICTS
from demur.tables.given import as_frame

_PERIODS = 20


@dataclass(frozen=True, repr=False)
class Backtest:
    """How a model fared on the rows after the first `start`, in time order. It prints in sentences.

    Attributes
    ----------
    verdict : "kept", "broken" or "untested"
        As `evaluate` gives it, with `overall` and `claims`. An adaptive model may miss its allowance too.
    answered, within : float
        The share of rows answered, and the share of answers with a true value that were right.
    ledger : the last of `ledgers`, which has one for each step, after `ends` rows
    decisions, y, hits, positions, times
        For each row: what was said, its true value, whether the answer was right, its place in X, its time.
    model : the model as the last label left it
    """

    model: Any
    outcome: Outcome
    decisions: Decisions
    y: Array
    hits: Array
    positions: Array
    times: Array
    ends: Array
    ledgers: list[Ledger]
    target: str
    start: int
    delay: int

    @property
    def overall(self) -> Check:
        return self.outcome.overall

    @property
    def claims(self) -> list[Check]:
        return self.outcome.claims

    @property
    def verdict(self) -> str:
        overall, missed = self.overall, self.overall.answered - self.overall.within
        allowed = (1 - self.ledger.reliability) * overall.answered + self.ledger.allowance
        return "kept" if self.adaptive and overall.broken and missed <= allowed else self.outcome.verdict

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

    @property
    def table(self) -> dict[str, Array]:
        """For each of up to 20 periods, its first time, its rows and shares, and the ledger at its end."""
        steps = np.unique(np.linspace(0, len(self.ends), _PERIODS + 1)[1:].round().astype(int).clip(1)) - 1
        periods = [slice(*pair) for pair in pairwise([0, *self.ends[steps].tolist()])]
        columns = {
            "from": self.times[[period.start for period in periods]],
            "rows": np.diff(self.ends[steps], prepend=0),
            "answered": np.array([self.decisions.accepted[period].mean() for period in periods]),
            "within": np.array([self._within(period) for period in periods]),
        }
        names = ("answers", "misses", "debt", "allowance", "left")
        return columns | {
            name: np.array([getattr(self.ledgers[step], name) for step in steps]) for name in names
        }

    def to_frame(self, backend: Any = None) -> Any:
        """`table` as a "pandas", "polars" or "pyarrow" frame: by default the first installed."""
        return as_frame(self.table, backend)

    def plot(self, axes: Any = None) -> Any:
        """Draw the shares on the first of two Matplotlib axes and the ledger on the second. Return both."""
        from demur.evaluation import plots

        return plots.over_time(self.table, self.ends, self.ledgers, self.ledger.reliability, axes=axes)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one self-contained page."""
        from matplotlib.figure import Figure

        from demur.evaluation.page import WIDTH, embedded, plain_style, render

        with plain_style():
            image = embedded(
                self.plot(Figure(figsize=(WIDTH, 5.4), layout="constrained").subplots(2, sharex=True))[0]
            )
        periods = [dict(zip(self.table, row, strict=True)) for row in zip(*self.table.values(), strict=True)]
        reasons = [
            (in_words(*reason), count) for reason, count in tally(self.decisions.reason).most_common(10)
        ]
        render(
            "backtest.html",
            path,
            b=self,
            image=image,
            periods=periods,
            reasons=reasons,
            model=describe(self.model),
        )

    def __repr__(self) -> str:
        found = (
            f"After {self.start:,} rows to start from, "
            f"it answered {self.answered:.1%} of the next {len(self.y):,}."
        )
        if math.isnan(self.within):
            return found
        promised = (
            f"{self.within:.1%} of those answers were right, "
            f"against {100 * self.ledger.reliability:g}% promised."
        )
        if self.decisions.verdict is not None:
            kinds = zip(VERDICTS, self.model.promise_.reliability, strict=True)
            shares = [(kind, self._within(self.decisions.verdict == kind), least) for kind, least in kinds]
            promised = " ".join(
                f"The verdict {kind!r} was right {share:.1%} of the time, against {100 * least:g}% promised."
                for kind, share, least in shares
                if not math.isnan(share)
            )
        frozen = "A frozen model does not keep to the allowance, and this one overspent it."
        overspent = not self.adaptive and any(ledger.left < 0 for ledger in self.ledgers)
        promised += " The promise was broken." if self.verdict == "broken" else ""
        return " ".join([found, promised, str(self.ledger), *[frozen] * overspent])

    def _within(self, rows: slice | Array) -> float:
        judged = self.decisions.accepted[rows] & ~np.isnan(self.y[rows])
        return float(self.hits[rows][judged].mean()) if judged.any() else math.nan
