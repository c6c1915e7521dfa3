"""The flow: Source → Links → Splits → a model, and a refit for each split → Evidence → Certifier → Policy."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from demur._utils import Array, DemurWarning
from demur._utils.options import option
from demur._utils.progress import report
from demur.estimators.arguments import range_of
from demur.estimators.fitted import TargetState
from demur.estimators.guesses import best_guess
from demur.estimators.model import Model
from demur.estimators.order import clock_in_row_order, order_that_matters
from demur.estimators.refits import (
    Trial,
    check_calibration,
    evidence_from,
    fair_rows,
    holdout,
    in_folds,
    later_half,
    one_of_each,
    refitted,
)
from demur.estimators.training import Plan, TrainedModel, explainable, train, tries_new
from demur.promises.assessment import Assessment
from demur.promises.clustered import Clustered
from demur.promises.evidence import Evidence
from demur.promises.policy import Certifier, Policy, UncertifiedWarning, beside_a_guess
from demur.promises.segments import Segmented, Segments
from demur.promises.shift import reweighted
from demur.solvers.rows import Rows
from demur.tables.batch import Batch
from demur.tables.columns.schema import Schema
from demur.tables.link_search import Links, find_links
from demur.tables.relations import Relations, Seen, linked, spelling
from demur.tables.source import Origin, Sample, Source
from demur.tables.streams import Remainder, SetAside
from demur.tables.units import Units, joined, units_of

_NEW_CLUSTER_ROWS = 5_000  # that a model learns from, to be tried on new clusters
_IN_TIME = {"stretches", "order", "drift"}
_EARLIER_HALF = " That is in the earlier half of the rows, which come in time order. If they do not, give {}."


@dataclass(frozen=True)
class TestedModel:
    """A model and the evidence on it, before any promise. `X` has the features of the evidence's rows."""

    model: Model
    relations: Relations
    evidence: Evidence
    X: Array
    origin: Origin


def links_in(sample: Sample, plan: Plan, in_time: bool = False) -> Links:
    schema, batch = sample.schema, sample.batch
    if plan.independent:
        return Links()
    each = None if plan.each is None else Segments.find(plan.each, schema)
    pinned = {*sample.pinned, *plan.learner.pinned(schema), *([] if each is None else [each])}
    in_time = in_time or _time_of(sample, plan) is not None
    links = find_links(schema, batch, units_of(schema, batch, plan.copies), pinned, in_time, plan.copies)
    entities = tuple(i for i in links.entities if plan.learner.takes_new_levels(schema, batch, i))
    return replace(links, entities=entities)


def learn(source: Source, sample: Sample, plan: Plan, links: Links | None = None) -> TestedModel:
    """Train a model on a source, of which `sample` was drawn, and gather evidence on it.

    The `links` among its rows are looked for, unless they are given.
    """
    batch = sample.batch
    if plan.each is not None:
        Segments.find(plan.each, sample.schema)
    plan.learner.check(sample.schema)
    check_calibration(sample, plan.calibration)
    check_learnable(batch, units := units_of(sample.schema, batch, plan.copies))
    range_of(plan.target_range, batch.truth)
    if plan.ranking.worst_case and batch.truth.censored.any():
        plan = replace(plan, goal=None)  # such a row counts as a miss, which no distribution shows
    fit = _Fit(source, sample, plan, units, links or links_in(sample, plan), time := _time_of(sample, plan))
    # Neighbours in time share values, which may have passed for links.
    if time is None and not plan.shuffled and (time := fit.order()) is not None and fit.links.names:
        links = links or links_in(sample, plan, in_time=True)
        fit = fit if links.names == fit.links.names else _Fit(source, sample, plan, units, links, time)
    evidence, index = fit.at_random() if time is None else fit.in_time(time)
    guess = best_guess(fit.model, fit.batch, fit.units, index, evidence.rows.novelties, time)
    evidence = replace(evidence, guess=guess)
    return TestedModel(fit.model, fit.relations(), evidence, fit.batch.X[index], sample.origin)


def _time_of(sample: Sample, plan: Plan) -> Array | None:
    batch = sample.batch
    return batch.time if batch.time is not None or plan.shuffled else clock_in_row_order(sample.schema, batch)


