"""What a report says, as plain data that is already computed."""

from dataclasses import dataclass, field

from demur._utils import Array, Foreign
from demur.evaluation.bias import Bias, Ratios
from demur.evaluation.chances import Chances
from demur.evaluation.diagnosis import Cause
from demur.evaluation.judgement import Judgement
from demur.promises.checks import Check
from demur.promises.tolerance import Tolerance


@dataclass(frozen=True)
class Offer:
    """A certified promise, and the `demur retarget` line that selects it. The one in force has none."""

    coverage: float
    tolerance: Tolerance
    command: str


@dataclass(frozen=True)
class Results:
    """What both a report and a backtest's page say. A section whose data are None or empty is left out.

    Attributes
    ----------
    independent : bool
        True for fresh rows. False for the calibration rows, which chose the tolerance and so cannot test it.
    claims : list of (Check, float)
        The result for each part of the promise, and the share that it promised.
    verdicts, misses : dict
        As `notable` gives them. `key` is the heading of the rows' keys.
    cause, command
        Why the promise is likely to have broken, and what to run.
    reasons : list of (str, int)
        Each reason for declining, with its number of rows.
    """

    target: str
    promise: Foreign
    judgement: Judgement
    overall: Check
    independent: bool = True
    relative: bool = False
    claims: list[tuple[Check, float]] = field(default_factory=list)
    verdicts: dict[str, dict[str, int]] = field(default_factory=dict)
    misses: dict[str, Array] = field(default_factory=dict)
    key: str = ""
    cause: Cause | None = None
    command: str = ""
    reasons: list[tuple[str, int]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Findings:
    """Everything on the report about one target.

    Attributes
    ----------
    evidence : str
        A sentence on which rows the results come from.
    offers : list of Offer
        In ascending order of coverage.
    curve_coverage, curve_risk : ndarray of shape (n_points,)
        The root mean squared error among the answered rows, at each coverage.
    actual, predicted, accepted : ndarray of shape (n_rows,)
        `predicted` holds the model's value for declined rows too.
    alphas, scores : ndarray of shape (n_alphas,) or None
        The penalties tried and the `criterion` at each; `alpha` is the one chosen.
    importance : list of (str, float)
        The rise in error when each column is shuffled, as a share, in descending order.
    columns : list of (str, str, str)
        The name and kind of each column, and a note on it.
    notes : list of str
        How the file was read, and which rows were dropped.
    model : str
        The model, in one line.
    drift : str
        A sentence, if the share answered is far from the one expected.
    segments : list of str
        Each segment's own promise.
    oddities : dict
        The rows that are least like the training rows, as columns.
    costs : (this, all, none) or None
        As in `Promise`, on these rows.
    remarks : str
        What the promise rests on, if its sentence on the page leaves that out.
    """

    results: Results
    evidence: str
    group_column: str | None
    groups: list[Check]
    offers: list[Offer]
    curve_coverage: Array
    curve_risk: Array
    actual: Array
    predicted: Array
    accepted: Array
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
    segments: list[str] = field(default_factory=list)
    worst_group: Check | None = None
    oddities: dict[str, Array] = field(default_factory=dict)
    bias: list[Bias] = field(default_factory=list)
    lean: str = ""
    ratios: Ratios | None = None
    chances: Chances | None = None
    costs: tuple[float, float, float] | None = None
    remarks: str = ""
