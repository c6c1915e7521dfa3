"""Targets that go together: an answer is right only if it is for them all."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from demur.estimators.fitted import jointly
from demur.estimators.flow import Tested
from demur.promises.assessment import Assessment
from demur.promises.tolerance import Band
from demur.tables.batch import Batch


def target_scales_of(tested: Sequence[Tested], bands: Sequence[Band]) -> tuple[float, ...]:
    """Each target's tolerance or, where those are still to be found, its typical expected error."""
    return tuple(
        band.size if np.isfinite(band.size) else float(np.median(one.evidence.reference.score))
        for one, band in zip(tested, bands, strict=True)
    )


def joined(
    tested: Sequence[Tested], bands: Sequence[Band], scales: Sequence[float], reference: list[Assessment]
) -> list[Tested]:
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


def with_one_set_of_segments(tested: Sequence[Tested], batch: Batch) -> list[Tested]:
    """Each target met other rows, and so may have found other segments."""
    first, aligned = tested[0].model, []
    for one in tested:
        rows, evidence = batch[np.searchsorted(batch.position, one.evidence.position)], one.evidence
        evidence = replace(evidence, rows=first.placed(rows, evidence.rows))
        aligned.append(replace(one, model=replace(one.model, segments=first.segments), evidence=evidence))
    return aligned


def with_one_pool(first: Tested, others: Sequence[Tested], pools: Sequence[Assessment]) -> list[Tested]:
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
