"""The best naive guess, and whether a model does better than it."""

from dataclasses import dataclass, replace

import numpy as np

from demur._utils import Array, Index
from demur.promises.tolerance import amount
from demur.tables.truth import Truth

_CLEAR = 2.0  # standard errors
_WORTH = 0.05  # the least share of the guess's error that a model must take off


@dataclass(frozen=True)
class Guess:
    """What a rule that needs no model would have said of each row, without that row's true value."""

    name: str
    values: Array

    def __getitem__(self, rows: Index) -> "Guess":
        return replace(self, values=self.values[rows])


def cluster_mean(name: str, y: Array, codes: Array, mean: float) -> Guess:
    """The mean of the other rows in each one's cluster, or else this `mean`."""
    others = np.bincount(codes)[codes] - 1
    own = (np.bincount(codes, y)[codes] - y) / np.maximum(others, 1)
    return Guess(f"the mean of the same {name}", np.where(others, own, mean))


def last_value(name: str, y: Array, codes: Array, turn: Array, had: Array, mean: Array | float) -> Guess:
    """For each row, the latest value in its cluster among those whose `turn` is under what it `had`.

    NaN is no value. Rows that are only sorted by their values have no such order, and get the `mean`.
    """
    order = (known := np.flatnonzero(np.isfinite(y)))[np.lexsort((turn[known], codes[known]))]
    steps = np.diff(y[order])[np.diff(codes[order]) == 0]
    values = np.array(np.broadcast_to(mean, len(y)), dtype=float)
    if (steps > 0).any() and (steps < 0).any():
        span = max(turn.max(), had.max()) + 1
        before = np.searchsorted(codes[order] * span + turn[order], codes * span + had) - 1
        values = np.where((before >= 0) & (codes[order[before]] == codes), y[order[before]], values)
    return Guess(f"the last value of the same {name}" if name else "the last value", values)


def nearest_to(y: Array, guesses: list[Guess]) -> Guess:
    return min(guesses, key=lambda guess: np.nansum(np.abs(guess.values - y)))


@dataclass(frozen=True)
class Baseline:
    """A model beside the best naive guess, on the same held-out rows. It prints in sentences.

    Attributes
    ----------
    guess : the rule, in words
    error, model_error : the mean absolute errors of the guess and of the model
    beaten : whether the model's is lower by 5% and by two standard errors
    right : the share of all rows on which the guess is a right answer, or None if nothing is promised
    suffices : whether that share alone would keep a promise of a tolerance
    """

    guess: str
    error: float
    model_error: float
    beaten: bool
    right: float | None = None
    suffices: bool = False

    @classmethod
    def of(
        cls, guess: Guess, truth: Truth, prediction: Array, familiar: Array, weight: Array | None = None
    ) -> "Baseline | None":
        """From the errors alone. It is None if the rows are too few to compare them."""
        if (known := familiar & ~truth.censored & np.isfinite(truth.value + prediction)).sum() < 5:
            return None
        theirs, ours = (np.abs(said - truth.value)[known] for said in (guess.values, prediction))
        share = np.ones(len(ours)) if weight is None else weight[known] + 1e-300
        share, gain = share / share.sum(), theirs - ours
        doubt = np.linalg.norm(share * (gain - share @ gain))
        beaten = share @ gain > max(_CLEAR * doubt, _WORTH * share @ theirs)
        return cls(guess.name, float(share @ theirs), float(share @ ours), bool(beaten))

    def judged(self, hits: Array, reliability: float | None, weight: Array | None = None) -> "Baseline":
        """With whether each guess is a right answer, and the `reliability` of a promise of a tolerance."""
        right = float(np.average(hits, weights=None if weight is None else weight + 1e-300))
        return replace(self, right=right, suffices=reliability is not None and right >= reliability)

    @property
    def comparison(self) -> str:
        right = (
            "" if self.right is None else f", and would be a right answer for {self.right:.0%} of all rows"
        )
        return (
            f"Guessing {self.guess} is off by {amount(self.error)} on average, against the model's "
            f"{amount(self.model_error)}{right}."
        )

    @property
    def finding(self) -> str:
        """What is amiss, or ""."""
        if not self.beaten:
            return "The model does no better than a naive guess."
        return "A naive guess would keep this promise too." if self.suffices else ""

    @property
    def remedy(self) -> str:
        if not self.beaten:
            return "To be worth having, it needs newer rows, more rows or better columns."
        return "Ask for a tighter tolerance." if self.suffices else ""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.finding, self.comparison, self.remedy]))
