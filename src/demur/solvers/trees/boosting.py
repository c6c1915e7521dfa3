"""Boosted randomised trees: one model for each fold, averaged, with out-of-fold predictions."""

from dataclasses import dataclass, field

import numpy as np

from demur._utils import Array
from demur._utils.resources import threaded
from demur.solvers.rows import Rows, others
from demur.solvers.rows import folds as split
from demur.solvers.trees.forest import Forest, Grid, Tree, standardized
from demur.solvers.trees.growth import Shape, grow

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
    directions: Array | None = None,
) -> tuple[Forest, Array]:
    """Boost the squared error once for each fold of the groups, on the rows outside that fold.

    All folds stop at the round, at most `rounds`, where their pooled held-out error is least. That one
    number is all that a row's own target adds to its out-of-fold prediction. `directions` are as in `Shape`.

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
    columns = np.ascontiguousarray(grid(rows.X).T)
    y, w, center, unit = standardized(rows)
    rng = np.random.default_rng(seed)
    held = split(groups, folds, seed)
    features = max(min(d, 2), round(feature_share * d))
    shape = Shape(min_leaf, depth, features, STEP, cuts, 2.0, rate, row_share, directions)

    def begin(outside: Array, rng: np.random.Generator) -> _Fold:
        model = _Fold(others(n, outside), outside, rng, np.zeros(n))
        advance(model, Shape(1, 0, 1, STEP), 1)
        return model

    def advance(model: _Fold, shape: Shape = shape, count: int = _STRIDE) -> None:
        seed = int(model.rng.integers(2**63))
        model.trees += grow(columns, y, w, model.inside, model.fitted, shape, count, seed)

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
