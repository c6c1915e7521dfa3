"""The flow: Source → Schema → Learner → Scorer → Forecaster → Goal → Evidence → Certifier → Policy."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from demur._utils import Array, DemurWarning, Foreign
from demur._utils.options import option
from demur._utils.progress import report
from demur.estimators.arguments import Range, range_of
from demur.estimators.entities import Offsets, grouped, settle_entities
from demur.estimators.fitted import Head
from demur.estimators.forecasting import forecasting
from demur.estimators.learners.learner import Learner, Training
from demur.estimators.learners.logs import from_logs, log_floor
from demur.estimators.model import Model, Trained, scored
from demur.estimators.order import clock_in_row_order, order_that_matters
from demur.estimators.preparing import Prepared, cross_fitted, imputed, in_logs
from demur.estimators.scores.goal import Goal
from demur.estimators.scores.scorer import Ranking
from demur.estimators.split import check_calibration, later_half, set_aside
from demur.promises.assessment import Assessment
from demur.promises.evidence import Evidence
from demur.promises.policy import Certifier, Policy, UncertifiedWarning
from demur.promises.segmented import Segmented
from demur.promises.segments import Segments
from demur.promises.shift import reweighted
from demur.solvers.rows import sample_positions
from demur.solvers.tobit import Tobit
from demur.tables.batch import Batch
from demur.tables.columns.schema import Schema
from demur.tables.seen import Seen
from demur.tables.sources.origin import Origin
from demur.tables.sources.remainder import Remainder, SetAside
from demur.tables.sources.source import Sample, Source
from demur.tables.units import Units, units_of

_REFERENCE_ROWS, _LATER_ROWS = 5_000, 20_000
_IN_TIME = {"stretches", "order", "drift"}


@dataclass(frozen=True)
class Plan:
    """The parts of a fit, and the settings of the steps between them.

    Unless `shuffled`, the rows are tested for time order. Unless `independent`, a column may name entities.
    With `forecasts` the model gives a distribution, and then it can aim its answers at a `goal`. `window`
    lets it answer with the centre of the likeliest window.
    """

    learner: Learner
    ranking: Ranking
    calibration: str = "auto"
    copies: bool | None = None
    gate: float = 1.0
    exempt: tuple[str | int, ...] = ()
    each: str | int | None = None
    target_range: Foreign = None
    seed: int = 0
    together: bool = False
    shuffled: bool = False
    independent: bool = False
    target_scale: str = "linear"
    forecasts: bool = False
    goal: Goal | None = None
    window: bool = False


@dataclass(frozen=True)
class Tested:
    """A model and the evidence on it, before any promise. `X` has the features of the evidence's rows."""

    model: Model
    seen: Seen
    evidence: Evidence
    X: Array
    origin: Origin | None
    calibrated: tuple[Seen, ...] = ()


