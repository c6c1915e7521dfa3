"""From a row and its signals to the error expected of it, its rank, and whether it is familiar."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._utils import Array
from demur.estimators.learners.learner import Learned
from demur.estimators.learners.wrapped import ask
from demur.estimators.scores.causes import Causes
from demur.estimators.scores.error_scale import ErrorScale
from demur.estimators.scores.gate import Gate
from demur.promises.assessment import NOISY, Assessment
from demur.regressors.core import Signals
from demur.tables.batch import Batch
from demur.tables.columns.schema import Schema
from demur.tables.encoded import OUTSIDE_SPAN, reasons

RANKINGS = ("auto", "learned", "bound", "neighbor")
_INFINITE_LEVERAGE = 1e12  # but for rounding, that of a held-out row that alone fixes a coefficient


@dataclass(frozen=True)
class Ranking:
    """What orders the rows: one of `RANKINGS`, or the user's function of the table.

    With `worst_case`, a censored row's error is that against the furthest value that it may have. If errors
    are `proportional` to the prediction, it is their shares that are learned.
    A score is divided by one of the `units`, by its novelty, to put a model and its refits on one scale.
    """

    by: str | Callable[[Any], Any]
    relative: bool
    worst_case: bool = True
    proportional: bool = False
    units: tuple[float, ...] = (1.0,)

    def multiplier(self, signals: Signals) -> Array | float:
        return np.maximum(signals["prediction"], 1e-100) if self.proportional else 1.0

    def __call__(self, batch: Batch, signals: Signals, scale: Array) -> Array:
        if callable(self.by):
            return ask(self.by, batch.table, batch.encoded.faults == 0)
        if self.by == "neighbor":
            return signals["distance"]
        if self.by == "bound":
            # The bound is √leverage times one constant for all rows, which can be infinite.
            return np.sqrt(signals["leverage"]) / self.unit(signals)
        size = np.maximum(np.abs(signals["prediction"]), 1e-6 * scale) if self.relative else 1.0
        return scale / size / self.unit(signals)

    def unit(self, signals: Signals) -> Array | float:
        if len(self.units) == 1:
            return self.units[0]
        return sum((signals["novelty"] == novelty) * unit for novelty, unit in enumerate(self.units))


@dataclass(frozen=True)
class Scorer:
    gate: Gate
    error_scale: ErrorScale
    ranking: Ranking
    causes: Causes | None = None

    @classmethod
    def learn(
        cls, ranking: Ranking, schema: Schema, batch: Batch, learned: Learned, units: Array, seed: int
    ) -> tuple["Scorer", Assessment]:
        """Learn from held-out signals. Also assess each row by parts that did not see its unit."""
        gate, distance = Gate.learn(batch.X, schema, units, 50_000 if ranking.by == "neighbor" else None)
        signals = learned.signals | {"distance": distance}
        read = {
            name: signal
            for name, signal in signals.items()
            if name != "leverage" or not learned.costly_leverage
        }
        errors = _errors(batch, signals["prediction"], ranking.worst_case) / ranking.multiplier(signals)
        error_scale, scale = ErrorScale.learn(batch.X, errors, read, units, seed)
        scale = scale * ranking.multiplier(signals)
        familiar = (batch.encoded.faults == 0) & (signals.get("leverage", 0.0) < _INFINITE_LEVERAGE)
        if ranking.by == "bound" and familiar.any():
            typical = float(np.median(np.sqrt(signals["leverage"][familiar])))
            ranking = replace(ranking, units=(typical or 1.0,))
        held_out = Assessment(signals["prediction"], scale, ranking(batch, signals, scale), familiar)
        return cls(gate, error_scale, ranking), held_out

    @property
    def reads_leverage(self) -> bool:
        return "leverage" in self.error_scale.names or self.ranking.by == "bound"

    def expected_error(self, X: Array, signals: Signals) -> Array:
        return self.error_scale(X, signals) * self.ranking.multiplier(signals)

    def stated_error(self, rows: Assessment) -> Array:
        """The error expected, on the scale that `uncertainty` has where it ranks the rows."""
        ranks = self.ranking.by in ("auto", "learned")
        return rows.scale / self.ranking.unit({"novelty": rows.novelties}) if ranks else rows.scale

    def blame(self, X: Array, reasons: Array) -> None:
        """Name the columns behind each noisy row's reason, in place."""
        if self.causes and len(noisy := np.flatnonzero(reasons == NOISY)):
            reasons[noisy] = self.causes.reasons(X[noisy])

    def assess(self, batch: Batch, signals: Signals) -> tuple[Assessment, Array]:
        """Also give the reason that each row is unfamiliar, or ""."""
        distance, problems = self.gate.inspect(batch.X)
        signals = signals | {"distance": distance}
        outside = np.isinf([*signals.values()]).any(axis=0) & (problems == "")
        problems[outside] = reasons(1, OUTSIDE_SPAN)
        problems = np.where(batch.encoded.faults == 0, problems, batch.encoded.problems)
        scale = self.expected_error(batch.X, signals)
        score = self.ranking(batch, signals, scale)
        return Assessment(signals["prediction"], scale, score, problems == ""), problems


def _errors(batch: Batch, prediction: Array, worst_case: bool) -> Array:
    errors, censored = np.abs(batch.rows.y - prediction), batch.truth.censored
    if not (worst_case and censored.any()) or censored.all():
        return errors
    # An open interval is a miss at any tolerance, and so counts as a large error.
    worst, large = (
        np.abs(np.array(batch.truth.ends) - prediction).max(axis=0),
        3 * np.quantile(errors[~censored], 0.9),
    )
    return np.where(censored, np.maximum(errors, np.minimum(worst, large)), errors)
