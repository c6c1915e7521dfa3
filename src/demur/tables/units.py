"""Which rows count as one piece of evidence.

Equal rows are copies, which count once, or are equal by chance, and then each counts. Chance needs both
coarse features and a coarse target, and the table shows whether it has them. Replicates count once too.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from demur._utils import Array
from demur.solvers.rows import fingerprints, group_codes
from demur.tables.batch import Batch
from demur.tables.columns.schema import Schema

# Telling replicates from rows whose features are equal by chance.
#
# Replicates are measurements of one sample. They have the same features, and share whatever the features do
# not explain, so one would vouch for another. Coarse features are often equal with no such tie. The table
# shows which it has: chance fills a cell about as often as the frequencies of its values predict.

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
        and _differs_in_one_column(values)[replicates].mean() > 0.5
    ):
        return np.zeros(len(counts), dtype=bool)  # coarse columns that go together crowd into few cells
    return replicates


def _are_too_even(counts: Array) -> bool:
    """Whether too few cells have a single row. Chance leaves at least as many as the Poisson law does."""
    if (mean := counts.mean()) > 10 or mean < 1.2:
        return False
    rate = scipy.optimize.brentq(lambda rate: rate / -np.expm1(-rate) - mean, 1e-6, mean + 1)
    return bool(scipy.stats.binom.cdf((counts == 1).sum(), len(counts), 0.5 * rate / np.expm1(rate)) < _LEVEL)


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


def _differs_in_one_column(values: Array) -> Array:
    """Whether another cell differs from each in one column alone."""
    hashes = [fingerprints(np.c_[column, np.full(len(column), j)]) for j, column in enumerate(values.T)]
    whole, beside = np.sum(hashes, axis=0), np.zeros(len(values), dtype=bool)
    for column_hashes in hashes:
        codes = group_codes(whole - column_hashes)
        beside |= np.bincount(codes)[codes] > 1
    return beside


# Which rows count as one piece of evidence.

_FEWEST = 10  # distinct rows needed to tell how many times each was entered


@dataclass(frozen=True)
class Units:
    """Dense `codes`, shared by the rows of one unit.

    `equal` says how equal rows were read: "chance", "copies", "replicates", "unsure" (merged, to be safe) or
    "" for none.
    """

    codes: Array
    equal: str = ""
    grouped: bool = False

    @property
    def count(self) -> int:
        return int(self.codes.max(initial=-1)) + 1

    @property
    def sizes(self) -> Array:
        """For each row, the number of rows in its unit."""
        return np.bincount(self.codes)[self.codes]

    def counting(self, marked: Array) -> Array:
        """For each row, the number of `marked` rows in its unit."""
        return np.bincount(self.codes, marked).astype(np.int64)[self.codes]

    def __getitem__(self, index: Array) -> "Units":
        return Units(group_codes(self.codes[index]), self.equal, self.grouped)

    def representatives(self, seed: int) -> Array:
        """One random row of each unit."""
        shuffled = np.random.default_rng(seed).permutation(len(self.codes))
        return np.sort(shuffled[np.unique(self.codes[shuffled], return_index=True)[1]])

    def sharing(self, keys: Array) -> Array:
        """For each row, how many units have a row with its key."""
        _, codes = np.unique(keys, return_inverse=True)
        pairs = np.unique(codes * self.count + self.codes)
        return np.bincount(pairs // self.count)[codes]


def units_of(schema: Schema, batch: Batch, copies: bool | None) -> Units:
    """The units among labelled rows, by their cells and not by the features made of those."""
    columns = [np.zeros((len(batch), 1))]
    for index, values in schema.identity(batch.table).items():
        # The levels of a category have no spacing, which whole numbers in a row stand for.
        columns.append(
            group_codes(values[:, 0])[:, None] if schema.columns[index].kind == "category" else values
        )
    return find_units(np.hstack(columns), batch.y, batch.group, copies)


def find_units(X: Array, y: Array, groups: Array | None = None, copies: bool | None = None) -> Units:
    """Join a group's rows, copies and replicates. `copies` says whether equal rows are related, if known."""
    cell = fingerprints(X)
    kinds, n = group_codes(fingerprints(y, cell)), len(y)
    counts = np.bincount(kinds)
    if len(counts) == n or copies is False:
        codes, equal = np.arange(n), "chance" if len(counts) < n else ""
    elif copies:
        codes, equal = kinds, "copies"
    else:
        first = np.unique(kinds, return_index=True)[1]
        by_chance, entered, equal = _read_equal_rows(group_codes(cell[first]), y[first], counts)
        # Rows that are equal by chance, in a table of copies, make units of as many as each row has copies.
        # Where groups are named, those already hold the copies.
        place = np.empty(n, dtype=np.int64)
        place[np.argsort(kinds, kind="stable")] = np.arange(n) - np.repeat(np.cumsum(counts) - counts, counts)
        codes = group_codes(kinds * n + by_chance[kinds] * (place // (entered if groups is None else 1)))
    if copies is not False and (merged := _with_replicates(X, group_codes(cell), codes)).max() < codes.max():
        codes, equal = merged, "replicates"
    if groups is None:
        return Units(codes, equal)
    both = joined(codes, labels := group_codes(groups))
    return Units(both, equal if both.max() < labels.max() else "", grouped=True)


def joined(first: Array, second: Array) -> Array:
    """Codes for the rows that either of two partitions connects."""
    first, second, n = group_codes(first), group_codes(second), len(first)
    graph = scipy.sparse.coo_array((np.ones(n), (first, second + n)), shape=(2 * n, 2 * n))
    return group_codes(scipy.sparse.csgraph.connected_components(graph, directed=False)[1][first])


def _with_replicates(X: Array, cell: Array, codes: Array) -> Array:
    """The codes of the units, with those that are replicates joined."""
    counts = np.bincount(cell[np.unique(codes, return_index=True)[1]])
    if counts.max() == 1:
        return codes
    replicates = replicated(X[np.unique(cell, return_index=True)[1]], counts)
    return group_codes(np.where(replicates[cell], -1 - cell, codes))


def _read_equal_rows(cell: Array, y: Array, counts: Array) -> tuple[Array, int, str]:
    """Judge the distinct rows, given each one's features as a code, its target and its number of rows.

    Return which of them can repeat by chance, how many times a row was entered, and the verdict.
    """
    entered = int(np.gcd.reduce(counts))
    draws, target = counts // entered, group_codes(fingerprints(y))
    repeated, in_cell = draws > 1, np.bincount(cell, draws)

    # Features are coarse if rows that share them differ in the target about as often as any two rows do.
    mixed = np.bincount(cell) > 1
    commonest = np.bincount(target, draws).max() / draws.sum()
    expected = (1 - commonest ** (in_cell - 1)).sum()
    mixing = mixed.sum() / expected if expected else 0.0
    coarse_features = mixed[cell] | (mixing >= 0.5)

    # A target is coarse if it recurs with other features, or the next possible value comes with the same.
    coarse_target = (np.bincount(target)[target] > 1) | (y.ndim == 1 and _has_neighbour(cell, y))
    if repeated.any() and coarse_target[repeated].mean() >= 0.5:
        coarse_target[:] = True

    by_chance = coarse_features & coarse_target
    if (~by_chance).sum() >= _FEWEST:
        entered *= int(np.median(draws[~by_chance]))
    if not (repeated & ~by_chance).any():
        return (
            by_chance,
            entered,
            "chance" if entered == 1 else "copies" if len(counts) >= _FEWEST else "unsure",
        )
    return by_chance, entered, "copies" if mixing < 0.05 or entered > 1 else "unsure"


def _has_neighbour(cell: Array, y: Array) -> Array:
    """Whether a row with the same features has a target one step away, on the lattice of all the targets."""
    order, step = np.lexsort((y, cell)), np.diff(np.unique(y)).min(initial=np.inf)
    close = (np.diff(cell[order]) == 0) & (np.diff(y[order]) < 1.5 * step)
    beside = np.empty(len(y), dtype=bool)
    beside[order] = np.r_[close, False] | np.r_[False, close]
    return beside
