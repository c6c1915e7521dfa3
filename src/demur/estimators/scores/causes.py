"""What a model keeps to explain itself: the columns that raise its error, and some training rows."""

import json
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur._utils import Array, Foreign
from demur._utils.resources import blocks
from demur.promises.assessment import NOISY
from demur.solvers.kernels.kernel import evaluate
from demur.solvers.rows import sample_positions
from demur.solvers.screening import WIDE, telling
from demur.solvers.trees.forest import Grid
from demur.tables.batch import Batch
from demur.tables.columns.cells import date_text
from demur.tables.columns.column import CategoryColumn, Column
from demur.tables.columns.scalars import DateColumn, ScalarColumn
from demur.tables.columns.schema import Schema
from demur.tables.encoded import Reason
from demur.tables.frames import take

# A step function of each feature, fitted to a model's own output. It says cheaply what moves that output.

_STEPS, _FEATURES, _FITTED_ROWS, _PASSES, _SHRINK = 12, 48, 5_000, 4, 8.0


@dataclass(frozen=True)
class Additive:
    """`effects` has a row for each of the `features`, with a value for each step of the `grid`."""

    features: Array
    grid: Grid
    effects: Array

    @classmethod
    def fit(cls, X: Array, target: Array) -> "Additive":
        """By backfitting, on the features that say most by themselves."""
        some = sample_positions(len(X), min(_FITTED_ROWS, max(2**20 // X.shape[1], 500)), 0)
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


# Which columns raise the error expected on a row.

_LEAST = 0.02  # the least share by which a cause raises the error
_SECOND = 0.4  # a second cause is named if it does this share of what the first does


@dataclass(frozen=True)
class Causes:
    """`surrogate` is of the logarithm of the score, and `names` has the column behind each feature."""

    surrogate: Additive
    names: tuple[str, ...]

    @classmethod
    def learn(cls, schema: Schema, X: Array, score: Array) -> "Causes":
        surrogate = Additive.fit(X * telling(X, score) if X.shape[1] > WIDE else X, np.log(score))
        return cls(surrogate, tuple(schema.columns[i].name for i in schema.sources[surrogate.features]))

    def reasons(self, X: Array) -> Array:
        """For each row a reason that names one or two columns, or none if no column stands out."""
        columns, members = self._columns
        effects = np.column_stack([self.surrogate(X) @ members, np.zeros((len(X), 2))])
        top = np.argsort(-effects, axis=1)[:, :2]
        first, second = np.take_along_axis(effects, top, axis=1).T
        named = np.column_stack([first >= _LEAST, second >= np.maximum(_LEAST, _SECOND * first)])
        pairs = list(map(tuple, np.where(named, top, -1).tolist()))
        by_pair = {pair: _reason([columns[i] for i in pair if i >= 0]) for pair in set(pairs)}
        return np.fromiter(map(by_pair.__getitem__, pairs), object, len(pairs))

    @cached_property
    def _columns(self) -> tuple[list[str], Array]:
        columns = list(dict.fromkeys(self.names))
        return columns, np.equal.outer(self.names, columns).astype(float)


def _reason(names: list[str]) -> Reason:
    if not names:
        return NOISY
    return Reason(
        "noisy",
        "the error expected is too large for the promise, "
        f"most of all for its {' and '.join(map(repr, names))}",
    )


# Training rows that a model keeps, to set beside a new one.

_ROWS, _BYTES = 50_000, 2_900_000  # the most that a model file keeps
_BACKGROUND, _BACKGROUND_CELLS = 32, 2**16
_NARROW = 100  # features


@dataclass(frozen=True)
class Examples:
    """Each feature is `low` + `step`·`codes`: to one part in 65,535 of its range, or 255 in a wide table.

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
    table: Foreign = None

    @classmethod
    def keep(cls, batch: Batch, prediction: Array, as_given: bool) -> "Examples":
        width = batch.X.shape[1]
        count = min(_BACKGROUND, max(_BACKGROUND_CELLS // width, 4), len(batch))
        size = 2 if width <= _NARROW else 1
        room, top = _BYTES - 8 * width * (3 + count), 256**size - 1
        fitting = room // (width * size + 16 + _key_bytes(batch.key))
        some = sample_positions(len(batch), min(_ROWS, max(fitting, _BACKGROUND)), 0)
        X, low = batch.X[some], batch.X.min(axis=0)
        step = (batch.X.max(axis=0) / top - low / top) + (np.ptp(X, axis=0) == 0)
        codes = np.round((X - low) / step).clip(0, top).astype(f"u{size}")
        if width > WIDE and not 0 < telling(X, prediction[some]).sum() <= _NARROW:
            # No few features matter most. Each counts by its least difference, as a fingerprint's bits do.
            weights = 1 / np.maximum(np.where(codes > 0, codes, top).min(axis=0), codes.std(axis=0))
        else:
            surrogate, reach = Additive.fit(X, prediction[some]), np.zeros(width)
            reach[surrogate.features] = surrogate(X).std(axis=0)
            weights = (reach / (reach.max() or 1) + 0.1 / np.sqrt(width)) / np.maximum(
                codes.std(axis=0), top / 255
            )
        # Rows spread evenly through the predictions stand for all of them.
        typical = np.argsort(prediction, kind="stable")[
            (2 * np.arange(count) + 1) * len(batch) // (2 * count)
        ]
        position = some if batch.position is None else batch.position[some]
        key, table = (
            None if batch.key is None else batch.key[some],
            take(batch.table.given, typical) if as_given else None,
        )
        return cls(codes, low, step, weights, batch.y[some], position, key, batch.X[typical], table)

    @cached_property
    def reach(self) -> Array:
        """How much each feature counts in the distance between two typical rows."""
        return self.weights * self.codes.std(axis=0)

    def cells(self, column: Column, features: Array, rows: Array) -> list[str]:
        """One column of some examples as text, from its `features`. "≈" marks a coarse number."""
        values = self.low[features] + self.step[features] * self.codes[np.ix_(rows, features)]
        if isinstance(column, CategoryColumn):
            levels = [level or "(empty)" for level in column.levels[: column.indicators]]
            flags = np.c_[values[:, : len(levels)], np.full(len(rows), 0.5)]
            return [(*levels, "(other)")[place] for place in flags.argmax(axis=1)]
        step = float(self.step[features[0]])
        if isinstance(column, DateColumn):
            texts = [date_text(math.floor(days + step / 2)) for days in values[:, 0]]
        else:
            digits = math.floor(-math.log10(step))
            texts = [
                f"{round(value, digits) + 0.0:.{6 if abs(value) < 1e5 else 15}g}"
                for value in values[:, 0].tolist()
            ]
        texts = [f"≈{text}" for text in texts] if step > 1 else texts
        if isinstance(column, ScalarColumn) and column.gaps:
            empty = values[:, column.features.index(f"{column.name} (empty)")] > 0.5
            texts = ["(empty)" if gap else text for gap, text in zip(empty, texts, strict=True)]
        return texts

    def nearest(self, X: Array, count: int) -> tuple[Array, Array]:
        """For each row, the `count` nearest examples and their distances."""
        ours, neighbours = self.codes * self.weights, []
        theirs = np.round(np.clip((X - self.low) / self.step, -1e9, 1e9)) * self.weights
        for some in blocks(len(X), len(ours)):
            squares = evaluate(None, theirs[some], ours)
            order = np.argsort(squares, axis=1, kind="stable")[:, :count]
            neighbours.append((order, np.sqrt(np.take_along_axis(squares, order, axis=1))))
        order, distances = map(np.concatenate, zip(*neighbours, strict=True))
        return order, distances


def _key_bytes(keys: Array | None) -> int:
    """The mean room that a key takes in a model file, with some to spare."""
    if keys is None:
        return 0
    some = keys[sample_positions(len(keys), _ROWS, 0)].tolist()
    return max(8, math.ceil(len(json.dumps(some, default=str)) / len(some)) + 2)
