"""Drift that shows before any label comes: the share of rows answered moves, or a column does."""

import math
from dataclasses import dataclass, replace

import numpy as np

from demur._utils import Array, Foreign
from demur.estimators.decisions import Decisions
from demur.estimators.fitted import FixedState
from demur.estimators.model import Model
from demur.estimators.state import Promising
from demur.promises.checks import DRIFT_LEVEL, drift_sentence, drifted
from demur.promises.promise import Statement
from demur.tables.columns.column import CategoryColumn
from demur.tables.columns.targets import Name
from demur.tables.frames import as_rows

_LEAST_MOVE = 0.1


@dataclass(frozen=True)
class Drift:
    """For one target: the new `rows` and those `answered`. It is true if they show drift, and prints why.

    `trained` counts the rows that are left out because they trained the model. Results add up with `+`.
    """

    promise: Statement
    rows: int = 0
    answered: int = 0
    trained: int = 0

    def __add__(self, other: "Drift") -> "Drift":
        return replace(
            self,
            **{name: getattr(self, name) + getattr(other, name) for name in ("rows", "answered", "trained")},
        )

    def __bool__(self) -> bool:
        return drifted(self.promise, self.answered, self.rows)

    def __str__(self) -> str:
        if self:
            return drift_sentence(self.promise, self.answered, self.rows)
        return f"It answers {self.answered:,} of these {self.rows:,} rows, which shows no drift."


def drift(model: Promising[FixedState], X: Foreign) -> Drift | dict[Name, Drift]:
    """Test whether the share of unlabelled rows that a model answers is the one that it expected.

    Drift in the target alone cannot be seen without labels.

    Parameters
    ----------
    model : fitted SelectiveRegressor or LimitChecker
    X : (m, d) array or frame

    Returns
    -------
    Drift, or with several targets a dict of them by name
        It is true if the rows show drift, and prints why.

    Examples
    --------
    >>> import numpy as np
    >>> from demur import LeastSquares, SelectiveRegressor, drift
    >>> X = np.random.default_rng(0).normal(size=(600, 3))
    >>> model = SelectiveRegressor(LeastSquares()).fit(X[:400, :2], X[:400].sum(axis=1))
    >>> bool(drift(model, X[400:, :2] + 20))
    True
    """
    if not isinstance(getattr(model, "state_", None), FixedState):
        raise ValueError(
            "drift takes a fitted SelectiveRegressor or LimitChecker, which expects a share to answer."
        )
    drifts = drift_by_target(model.state_, X := as_rows(X), model.decide(X))
    return dict(zip(model.state_.names, drifts, strict=True)) if model.state_.names else drifts[0]


def drift_by_target(state: FixedState, X: Foreign, decisions: Decisions) -> list[Drift]:
    drifts = []
    for head, said in zip(state.heads, decisions.by_target(), strict=True):
        known = head.relations.seen.feature_overlap(head.model.read(X).X).rows
        counts = (np.count_nonzero(rows) for rows in (~known, said.accepted & ~known, known))
        drifts.append(Drift(head.policy.promise, *map(int, counts)))
    return drifts


@dataclass(frozen=True)
class Moved:
    """A column whose distribution has changed. `distance` is Kolmogorov and Smirnov's, from 0 to 1."""

    name: str
    distance: float


def moved_columns(model: Model, X: Foreign) -> list[Moved]:
    """The columns in which the rows X differ from the training rows by more than chance, the furthest first.

    Dates are left out, as they always move. A category of many levels goes by the share of each.
    """
    if (examples := model.examples) is None:
        return []
    schema, matrix = model.schema, (batch := model.read(X)).X
    # The training rows are kept as whole steps, so the new ones are rounded alike.
    codes = np.round((matrix.clip(-1e150, 1e150) - examples.low) / examples.step)
    effective = 1 / (1 / len(codes) + 1 / len(examples.codes))
    least = max(_LEAST_MOVE, math.sqrt(math.log(2 * codes.shape[1] / DRIFT_LEVEL) / (2 * effective)))
    shifted = []
    for index, column in enumerate(schema.columns):
        features = np.flatnonzero(schema.sources == index)
        features = features[:-2] if column.learned else features
        distances = [0.0]
        if len(features) and not column.is_clock:
            old = examples.codes[:, features].astype(float)
            distances += map(_distance, codes[:, features].T, old.T)
        if isinstance(column, CategoryColumn) and column.learned:
            cells = schema.optional_cells(batch.table, index)
            distances.append(0.0 if cells is None else column.gathering(cells))
        if max(distances) > least:
            shifted.append(Moved(column.name, max(distances)))
    return sorted(shifted, key=lambda moved: -moved.distance)


def _distance(new: Array, old: Array) -> float:
    """Kolmogorov and Smirnov's. Importing SciPy's would take a third of the time of `demur status`."""
    both = np.r_[new, old]
    first, second = (np.searchsorted(np.sort(some), both, "right") / len(some) for some in (new, old))
    return float(np.abs(first - second).max())
