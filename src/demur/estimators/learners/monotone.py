"""A learner whose answers never fall, or never rise, along some columns. Only trees can hold that exactly."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from demur._utils import Array
from demur._utils.options import option
from demur.estimators.learners.learner import HeldOutFit, Training
from demur.solvers.rows import Signals
from demur.solvers.trees.boosting import boost
from demur.solvers.trees.forest import Forest
from demur.tables.batch import Batch
from demur.tables.columns.scalars import NumberColumn
from demur.tables.columns.schema import Schema

Directions = tuple[tuple[str | int, int], ...]


def check_monotone(monotone: object) -> Directions:
    if monotone is None:
        return ()
    if not isinstance(monotone, Mapping) or any(sign not in (1, 0, -1) for sign in monotone.values()):
        raise ValueError(
            f"monotone must give 1 (rises) or -1 (falls) for each column, such as {{'area': 1}}, "
            f"not {monotone!r}."
        )
    return tuple((column, int(sign)) for column, sign in monotone.items() if sign)


@dataclass(frozen=True)
class MonotoneTrees:
    """Boosted trees, which predict from the encoded matrix."""

    forest: Forest

    def predict(self, X: Array) -> Array:
        return self.forest.mean(np.asarray(X, dtype=float))


@dataclass(frozen=True)
class MonotonePredictor:
    estimator: MonotoneTrees
    reads_table = False

    def predict(self, batch: Batch) -> Array:
        return self.estimator.predict(batch.X)

    def signals(self, batch: Batch, leverage: bool) -> Signals:
        return {"prediction": self.predict(batch)}

    def assumptions(self, batch: Batch) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True)
class MonotoneLearner:
    directions: Directions
    weighs = True

    @property
    def template(self) -> "MonotoneLearner":
        return self

    def check(self, schema: Schema) -> None:
        schema.require_features()
        for name, _ in self.directions:
            column = schema.columns[schema.position(name)]
            if not isinstance(column, NumberColumn) or column.role:
                raise ValueError(
                    f"{option('monotone')} takes columns of plain numbers, and {column.name!r} is not one."
                )

    def pinned(self, schema: Schema) -> list[int]:
        return [schema.position(name) for name, _ in self.directions]

    def takes_new_levels(self, schema: Schema, batch: Batch, column: int) -> bool:
        return True

    def fit(self, training: Training) -> HeldOutFit:
        rows, schema = training.batch.rows, training.schema
        training.warn_if_sampled(self, len(rows))
        signs, kept = np.zeros(rows.X.shape[1]), np.ones(rows.X.shape[1])
        for name, sign in self.directions:
            first = np.searchsorted(schema.sources, index := schema.position(name))
            sides = np.array([1, *schema.number(index).sides], dtype=float)
            signs[first : first + len(sides)], kept[first : first + len(sides)] = (
                sign * np.nan_to_num(sides),
                sides != 0,
            )
        rows = replace(rows, X=rows.X * kept)
        share, depth = (
            float(np.clip(2 / np.sqrt(len(signs)), 0.05, 0.6)),
            5 if len(rows) < 1000 else 7 if len(rows) < 8000 else 9,
        )
        forest, held_out = boost(
            rows,
            training.units.codes,
            folds=6 if len(rows) < 1500 else 4,
            rounds=800,
            budget=1000,
            depth=depth,
            feature_share=share,
            seed=training.seed,
            directions=signs,
        )
        return HeldOutFit(
            MonotonePredictor(MonotoneTrees(forest)), np.arange(len(rows)), {"prediction": held_out}
        )
