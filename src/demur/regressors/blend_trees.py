"""Fitting the blend's forest and its boosted trees."""

from dataclasses import dataclass, replace

import numpy as np

from demur._utils import Array
from demur.solvers.rows import Rows
from demur.solvers.trees.boosting import boost
from demur.solvers.trees.forest import Forest, Grid, affordable, grow_forest

_KEPT = 72  # trees of the forest. Few rows grow more, so that enough are out of bag
_FEWEST = 24  # that it keeps however little it weighs. Its spread out of bag came from no more
_WORTH = 0.002  # the share of the blend's squared error that is worth more trees
_JUMP = 4  # median errors, beyond which a value has jumped
_CORE = 0.25  # of the squared error: if cutting off the jumps leaves more, they are not worth a trial
_NODES = 2_600_000  # about 6 MB in a file


@dataclass(frozen=True)
class Trees:
    """The two parts, with each one's held-out predictions, and the forest's `spread` over its trees.

    Out of bag the forest is a mean of few trees. That adds a `scatter` which new rows will not suffer.
    """

    forest: Forest
    boosted: Forest
    held_out: list[Array]
    spread: Array
    scatter: Array


def fit_trees(table: Rows, groups: Array, most_trees: int, rounds: int, seed: int) -> Trees:
    whole = Grid.over(table.X, int(np.clip(2**14 // table.X.shape[1], 63, 1023)))
    # A column that cannot be cut takes no place among those that a tree draws.
    cuts = np.diff(whole.ends)
    live = np.flatnonzero(cuts >= min(cuts.max(), 1)).astype(np.int32)
    table, grid = replace(table, X=table.X[:, live]), Grid(whole.edges, whole.ends[np.r_[0, live + 1]])
    (n, width), large = table.X.shape, len(table) > 5000
    # Fewer trees cost less accuracy than shallower ones.
    trees, bag = min(most_trees, max(48, 140_000 // n)), 0.88 if large else 0.8
    leaf = int(np.ceil(2 * n * trees * bag / _NODES))
    forest, by_forest, spread = grow_forest(
        table,
        groups,
        trees=trees,
        min_leaf=leaf,
        feature_share=_share(width),
        bag=bag,
        seed=seed,
        grid=grid,
        kept=_KEPT * affordable(width),
    )
    boosted, by_boosted = _boosted(table, groups, rounds, seed, grid)
    forest, boosted = (replace(part, grid=whole, feature=live[part.feature]) for part in (forest, boosted))
    return Trees(forest, boosted, [by_forest, by_boosted], spread, spread * np.sqrt(bag / (1 - bag) / trees))


def _boosted(table: Rows, groups: Array, rounds: int, seed: int, grid: Grid) -> tuple[Forest, Array]:
    (n, width), large = table.X.shape, len(table) > 5000
    return boost(
        table,
        groups,
        folds=4 if n > 1500 else 6 if n > 700 else 8,
        budget=rounds * affordable(width),
        rounds=rounds,
        rate=0.08 if large else 0.06,
        depth=9 if large else 6 if n > 500 else 5,
        cuts=2 if large else 4,
        feature_share=min(0.5, 1.5 / np.sqrt(width)),
        seed=seed,
        grid=grid,
    )


def without_jumps(
    table: Rows, groups: Array, held_out: Array, rounds: int, seed: int, grid: Grid
) -> Array | None:
    """The true values with their rare, large jumps spread evenly over all rows. None unless that helps.

    A model that chases such jumps is noisy everywhere. They are cut down to a few deviations from the
    `held_out` predictions, which then improve. It helps if trees then predict the values as they are better.
    """
    y, w, bar = table.y, table.w, np.square(table.y - held_out) @ table.w
    for step in range(2):
        middle = held_out + np.median(y - held_out)
        reach = _JUMP * np.median(np.abs(y - middle))
        tamed = np.clip(y, middle - reach, middle + reach)
        if not step and np.square(tamed - middle) @ w > _CORE * bar:
            return None
        held_out = _boosted(replace(table, y=tamed), groups, rounds, seed, grid)[1]
        offset = np.average(y - tamed, weights=w)
        if np.square(y - held_out - offset) @ w > bar:
            return None
    return tamed + offset


def thinned(forest: Forest, weight: float, spread: Array, errors: Array) -> Forest:
    """The trees that a blend needs, given the forest's `weight` in it and its held-out `errors`.

    A mean of k trees adds (weight·spread)² / k to the squared error.
    """
    scatter, allowed = weight**2 * float(spread @ spread), _WORTH * float(errors @ errors)
    return forest.first(max(_FEWEST, int(scatter / allowed))) if allowed else forest


def forest_of_sample(table: Rows, most_trees: int, seed: int) -> Forest:
    """The forest for large data, where other rows will say how good it is."""
    each, share = np.arange(len(table)), _share(table.X.shape[1])
    return grow_forest(
        table, each, trees=min(most_trees, 32), min_leaf=3, feature_share=share, bag=0.8, seed=seed
    )[0]


def _share(width: int) -> float:
    return float(np.clip(24 / width, min(0.3, 150 / width), 0.8))
