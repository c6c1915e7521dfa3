"""Learning the effects of the columns that need one."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from demur._utils import Array
from demur.tables.batch import Batch
from demur.tables.columns.column import ENTITY
from demur.tables.columns.effects import Effect, terms_of
from demur.tables.columns.schema import Schema


def with_effects(
    schema: Schema, batch: Batch, units: Array, seed: int, tried: Collection[int] = ()
) -> tuple[Schema, Batch]:
    """The schema with its effects, and the training rows encoded with effects from the other folds.

    If the rows are encoded already, that must be by this schema, and the effects are written into it.
    An entity's support counts only in the columns `tried`, in which the `units` hold some out whole. In any
    other, a new one would have a support that the model has never met.
    """
    schema = replace(schema, effects={})
    encoded, effects = batch.encoded or schema.encode(batch.table), {}
    learned = [index for index, column in enumerate(schema.columns) if column.learned]
    left = batch.y if batch.imputed is None else batch.imputed
    left = _unexplained(encoded.matrix[:, ~np.isin(schema.sources, learned)], left) if learned else left
    for index in learned:
        terms = terms_of(schema.columns[index], schema.cells(batch.table, index))
        effects[index], features = Effect.learn(terms, left, units, seed)
        if schema.columns[index].role == ENTITY and index not in tried:
            effects[index], features[1] = replace(effects[index], counts=0 * effects[index].counts), 0
        encoded.matrix[:, np.flatnonzero(schema.sources == index)[-2:]] = features.T
        left = left - features[0]
    return replace(schema, effects=effects), batch.with_encoding(encoded)


def _unexplained(X: Array, y: Array) -> Array:
    """What a linear model of the other columns leaves, if they are few enough for it to take little else."""
    y, X = y - y.mean(), X - X.mean(axis=0)
    if not 0 < 20 * X.shape[1] < len(X):
        return y
    X = X / np.maximum(np.linalg.norm(X, axis=0), 1e-300)
    return np.asarray(y - X @ np.linalg.solve(X.T @ X + 1e-3 * np.eye(X.shape[1]), X.T @ y))
