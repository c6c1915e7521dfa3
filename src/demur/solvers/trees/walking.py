"""Sending rows down trees: compiled, and in plain NumPy for a few rows. Both give the same."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur._utils import Array
from demur._utils.compiled import compiled, is_small, writable
from demur.solvers.trees.growth import LEAF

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
