"""What a model did with labelled rows that it had not seen."""

import warnings
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._utils import Array, DemurWarning
from demur.estimators.decisions import Decisions, tally
from demur.estimators.fitting import labelled_for
from demur.estimators.flow import Fitted
from demur.estimators.several import Parts, Several, assess_with, heads_of
from demur.promises.assessment import Assessment
from demur.promises.checks import Answers, Check, audit, by_label
from demur.tables.batch import Batch, one_each
from demur.tables.columns.bands import banded
from demur.tables.encoded import Reason, reasons
from demur.tables.given import beside
from demur.tables.units import Units, find_units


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
        return "broken" if any(claim.broken for claim in self.claims) else self.overall.verdict


@dataclass(frozen=True)
class _Rows:
    """Labelled rows, what was said of them, and whether each answer would be right."""

    matrix: Array | None
    y: Array
    said: Assessment
    unfamiliar: Array
    units: Units
    by: Array | None
    hits: Array
    position: Array


def fresh(parts: Parts, X: Any, y: Any, by: Any, groups: Any, copies: bool | None) -> list[Outcome]:
    """The outcome on new rows, for each target. Those of one of `groups` count once, and so do copies."""
    whole, heads, found = labelled_for(parts, X, y, groups), heads_of(parts), []
    labels = None if by is None else banded(one_each("by", beside(X, "by", by), len(whole)))
    Y = whole.y.reshape(len(whole), -1)
    known = np.isfinite(Y).all(axis=1, keepdims=True) & np.isfinite(Y) if _together(parts) else np.isfinite(Y)
    for head, (read, said, unfamiliar), y, own in zip(
        heads, assess_with(parts, X), Y.T, known.T, strict=True
    ):
        batch = replace(whole, y=y, encoded=read.encoded)[own]
        units, hits = _independent(head, batch, copies), head.policy.hits(said[own], batch.y)
        found.append(
            _Rows(
                batch.X,
                batch.y,
                said[own],
                unfamiliar[own],
                units,
                None if labels is None else labels[own],
                hits,
                batch.position,
            )
        )
    return _judged(parts, True, found)


def calibrated(parts: Parts, matrices: list[Array], by: list[Array | None]) -> list[Outcome]:
    """The outcome on each target's calibration rows, whose features and labels these are."""
    found = []
    for head, matrix, labels in zip(heads_of(parts), matrices, by, strict=True):
        y, said = head.evidence.y, head.evidence.rows
        unfamiliar = np.where(said.familiar, reasons(1), reasons(1, Reason("unfamiliar", "")))
        units, labels = Units(np.arange(len(y))), None if labels is None else banded(labels)
        found.append(
            _Rows(
                matrix, y, said, unfamiliar, units, labels, head.policy.hits(said, y), head.evidence.position
            )
        )
    return _judged(parts, False, found)


def _together(parts: Parts) -> bool:
    return isinstance(parts, Several) and bool(parts.yardsticks)


def _independent(head: Fitted, batch: Batch, copies: bool | None) -> Units:
    if not len(batch):
        return Units(np.zeros(0, dtype=int))
    units = find_units(batch.X, batch.y, batch.group, copies)
    if (overlap := head.seen.overlap(batch.X, batch.y, units)).rows.any():
        found = f"{overlap.rows.sum():,} of these {len(batch):,} rows equal rows that trained the model"
        if overlap.share > 0.5:
            raise ValueError(f"{found}, so they cannot test it. Evaluate on fresh rows.")
        warnings.warn(
            f"{found}. Unless that is chance, these results flatter it.", DemurWarning, stacklevel=4
        )
    return units


def _judged(parts: Parts, independent: bool, targets: list[_Rows]) -> list[Outcome]:
    outcomes, together = [], _together(parts)
    for head, rows in zip(heads_of(parts), targets, strict=True):
        policy, said = head.policy, rows.said
        decisions = Decisions.of(said, rows.unfamiliar, policy.rule(said))
        hits = np.all([one.hits for one in targets], axis=0) if together else rows.hits
        answers = Answers(
            rows.y, said.prediction, decisions.accepted, hits, rows.units, rows.hits, decisions.reason
        )
        checks = audit(policy.promise, answers, policy.claims(said), 1 if together else len(targets))
        groups = [] if rows.by is None else by_label(policy.promise, answers, rows.by)
        outcomes.append(
            Outcome(
                independent,
                rows.matrix,
                answers,
                said.uncertainty,
                tally(decisions.reason),
                *checks,
                groups,
                rows.position,
            )
        )
    return outcomes
