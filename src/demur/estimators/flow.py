"""The one flow: Source → split → Schema → Learner → Scorer → Certifier → Policy."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._base import Array, DemurWarning
from demur._base.options import option
from demur._base.progress import report
from demur.columns.roles import date_in_row_order
from demur.data.batch import Batch
from demur.data.rows import sample_positions
from demur.data.seen import Seen
from demur.data.units import Units, find_units
from demur.estimators.model import Model, train
from demur.estimators.split import set_aside
from demur.learners.learner import Learner, Training
from demur.learners.own import OwnLearner
from demur.promises.evidence import Evidence
from demur.promises.policy import Certifier, Policy, UncertifiedWarning
from demur.promises.promise import APPROXIMATE
from demur.scores.scorer import Assessment, Ranking
from demur.sources.origin import Origin
from demur.sources.remainder import Remainder, SetAside
from demur.sources.source import Sample, Source

_REFERENCE_ROWS = 5_000


@dataclass(frozen=True)
class Plan:
    """The parts of a fit, and the settings of the steps between them."""

    learner: Learner
    ranking: Ranking
    certifier: Certifier
    calibration: str = "auto"
    copies: bool | None = None
    gate: float = 1.0
    exempt: tuple[str | int, ...] = ()
    seed: int = 0


@dataclass(frozen=True)
class Fitted:
    """What a fit leaves. `first` is the policy that the `certifier` gave, and `policy` the one in force."""

    model: Model
    seen: Seen
    evidence: Evidence
    certifier: Any
    first: Policy
    policy: Policy
    origin: Origin | None = None


def fit(source: Source, plan: Plan) -> Fitted:
    sample = source.draw(plan.seed)
    warn(sample.doubts)
    batch, schema = sample.batch, sample.schema
    if isinstance(plan.learner, OwnLearner):
        schema.require_features()
    units = find_units(batch.X, batch.y, batch.group, plan.copies)
    _check_learnable(batch, units)
    assumptions = _of_rows(sample, units)
    aside = set_aside(sample, units, plan.calibration, plan.seed)
    kept, held = np.flatnonzero(~aside), np.flatnonzero(aside)

    # Rows that are set aside have a say in each column's type and spelling, and in nothing else.
    table = batch[~aside].table
    schema, lone = (
        (schema.narrowed(table) if len(held) else schema).loosened(plan.gate, plan.exempt).allowing(table)
    )
    batch = batch.with_encoding(schema.encode(batch.table))
    training = Training(batch[~aside], units[kept], plan.seed)
    if not sample.whole:
        later = len(held) * (sample.total / len(batch) if units.grouped or batch.time is not None else 1)
        rest = Remainder(
            source, schema, SetAside.of(batch, units, held), round(sample.total - later), training.batch.rows
        )
        training = replace(training, stream=rest)

    trained = train(plan.learner, plan.ranking, schema, training, lone)
    model, used = trained.model, kept[trained.index]
    passed = training.stream.passed if training.stream else []
    seen = Seen.learn(
        batch.X, batch.y, units, kept if passed else used, next(iter(passed), None), sample.total
    )
    chosen = units[used].representatives(plan.seed)
    reference = trained.as_new[chosen[sample_positions(len(chosen), _REFERENCE_ROWS, plan.seed)]]
    assumptions += model.predictor.assumptions(batch)

    if len(held):
        report("calibrating", len(held))
        evidence = _evidence(model, batch[held], units[held], reference, assumptions, plan.seed)
    else:
        rows, rival = trained.as_new, None if trained.as_new is trained.held_out else trained.held_out
        evidence = Evidence(
            batch.y, rows, units.sizes, batch.position, reference, ("loo", *assumptions), rival
        )[chosen]
    policy = certify(plan.certifier, evidence)
    return Fitted(model, seen, evidence, plan.certifier, policy, policy, sample.origin)


def calibrate(fitted: Fitted, batch: Batch, plan: Plan) -> Fitted:
    """The same model, certified anew on fresh rows."""
    model = fitted.model
    units = find_units(batch.X, batch.y, batch.group, plan.copies)
    overlap = fitted.seen.overlap(batch.X, batch.y, units)
    fresh = ~np.isin(units.codes, units.codes[overlap.rows])
    if not fresh.all():
        if not overlap.separable:
            raise ValueError(
                f"About {overlap.share:.0%} of these rows trained the model, "
                "and they cannot be told from those "
                "that equal a training row by chance. Calibrate on fresh rows alone."
            )
        found = f"{(~fresh).sum()} of these {len(fresh)} rows, or their groups, trained the model"
        if fresh.sum() < max(1, len(fresh) // 10) or overlap.share > 0.9:
            raise ValueError(f"{found}. Calibrate on fresh rows.")
        warn([f"{found}, and are left out of the calibration."])
    batch, units = batch[fresh], units[np.flatnonzero(fresh)]
    batch = model.arranged(batch)
    # Rows that came in time order still do, whatever new rows are given.
    lasting = tuple(code for code in fitted.evidence.assumptions if code in ("order", "drift"))
    assumptions = lasting + _of_units(units) + model.predictor.assumptions(batch)
    evidence = _evidence(model, batch, units, fitted.evidence.reference, assumptions, plan.seed)
    policy = certify(plan.certifier, evidence)
    return replace(fitted, evidence=evidence, certifier=plan.certifier, first=policy, policy=policy)


def certify(certifier: Certifier, evidence: Evidence) -> Policy:
    if "memorised" in evidence.assumptions:
        warn([f"Take care: {APPROXIMATE['memorised']}. Give rows that it has not seen."])
    policy = certifier.certify(evidence)
    announce(certifier, policy, evidence)
    return policy


def announce(certifier: Certifier, policy: Policy, evidence: Evidence) -> None:
    """Warn where the policy is not what was asked for."""
    if policy.promise.certified:
        warn(certifier.shortfalls(policy, evidence))
    else:
        warnings.warn(str(policy.promise), UncertifiedWarning, stacklevel=5)


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, DemurWarning, stacklevel=4)


def _evidence(
    model: Model, batch: Batch, units: Units, reference: Assessment, assumptions: tuple[str, ...], seed: int
) -> Evidence:
    chosen: Array = units.representatives(seed)
    rows = model.assess(some := batch[chosen])[0]
    return Evidence(some.y, rows, units.sizes[chosen], some.position, reference, assumptions)


def _check_learnable(batch: Batch, units: Units) -> None:
    if units.count < 5:
        remedy = f" If equal rows are independent, give {option('copies', False)}." * bool(units.equal)
        raise ValueError(
            f"There is {units.count} sample(s), counting groups and copies once. Give at least 5.{remedy}"
        )
    if np.ptp(batch.y) == 0:
        raise ValueError(
            f"y is {batch.y[0] + 0.0:g} in every row, so there is nothing to learn. Check the target."
        )


def _of_rows(sample: Sample, units: Units) -> tuple[str, ...]:
    """What a promise from these rows assumes."""
    ordered = sample.batch.time is not None
    date = None if ordered else date_in_row_order(sample.schema, sample.batch)
    if date:
        advice = (
            f"If rows change over time, give that column as {option('order')}, to calibrate on the latest."
        )
        warn([f"The rows run in order of {date!r}, and the promise assumes no drift. {advice}"])
    found = {"order": ordered, "drift": date, "sampled groups": units.grouped and not sample.whole}
    return tuple(code for code, holds in found.items() if holds) + _of_units(units)


def _of_units(units: Units) -> tuple[str, ...]:
    merged = len(units.codes) - units.count
    if units.equal == "unsure" and merged:
        ways = (
            f"Give {option('copies', True)} if they are copies, "
            f"or {option('copies', False)} if they are independent."
        )
        found = (
            "Some rows equal others, and the table does not show whether they are copies or equal by chance."
        )
        warn([f"{found} The promise allows for both, which can widen it. {ways}"])
    merged_many = units.equal == "copies" and merged > 0.01 * len(units.codes)
    equal = (
        (units.equal,)
        if units.equal == "chance" or merged_many or (units.equal == "unsure" and merged)
        else ()
    )
    return ("groups",) * units.grouped + equal