class _Fit:
    """The `model` of a source, and the ways to try it. `batch` is the sample as that model reads it."""

    def __init__(
        self, source: Source, sample: Sample, plan: Plan, units: Units, links: Links, time: Array | None
    ) -> None:
        self._source, self._plan, self.links = source, plan, links
        self._sample = sample = replace(sample, schema=links.typed(sample.schema, batch := sample.batch))
        self.units = linked(units, links.once, sample.schema, batch)
        check_learnable(batch, self.units, links.remark)
        in_parts = plan.each is not None or bool(links.apart)
        aside = holdout(sample, self.units, plan.calibration, in_parts, plan.seed) if time is None else None
        self._aside, self._kept = aside, aside.train if aside else np.ones(len(batch), dtype=bool)
        self._trained = trained = self._train(self._kept, None if sample.whole else self._stream)
        self._taught, model = np.flatnonzero(self._kept)[trained.index], explainable(trained)
        batch = batch.with_encoding(model.read(batch.table).encoded).with_truth(
            batch.truth.within(*model.range)
        )
        if plan.each is not None:
            segments = Segments.learn(
                plan.each, model.schema, batch[self._taught], trained.held_out.prediction
            )
            model = replace(model, segments=segments)
        self.model, self.batch = model, batch
        self._assumptions = (
            *_assumed(sample, units),
            *["links"] * bool(links.names),
            *model.predictor.assumptions(model.arranged(batch)),
        )

    def order(self) -> Array | None:
        """Each row's time, if the model's own held-out errors show an order."""
        model, batch, units, index = self.model, self.batch, self.units, self._taught
        for link in model.links:  # the rows of a cluster that come together are alike for that reason
            if np.count_nonzero(np.diff(codes := link.codes(model.schema, batch))) < 2 * codes.max():
                units = linked(units, (link,), model.schema, batch)
        some = fair_rows(units[index], batch.calibrates[index], self._plan.seed)
        return order_that_matters(model, batch, index[some], self._trained.held_out[some], self._plan.seed)

    def at_random(self) -> tuple[Evidence, Array]:
        """Evidence from the rows set aside or from folds, and from folds of each link's clusters."""
        model, batch, units, seed = self.model, self.batch, self.units, self._plan.seed
        runs = [[] if self._aside else in_folds(batch, units, seed)]
        clusters = [linked(units, (link,), model.schema, batch) for link in model.links]
        for link, own in zip(model.links, clusters, strict=True):
            # Where the coarsest link joins few more rows, its new clusters stand for this one's too.
            spare = own is not clusters[-1] and 2 * joined(own.codes, clusters[-1].codes).max() > own.count
            tried = tries_new(link, model.schema, own.count) and not spare
            runs.append(in_folds(batch, own, seed, _NEW_CLUSTER_ROWS) if tried else [])
        trials, levels = refitted(lambda split: self._train(split.train), runs, model, batch)
        theirs = [levels[novelty.bit_length()][novelty] for novelty in range(2 ** len(clusters))]
        self.model = model.scored_as(self._trained.levels / theirs)
        if not self._aside:
            return self._evidence(trials, None, "loo")
        report("calibrating", len(self._aside.test))
        reference = Trial.held_out(self._trained, self._taught, batch, units)
        return self._evidence([Trial.of(self.model, batch, self._aside.test), *trials[1:]], reference)

    def in_time(self, time: Array) -> tuple[Evidence, Array]:
        """How a model of the earlier half of the rows fared on the later."""
        batch, units = self.batch, self.units
        earlier = np.flatnonzero((split := later_half(batch, units, time, self._plan.seed)).train)
        check_learnable(batch[earlier], units[earlier], _EARLIER_HALF.format(option("order", False)))
        report("trying it on the later rows", len(split.test))
        early = self._train(split.train)
        reference = Trial.held_out(early, earlier[early.index], batch, units)
        evidence, index = self._evidence([Trial.of(early.model, batch, split.test)], reference, "stretches")
        return replace(evidence, time=np.argsort(np.argsort(time[index], kind="stable"))), index

    def relations(self) -> Relations:
        batch, units, kept, stream = self.batch, self.units, self._kept, self._trained.training.stream
        whole = next(iter(stream.passed), None) if stream else None
        saw = np.flatnonzero(kept) if whole or self._trained.saw_all else self._taught
        relations = Relations(
            Seen.learn(batch.X, batch.y, units, saw, whole, self._sample.total),
            (Seen.of(batch[~kept], units[np.flatnonzero(~kept)]),) if self._aside else (),
            apart=self.model.links,
        )
        links = (*spelling(schema := self._sample.schema, batch), *self.links.once)
        return relations.remembering(links, schema, batch[kept])

    def _evidence(self, trials: list[Trial], reference: Trial | None, *how: str) -> tuple[Evidence, Array]:
        assumptions = (*how, *self._assumptions)
        evidence, index = evidence_from(self.model, self.batch, self.units, trials, reference, assumptions)
        return replace(evidence, once=tuple(link.name for link in self.links.once)), index

    def _train(self, rows: Array, stream: Callable[..., Remainder] | None = None) -> TrainedModel:
        """The rows that are not marked have a say in each column's type and spelling, and in nothing else."""
        batch, schema = self._sample.batch[rows], self._sample.schema
        schema = schema if rows.all() else schema.narrowed(batch.table)
        return train(self._plan, schema, batch, self.units[np.flatnonzero(rows)], self.links.apart, stream)

    def _stream(self, schema: Schema, drawn: Rows, prepare: Callable[[Batch], Batch]) -> Remainder:
        sample, aside = self._sample, np.flatnonzero(~self._kept)
        batch = sample.batch.with_encoding(schema.encode(sample.batch.table))
        links = tuple(link.remembering(schema, batch[aside]) for link in self.links.once if len(aside))
        count = round(sample.total - len(aside) * (sample.total / len(batch) if self.units.grouped else 1))
        return Remainder(
            self._source,
            schema,
            sample.target,
            SetAside.of(batch, self.units, aside, links),
            count,
            drawn,
            prepare,
        )


