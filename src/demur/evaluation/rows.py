"""Which labelled rows can test a model, and what it said of them."""

import warnings
from dataclasses import replace

import numpy as np

from demur._utils import Array, DemurWarning, Foreign
from demur._utils.progress import report
from demur.estimators.decisions import Decisions, join
from demur.estimators.fitted import Fitted, Head
from demur.estimators.labels import labelled_for
from demur.estimators.life import decide
from demur.evaluation.groups import Grouping
from demur.evaluation.outcome import Labelled
from demur.promises.assessment import NOISY, Assessment
from demur.solvers.rows import sample_positions
from demur.tables.batch import Batch, count_rows, take
from demur.tables.encoded import Encoded, Reason, reasons
from demur.tables.links import novelty
from demur.tables.units import Units

_SAME_ANSWER = 0.05  # in expected errors; a file may have rounded its numbers
_MOST_DIFFERENT = 0.01  # another machine may decide a row on the threshold otherwise
_DECIDED_AGAIN = 20_000  # rows of a record, which are enough to tell whose answers it holds
_BLOCK = 50_000

_Said = tuple[Batch, Assessment, Decisions, Array | None]


def fresh_rows(
    state: Fitted,
    X: Foreign,
    y: Foreign,
    given: Decisions | None = None,
    by: Grouping | None = None,
    groups: Foreign = None,
    copies: bool | None = None,
) -> list[Labelled]:
    """For each target. The rows of a group count once, and so do copies. `given` is what was said of them."""
    state.heads[0].relations.check_groups(groups)
    whole, targets = labelled_for(state, X, y, None if groups is False else groups), []
    said = _decided(state, X) if given is None else _as_given(state, X, given)
    for target, (head, (read, rows, decisions, sample)) in enumerate(zip(state.heads, said, strict=True)):
        batch = replace(whole, encoded=read.encoded).with_truth(whole.truth[:, target])
        kept, units, notes = _fresh(head, batch, copies)
        if not state.names and (coded := np.isnan(batch.y).sum()):
            notes += (f"{coded:,} rows have a code for a missing true value, and are left out.",)
        for note in notes:
            warnings.warn(note, DemurWarning, stacklevel=3)
        labelled = Labelled(batch.truth, rows, decisions, units, batch.position, batch.X, by, sample, notes)
        targets.append((labelled, kept))
    if not any(kept.any() for _, kept in targets):
        raise ValueError("No row has a true value. Give rows with known values.")
    if state.together:
        targets = [(one, np.all([kept for _, kept in targets], axis=0)) for one, _ in targets]
    return [one if kept.all() else one[np.flatnonzero(kept)] for one, kept in targets]


def calibration_rows(head: Head, matrix: Array, by: Grouping | None) -> Labelled:
    """The rows that set the promise, which have these features. Their positions count them alone."""
    evidence, rows = head.evidence, head.evidence.rows
    unfamiliar = np.where(rows.familiar, reasons(1), reasons(1, Reason("unfamiliar", "")))
    said = Decisions.of(rows, unfamiliar, head.policy.rule(rows), head.model.range)
    places = np.arange(len(rows))
    return Labelled(evidence.truth, rows, said, Units(places), places, matrix, by, independent=False)


def _fresh(head: Head, batch: Batch, copies: bool | None) -> tuple[Array, Units, tuple[str, ...]]:
    """Mark the rows that have a true value, and that neither trained nor calibrated the model.

    Also give the units, in which only the marked rows' codes count, and any warning.
    """
    fresh, codes = np.isfinite(batch.y), np.zeros(len(batch), dtype=np.int64)
    if not fresh.any():
        return fresh, Units(codes), ()
    schema, batch = head.model.schema, batch[fresh]
    unseen, notes = head.relations.fresh(schema, batch, copies, testing=True)
    units = head.relations.units(schema, batch[unseen], copies)
    fresh[fresh] = unseen
    codes[fresh] = units.codes
    return fresh, replace(units, codes=codes), notes


def _decided(state: Fitted, X: Foreign) -> list[_Said]:
    """A block of rows at a time, as their distributions take far more room than all else that is kept."""
    count, blocks = count_rows(X), []
    for start in range(0, max(count, 1), _BLOCK):
        assessed = state.assess(X if count <= _BLOCK else take(X, slice(start, start + _BLOCK)))
        said = decide(state, assessed).by_target()
        blocks.append(
            [
                (target_rows.batch.X, target_rows.rows.bare, part)
                for target_rows, part in zip(assessed, said, strict=True)
            ]
        )
        report("deciding", min(start + _BLOCK, count), count)
    by_target = list[_Said]()
    for target in zip(*blocks, strict=True):
        matrices, rows, decisions = zip(*target, strict=True)
        read = Batch(X, encoded=Encoded.sound(np.concatenate(matrices)))
        by_target.append((read, Assessment.join(rows), join(decisions), None))
    return by_target


def _as_given(state: Fitted, X: Foreign, given: Decisions) -> list[_Said]:
    """The answers that were given, once a sample has shown them to be this model's.

    The declined rows are all decided again, for their reasons and for the predictions that were withheld.
    """
    sample = np.zeros(len(given), dtype=bool)
    sample[sample_positions(len(given), _DECIDED_AGAIN, 0)] = True
    again = sample | ~np.all([told.accepted for told in given.by_target()], axis=0)
    places, by_target = np.maximum(np.cumsum(again) - 1, 0), list[_Said]()
    decided = _decided(state, X if again.all() else take(X, np.flatnonzero(again)))
    for model, told, (batch, rows, redecided, _) in zip(
        state.models, given.by_target(), decided, strict=True
    ):
        batch, rows, redecided = batch if again.all() else model.read(X), rows[places], redecided[places]
        moved = np.abs(redecided.prediction - told.prediction) > _SAME_ANSWER * rows.scale
        if (differ := ((redecided.accepted != told.accepted) | moved)[sample]).mean() > _MOST_DIFFERENT:
            raise ValueError(
                f"This model did not give these answers: it decides {differ.sum():,} of {len(differ):,} rows "
                "otherwise. Evaluate the model that gave them, or drop the columns of answers to test this "
                "one."
            )
        prediction = np.where(told.accepted, told.prediction, rows.prediction)
        new = novelty(model.links, model.schema, batch)
        rows = replace(rows, prediction=prediction, familiar=rows.familiar | told.accepted, novelty=new)
        reason = np.where(
            told.accepted, reasons(1), np.where(redecided.accepted, reasons(1, NOISY), redecided.reason)
        )
        said = replace(redecided, prediction=told.prediction, accepted=told.accepted, reason=reason)
        by_target.append((batch, model.placed(batch, rows), said, None if again.all() else sample))
    return by_target
