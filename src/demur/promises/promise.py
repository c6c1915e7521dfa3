"""A promise as data, and its wording."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np

from demur._utils import Array, Foreign
from demur._utils.options import option
from demur.promises.baseline import Baseline
from demur.promises.tolerance import Band, Tolerance
from demur.tables.columns.targets import as_truth
from demur.tables.frames import as_array, as_numbers
from demur.tables.truth import Truth

# What a promise can rest on, by code. Any of the first kind makes it approximate.
APPROXIMATE = {
    "loo": "it was measured on refits to folds of the same rows",
    "links": "the same rows showed which of them are related",
    "stretches": "the rows come in time order",
    # The next two, and "memorised", are only in models from earlier releases.
    "order": "the rows come in time order, and later ones may differ",
    "drift": "the rows seem to come in time order, and it assumes no drift",
    "tuned": "the calibration rows also set the tolerance",
    "unsure": "equal rows may be copies or may be chance",
    "sampled groups": "its groups were met in a sample of the rows, which favours large ones",
    "like": "the labelled rows were weighted to resemble the pool, and the weights are estimates",
    "memorised": (
        "the frozen model seems to have been trained on these rows, and if it was, the promise is false"
    ),
}
REMARKS = {
    "frozen": "It assumes that the frozen model never saw these rows.",
    "groups": "Each group counts once.",
    "replicates": "Rows with the same features are taken for replicates, and count once.",
    "censored": "Where only a limit is known, an answer is right only if it is for every value beyond that.",
    "copies": "Copies of a row count once.",
    "chance": "Equal rows are taken to be equal by chance, and each counts.",
    "weights": "Weights shaped the fit, but the promise is per row, whatever its weight.",
    "gaps": "It assumes that the rows with a true value are like those without.",
    "together": "An answer is right only if every target is within its tolerance.",
}
_OF_UNITS = ("groups", "copies", "chance")
_IN_TIME = (
    "The rows come in time order, so this is the record of a trial and no guarantee: later rows may drift."
)


class Worded:
    """A promise in print: its `sentence`, and below that its `remarks` and its `baseline`."""

    baseline: Baseline | None

    @property
    def sentence(self) -> str:
        raise NotImplementedError

    @property
    def remarks(self) -> str:
        """What it assumes, and what would help."""
        raise NotImplementedError

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.sentence, self.remarks, str(self.baseline or "")]))


class Statement(Protocol):
    """What every kind of promise has. It prints in sentences."""

    @property
    def coverage(self) -> float: ...
    @property
    def confidence(self) -> float: ...
    @property
    def exact(self) -> bool: ...
    @property
    def rows(self) -> int: ...
    @property
    def certified(self) -> bool: ...
    @property
    def note(self) -> str: ...
    @property
    def per(self) -> str: ...
    @property
    def scope(self) -> str: ...
    @property
    def stretches(self) -> int: ...

    @property
    def least_reliability(self) -> float:
        """The share of all answers together that is right."""

    @property
    def right(self) -> str:
        """What a right answer is, in a few words."""

    @property
    def withheld(self) -> tuple[str, ...]:
        """The kinds of answer that it never gives, although it gives others."""

    @property
    def in_brief(self) -> str:
        """What it does with the rows, as the end of a sentence."""

    def joined(self, promises: Sequence[Self], shares: Sequence[float]) -> Self:
        """This one, changed to what `promises` imply together. Each is for a share of the rows."""


@dataclass(frozen=True)
class Promise(Worded):
    """What a `SelectiveRegressor` has certified. It prints its `sentence`, with its `remarks` below.

    Attributes
    ----------
    tolerance : float, or (under, over)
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
    scope : str
        The rows that it is about, if not all of them together.
    effective_rows : float or None
        With `like`, how many rows of the pool the calibration rows are worth.
    stretches : int
        For rows in time order, the later stretches on which it was tried. It then claims no more than that.
    costs : (this, all, none) or None
        With `costs`, the expected cost for each row: of this promise, of answering all, and of answering
        none.
    baseline : `.guess`, `.error`, `.model_error`, `.right` and `.beaten`
        The best naive guess, its mean absolute error beside the model's, the share of all rows on which it
        is a right answer, and whether the model does clearly better. An offer has None.

    Examples
    --------
    >>> import numpy as np, demur
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(size=(400, 2))
    >>> y = 10 * X[:, 0] + rng.normal(0, 0.1 + X[:, 1])
    >>> promise = demur.SelectiveRegressor(demur.LeastSquares(), tolerance=1).fit(X, y).promise_
    >>> promise.kept(y=[5.0, 5.0], prediction=[5.5, 6.5])
    array([ True, False])
    """

    tolerance: Tolerance
    coverage: float
    reliability: float
    confidence: float
    exact: bool
    relative: bool
    rows: int
    certified: bool = True
    note: str = ""
    per: str = "row"
    scope: str = ""
    effective_rows: float | None = None
    stretches: int = 0
    costs: tuple[float, float, float] | None = None
    baseline: Baseline | None = field(default=None, compare=False)

    right = "within the tolerance"

    @property
    def least_reliability(self) -> float:
        return self.reliability

    @property
    def withheld(self) -> tuple[str, ...]:
        return ()

    @property
    def in_brief(self) -> str:
        return f"answers about {self.coverage:.0%}, {self.band.claim}"

    def joined(self, promises: Sequence[Self], shares: Sequence[float]) -> Self:
        bands = [promise.band for promise in promises if promise.certified] or [self.band]
        coverage = float(np.dot(shares, [promise.coverage for promise in promises]))
        whole = replace(self, tolerance=max(bands, key=lambda band: band.size).tolerance, coverage=coverage)
        if self.costs is None:
            return whole
        cost, every, none = np.average(
            [promise.costs or self.costs for promise in promises], 0, shares
        ).tolist()
        levels = [promise.reliability for promise in promises if promise.certified] or [self.reliability]
        return replace(whole, reliability=min(levels), costs=(cost, every, none))

    @property
    def band(self) -> Band:
        return Band(self.tolerance, self.relative)

    def kept(self, y: Foreign, prediction: Foreign) -> Array:
        """Whether each prediction is within the tolerance of the true value, which may be a limit: ">15"."""
        return self.band.right(truth_of(y), np.asarray(prediction))

    @property
    def sentence(self) -> str:
        share, claim = percent(self.reliability), self.band.claim
        if not self.certified:
            sure = f"({percent(self.confidence)} confidence)"
            return f"Declines every row: it cannot certify that {share} of answers are {claim} {sure}."
        return (
            f"Answers about {self.coverage:.0%} of {rows_like(self.effective_rows)}. "
            f"{at_least(share, 'answers', self)} {claim}{sureness(self)}."
        )

    @property
    def remarks(self) -> str:
        if not (self.costs and self.certified):
            return note_of(self)
        cost, every, none = self.costs
        return (
            f"The expected cost is {cost:,.3g} for each row. That saves {every - cost:,.3g} over answering "
            f"all rows, and {none - cost:,.3g} over answering none. {note_of(self)}"
        )


def note_of(promise: Statement) -> str:
    """Its note and, for a trial in time, the ways to a guarantee in the reader's own terms."""
    if not promise.stretches:
        return promise.note
    return (
        f"{promise.note} For a promise that holds through drift, use {option('adaptive', True)}. "
        f"If the order means nothing, give {option('order', False)}."
    )


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def rows_like(effective_rows: float | None) -> str:
    return "rows like these" if effective_rows is None else "rows like the pool"


