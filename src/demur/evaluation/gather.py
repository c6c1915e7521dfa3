"""From a fitted model and labelled rows to what the report says."""

import math
import os
import shlex
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._utils import Array
from demur.estimators.fitted import Head
from demur.estimators.selective import offers_of
from demur.evaluation.curve import RiskCoverage, risk_coverage
from demur.evaluation.findings import Findings, Offer
from demur.evaluation.notable import noted, oddest, worst_misses
from demur.evaluation.outcome import Outcome
from demur.promises.checks import drift_sentence, drifted
from demur.promises.promise import Promise
from demur.promises.segmented import PerSegment
from demur.regressors.base import Regressor
from demur.tables.columns.schema import Schema

_SHUFFLED_ROWS, _SHUFFLED_CELLS, _WILLIAMS_ROWS, _GROUPS = 500, 40_000, 5000, 50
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
    """How one target fared. `name` is its key, `target` what to call it, and `kind` the model's class."""

    name: Any
    target: str
    kind: str
    head: Head
    outcome: Outcome

    @property
    def estimator(self) -> Any:
        return self.head.model.predictor.estimator

    @property
    def drift(self) -> str:
        """A sentence, if the share answered is far from the one expected."""
        counts = self.head.policy.promise, self.outcome.overall.answered, self.outcome.overall.rows
        return drift_sentence(*counts) if self.outcome.independent and drifted(*counts) else ""


def describe(model: Any) -> str:
    """The model in one line."""
    inner = getattr(model, "estimator_", None)
    inner = next(iter(inner.values())) if isinstance(inner, dict) else inner
    return type(model).__name__ + f" around {type(inner).__name__}" * (inner is not None)


def retarget_command(path: str | os.PathLike[str], offer: Promise) -> str:
    output = "new.demur" if os.path.basename(path) != "new.demur" else "newer.demur"
    return shlex.join(
        [
            "demur",
            "retarget",
            os.fspath(path),
            "--coverage",
            f"{math.floor(1e4 * offer.coverage + 1e-6) / 1e4:g}",
            "-o",
            output,
        ]
    )


def findings(
    subject: Subject, path: str | os.PathLike[str], by: str | None, notes: list[str], positions: Any = None
) -> Findings:
    """Everything on the page about one target of the model that is saved at `path`."""
    head, outcome, estimator = subject.head, subject.outcome, subject.estimator
    promise: Any = head.policy.promise
    origin, rows = head.origin, len(outcome.answers.y)
    answers = outcome.answers
    errors = (
        answers.relative_errors if getattr(promise, "relative", False) else answers.prediction - answers.y
    )
    known = np.isfinite(errors)
    curve = (
        risk_coverage(errors[known] * 0, errors[known], outcome.uncertainty[known])
        if known.any()
        else _NO_CURVE
    )
    numbers = 1 + (outcome.position if positions is None else np.asarray(positions)[outcome.position])
    steady = curve.coverage >= 0.1  # below this, one row's error can set the scale of the whole plot
    tuning = estimator.path_ if isinstance(estimator, Regressor) else None
    some = np.random.default_rng(0).permutation(rows)[:_WILLIAMS_ROWS]
    leverage = _leverage(estimator, outcome, some)
    ordinary, residuals, limit = _williams(leverage, (answers.y - answers.prediction)[some])
    misses, oddities = worst_misses(answers, errors), oddest(head.model, outcome, some, leverage)
    if len(outcome.groups) > _GROUPS:
        notes = [*notes, f"{by!r} has {len(outcome.groups):,} groups, and the report shows {_GROUPS}"]
    if head.evidence.pool and not outcome.independent:
        notes = [
            *notes,
            "The figures here count each calibration row once. The promise weighs them as the pool does.",
        ]
    which = "new rows with known values" if outcome.independent else "calibration rows"
    # The page is sent to other people, who have no use for the folders on this machine.
    name = os.path.basename(path)
    return Findings(
        target=subject.target,
        promise=replace(promise, note="") if promise.certified and not promise.scope else promise,
        evidence=f"These figures come from {rows:,} {which}.",
        independent=outcome.independent,
        overall=outcome.overall,
        drift=subject.drift,
        claims=outcome.claims[:_GROUPS],
        segments=[str(policy.promise) for policy in head.policy.policies]
        if isinstance(head.policy, PerSegment)
        else [],
        group_column=by,
        groups=outcome.groups[:_GROUPS],
        offers=_offers(head, name),
        misses=noted(answers, errors, numbers, misses),
        oddities=noted(answers, errors, numbers, oddities),
        curve_coverage=curve.coverage[steady],
        curve_risk=curve.risk[steady],
        actual=outcome.answers.y,
        predicted=outcome.answers.prediction,
        accepted=outcome.answers.accepted,
        reasons=[(in_words(*reason), count) for reason, count in outcome.reasons.most_common(20)],
        criterion=tuning.criterion.replace("auto", "vote") if tuning else None,
        alphas=tuning.alphas if tuning else None,
        scores=tuning.scores if tuning else None,
        alpha=estimator.alpha_ if tuning else None,
        importance=_importance(estimator, head.model.schema, outcome),
        leverage=ordinary,
        standardized_residuals=residuals,
        leverage_limit=limit,
        columns=[(column.name, column.kind, column.note) for column in head.model.schema.columns],
        notes=[*(f"Training file: {note}" for note in (origin.notes if origin else ())), *notes],
        model=f"{subject.kind} around {type(estimator).__name__}"
        + (f", fitted to {origin.rows:,} rows" if origin else ""),
    )


