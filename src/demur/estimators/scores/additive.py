"""A step function of each feature, fitted to a model's own output. It says cheaply what moves that output."""

from dataclasses import dataclass

import numpy as np

from demur._utils import Array
from demur.solvers.rows import sample_positions
from demur.solvers.trees.forest import Grid

_STEPS, _FEATURES, _ROWS, _PASSES, _SHRINK = 12, 48, 5_000, 4, 8.0


@dataclass(frozen=True)
class Additive:
    """`effects` has a row for each of the `features`, with a value for each step of the `grid`."""

    features: Array
    grid: Grid
    effects: Array

    @classmethod
    def fit(cls, X: Array, target: Array) -> "Additive":
        """By backfitting, on the features that say most by themselves."""
        some = sample_positions(len(X), min(_ROWS, max(2**20 // X.shape[1], 500)), 0)
        X, left = X[some], target[some] - target[some].mean()
        edges = np.quantile(X, np.arange(1, _STEPS) / _STEPS, axis=0, method="lower").T
        edges = np.sort(np.c_[edges[:, 1:], X.min(axis=0)], axis=1) if len(X) else edges
        codes = _grid(edges)(X).T.astype(np.intp)

        def step(code: Array, target: Array) -> Array:
            return np.bincount(code, target, _STEPS) / (np.bincount(code, minlength=_STEPS) + _SHRINK)

        gains = np.array([step(code, left)[code] @ left for code in codes], dtype=np.float32)
        features = np.argsort(-gains, kind="stable")[:_FEATURES]
        effects = np.zeros((len(features), _STEPS))
        for _ in range(_PASSES):
            for effect, code in zip(effects, codes[features], strict=True):
                left += effect[code]
                effect[:] = step(code, left)
                left -= effect[code]
        return cls(features, _grid(edges[features]), effects)

    def __call__(self, X: Array) -> Array:
        """Each feature's effect on each row, (n, features)."""
        return self.effects[np.arange(len(self.features)), self.grid(X[:, self.features])]


def _grid(edges: Array) -> Grid:
    return Grid(
        np.array(edges, order="C").ravel(), np.arange(len(edges) + 1, dtype=np.int64) * edges.shape[1]
    )
