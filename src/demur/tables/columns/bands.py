"""Cutting many different numbers into a few bands."""

import re
from itertools import pairwise

import numpy as np

from demur._utils import Array

MOST_VALUES = 12  # with no more different values than this, each stands alone
_BANDS = 5
_MOST_CODES = 30  # more whole numbers than this are amounts, unless each has rows enough to stand alone
_ROWS_EACH = 100
_CODE_NAME = re.compile(
    r"(?:^|[\W_])(?:id|code|no|site|zone|zip|district|region|store|plant|ward|lab)$", re.I
)


def are_amounts(name: str, numbers: Array) -> bool:
    """Whether the numbers are to be cut into bands.

    Codes are not: neighbouring ones need have nothing alike.
    """
    known = numbers[np.isfinite(numbers)]
    if (count := len(np.unique(known))) <= MOST_VALUES or (known % 1).any():
        return count > MOST_VALUES
    named_as_code = _CODE_NAME.search(name) and 3 * count <= len(known)
    return not (named_as_code or len(known) >= count * (5 if count <= _MOST_CODES else _ROWS_EACH))


def band_edges(numbers: Array) -> Array:
    """The least value of each band but the first. They are round, and the bands are about equally full."""
    known = numbers[np.isfinite(numbers)].astype(float)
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
