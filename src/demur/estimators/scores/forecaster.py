"""From a row's prediction and expected error to its distribution, and to the answer aimed at a goal."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from demur._utils import Array
from demur._utils.compiled import compiled, is_small, writable
from demur._utils.resources import threaded
from demur.estimators.arguments import Range
from demur.promises.assessment import Assessment
from demur.promises.distribution import Distribution, Histograms
from demur.promises.limit import Limit
from demur.promises.tolerance import Band
from demur.solvers.blend import best_weights
from demur.solvers.rows import sample_positions
from demur.solvers.trees.forest import Forest, Grid, out_of_bag
from demur.solvers.trees.growth import LEAF, Shape, Tree, grow
from demur.tables.truth import Truth

# A histogram for each row, of the held-out values of the training rows that share its leaves in a forest.

_KEPT = 24  # trees. More are grown, so that about as many have not seen each row


@dataclass(frozen=True)
class Neighbours:
    """A quantile forest on binned values. Bin j lies between `knots` j and j + 1.

    Attributes
    ----------
    pooled : (knots,), the distribution function of all the values
    sizes, bins : how many values each leaf has, in the order of `leaf_order`, and their bins end to end
    local : the weight of the leaves, against that of `pooled`
    blur : the share of each bin's chance that goes to each bin beside it
    """

    knots: Array
    pooled: Array
    forest: Forest | None = None
    sizes: Array | None = None
    bins: Array | None = None
    local: float = 0.0
    blur: float = 0.0

    @classmethod
    def learn(
        cls,
        tables: tuple[Array, Array],
        grid: Grid,
        values: Array,
        knots: Array,
        blur: float,
        groups: Array,
        seed: int,
    ) -> tuple["Neighbours", Array, Array]:
        """The trees learn from the first table, and are asked about the second.

        Also give each row's distribution function from the trees that did not see its group: by their leaves,
        and by all that they saw.
        """
        table, asked = tables
        rng, rows = np.random.default_rng(seed), len(values)
        absent = int(np.clip(40_000 // rows, 12, 24))
        grown = 5 * absent // 2
        columns, unseen = np.ascontiguousarray(grid(table).T), out_of_bag(groups, grown, absent, rng)
        # Each tree follows another wave in the values' ranks, so that together they follow any shape.
        scores = scipy.special.ndtri((scipy.stats.rankdata(values) - 0.5) / rows)
        pace, phase, seeds = (
            rng.uniform(0.4, 1.8, grown),
            rng.uniform(0, np.pi, grown),
            rng.integers(2**63, size=grown),
        )
        shape = Shape(max(8, round(rows**0.5 / 2.5)), 16, len(columns), 1.0, rate=0.0)

        def plant(t: int) -> Tree:
            wave, members = np.cos(pace[t] * scores + phase[t]), np.flatnonzero(~unseen[t])
            return grow(columns, wave, np.ones(rows), members, np.zeros(rows), shape, 1, seeds[t])[0]

        ends = np.searchsorted(knots, values, "left") + np.searchsorted(knots, values, "right")
        bins = (ends // 2 - 1).clip(0, len(knots) - 2).astype(np.uint8)
        pooled = _levels(np.bincount(bins, minlength=len(knots) - 1)[None], blur)[0]

        def filled(trees: list[Tree]) -> "Neighbours":
            forest, inside = Forest.join(grid, trees, 0.0, 1.0), ~unseen[: len(trees)]
            seen = leaf_order(forest)[forest.leaves(table)].T[inside]
            seen_bins = np.broadcast_to(bins, inside.shape)[inside]
            sizes = np.bincount(seen, minlength=int((forest.cut == LEAF).sum())).astype(np.uint32)
            return cls(knots, pooled, forest, sizes, seen_bins[np.lexsort((seen_bins, seen))], 1.0, blur)

        every = filled(trees := threaded(plant, range(grown)))
        by_tree = _levels(
            np.array([np.bincount(bins[~out], minlength=len(knots) - 1) for out in unseen]), blur
        )
        unseen_leaves = every.leaves_of(asked)[unseen.T].reshape(rows, absent)
        return filled(trees[:_KEPT]), _mean_of(every.by_leaf, unseen_leaves), unseen.T @ by_tree / absent

    def __call__(self, table: Array) -> Array:
        """Each row's distribution function at the knots."""
        if self.forest is None:
            return np.tile(self.pooled, (len(table), 1))
        return _mean_of(self.by_leaf, self.leaves_of(table))

    def leaves_of(self, table: Array) -> Array:
        assert self.forest is not None
        return self._order[self.forest.leaves(table)]

    @cached_property
    def by_leaf(self) -> Array:
        assert self.sizes is not None
        assert self.bins is not None
        count, width = len(self.sizes), len(self.knots) - 1
        if self.sizes.sum() != len(self.bins) or count != self._order.max() + 1 or self.bins.max() >= width:
            raise ValueError("The distribution's leaves are damaged. Fit the model again.")
        cells = np.repeat(np.arange(count) * width, self.sizes) + self.bins
        levels = _levels(np.bincount(cells, minlength=count * width).reshape(count, width), self.blur)
        return self.local * levels + (1 - self.local) * self.pooled

    @cached_property
    def _order(self) -> Array:
        assert self.forest is not None
        return leaf_order(self.forest)


