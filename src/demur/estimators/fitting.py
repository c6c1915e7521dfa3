"""The flow run from end to end, for each target."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce

import numpy as np
import scipy

from demur._utils import Foreign
from demur._utils.options import option
from demur.estimators import flow
from demur.estimators.arguments import per_target
from demur.estimators.fitted import FixedState, TargetState, assess, jointly
from demur.estimators.flow import TestedModel
from demur.estimators.scores.forecaster import Goal
from demur.estimators.state import labelled_for
from demur.estimators.training import Plan
from demur.promises.assessment import Assessment
from demur.promises.binomial import Binomial
from demur.promises.policy import Adjustable, Certifier
from demur.promises.segments import Segments
from demur.promises.shift import POOL_ROWS
from demur.promises.tolerance import Band
from demur.solvers.rows import sample_positions
from demur.tables.batch import Batch
from demur.tables.columns.schema import Schema
from demur.tables.columns.targets import Name
from demur.tables.frames import count_rows, take
from demur.tables.link_search import Links
from demur.tables.source import OneTarget, Source, only
from demur.tables.streams import drawn

# From the names of several targets, or from none, to a certifier for each target.
Requests = Callable[[Sequence[Name]], Sequence[Certifier]]
_REFERENCE_ROWS = 2_000


def fit(source: Source, plan: Plan, ask: Requests, like: Foreign) -> FixedState:
    sample = source.draw(plan.seed)
    flow.warn(sample.doubts)
    names, pool = sample.names, _pool(like, sample.schema, plan.seed)
    requests, joint = ask(names), plan.together and bool(names)
    if joint and plan.each is not None and Segments.find(plan.each, sample.schema) is None:
        raise ValueError(
            f"Targets that go {option('together')} have no one prediction to cut into bands. "
            f"Give {option('each')} a column."
        )
    sources = [OneTarget(source, sample, index, joint) for index in range(len(names))]
    tested, links = [], _links_of_all(sources, plan) if joint else None
    for index, limits in enumerate(per_target("target_range", plan.target_range, names)):
        with naming(names, index):
            own = (sources[index], sources[index].draw(plan.seed)) if names else (source, sample)
            aimed = replace(_aimed(plan, requests[index], joint), target_range=limits)
            tested.append(flow.learn(*own, aimed, links))
    scales: tuple[float, ...] = ()
    if joint:
        scales = target_scales_of(tested, _bands(requests))
        tested = with_one_set_of_segments(tested, sample.batch)
        spare = sample.batch[~np.isin(sample.batch.position, tested[0].evidence.position)]
        spare = spare[sample_positions(len(spare), _REFERENCE_ROWS, plan.seed)]
        reference = assess([one.model for one in tested], scales, spare.table) if len(spare) else []
        tested = judged_together(tested, _bands(requests), scales, [target.rows for target in reference])
    return FixedState(names, _certified(names, _like(tested, scales, pool, plan.seed), requests), scales)


def calibrate(
    old: FixedState, plan: Plan, ask: Requests, X: Foreign, y: Foreign, groups: Foreign, like: Foreign
) -> FixedState:
    """The same models, certified anew on fresh rows."""
    _check_nothing_forgotten(old.heads[0], plan, groups, like)
    batch, names, scales = (
        labelled_for(old, X, y, None if groups is False else groups),
        old.names,
        old.target_scales,
    )
    pool, asked, tested = _pool(like, old.models[0].schema, plan.seed), ask(names), []
    requests = list(map(_as_retargeted, old.heads, asked))
    for index, head in enumerate(old.heads):
        with naming(names, index):
            if not (target_batch := only(index, old.together, batch)).calibrates.any():
                raise ValueError(f"No row has {'every target' if scales else 'a true value'}. Give some.")
            tested.append(flow.retest(head, target_batch, _aimed(plan, asked[index], old.together)))
    if scales:
        if np.isfinite((bands := _bands(requests))[0].size):
            scales = target_scales_of(tested, bands)
        tested = judged_together(tested, bands, scales, [head.evidence.reference for head in old.heads])
    heads = _certified(names, _like(tested, scales, pool, plan.seed), requests)
    some = batch[sample_positions(len(batch), _REFERENCE_ROWS, plan.seed)]
    heads = tuple(_with_odds(head, only(j, False, some)) for j, head in enumerate(heads))
    aims = (
        head.aim if head.asked == request else None for head, request in zip(old.heads, asked, strict=True)
    )
    return FixedState(
        names, tuple(replace(h, asked=r, aim=a) for h, r, a in zip(heads, asked, aims, strict=True)), scales
    )


def _with_odds(head: TargetState, batch: Batch) -> TargetState:
    """Mend each row's `probability`, if these rows missed clearly more or less often than it says."""
    model, rows = replace(head.model, odds=1.0), head.model.assess(head.model.read(batch.table))[0]
    ruling = head.policy.rule(rows)
    if (
        ruling.probability is not None
        and (answered := ruling.accepted & np.isfinite(ruling.probability)).any()
    ):
        chance = ruling.probability[answered].clip(1e-9, 1 - 1e-9)
        right = float(np.clip(head.policy.right(batch.truth, rows)[answered].sum(), 0.5, len(chance) - 0.5))
        if abs(right - chance.sum()) > 2 * np.sqrt(chance @ (1 - chance)) + 1:
            surplus = lambda log: replace(model, odds=np.exp(log)).chance(chance).sum() - right  # noqa: E731
            model = replace(model, odds=float(np.exp(scipy.optimize.brentq(surplus, -40, 40))))
    return replace(head, model=model)


