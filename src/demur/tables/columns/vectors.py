"""Columns with many numbers in each cell: vectors of one length, and rows of a sparse matrix."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy

from demur._utils import Array
from demur.solvers.rows import sketch
from demur.tables.columns.cells import SEQUENCES, Cells, Sequences, as_text, is_missing
from demur.tables.columns.column import GAP, Column
from demur.tables.columns.scalars import RangedColumn
from demur.tables.encoded import BadCells, Reason

# A column whose cells are vectors of one length, such as embeddings: as lists, or as text like "[1, 2]".

# (1,234) is a negative amount, so round brackets need a space after the comma.
_BRACKETED = re.compile(r"\s*(?:\[(.*)\]|\{(.*)\}|\((.*, .*)\))\s*", re.S)
_NOT_NUMBERS = np.full(1, np.inf)


@dataclass(frozen=True, kw_only=True)
class VectorColumn(RangedColumn):
    """Its `width` numbers share one range. Whether a vector as a whole is familiar is left to the gate."""

    width: int

    kind = "vector"

    @classmethod
    def learn(cls, cells: Cells, width: int) -> "VectorColumn":
        matrix = stacked_vectors(cells, width)
        column = cls(cells.name, f"{width:,} numbers", gaps=bool(np.isnan(matrix).any()), width=width)
        if not (known := matrix[np.isfinite(matrix[:, 0])]).size:
            return column
        return replace(
            column, low=float(known.min()), high=float(known.max()), fill=float(np.median(known[:1000]))
        )

    def remeasured(self, cells: Cells) -> Column:
        return self.learn(cells, self.width)

    def own_features(self) -> list[str]:
        return [f"{self.name}[{i}]" for i in range(self.width)] + [f"{self.name} (empty)"] * self.gaps

    def encode(self, cells: Cells, out: Array) -> list[BadCells]:
        matrix = stacked_vectors(cells, self.width)
        finite, (low, high) = np.isfinite(matrix[:, 0]), self.limits
        out[: self.width] = np.where(finite, matrix.T, self.fill)
        if self.gaps:
            out[-1] = ~finite
        worst = np.where(matrix.min(axis=1) < low, matrix.min(axis=1), matrix.max(axis=1))
        novel, keys = (
            self._novel(finite & ((worst < low) | (worst > high)), np.isnan(worst)),
            np.arange(len(cells)),
        )
        return self._bad(
            np.isinf(worst), novel, keys, lambda row: self._complaint(cells[row], worst[row], "holds")
        )

    def identity(self, cells: Cells) -> Array:
        return np.nan_to_num(stacked_vectors(cells, self.width), nan=GAP)

    def _fault(self, text: str) -> str:
        return f"not {self.width} finite numbers"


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


# A sparse matrix as one column of a table: itself, or as text such as "3:0.5 17:1".

_PAIRS = re.compile(r"(?:\s*\d{1,9}:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?!\S))*\s*")
_DENSE_CELLS, _MOST_DENSE, _FEWEST_DENSE = 2**23, 2048, 16
COLUMN = "sparse features"
WANTED = "\0sparse"  # expected of a file, it asks for a wide one to stay sparse


@dataclass(frozen=True, kw_only=True)
class SparseColumn(Column):
    """A whole matrix of `width` columns, of which those `kept` are features by themselves."""

    kept: tuple[int, ...]
    width: int

    kind = "sparse"

    @classmethod
    def learn(cls, cells: Cells) -> "SparseColumn":
        kept, more = _commonest(matrix := matrix_of(cells)[0])
        note = f"{len(kept):,} columns by themselves" + ", and all through a linear model" * more
        return cls(cells.name, note, learned=more, kept=kept, width=matrix.shape[1])

    def remeasured(self, cells: Cells) -> Column:
        return replace(self.learn(cells), width=self.width)

    def own_features(self) -> list[str]:
        return [f"{self.name} ({place})" for place in self.kept]

    def encode(self, cells: Cells, out: Array) -> list[BadCells]:
        matrix, bad = matrix_of(cells)
        out[: len(self.kept)] = among(np.array(self.kept), matrix).T.toarray()
        reason = Reason("unreadable", f"{self.name!r} is not all finite numbers", self.name)
        return self._bad(bad, {}, np.zeros(len(bad)), lambda _: reason)

    def identity(self, cells: Cells) -> Array:
        return sketch(matrix_of(cells)[0])


def matrix_of(cells: Cells) -> tuple["scipy.sparse.csr_array", Array]:
    """The matrix, and which of its rows cannot be read. Those hold nothing that is not finite."""
    if cells.sparse is None:
        texts, codes = cells.distinct
        good = np.array([bool(_PAIRS.fullmatch(text)) for text in texts], dtype=bool)
        texts = [text if ok else "" for text, ok in zip(texts, good.tolist(), strict=True)]
        numbers = np.array(" ".join(texts).replace(":", " ").split(), dtype=float)
        ends = np.cumsum([0, *(text.count(":") for text in texts)])
        matrix = scipy.sparse.csr_array(
            (numbers[1::2], numbers[::2].astype(np.int64), ends), shape=(len(texts), 2**32)
        )
        cells.sparse, cells.unreadable = matrix[codes], ~good[codes]
    matrix, unreadable = cells.sparse, cells.unreadable.copy()
    if not (finite := np.isfinite(matrix.data)).all():
        unreadable[np.searchsorted(matrix.indptr, np.flatnonzero(~finite), "right") - 1] = True
        matrix = scipy.sparse.csr_array(
            (np.where(finite, matrix.data, 0), matrix.indices, matrix.indptr), matrix.shape
        )
    return matrix, unreadable


def as_pairs(matrix: "scipy.sparse.csr_array") -> list[str]:
    pairs = list(map("{}:{!r}".format, matrix.indices.tolist(), matrix.data.tolist()))
    return [
        " ".join(pairs[start:stop]) for start, stop in zip(matrix.indptr[:-1], matrix.indptr[1:], strict=True)
    ]


def _commonest(matrix: "scipy.sparse.csr_array") -> tuple[tuple[int, ...], bool]:
    """The columns that are to be features by themselves, and whether there are others."""
    columns, counts = np.unique(matrix.indices, return_counts=True)
    room = int(np.clip(_DENSE_CELLS // matrix.shape[0], _FEWEST_DENSE, _MOST_DENSE))
    if len(columns) > room:
        room = min(room, 256)
    kept = np.sort(columns[np.argsort(-counts, kind="stable")[:room]])
    return tuple(kept.tolist()) or (0,), len(columns) > room


def among(terms: Array, rows: "scipy.sparse.csr_array") -> "scipy.sparse.csr_array":
    """The columns `terms`. Indexing would take memory for all 2³² of them."""
    place = np.searchsorted(terms, rows.indices)
    known = np.append(terms, -1)[place] == rows.indices
    ends = np.r_[0, np.cumsum(known)][rows.indptr]
    return scipy.sparse.csr_array((rows.data[known], place[known], ends), shape=(rows.shape[0], len(terms)))
