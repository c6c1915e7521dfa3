"""What a model did with labelled rows that it had not seen."""

import re
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from demur._base import Array, DemurWarning
from demur.selective.audit import Check, audit
from demur.selective.declining import check_target
from demur.selective.regressor import SelectiveRegressor
from demur.selective.units import fingerprints, one_each, units


@dataclass(frozen=True)
class Outcome:
    """`independent` is false for the calibration rows. `matrix` is None if the features were not kept."""

    independent: bool
    matrix: Array | None
    y: Array
    prediction: Array
    uncertainty: Array
    accepted: Array
    reasons: Counter[str]
    overall: Check
    groups: list[Check]


def fresh(model: SelectiveRegressor, X: Any, y: Any, labels: Any, groups: Any) -> Outcome:
    """The outcome on new rows. Those of one of `groups` count once, and so do copies of a row."""
    matrix = model._encode(X).matrix
    y = check_target(y, len(matrix))
    if seen := int(np.isin(fingerprints(matrix, y), model._seen).sum()):
        found = f"{seen:,} of these {len(y):,} rows equal rows that trained the model"
        if 2 * seen > len(y):
            raise ValueError(f"{found}, so they cannot test it. Evaluate on fresh rows.")
        message = f"{found}. Unless that is chance, these results flatter it."
        warnings.warn(message, DemurWarning, stacklevel=3)
    labels = None if labels is None else one_each("by", labels, len(y)).astype(str)
    decisions, prediction = model.decide(X), model.predict(X)
    accepted, reasons = decisions.accepted, tally_reasons(decisions.reason)
    checks = audit(model.promise_, y, prediction, accepted, labels, units(matrix, y, groups))
    return Outcome(True, matrix, y, prediction, decisions.uncertainty, accepted, reasons, *checks)


def calibrated(model: SelectiveRegressor, matrix: Array | None, labels: Array | None) -> Outcome:
    """The outcome on the calibration rows, which are among the rows given to `fit` or `calibrate`."""
    rows, certified = model._calibration, model.promise_.certified
    accepted = rows.familiar & (rows.score <= model.threshold_) & certified
    causes = np.where(rows.familiar, "noisy" if certified else "uncertified", "unfamiliar")
    matrix, labels = (None if part is None else part[rows.index] for part in (matrix, labels))
    checks = audit(model.promise_, rows.y, rows.prediction, accepted, labels)
    uncertainty, reasons = np.where(rows.familiar, rows.score, np.inf), tally_reasons(causes[~accepted])
    return Outcome(False, matrix, rows.y, rows.prediction, uncertainty, accepted, reasons, *checks)


def tally_reasons(reasons: Array) -> Counter[str]:
    """Count the declined rows by their kind of reason and the column that it names, if any."""
    tally = Counter[str]()
    for reason, rows in Counter(reasons.tolist()).items():
        if reason:
            kind, _, detail = reason.partition(": ")
            column = re.search(r"""(?<!\w)(['"]).*?\1(?!\w)""", detail)
            tally[f"{kind}: {column[0]}" if column else kind] += rows
    return tally
