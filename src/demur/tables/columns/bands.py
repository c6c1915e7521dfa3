"""Cutting many different numbers into a few bands."""

from itertools import pairwise

import numpy as np

from demur._utils import Array
from demur.tables.given import as_labels

MOST_VALUES = 12  # with no more different values than this, each stands alone
_BANDS = 5


def band_edges(numbers: Array) -> Array:
    """The least value of each band but the first. They are round, and the bands are about equally full."""
    known = numbers[np.isfinite(numbers)]
    edges = np.unique(np.quantile(known, np.arange(1, _BANDS) / _BANDS, method="higher"))
    edges = edges[edges > known.min()]
    gap = np.diff(np.r_[known.min(), edges]).min(initial=np.inf)
    return np.round(edges, 1 - int(np.floor(np.log10(gap)))) if len(edges) else edges


def band_names(edges: Array) -> list[str]:
    shown = [f"{edge:,.12g}" for edge in edges]
    if not shown:
        return ["any"]
    return [
        f"under {shown[0]}",
        *(f"{low} to {high}" for low, high in pairwise(shown)),
        f"{shown[-1]} or more",
    ]


def banded(values: Array) -> Array:
    """Each value as text, or the name of its band if they are many different numbers."""
    if values.dtype.kind not in "iuf" or len(np.unique(values[np.isfinite(values)])) <= MOST_VALUES:
        return as_labels(values)
    edges = band_edges(values)
    return np.where(
        np.isfinite(values), np.array(band_names(edges))[np.searchsorted(edges, values, "right")], ""
    )