def retest(head: TargetState, batch: Batch, plan: Plan) -> TestedModel:
    """Gather new evidence on the same model, from fresh rows."""
    model, reference, relations = replace(head.model, unreached=None), head.evidence.reference, head.relations
    if model.goal and model.goal.criterion != (plan.goal and plan.goal.criterion):
        # The risks are for another request. A tolerance's still rank the rows well, and a limit's do not.
        reference = replace(reference, risk=None)
        model = model if model.goal.ranks or model.goal.window else replace(model, goal=None)
    batch = batch.with_encoding(model.read(batch.table).encoded)
    fresh, notes = relations.fresh(model.schema, batch, plan.copies, testing=False)
    warn(notes)
    batch = batch[fresh]
    units = units_of(model.schema, batch, plan.copies)
    lasting = tuple(code for code in head.evidence.assumptions if code in ("weights", "gaps"))
    assumptions = lasting + _of_rows(batch, units) + model.predictor.assumptions(model.arranged(batch))
    units = linked(units, relations.once, model.schema, batch)
    trial = Trial.of(model, batch, one_of_each(units, batch.calibrates, plan.seed))
    evidence, index = evidence_from(model, batch, units, [trial], reference, assumptions)
    evidence, time = replace(evidence, once=tuple(link.name for link in relations.once)), None
    if not plan.shuffled:
        time = clock_in_row_order(model.schema, batch)
        time = order_that_matters(model, batch, index, evidence.rows, plan.seed) if time is None else time
        # Rows that came in time order still do, whatever these show.
        time = batch.position if time is None and _IN_TIME & set(head.evidence.assumptions) else time
    if time is not None:
        evidence = replace(evidence, assumptions=("stretches", *assumptions), time=time[index])
    evidence = replace(evidence, guess=best_guess(model, batch, units, index, evidence.rows.novelties, time))
    return TestedModel(
        model, relations.calibrated_on(model.schema, batch, units), evidence, batch.X[index], head.origin
    )


def shifted(tested: TestedModel, pool: Batch, rows: Assessment, seed: int) -> TestedModel:
    """Weight the evidence to resemble a `pool`. `rows` is the model's assessment of the pool."""
    report("weighing the calibration rows", len(tested.X))
    schema = tested.model.schema
    columns = [schema.columns[source].name for source in schema.sources]
    # That the pool's clusters are new is no shift: they have a promise of their own.
    said = ~np.isin(
        schema.sources, [link.columns[0] for link in tested.model.links if len(link.columns) == 1]
    )
    evidence, unreached = reweighted(tested.evidence, tested.X * said, rows, pool.X * said, columns, seed)
    return replace(tested, model=replace(tested.model, unreached=unreached), evidence=evidence)


def certify(tested: TestedModel, request: Certifier) -> TargetState:
    model, evidence = tested.model, tested.evidence
    certifier = Clustered(request, request.confidence) if model.links else request
    certifier = Segmented(certifier, model.segments) if model.segments else certifier
    policy = beside_a_guess(certifier.certify(evidence), evidence)
    announce(certifier, policy, evidence)
    return TargetState(model, tested.relations, evidence, certifier, policy, policy, tested.origin, request)


def announce(certifier: Certifier, policy: Policy, evidence: Evidence) -> None:
    """Warn where the policy is not what was asked for."""
    if policy.promise.certified:
        warn(certifier.shortfalls(policy, evidence))
    else:
        warnings.warn(str(policy.promise).replace("\n", " "), UncertifiedWarning, stacklevel=5)


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, DemurWarning, stacklevel=4)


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
    of_rows = _of_rows(sample.batch, units)
    return tuple(code for code, holds in holding.items() if holds) + of_rows + sample.assumptions


def _of_rows(batch: Batch, units: Units) -> tuple[str, ...]:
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
        "groups": units.grouped,
        units.equal: matters and bool(units.equal),
        "censored": batch.truth.censored.any(),
    }
    return tuple(code for code, holds in holding.items() if holds)
