"""What a report says, as plain data that is already computed."""

from dataclasses import dataclass, field
from typing import Any

from demur._utils import Array
from demur.promises.checks import Check
from demur.promises.tolerance import Tolerance


@dataclass(frozen=True)
class Noted:
    """A row that is worth a look, numbered from 1. `error` is as the promise measures it."""

    number: int
    actual: float
    predicted: float
    error: float
    reason: str


@dataclass(frozen=True)
class Offer:
    """A certified promise, and the `demur retarget` line that selects it. The one in force has none."""

    coverage: float
    tolerance: Tolerance
    command: str


@dataclass(frozen=True)
class Findings:
    """Everything on the page. A section whose data are None or empty is left out.

    Attributes
    ----------
    evidence : str
        A sentence on which rows the results come from.
    independent : bool
        True for fresh rows. False for the calibration rows, which chose the tolerance and so cannot test it.
    offers : list of Offer
        In ascending order of coverage.
    curve_coverage, curve_risk : ndarray of shape (n_points,)
        The root mean squared error among the answered rows, at each coverage.
    actual, predicted, accepted : ndarray of shape (n_rows,)
        `predicted` holds the model's value for declined rows too.
    reasons : list of (str, int)
        Each reason for declining, with its number of rows.
    alphas, scores : ndarray of shape (n_alphas,) or None
        The penalties tried and the `criterion` at each; `alpha` is the one chosen.
    importance : list of (str, float)
        The rise in error when each column is shuffled, as a share, in descending order.
    columns : list of (str, str, str)
        The name and kind of each column, and a note on it.
    notes : list of str
        How the file was read, dropped rows and warnings.
    model : str
        The model, in one line.
    drift : str
        A sentence, if the share answered is far from the one expected.
    claims, segments : list of Check, list of str
        The results for each part of the promise, and each segment's own promise.
    misses, oddities : list of Noted
        The worst answers, and the rows that are least like the training rows.
    """

    target: str
    promise: Any
    evidence: str
    independent: bool
    overall: Check
    group_column: str | None
    groups: list[Check]
    offers: list[Offer]
    curve_coverage: Array
    curve_risk: Array
    actual: Array
    predicted: Array
    accepted: Array
    reasons: list[tuple[str, int]]
    criterion: str | None
    alphas: Array | None
    scores: Array | None
    alpha: float | None
    importance: list[tuple[str, float]]
    leverage: Array | None
    standardized_residuals: Array | None
    leverage_limit: float | None
    columns: list[tuple[str, str, str]]
    notes: list[str]
    model: str
    drift: str = ""
    claims: list[Check] = field(default_factory=list)
    segments: list[str] = field(default_factory=list)
    misses: list[Noted] = field(default_factory=list)
    oddities: list[Noted] = field(default_factory=list)

    @property
    def relative(self) -> bool:
        """Whether errors are shown as shares of the true value."""
        return bool(getattr(self.promise, "relative", False))

    @property
    def worst_group(self) -> Check | None:
        """The one whose shortfall is least likely to be chance."""
        tested = [group for group in self.groups if group.answered > group.within]
        return min(tested, key=lambda group: (not group.broken, group.p_value), default=None)

    @property
    def broken(self) -> bool:
        return self.overall.broken or any(claim.broken for claim in self.claims)