def truth_of(y: Foreign) -> Truth:
    """True values as a user gives them. If none is negative, none that is censored is either."""
    if np.size(given := as_array(y)) == 0 or given.dtype.kind not in "OU":
        return Truth(np.asarray(as_numbers(y), dtype=float))
    truth = as_truth(np.atleast_1d(given), gaps=True)
    return truth.within(-math.inf if (truth.value < 0).any() else 0.0, math.inf)


def at_least(share: str, answers: str, promise: Statement) -> str:
    """The subject and verb of a claim, which say what is counted and when."""
    parts, whose = [promise.scope] if promise.scope else [], "its"
    if promise.per != "row":
        parts, whose = [*parts, f"counting each {promise.per} once"], "those"
    when = {0: "in the long run", 1: "on the later rows"}.get(promise.stretches)
    when = when or f"in each of {promise.stretches} later stretches of rows"
    text = ", ".join([*parts, f"{when} at least {share} of {whose} {answers} {verb(promise)}"])
    return text[0].upper() + text[1:]


def verb(promise: Statement) -> str:
    return "were" if promise.stretches else "are"


def sureness(promise: Statement) -> str:
    return "" if promise.stretches else f" ({percent(promise.confidence)} confidence)"


def note_on(assumptions: Sequence[str], per: str) -> str:
    doubts = [APPROXIMATE[code] for code in assumptions if code in APPROXIMATE]
    kind = f"The guarantee is approximate: {'; '.join(doubts)}." if doubts else "The guarantee is exact."
    kind = _IN_TIME if "stretches" in assumptions else kind
    said = [code for code in assumptions if code in REMARKS and (per == "row" or code not in _OF_UNITS)]
    uneven = [f"Some {per}s have far more rows than others, so the share of all answered rows can be lower."]
    return " ".join([kind, *(REMARKS[code] for code in said), *uneven * (per != "row")])
