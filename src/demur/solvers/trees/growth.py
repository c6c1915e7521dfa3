"""Growing randomised trees.

A tree is four flat arrays. From node i a row goes to left[i] + (its code in feature[i] > cut[i]).
A leaf is its own left child, with a cut that no code exceeds, so a walk needs no branch.
"""

from typing import NamedTuple

import numpy as np

from demur._utils import Array
from demur._utils.compiled import compiled

LEAF = 65535
Tree = tuple[Array, Array, Array, Array]
_MULTIPLIER, _INCREMENT, _HIGH = np.uint64(6364136223846793005), np.uint64(1442695040888963407), np.uint64(11)


class Shape(NamedTuple):
    """How a tree is grown.

    It sees a share `row_share` of the rows. Each node tries `cuts` random cuts in each of `features` random
    columns that vary in it, and keeps the one that lowers the squared error most. A leaf holds
    rate·Σwy / (Σw + shrink), to the nearest `step`. The tree never falls along a column whose entry in
    `directions` is 1, and never rises where it is −1.
    """

    min_leaf: int
    max_depth: int
    features: int
    step: float
    cuts: int = 1
    shrink: float = 0.0
    rate: float = 1.0
    row_share: float = 1.0
    directions: Array | None = None


def grow(
    columns: Array, y: Array, w: Array, members: Array, fitted: Array, shape: Shape, count: int, seed: int
) -> list[Tree]:
    """Grow `count` trees in turn, each on what `fitted` (n,) leaves of y, and add each to that in every row.

    The trees learn from the rows `members` of the codes `columns` (d, n).
    """
    d, n = columns.shape
    size = 2 * min(max(len(members) // shape.min_leaf, 1), 1 << min(shape.max_depth, 40))
    nodes = [np.empty(size, kind) for kind in (np.int32, np.uint16, np.int32, np.float32)]
    rows = np.empty(n, np.uint32), np.empty(n, np.uint16), np.empty(n), np.empty(n), np.empty(n)
    inside = np.zeros(n, dtype=bool)
    inside[members] = True
    pending = np.empty((min(size, shape.max_depth + 2), 7), np.int64)
    order = np.flatnonzero(np.ptp(columns, axis=1)) if d > min(n, 500) else np.arange(d)  # many are constant
    state = np.array([seed], np.uint64)
    settings = (*map(int, shape[:3]), float(shape.step), int(shape.cuts), *map(float, shape[5:8]))
    signs = np.zeros(d) if shape.directions is None else np.array(shape.directions, float)
    work = state, order, pending, np.empty((len(pending), 2))
    trees: list[Tree] = []
    for _ in range(count):
        used = _grow(columns, y, w, inside, fitted, *settings, signs, *work, *rows, *nodes)
        feature, cut, left, value = (part[:used].copy() for part in nodes)
        trees.append((feature, cut, left, value))
    return trees


@compiled(inner=True, _nrt=False)
def _uniform(state: Array) -> float:
    state[0] = state[0] * _MULTIPLIER + _INCREMENT
    return np.int64(state[0] >> _HIGH) * 2.0**-53


@compiled(inner=True, _nrt=False)
def _clip(value: float, least: float, most: float) -> float:
    return least if value < least else most if value > most else value


@compiled(inner=True, _nrt=False)
def _partition(index: Array, start: int, stop: int, column: Array, cut: int) -> int:
    """Move the rows that go left to the front, and give the place of the first that does not."""
    middle = np.uint64(start)
    for i in range(np.uint64(start), np.uint64(stop)):
        row = index[i]
        index[i] = index[middle]
        index[middle] = row
        middle += np.uint64(column[row] <= cut)
    return np.int64(middle)  # type: ignore[return-value]


@compiled(fastmath={"reassoc"}, _nrt=False)
def _grow(
    columns: Array,
    y: Array,
    w: Array,
    inside: Array,
    fitted: Array,
    min_leaf: int,
    max_depth: int,
    features: int,
    step: float,
    cuts: int,
    shrink: float,
    rate: float,
    row_share: float,
    signs: Array,
    state: Array,
    order: Array,
    pending: Array,
    bounds: Array,
    index: Array,
    codes: Array,
    residual: Array,
    wy: Array,
    ws: Array,
    feature: Array,
    cut: Array,
    left: Array,
    value: Array,
) -> int:
    """One tree, and its number of nodes. Allocating in here would double the time to compile it."""
    # The rows that it learns from come first in `index`. The others only follow them down.
    d, n = len(order), len(y)
    learning, following = np.int64(0), n
    for i in range(n):
        drawn = inside[i] & (_uniform(state) < row_share)
        following -= not drawn
        index[learning if drawn else following] = i
        learning += drawn
        residual[i] = y[i] - fitted[i]
    pending[0, 0], pending[0, 1], pending[0, 2], pending[0, 3] = 0, 0, learning, learning
    pending[0, 4], pending[0, 5], pending[0, 6] = n, 0, 0
    bounds[0, 0], bounds[0, 1] = -np.inf, np.inf
    waiting, used = 1, 1
    while waiting:
        waiting -= 1
        # The first `spent` columns of `order` are known to be constant in a node, and so in all below it.
        task = pending[waiting]
        node, start, stop, first, last = task[0], task[1], task[2], task[3], task[4]
        depth, spent = task[5], task[6]
        count, offset, total, weight = np.uint64(stop - start), np.uint64(start), 0.0, 1e-300
        for k in range(count):
            ws[k], wy[k] = w[index[offset + k]], residual[index[offset + k]]
        for k in range(count):
            total += ws[k] * wy[k]
            weight += ws[k]
        best, chosen, at, divide = 0.0, -1, np.uint16(0), 0.0
        least, most = bounds[waiting, 0], bounds[waiting, 1]
        if stop - start >= 2 * min_leaf and depth < max_depth:
            squares, mean = 0.0, total / weight
            for k in range(count):
                apart = wy[k] - mean
                wy[k] = ws[k] * apart
                squares += wy[k] * apart
            tried, place = 0, spent
            while place < d and (tried < features or chosen < 0) and squares > 1e-18 * weight:
                pick = place + int(_uniform(state) * (d - place))
                order[place], order[pick] = order[pick], order[place]
                column, low, high = columns[order[place]], np.uint16(LEAF), np.uint16(0)
                for k in range(count):
                    codes[k] = column[index[offset + k]]
                for k in range(count):
                    low = codes[k] if codes[k] < low else low
                    high = codes[k] if codes[k] > high else high
                if low == high:
                    order[place], order[spent] = order[spent], order[place]
                    spent += 1
                else:
                    tried += 1
                    for _ in range(cuts):
                        trial = np.uint16(low + int(_uniform(state) * (high - low)))
                        rows, mass, share = 0, 0.0, 0.0
                        for k in range(count):
                            below = codes[k] <= trial
                            rows += below
                            mass += wy[k] * below
                            share += ws[k] * below
                        allowed = weight - share > 1e-12 * weight and signs[order[place]] * mass <= 0
                        if allowed and min_leaf <= rows <= stop - start - min_leaf:
                            gain = mass * mass * weight / (share * (weight - share))
                            # The margin gives a tie to the first comer, whatever the rounding.
                            if chosen < 0 or gain > best + 1e-9 * squares:
                                best, chosen, at = gain, order[place], trial
                                divide = mean + (mass / share - mass / (weight - share)) / 2
                place += 1
        if chosen < 0:
            feature[node], cut[node], left[node] = 0, LEAF, node
            value[node] = np.rint(rate * _clip(total / (weight + shrink), least, most) / step) * step
            for k in range(count):
                fitted[index[offset + k]] += value[node]
            for k in range(np.uint64(first), np.uint64(last)):
                fitted[index[k]] += value[node]
            continue
        feature[node], cut[node], left[node], value[node] = chosen, at, used, 0.0
        middle = _partition(index, start, stop, columns[chosen], at)
        between = _partition(index, first, last, columns[chosen], at)
        for side in range(2):
            task = pending[waiting + 1 - side]
            task[0], task[5], task[6] = used + side, depth + 1, spent
            task[1], task[2] = (middle, stop) if side else (start, middle)
            task[3], task[4] = (between, last) if side else (first, between)
            # Along a constrained column, all that lies on one side of a split stays below all on the other.
            above, divide = signs[chosen] * (2 * side - 1), _clip(divide, least, most)
            bounds[waiting + 1 - side, 0] = divide if above > 0 else least
            bounds[waiting + 1 - side, 1] = divide if above < 0 else most
        waiting, used = waiting + 2, used + 2
    return used
