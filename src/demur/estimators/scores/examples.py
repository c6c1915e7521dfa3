"""Training rows that a model keeps, to set beside a new one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from demur._utils import Array
from demur._utils.resources import blocks
from demur.estimators.scores.additive import Additive
from demur.solvers.kernels.blocks import evaluate
from demur.solvers.rows import sample_positions
from demur.tables.batch import Batch, take

_ROWS, _CELLS, _BACKGROUND, _WIDE = 50_000, 2**22, 32, 500


@dataclass(frozen=True)
class Examples:
    """Each feature is kept to one part in 255 of its range, as `low` + `step`·`codes`.

    Attributes
    ----------
    weights : what a step counts for in the distance: most in the features that move the prediction most
    y, position, key : of each row, as in `Batch`
    background, table : a few rows whole, against which a row is explained; and as given, for a user's
        estimator
    """

    codes: Array
    low: Array
    step: Array
    weights: Array
    y: Array
    position: Array
    key: Array | None
    background: Array
    table: Any = None

    @classmethod
    def keep(cls, batch: Batch, prediction: Array, as_given: bool) -> "Examples":
        width = batch.X.shape[1]
        some = sample_positions(len(batch), min(_ROWS, max(_CELLS // width, 2000)), 0)
        X, low = batch.X[some], batch.X.min(axis=0)
        step = (batch.X.max(axis=0) / 255 - low / 255) + (np.ptp(X, axis=0) == 0)
        codes = np.round((X - low) / step).clip(0, 255).astype(np.uint8)
        if width > _WIDE:
            # No few features matter most. Each counts by its least difference, as a fingerprint's bits do.
            weights = 1 / np.maximum(np.where(codes > 0, codes, 255).min(axis=0), codes.std(axis=0))
        else:
            surrogate, reach = Additive.fit(X, prediction[some]), np.zeros(width)
            reach[surrogate.features] = surrogate(X).std(axis=0)
            weights = (reach / (reach.max() or 1) + 0.1 / np.sqrt(width)) / np.maximum(codes.std(axis=0), 1)
        # Rows spread evenly through the predictions stand for all of them.
        count = min(_BACKGROUND, len(batch))
        typical = np.argsort(prediction, kind="stable")[
            (2 * np.arange(count) + 1) * len(batch) // (2 * count)
        ]
        position = some if batch.position is None else batch.position[some]
        key, table = (
            None if batch.key is None else batch.key[some],
            take(batch.table, typical) if as_given else None,
        )
        return cls(codes, low, step, weights, batch.y[some], position, key, batch.X[typical], table)

    def nearest(self, X: Array, count: int) -> tuple[Array, Array]:
        """For each row, the `count` nearest examples and their distances."""
        ours, found = self.codes * self.weights, []
        theirs = np.round(np.clip((X - self.low) / self.step, -1e9, 1e9)) * self.weights
        for some in blocks(len(X), len(ours)):
            squares = evaluate(None, theirs[some], ours)
            order = np.argsort(squares, axis=1, kind="stable")[:, :count]
            found.append((order, np.sqrt(np.take_along_axis(squares, order, axis=1))))
        order, distances = map(np.concatenate, zip(*found, strict=True))
        return order, distances
