"""Conformal selection (Jin and Candès 2023): picks from a pool, with a bound on the share that are false."""

import numpy as np

from demur._utils import Array
from demur.promises.nested_tests import Reading


def p_values(reading: Reading, hits: Array, scores: Array) -> Array:
    """(1 + the calibration rows that are not hits and score as well) / (n + 1). A lower score is better."""
    order = np.argsort(reading.scores, kind="stable")
    weights, total = reading.weights[order], reading.weights.sum()
    false = np.r_[0.0, np.cumsum(weights * ~hits[order])]
    new_weight = weights @ weights / total if total else 1.0
    chances = (new_weight + false[np.searchsorted(reading.scores[order], scores, "right")]) / (
        new_weight + total
    )
    return np.where(np.isfinite(scores), chances, 1.0)


def benjamini_hochberg(p: Array, level: float) -> Array:
    """Mark the picks among which the expected share of false ones is at most `level`."""
    ordered = np.sort(p)
    passing = ordered[ordered <= level * np.arange(1, len(p) + 1) / max(len(p), 1)]
    return p <= passing.max(initial=-1.0)
