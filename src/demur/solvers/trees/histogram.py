"""Boosting on more rows than our own trees are made for, by LightGBM. It sees one byte for each cell.

Its trees come back as a `Forest`, so a model needs no LightGBM to predict, to be saved or to be exported.

On a cluster the rows are dealt at random into shards, so each shard is like the whole however the partitions
are sorted. In each stage a few shards boost side by side from the model so far, and their new trees are
averaged. LightGBM's own distributed mode would listen on every interface, and lose the fit with any worker.
These are plain Dask tasks, which the scheduler runs again if they are lost. No result depends on the workers.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import chain, cycle, zip_longest
from math import ceil
from types import ModuleType
from typing import Any

import numpy as np

from demur._utils import Array
from demur._utils.extras import require
from demur._utils.progress import report
from demur._utils.resources import blocks, cores, require_memory
from demur.solvers.rows import Rows, Stream
from demur.solvers.trees.forest import Forest, Grid, Tree, Walker, standardized
from demur.solvers.trees.growth import LEAF

_PATIENCE = 40
_STAGE = 50  # rounds between exchanges, each of which makes LightGBM read its shard again
_HASTY_ROWS = 100_000
_LEAVES = (14, 50, 180)
_FOUR_LANES = 2_000_000  # the rows from which four lanes are used. With fewer, two are more accurate
_SHARD_BYTES = 2**30  # what a task may need to boost on a shard

Codes = tuple[Array, Array, Array]  # a byte for each cell, the targets and the weights
Settings = dict[str, Any]


def load_lightgbm() -> ModuleType:
    """LightGBM's wheels leave OpenMP to the system, and slim images lack it."""
    try:
        return import_module("lightgbm")
    except OSError as error:
        raise ImportError(
            f"LightGBM could not load a system library, most likely OpenMP: {error}. Install it with "
            "'apt-get install libgomp1' on Debian or Ubuntu, 'dnf install libgomp' on Fedora, 'apk add "
            "libgomp' on Alpine, or 'brew install libomp' on macOS. On Windows, install Microsoft's Visual "
            "C++ Redistributable."
        ) from error


@dataclass(frozen=True)
class Binner:
    """From rows to their codes, targets and weights. `table` gives the columns, and `wanted` the rows."""

    table: Callable[[Array], Array]
    wanted: Callable[[Rows], Array]
    grid: Grid
    center: float
    unit: float

    def __call__(self, rows: Rows) -> list[Codes]:
        return [self.all(rows[self.wanted(rows)])]

    def all(self, rows: Rows) -> Codes:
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
    settings: Settings = {
        "learning_rate": 0.1,
        "min_child_samples": 20,
        "min_data_in_bin": 1,
        "reg_lambda": 5.0,
        "colsample_bytree": 0.7,
        "force_col_wise": True,
        "random_state": seed % 2**31,
        "verbose": -1,
    }
    hasty = partial(_hasty_error, test, settings)
    needed = len(stream) * (3 * width + 40)
    if (parts := getattr(stream, "scattered", lambda _: None)(binner)) is None:
        require_memory(
            needed / 8, "Boosting on all the rows", "Fit on a Dask cluster, or with fewer columns."
        )
        some = binner.all(sample.sample(_HASTY_ROWS, seed))
        errors = (hasty(some, leaves, cores()) for leaves in _LEAVES)
        settings["num_leaves"] = _leaves(errors, len(stream) / len(some[1]))
        trees = _trees(_here(stream.reduce(binner, width), test, settings, rounds).model_to_string())
    else:
        workers, lanes = _Workers(), 2 if len(stream) < _FOUR_LANES else 4
        shards = workers.shards(parts, lanes * ceil(needed / lanes / _SHARD_BYTES), settings["random_state"])
        step = ceil(len(stream) / len(shards) / _HASTY_ROWS)
        thinned = [workers.client.submit(_every, step, shards[0])] * len(_LEAVES)
        errors = workers.client.gather(workers.spread(hasty, thinned, _LEAVES))
        settings["num_leaves"] = _leaves(errors, step * len(shards))
        trees = _in_stages(workers, shards, lanes, test, settings, rounds)
    forest, losses = Forest.join(binner.grid, trees, 0.0, 1.0), np.zeros(len(trees))
    for block in blocks(len(held), len(trees)):
        fitted = np.cumsum(forest.value[forest.leaves(table(held.X[block]))], axis=1)
        losses += test[2][block] @ np.square(fitted - test[1][block, None])
    kept = int(np.argmin(losses)) + 1
    return Forest.join(binner.grid, trees[:kept], center, binner.unit * kept)


def _hasty_error(test: Codes, settings: Settings, some: Codes, leaves: int, threads: int) -> float:
    settings = settings | {"num_leaves": leaves, "learning_rate": 0.2, "num_threads": threads}
    booster = _here([some], test, settings, 300, 10)
    return float(booster.best_score["valid_0"]["l2"])


def _leaves(errors: Iterable[float], growth: float) -> int:
    """The size of tree for `growth` times the rows of the hasty fits. A sum of terms wants few leaves."""
    least, chosen = np.inf, _LEAVES[0]
    for leaves, error in zip(_LEAVES, errors, strict=True):
        if error > least:
            break
        least, chosen = error, leaves
    return int(np.clip(round(chosen * growth**0.4), 2, 255))


