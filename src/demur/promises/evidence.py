"""What a model did with labelled rows that it had not seen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._base import Array
from demur.linalg.spectrum import effective_rows
from demur.promises.ladder import Ladder, Reading
from demur.promises.promise import APPROXIMATE, note_on
from demur.scores.scorer import Assessment

# Held-out results come from overlapping fits, so their mean scatters more than the binomial law says.
# Each p-value is multiplied by this, which benchmarks/promises.py shows to be enough.
LOO_MARGIN = 2.5


@dataclass(frozen=True)
class Evidence:
    """One row of each independent unit.

    Attributes
    ----------
    y, rows : the true values, and what was said of the rows without knowing them
    size : the number of rows in each one's unit
    position : each one's place in the table that it came from
    reference : what was said of the training rows, which fixes thresholds before the evidence is seen
    assumptions : codes, as in `promise.APPROXIMATE` and `promise.REMARKS`
    held_out : for rows that trained the model too
        Rows with the same features will be scored alike, so `rows` gives them the fitted model's score.
        That score has seen their errors. This has the scores that have not, and a promise must pass by both.
    """

    y: Array
    rows: Assessment
    size: Array
    position: Array
    reference: Assessment
    assumptions: tuple[str, ...]
    held_out: Assessment | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Any) -> "Evidence":
        held_out = self.held_out and self.held_out[index]
        parts = {name: getattr(self, name)[index] for name in ("y", "rows", "size", "position")}
        return replace(self, held_out=held_out, **parts)

    @property
    def per(self) -> str:
        """What a promise counts. Among units of nearly one size, that comes to the same as counting rows."""
        grouped = "groups" in self.assumptions
        if not len(self) or effective_rows(self.size) >= (0.99 if grouped else 0.7) * len(self):
            return "row"
        return "group" if grouped else "distinct row"

    @property
    def terms(self) -> dict[str, Any]:
        """The fields of a promise that come from its evidence."""
        exact = not APPROXIMATE.keys() & self.assumptions
        return {
            "exact": exact,
            "rows": len(self),
            "note": note_on(self.assumptions, self.per),
            "per": self.per,
        }

    def ladder(self, rank: Callable[[Assessment], Array]) -> Ladder:
        """The nested sets of rows that `rank` answers. A row that it ranks at infinity is in none."""
        scores, ones = rank(self.rows), np.ones(len(self))
        orders = [scores]
        if self.held_out is not None:
            # The same scores, dealt to the rows in the other order, so that one threshold serves both.
            orders.append(np.sort(scores)[np.argsort(np.argsort(rank(self.held_out), kind="stable"))])
        readings = [Reading(order, ones) for order in orders]
        if len(self) and np.ptp(self.size):
            readings += [Reading(order, self.size, lenient=True) for order in orders]
        margin = LOO_MARGIN if "loo" in self.assumptions else 1.0
        return Ladder(scores, self.size, rank(self.reference), readings, margin)
