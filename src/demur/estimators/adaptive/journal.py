"""What one model object has said of rows, so that `update` can count it without being told."""

import math
import threading
from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from demur._utils import Array
from demur.estimators.decisions import Decisions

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