def _here(
    parts: list[Codes], test: Codes | None, settings: Settings, rounds: int, patience: int = _PATIENCE
) -> Any:
    """A booster, which stops early if there are rows to `test` on. `parts` is emptied, to free its memory."""
    lightgbm = load_lightgbm()

    class Batches(lightgbm.Sequence):  # type: ignore[name-defined]
        """LightGBM would make a copy in floats of a whole array, and reads this a batch at a time."""

        batch_size = 65_536

        def __getitem__(self, rows: Any) -> Array:
            return codes[rows].astype(float)

        def __len__(self) -> int:
            return len(codes)

    codes, y, w = _joined(parts)
    parts.clear()
    settings = {"num_threads": cores(), "deterministic": True, "bin_construct_sample_cnt": 50_000} | settings
    train = lightgbm.Dataset(Batches(), y, weight=w, params=settings)
    if test is None:
        return lightgbm.train(settings, train, rounds)
    valid = lightgbm.Dataset(
        test[0].astype(np.float32), test[1], weight=test[2], reference=train, params=settings
    )
    stop = lightgbm.early_stopping(patience, verbose=False)
    watch = lambda state: report("boosting", state.iteration + 1, rounds, "rounds")  # noqa: E731
    return lightgbm.train(settings, train, rounds, [valid], callbacks=[stop, watch])


class _Workers:
    """Dask's current cluster."""

    def __init__(self) -> None:
        self.client = require("dask.base", "dask").get_scheduler().__self__

    def spread(self, work: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        """Futures of `work(*each, threads)`. Left alone, the scheduler would keep them by their data."""
        workers, futures = sorted(self.client.nthreads().items()) or [(None, 1)], []
        for each, (worker, threads) in zip(zip(*arguments, strict=True), cycle(workers)):
            share = max(threads // ceil(len(arguments[0]) / len(workers)), 1)
            where = {"workers": [worker], "allow_other_workers": True} if worker else {}
            futures.append(self.client.submit(work, *each, share, pure=False, **where))
        return futures

    def shards(self, parts: list[Any], count: int, seed: int) -> list[Any]:
        """Futures of the rows of the delayed `parts`, dealt at random into `count` shards."""
        delayed = require("dask", "dask").delayed
        hands = [delayed(_deal, nout=count)(part, count, seed + place) for place, part in enumerate(parts)]
        shards = [delayed(_joined)(*hand) for hand in zip(*hands, strict=True)]
        return self.client.compute(shards, optimize_graph=False)


def _in_stages(
    workers: _Workers, shards: list[Any], lanes: int, test: Codes, settings: Settings, rounds: int
) -> list[Tree]:
    """Boost on `lanes` shards at a time, until a stage on each shard in turn has done nothing for `test`."""
    turns = len(shards) // lanes
    # An average of more lanes is steadier, so each takes longer steps, and the trees are no more in all.
    rounds, rate = ceil(2 * rounds / lanes), settings["learning_rate"] * lanes / 2
    stages = turns * ceil(rounds / _STAGE / turns)
    settings = settings | {
        "learning_rate": rate,
        "min_child_samples": settings["min_child_samples"] // lanes,
        "reg_lambda": settings["reg_lambda"] / lanes,
    }
    trees, applied, losses = list[Tree](), [0] * turns, list[float]()
    for stage in range(stages):
        turn = stage % turns
        some = slice(turn * lanes, (turn + 1) * lanes)
        shards[some] = workers.spread(partial(_after, trees[applied[turn] :]), shards[some])
        applied[turn] = len(trees)
        seeds = [(settings["random_state"] + stage * lanes + lane) % 2**31 for lane in range(lanes)]
        grown = workers.spread(partial(_grow, settings, ceil(rounds / stages)), shards[some], seeds)
        in_turn = chain.from_iterable(zip_longest(*workers.client.gather(grown)))
        new = [(*tree[:3], tree[3] / np.float32(lanes)) for tree in in_turn if tree is not None]
        trees, test = trees + new, _after(new, test)
        losses.append(float(test[2] @ np.square(test[1])))
        report("boosting", stage + 1, stages, "stages")
        if stage - np.argmin(losses) >= turns:
            break
    return trees


def _after(trees: list[Tree], rows: Codes, threads: int = 1) -> Codes:
    """The same rows, with what the trees leave of their targets."""
    if not trees:
        return rows
    codes, y, sizes = rows[0], rows[1].copy(), [len(tree[0]) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
    feature, cut, left, value = map(np.concatenate, zip(*trees, strict=True))
    walker = Walker(roots, feature, cut, left + np.repeat(roots, sizes), value)
    for block in blocks(len(y), codes.shape[1], 2**20):
        y[block] -= walker.sums(codes[block].astype(np.uint16))[0]
    return codes, y, rows[2]


def _deal(part: list[Codes] | None, count: int, seed: int) -> list[list[Codes]]:
    """The rows of a partition, dealt at random into `count` hands."""
    rng, hands = np.random.default_rng(seed), [list[Codes]() for _ in range(count)]
    for codes, y, w in part or ():
        order = rng.permutation(len(y))
        for hand, first in zip(hands, rng.permutation(count), strict=True):
            rows = order[first::count]
            hand.append((codes[rows], y[rows], w[rows]))
    return hands


def _every(step: int, rows: Codes) -> Codes:
    return rows[0][::step].copy(), rows[1][::step].copy(), rows[2][::step].copy()


def _joined(*hands: list[Codes]) -> Codes:
    codes, y, w = map(np.concatenate, zip(*chain.from_iterable(hands), strict=True))
    return codes, y, w


def _grow(settings: Settings, rounds: int, shard: Codes, seed: int, threads: int) -> list[Tree]:
    settings = settings | {"random_state": seed, "num_threads": threads}
    return _trees(_here([shard], None, settings, rounds).model_to_string())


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
