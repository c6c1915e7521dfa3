"""What a model did with labelled rows that it had not seen."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from demur._utils import Array, Index
from demur._utils.options import option
from demur.promises.assessment import Assessment
from demur.promises.baseline import Guess
from demur.promises.nested_tests import NestedSets, Reading
from demur.promises.promise import APPROXIMATE, note_on, percent
from demur.promises.tolerance import Band
from demur.solvers.linalg.spectrum import effective_rows
from demur.tables.encoded import OUTSIDE_SPAN
from demur.tables.truth import Truth

_STRETCH_ROWS, _MOST_STRETCHES = 150, 10


@dataclass(frozen=True)
class Pool:
    """What was said of unlabelled `rows` that a promise is for.

    A share `beyond` is out of reach, and declined.
    """

    rows: Assessment
    beyond: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "rows", self.rows.bare)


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
    pool, weight : the rows that the promise is for if they differ, and how much more often each row is there
    others : with several targets, the size of this one's tolerance at which the others' would be met
    far : as in `Truth`
    time : each row's rank in time, if the rows are not in random order
    once : the names of the links whose clusters count once
    clusters, mixture : for each link whose known and new clusters are certified apart, by its name, their
        number; and how many rows like the table's have each novelty. A row can be here once for each novelty
    unfamiliar : the commonest reason that any of the rows was
    guess : the best naive guess at each
    """

    y: Array
    rows: Assessment
    size: Array
    position: Array
    reference: Assessment
    assumptions: tuple[str, ...]
    pool: Pool | None = None
    weight: Array | None = None
    others: Array | None = None
    far: Array | None = None
    time: Array | None = None
    once: tuple[str, ...] = ()
    clusters: dict[str, int] = field(default_factory=dict)
    mixture: Array | None = None
    unfamiliar: str = ""
    guess: Guess | None = None

    def __post_init__(self) -> None:
        for name in ("rows", "reference"):
            object.__setattr__(self, name, getattr(self, name).bare)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Index) -> "Evidence":
        names = ("y", "rows", "size", "position", "weight", "others", "far", "time", "guess")
        parts = {name: part[index] for name in names if (part := getattr(self, name)) is not None}
        return replace(self, **parts)

    def where(self, test: Callable[[Assessment], Array]) -> "Evidence":
        """The evidence on those rows, of any table, that pass a test."""
        pool = self.pool and replace(self.pool, rows=self.pool.rows[test(self.pool.rows)])
        return replace(self[test(self.rows)], reference=self.reference[test(self.reference)], pool=pool)

    def only_familiar(self, familiar: Array) -> "Evidence":
        """The same, with every other row declined."""
        return replace(self, rows=replace(self.rows, familiar=self.rows.familiar & familiar))

    def of_novelty(self, novelty: int) -> "Evidence":
        """The evidence on rows from known clusters, or from new ones, which count once."""
        once = (*self.once, *(name for j, name in enumerate(self.clusters) if novelty >> j & 1))
        return replace(self.where(lambda rows: rows.novelties == novelty), once=once, clusters={})

    @property
    def truth(self) -> Truth:
        return Truth(self.y, self.far)

    @property
    def stretches(self) -> list[Array]:
        """The rows of each of as many stretches of time as they allow. None if their order is random."""
        if self.time is None:
            return []
        count = int(np.clip(len(self) // _STRETCH_ROWS, 1, _MOST_STRETCHES))
        return np.array_split(np.argsort(self.time, kind="stable"), count)

    @property
    def worth(self) -> float:
        """How many rows of the kind promised on these are worth."""
        return len(self) if self.weight is None or not len(self) else effective_rows(self.weight)

    def hits(self, band: Band) -> Array:
        """Whether each row's answer is right, and those for the targets that go with it."""
        hits = band.right(self.truth, self.rows.prediction)
        return hits if self.others is None else hits & (self.others <= band.size)

    def needed(self, band: Band) -> Array:
        """The least size of this band at which each row would be right."""
        needed = band.needed(self.truth, self.rows.prediction)
        return needed if self.others is None else np.maximum(needed, self.others)

    @property
    def per(self) -> str:
        """What a promise counts. Among units of nearly one size, that comes to the same as counting rows."""
        grouped = "groups" in self.assumptions or bool(self.once)
        if not len(self) or effective_rows(self.size) >= (0.99 if grouped else 0.7) * len(self):
            return "row"
        return "group" if grouped else "distinct row"

    def note(self, per: str) -> str:
        """What a promise rests on, if it counts each `per` once."""
        note = " ".join(
            [note_on(self.assumptions, per), *(f"Each {name} counts once." for name in self.once)]
        )
        if self.pool:
            note += (
                f" Weighted so, the {len(self):,} calibration rows are worth {self.worth:,.0f} effective "
                "rows. It assumes that the target depends on the columns in the pool as it does in those."
            )
            if self.pool.beyond >= 0.005:
                note += f" It declines the {self.pool.beyond:.0%} of the pool that no labelled row reaches."
        return note

    @property
    def terms(self) -> dict[str, Any]:
        """The fields of a promise that come from its evidence."""
        exact, worth = not APPROXIMATE.keys() & self.assumptions, self.worth if self.pool else None
        apart = [
            f"Rows from a known {name} and from a new one are certified apart." for name in self.clusters
        ]
        note = " ".join([*apart, self.note(self.per)])
        return {
            "exact": exact,
            "rows": len(self),
            "note": note,
            "per": self.per,
            "effective_rows": worth,
            "stretches": len(self.stretches),
        }

    def nested_sets(self, rank: Callable[[Assessment], Array]) -> NestedSets:
        """The nested sets of rows that `rank` answers. A row that it ranks at infinity is in none."""
        scores, weights = rank(self.rows), np.ones(len(self)) if self.weight is None else self.weight
        readings = [Reading(scores, weights)]
        if len(self) and np.ptp(self.size):
            readings.append(Reading(scores, weights * self.size, lenient=True))
        if self.pool is None:
            return NestedSets(
                scores, self.size, rank(self.reference), readings, self.stretches, self.reference.risk
            )
        pool = rank(self.pool.rows)
        return NestedSets(pool, np.ones(len(pool)), pool, readings, self.stretches, self.pool.rows.risk)


# Why there is no promise, and what would help, in what every kind of request shares.

_LOWER_CONFIDENCES = (0.8, 0.5)


def obstacle(evidence: Evidence) -> str:
    """A cause that no number of calibration rows would mend, or ""."""
    if not evidence.unfamiliar or (familiar := evidence.rows.familiar.mean()) >= 0.5:
        return ""
    finding = f"When they were held out, {1 - familiar:.0%} of the rows were declined as unfamiliar"
    if evidence.unfamiliar == OUTSIDE_SPAN.detail:
        return (
            f"{finding}: they lie {OUTSIDE_SPAN.detail}, as they do with more columns than rows. Give the "
            "model a penalty, as LeastSquares(alpha='auto') has, or use the default model."
        )
    return (
        f"{finding}, most often because {evidence.unfamiliar}. Leave such a column out, free it with "
        f"{option('exempt')}, or loosen the test with {option('gate', 2)}."
    )


def on_counting(evidence: Evidence) -> list[str]:
    """What made the calibration rows fewer than the table's."""
    advice = []
    if "stretches" in evidence.assumptions:
        advice.append("It took the rows to be in time order, and so was tried on the later half alone.")
    if "replicates" in evidence.assumptions:
        independent = option("copies", False)
        advice.append(f"Rows with the same features count once; if they are independent, give {independent}.")
    if evidence.once:
        advice.append(
            f"Each {' and each '.join(evidence.once)} counts once, since its rows err alike; if no new one "
            f"will come, give {option('groups', False)}."
        )
    if evidence.pool:
        advice.append(
            f"Weighted to resemble the pool, the labels are worth {evidence.worth:,.0f} effective rows."
        )
    return advice


def on_confidence(confidence: float, outcome: Callable[[float], str]) -> list[str]:
    """`outcome` says what the request would give at another confidence, or is "" if it would give nothing."""
    for lower in (lower for lower in _LOWER_CONFIDENCES if lower < confidence):
        if said := outcome(lower):
            return [f"At {percent(lower)} confidence ({option('confidence', lower)}) it would {said}."]
    return []
