"""The one flow: Source → split → Schema → Learner → Scorer → Certifier → Policy."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._utils import Array, DemurWarning
from demur._utils.options import option
from demur._utils.progress import report
from demur.estimators.arguments import range_of
from demur.estimators.learners.learner import Learner, Training
from demur.estimators.model import Model, train
from demur.estimators.scores.scorer import Ranking
from demur.estimators.split import set_aside
from demur.promises.assessment import Assessment
from demur.promises.evidence import Evidence
from demur.promises.policy import Certifier, Policy, UncertifiedWarning
from demur.promises.promise import APPROXIMATE
from demur.promises.segmented import Segmented
from demur.promises.segments import Segments
from demur.promises.shift import reweighted
from demur.solvers.rows import sample_positions
from demur.tables.batch import Batch
from demur.tables.columns.learning import with_effects
from demur.tables.columns.roles import date_in_row_order
from demur.tables.seen import Seen
from demur.tables.sources.origin import Origin
from demur.tables.sources.remainder import Remainder, SetAside
from demur.tables.sources.source import Sample, Source
from demur.tables.units import Units, find_units

_REFERENCE_ROWS = 5_000
_LASTING = ("order", "drift", "weights", "gaps")


@dataclass(frozen=True)
class Plan:
    """The parts of a fit, and the settings of the steps between them."""

    learner: Learner
    ranking: Ranking
    calibration: str = "auto"
    copies: bool | None = None
    gate: float = 1.0
    exempt: tuple[str | int, ...] = ()
    each: str | int | None = None
    target_range: Any = None
    seed: int = 0


@dataclass(frozen=True)
class Tested:
    """A model and the evidence on it, before any promise. `X` has the features of the evidence's rows."""

    model: Model
    seen: Seen
    evidence: Evidence
    X: Array
    origin: Origin | None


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


def learn(source: Source, sample: Sample, plan: Plan) -> Tested:
    """Train a model on a source, of which `sample` was drawn, and gather evidence on it."""
    batch, schema = sample.batch, sample.schema
    if plan.each is not None:
        Segments.find(plan.each, schema)
    plan.learner.check(schema)
    units = find_units(batch.X, batch.y, batch.group, plan.copies)
    check_learnable(batch, units)
    aside = set_aside(sample, units, plan.calibration, plan.seed)
    limits = range_of(plan.target_range, batch.y if plan.target_range is not None else batch.y[~aside])
    assumptions = _of_rows(sample, units)
    kept, held = np.flatnonzero(~aside), np.flatnonzero(aside)

    # Rows that are set aside have a say in each column's type and spelling, and in nothing else.
    table = batch[~aside].table
    schema = (schema.narrowed(table) if len(held) else schema).loosened(plan.gate, plan.exempt)
    schema, lone = schema.allowing(table)
    schema, own = with_effects(schema, batch[~aside], units[kept].codes, plan.seed)
    batch = batch.with_encoding(schema.encode(batch.table)) if len(held) or schema.effects else own
    training = Training(own, units[kept], plan.seed)
    if not sample.whole:
        later = len(held) * (sample.total / len(batch) if units.grouped or batch.time is not None else 1)
        left, count = SetAside.of(batch, units, held), round(sample.total - later)
        training = replace(training, stream=Remainder(source, schema, left, count, training.batch.rows))

    trained = train(plan.learner, plan.ranking, schema, training, lone, plan.each, limits)
    model, used = trained.model, kept[trained.index]
    whole = next(iter(training.stream.passed), None) if training.stream else None
    seen = Seen.learn(
        batch.X, batch.y, units, kept if whole or trained.saw_all else used, whole, sample.total
    )
    typical = _one_of_each(units[used], batch.calibrates[used] | ~batch.calibrates[used].any(), plan.seed)
    reference = trained.as_new[typical[sample_positions(len(typical), _REFERENCE_ROWS, plan.seed)]]
    assumptions += model.predictor.assumptions(batch)

    if len(held):
        report("calibrating", len(held))
        evidence, X = _gather(
            model, batch, units, aside & batch.calibrates, reference, assumptions, plan.seed
        )
    else:
        rival = None if trained.as_new is trained.held_out else trained.held_out
        sizes, codes = units.counting(batch.calibrates)[used], ("loo", *assumptions)
        evidence = Evidence(
            batch.y[used], trained.as_new, sizes, batch.position[used], reference, codes, rival
        )
        evidence, X = evidence[typical], own.X[used[typical]]
    return Tested(model, seen, evidence, X, sample.origin)


