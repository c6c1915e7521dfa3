"""The state of an adaptive model, with its memory of what it has said and of the labels it has counted."""

import hashlib
import math
import threading
from collections import OrderedDict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from demur._utils import Array, Foreign
from demur._utils.progress import report
from demur.estimators import flow
from demur.estimators.adaptive.follower import Follower
from demur.estimators.decisions import Decisions
from demur.estimators.learners.own import learner_for
from demur.estimators.model import Model
from demur.estimators.state import Assessed
from demur.promises.assessment import Assessment
from demur.tables.batch import Batch
from demur.tables.columns.roles import as_key
from demur.tables.source import Origin

# Labels that may come twice: which are new, which are repeats, and which conflict.

MOST_KEYS = 250_000
_MOST_KEYLESS = 5_000  # rows with no key that are remembered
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
        remembered = replace(self, rows=np.r_[self.rows, hashes[fresh]][-_MOST_KEYLESS:])
        return fresh if one_by_one else np.repeat(fresh, count), remembered


def _hash(key: object) -> int:
    if not (text := as_key(key)):
        raise ValueError("A row has no key. Give each its own.")
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest(), "little")


# What one model object has said of rows, so that `update` can count it without being told.

_MOST_ROWS = 250_000


class _Entry(NamedTuple):
    prediction: float
    learned: int
    labelled: bool = False
    ambiguous: bool = False


class Journal:
    """It lives in memory only. It is `complete` while no other copy of the model can have decided a row.

    `updating` lets one update run at a time.
    """

    def __init__(self, complete: bool = False) -> None:
        self.complete, self.updating = complete, threading.Lock()
        self._entries, self._writing = OrderedDict[int, _Entry](), threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        self.complete = False
        return Journal, ()

    def record(self, hashes: Array, said: Decisions) -> None:
        assert said.learned is not None
        with self._writing:
            for row, prediction, learned in zip(
                hashes.tolist(), said.prediction.tolist(), said.learned.tolist(), strict=True
            ):
                if (old := self._entries.get(row)) is None or (old.labelled and old.learned != learned):
                    self._entries[row] = _Entry(prediction, learned)
                elif old.prediction != prediction and not (
                    math.isnan(old.prediction) and math.isnan(prediction)
                ):
                    self._entries[row] = old._replace(ambiguous=True)
            while len(self._entries) > _MOST_ROWS:
                self._entries.popitem(last=False)
                self.complete = False

    def recall(self, hashes: Array, now: Decisions, unchanged: bool) -> Decisions:
        """What was said of these rows. One that was never decided is decided `now`.

        `unchanged` says that the model has learned nothing since its fit, so every copy says the same.
        """
        assert now.learned is not None
        prediction, learned = now.prediction.copy(), now.learned.copy()
        with self._writing:
            entries = [self._entries.get(row) for row in hashes.tolist()]
        for place, entry in enumerate(entries):
            if entry.ambiguous if entry else not (self.complete or unchanged):
                raise ValueError(
                    "The model has changed since these rows may have been decided, and it does not know what "
                    "was said of them. Pass what decide returned for them as decisions=."
                )
            if entry:
                prediction[place], learned[place] = entry.prediction, entry.learned
        return Decisions.of_columns(
            now.entries | {"prediction": prediction, "accepted": ~np.isnan(prediction), "learned": learned}
        )

    def close(self, hashes: Array) -> None:
        """These rows have had their labels, so an equal row that is decided later is another."""
        with self._writing:
            for row in set(hashes.tolist()) & self._entries.keys():
                self._entries[row] = self._entries[row]._replace(labelled=True, ambiguous=False)


# The state of an adaptive model.

STEP = 24  # rows that are learned from together
_MOST_STEPS = 200  # of one update; a larger one takes larger steps


@dataclass(frozen=True)
class AdaptiveState:
    """A `State`. It refits `template`, whatever the estimator's arguments have since become.

    `first` counts the rows of the first fit, and `dry` the latest labelled rows in a row that were declined.
    """

    follower: Follower
    counted: Counted
    template: Foreign
    seed: int
    first: int
    origin: Origin
    dry: int = 0
    journal: Journal = field(default_factory=Journal, compare=False, repr=False)

    names = ()
    together = False

    @property
    def models(self) -> tuple[Model]:
        tracker = self.follower.tracker
        return (replace(tracker.model, range=tracker.range),)

    @property
    def policies(self) -> tuple[Follower]:
        return (self.follower,)

    @property
    def learned(self) -> int:
        return self.follower.ledger.rows

    def assess(self, X: Foreign, owner: str = "the model") -> list[Assessed]:
        tracker = self.follower.tracker
        batch = tracker.model.read(X, owner)
        rows, unfamiliar = tracker.assess(batch)
        return [Assessed(batch, self.follower.completed(batch, rows), unfamiliar)]

    def predict(self, X: Foreign, owner: str = "the model") -> list[Array]:
        tracker = self.follower.tracker
        prediction, unused = tracker.model.predict(batch := tracker.model.read(X, owner)), np.ones(len(batch))
        return [tracker.adjusted(batch.X, Assessment(prediction, unused, unused, unused)).rows.prediction]

    def after(self, labelled: Batch, said: Decisions) -> "AdaptiveState":
        batch, follower, count = labelled.with_truth(labelled.truth[:, 0]), self.follower, len(labelled)
        answers = np.where(said.accepted, said.prediction, np.nan)
        step, lags = max(STEP, math.ceil(count / _MOST_STEPS)), np.zeros(count)
        for start in range(0, count, step):
            some = slice(start, start + step)
            # With no record, the rows are taken to have been decided just before this update.
            then = self.learned if said.learned is None else np.median(said.learned[some])
            lags[some] = lag = int(max(follower.ledger.rows - then, 0))
            follower = follower.after(batch[some], answers[some], lag)
            report("learning", min(start + step, count), count)
        if count:
            follower = replace(follower, delay=int(lags.mean()))
        if follower.refit_pays(self.first):
            report("refitting", len(follower.tracker.history))
            tracker = follower.tracker.refitted(learner_for(self.template, self.seed), self.seed)
            follower = replace(follower, tracker=tracker)
        dry = 0 if said.accepted.any() or self.follower.paused else self.dry + count
        if dry >= 10 and count and (1 - self.follower.coverage) ** dry < 1e-4:
            remedy = "the guarantee covers nothing: label a random sample of the answers too."
            finding = f"None of the last {dry:,} labelled rows was answered."
            flow.warn([f"{finding} If only declined rows get labels, {remedy}"])
        return replace(self, follower=follower, dry=dry)
