"""Boosted randomised trees: one model for each fold, averaged, with out-of-fold predictions."""

from dataclasses import dataclass, field

import numpy as np

from demur._utils import Array
from demur._utils.compiled import compiled
from demur._utils.resources import threaded
from demur.solvers.folds import folds as split
from demur.solvers.folds import others
from demur.solvers.rows import Rows
from demur.solvers.trees.forest import Forest, Grid, Tree, standardized
from demur.solvers.trees.growth import grow, one_tree

STEP = 2.0**-14
_STRIDE = 20  # rounds between looks at the held-out error
_PATIENCE = 3  # looks without progress before stopping


@dataclass
class _Fold:
    """One model in the making: its trees, and its prediction for every row."""

    inside: Array
    outside: Array
    rng: np.random.Generator
    fitted: Array
    trees: list[Tree] = field(default_factory=list)


def boost(
    rows: Rows,
    groups: Array,
    *,
    folds: int = 8,
    rounds: int = 400,
    rate: float = 0.06,
    depth: int = 6,
    min_leaf: int = 3,
    feature_share: float = 0.5,
    row_share: float = 0.7,
    cuts: int = 2,
    budget: int = 0,
    seed: int = 0,
    grid: Grid | None = None,
) -> tuple[Forest, Array]:
    """Boost the squared error once for each fold of the groups, on the rows outside that fold.

    All folds stop at the round, at most `rounds`, where their pooled held-out error is least. That one
    number is all that a row's own target adds to its out-of-fold prediction.

    Returns
    -------
    forest : Forest
        The mean that it predicts is the average of the folds' models, or, given a `budget` of trees, of as
        many models of all the rows as fit in it, from one to four. Its spread means nothing.
    held_out : (n,) array
        Each row's prediction by the model that saw none of its group.
    """
    n, d = rows.X.shape
    grid = grid or Grid.over(rows.X)
    codes = grid(rows.X)
    columns = np.ascontiguousarray(codes.T)
    y, w, center, unit = standardized(rows)
    rng = np.random.default_rng(seed)
    held = split(groups, folds, seed)
    features = max(min(d, 2), round(feature_share * d))

    def begin(outside: Array, rng: np.random.Generator) -> _Fold:
        inside = others(n, outside)
        stump = grow(columns, y, w, inside, 1, 0, 1, 1, 0.0, 1.0, STEP, rng)
        return _Fold(inside, outside, rng, one_tree(codes, *stump), [stump])

    def advance(model: _Fold) -> None:
        shape = min_leaf, depth, features, cuts, rate, row_share
        model.trees += _advance(columns, codes, y, w, model.inside, model.fitted, *shape, model.rng)

    def look() -> tuple[float, int, Array]:
        held_out = np.empty(n)
        for model in models:
            held_out[model.outside] = model.fitted[model.outside]
        return float(np.sum(w * (y - held_out) ** 2)), len(models[0].trees), held_out

    models = list(map(begin, held, rng.spawn(len(held))))
    least, kept, held_out = look()
    while len(models[0].trees) <= min(rounds, kept + (_PATIENCE - 1) * _STRIDE):
        threaded(advance, models)
        if (latest := look())[0] < least * (1 - 5e-4):
            least, kept, held_out = latest
    if budget:
        count = int(np.clip(budget // max(kept - 1, 1), 1, 4))
        models = [begin(np.zeros(0, dtype=int), stream) for stream in rng.spawn(count)]
        while len(models[0].trees) < kept:
            threaded(advance, models)
    trees = [tree for model in models for tree in model.trees[:kept]]
    return Forest.join(grid, trees, center, unit * kept), center + unit * held_out


@compiled()
def _advance(
    columns: Array,
    codes: Array,
    y: Array,
    w: Array,
    inside: Array,
    fitted: Array,
    min_leaf: int,
    depth: int,
    features: int,
    cuts: int,
    rate: float,
    row_share: float,
    rng: np.random.Generator,
) -> list[Tree]:
    """Grow `_STRIDE` more trees, and add them to `fitted`."""
    trees = []
    for _ in range(_STRIDE):
        members = inside[rng.random(len(inside)) < row_share]
        tree = grow(columns, y - fitted, w, members, min_leaf, depth, features, cuts, 2.0, rate, STEP, rng)
        fitted += one_tree(codes, *tree)
        trees.append(tree)
    return trees
