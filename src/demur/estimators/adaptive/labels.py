"""Labels that may come twice: which are new, which are repeats, and which conflict."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from demur._utils import Array
from demur.tables.columns.keys import as_key

MOST_KEYS = 250_000
_MOST_ROWS = 5_000  # rows with no key that are remembered
UNKNOWN = np.uint64(0)  # the content behind a key in a file that did not keep it


@dataclass(frozen=True)
class Counted:
    """Hashes of the latest `keys` with the `contents` of their rows, and of the latest keyless `rows`.

    `coarse` says that different rows of this table can be equal, so that only a key tells them apart.
    """

    coarse: bool
    keys: Array
    rows: Array
    contents: Array

    @classmethod
    def none(cls, coarse: bool) -> "Counted":
        return cls(coarse, *np.zeros((3, 0), np.uint64))

    def by_key(self, keys: Array, contents: Array) -> tuple[Array, "Counted"]:
        """Which rows are new, and the memory with them in it. A key met again must be the same row."""
        if len(keys) > MOST_KEYS:
            raise ValueError(
                f"A model remembers {MOST_KEYS:,} keys, so it cannot tell which of {len(keys):,} labelled "
                "rows it has counted. Leave out the oldest."
            )
        hashes, old = np.array([_hash(key) for key in keys], dtype=np.uint64), len(self.keys)
        _, first, codes = np.unique(np.r_[self.keys, hashes], return_index=True, return_inverse=True)
        earliest = first[codes[old:]]
        before = np.r_[self.contents, contents][earliest]
        if len(clashes := np.flatnonzero((before != contents) & (before != UNKNOWN))):
            raise ValueError(
                f"{len(clashes):,} keys, such as {as_key(keys[clashes[0]])!r}, were given before with "
                "another row or another true value. Nothing was counted. If the keys start again, as each "
                "day, join the date to them. A value that was counted cannot be changed."
            )
        # A key that comes again moves to the end, so that a file which keeps growing is always known.
        stays, once = ~np.isin(codes[:old], codes[old:]), np.sort(np.unique(hashes, return_index=True)[1])
        kept = (
            np.r_[ours[stays], theirs[once]][-MOST_KEYS:]
            for ours, theirs in ((self.keys, hashes), (self.contents, contents))
        )
        return earliest == old + np.arange(len(keys)), replace(self, keys=next(kept), contents=next(kept))

    def by_content(self, hashes: Array, one_by_one: bool) -> tuple[Array, "Counted"]:
        """The same from the rows' own hashes. Unless `one_by_one`, only a whole batch can be a repeat."""
        if not one_by_one:
            hashes, count = hashes.sum(keepdims=True), len(hashes)
        fresh = ~np.isin(hashes, self.rows) | self.coarse
        remembered = replace(self, rows=np.r_[self.rows, hashes[fresh]][-_MOST_ROWS:])
        return fresh if one_by_one else np.repeat(fresh, count), remembered


def _hash(key: object) -> int:
    if not (text := as_key(key)):
        raise ValueError("A row has no key. Give each its own.")
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest(), "little")
