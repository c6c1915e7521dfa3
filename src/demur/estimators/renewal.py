"""The next model, from the one in service and the rows that have been labelled since its fit."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone

from demur._utils import Array, Foreign
from demur._utils.progress import report
from demur.estimators.certified import Certified
from demur.estimators.fitted import FixedState, TargetState
from demur.estimators.model import Level
from demur.estimators.state import decide
from demur.promises.policy import UncertifiedWarning, restated
from demur.solvers.rows import sample_positions
from demur.tables.batch import Batch
from demur.tables.source import Drawn, Sample
from demur.tables.truth import Truth

_LEVELLING = 20  # rows, at least, that measure a change of level
_FEWEST = 10  # rows: to fit to, or to calibrate on


@dataclass(frozen=True)
class Renewal:
    """The new `model`, the `way` that made it, and what each way that was tried would have promised."""

    model: Certified
    way: str
    tried: dict[str, str]


def renewed(old: Certified, batch: Batch, first: int, changed: int | None) -> Renewal:
    """The best of calibrating again, fitting to every row, and fitting with the older rows as history.

    The rows are in order, and the `first` of them trained the old model. Only those that may calibrate, and
    that come after any place where the world `changed`, certify. Each way is certified with an equal share of
    the chance of error, so the one that is chosen holds at the confidence that was asked for.
    """
    state, places = old.state_, np.arange(len(batch))
    predictions = np.column_stack([model.mean(model.read(batch.table)) for model in state.models])
    start = 0 if changed is None else _dated(state, batch, max(changed, first))
    fair, recent = batch.calibrates & (places >= start), places >= max(start, first)
    levelling = np.zeros(len(batch), dtype=bool)
    if changed is not None:
        # Rows that cannot certify go first. Those that measure the level then only train.
        spare, free = np.flatnonzero(recent & ~fair), np.flatnonzero(fair)
        wanted = min(max(_LEVELLING, len(free) // 10) - len(spare) // 2, len(free) // 3)
        levelling[np.r_[spare, free[sample_positions(len(free), max(wanted, 0), 0)]]] = True
    y, fresh = batch.truth.measured, fair & recent & ~levelling
    levels = [
        Level.between(said[levelling], own[levelling]) for said, own in zip(predictions.T, y.T, strict=True)
    ]
    ways: dict[str, Callable[[Certified], Certified]] = {}
    if fresh.sum() >= _FEWEST:
        how = "calibrating again" + ", at the new level" * any(levels)
        ways[how] = lambda new: _calibrated(new, state, batch[fresh], levels)
    if fair.sum() >= _FEWEST:
        ways["fitting to every row"] = lambda new: _fitted(new, state, batch, fair)
    if fresh.sum() >= _FEWEST and start and changed is not None:
        if history := _history(batch, predictions, start, levelling, levels):
            way = "fitting to the rows since the change, with the older ones as history"
            ways[way] = lambda new: _fitted(new, state, history, fresh)
        else:
            way = "fitting to the rows since the change alone"
            ways[way] = lambda new: _fitted(new, state, batch[start:], fair[start:])
    confidence, found, tried = old.get_params()["confidence"], dict[str, Certified](), dict[str, str]()
    for way, make in ways.items():
        report(way)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UncertifiedWarning)
            try:
                found[way] = make(_as_asked(old).set_params(confidence=1 - (1 - confidence) / len(ways)))
            except ValueError as error:
                tried[way] = str(error)
                continue
        _restate(found[way], confidence)
        tried[way] = str(found[way].promise_)
    if not (certified := [way for way, new in found.items() if _merit(new.state_)]):
        raise ValueError(_wanting(state.heads[0], int(fair.sum()), changed is not None, tried))
    best = max(certified, key=lambda way: _merit(found[way].state_))
    return Renewal(found[best], best, tried)


def _dated(state: FixedState, batch: Batch, earliest: int) -> int:
    """The likeliest first row of a change, by the model's own misses. An alarm tends to date it early."""
    later = batch[earliest:]
    said = decide(state, assessed := state.assess(later.table)).by_target()
    missed = np.zeros(len(later), dtype=bool)
    for j, (policy, target) in enumerate(zip(state.policies, assessed, strict=True)):
        judged = said[j].accepted & np.isfinite(later.y[:, j])
        missed[judged] |= ~policy.right(later.truth[judged, j], target.rows.bare[judged])
    answered, allowed = (
        np.any([one.accepted for one in said], axis=0),
        1 - state.policies[0].promise.least_reliability,
    )
    if missed.sum() <= 2 * allowed * answered.sum():
        return earliest
    steps = answered * (missed - (allowed + missed.sum() / answered.sum()) / 2)
    return earliest + int(np.r_[0, np.cumsum(steps)].argmin())


