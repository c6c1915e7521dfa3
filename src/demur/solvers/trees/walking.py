"""Sending rows down trees: compiled, and in plain NumPy for a few rows. Both give the same."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur._utils import Array
from demur._utils.compiled import compiled, is_small
from demur.solvers.trees.growth import LEAF

_SHALLOW = 8  # levels in which asking whether a walk has ended would cost more than it saves
# A node as one word: its cut in the low 16 bits, then 22 of feature, then its left child.
_FEATURE, _LEFT = np.uint64(16), np.uint64(38)
_CUTS, _FEATURES = np.uint64(2**16 - 1), np.uint64(2**22 - 1)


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
        sums, leaves = np.zeros((2, len(codes))), np.empty((kept, len(self.roots)), np.int32)
        _walk(codes.ravel(), np.uint64(codes.shape[1]), *self._arrays, sums, leaves)
        return sums, leaves

    @cached_property
    def _arrays(self) -> tuple[Array, ...]:
        """The roots, each tree's depth, the nodes as words, and their values."""
        depths, nodes, trees = np.zeros(len(self.roots), np.int64), self.roots, np.arange(len(self.roots))
        while (splits := self.cut[nodes] != LEAF).any():
            left, trees = self.left[nodes[splits]], trees[splits]
            depths[trees] += 1
            nodes, trees = np.r_[left, left + 1], np.r_[trees, trees]
            if len(nodes) > len(self.left):
                raise ValueError("The trees' nodes are damaged. Fit the model again.")
        cut, feature, left = (part.astype(np.uint64) for part in (self.cut, self.feature, self.left))
        return (
            self.roots.astype(np.uint64),
            depths,
            cut | feature << _FEATURE | left << _LEFT,
            self.value.copy(),
        )


@compiled(inner=True, _nrt=False)
def _step(words: Array, codes: Array, row: np.uint64, node: np.uint64) -> np.uint64:
    word = words[node]
    return np.uint64((word >> _LEFT) + np.uint64(codes[row + (word >> _FEATURE & _FEATURES)] > word & _CUTS))


@compiled(_nrt=False)
def _walk(
    codes: Array,
    width: np.uint64,
    roots: Array,
    depths: Array,
    words: Array,
    value: Array,
    sums: Array,
    leaves: Array,
) -> None:
    """Four trees are walked side by side, so that their memory loads overlap."""
    last = len(roots) - 1
    for tree in range(0, len(roots), 4):
        second = tree + (tree < last)
        third = second + (second < last)
        fourth = third + (third < last)
        depth = 0
        for other in range(tree, fourth + 1):
            depth = depths[other] if depths[other] > depth else depth
        for i in range(np.uint64(sums.shape[1])):
            a, b, c, d, row = roots[tree], roots[second], roots[third], roots[fourth], i * width
            for level in range(depth):
                before = a + b + c + d
                a, b = _step(words, codes, row, a), _step(words, codes, row, b)
                c, d = _step(words, codes, row, c), _step(words, codes, row, d)
                if level > _SHALLOW and a + b + c + d == before:
                    break
            p, q = np.float64(value[a]), np.float64(value[b]) * (second > tree)
            r, s = np.float64(value[c]) * (third > second), np.float64(value[d]) * (fourth > third)
            sums[0, i] += (p + q) + (r + s)
            sums[1, i] += (p * p + q * q) + (r * r + s * s)
            if len(leaves):
                leaves[i, tree], leaves[i, second], leaves[i, third], leaves[i, fourth] = a, b, c, d


def encode(X: Array, edges: Array, ends: Array) -> Array:
    """How many of its column's edges lie below each value, (n, d)."""
    codes = np.zeros(X.shape, np.uint16)
    if is_small(20 * X.size):
        for j, column in enumerate(X.T):
            codes[:, j] = np.searchsorted(
                edges[ends[j] : ends[j + 1]], np.where(np.isnan(column), -np.inf, column)
            )
    else:
        _encode(*(np.require(part, None, ["C", "W"]) for part in (X, edges, ends)), codes)
    return codes


@compiled(_nrt=False)
def _encode(X: Array, edges: Array, ends: Array, codes: Array) -> None:
    for j in range(X.shape[1]):
        for i in range(len(X) * (ends[j + 1] > ends[j])):
            low, span = ends[j], ends[j + 1] - ends[j]
            while span > 1:  # a search with no branch to mispredict
                low += (span >> 1) * (edges[np.uint64(low + (span >> 1) - 1)] < X[i, j])
                span -= span >> 1
            codes[i, j] = low - ends[j] + (edges[np.uint64(low)] < X[i, j])
