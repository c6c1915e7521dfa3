"""What the flow asks of a learner, and of the predictor that it returns."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from demur._utils import Array, DemurWarning, Foreign
from demur.solvers.rows import Rows, Signals, sample_positions
from demur.tables.batch import Batch
from demur.tables.columns.schema import Schema
from demur.tables.frames import take
from demur.tables.streams import Remainder
from demur.tables.units import Units

if TYPE_CHECKING:
    from demur.regressors.base import Regressor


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
class HeldOutFit:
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

    def fit(self, training: Training) -> HeldOutFit: ...


@dataclass(frozen=True)
class OwnPredictor:
    """One of demur's regressors, on the encoded matrix."""

    estimator: "Regressor"
    reads_table = False

    def predict(self, batch: Batch) -> Array:
        return self.estimator.predict_rows(_tamed(batch.X))

    def signals(self, batch: Batch, leverage: bool) -> Signals:
        return self.estimator.signals(_tamed(batch.X), leverage)

    def assumptions(self, batch: Batch) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True)
class Extended:
    """A ridge model that has also learned the latest `rows`. Its other signals are still those of `base`."""

    base: OwnPredictor
    rows: Rows
    estimator: "Regressor"
    reads_table = False

    def predict(self, batch: Batch) -> Array:
        return self.estimator.predict_rows(_tamed(batch.X))

    def signals(self, batch: Batch, leverage: bool) -> Signals:
        return self.base.signals(batch, leverage) | {"prediction": self.predict(batch)}

    def assumptions(self, batch: Batch) -> tuple[str, ...]:
        return ()


def _tamed(X: Array) -> Array:
    return np.clip(X, -1e100, 1e100)  # such a row is declined anyway, and must not overflow


def ask(function: Callable[[Foreign], Foreign], X: Foreign, wanted: Array) -> Array:
    """A number for each row marked `wanted`, and 0 for the rest: a new category could make it raise."""
    values = np.zeros(len(wanted))
    if wanted.any():
        answers = np.asarray(function(X if wanted.all() else take(X, np.flatnonzero(wanted))), float).ravel()
        if len(answers) != wanted.sum() or np.isnan(answers).any():
            raise ValueError(
                "The estimator's predict, and a callable rank_by, must give a number for each row."
            )
        values[wanted] = answers
    return values