def learn(source: Source, sample: Sample, plan: Plan) -> Tested:
    """Train a model on a source, of which `sample` was drawn, and gather evidence on it."""
    sample = _settled(sample, plan)
    batch, units = sample.batch, units_of(sample.schema, sample.batch, plan.copies)
    check_learnable(batch, units)
    time = batch.time if batch.time is not None or plan.shuffled else clock_in_row_order(sample.schema, batch)
    aside = (
        set_aside(sample, units, plan.calibration, plan.each is not None, plan.seed)
        if time is None
        else np.zeros(len(batch), bool)
    )
    limits = range_of(
        plan.target_range, batch.truth if plan.target_range is not None else batch.truth[~aside]
    )
    batch = batch.with_truth(batch.truth.within(*limits))
    calibrates_itself = time is None and not aside.any()
    trained = _train(plan, replace(sample, batch=batch), units, aside, limits, source, calibrates_itself)
    model, used = trained.model, np.flatnonzero(~aside)[trained.index]
    if aside.any() or model.schema.effects:
        batch = batch.with_encoding(model.schema.encode(batch.table))
    one_per_unit = _one_of_each(
        units[used], batch.calibrates[used] | ~batch.calibrates[used].any(), plan.seed
    )
    assumptions = _assumed(sample, units) + model.predictor.assumptions(model.arranged(batch))
    if time is None and not plan.shuffled:
        time = order_that_matters(model, batch, used[one_per_unit], trained.held_out[one_per_unit], plan.seed)

    if time is not None:
        evidence = _tried_later(plan, replace(sample, batch=batch), units, time, model, assumptions)
    elif aside.any():
        report("calibrating", int(aside.sum()))
        chosen = _one_of_each(units, aside & batch.calibrates, plan.seed)
        evidence = _evidence(
            batch,
            units,
            chosen,
            model.assess(batch[chosen])[0],
            _reference(trained, one_per_unit),
            assumptions,
        )
    else:
        evidence = _evidence(
            batch,
            units,
            used[one_per_unit],
            trained.as_new[one_per_unit],
            _reference(trained, one_per_unit),
            ("loo", *assumptions),
        )
        evidence = replace(
            evidence, held_out=None if trained.as_new is trained.held_out else trained.held_out[one_per_unit]
        )

    saw = np.flatnonzero(~aside) if trained.whole or trained.saw_all else used
    seen = Seen.learn(batch.X, batch.y, units, saw, trained.whole, sample.total)
    calibrated = (Seen.of(batch[aside], units[np.flatnonzero(aside)]),) if aside.any() else ()
    X = batch.X[np.searchsorted(batch.position, evidence.position)]
    return Tested(model, seen, evidence, X, sample.origin, calibrated)


def _settled(sample: Sample, plan: Plan) -> Sample:
    """The sample with its columns of entities settled, and checked against the plan."""
    schema, batch = settle_entities(sample.schema, sample.batch, not plan.independent), sample.batch
    if schema is not sample.schema:
        batch = batch.with_encoding(schema.encode(batch.table))
    if plan.each is not None:
        Segments.find(plan.each, schema)
    plan.learner.check(schema)
    check_calibration(sample, plan.calibration)
    by_entity = grouped(schema, batch)
    assumptions = sample.assumptions + (("entities",) if by_entity is not batch else ())
    return replace(sample, schema=schema, batch=by_entity, assumptions=assumptions)


def _train(
    plan: Plan,
    sample: Sample,
    units: Units,
    aside: Array,
    limits: Range,
    source: Source | None,
    calibrates_itself: bool,
) -> Trained:
    """Fit to the rows that are not set aside. If it `calibrates_itself`, no held-out result may leak."""
    batch, kept = sample.batch[~aside], units[np.flatnonzero(~aside)]
    # Rows that are set aside have a say in each column's type and spelling, and in nothing else.
    schema = sample.schema.narrowed(batch.table) if aside.any() else sample.schema
    schema, lone = schema.loosened(plan.gate, plan.exempt).allowing(batch.table)
    if any(column.role for column in schema.columns):
        batch = replace(batch, table=schema.arranged(batch.table))
    floor = log_floor(plan.target_scale, batch, kept.codes, plan.ranking.relative, plan.seed)
    prepared = Prepared.of(schema, batch, kept.codes, plan.seed, floor)
    schema, training = prepared.schema, Training(prepared.batch, kept, plan.seed, schema=prepared.schema)
    if source is not None and not sample.whole:
        everything = sample.batch.with_encoding(schema.encode(sample.batch.table))
        left_out = SetAside.of(everything, units, np.flatnonzero(aside))
        count = round(sample.total - aside.sum() * (sample.total / len(aside) if units.grouped else 1))
        prepare = partial(_prepare, schema, prepared.tobit, floor, limits)
        training = replace(
            training, stream=Remainder(source, schema, left_out, count, training.batch.rows, prepare)
        )
    learned = plan.learner.fit(training)
    if calibrates_itself and (prepared.tobit or (schema.effects and not learned.predictor.reads_table)):
        learned = cross_fitted(plan.learner, prepared, training, learned)
    if floor is not None:
        logs = training.batch.rows.y
        learned = from_logs(learned, logs[learned.index], kept[learned.index].codes, plan.seed)
        linear = np.where(batch.truth.censored, np.exp(logs), batch.y)
        training = replace(training, batch=replace(training.batch, imputed=linear))
    ranking = replace(plan.ranking, proportional=floor is not None)
    trained = scored(learned, ranking, schema, training, lone, plan.each, limits)
    if schema.entities and not learned.predictor.reads_table:
        rows = training.batch[trained.index]
        offsets = Offsets.learn(schema, rows, trained.held_out.prediction, trained.model.predict(rows))
        trained = replace(trained, model=replace(trained.model, offsets=offsets))
    if plan.forecasts:
        trained = forecasting(trained, training, plan.goal, plan.ranking.worst_case)
    return replace(trained, whole=next(iter(training.stream.passed), None) if training.stream else None)


