"""What a model did with labelled rows that it had not seen."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from demur._utils import Array, DemurWarning, Foreign
from demur.estimators.decisions import Decisions, tally
from demur.estimators.entities import grouped
from demur.estimators.fitted import Fitted, Head
from demur.estimators.labels import labelled_for
from demur.estimators.life import State, decide
from demur.promises.assessment import Assessment
from demur.promises.checks import Answers, Check, audit, by_label, verdict_of
from demur.tables.batch import Batch, one_each
from demur.tables.columns.bands import banded
from demur.tables.columns.targets import name_of
from demur.tables.encoded import Reason, reasons
from demur.tables.given import beside
from demur.tables.truth import Truth
from demur.tables.units import Units, units_of

_SAME_ANSWER = 0.05  # in expected errors; a file may have rounded its numbers
_MOST_DIFFERENT = 0.01  # another machine may decide a row on the threshold otherwise


@dataclass(frozen=True)
class Outcome:
    """For one target. `independent` is false for the calibration rows. `claims` are the promise's parts."""

    independent: bool
    matrix: Array | None
    answers: Answers
    uncertainty: Array
    reasons: Counter[tuple[str, str | None]]
    overall: Check
    claims: list[Check]
    groups: list[Check]
    position: Array

    @property
    def verdict(self) -> str:
        return verdict_of(self.overall, self.claims)


@dataclass(frozen=True)
class Labelled:
    """Rows of one target with their true values, the model's view of them, and what was said."""

    truth: Truth
    rows: Assessment
    said: Decisions
    units: Units
    position: Array
    matrix: Array | None = None
    by: Array | None = None


def on_fresh_rows(
    state: Fitted,
    X: Foreign,
    y: Foreign,
    given: Decisions | None,
    by: Foreign,
    groups: Foreign,
    copies: bool | None,
) -> list[Outcome]:
    """For each target. The rows of a group count once, and so do copies. `given` is what was said of them."""
    whole, assessed, found = labelled_for(state, X, y, groups), state.assess(X), []
    labels = None if by is None else banded(one_each("by", beside(X, "by", by), len(whole)), name_of(by))
    batches = [
        replace(whole, encoded=own.batch.encoded).with_truth(whole.truth[:, j])
        for j, own in enumerate(assessed)
    ]
    usable = np.array([_fresh(head, batch, copies) for head, batch in zip(state.heads, batches, strict=True)])
    usable = usable & usable.all(axis=0) if state.together else usable
    for j, said in enumerate(decide(state, assessed).by_target()):
        rows, schema, kept = assessed[j].rows, state.models[j].schema, usable[j]
        if given is not None:
            said, rows = _as_given(said, rows, given.by_target()[j])
        batch = grouped(schema, batches[j][kept])
        units = units_of(schema, batch, copies) if len(batch) else Units(np.zeros(0, dtype=int))
        by = None if labels is None else labels[kept]
        found.append(Labelled(batch.truth, rows[kept], said[kept], units, batch.position, batch.X, by))
    return judged(state, found)


def on_calibration_rows(state: Fitted, matrices: list[Array], by: list[Array | None]) -> list[Outcome]:
    """For each target, whose calibration rows have these features and labels."""
    found = []
    for head, matrix, labels in zip(state.heads, matrices, by, strict=True):
        evidence, rows = head.evidence, head.evidence.rows
        unfamiliar = np.where(rows.familiar, reasons(1), reasons(1, Reason("unfamiliar", "")))
        said, units = (
            Decisions.of(rows, unfamiliar, head.policy.rule(rows), head.model.range),
            Units(np.arange(len(rows))),
        )
        labels = None if labels is None else banded(labels)
        found.append(Labelled(evidence.truth, rows, said, units, evidence.position, matrix, labels))
    return [replace(outcome, independent=False) for outcome in judged(state, found)]


def judged(state: State, targets: Sequence[Labelled]) -> list[Outcome]:
    """Judge each answer as its policy does, and test each part of the promise."""
    outcomes, right = (
        [],
        [policy.right(own.truth, own.rows) for policy, own in zip(state.policies, targets, strict=True)],
    )
    for policy, own, own_hits in zip(state.policies, targets, right, strict=True):
        hits, said = np.all(right, axis=0) if state.together else own_hits, own.said
        answers = Answers(
            own.truth.value, own.rows.prediction, said.accepted, hits, own.units, own_hits, said.reason
        )
        checks = audit(
            policy.promise, answers, policy.claims(own.rows), 1 if state.together else len(targets)
        )
        groups = [] if own.by is None else by_label(policy.promise, answers, own.by)
        outcomes.append(
            Outcome(
                True,
                own.matrix,
                answers,
                own.rows.uncertainty,
                tally(said.reason),
                *checks,
                groups,
                own.position,
            )
        )
    return outcomes


def _fresh(head: Head, batch: Batch, copies: bool | None) -> Array:
    """Mark the rows that have a true value, and that neither trained nor calibrated the model."""
    if not (fresh := np.isfinite(batch.y)).any():
        return fresh
    batch = batch[fresh]
    units = units_of(head.model.schema, batch, copies)
    overlaps = [seen.overlap(batch.X, batch.y, units) for seen in (head.seen, *head.calibrated)]
    old = np.any([overlap.rows for overlap in overlaps], axis=0)
    found = f"{old.sum():,} of these {len(batch):,} rows equal rows that trained the model or calibrated it"
    if old.all() or not all(overlap.separable for overlap in overlaps):
        raise ValueError(f"{found}, so they cannot test it. Evaluate on fresh rows.")
    if old.any():
        warnings.warn(f"{found}, and are left out.", DemurWarning, stacklevel=5)
    fresh[fresh] = ~old
    return fresh


def _as_given(own: Decisions, rows: Assessment, given: Decisions) -> tuple[Decisions, Assessment]:
    """The answers that were given, once they are known to be this model's."""
    differ = (own.accepted != given.accepted) | (
        np.abs(own.prediction - given.prediction) > _SAME_ANSWER * rows.scale
    )
    if differ.mean() > _MOST_DIFFERENT:
        raise ValueError(
            f"This model did not give these answers: it decides {differ.sum():,} of the {len(differ):,} rows "
            "otherwise. Evaluate the model that gave them, or drop the columns of answers to test this one."
        )
    prediction = np.where(given.accepted, given.prediction, rows.prediction)
    return replace(own, accepted=given.accepted), replace(rows, prediction=prediction)
