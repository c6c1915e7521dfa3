"""The flow run from end to end, for one target or for each of several."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from demur._utils.options import option
from demur.estimators import flow, several
from demur.estimators.arguments import per_target
from demur.estimators.flow import Plan, Tested
from demur.estimators.several import Parts, Several, heads_of, naming
from demur.promises.segments import Segments
from demur.promises.shift import POOL_ROWS
from demur.regressors.scoring import target_order
from demur.solvers.rows import sample_positions
from demur.tables.batch import Batch, count_rows, is_several, take
from demur.tables.columns.names import listing
from demur.tables.columns.schema import Schema
from demur.tables.sources.lazy import drawn
from demur.tables.sources.source import Source
from demur.tables.sources.target import OneTarget, only

# From the targets' names to a certifier for each. A lone target has the name None.
Requests = Callable[[Sequence[Any]], list[Any]]
_REFERENCE_ROWS = 2_000


def fit(source: Source, plan: Plan, ask: Requests, together: bool, like: Any) -> Parts:
    sample = source.draw(plan.seed)
    flow.warn(sample.doubts)
    names, pool = sample.targets, _pool(like, sample.schema, plan.seed)
    requests = ask(names or [None])
    plans = [
        replace(plan, target_range=own)
        for own in per_target("target_range", plan.target_range, names or [None])
    ]
    if not names:
        return flow.certify(
            _like([flow.learn(source, sample, plans[0])], (), pool, plan.seed)[0], requests[0]
        )
    if together and plan.each is not None and Segments.find(plan.each, sample.schema) is None:
        raise ValueError(
            f"Targets that go {option('together')} have no one prediction to cut into bands. "
            f"Give {option('each')} a column."
        )
    tested = []
    for index, name in enumerate(names):
        with naming(name):
            own = OneTarget(source, sample, index, together)
            tested.append(flow.learn(own, own.draw(plan.seed), plans[index]))
    yardsticks: tuple[float, ...] = ()
    if together:
        bands = [request.band for request in requests]
        yardsticks, tested = several.yardsticks_of(tested, bands), _alike(tested, plan, sample.batch)
        spare = sample.batch[~np.isin(sample.batch.position, tested[0].evidence.position)]
        spare = spare[sample_positions(len(spare), _REFERENCE_ROWS, plan.seed)]
        assessed = (
            several.assess([one.model for one in tested], yardsticks, spare.table) if len(spare) else []
        )
        tested = several.joined(tested, bands, yardsticks, [rows for _, rows, _ in assessed] or None)
    return _certified(names, _like(tested, yardsticks, pool, plan.seed), requests, yardsticks)


def calibrate(parts: Parts, plan: Plan, ask: Requests, X: Any, y: Any, groups: Any, like: Any) -> Parts:
    """The same models, certified anew on fresh rows."""
    _check_unchanged(heads_of(parts)[0], plan, groups, like)
    batch, pool = labelled_for(parts, X, y, groups), _pool(like, heads_of(parts)[0].model.schema, plan.seed)
    if not isinstance(parts, Several):
        return flow.certify(_like([flow.retest(parts, batch, plan)], (), pool, plan.seed)[0], ask([None])[0])
    requests, yardsticks, tested = ask(parts.names), parts.yardsticks, []
    for index, (name, head) in enumerate(zip(parts.names, parts.heads, strict=True)):
        with naming(name):
            if not (own := only(index, bool(yardsticks), batch)).calibrates.any():
                raise ValueError(
                    f"No row has {'every target' if yardsticks else 'a value of it'}. Give some."
                )
            tested.append(flow.retest(head, own, plan))
    if yardsticks:
        bands = [request.band for request in requests]
        if np.isfinite(bands[0].size):
            yardsticks = several.yardsticks_of(tested, bands)
        tested = several.joined(tested, bands, yardsticks, [head.evidence.reference for head in parts.heads])
    return _certified(parts.names, _like(tested, yardsticks, pool, plan.seed), requests, yardsticks)


def _check_unchanged(old: flow.Fitted, plan: Plan, groups: Any, like: Any) -> None:
    """A new calibration must not drop, unnoticed, what the old one was given."""
    segments, schema = old.model.segments, old.model.schema
    asked = () if plan.each is None else (Segments.find(plan.each, schema),)
    if asked != ((segments.column,) if segments else ()):
        raise ValueError("each has changed, and segments are learned with the model. Fit it again.")
    if groups is None and "groups" in old.evidence.assumptions:
        flow.warn(
            [f"The earlier rows had groups, and these count as independent. If not, give {option('groups')}."]
        )
    if like is None and old.evidence.pool:
        flow.warn(
            [
                "The promise is now for rows like these, and not for the pool. For that, "
                f"give {option('like')}."
            ]
        )


def labelled_for(parts: Parts, X: Any, y: Any, groups: Any) -> Batch:
    """New labelled rows, with a column of y for each target, matched by name where there are names."""
    names = parts.names if isinstance(parts, Several) else ()
    if is_several(y) != bool(names):
        wanted = f"a column for each of {listing(names)}" if names else "one value for each row"
        raise ValueError(f"y must have {wanted}, as it had in training.")
    batch = Batch.labelled(X, y, groups)
    return replace(batch, y=batch.y[:, target_order(names, y)]) if names else batch


def _pool(like: Any, schema: Schema, seed: int) -> Any:
    """A sample of the pool, checked before the long work."""
    if like is None:
        return None
    like = drawn(like, POOL_ROWS, seed)
    pool = take(like, sample_positions(count_rows(like), POOL_ROWS, seed))
    try:
        schema.encode(pool)
    except ValueError as error:
        raise ValueError(f"In {option('like')}: {error}") from None
    return pool


def _like(tested: list[Tested], yardsticks: Sequence[float], pool: Any, seed: int) -> list[Tested]:
    if pool is None:
        return tested
    assessed = several.assess([one.model for one in tested], yardsticks, pool)
    if not yardsticks:
        return [flow.shifted(one, *said[:2], seed) for one, said in zip(tested, assessed, strict=True)]
    # Targets that go together make one test, so they must weigh the rows alike.
    first = flow.shifted(tested[0], *assessed[0][:2], seed).evidence
    assert first.pool is not None
    pools = (replace(first.pool, rows=rows) for _, rows, _ in assessed)
    return [
        replace(
            one, evidence=replace(one.evidence, pool=own, weight=first.weight, assumptions=first.assumptions)
        )
        for one, own in zip(tested, pools, strict=True)
    ]


def _alike(tested: list[Tested], plan: Plan, batch: Batch) -> list[Tested]:
    """The same with one set of segments, as each target met other rows."""
    if plan.each is None:
        return tested
    first, found = tested[0].model, []
    for one in tested:
        rows, evidence = batch[np.searchsorted(batch.position, one.evidence.position)], one.evidence
        held_out = evidence.held_out and first.placed(rows, evidence.held_out)
        evidence = replace(evidence, rows=first.placed(rows, evidence.rows), held_out=held_out)
        found.append(replace(one, model=replace(one.model, segments=first.segments), evidence=evidence))
    return found


def _certified(
    names: tuple[Any, ...], tested: list[Tested], requests: list[Any], yardsticks: tuple[float, ...]
) -> Several:
    heads = []
    for name, one, request in zip(names, tested, requests, strict=True):
        with naming(name):
            heads.append(flow.certify(one, request))
    return Several(names, tuple(heads), yardsticks)
