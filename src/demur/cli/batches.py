"""What `demur predict` adds to each batch of rows, and its tally of them."""

from collections import Counter
from collections.abc import Sequence
from operator import add
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from demur._utils import Array, Foreign
from demur.cli.console import Summary, Terminal, count, grid
from demur.cli.watching import Watching
from demur.estimators.decisions import Decisions, tally
from demur.estimators.declining import Declining
from demur.estimators.fitted import FixedState
from demur.estimators.state import Promising
from demur.evaluation.drift import Drift, drift_by_target
from demur.tables.columns.names import find_column, fold
from demur.tables.columns.roles import keys_in
from demur.tables.columns.schema import Schema

if TYPE_CHECKING:
    from demur.deploy.monitor import Monitor

RESULTS = ("verdict", "prediction", "lower", "upper", "accepted", "reason", "probability", "learned")
_DRIFT_ROWS = 1_000_000  # the first rows, which are tested for drift
_JSON_ROWS = 1_000_000
BATCH_CELLS, BATCH_ROWS = 2_000_000, 65_536


def key_in(names: list[str], schema: Schema, watching: Watching | None) -> str | None:
    if watching is None:
        return None
    from demur.deploy.monitor import key_column

    key = key_column(schema, watching.key)
    return find_column(names, key) if key and (watching.key or key in map(fold, names)) else None


def recorded_in(monitor: "Monitor", X: pa.Table, key: str | None) -> tuple[Decisions, dict[str, Array]]:
    """The decisions, and the columns that the store adds."""
    with monitor.recording(X, keys_in(X, key, "the rows") if key else None) as recorded:
        made = {} if key else {"key": np.array(recorded.keys, dtype=object)}
        return recorded.decisions, made | {"measure": recorded.measure}


def quantiles_of(model: Foreign, X: pa.Table, levels: Sequence[float]) -> dict[str, Array]:
    """A column for each level, and within that for each target."""
    distributions = model.distribution(X)
    by_prefix = (
        {f"{name}_": likely for name, likely in distributions.items()}
        if model.state_.names
        else {"": distributions}
    )
    values = {prefix: likely.quantile(list(levels)) for prefix, likely in by_prefix.items()}
    return {f"{prefix}q{q:g}": table[:, j] for j, q in enumerate(levels) for prefix, table in values.items()}


def paused_in(decisions: Decisions) -> Array:
    """A mask with a column for each target."""
    kinds = np.array([bool(why) and why.kind == "paused" for why in decisions.reason.flat], dtype=bool)
    return kinds.reshape(len(decisions), len(decisions.targets) or 1)


class Tally:
    """What `predict` has decided so far. If `keeps`, it keeps the decisions too."""

    def __init__(self, model: Declining, keeps: bool) -> None:
        self.state = model.state_ if isinstance(model, Promising) else None
        self.names, self.keeps = self.state.names if self.state else (), keeps
        self.labels = [f"{name}: " for name in self.names] or [""]
        self.rows, self.answered = 0, np.zeros(len(self.labels), dtype=int)
        self.reasons, self.unreadable, self.records = Counter[str](), "", list[Summary]()
        self.drift = (
            [Drift(p.promise) for p in self.state.policies] if isinstance(self.state, FixedState) else []
        )

    def add(self, X: pa.Table, decisions: Decisions, extra: dict[str, Array]) -> None:
        for (kind, column), number in tally(decisions.reason).items():
            self.reasons[f"{kind}: {column!r}" if column else kind] += number
        unreadable = (why.detail for why in decisions.reason.flat if why and why.kind == "unreadable")
        self.unreadable = self.unreadable or next(unreadable, "")
        self.answered += decisions.accepted.sum(axis=0)
        if isinstance(self.state, FixedState) and self.rows < _DRIFT_ROWS:
            self.drift = list(map(add, self.drift, drift_by_target(self.state, X, decisions)))
        self.rows += len(X)
        if self.keeps and self.rows <= _JSON_ROWS:
            columns = {name: column.tolist() for name, column in extra.items()}
            for row, record in enumerate(decisions.to_records()):
                self.records.append(record | {name: cells[row] for name, cells in columns.items()})

    def tell(self, terminal: Terminal) -> Summary:
        rows, totals = self.rows, self.answered.tolist()
        for label, answered in zip(self.labels, totals, strict=True):
            terminal.note(
                f"{label}Answered {answered:,} of {count(rows)}"
                + (f" ({answered / rows:.0%})." if rows else ".")
            )
        if self.reasons:
            terminal.note(
                grid(
                    ("declined", "reason"), [(f"{n:,}", why) for why, n in self.reasons.most_common(8)], "><"
                )
            )
        if self.unreadable:
            terminal.warn(f"Some rows could not be read, the first because {self.unreadable}.")
        if self.keeps and rows > _JSON_ROWS:
            terminal.warn(
                f"--json includes the decisions only up to {_JSON_ROWS:,} rows. Write these with -o."
            )
        summary: Summary = {"rows": rows, "reasons": dict(self.reasons)}
        summary["answered"] = (
            dict(zip(map(str, self.names), totals, strict=True)) if self.names else totals[0]
        )
        return summary | ({"decisions": self.records} if self.keeps and rows <= _JSON_ROWS else {})

    def tell_drift(self, terminal: Terminal) -> bool:
        if trained := max((drift.trained for drift in self.drift), default=0):
            terminal.note(
                f"{trained:,} of these rows trained the model, or equal one that did. "
                "The promise is for new rows."
            )
        for tested, label in zip(self.drift, self.labels, strict=False):
            warn_of_drift(terminal, tested, label)
        return any(self.drift)


def warn_of_drift(terminal: Terminal, drift: Drift, name: str) -> bool:
    if not drift.promise.certified:
        terminal.warn(
            f"{name}This model has no certified promise, so it declines every row. See `demur show`."
        )
    if drift:
        terminal.warn(
            f"{name}{drift} Label a random sample of them, and run `demur evaluate` or `demur calibrate`."
        )
    return bool(drift)