def _as_asked(old: Certified) -> Certified:
    """An unfitted copy, which asks for what `retarget` has chosen if it was called."""
    new, state = clone(old), old.state_
    if aims := [head.aim for head in state.heads if head.aim]:
        tolerance: Foreign = aims[0].tolerance
        if state.names and tolerance is not None:
            tolerance = {name: aim.tolerance for name, aim in zip(state.names, aims, strict=True)}
        new.set_params(tolerance=tolerance, coverage=aims[0].coverage, reliability=aims[0].reliability)
    return new


def _calibrated(new: Certified, old: FixedState, rows: Batch, levels: list[Level | None]) -> Certified:
    heads = (
        replace(head, model=head.model.relevelled(level, y), aim=None)
        for head, level, y in zip(old.heads, levels, rows.y.T, strict=True)
    )
    new.state_ = replace(old, heads=tuple(heads))
    groups = False if rows.group is None else rows.group
    return new.calibrate(rows.table.given, rows.truth, groups, like=False)


def _fitted(new: Certified, old: FixedState, batch: Batch, certifies: Array) -> Certified:
    """With the old model's types of column."""
    model, in_time = old.models[0], bool(old.policies[0].promise.stretches) and new.calibration != "loo"
    batch = replace(batch, train_only=~certifies, time=batch.position if in_time else None)
    batch = model.arranged(batch if old.names else batch.with_truth(batch.truth[:, 0]))
    origin = replace(old.origin, rows=len(batch), notes=())
    sample = Sample.of(batch, model.schema.narrowed(batch.table), len(batch), origin, old.names)
    return new.fit(Drawn(sample))


def _history(
    batch: Batch, predictions: Array, start: int, levelling: Array, levels: list[Level | None]
) -> Batch | None:
    """With the rows before `start` moved to the new level. They are no use if that leaves large errors."""
    older, y = np.arange(len(batch)) < start, batch.truth.measured
    ends = np.array([batch.truth.value, batch.truth.other_end])
    for j, level in enumerate(levels):
        now, then = level or Level(), Level.between(predictions[older, j], y[older, j]) or Level()
        ends[:, older, j] = now(then.undone(ends[:, older, j]))
        errors = np.abs(y[:, j] - np.where(older, then(predictions[:, j]), now(predictions[:, j])))
        after, before = (errors[rows & np.isfinite(errors)] for rows in (levelling, older))
        if len(after) and len(before) and np.median(after) > 2.5 * np.median(before):
            return None
    return batch.with_truth(Truth.between(*ends))


def _restate(model: Certified, confidence: float) -> None:
    heads = (
        replace(head, first=restated(head.first, confidence), policy=restated(head.policy, confidence))
        for head in model.state_.heads
    )
    model.set_params(confidence=confidence).state_ = replace(model.state_, heads=tuple(heads))


def _merit(state: FixedState) -> float:
    """More rows, within a narrower tolerance or at less cost. It is 0 unless every promise is certified."""
    merit = 1.0
    for promise in (policy.promise for policy in state.policies):
        if not promise.certified:
            return 0.0
        costs, band = getattr(promise, "costs", None), getattr(promise, "band", None)
        merit *= (
            1 / (costs[0] or 1e-300) if costs else promise.coverage / ((band.size or 1e-300) if band else 1)
        )
    return merit


def _wanting(head: TargetState, fair: int, changed: bool, tried: dict[str, str]) -> str:
    # A third may go to the level, and the ways share the chance of error.
    least = round(2 * (head.asked or head.certifier).fewest_rows)
    there = f"There are {fair:,} labelled rows{' since the change' * changed} that are a fair sample"
    more = f"at least {least - fair:,} more are wanting" if fair < least else f"try again with {fair:,} more"
    why = "".join(f" By {way}: {said}" for way, said in list(tried.items())[-1:])
    return (
        f"No promise could be certified. {there}: {more}. Those are the rows drawn to be measured, and "
        f"stretches in which every row has a label.{why}"
    )