def _prepare(schema: Schema, tobit: Tobit | None, floor: float | None, limits: Range, batch: Batch) -> Batch:
    return in_logs(floor, imputed(tobit, grouped(schema, batch).with_truth(batch.truth.within(*limits))))


def _tried_later(
    plan: Plan, sample: Sample, units: Units, time: Array, model: Model, assumptions: tuple[str, ...]
) -> Evidence:
    """Evidence for rows in time order: how a second model, fitted to the earlier half, fared on the later."""
    batch, later = sample.batch, later_half(sample.batch, units, time)
    report("trying it on the later rows", int(later.sum()))
    check_learnable(
        batch[~later], units[np.flatnonzero(~later)], _EARLIER_HALF.format(option("order", False))
    )
    # Its scores must be of the same kind as the model's, which has no goal if any value is only a limit.
    early = _train(
        replace(plan, each=None, goal=plan.goal if model.goal else None),
        sample,
        units,
        later,
        model.range,
        None,
        False,
    )
    chosen = _one_of_each(units, later & batch.calibrates, plan.seed)
    chosen = chosen[sample_positions(len(chosen), _LATER_ROWS, plan.seed)]
    rows = model.placed(batch[chosen], early.model.assess(early.model.read(batch[chosen].table))[0])
    reference = model.placed(batch[~later][early.index], early.as_new)
    reference = reference[sample_positions(len(reference), _REFERENCE_ROWS, 0)]
    evidence = _evidence(batch, units, chosen, rows, reference, ("stretches", *assumptions))
    return replace(evidence, time=np.argsort(np.argsort(time[chosen], kind="stable")))


_EARLIER_HALF = " That is in the earlier half of the rows, which come in time order. If they do not, give {}."


def retest(head: Head, batch: Batch, plan: Plan) -> Tested:
    """Gather new evidence on the same model, from fresh rows."""
    model, reference = replace(head.model, unreached=None), head.evidence.reference
    if model.goal and model.goal.criterion != (plan.goal and plan.goal.criterion):
        # The risks are for another request. A tolerance's still rank the rows well, and a limit's do not.
        reference = replace(reference, risk=None)
        model = model if model.goal.ranks or model.goal.window else replace(model, goal=None)
    given = batch.with_encoding(model.read(batch.table).encoded)
    batch = grouped(model.schema, given)
    lasting = tuple(code for code in head.evidence.assumptions if code in ("weights", "gaps"))
    lasting += ("entities",) if batch is not given else ()
    units = units_of(model.schema, batch, plan.copies)
    fresh = np.flatnonzero(_fresh(head, batch, units, plan.copies))
    batch, units = batch[fresh], units[fresh]
    assumptions = (
        lasting + _of_rows(batch, units, lasting) + model.predictor.assumptions(model.arranged(batch))
    )
    chosen = _one_of_each(units, batch.calibrates, plan.seed)
    evidence = _evidence(batch, units, chosen, model.assess(batch[chosen])[0], reference, assumptions)
    time = None
    if not plan.shuffled:
        time = clock_in_row_order(model.schema, batch)
        time = order_that_matters(model, batch, chosen, evidence.rows, plan.seed) if time is None else time
        # Rows that came in time order still do, whatever these show.
        time = batch.position if time is None and _IN_TIME & set(head.evidence.assumptions) else time
    if time is not None:
        evidence = replace(evidence, assumptions=("stretches", *assumptions), time=time[chosen])
    calibrated = (*head.calibrated, Seen.of(batch, units))
    return Tested(model, head.seen, evidence, batch.X[chosen], head.origin, calibrated)


