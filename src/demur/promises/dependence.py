"""Whether a sequence of values could be in random order."""

import numpy as np
from scipy import stats

from demur._utils import Array

FEWEST = 30


def serial_correlation(values: Array) -> float:
    """The rank correlation of each value with the next."""
    ranks = _centred_ranks(values)
    return float(ranks[1:] @ ranks[:-1] / (ranks @ ranks or 1))


def chance_if_shuffled(values: Array) -> float:
    """A p-value against random order, from neighbours that are alike or from stretches that differ.

    The first finds runs and quick drift. The second, Kruskal and Wallis's test, finds a slow drift that is
    small beside the noise.
    """
    if (count := len(values)) < FEWEST or not (ranks := _centred_ranks(values)).any():
        return 1.0
    neighbours = stats.norm.sf((serial_correlation(values) + 1 / count) * np.sqrt(count))
    parts = np.array_split(ranks, int(np.clip(count // 20, 2, 10)))
    between = sum(part.sum() ** 2 / len(part) for part in parts) * (count - 1) / (ranks @ ranks)
    return float(2 * min(neighbours, stats.chi2.sf(between, len(parts) - 1), 0.5))


def is_sorted(values: Array) -> bool:
    """Whether nearly every change is in one direction, as in a table sorted whole or in a few parts."""
    rises, falls = (values[1:] > values[:-1]).sum(), (values[1:] < values[:-1]).sum()
    return bool(rises + falls > 0 and min(rises, falls) <= 0.1 * (rises + falls))


def _centred_ranks(values: Array) -> Array:
    return np.asarray(stats.rankdata(values) - (len(values) + 1) / 2)
