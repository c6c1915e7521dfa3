"""Which rows count as one piece of evidence, and which of them are set aside to calibrate."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from demur._base import Array
from demur.data.rows import group_codes, row_keys


def one_each(name: str, values: Any, rows: int) -> Array:
    values = np.asarray(values)
    if values.shape != (rows,):
        raise ValueError(f"{name} must have one value for each of the {rows} rows, not shape {values.shape}.")
    return values


def units(matrix: Array, y: Array, groups: Any) -> Array:
    """Dense codes that join the rows of a group, and rows that are copies of each other."""
    copies = group_codes(row_keys(np.column_stack([matrix, y])))
    if groups is None:
        return copies
    labels = group_codes(one_each("groups", groups, len(y)).astype(str)) + len(y)
    links = sparse.coo_array((np.ones(len(y)), (copies, labels)), shape=(2 * len(y), 2 * len(y)))
    return group_codes(connected_components(links, directed=False)[1][copies])


def training_units(matrix: Array, y: Array, groups: Any) -> Array:
    """`units`, of rows that are enough to learn from."""
    codes = units(matrix, y, groups)
    if (count := int(codes.max()) + 1) < 5:
        raise ValueError(f"There is {count} sample(s), counting groups and copies once. Give at least 5.")
    if np.ptp(y) == 0:
        raise ValueError(f"y is {y[0] + 0.0:g} in every row, so there is nothing to learn. Check the target.")
    return codes


def representatives(codes: Array, seed: int) -> Array:
    """One random row of each unit."""
    shuffled = np.random.default_rng(seed).permutation(len(codes))
    return np.sort(shuffled[np.unique(codes[shuffled], return_index=True)[1]])


def set_aside(codes: Array, order: Any, seed: int) -> Array:
    """Mark the calibration rows: whole units, at random, or the latest by `order`.

    They are 30% of the units, but no more than 1,000 or, past that, 8% and 20,000.
    """
    count = int(codes.max()) + 1
    size = max(1, round(min(0.3 * count, max(1000, 0.08 * count), 20_000)))
    if order is None:
        return np.random.default_rng(seed).permutation(count)[codes] < size
    order = one_each("order", order, len(codes))
    if (
        order.dtype.kind in "US"
        or (order != order).any()
        or any(isinstance(v, str | None) for v in order[:9])
    ):
        raise ValueError("order must hold numbers or dates, with no gaps. Parse text into dates first.")
    latest = np.zeros(count, dtype=int)
    np.maximum.at(latest, codes, np.argsort(np.argsort(order, kind="stable")))
    return np.argsort(np.argsort(latest))[codes] >= count - size


def fingerprints(matrix: Array, y: Array) -> Array:
    """A 64-bit hash of each labelled row, by which it is known again."""
    hashes = np.zeros(len(y), dtype=np.uint64)
    for column in (*matrix.T, y):
        hashes = (hashes ^ (column + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    return hashes
