"""Several targets: a model and a promise for each, and optionally one decision for them all."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from demur._utils import Array
from demur.estimators.flow import Fitted, Tested
from demur.estimators.model import Model
from demur.promises.assessment import Assessment
from demur.promises.tolerance import Band
from demur.tables.batch import Batch

Assessed = tuple[Batch, Assessment, Array]


@dataclass(frozen=True)
class Several:
    """A fit for each target. With `yardsticks` they go together, and a score counts in its target's."""

    names: tuple[Any, ...]
    heads: tuple[Fitted, ...]
    yardsticks: tuple[float, ...] = ()


Parts = Fitted | Several


def heads_of(parts: Parts) -> tuple[Fitted, ...]:
    return parts.heads if isinstance(parts, Several) else (parts,)


def assess(
    models: Sequence[Model], yardsticks: Sequence[float], X: Any, owner: str = "the model"
) -> list[Assessed]:
    """For each target, the rows as it reads them, what it says of them, and why any is unfamiliar."""
    batches = [model.read(X, owner) for model in models]
    rows, unfamiliar = zip(*map(Model.assess, models, batches), strict=True)
    if yardsticks:
        first = reduce(lambda found, next_: np.where(found == "", next_, found), unfamiliar)
        return [(batch, own, first) for batch, own in zip(batches, _jointly(rows, yardsticks), strict=True)]
    return list(zip(batches, rows, unfamiliar, strict=True))


def assess_with(parts: Parts, X: Any, owner: str = "the model") -> list[Assessed]:
    yardsticks = parts.yardsticks if isinstance(parts, Several) else ()
    return assess([head.model for head in heads_of(parts)], yardsticks, X, owner)


def yardsticks_of(tested: Sequence[Tested], bands: Sequence[Band]) -> tuple[float, ...]:
    """Each target's tolerance or, where those are still to be found, its typical expected error."""
    pairs = zip(tested, bands, strict=True)
    return tuple(
        b.size if np.isfinite(b.size) else float(np.median(t.evidence.reference.score)) for t, b in pairs
    )


def joined(
    tested: Sequence[Tested],
    bands: Sequence[Band],
    yardsticks: Sequence[float],
    reference: list[Assessment] | None,
) -> list[Tested]:
    """Evidence on the same rows for every target, in which a row is right only if it is for them all.

    Each target then makes the same test in its own units, and so finds the same threshold.
    """
    common = reduce(np.intersect1d, [one.evidence.position for one in tested])
    places = [np.searchsorted(one.evidence.position, common) for one in tested]
    own = [replace(one.evidence, others=None)[place] for one, place in zip(tested, places, strict=True)]
    worst = np.max(
        [e.needed(band) / unit for e, band, unit in zip(own, bands, yardsticks, strict=True)], axis=0
    )
    rows = _jointly([evidence.rows for evidence in own], yardsticks)
    rivals: Sequence[Assessment | None] = [None] * len(own)
    if any(evidence.held_out is not None for evidence in own):
        rivals = _jointly([evidence.held_out or evidence.rows for evidence in own], yardsticks)
    assumptions = (*dict.fromkeys(code for evidence in own for code in evidence.assumptions), "together")
    reference = rows if reference is None or "loo" in assumptions else reference
    shared: dict[str, Any] = {"size": own[0].size, "assumptions": assumptions}
    return [
        replace(
            one,
            X=one.X[places[i]],
            evidence=replace(
                own[i],
                rows=rows[i],
                held_out=rivals[i],
                reference=reference[i],
                others=worst * yardsticks[i],
                **shared,
            ),
        )
        for i, one in enumerate(tested)
    ]


def _jointly(rows: Sequence[Assessment], yardsticks: Sequence[float]) -> list[Assessment]:
    """A row is as unsure as its least sure target."""
    score = np.max([own.score / unit for own, unit in zip(rows, yardsticks, strict=True)], axis=0)
    familiar = np.all([own.familiar for own in rows], axis=0)
    return [replace(own, score=score, familiar=familiar) for own in rows]


@contextmanager
def naming(target: Any) -> Iterator[None]:
    """Say which target a warning or an error is about."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            yield
        except ValueError as error:
            raise ValueError(f"Target {target!r}: {error}") from error
    for warning in caught:
        warnings.warn(f"Target {target!r}: {warning.message}", warning.category, stacklevel=3)