def leaf_order(forest: Forest) -> Array:
    """For each node that is a leaf, its number when they are counted level by level, as a file lists them."""
    nodes, order, count = forest.roots, np.zeros(len(forest.cut), np.int32), 0
    while 0 < len(nodes) <= len(order):
        leaves, left = nodes[forest.cut[nodes] == LEAF], forest.left[nodes[forest.cut[nodes] != LEAF]]
        order[leaves], count = count + np.arange(len(leaves)), count + len(leaves)
        nodes = np.column_stack([left, left + 1]).ravel()
    return order


def _levels(counts: Array, blur: float) -> Array:
    """From counts in bins to distribution functions at the knots."""
    levels = np.pad(np.cumsum(counts, axis=1), [(0, 0), (1, 0)]) / np.maximum(
        counts.sum(axis=1, keepdims=True), 1
    )
    levels[:, 1:-1] += blur * np.diff(levels, 2)
    return levels


def _mean_of(by_leaf: Array, leaves: Array) -> Array:
    if is_small(leaves.size * by_leaf.shape[1] / 4):
        return np.divide(sum(by_leaf[reached] for reached in leaves.T), leaves.shape[1])
    _add_up(by_leaf, writable(leaves), sums := np.zeros((len(leaves), by_leaf.shape[1])))
    return np.divide(sums, leaves.shape[1], out=sums)


@compiled(_nrt=False)
def _add_up(by_leaf: Array, leaves: Array, sums: Array) -> None:
    for i in range(len(leaves)):
        for tree in range(leaves.shape[1]):
            total, levels = sums[i], by_leaf[np.uint64(leaves[i, tree])]
            for knot in range(len(total)):
                total[knot] += levels[knot]


# From a row's prediction and expected error to its distribution.
#
# That is a mixture of held-out values, with the weights that give the least held-out CRPS: 1. all the errors,
# in units of the error expected, which know skew and heavy tails; 2. the same from the row's neighbours,
# which know where the shape differs; 3. its neighbours' true values, which know ratings, zeros and caps.

MOST_FEATURES = 24
_LEAST_WEIGHT = 0.12  # a part with less is not worth its time
_FEWEST = 60  # groups, for any part but the first
_COMMON, _CAP = 0.005, 0.02  # the shares of rows at which a value has its own chance, and can be a cap
# Beyond the errors seen, so many times as far out, lies this chance. So no two margins tie at a chance of 0.
_FAR, _FAR_CHANCE = np.array([2.0, 4.0, 16.0]), np.array([1e-4, 1e-5, 1e-7])