def _links_of_all(sources: list[OneTarget], plan: Plan) -> Links:
    """Targets that go together make one test, so they all count rows as the most related of them does."""
    found = []
    for source in sources:
        with naming(source.sample.names, source.index):
            found.append(flow.links_in(source.draw(plan.seed), plan))
    return max(found, key=lambda links: len(links.names))


def _aimed(plan: Plan, request: Certifier, together: bool) -> Plan:
    """Targets that go together are ranked by their expected errors, each over its tolerance."""
    if request.criterion is None or together:
        return plan
    return replace(plan, goal=Goal(request.criterion, plan.ranking.by == "auto", plan.window))


def _as_retargeted(head: TargetState, request: Certifier) -> Certifier:
    """What `retarget` chose stands, unless the estimator's arguments have been changed."""
    if head.aim and head.asked == request and isinstance(request, Adjustable):
        return request.aimed(head.aim)
    return request


def _check_nothing_forgotten(old: TargetState, plan: Plan, groups: Foreign, like: Foreign) -> None:
    segments, evidence = old.model.segments, old.evidence
    asked = () if plan.each is None else (Segments.find(plan.each, old.model.schema),)
    if asked != ((segments.column,) if segments else ()):
        raise ValueError("each has changed, and segments are learned with the model. Fit it again.")
    old.relations.check_groups(groups)
    if like is None and evidence.pool:
        raise ValueError(
            f"The promise is for a pool. Give it again with {option('like')}, "
            f"or {option('like', False)} for a promise on rows like these."
        )


def _bands(requests: Sequence[Certifier]) -> list[Band]:
    return [request.band for request in requests if isinstance(request, Binomial)]


def _pool(like: Foreign, schema: Schema, seed: int) -> Foreign:
    """A sample of the pool, checked before the long work."""
    if like is None or like is False:
        return None
    like = drawn(like, POOL_ROWS, seed)
    pool = take(like, sample_positions(count_rows(like), POOL_ROWS, seed))
    try:
        schema.encode(pool)
    except ValueError as error:
        raise ValueError(f"In {option('like')}: {error}") from None
    return pool


def _like(tested: list[TestedModel], scales: Sequence[float], pool: Foreign, seed: int) -> list[TestedModel]:
    if pool is None:
        return tested
    assessed = assess([one.model for one in tested], scales, pool)
    if not scales:
        return [
            flow.shifted(one, target.batch, target.rows, seed)
            for one, target in zip(tested, assessed, strict=True)
        ]
    first = flow.shifted(tested[0], assessed[0].batch, assessed[0].rows, seed)
    return with_one_pool(first, tested[1:], [target.rows for target in assessed[1:]])