def _offers(head: Head, name: str) -> list[Offer]:
    """The promise in force is always among them, so that the page can start from it."""
    own, others = head.policy.promise, offers_of(head)
    found = [
        Offer(offer.coverage, offer.tolerance, retarget_command(name, offer))
        for offer in others
        if not own.certified or round(100 * offer.coverage) != round(100 * own.coverage)
    ]
    if found and own.certified:
        found.append(Offer(own.coverage, own.tolerance, ""))
    return sorted(found, key=lambda offer: offer.coverage)


def in_words(kind: str, column: str | None = None) -> str:
    return _WORDS.get(kind, kind) + f" ({column!r})" * bool(column)


def _importance(estimator: Any, schema: Schema, outcome: Outcome) -> list[tuple[str, float]]:
    """The rise in RMSE, as a share, when each column is shuffled among the familiar rows.

    The change that shuffling makes is added to the out-of-sample prediction. On fresh rows that is plain
    permutation importance; on training rows it keeps a model that nearly interpolates from inflating it.
    """
    familiar = np.flatnonzero(np.isfinite(outcome.uncertainty))
    if outcome.matrix is None or len(familiar) < 10 or not isinstance(estimator, Regressor):
        return []
    rng = np.random.default_rng(0)
    used = np.unique(schema.sources)
    size = min(_SHUFFLED_ROWS, max(50, _SHUFFLED_CELLS // len(used)))
    rows = np.resize(rng.permutation(familiar), size)
    matrix, residuals = outcome.matrix[rows], (outcome.answers.y - outcome.answers.prediction)[rows]
    if not (error := np.linalg.norm(residuals)):
        return []
    donors = outcome.matrix[rng.choice(familiar, size)]
    before, rises = estimator.predict(matrix), []
    for index in used:
        change = estimator.predict(np.where(schema.sources == index, donors, matrix)) - before
        rises.append((schema.columns[index].name, float(np.linalg.norm(residuals - change) / error - 1)))
    return sorted(rises, key=lambda pair: -pair[1])


def _leverage(estimator: Any, outcome: Outcome, rows: Array) -> Array | None:
    if outcome.matrix is None or len(rows) < 10 or not isinstance(estimator, Regressor):
        return None
    return estimator.core.leverage(np.clip(outcome.matrix[rows], -1e50, 1e50))


def _williams(leverage: Array | None, residuals: Array) -> tuple[Array | None, Array | None, float | None]:
    """Leverages, residuals over their root mean square, and the usual limit of three mean leverages."""
    if leverage is None or not (finite := np.isfinite(leverage)).any() or not residuals.any():
        return None, None, None
    standardized = residuals / np.sqrt(np.square(residuals).mean())
    return leverage[finite], standardized[finite], 3 * float(leverage[finite].mean())
