"""The compiled loops that grow one randomised tree and walk many.

A tree is four flat arrays. From node i a row goes to left[i] + (its code in feature[i] > cut[i]).
A leaf is its own left child, with a cut that no code exceeds, so a walk needs no branch.
"""

import numpy as np

from demur._base import Array
from demur._base.compiled import compiled

LEAF = 65535
_LANES = 32  # rows walked side by side, so that their memory loads overlap
_BLOCK = 512  # rows that go through every tree before the next ones start
# A node as one word, for walking: its cut in the low 16 bits, then 22 of feature, then its left child.
_FEATURE, _LEFT = np.uint64(16), np.uint64(38)
_CUTS, _FEATURES = np.uint64(2**16 - 1), np.uint64(2**22 - 1)


@compiled(fastmath={"reassoc"})
def _mass_below(codes: Array, wy: Array, w: Array, count: int, cut: np.uint16) -> tuple[int, float, float]:
    rows, total, weight = 0, 0.0, 0.0
    for i in range(count):
        below = codes[i] <= cut
        rows += below
        total += wy[i] * below
        weight += w[i] * below
    return rows, total, weight


@compiled()
def grow(
    columns: Array,
    y: Array,
    w: Array,
    members: Array,
    min_leaf: int,
    max_depth: int,
    features: int,
    cuts: int,
    shrink: float,
    rate: float,
    step: float,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array, Array]:
    """Fit the rows `members` of the codes `columns` (d, n); return feature, cut, left and value.

    Each node tries `cuts` random cuts in each of `features` random columns that vary in it, and keeps
    the one that lowers the squared error most. A leaf holds rate·Σwy / (Σw + shrink), to the nearest `step`.
    """
    d, n = len(columns), len(members)
    size = 2 * min(max(n // min_leaf, 1), 1 << min(max_depth, 40))
    feature, cut = np.zeros(size, np.int32), np.full(size, LEAF, np.uint16)
    left, value = np.arange(size).astype(np.int32), np.zeros(size, np.float32)
    order, index = np.arange(d), members.astype(np.uint32)
    codes, wy, ws = np.empty(n, np.uint16), np.empty(n), np.empty(n)
    # The first `spent` columns of `order` are known to be constant in a node, and so in all below it.
    pending, used = [(0, 0, n, 0, 0)], 1
    while pending:
        node, start, stop, depth, spent = pending.pop()
        here, count = index[start:stop], stop - start
        total, weight = 0.0, 0.0
        for i in range(count):
            ws[i] = w[here[i]]
            total += ws[i] * y[here[i]]
            weight += ws[i]
        if weight == 0:
            continue
        best, chosen, at = 0.0, -1, np.uint16(0)
        if count >= 2 * min_leaf and depth < max_depth:
            squares = 0.0
            for i in range(count):
                apart = y[here[i]] - total / weight
                wy[i] = ws[i] * apart
                squares += wy[i] * apart
            tried, place = 0, spent
            while place < d and (tried < features or chosen < 0) and squares > 1e-18 * weight:
                pick = place + int(rng.random() * (d - place))
                order[place], order[pick] = order[pick], order[place]
                column, low, high = columns[order[place]], np.uint16(LEAF), np.uint16(0)
                for i in range(count):
                    codes[i] = column[here[i]]
                for i in range(count):
                    low, high = min(low, codes[i]), max(high, codes[i])
                if low == high:
                    order[place], order[spent] = order[spent], order[place]
                    spent += 1
                else:
                    tried += 1
                    for _ in range(cuts):
                        trial = np.uint16(low + int(rng.random() * (high - low)))
                        rows, mass, share = _mass_below(codes, wy, ws, count, trial)
                        if min(rows, count - rows) < min_leaf or weight - share <= 1e-12 * weight:
                            continue
                        gain = mass * mass * weight / (share * (weight - share))
                        # The margin gives a tie to the first comer, whatever the rounding.
                        if chosen < 0 or gain > best + 1e-9 * squares:
                            best, chosen, at = gain, order[place], trial
                place += 1
        if chosen < 0:
            value[node] = np.round(rate * total / (weight + shrink) / step) * step
            continue
        column, middle = columns[chosen], 0
        for i in range(count):
            row = here[i]
            here[i] = here[middle]
            here[middle] = row
            middle += column[row] <= at
        feature[node], cut[node], left[node] = chosen, at, used
        pending.append((used + 1, start + middle, stop, depth + 1, spent))
        pending.append((used, start, start + middle, depth + 1, spent))
        used += 2
    return feature[:used].copy(), cut[:used].copy(), left[:used].copy(), value[:used].copy()


@compiled()
def words_of(roots: Array, feature: Array, cut: Array, left: Array) -> tuple[Array, Array]:
    """The nodes as `walk` takes them, and each tree's depth."""
    words, height = np.empty(len(cut), np.uint64), np.zeros(len(cut), np.int32)
    for node in range(len(cut) - 1, -1, -1):
        words[node] = (
            np.uint64(cut[node]) | np.uint64(feature[node]) << _FEATURE | np.uint64(left[node]) << _LEFT
        )
        if cut[node] != LEAF:
            height[node] = 1 + max(height[left[node]], height[left[node] + 1])
    return words, height[roots]


@compiled()
def walk(codes: Array, roots: Array, depths: Array, words: Array, value: Array) -> Array:
    """Σ leaf and Σ leaf² over the trees, (2, n), for the rows of `codes` (n, d)."""
    sums, flat, width = np.zeros((2, len(codes))), codes.ravel(), np.uint64(codes.shape[1])
    at = np.empty(_LANES, np.uint64)
    for block in range(0, len(codes), _BLOCK):
        for tree in range(len(roots)):
            for start in range(block, min(block + _BLOCK, len(codes)), _LANES):
                lanes, level, busy = np.uint64(min(_LANES, len(codes) - start)), 0, True
                at[:] = roots[tree]
                while busy and level < depths[tree]:
                    row, lowest = np.uint64(start) * width, _CUTS
                    for lane in range(lanes):
                        word = words[at[lane]]
                        at[lane] = (word >> _LEFT) + np.uint64(
                            flat[row + (word >> _FEATURE & _FEATURES)] > word & _CUTS
                        )
                        lowest &= word
                        row += width
                    level, busy = level + 1, lowest != _CUTS
                for lane in range(lanes):
                    leaf = np.float64(value[at[lane]])
                    sums[0, start + lane] += leaf
                    sums[1, start + lane] += leaf * leaf
    return sums


@compiled()
def one_tree(codes: Array, feature: Array, cut: Array, left: Array, value: Array) -> Array:
    """A single tree's leaf values and their squares, (2, n)."""
    root = np.zeros(1, np.int32)
    words, depths = words_of(root, feature, cut, left)
    return walk(codes, root, depths, words, value)


@compiled()
def encode(X: Array, edges: Array, ends: Array) -> Array:
    """How many of its column's edges lie below each value, (n, d)."""
    codes = np.zeros(X.shape, np.uint16)
    for j in range(X.shape[1]):
        own = edges[ends[j] : ends[j + 1]]
        for i in range(len(X) * (len(own) > 0)):
            low, span = 0, len(own)
            while span > 1:  # a search with no branch to mispredict
                low += (span // 2) * (own[np.uint64(low + span // 2 - 1)] < X[i, j])
                span -= span // 2
            codes[i, j] = low + (own[np.uint64(low)] < X[i, j])
    return codes
