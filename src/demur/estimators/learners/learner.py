"""What the flow asks of a learner, and demur's own regressors as learners."""

import warnings
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from sklearn.base import clone

from demur._utils import Array, DemurWarning, Foreign
from demur.regressors.base import LARGE, Regressor, Signals
from demur.solvers.rows import Rows, sample_positions
from demur.tables.batch import Batch
from demur.tables.columns.schema import Schema
from demur.tables.streams import Remainder
from demur.tables.units import Units

# What the flow asks of a learner, and of the predictor that it returns.


@dataclass(frozen=True)
class Training:
    """The rows to learn from. If they are only a sample, `stream` has them all. `schema` encoded them."""

    batch: Batch
    units: Units
    seed: int
    schema: Schema
    stream: Remainder | None = None

    def some(self, most: int | None) -> Array:
        """The positions of all the rows, or of at most `most` if they are a sample anyway."""
        rows = len(self.batch)
        return np.arange(rows) if self.stream is None else sample_positions(rows, most or rows, self.seed)

    def warn_if_sampled(self, estimator: Foreign, rows: int) -> None:
        if self.stream is not None:
            warnings.warn(
                f"{type(estimator).__name__} cannot learn from a stream, so it is trained on a sample of "
                f"{rows:,} of the {len(self.stream):,} training rows, on this machine. The default "
                "model, LeastSquares and KernelRidge use them all.",
                DemurWarning,
                stacklevel=2,
            )


class Predictor(Protocol):
    @property
    def reads_table(self) -> bool:
        """Whether it sees the table as it was given, and not the encoded matrix."""

    @property
    def estimator(self) -> Foreign:
        """The fitted regressor."""

    def predict(self, batch: Batch) -> Array: ...

    def signals(self, batch: Batch, leverage: bool) -> Signals:
        """What it says of rows that are familiar in every cell. For the rest, any finite values will do.

        `leverage` says whether that one is wanted.
        """

    def assumptions(self, batch: Batch) -> tuple[str, ...]:
        """What it adds to the assumptions of a promise that these labelled rows calibrate."""


@dataclass(frozen=True)
class Learned:
    """A predictor, and the `signals` of the training rows `index`, each as if its unit had been unseen.

    With `costly_leverage`, the expected error must not be learned from the leverage. `saw_all` says that the
    rows outside `index` trained it too.
    """

    predictor: Predictor
    index: Array
    signals: Signals
    costly_leverage: bool = False
    saw_all: bool = False


class Learner(Protocol):
    @property
    def template(self) -> Any:
        """The regressor that it fits copies of."""

    @property
    def weighs(self) -> bool:
        """Whether it can take weights."""

    def check(self, schema: Schema) -> None:
        """Refuse a table that it cannot learn from."""

    def pinned(self, schema: Schema) -> list[int]:
        """The columns that must keep their kind."""

    def takes_new_levels(self, schema: Schema, batch: Batch, column: int) -> bool:
        """Whether it can predict a row whose level of this column it was not fitted to."""

    def fit(self, training: Training) -> Learned: ...


# One of demur's regressors as a learner. It sees the encoded matrix.

_SCORE_ROWS = 50_000  # the rows of a stream that teach the score
_EXTRA_ROWS = 400


@dataclass(frozen=True)
class OwnPredictor:
    estimator: Regressor
    reads_table = False

    def predict(self, batch: Batch) -> Array:
        return self.estimator.core.predict(_tamed(batch.X))

    def signals(self, batch: Batch, leverage: bool) -> Signals:
        return self.estimator.core.signals(_tamed(batch.X), leverage)

    def assumptions(self, batch: Batch) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True)
class Extended:
    """A ridge model that has also learned the latest `rows`. Its other signals are still those of `base`."""

    base: OwnPredictor
    rows: Rows
    estimator: Regressor
    reads_table = False

    def predict(self, batch: Batch) -> Array:
        return self.estimator.core.predict(_tamed(batch.X))

    def signals(self, batch: Batch, leverage: bool) -> Signals:
        return self.base.signals(batch, leverage) | {"prediction": self.predict(batch)}

    def assumptions(self, batch: Batch) -> tuple[str, ...]:
        return ()


def extended(predictor: Predictor, rows: Rows) -> Predictor:
    """The predictor having learned these rows too, if it can without a refit."""
    if isinstance(predictor, Extended):
        rows, predictor = predictor.rows + rows, predictor.base
    if not (
        isinstance(predictor, OwnPredictor) and len(rows) and (learn := predictor.estimator.core.with_rows)
    ):
        return predictor
    return Extended(predictor, latest := rows[-_EXTRA_ROWS:].copy(), learn(latest))


def _tamed(X: Array) -> Array:
    return np.clip(X, -1e100, 1e100)  # such a row is declined anyway, and must not overflow


@dataclass(frozen=True)
class OwnLearner:
    template: Regressor
    weighs = True

    def check(self, schema: Schema) -> None:
        schema.require_features()

    def pinned(self, schema: Schema) -> list[int]:
        return []

    def takes_new_levels(self, schema: Schema, batch: Batch, column: int) -> bool:
        return True

    def fit(self, training: Training) -> Learned:
        estimator, rows = clone(self.template), training.batch.rows
        core = estimator.core
        if core.fit_large and (training.stream is not None or len(rows) > LARGE):
            index, signals = core.fit_large(training.stream or rows, rows, training.units.codes)
            return Learned(OwnPredictor(estimator), index, signals, core.costly_leverage, saw_all=True)
        if training.stream is not None and core.fit_stream:
            index = training.some(_SCORE_ROWS)
            signals = core.fit_stream(training.stream, rows[index])
        else:
            index = training.some(core.max_rows)
            training.warn_if_sampled(estimator, len(index))
            signals = core.fit_held_out(
                rows if len(index) == len(rows) else rows[index], training.units[index].codes
            )
        return Learned(OwnPredictor(estimator), index, signals, core.costly_leverage)