def _certified(
    names: Sequence[Name], tested: list[TestedModel], requests: Sequence[Certifier]
) -> tuple[TargetState, ...]:
    heads = []
    for index, (one, request) in enumerate(zip(tested, requests, strict=True)):
        with naming(names, index):
            heads.append(flow.certify(one, request))
    return tuple(heads)


@contextmanager
def naming(names: Sequence[Name], index: int) -> Iterator[None]:
    """Say which of several targets a warning or an error is about."""
    if not names:
        yield
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            yield
        except ValueError as error:
            raise ValueError(f"Target {names[index]!r}: {error}") from error
    for warning in caught:
        warnings.warn(f"Target {names[index]!r}: {warning.message}", warning.category, stacklevel=3)


# Targets that go together: an answer is right only if it is for them all.


def target_scales_of(tested: Sequence[TestedModel], bands: Sequence[Band]) -> tuple[float, ...]:
    """Each target's tolerance or, where those are still to be found, its typical expected error."""
    return tuple(
        band.size if np.isfinite(band.size) else float(np.median(one.evidence.reference.score))
        for one, band in zip(tested, bands, strict=True)
    )


def judged_together(
    tested: Sequence[TestedModel], bands: Sequence[Band], scales: Sequence[float], reference: list[Assessment]
) -> list[TestedModel]:
    """Evidence on the same rows for every target. `reference` is what they say jointly of training rows.

    Each target then makes the same test in its own units, and so finds the same threshold.
    """
    keys = [one.evidence.position * 4 + one.evidence.rows.novelties for one in tested]
    common = reduce(np.intersect1d, keys)
    places = [np.searchsorted(own, common) for own in keys]
    each = [replace(one.evidence, others=None)[place] for one, place in zip(tested, places, strict=True)]
    worst = np.max(
        [target.needed(band) / unit for target, band, unit in zip(each, bands, scales, strict=True)], axis=0
    )
    rows = jointly([target.rows for target in each], scales)
    assumptions = (*dict.fromkeys(code for target in each for code in target.assumptions), "together")
    if not reference or {"loo", "stretches", "links"} & set(assumptions):
        reference = rows
    time = next((target.time for target in each if target.time is not None), None)
    shared = []
    for i, one in enumerate(tested):
        evidence = replace(each[i], size=each[0].size, assumptions=assumptions, time=time)
        evidence = replace(evidence, rows=rows[i], reference=reference[i])
        shared.append(replace(one, X=one.X[places[i]], evidence=replace(evidence, others=worst * scales[i])))
    return shared


def with_one_set_of_segments(tested: Sequence[TestedModel], batch: Batch) -> list[TestedModel]:
    """Each target met other rows, and so may have found other segments."""
    first, aligned = tested[0].model, []
    for one in tested:
        rows, evidence = batch[np.searchsorted(batch.position, one.evidence.position)], one.evidence
        evidence = replace(evidence, rows=first.placed(rows, evidence.rows))
        aligned.append(replace(one, model=replace(one.model, segments=first.segments), evidence=evidence))
    return aligned


def with_one_pool(
    first: TestedModel, others: Sequence[TestedModel], pools: Sequence[Assessment]
) -> list[TestedModel]:
    """The targets make one test, so the `others` weigh the rows as the `first` does."""
    lead, aligned = first.evidence, [first]
    assert lead.pool is not None
    for one, rows in zip(others, pools, strict=True):
        pool = replace(lead.pool, rows=replace(rows, familiar=lead.pool.rows.familiar))
        evidence = one.evidence.only_familiar(lead.rows.familiar)
        aligned.append(
            replace(
                one, evidence=replace(evidence, pool=pool, weight=lead.weight, assumptions=lead.assumptions)
            )
        )
    return aligned
