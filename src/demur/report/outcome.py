"""What a model did with labelled rows that it had not seen."""

import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from demur._base import Array, DemurWarning
from demur.data.batch import Batch, one_each
from demur.data.encoded import Reason, reasons
from demur.data.given import beside
from demur.data.units import Units, find_units
from demur.estimators.decisions import Decisions, tally
from demur.estimators.flow import Fitted
from demur.promises.checks import Answers, Check, audit
from demur.scores.scorer import Assessment

_BANDS, MOST_VALUES = 5, 12


@dataclass(frozen=True)
class Outcome:
    """`independent` is false for the calibration rows. `matrix` is None if the features were not kept."""

    independent: bool
    matrix: Array | None
    answers: Answers
    uncertainty: Array
    reasons: Counter[tuple[str, str | None]]
    overall: Check
    groups: list[Check]


def fresh(fitted: Fitted, X: Any, y: Any, by: Any, groups: Any, copies: bool | None) -> Outcome:
    """The outcome on new rows. Those of one of `groups` count once, and so do copies of a row."""
    batch = Batch.labelled(X, y, groups).with_encoding(fitted.model.read(X).encoded)
    units = find_units(batch.X, batch.y, batch.group, copies)
    if (overlap := fitted.seen.overlap(batch.X, batch.y, units)).rows.any():
        found = f"{overlap.rows.sum():,} of these {len(batch):,} rows equal rows that trained the model"
        if overlap.share > 0.5:
            raise ValueError(f"{found}, so they cannot test it. Evaluate on fresh rows.")
        warnings.warn(
            f"{found}. Unless that is chance, these results flatter it.", DemurWarning, stacklevel=3
        )
    rows, unfamiliar = fitted.model.assess(batch)
    labels = None if by is None else one_each("by", beside(X, "by", by), len(batch))
    return _judged(fitted, True, batch.X, batch.y, rows, unfamiliar, units, labels)


def calibrated(fitted: Fitted, matrix: Array | None, by: Array | None) -> Outcome:
    """The outcome on the calibration rows, whose features and labels these are."""
    evidence = fitted.evidence
    unfamiliar = np.where(evidence.rows.familiar, reasons(1), reasons(1, Reason("unfamiliar", "")))
    return _judged(
        fitted, False, matrix, evidence.y, evidence.rows, unfamiliar, Units(np.arange(len(evidence))), by
    )


def _judged(
    fitted: Fitted,
    independent: bool,
    matrix: Array | None,
    y: Array,
    rows: Assessment,
    unfamiliar: Array,
    units: Units,
    by: Array | None,
) -> Outcome:
    policy = fitted.policy
    decisions = Decisions.of(rows, unfamiliar, policy.rule(rows))
    answers = Answers(y, rows.prediction, decisions.accepted, policy.hits(rows, y), units)
    checks = audit(policy.promise, answers, None if by is None else labelled(by))
    return Outcome(independent, matrix, answers, rows.uncertainty, tally(decisions.reason), *checks)


def labelled(values: Array) -> Array:
    """Each value as text, or its band of five if they are many different numbers."""
    if values.dtype.kind not in "iuf" or len(np.unique(known := values[np.isfinite(values)])) <= MOST_VALUES:
        return values.astype(str)
    edges = np.unique(np.quantile(known, np.arange(1, _BANDS) / _BANDS, method="higher"))
    bands = np.searchsorted(edges, known, "right")
    ends = {band: (known[bands == band].min(), known[bands == band].max()) for band in np.unique(bands)}
    digits = next(
        (d for d in range(4, 17) if len({f"{low:.{d}g}" for low, _ in ends.values()}) == len(ends)), 17
    )

    def show(value: float) -> str:
        return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:,.{digits}g}"

    names = {band: " to ".join(dict.fromkeys(map(show, pair))) for band, pair in ends.items()}
    labels = np.full(len(values), "", dtype=object)
    labels[np.isfinite(values)] = [names[band] for band in bands]
    return labels.astype(str)