def _fresh(head: Head, batch: Batch, units: Units, copies: bool | None) -> Array:
    """Mark the rows whose unit did not train the model, as a row, a replicate or an entity."""
    overlap, model = head.seen.overlap(batch.X, batch.y, units), head.model
    if overlap.rows.any() and not overlap.separable:
        raise ValueError(
            f"About {overlap.share:.0%} of these rows trained the model, and they cannot be told from "
            "those that equal a training row by chance. Calibrate on fresh rows alone."
        )
    known, replicates = overlap.rows, head.seen.feature_overlap(batch.X)
    if replicates.separable and copies is not False:
        known = known | replicates.rows
    if model.offsets:
        known = known | (model.offsets(model.schema, batch) != 0)
    fresh = ~np.isin(units.codes, units.codes[known])
    if not fresh.all():
        finding = f"{(~fresh).sum()} of these {len(fresh)} rows, or their groups, trained the model"
        if fresh.sum() < max(1, len(fresh) // 10) or overlap.share > 0.9:
            raise ValueError(f"{finding}. Calibrate on fresh rows.")
        warn([f"{finding}, and are left out of the calibration."])
    return fresh


def shifted(tested: Tested, pool: Batch, rows: Assessment, seed: int) -> Tested:
    """Weight the evidence to resemble a `pool`. `rows` is the model's assessment of the pool."""
    report("weighing the calibration rows", len(tested.X))
    schema = tested.model.schema
    columns = [schema.columns[source].name for source in schema.sources]
    evidence, unreached = reweighted(tested.evidence, tested.X, rows, pool.X, columns, seed)
    return replace(tested, model=replace(tested.model, unreached=unreached), evidence=evidence)


def certify(tested: Tested, request: Certifier) -> Head:
    model, evidence = tested.model, tested.evidence
    certifier = Segmented(request, model.segments) if model.segments else request
    policy = certifier.certify(evidence)
    announce(certifier, policy, evidence)
    return Head(
        model, tested.seen, evidence, certifier, policy, policy, tested.origin, tested.calibrated, request
    )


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


def _reference(trained: Trained, one_per_unit: Array) -> Assessment:
    return trained.as_new[one_per_unit[sample_positions(len(one_per_unit), _REFERENCE_ROWS, 0)]]


def _evidence(
    batch: Batch,
    units: Units,
    chosen: Array,
    rows: Assessment,
    reference: Assessment,
    assumptions: tuple[str, ...],
) -> Evidence:
    """From what was said of the `chosen` rows, one of each unit."""
    truth, sizes = batch.truth[chosen], units.counting(batch.calibrates)[chosen]
    return Evidence(truth.value, rows, sizes, batch.position[chosen], reference, assumptions, far=truth.far)


def check_learnable(batch: Batch, units: Units, remark: str = "") -> None:
    if units.count < (5 if units.grouped or len(batch) < 10 else 4):
        remedy = f" If equal rows are independent, give {option('copies', False)}." if units.equal else ""
        raise ValueError(
            f"There is {units.count} sample(s), counting groups and copies once. "
            f"Give at least 5.{remedy}{remark}"
        )
    if np.ptp(batch.y) == 0:
        raise ValueError(
            f"y is {batch.y[0] + 0.0:g} in every row, so there is nothing to learn. Check the target.{remark}"
        )


def _assumed(sample: Sample, units: Units) -> tuple[str, ...]:
    """What a promise from a sample assumes."""
    holding = {
        "sampled groups": units.grouped and not sample.whole,
        "weights": sample.batch.weight is not None,
    }
    of_rows = _of_rows(sample.batch, units, sample.assumptions)
    return tuple(code for code, holds in holding.items() if holds) + of_rows + sample.assumptions


def _of_rows(batch: Batch, units: Units, known: tuple[str, ...]) -> tuple[str, ...]:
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
    holding = {
        "groups": units.grouped and "entities" not in known,
        units.equal: matters and bool(units.equal),
        "censored": batch.truth.censored.any(),
    }
    return tuple(code for code, holds in holding.items() if holds)
