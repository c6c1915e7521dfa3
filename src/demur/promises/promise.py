"""A promise as data, and its wording."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from demur._base import Array
from demur.data.given import as_numbers
from demur.promises.tolerance import Band

# What a promise can rest on, by code. Any of the first kind makes it approximate.
APPROXIMATE = {
    "loo": "the same rows trained and calibrated the model",
    "order": "the rows come in time order, and later ones may differ",
    "drift": "the rows seem to come in time order, and it assumes no drift",
    "unsure": "equal rows may be copies or may be chance",
    "sampled groups": "its groups were met in a sample of the rows, which favours large ones",
    "memorised": (
        "the frozen model seems to have been trained on these rows, and if it was, the promise is false"
    ),
}
REMARKS = {
    "frozen": "It assumes that the frozen model never saw these rows.",
    "groups": "Each group counts once.",
    "copies": "Copies of a row count once.",
    "chance": "Equal rows are taken to be equal by chance, and each counts.",
}


@dataclass(frozen=True)
class Promise:
    """What a `SelectiveRegressor` has certified. It prints as a sentence.

    Attributes
    ----------
    tolerance : float
        In the units of y, or a share of the true value if `relative`.
    coverage : float
        The share of rows that it expects to answer. This is an estimate, and no part of the guarantee.
    reliability, confidence : float
        With chance `confidence`, a share `reliability` of answers or more is within the tolerance.
    exact : bool
        Whether that is a theorem, given independent rows like the calibration rows.
    rows : int
        The independent calibration rows behind it.
    certified : bool
        If false, every row is declined, and `note` says what would help.
    per : "row", "group" or "distinct row"
        What the share counts. A group counts once whatever its size, by a random row of it.
    """

    tolerance: float
    coverage: float
    reliability: float
    confidence: float
    exact: bool
    relative: bool
    rows: int
    certified: bool = True
    note: str = ""
    per: str = "row"

    @property
    def band(self) -> Band:
        return Band(self.tolerance, self.relative)

    def kept(self, y: Array, prediction: Array) -> Array:
        """Whether each prediction is within the tolerance of the true value."""
        return self.band.hits(np.asarray(as_numbers(y), dtype=float), np.asarray(prediction))

    def __str__(self) -> str:
        share, sure = percent(self.reliability), f"({percent(self.confidence)} confidence)"
        within = f"within {self.band}" if math.isfinite(self.band.size) else "within a tolerance"
        if not self.certified:
            claim = f"Declines every row: it cannot certify that {share} of answers are {within} {sure}."
        else:
            claim = f"Answers about {self.coverage:.0%} of rows like these. "
            claim += f"{at_least(share, 'answers', self.per)} are {within} {sure}."
        return f"{claim} {self.note}".strip()


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def at_least(share: str, answers: str, per: str) -> str:
    """The subject of a claim, which says what is counted."""
    if per == "row":
        return f"In the long run at least {share} of its {answers}"
    return (
        f"Counting each {per} once, however many rows it has, "
        f"in the long run at least {share} of those {answers}"
    )


def note_on(assumptions: Iterable[str], per: str) -> str:
    doubts = [APPROXIMATE[code] for code in assumptions if code in APPROXIMATE]
    kind = f"The guarantee is approximate: {'; '.join(doubts)}." if doubts else "The guarantee is exact."
    remarks = [
        REMARKS[code] for code in assumptions if code in REMARKS and (per == "row" or code == "frozen")
    ]
    uneven = [f"Some {per}s have far more rows than others, so the share of all answered rows can be lower."]
    return " ".join([kind, *remarks, *uneven * (per != "row")])
