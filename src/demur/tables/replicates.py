"""Telling replicates from rows whose features are equal by chance.

Replicates are measurements of one sample. They have the same features, and share whatever the features do not
explain, so one would vouch for another. Coarse features are often equal with no such tie. The table shows
which it has: chance fills a cell about as often as the frequencies of its values predict.
"""

import numpy as np
from scipy import optimize, stats

from demur._utils import Array
from demur.solvers.rows import fingerprints, group_codes

_FEW_VALUES = 20  # a column with no more is coarse, however they are spaced
_COARSE = 0.5  # the least occupancy of a coarse column
_TOO_FULL = 10.0  # a cell with this many times the rows that chance would give it
_LEVEL = 1e-3


def replicated(values: Array, counts: Array) -> Array:
    """Which cells hold replicates. A cell is a distinct row of `values` (cells, d), and has `counts` rows."""
    repeated = counts > 1
    if not repeated.any() or _are_too_even(counts):
        return repeated
    columns = [np.unique(column, return_inverse=True) for column in values.T]
    expected = counts.sum() * _chance_of_cell(columns, counts)
    unlikely = _TOO_FULL * expected < counts
    # In a large table a few unlikely cells are met twice all the same.
    if (counts[unlikely] - 1).sum() <= 2 + 1.5 * expected[unlikely] @ counts[unlikely]:
        return np.zeros(len(counts), dtype=bool)
    replicates = repeated & unlikely
    if (
        max(len(distinct) for distinct, _ in columns) <= _FEW_VALUES
        and _has_neighbour(values)[replicates].mean() > 0.5
    ):
        return np.zeros(len(counts), dtype=bool)  # coarse columns that go together crowd into few cells
    return replicates


def _are_too_even(counts: Array) -> bool:
    """Whether too few cells have a single row. Chance leaves at least as many as the Poisson law does."""
    if (mean := counts.mean()) > 10 or mean < 1.2:
        return False
    rate = optimize.brentq(lambda rate: rate / -np.expm1(-rate) - mean, 1e-6, mean + 1)
    return bool(stats.binom.cdf((counts == 1).sum(), len(counts), 0.5 * rate / np.expm1(rate)) < _LEVEL)


def _chance_of_cell(columns: list[tuple[Array, Array]], counts: Array) -> Array:
    """The chance that a row falls in each cell, if its columns were independent.

    The coarse columns go first, and one that those before it determine adds nothing. A value that no other
    cell has is one of many that its column could have held.
    """
    chance, known = np.ones(len(counts)), np.zeros(len(counts), dtype=np.int64)
    for distinct, codes in sorted(
        columns, key=lambda column: (_occupancy(column[0]) < _COARSE, -len(column[0]))
    ):
        finer = group_codes(known * len(distinct) + codes)
        if finer.max() > known.max():
            chance, known = chance * np.bincount(codes, counts)[codes] / counts.sum(), finer
        chance = chance * np.where(np.bincount(codes)[codes] == 1, occupancy := _occupancy(distinct), 1.0)
        if known.max() + 1 == len(counts) and occupancy >= _COARSE:
            break
    return chance


def _occupancy(distinct: Array) -> float:
    """The share of the values that a column could hold, at its resolution, which it does hold."""
    if len(distinct) <= _FEW_VALUES:
        return 1.0
    gaps = np.diff(distinct / 2)
    return float(gaps.min() / np.median(gaps))


def _has_neighbour(values: Array) -> Array:
    """Whether another cell differs from each in one column alone."""
    hashes = [fingerprints(np.c_[column, np.full(len(column), j)]) for j, column in enumerate(values.T)]
    whole, beside = np.sum(hashes, axis=0), np.zeros(len(values), dtype=bool)
    for column_hashes in hashes:
        codes = group_codes(whole - column_hashes)
        beside |= np.bincount(codes)[codes] > 1
    return beside
