"""A histogram for each row, of the held-out values of the training rows that share its leaves in a forest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, special, stats

from demur._utils import Array
from demur._utils.resources import blocks, threaded
from demur.solvers.trees.forest import Forest, Grid, out_of_bag
from demur.solvers.trees.growth import LEAF, Shape, Tree, grow

_FEW = 64  # rows, for which building a sparse matrix takes longer than it saves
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
        scores = special.ndtri((stats.rankdata(values) - 0.5) / rows)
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
    if len(leaves) <= _FEW:
        return (by_leaf[leaves] * (1 / leaves.shape[1])).sum(axis=1)

    def part(some: slice) -> Array:
        rows, trees = (reached := leaves[some]).shape
        entries = np.full(reached.size, 1 / trees), reached.ravel(), np.arange(rows + 1) * trees
        return sparse.csr_array(entries, shape=(rows, len(by_leaf))) @ by_leaf

    return np.vstack(threaded(part, blocks(len(leaves), by_leaf.shape[1], 2**20) or [slice(0)]))
