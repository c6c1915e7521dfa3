"""A column whose cells are vectors of one length, such as embeddings: as lists, or as text like "[1, 2]"."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from demur._utils import Array
from demur.tables.columns.cells import SEQUENCES, Cells, Sequences, as_text, is_missing

# (1,234) is a negative amount, so round brackets need a space after the comma.
_BRACKETED = re.compile(r"\s*(?:\[(.*)\]|\{(.*)\}|\((.*, .*)\))\s*", re.S)
_NOT_NUMBERS = np.full(1, np.inf)


def _vector(cell: object) -> Array | None:
    """None for a gap."""
    if not isinstance(cell, SEQUENCES):
        if is_missing(text := as_text(cell)):
            return None
        if not (match := _BRACKETED.fullmatch(text)):
            return _NOT_NUMBERS
        cell = re.sub(r"np\.\w+\((.*?)\)", r"\1", "".join(match.groups(""))).replace(",", " ").split()
    elif len(cell) and isinstance(cell[0], str):
        return _NOT_NUMBERS
    try:
        vector = np.asarray(cell, dtype=float)
    except (ValueError, TypeError, OverflowError):
        return _NOT_NUMBERS
    return vector.ravel() if vector.ndim == 1 or vector.shape[:-1] == (1,) else _NOT_NUMBERS


def _each(cells: Cells, rows: range) -> Iterator[Array | None]:
    return (_vector(cells.objects[row] if isinstance(cells, Sequences) else cells[row]) for row in rows)


def common_length(cells: Cells) -> int:
    """The length of nearly all the cells, if they are vectors of numbers. Else 0."""
    if cells.numbers is not None:
        return 0
    vectors = [
        vector for vector in _each(cells, range(0, len(cells), len(cells) // 300 + 1)) if vector is not None
    ]
    lengths = Counter(len(vector) for vector in vectors if not np.isinf(vector).any())
    return next((length for length, count in lengths.items() if count >= 0.95 * len(vectors)), 0)


def stacked_vectors(cells: Cells, length: int) -> Array:
    """A row for each cell: NaN for a gap, and infinite if it is not `length` finite numbers."""
    matrix = np.full((len(cells), length), np.nan)
    for row, vector in enumerate(_each(cells, range(len(cells)))):
        if vector is not None:
            whole = len(vector) == length and (np.isfinite(vector).all() or np.isnan(vector).all())
            matrix[row] = vector if whole else np.inf
    return matrix
