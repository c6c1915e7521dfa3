"""Extremely randomised regression trees in flat arrays, with out-of-bag predictions by group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur._utils import Array
from demur._utils.compiled import compiled, is_small, writable
from demur._utils.resources import blocks, require_memory, threaded
from demur.solvers.rows import Rows
from demur.solvers.trees.growth import LEAF, Shape, grow
from demur.solvers.trees.growth import Tree as Tree

# Sending rows down trees: compiled, and in plain NumPy for a few rows. Both give the same.

_SHALLOW = 8  # levels in which asking whether a walk has ended would cost more than it saves
_TILE = 8  # rows that walk side by side, so that their memory loads overlap
_SEARCHES = 256
_LANES = tuple(map(np.uint64, range(_TILE)))


@dataclass(frozen=True)
class Walker:
    """Trees laid end to end, as `growth` describes them."""

    roots: Array
    feature: Array
    cut: Array
    left: Array
    value: Array

    def sums(self, codes: Array) -> Array:
        """Σ leaf and Σ leaf² over the trees, (2, n), for the rows of `codes` (n, d)."""
        if is_small(40 * len(codes) * len(self.roots)):
            values = self.value[self.plain_leaves(codes)].astype(float)
            return np.array([values.sum(axis=1), np.square(values).sum(axis=1)])
        return self._walked(codes, 0)[0]

    def leaves(self, codes: Array) -> Array:
        """The node that each row reaches in each tree, (n, trees)."""
        if is_small(40 * len(codes) * len(self.roots)):
            return self.plain_leaves(codes)
        return self._walked(codes, len(codes))[1]

    def plain_leaves(self, codes: Array) -> Array:
        nodes, rows = np.tile(self.roots, (len(codes), 1)), np.arange(len(codes))[:, None]
        while (self.cut[nodes] != LEAF).any():
            nodes = self.left[nodes] + (codes[rows, self.feature[nodes]] > self.cut[nodes])
        return nodes

    def _walked(self, codes: Array, kept: int) -> tuple[Array, Array]:
        (count, width), tiles = codes.shape, -(-len(codes) // _TILE)
        padded = np.zeros((width, tiles, _TILE), np.uint16)
        padded.reshape(width, tiles * _TILE)[:, :count] = codes.T
        sums, leaves = np.zeros((2, count)), np.empty((len(self.roots), kept), np.int32)
        tiled = padded.swapaxes(0, 1).copy().reshape(tiles, width * _TILE)
        reached = np.empty(tiles * _TILE, np.uint32)
        _walk(tiled, *self._arrays, reached, sums, leaves)
        return sums, leaves.T

    @cached_property
    def _arrays(self) -> tuple[Array, ...]:
        """The roots, each tree's depth, the nodes as records, and their values."""
        depths, nodes, trees = np.zeros(len(self.roots), np.int64), self.roots, np.arange(len(self.roots))
        while (splits := self.cut[nodes] != LEAF).any():
            left, trees = self.left[nodes[splits]], trees[splits]
            depths[trees] += 1
            nodes, trees = np.r_[left, left + 1], np.r_[trees, trees]
            if len(nodes) > len(self.left):
                raise ValueError("The trees' nodes are damaged. Fit the model again.")
        # A feature is kept doubled: the processor can scale an index by 8 bytes, and a tile's step is 16.
        doubled = np.uint16 if self.feature.max() < 2**15 else np.uint32
        records = np.empty(len(self.left), [("cut", np.uint16), ("doubled", doubled), ("left", np.uint32)])
        records["cut"], records["doubled"], records["left"] = self.cut, 2 * self.feature, self.left
        return self.roots.astype(np.uint64), depths, records, self.value.copy()