@dataclass(frozen=True)
class Forecaster:
    """The `errors`, less their `lean`, are in units of unit·(scale/unit)^power.

    The `values` have this `weight` in the mixture. The forests read the `features` listed, then the
    prediction and the logarithm of the scale. `whole` says that every true value was a whole number.
    """

    features: Array
    unit: float
    power: float
    support: Range
    errors: Neighbours
    values: Neighbours | None = None
    weight: float = 0.0
    lean: float = 0.0
    whole: bool = False

    @classmethod
    def learn(
        cls, X: Array, y: Array, rows: Assessment, features: Array, limits: Range, groups: Array, seed: int
    ) -> tuple["Forecaster", Distribution]:
        """From what was said of rows when they were held out. Also give their held-out distributions."""
        rng, unit = np.random.default_rng(seed), float(np.median(rows.scale))
        lean = _lean(y - rows.prediction)
        power = _power(np.abs(y - (middle := rows.prediction + lean)), rows.scale / unit)
        spread = unit * (rows.scale / unit) ** power
        z = (y - middle) / spread
        # Among like rows, a held-out prediction is lowest where the row's own value is highest, and a scale
        # likewise. Noise keeps the trees from reading the value off them.
        noise = rng.standard_normal((2, len(y)))
        table = np.column_stack(
            [X[:, features], rows.prediction + 0.3 * spread * noise[0], np.log(rows.scale) + 0.15 * noise[1]]
        )
        tables = table, np.column_stack([X[:, features], rows.prediction, np.log(rows.scale)])
        grid = Grid.over(table[sample_positions(len(y), 5000, seed)], 63)
        errors, near, pooled = Neighbours.learn(tables, grid, z, _error_knots(z), 0.25, groups, seed)
        values, alike, _ = Neighbours.learn(tables, grid, y, _value_knots(y), 0.0, groups, seed + 1)
        errors, pooled = _with_far_tails(errors), _far_tails(pooled)
        parts = [Histograms(errors.knots, levels, middle, spread) for levels in (pooled, near)]
        parts.append(Histograms(values.knots, alike, np.zeros(len(y)), np.ones(len(y))))
        weights = _weights(parts, y, seed) if groups.max() + 1 >= _FEWEST else np.eye(3)[0]
        local = float(weights[1] / weights[:2].sum())
        errors = replace(errors, local=local) if local else Neighbours(errors.knots, errors.pooled)
        learned = cls(
            features,
            unit,
            power,
            _support(y, limits),
            errors,
            values if weights[2] else None,
            float(weights[2]),
            lean,
            not (y % 1).any(),
        )
        return learned, learned._mixture(rows, local * near + (1 - local) * pooled, alike)

    def __call__(self, X: Array, rows: Assessment) -> Distribution:
        table = np.column_stack([X[:, self.features], rows.prediction, np.log(rows.scale)])
        return self._mixture(rows, self.errors(table), self.values(table) if self.values else None)

    @property
    def common_values(self) -> Array:
        """The true values that have a chance of their own."""
        knots = self.values.knots if self.values else np.zeros(0)
        return knots[1:][np.diff(knots) == 0]

    def _mixture(self, rows: Assessment, of_errors: Array, of_values: Array | None) -> Distribution:
        spread = self.unit * (rows.scale / self.unit) ** self.power
        parts = [
            Histograms(self.errors.knots, of_errors, rows.prediction + self.lean, spread, 1 - self.weight)
        ]
        if self.values and of_values is not None:
            parts.append(
                Histograms(self.values.knots, of_values, np.zeros(len(rows)), np.ones(len(rows)), self.weight)
            )
        return Distribution(rows.prediction, rows.familiar, tuple(parts), self.support, self.whole)


def _lean(errors: Array) -> float:
    """Where most errors gather, if that is far from 0, as when the mean allows for rare jumps. Else 0."""
    middle = float(np.median(errors))
    return middle if np.median(np.abs(errors - middle)) < 0.8 * np.median(np.abs(errors)) else 0.0


def _power(errors: Array, scale: Array) -> float:
    """A learned scale varies too little or too much. This power of it is the likeliest, with a prior at 1."""
    powers, errors = np.linspace(0, 1.6, 17), np.minimum(errors, np.quantile(errors, 0.99))
    loss = [p * np.log(scale).mean() + np.log((errors / scale**p).mean() + 1e-300) for p in powers]
    return float(powers[np.argmin(len(errors) * np.array(loss) + (powers - 1) ** 2 / (2 * 0.25**2))])


def _error_knots(z: Array) -> Array:
    reach = min(-scipy.special.ndtri(1 / (len(z) + 1)), 3.2)
    inner, middle = np.quantile(z, scipy.special.ndtr(np.linspace(-reach, reach, 33))), np.median(z)
    below, above = (np.maximum(abs(end - middle), 1e-3) * np.r_[1.2, _FAR] for end in (z.min(), z.max()))
    return np.r_[middle - below[::-1], inner, middle + above]


def _far_tails(levels: Array) -> Array:
    floor = np.zeros(levels.shape[-1])
    floor[1:4], floor[4:-4], floor[-4:-1], floor[-1] = (
        _FAR_CHANCE[::-1],
        _FAR_CHANCE[0],
        2 * _FAR_CHANCE[0] - _FAR_CHANCE,
        2 * _FAR_CHANCE[0],
    )
    return levels * (1 - floor[-1]) + floor


def _with_far_tails(errors: Neighbours) -> Neighbours:
    return replace(errors, pooled=_far_tails(errors.pooled))


def _value_knots(y: Array) -> Array:
    values, counts = np.unique(y, return_counts=True)
    most = np.argsort(-counts, kind="stable")[:40]
    common = values[most[counts[most] >= max(3, _COMMON * len(y))]]
    rest = y[~np.isin(y, common)]
    levels = np.linspace(0, 1, 2 + round(46 * len(rest) / len(y)))
    others = np.quantile(rest, (1 - np.cos(np.pi * levels)) / 2) if len(rest) else rest
    margin = 1e-3 * np.ptp(y) + np.spacing(np.abs(y).max())
    return np.sort(np.r_[common, np.unique(np.r_[common, others]), y.min() - margin, y.max() + margin])


