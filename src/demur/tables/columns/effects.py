"""Columns with too many levels or words for a feature each: a ridge model of those gives two features.

The first is its prediction, and the second says how many training rows stand behind that. A training row gets
both from a model that did not see its fold, so its own true value is not in its features.
"""

import re
import unicodedata
import zlib
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
import scipy

from demur._utils import Array
from demur.solvers.rows import folds, others
from demur.tables.columns.cells import Cells
from demur.tables.columns.column import Column, checksum
from demur.tables.columns.names import fold
from demur.tables.columns.vectors import among, matrix_of
from demur.tables.encoded import BadCells

# Cutting text into words, in any script.

# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words.
_UNSPACED = (
    "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc\u3400-\u9fff\U00020000-\U0003134f"
)
_ONE_UNSPACED = re.compile(f"[{_UNSPACED}]")


@cache
def _piece() -> re.Pattern[str]:
    # Python does not count a combining mark, such as a vowel in Hindi, as part of a word.
    marks = "".join(c for c in map(chr, range(0x300, 0x20000)) if unicodedata.category(c)[0] == "M")
    return re.compile(rf"[{_UNSPACED}][{marks}]*|(?:[^\W{_UNSPACED}]+|[{marks}\u200c\u200d])+")


def pieces(text: str) -> list[str]:
    """The words. In a script with no spaces each character is one, and pairs of them make its words."""
    text = fold(text)
    return re.findall(r"\w+", text) if text.isascii() else _piece().findall(text)


def count_words(text: str) -> float:
    """Two characters of a script with no spaces count for one word."""
    return text.count(" ") + 1 + (0 if text.isascii() else len(_ONE_UNSPACED.findall(text)) / 2)


# Columns with too many levels or words for a feature each: a ridge model of those gives two features.

_PENALTIES = (100.0, 10.0, 3.0, 1.0, 0.3, 0.05)
_MOST_TERMS, _MOST_REPEATS = 2**18, 3


@dataclass(frozen=True, kw_only=True)
class TextColumn(Column):
    """Free text. Unless it is `learned`, it is only for a user's own estimator. No cell is unfamiliar."""

    kind = "text"

    def own_features(self) -> list[str]:
        return [self.name]

    def terms(self, text: str) -> dict[str, int]:
        words = pieces(text)
        counts = Counter([*words, *map(" ".join, pairwise(words))])
        return {term: min(count, _MOST_REPEATS) for term, count in counts.items()}

    def encode(self, cells: Cells, out: Array) -> list[BadCells]:
        out[0] = self.identity(cells)[:, 0]
        return []

    def identity(self, cells: Cells) -> Array:
        """A text's length, with a fraction that tells it from other texts, which are no copies of it."""
        texts, codes = cells.distinct
        return np.array([len(text) + checksum(text) / 2**32 for text in texts])[codes, None]


def terms_of(column: Column, cells: Cells) -> "scipy.sparse.csr_array":
    """A row for each cell, with a column for each 32-bit hash of a level, a word or a pair of words."""
    if column.kind == "sparse":
        return matrix_of(cells)[0]
    texts, codes = cells.distinct
    by_text = [
        sorted((zlib.crc32(term.encode(errors="replace")), n) for term, n in column.terms(text).items())
        for text in texts
    ]
    sizes = np.array([len(terms) for terms in by_text], dtype=np.int64)
    hashes, counts = np.array([pair for terms in by_text for pair in terms], np.int64).reshape(-1, 2).T
    values = counts * np.repeat(1 / np.sqrt(np.maximum(sizes, 1)), sizes)
    ends = np.r_[0, np.cumsum(sizes)]
    return scipy.sparse.csr_array((values, hashes.copy(), ends), shape=(len(texts), 2**32))[codes]


@dataclass(frozen=True)
class Effect:
    """For each of the ascending `terms`, its coefficient and the number of training rows that had it."""

    terms: Array
    coef: Array
    counts: Array

    @classmethod
    def learn(
        cls, rows: "scipy.sparse.csr_array", target: Array, units: Array, seed: int
    ) -> tuple["Effect", Array]:
        """The effect, and each row's two features (2, n) from a fit without its fold."""
        terms, counts = np.unique(rows.indices, return_counts=True)
        terms = np.sort(terms[np.argsort(-counts, kind="stable")[:_MOST_TERMS]])
        A, held = among(terms, rows), folds(units, 10 if len(target) < 20_000 else 5, seed)
        size = float(np.square(A.data).sum()) / len(target) or 1.0
        # The strongest penalty on the way down after which the error on two of the folds stops falling.
        test, least, alpha = np.concatenate(held[: max(len(held) // 5, 1)]), np.inf, 0.0
        train = others(len(target), test)
        for penalty in _PENALTIES:
            coef = _ridge(A[train], target[train], size * penalty)
            if (error := np.square(target[test] - A[test] @ coef).sum()) > least:
                break
            least, alpha = error, size * penalty

        def fitted(some: Array) -> Effect:
            counts = np.bincount(A[some].indices, minlength=len(terms))
            return cls(
                terms.astype(np.uint32),
                _ridge(A[some], target[some], alpha).astype(np.float32),
                counts.astype(np.float32),
            )

        features = np.empty((2, len(target)))
        for test in held:
            features[:, test] = fitted(others(len(target), test))(rows[test])
        return fitted(np.arange(len(target))), features

    def __call__(self, rows: "scipy.sparse.csr_array") -> Array:
        A = among(self.terms, rows)
        present = scipy.sparse.csr_array((np.ones(A.nnz), A.indices, A.indptr), A.shape)
        support = present @ np.log1p(self.counts.astype(float)) / np.maximum(np.diff(rows.indptr), 1)
        return np.array([A @ self.coef.astype(float), support])


def _ridge(A: "scipy.sparse.csr_array", y: Array, alpha: float) -> Array:
    diagonal, shape = np.bincount(A.indices, np.square(A.data), A.shape[1]) + alpha, (A.shape[1],) * 2
    normal = scipy.sparse.linalg.LinearOperator(shape, lambda v: A.T @ (A @ v) + alpha * v, dtype=float)
    # A rough solution is as good a feature as an exact one, so the limit on steps is no fault.
    return np.asarray(
        scipy.sparse.linalg.cg(
            normal,
            A.T @ y,
            rtol=1e-4,
            maxiter=100,
            M=scipy.sparse.linalg.LinearOperator(shape, lambda v: v / diagonal, dtype=float),
        )[0]
    )
