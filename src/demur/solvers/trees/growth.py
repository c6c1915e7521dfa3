"""The compiled loops that grow one randomised tree and walk many.

A tree is four flat arrays. From node i a row goes to left[i] + (its code in feature[i] > cut[i]).
A leaf is its own left child, with a cut that no code exceeds, so a walk needs no branch.
"""

import numpy as np

from demur._utils import Array
from demur._utils.compiled import compiled

LEAF = 65535
_SHALLOW = 8  # levels in which asking whether a walk has ended would cost more than it saves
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


@compiled(inline="always")
def _step(words: Array, codes: Array, row: np.uint64, node: np.uint64) -> np.uint64:
    word = words[node]
    return np.uint64((word >> _LEFT) + np.uint64(codes[row + (word >> _FEATURE & _FEATURES)] > word & _CUTS))


@compiled()
def walk(codes: Array, roots: Array, depths: Array, words: Array, value: Array) -> Array:
    """Σ leaf and Σ leaf² over the trees, (2, n), for the rows of `codes` (n, d).

    Four trees are walked side by side, so that their memory loads overlap.
    """
    sums, flat, width, last = (
        np.zeros((2, len(codes))),
        codes.ravel(),
        np.uint64(codes.shape[1]),
        len(roots) - 1,
    )
    for tree in range(0, len(roots), 4):
        second, third, fourth = min(tree + 1, last), min(tree + 2, last), min(tree + 3, last)
        depth = max(depths[tree], depths[second], depths[third], depths[fourth])
        for i in range(np.uint64(len(codes))):
            a, b = np.uint64(roots[tree]), np.uint64(roots[second])
            c, d, row = np.uint64(roots[third]), np.uint64(roots[fourth]), i * width
            for level in range(depth):
                before = a + b + c + d
                a, b = _step(words, flat, row, a), _step(words, flat, row, b)
                c, d = _step(words, flat, row, c), _step(words, flat, row, d)
                if level > _SHALLOW and a + b + c + d == before:
                    break
            p, q = np.float64(value[a]), np.float64(value[b]) * (second > tree)
            r, s = np.float64(value[c]) * (third > second), np.float64(value[d]) * (fourth > third)
            sums[0, i] += (p + q) + (r + s)
            sums[1, i] += (p * p + q * q) + (r * r + s * s)
    return sums


@compiled()
def one_tree(codes: Array, feature: Array, cut: Array, left: Array, value: Array) -> Array:
    """A single tree's leaf for each row."""
    found = np.empty(len(codes))
    for i in range(len(codes)):
        node = np.uint64(0)
        while cut[node] != LEAF:
            node = np.uint64(left[node] + (codes[i, np.uint64(feature[node])] > cut[node]))
        found[i] = value[node]
    return found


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