def _support(y: Array, limits: Range) -> Range:
    """The range of the target, which ends at its least or greatest value if many rows have just that."""
    low, high = (
        float(end) if (y == end).sum() >= max(5, _CAP * len(y)) else limit
        for end, limit in zip((y.min(), y.max()), limits, strict=True)
    )
    return low, high


def _weights(parts: list[Histograms], y: Array, seed: int) -> Array:
    """CRPS is the integral of (F(t) − [y ≤ t])², which is a sum of squares in the weights."""
    some, knots = sample_positions(len(y), 4000, seed), parts[0].knots[4:-4]
    points = parts[0].shift[some, None] + parts[0].scale[some, None] * (knots[1:] + knots[:-1]) / 2
    errors = np.column_stack(
        [
            ((part[some].cdf(points) - (y[some, None] <= points)) * np.sqrt(np.diff(knots))).ravel()
            for part in parts
        ]
    )
    weights = best_weights(errors, np.zeros((1, 3)))
    if not (kept := (weights >= _LEAST_WEIGHT) | (np.arange(3) == 0)).all():
        weights = np.zeros(3)
        weights[kept] = best_weights(errors[:, kept], np.zeros((1, kept.sum())))
    return 0.95 * weights + 0.05 * np.eye(3)[0]  # the first part alone has a chance of every value


# What a model's answers are for: to be within a tolerance, or on the right side of a limit.

STEPS = np.array([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75])  # of half a window, from the median
PULL = 0.02  # the chance that an answer must gain, for each half window that it moves from the mean
NEAREST = np.arange(-2, 2)  # the anchors that are tried, on each side of the median
LEAST_RISK = 1e-9  # below this, rounding would decide the order of rows


@dataclass(frozen=True)
class Goal:
    """Gives each row its `risk`, the chance that its answer misses the `criterion`.

    Attributes
    ----------
    ranks : whether the risk is the score too
    window : whether the answer is the one likeliest to be right, in place of the mean
    anchors : answers whose windows hold as many of the target's common values as can be
    """

    criterion: Band | Limit
    ranks: bool = True
    window: bool = False
    anchors: Array | None = None

    def __call__(self, rows: Assessment) -> Assessment:
        assert rows.distribution is not None
        answer = self._likeliest(rows) if self.window else rows.prediction
        risk = np.maximum(1 - self.criterion.chance(rows.distribution, answer), LEAST_RISK)
        if self.window and rows.arms is not None:
            moved = np.outer(answer - rows.prediction, [1, -1])
            rows = replace(rows, arms=np.maximum(rows.arms + moved, rows.arms / 10))
        return replace(rows, prediction=answer, risk=risk, score=risk if self.ranks else rows.score)

    def settled(self, rows: Assessment, truth: Truth, common_values: Array) -> tuple["Goal", Assessment]:
        """Keep the window only if these held-out rows gain by it. Also assess them."""
        plain, band = replace(self, window=False), self.criterion
        if not (self.window and isinstance(band, Band) and band.is_bounded):
            return plain, plain(rows)
        moving = replace(self, anchors=_anchors(band, common_values))
        first, second = plain(rows), moving(rows)
        assert first.risk is not None
        assert second.risk is not None
        # A gain counts only among the rows that might be answered.
        gains = band.right(truth, second.prediction) * 1.0 - band.right(truth, first.prediction)
        gains *= (1 - np.minimum(first.risk, second.risk)) ** 4
        return (moving, second) if gains.sum() > np.sqrt(gains @ gains) else (plain, first)

    def _likeliest(self, rows: Assessment) -> Array:
        band, likely, mean = self.criterion, rows.distribution, rows.prediction[:, None]
        assert isinstance(band, Band)
        assert likely is not None
        median = likely.rough_quantiles(0.5).T
        low, high = band.truths(median)
        half, centred = (high - low) / 2, 2 * median - (low + high) / 2
        tried = [mean, centred + half * STEPS]
        if self.anchors is not None:
            tried.append(self.anchors.take(np.searchsorted(self.anchors, centred) + NEAREST, mode="clip"))
        answers = np.hstack(tried).clip(*likely.support)
        merit = band.chance(likely, answers) - PULL * np.abs(answers - mean) / np.maximum(half, 1e-100)
        return answers[np.arange(len(answers)), np.round(merit, 9).argmax(axis=1)]


def _anchors(band: Band, values: Array) -> Array | None:
    """For each value, the answer midway among those that are right for it and for as many as follow it."""
    if not len(values):
        return None
    least, most = band.answers(values)
    last = np.maximum(np.searchsorted(least, most, "right") - 1, np.arange(len(values)))
    return np.unique((least[last] + most) / 2)
