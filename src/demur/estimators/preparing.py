"""The steps that read the target before a learner does, and the folds that keep them honest."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from demur._utils import Array
from demur._utils.progress import report, watching
from demur.estimators.learners.learner import Learned, Learner, Training
from demur.solvers.folds import folds, others
from demur.solvers.tobit import Tobit
from demur.tables.batch import Batch
from demur.tables.columns.learning import with_effects
from demur.tables.columns.schema import Schema

_FOLDS = 5


@dataclass(frozen=True)
class Prepared:
    """A schema with its learned effects, the rows as a learner is to see them, and what imputed those.

    With a `floor`, the learner sees log(max(y, floor)).
    """

    schema: Schema
    batch: Batch
    tobit: Tobit | None
    floor: float | None = None

    @classmethod
    def of(
        cls, schema: Schema, batch: Batch, units: Array, seed: int, floor: float | None = None
    ) -> "Prepared":
        tobit = None
        if batch.truth.censored.any():
            tobit, batch = with_limits_imputed(
                batch.with_encoding(replace(schema, effects={}).encode(batch.table))
            )
        return cls(*with_effects(schema, in_logs(floor, batch), units, seed), tobit, floor)


def in_logs(floor: float | None, batch: Batch) -> Batch:
    if floor is None:
        return batch
    return replace(
        batch, imputed=np.log(np.maximum(batch.y if batch.imputed is None else batch.imputed, floor))
    )


def with_limits_imputed(batch: Batch) -> tuple[Tobit | None, Batch]:
    tobit = Tobit.fit(batch.X, *batch.truth.ends) if batch.truth.censored.any() else None
    return tobit, imputed(tobit, batch)


def imputed(tobit: Tobit | None, batch: Batch) -> Batch:
    if tobit is None or not (censored := batch.truth.censored).any():
        return batch
    values = batch.y.copy()
    values[censored] = tobit.impute(batch.X[censored], *batch.truth[censored].ends)
    return replace(batch, imputed=values)


def cross_fitted(learner: Learner, prepared: Prepared, training: Training, learned: Learned) -> Learned:
    """The same, with each row's signals from a fit that was prepared without its fold.

    A learner's own held-out results leave out a row's target, but not the trace of it in the other rows'
    effects and imputed values, from which a model can work it out again.
    """
    batch, units = training.batch[learned.index], training.units[learned.index]
    signals = {name: signal.copy() for name, signal in learned.signals.items()}
    for done, test in enumerate(held := folds(units.codes, _FOLDS, training.seed)):
        report("fitting without each fold", done, len(held), "folds")
        rest = others(len(batch), test)
        fold = Prepared.of(
            prepared.schema,
            replace(batch[rest], imputed=None),
            units[rest].codes,
            training.seed,
            prepared.floor,
        )
        with watching(None):
            predictor = learner.refit(Training(fold.batch, units[rest], training.seed, schema=fold.schema))
        unseen = batch[test].with_encoding(fold.schema.encode(batch[test].table))
        for name, signal in predictor.signals(unseen, "leverage" in signals).items():
            if name in signals:
                signals[name][test] = (
                    signal if name == "prediction" else _on_scale_of(learned.signals[name], signal)
                )
    return replace(learned, signals=signals)


def _on_scale_of(reference: Array, signal: Array) -> Array:
    """Another fit's signs of doubt are on another scale, so only their ranks carry over."""
    return np.sort(reference)[((stats.rankdata(signal) - 0.5) / len(signal) * len(reference)).astype(int)]
