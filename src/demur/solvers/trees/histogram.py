"""Boosting on more rows than our own trees are made for, by LightGBM. It sees one byte for each cell.

Its trees come back as a `Forest`, so a model needs no LightGBM to predict, to be saved or to be exported.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from demur._utils import Array
from demur._utils.extras import require
from demur._utils.progress import report
from demur._utils.resources import cores, free_memory, require_memory
from demur.solvers.rows import Rows, Stream
from demur.solvers.trees.forest import Forest, Grid, Tree, standardized
from demur.solvers.trees.growth import LEAF, one_tree

_PATIENCE = 40
Binned = list[tuple[Array, Array, Array]]


@dataclass(frozen=True)
class Binner:
    """From rows to their codes, targets and weights. `table` gives the columns, and `wanted` the rows."""

    table: Callable[[Array], Array]
    wanted: Callable[[Rows], Array]
    grid: Grid
    center: float
    unit: float

    def __call__(self, rows: Rows) -> Binned:
        return [self.all(rows[self.wanted(rows)])]

    def all(self, rows: Rows) -> tuple[Array, Array, Array]:
        y = (rows.y - self.center) / self.unit
        return self.grid(self.table(rows.X)).astype(np.uint8), y.astype(np.float32), rows.w.astype(np.float32)


def boost_stream(
    stream: Stream,
    sample: Rows,
    held: Rows,
    table: Callable[[Array], Array],
    wanted: Callable[[Rows], Array],
    rounds: int,
    seed: int,
) -> Forest:
    """Boost on the rows of a stream that are `wanted`, for as many rounds as help on the rows `held`."""
    center, unit = standardized(sample)[2:]
    binner = Binner(table, wanted, Grid.over(table(sample.sample(50_000, seed).X), 254), center, unit or 1.0)
    width, test = len(binner.grid.ends) - 1, binner.all(held)
    settings: dict[str, Any] = {
        "learning_rate": 0.1,
        "min_child_samples": 20,
        "min_data_in_bin": 1,
        "reg_lambda": 5.0,
        "colsample_bytree": 0.7,
        "force_col_wise": True,
        "random_state": seed % 2**31,
        "verbose": -1,
    }
    some = binner.all(sample.sample(100_000, seed))
    settings["num_leaves"] = min(
        round(_leaves(some, test, settings) * (len(stream) / len(some[1])) ** 0.4), 255
    )
    needed = len(stream) * (3 * width + 40)
    scattered = getattr(stream, "scattered", lambda *_: None)(binner, needed > free_memory())
    if scattered is None:
        require_memory(
            needed / 8, "Boosting on all the rows", "Fit on a Dask cluster, or with fewer columns."
        )
        booster = _here(stream.reduce(binner, width), test, settings, rounds)
    else:
        booster = _on_cluster(scattered, width, settings, rounds)
    trees = _trees(booster.model_to_string())
    codes, fitted, errors = test[0].astype(np.uint16), np.zeros(len(held)), []
    for tree in trees:
        fitted += one_tree(codes, *tree)
        errors.append(test[2] @ np.square(fitted - test[1]))
    kept = int(np.argmin(errors)) + 1
    return Forest.join(binner.grid, trees[:kept], center, binner.unit * kept)


def _leaves(
    some: tuple[Array, Array, Array], test: tuple[Array, Array, Array], settings: dict[str, Any]
) -> int:
    """The size of tree that suits a sample, by hasty fits. A sum of simple terms wants small ones."""
    least, chosen = np.inf, 0
    for leaves in (14, 50, 180):
        booster = _here([some], test, settings | {"num_leaves": leaves, "learning_rate": 0.2}, 300, 10)
        if (error := booster.best_score["valid_0"]["l2"]) > least:
            break
        least, chosen = error, leaves
    return chosen


def _here(
    parts: Binned,
    test: tuple[Array, Array, Array],
    settings: dict[str, Any],
    rounds: int,
    patience: int = _PATIENCE,
) -> Any:
    import lightgbm

    class Codes(lightgbm.Sequence):
        """LightGBM would make a copy in floats of a whole array, and reads this a batch at a time."""

        batch_size = 65_536

        def __getitem__(self, rows: Any) -> Array:
            return codes[rows].astype(float)

        def __len__(self) -> int:
            return len(codes)

    codes, y, w = map(np.concatenate, zip(*parts, strict=True))
    parts.clear()
    settings = settings | {"num_threads": cores(), "deterministic": True, "bin_construct_sample_cnt": 50_000}
    train = lightgbm.Dataset(Codes(), y, weight=w, params=settings)
    valid = lightgbm.Dataset(
        test[0].astype(np.float32), test[1], weight=test[2], reference=train, params=settings
    )
    stop = lightgbm.early_stopping(patience, verbose=False)
    watch = lambda state: report("boosting", state.iteration + 1, rounds, "rounds")  # noqa: E731
    return lightgbm.train(settings, train, rounds, [valid], callbacks=[stop, watch])


def _on_cluster(parts: list[Any], width: int, settings: dict[str, Any], rounds: int) -> Any:
    """The rows stay on the workers, which exchange histograms. It cannot stop early."""
    dask, arrays = require("dask", "dask"), require("dask.array", "dask")
    parts = dask.persist(*(dask.delayed(_joined)(part, width) for part in parts))
    sizes = dask.compute(*(dask.delayed(len)(part[1]) for part in parts))
    X, y, w = (
        arrays.concatenate(
            [
                arrays.from_delayed(part[i], (size, *shape), kind)
                for part, size in zip(parts, sizes, strict=True)
                if size
            ]
        )
        for i, (shape, kind) in enumerate([((width,), np.uint8), ((), np.float32), ((), np.float32)])
    )
    return (
        require("lightgbm.dask", "dask")
        .DaskLGBMRegressor(n_estimators=rounds, **settings)
        .fit(X, y, w)
        .booster_
    )


def _joined(parts: Binned | None, width: int) -> tuple[Array, ...]:
    none = np.zeros((0, width), np.uint8), np.zeros(0, np.float32), np.zeros(0, np.float32)
    return tuple(map(np.concatenate, zip(none, *parts or (), strict=True)))


def _trees(text: str) -> list[Tree]:
    """From LightGBM's text format, in which a child is a split's number, or the complement of a leaf's."""

    def field(name: str) -> list[Array]:
        return [
            np.array(line.split(), dtype=float) for line in re.findall(f"^{name}=(.*)$", text, re.MULTILINE)
        ]

    trees = []
    for tested, threshold, low, high, leaves in zip(
        *map(field, ("split_feature", "threshold", "left_child", "right_child", "leaf_value")), strict=True
    ):
        nodes = np.r_[0 if len(tested) else -1, np.column_stack([low, high]).ravel()].astype(int)
        split, size = nodes >= 0, len(nodes)
        feature, cut = np.zeros(size, np.int32), np.full(size, LEAF, np.uint16)
        left, value = np.arange(size, dtype=np.int32), np.zeros(size, np.float32)
        feature[split], cut[split], left[split] = (
            tested[nodes[split]],
            threshold[nodes[split]],
            1 + 2 * nodes[split],
        )
        value[~split] = leaves[~nodes[~split]]
        trees.append((feature, cut, left, value))
    return trees
