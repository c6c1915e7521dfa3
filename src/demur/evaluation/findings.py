"""What a report says, as plain data that is already computed."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from demur._utils import Array, Foreign
from demur.estimators.fitted import TargetState, offers_of
from demur.estimators.learners.logs import FittedInLogs
from demur.evaluation.bias import (
    Bias,
    Chances,
    Ratios,
    bias_by_band,
    chances_of,
    costs_of,
    leaning,
    ratio_study,
)
from demur.evaluation.curve import RiskCoverage, risk_coverage
from demur.evaluation.description import Flags, regressor_name, retarget_command
from demur.evaluation.drivers import Driver, drivers_of
from demur.evaluation.listing import RowNames, listed, misses, oddest, oddest_cells, verdict_table
from demur.evaluation.outcome import Outcome, ranked
from demur.evaluation.verdict import Cause, cautions_of, diagnose, judge, shows_drift
from demur.promises.checks import Check, drift_sentence
from demur.promises.segments import PerSegment
from demur.promises.tolerance import Tolerance
from demur.promises.verdict import Verdict
from demur.regressors.base import Regressor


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
    cause, command, flagged
        Why the promise is likely to have broken, what to run, and whether that has the flags of the fit.
    reasons : list of (str, int)
        Each reason for declining, with its number of rows.
    """

    target: str
    promise: Foreign
    judgement: Verdict
    overall: Check
    independent: bool = True
    relative: bool = False
    claims: list[tuple[Check, float]] = field(default_factory=list)
    verdicts: dict[str, dict[str, int]] = field(default_factory=dict)
    misses: dict[str, Array] = field(default_factory=dict)
    key: str = ""
    cause: Cause | None = None
    command: str = ""
    flagged: bool = False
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
    drivers: list[Driver]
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


# From a fitted model and labelled rows to what the report says.

_WILLIAMS_ROWS, _GROUPS = 5000, 200
_NO_CURVE = RiskCoverage(np.zeros(0), np.zeros(0), math.nan)
_WORDS = {
    "noisy": "Too large an error is expected",
    "unfamiliar": "Unlike the training rows",
    "unreadable": "A cell could not be read",
    "paused": "Paused after too many misses",
    "borderline": "Too near the limit",
    "uncertified": "There is no promise to answer under",
}


@dataclass(frozen=True)
class Subject:
    """How one target fared. `target` and `by` name those columns, and `kind` the model's class.

    It is `apart` if the model has other targets, whose promises may change without this one's.
    """

    target: str
    by: str
    kind: str
    head: TargetState
    outcome: Outcome
    names: RowNames
    apart: bool = False
    flags: Flags = field(default_factory=Flags)

    @property
    def judgement(self) -> Verdict:
        return judge(self.outcome, list(cautions_of(self.outcome, self.by)))

    @property
    def cause(self) -> Cause | None:
        return diagnose(self.outcome, self.head.model.schema, self.by, self.names.one)

    @property
    def aimed(self) -> bool:
        """Whether its answers are moved from the mean, to be within the tolerance more often."""
        return bool((goal := self.head.model.goal) and goal.window)

    @property
    def drift(self) -> str:
        """A sentence, if the share answered is far from the one expected."""
        outcome, overall = self.outcome, self.outcome.overall
        return drift_sentence(outcome.promise, overall.answered, overall.rows) if shows_drift(outcome) else ""


def results(
    target: str, outcome: Outcome, judgement: Verdict, names: RowNames, warnings: Sequence[str]
) -> Results:
    return Results(
        target,
        outcome.beside_guess,
        judgement,
        outcome.overall,
        independent=outcome.labelled.independent,
        relative=outcome.relative,
        claims=[(check, part.reliability) for check, part in zip(outcome.claims, outcome.parts, strict=True)],
        verdicts=verdict_table(outcome),
        misses=listed(outcome, names, misses(outcome)),
        key=names.heading,
        reasons=[(in_words(*reason), count) for reason, count in outcome.reasons.most_common(20)],
        warnings=list(dict.fromkeys([*warnings, *outcome.warnings])),
    )