def retest(fitted: Fitted, batch: Batch, plan: Plan) -> Tested:
    """Gather new evidence on the same model, from fresh rows."""
    model = fitted.model
    batch = batch.with_encoding(model.read(batch.table).encoded)
    units = find_units(batch.X, batch.y, batch.group, plan.copies)
    overlap = fitted.seen.overlap(batch.X, batch.y, units)
    fresh = ~np.isin(units.codes, units.codes[overlap.rows])
    if not fresh.all():
        if not overlap.separable:
            raise ValueError(
                f"About {overlap.share:.0%} of these rows trained the model, and they cannot be told from "
                "those that equal a training row by chance. Calibrate on fresh rows alone."
            )
        found = f"{(~fresh).sum()} of these {len(fresh)} rows, or their groups, trained the model"
        if fresh.sum() < max(1, len(fresh) // 10) or overlap.share > 0.9:
            raise ValueError(f"{found}. Calibrate on fresh rows.")
        warn([f"{found}, and are left out of the calibration."])
    batch, units = batch[fresh], units[np.flatnonzero(fresh)]
    batch = model.arranged(batch)
    # Rows that came in time order still do, whatever new rows are given.
    lasting = tuple(code for code in fitted.evidence.assumptions if code in _LASTING)
    assumptions = lasting + _of_units(units) + model.predictor.assumptions(batch)
    reference = fitted.evidence.reference
    evidence, X = _gather(model, batch, units, batch.calibrates, reference, assumptions, plan.seed)
    return Tested(model, fitted.seen, evidence, X, fitted.origin)


def shifted(tested: Tested, pool: Batch, rows: Assessment, seed: int) -> Tested:
    """The same, with the evidence weighted to resemble a pool, of whose `rows` this was said."""
    report("weighing the calibration rows", len(tested.X))
    return replace(tested, evidence=reweighted(tested.evidence, tested.X, rows, pool.X, seed))


def certify(tested: Tested, request: Certifier) -> Fitted:
    model, evidence = tested.model, tested.evidence
    if "memorised" in evidence.assumptions:
        warn([f"Take care: {APPROXIMATE['memorised']}. Give rows that it has not seen."])
    certifier = Segmented(request, model.segments) if model.segments else request
    policy = certifier.certify(evidence)
    announce(certifier, policy, evidence)
    return Fitted(model, tested.seen, evidence, certifier, policy, policy, tested.origin)


def announce(certifier: Certifier, policy: Policy, evidence: Evidence) -> None:
    """Warn where the policy is not what was asked for."""
    if policy.promise.certified:
        warn(certifier.shortfalls(policy, evidence))
    else:
        warnings.warn(str(policy.promise), UncertifiedWarning, stacklevel=5)


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, DemurWarning, stacklevel=4)


def _one_of_each(units: Units, among: Array, seed: int) -> Array:
    """One random row of each unit, `among` those marked."""
    rows = np.flatnonzero(among)
    return rows[units[rows].representatives(seed)]


def _gather(
    model: Model,
    batch: Batch,
    units: Units,
    among: Array,
    reference: Assessment,
    assumptions: tuple[str, ...],
    seed: int,
) -> tuple[Evidence, Array]:
    some = batch[chosen := _one_of_each(units, among, seed)]
    rows, sizes = model.assess(some)[0], units.counting(among)[chosen]
    return Evidence(some.y, rows, sizes, some.position, reference, assumptions), some.X


def check_learnable(batch: Batch, units: Units) -> None:
    if units.count < (5 if units.grouped or len(batch) < 10 else 4):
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
    date = None if ordered else date_in_row_order(sample.schema, sample.batch[sample.batch.calibrates])
    if date:
        advice = (
            f"If rows change over time, give that column as {option('order')}, to calibrate on the latest."
        )
        warn([f"The rows run in order of {date!r}, and the promise assumes no drift. {advice}"])
    found = {
        "order": ordered,
        "drift": date,
        "sampled groups": units.grouped and not sample.whole,
        "weights": sample.batch.weight is not None,
    }
    return tuple(code for code, holds in found.items() if holds) + _of_units(units) + sample.assumptions


def _of_units(units: Units) -> tuple[str, ...]:
    # A few equal rows among many change nothing, however they are read.
    matters = units.equal == "chance" or len(units.codes) - units.count > 0.01 * len(units.codes)
    if matters and units.equal == "unsure":
        warn(
            [
                "Some rows equal others, and the table does not show whether they are copies or equal by "
                f"chance. The promise allows for both, which can widen it. Give {option('copies', True)} if "
                f"they are copies, or {option('copies', False)} if they are independent."
            ]
        )
    return ("groups",) * units.grouped + (units.equal,) * bool(matters and units.equal)