@compiled(inner=True, _nrt=False)
def _step(nodes: Array, tile: Array, lane: np.uint64, at: np.uint64) -> np.uint64:
    node = nodes[at]
    code = tile[np.uint64(node["doubled"]) * np.uint64(_TILE // 2) + lane]
    return np.uint64(node["left"]) + np.uint64(code > node["cut"])


@compiled(_nrt=False)
def _walk(
    tiles: Array,
    roots: Array,
    depths: Array,
    nodes: Array,
    value: Array,
    reached: Array,
    sums: Array,
    leaves: Array,
) -> None:
    """Each of the `tiles` has the codes of eight rows, feature by feature."""
    for tree in range(len(roots)):
        for k in range(len(tiles)):
            tile = tiles[k]
            a = b = c = d = e = f = g = h = roots[tree]
            for level in range(depths[tree]):
                before = a + b + c + d + e + f + g + h
                a, b = _step(nodes, tile, _LANES[0], a), _step(nodes, tile, _LANES[1], b)
                c, d = _step(nodes, tile, _LANES[2], c), _step(nodes, tile, _LANES[3], d)
                e, f = _step(nodes, tile, _LANES[4], e), _step(nodes, tile, _LANES[5], f)
                g, h = _step(nodes, tile, _LANES[6], g), _step(nodes, tile, _LANES[7], h)
                if level > _SHALLOW and a + b + c + d + e + f + g + h == before:
                    break
            for lane, node in enumerate((a, b, c, d, e, f, g, h)):
                reached[np.uint64(_TILE * k + lane)] = node
        for i in range(leaves.shape[1]):
            leaves[tree, i] = reached[i]
        for i in range(sums.shape[1]):
            leaf = np.float64(value[reached[i]])
            sums[0, i] += leaf
            sums[1, i] += leaf * leaf


def encode(X: Array, edges: Array, ends: Array) -> Array:
    """How many of its column's edges lie below each value, (n, d)."""
    codes = np.zeros(X.shape[::-1], np.uint16)
    if is_small(20 * X.size):
        for j, column in enumerate(X.T):
            codes[j] = np.searchsorted(
                edges[ends[j] : ends[j + 1]], np.where(np.isnan(column), -np.inf, column)
            )
    else:
        _encode(*map(writable, (X, edges, ends)), np.zeros(2, np.uint16), codes)
    return codes.T


@compiled(_nrt=False)
def _encode(X: Array, edges: Array, ends: Array, moves: Array, codes: Array) -> None:
    """Binary searches. Those of many rows take each step together, so that none waits.

    The step is looked up in `moves`, as the compiler would make a choice into a branch that is often wrong.
    """
    for start in range(0, len(X), _SEARCHES):
        first, last = np.uint64(start), np.uint64(start + _SEARCHES if start + _SEARCHES < len(X) else len(X))
        for j in range(len(codes)):
            code, span = codes[j], ends[j + 1] - ends[j] + 1
            while span > 1:
                moves[1], middle = span >> 1, np.uint64(ends[j] + (span >> 1) - 1)
                for i in range(first, last):
                    code[i] += moves[np.uint64(edges[middle + code[i]] < X[i, j])]
                span -= span >> 1


# Extremely randomised regression trees in flat arrays, with out-of-bag predictions by group.

MAX_NODES = 8_000_000
STEP = 2.0**-11  # leaves are multiples of it, so that most fit in two bytes
_OFFSET = (5**0.5 - 1) / 2  # irrational, so that no edge falls on a round number


def _is_vector(array: Array, dtype: type) -> bool:
    return isinstance(array, np.ndarray) and array.ndim == 1 and array.dtype == dtype


@dataclass(frozen=True)
class Grid:
    """Where each column may be cut: column j at edges[ends[j]:ends[j + 1]]."""

    edges: Array
    ends: Array

    def __post_init__(self) -> None:
        if not (
            _is_vector(self.edges, np.float64)
            and _is_vector(self.ends, np.int64)
            and len(self.ends) > 1
            and ((self.ends >= 0) & (self.ends <= len(self.edges))).all()
            and (np.diff(self.ends) >= 0).all()
            and (np.diff(self.ends) < LEAF).all()
        ):
            raise ValueError("The trees' cut points are damaged. Fit the model again.")

    @classmethod
    def over(cls, X: Array, most: int = 1023) -> "Grid":
        edges = [_edges(column, most) for column in X.T]
        return cls(np.concatenate(edges), np.cumsum([0, *map(len, edges)], dtype=np.int64))

    def __call__(self, X: Array) -> Array:
        if X.ndim != 2 or X.shape[1] != len(self.ends) - 1:
            raise ValueError(f"The trees take rows of {len(self.ends) - 1} features, not shape {X.shape}.")
        return encode(np.asarray(X, dtype=float), self.edges, self.ends)


def _edges(column: Array, most: int) -> Array:
    """Edges spaced evenly on a scale that is half rank and half value, so that skew does little harm."""
    if column.min() == column.max():
        return np.empty(0)
    values, counts = np.unique(column, return_counts=True)
    # Values that differ only by rounding are one value, as they may well be in other units.
    blur = 1e-14 * np.abs(values[1:]) + 1e-10 * (values[3 * len(values) // 4] - values[len(values) // 4])
    first = np.flatnonzero(np.r_[True, np.diff(values) > blur])
    values, counts = values[first], np.add.reduceat(counts, first)
    if len(values) < 2:
        return np.empty(0)
    rank = np.cumsum(counts) - counts / 2
    position = sum((v - v[0]) / (v[-1] - v[0]) for v in (rank, values)) / 2
    size = min(8 * len(values), most) if len(values) > 2 else 1
    return np.interp((np.arange(size) + _OFFSET) / size, position, values)


@dataclass(frozen=True)
class Forest:
    """Trees laid end to end, as `growth` describes. A leaf stands for center + unit·value."""

    grid: Grid
    roots: Array
    feature: Array
    cut: Array
    left: Array
    value: Array
    center: float
    unit: float

    def __post_init__(self) -> None:
        # The compiled walk checks no index, and ends only because children come after their parents.
        arrays = (self.roots, self.feature, self.cut, self.left, self.value)
        kinds = (np.int32, np.int32, np.uint16, np.int32, np.float32)
        if isinstance(self.grid, Grid) and all(map(_is_vector, arrays, kinds)):
            size = len(self.left)
            node = np.arange(size, dtype=np.int32)
            if (
                len(self.feature) == len(self.cut) == len(self.value) == size
                and len(self.roots) > 0
                and size < 2**26
                and len(self.grid.ends) < 2**22
                and ((self.roots >= 0) & (self.roots < size)).all()
                and ((self.feature >= 0) & (self.feature < len(self.grid.ends) - 1)).all()
                and np.where(
                    self.cut == LEAF, self.left == node, (self.left > node) & (self.left < size - 1)
                ).all()
                and np.isfinite(self.value).all()
            ):
                return
        raise ValueError("The trees' nodes are damaged. Fit the model again.")

    @classmethod
    def join(cls, grid: Grid, trees: Sequence[Tree], center: float, unit: float) -> "Forest":
        sizes = [len(tree[0]) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        feature, cut, left, value = map(np.concatenate, zip(*trees, strict=True))
        return cls(grid, roots, feature, cut, left + np.repeat(roots, sizes), value, center, unit)

    def first(self, count: int) -> "Forest":
        """The forest of its first trees, if they still lie as `join` laid them."""
        if count >= len(self.roots):
            return self
        parts = self.feature, self.cut, self.left, self.value
        feature, cut, left, value = (part[: self.roots[count]].copy() for part in parts)
        return Forest(self.grid, self.roots[:count], feature, cut, left, value, self.center, self.unit)

    def predict(self, X: Array) -> tuple[Array, Array]:
        """The mean and the deviation over the trees, each (n,), for X (n, d)."""
        return self.moments(self._sums(X), len(self.roots))

    def mean(self, X: Array) -> Array:
        return self.center + self.unit * (self._sums(X)[0] / len(self.roots))

    def leaves(self, X: Array) -> Array:
        """The node that each row reaches in each tree, (n, trees)."""
        return np.concatenate(self._by_blocks(self._walker.leaves, X))

    def _sums(self, X: Array) -> Array:
        return np.concatenate(self._by_blocks(self._walker.sums, X), axis=1)

    def _by_blocks(self, walk: Callable[[Array], Array], X: Array) -> list[Array]:
        pieces = blocks(len(X), max(X.shape[-1], 256), 2**21) or [slice(0)]
        return threaded(lambda rows: walk(self.grid(X[rows])), pieces)

    @cached_property
    def _walker(self) -> Walker:
        return Walker(self.roots, self.feature, self.cut, self.left, self.value)

    def moments(self, sums: Array, count: int) -> tuple[Array, Array]:
        mean = sums[0] / count
        variance = np.maximum(sums[1] - count * mean**2, 0) / max(count - 1, 1)
        return self.center + self.unit * mean, self.unit * np.sqrt(variance)


def affordable(width: int) -> int:
    """How many times the usual trees to grow. Random trees differ more on a wide table, where walking them
    is also the lesser part of a decision."""
    return min(1 + width // 48, 4)


def standardized(rows: Rows) -> tuple[Array, Array, float, float]:
    """Targets and weights free of units, then the targets' center and unit."""
    center = float(rows.y[0] + np.average(rows.y - rows.y[0], weights=rows.w))
    unit = float(np.average(np.abs(rows.y - center), weights=rows.w))
    # Rounding hides the last-digit differences that other units make, which could change a split.
    y = np.round((rows.y - center) / (unit or 1.0) * 2**24) / 2**24
    w = np.maximum(rows.w / rows.w.mean(), 1e-30).astype(np.float32).astype(float)
    return y, w, center, unit


def out_of_bag(groups: Array, trees: int, absent: int, rng: np.random.Generator) -> Array:
    """Which rows each tree does not see, (trees, n). Each group is `absent` from so many."""
    return np.ascontiguousarray(
        rng.permuted(np.tile(np.arange(trees) < absent, (groups.max() + 1, 1)), axis=1)[groups].T
    )


def grow_forest(
    rows: Rows,
    groups: Array,
    *,
    trees: int = 100,
    min_leaf: int = 1,
    feature_share: float = 1.0,
    bag: float = 0.7,
    seed: int = 0,
    grid: Grid | None = None,
    kept: int | None = None,
) -> tuple[Forest, Array, Array]:
    """Grow a forest, and predict each row from the trees that saw none of its group.

    Parameters
    ----------
    rows : Rows
    groups : (n,) int array
        Codes dense from 0.
    trees : int
        At least 2.
    min_leaf : int
        The fewest rows in a leaf. It is raised if the forest could otherwise pass `MAX_NODES`.
    feature_share : float
        The share of the columns tried at each split.
    bag : float
        The share of the trees that see each group, and so about the share of the groups in each tree.
    grid : Grid, optional
        The cut points, if other trees share them.
    kept : int, optional
        How many of the trees the forest keeps. The others serve only the predictions out of bag.

    Returns
    -------
    forest : Forest
    mean, spread : (n,) arrays
        Out of bag: the mean and the deviation over trees.
    """
    if trees < 2 or min_leaf < 1 or not 0 < bag < 1 or not 0 < feature_share <= 1:
        raise ValueError("A forest needs trees ≥ 2, min_leaf ≥ 1, 0 < bag < 1 and 0 < feature_share ≤ 1.")
    n, d = rows.X.shape
    require_memory(n * (d + trees / 4 + 16) + 4 * MAX_NODES, "The forest", "Fit on a sample of the rows.")
    grid = grid or Grid.over(rows.X, 255)
    columns = np.ascontiguousarray(grid(rows.X).T)
    y, w, center, unit = standardized(rows)
    absent = int(np.clip(round(trees * (1 - bag)), 1, trees - 1))
    min_leaf = max(min_leaf, -(-2 * n * (trees - absent) // MAX_NODES))
    shape = Shape(min_leaf, n, max(1, round(feature_share * d)), STEP)
    rng = np.random.default_rng(seed)
    unseen, seeds = out_of_bag(groups, trees, absent, rng), rng.integers(2**63, size=trees)

    def plant(t: int) -> tuple[Tree, Array]:
        out, fitted = unseen[t], np.zeros(n)
        return grow(columns, y, w, np.flatnonzero(~out), fitted, shape, 1, seeds[t])[0], fitted * out

    grown, sums = [], np.zeros((2, n))
    for wave in blocks(trees, n):
        for tree, part in threaded(plant, range(trees)[wave]):
            grown.append(tree)
            sums += part, part * part
    forest = Forest.join(grid, grown[:kept], center, unit)
    return forest, *forest.moments(sums, absent)


# A forest in under three bytes a node, for the model file. Nothing that a prediction needs is lost.

_STEPS = (2.0**-11, 2.0**-14)


@dataclass(frozen=True)
class Packed:
    """The nodes level by level, the roots first. So the children of the i-th split are at trees + 2i.

    `splits` has a bit for each node. `feature` and `cut` are the splits', and `value`·`step` the leaves'.
    """

    grid: Grid
    trees: int
    splits: Array
    feature: Array
    cut: Array
    value: Array
    step: float
    center: float
    unit: float

    @classmethod
    def of(cls, forest: Forest) -> "Packed":
        levels = [forest.roots]
        while len(left := forest.left[levels[-1]][forest.cut[levels[-1]] != LEAF]):
            levels.append(np.column_stack([left, left + 1]).ravel())
            if len(levels[-1]) > len(forest.left):
                raise ValueError("The trees' nodes are damaged. Fit the model again.")
        nodes = np.concatenate(levels)
        splits = forest.cut[nodes] != LEAF
        value, step = forest.value[nodes[~splits]], 1.0
        for trial in _STEPS:
            if np.array_equal(whole := np.round(value / trial).clip(-(2**15), 2**15 - 1), value / trial):
                value, step = whole.astype(np.int16), trial
                break
        tests = (part[nodes[splits]] for part in (forest.feature, forest.cut))
        feature, cut = (part.astype(np.min_scalar_type(part.max(initial=0))) for part in tests)
        return cls(
            forest.grid,
            len(forest.roots),
            np.packbits(splits),
            feature,
            cut,
            value,
            step,
            forest.center,
            forest.unit,
        )

    def unpacked(self) -> Forest:
        size = len(self.feature) + len(self.value)
        if size != self.trees + 2 * len(self.feature):
            raise ValueError("The trees' nodes are damaged. Fit the model again.")
        splits = np.unpackbits(self.splits, count=size).astype(bool)
        feature, cut = np.zeros(size, np.int32), np.full(size, LEAF, np.uint16)
        left, value = np.arange(size, dtype=np.int32), np.zeros(size, np.float32)
        feature[splits], cut[splits], value[~splits] = self.feature, self.cut, self.value * self.step
        left[splits] = np.arange(self.trees, size, 2)
        return Forest(
            self.grid,
            np.arange(self.trees, dtype=np.int32),
            feature,
            cut,
            left,
            value,
            self.center,
            self.unit,
        )