def findings(
    subject: Subject,
    model_file: str = "model.demur",
    data_file: str = "labelled.csv",
    notes: Sequence[str] = (),
    warnings: Sequence[str] = (),
) -> Findings:
    """Everything on the page about one target. Its commands name those files."""
    head, outcome = subject.head, subject.outcome
    labelled, estimator = outcome.labelled, head.model.predictor.estimator
    origin, answers, notes = head.origin, outcome.answers, list(notes)
    # The page is sent to other people, who have no use for the folders on this machine.
    model_file, data_file = os.path.basename(model_file), os.path.basename(data_file)
    gathered = replace(
        results(subject.target, outcome, subject.judgement, subject.names, warnings),
        cause=(cause := subject.cause),
        command=cause.command(model_file, data_file, subject.target, subject.flags) if cause else "",
        flagged=bool(subject.flags.fit),
    )
    curve = _curve(outcome)
    steady = curve.coverage >= 0.1  # below this, one row's error can set the scale of the whole plot
    regressor = estimator.regressor_ if isinstance(estimator, FittedInLogs) else estimator
    tuning = regressor.path_ if isinstance(regressor, Regressor) else None
    some = np.random.default_rng(0).permutation(len(labelled))[:_WILLIAMS_ROWS]
    leverage = _leverage(regressor, labelled.matrix, some)
    ordinary, residuals, limit = _williams(leverage, (answers.y - answers.prediction)[some])
    odd = oddest(head.model, outcome, some, leverage)
    if len(outcome.groups) > _GROUPS:
        notes.append(f"{subject.by!r} has {len(outcome.groups):,} groups, and the report shows {_GROUPS}")
    if head.evidence.pool and not labelled.independent:
        notes.append(
            "The figures here count each calibration row once. The promise weighs them as the pool does."
        )
    which = "new rows with known values" if labelled.independent else "calibration rows"
    segments = head.policy.policies if isinstance(head.policy, PerSegment) else ()
    return Findings(
        gathered,
        evidence=f"These figures come from {len(labelled):,} {which}.",
        drift=subject.drift,
        segments=[policy.promise.sentence for policy in segments],
        group_column=subject.by,
        groups=outcome.groups[:_GROUPS],
        worst_group=_worst(outcome),
        offers=_offers(
            head, model_file, *subject.flags.retarget, *["--target", subject.target] * subject.apart
        ),
        oddities=listed(outcome, subject.names, odd)
        | {"reason": labelled.said.reason[odd], "column": oddest_cells(head.model, labelled[odd])},
        bias=(bias := bias_by_band(outcome)),
        lean=leaning(bias, outcome.relative, subject.aimed),
        ratios=ratio_study(outcome),
        chances=chances_of(outcome),
        costs=costs_of(outcome, head.certifier),
        curve_coverage=curve.coverage[steady],
        curve_risk=curve.risk[steady],
        actual=labelled.truth.value,
        predicted=answers.prediction,
        accepted=answers.accepted,
        criterion=tuning.criterion.replace("auto", "vote") if tuning else None,
        alphas=tuning.alphas if tuning else None,
        scores=tuning.scores if tuning else None,
        alpha=regressor.alpha_ if tuning else None,
        drivers=drivers_of(head.model, labelled),
        leverage=ordinary,
        standardized_residuals=residuals,
        leverage_limit=limit,
        columns=[(column.name, column.kind, column.note) for column in head.model.schema.columns],
        notes=[*(f"Training file: {note}" for note in origin.notes), *notes],
        model=f"{subject.kind} around {regressor_name(estimator)}"
        + (f", fitted to {origin.rows:,} rows" if origin.rows else ""),
    )


def _curve(outcome: Outcome) -> RiskCoverage:
    rows, errors = outcome.labelled.sampled, outcome.errors
    if not len(rows := rows[np.isfinite(errors[rows])]):
        return _NO_CURVE
    return risk_coverage(np.zeros(len(rows)), errors[rows], outcome.labelled.rows.uncertainty[rows])


def _worst(outcome: Outcome) -> Check | None:
    """The group with most evidence against it, of those that are under the promised share."""
    least = outcome.promise.least_reliability
    return next((g for g in ranked(outcome.groups, least) if g.within < least * g.answered), None)


def _offers(head: TargetState, name: str, *flags: str) -> list[Offer]:
    """The promise in force is always among them, so that the page can start from it."""
    current, others = head.policy.promise, offers_of(head)
    listed = [
        Offer(offer.coverage, offer.tolerance, retarget_command(name, offer, *flags))
        for offer in others
        if not current.certified or round(100 * offer.coverage) != round(100 * current.coverage)
    ]
    if listed and current.certified:
        listed.append(Offer(current.coverage, current.tolerance, ""))
    return sorted(listed, key=lambda offer: offer.coverage)


def in_words(kind: str, column: str | None = None) -> str:
    return _WORDS.get(kind, kind) + (f" ({column!r})" if column else "")


def _leverage(estimator: Foreign, matrix: Array | None, rows: Array) -> Array | None:
    if matrix is None or len(rows) < 10 or not isinstance(estimator, Regressor):
        return None
    return estimator.leverage(np.clip(matrix[rows], -1e50, 1e50))


def _williams(leverage: Array | None, residuals: Array) -> tuple[Array | None, Array | None, float | None]:
    """Leverages, residuals over their root mean square, and the usual limit of three mean leverages."""
    if leverage is None or not residuals[finite := np.isfinite(leverage) & np.isfinite(residuals)].any():
        return None, None, None
    standardized = residuals / np.sqrt(np.square(residuals[finite]).mean())
    return leverage[finite], standardized[finite], 3 * float(leverage[finite].mean())
