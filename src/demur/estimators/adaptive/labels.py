"""Labels as they really come: late, twice or never, with what was said of their rows."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np

from demur._utils import Array
from demur.estimators.decisions import Decisions
from demur.tables.batch import count_rows, one_each
from demur.tables.columns.keys import as_key
from demur.tables.given import beside

MOST_KEYS = 250_000
_MOST_ROWS = 5_000  # rows with no key that are remembered


@dataclass(frozen=True)
class Stamped(Decisions):
    """`Decisions` on a stream. `learned` counts the labels that the model had when it made each."""

    learned: Array


@dataclass(frozen=True)
class Said:
    """What was really said of some rows. `learned` is None if that is not known."""

    accepted: Array
    prediction: Array
    learned: Array | None

    @classmethod
    def of(cls, decisions: Any, X: Any) -> "Said":
        """Of the rows of X: from `Decisions`, or from their records, or a frame or dict of their columns."""
        if isinstance(decisions, Decisions) and decisions.index is not None and hasattr(X, "iloc"):
            decisions = decisions if X.index.equals(decisions.index) else decisions.to_frame("pandas")
        decisions, rows = beside(X, "decisions", decisions), count_rows(X)
        if isinstance(decisions, dict) and np.isscalar(decisions.get("accepted")):
            decisions = [decisions]
        if isinstance(decisions, list):
            decisions = {
                name: [row[name] for row in decisions] for name in (decisions[0] if decisions else ())
            }
        frame = nw.from_native(decisions, eager_only=True, pass_through=True)
        columns = (
            frame.to_dict() if isinstance(frame, nw.DataFrame) else getattr(decisions, "entries", decisions)
        )
        if not (isinstance(columns, dict) and {"accepted", "prediction"} <= columns.keys()):
            raise ValueError(
                "decisions must be what decide returned, or a table with its accepted and prediction."
            )
        accepted, prediction = (
            one_each(f"decisions.{name}", columns[name], rows) for name in ("accepted", "prediction")
        )
        prediction = prediction.astype(float)
        if accepted.dtype != bool or not np.isfinite(prediction[accepted]).all():
            raise ValueError(
                "decisions.accepted must be True or False, and each answered row needs its prediction."
            )
        learned = one_each("decisions.learned", columns["learned"], rows) if "learned" in columns else None
        return cls(accepted, np.where(accepted, prediction, 0.0), learned)

    def __getitem__(self, index: Any) -> "Said":
        return Said(
            self.accepted[index],
            self.prediction[index],
            None if self.learned is None else self.learned[index],
        )


@dataclass(frozen=True)
class Counted:
    """Hashes of the latest `keys`, and of the latest `rows` that came with none, oldest first.

    `coarse` says that different rows of this table can be equal, so that only a key tells them apart.
    """

    coarse: bool
    keys: Array
    rows: Array

    @classmethod
    def none(cls, coarse: bool) -> "Counted":
        return cls(coarse, np.zeros(0, np.uint64), np.zeros(0, np.uint64))

    def by_key(self, keys: Array) -> tuple[Array, "Counted"]:
        """Which rows are new, and the memory with them in it."""
        if len(keys) > MOST_KEYS:
            raise ValueError(
                f"A model remembers {MOST_KEYS:,} keys, "
                f"so it cannot tell which of {len(keys):,} labelled rows "
                "it has counted. Leave out the oldest."
            )
        hashes = np.array([_hash(key) for key in keys], dtype=np.uint64)
        fresh = np.zeros(len(hashes), dtype=bool)
        fresh[np.unique(hashes, return_index=True)[1]] = True
        # A key that comes again moves to the end, so that a file which keeps growing is always known.
        again = _among(self.keys, hashes)
        kept = np.r_[self.keys[~again], hashes[fresh]][-MOST_KEYS:]
        return fresh & ~_among(hashes, self.keys[again]), replace(self, keys=kept)

    def by_content(self, hashes: Array, one_by_one: bool) -> tuple[Array, "Counted"]:
        """The same from the rows' own hashes. Unless `one_by_one`, only a whole batch can be a repeat."""
        if not one_by_one:
            hashes, count = hashes.sum(keepdims=True), len(hashes)
        fresh = ~_among(hashes, self.rows) | self.coarse
        remembered = replace(self, rows=np.r_[self.rows, hashes[fresh]][-_MOST_ROWS:])
        return fresh if one_by_one else np.repeat(fresh, count), remembered


def _hash(key: Any) -> int:
    if not (text := as_key(key)):
        raise ValueError("A row has no key. Give each its own.")
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest(), "little")


def _among(values: Array, others: Array) -> Array:
    if not len(others):
        return np.zeros(len(values), dtype=bool)
    ordered = np.sort(others)
    return np.asarray(ordered.take(np.searchsorted(ordered, values), mode="clip") == values)
