"""Answers set against true values, and the test of each part of the promise."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from demur._utils import Array, DemurWarning, Foreign, Index
from demur._utils.progress import report
from demur.estimators.decisions import Decisions, join, tally
from demur.estimators.fitted import FixedState, TargetState
from demur.estimators.guesses import best_guess
from demur.estimators.state import State, decide, labelled_for
from demur.promises.assessment import NOISY, Assessment
from demur.promises.baseline import Baseline, Guess
from demur.promises.checks import Answers, Check, audit, holm_marked
from demur.promises.limit import Limit
from demur.promises.policy import Claim, Policy, baseline_of
from demur.promises.promise import Statement
from demur.promises.verdict import finding_of
from demur.solvers.rows import sample_positions
from demur.tables.batch import Batch
from demur.tables.columns.roles import are_amounts, band_edges, band_names
from demur.tables.encoded import Encoded, Reason, reasons
from demur.tables.frames import count_rows, take
from demur.tables.links import novelty
from demur.tables.truth import Truth
from demur.tables.units import Units

# Results for each value or band of a column, which the promise need not cover.


@dataclass(frozen=True)
class Grouping:
    """Each row's place among the `labels`. They are `ordered` if they are bands or periods."""

    labels: list[str]
    codes: Array
    ordered: bool

    @classmethod
    def of(cls, values: Array, name: str = "") -> Self:
        """A group for each value, or for each band if they are many different numbers."""
        if values.dtype.kind in "iuf" and are_amounts(name, values):
            return cls.bands(values)
        places: dict[str, int] = {}
        cells = values if values.dtype.kind in "OSU" else values.astype(str)
        codes = np.fromiter((places.setdefault(str(cell), len(places)) for cell in cells.tolist()), np.intp)
        return cls(list(places), codes, ordered=False)

    @classmethod
    def bands(cls, numbers: Array) -> Self:
        names = band_names(edges := band_edges(numbers))
        codes = np.where(np.isfinite(numbers), np.searchsorted(edges, numbers, "right"), len(names))
        return cls([*names, ""], codes, ordered=True)

    def __getitem__(self, rows: Index) -> Self:
        return replace(self, codes=self.codes[rows])

    def members(self) -> list[tuple[str, Array]]:
        """Each label that has rows, and those rows."""
        ends = np.cumsum(np.bincount(self.codes, minlength=len(self.labels)))
        rows = np.split(np.argsort(self.codes, kind="stable"), ends[:-1])
        return [(label, inside) for label, inside in zip(self.labels, rows, strict=True) if len(inside)]


def check_groups(promise: Statement, answers: Answers, grouping: Grouping) -> list[Check]:
    """Test each group as if the promise were for it. Bands stay in order, and the others are `ranked`."""
    terms = promise.least_reliability, promise.confidence
    checks = [
        _some(answers, rows).check(label, np.arange(len(rows)), *terms) for label, rows in grouping.members()
    ]
    checks = holm_marked(checks, promise.confidence)
    return checks if grouping.ordered else ranked(checks, promise.least_reliability)


def ranked(checks: list[Check], reliability: float) -> list[Check]:
    """By the evidence against each, the strongest first."""
    return sorted(checks, key=lambda one: (not one.broken, _chance(one, reliability), -one.rows, one.label))


def falling_short(checks: list[Check], promise: Statement) -> list[Check]:
    """The groups that a reader must hear of, the worst first.

    A group whose rows all count as one can fail no test. It is named all the same if most of many answers
    missed.
    """
    least, level = promise.least_reliability, (1 - promise.confidence) / max(len(checks), 1)
    short = [c for c in checks if c.broken or (2 * c.within < c.answered and _chance(c, least) <= level)]
    return ranked(short, least)


def _chance(check: Check, reliability: float) -> float:
    """That of so few right answers, were each independent and the promise only just true."""
    return float(special.bdtr(check.within, check.answered, reliability))


def _some(answers: Answers, rows: Array) -> Answers:
    parts = {field.name: getattr(answers, field.name) for field in fields(answers)}
    return replace(answers, **{name: part[rows] for name, part in parts.items() if part is not None})


# Answers set against true values, and the test of each part of the promise.


@dataclass(frozen=True)
class Labelled:
    """Rows of one target with their true values, the model's view of them, and what was said.

    Of a long record of answers the model goes over the declined rows and a `sample` of all. Of the other
    rows only the answer and the segment are known. `independent` is false for the calibration rows.
    Each row is at its `position` in the `table` of features.
    """

    truth: Truth
    rows: Assessment
    said: Decisions
    units: Units
    position: Array
    matrix: Array | None = None
    by: Grouping | None = None
    sample: Array | None = None
    warnings: tuple[str, ...] = ()
    independent: bool = True
    guess: Guess | None = None
    table: Foreign = None

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, index: Array) -> Self:
        whole = ("warnings", "independent", "table")
        parts = {name: part for name, part in vars(self).items() if name not in whole}
        return replace(self, **{name: part[index] for name, part in parts.items() if part is not None})

    @property
    def sampled(self) -> Array:
        """The places of the rows of which all is known, and which stand for the rest."""
        return np.arange(len(self)) if self.sample is None else np.flatnonzero(self.sample)


@dataclass(frozen=True)
class Outcome:
    """How one target fared. `claims` has the test of each of the promise's `parts`.

    Bands are in order. Of other parts the broken ones come first.
    """

    policy: Policy
    labelled: Labelled
    answers: Answers
    overall: Check
    parts: list[Claim]
    claims: list[Check]
    groups: list[Check]

    @property
    def verdict(self) -> str:
        return finding_of([self.overall], self.claims)

    @cached_property
    def promise(self) -> Foreign:
        return self.policy.promise

    @cached_property
    def baseline(self) -> Baseline | None:
        """The model beside the best naive guess, on these rows."""
        if (labelled := self.labelled).guess is None:
            return getattr(self.promise, "baseline", None)
        some = labelled if labelled.sample is None else labelled[labelled.sampled]
        return baseline_of(self.policy, some.guess or labelled.guess, some.truth, some.rows)

    @property
    def beside_guess(self) -> Foreign:
        """The promise, with the baseline of these rows."""
        return (
            replace(self.promise, baseline=self.baseline)
            if hasattr(self.promise, "baseline")
            else self.promise
        )

    @property
    def limit(self) -> Limit | None:
        """None if the promise is of a tolerance."""
        return None if self.labelled.said.verdict is None else self.promise.limit

    @property
    def relative(self) -> bool:
        """Whether errors are shares of the true value."""
        return self.limit is None and bool(self.promise.relative)

    @property
    def errors(self) -> Array:
        """As the promise measures them. They are NaN where only a limit of the true value is known."""
        return self.answers.relative_errors if self.relative else self.answers.prediction - self.answers.y

    @property
    def reasons(self) -> Counter[tuple[str, str | None]]:
        return tally(self.labelled.said.reason)

    @property
    def warnings(self) -> list[str]:
        messages = list(self.labelled.warnings)
        if censored := np.count_nonzero(self.labelled.truth.censored & self.answers.accepted):
            messages.append(
                f"For {censored:,} of the answers only a limit of the true value is known. Those count as "
                "right only if they are right for every value beyond it, and are left out of the RMSE."
            )
        return messages


def outcomes_of(state: State, targets: Sequence[Labelled]) -> list[Outcome]:
    """Judge each answer as its policy does, and test each part of the promise."""
    right = [
        policy.right(target.truth, target.rows)
        for policy, target in zip(state.policies, targets, strict=True)
    ]
    outcomes = []
    for model, policy, labelled, own_hits in zip(state.models, state.policies, targets, right, strict=True):
        hits = np.all(right, axis=0) if state.together else own_hits
        measured = np.where(labelled.truth.censored, np.nan, labelled.truth.value)
        answers = Answers(
            measured,
            labelled.rows.prediction,
            labelled.said.accepted,
            hits,
            labelled.units,
            own_hits,
            labelled.said.reason,
        )
        promise, parts = policy.promise, policy.claims(labelled.rows)
        overall, claims = audit(promise, answers, parts, 1 if state.together else len(targets))
        places = {part.label: place for place, part in enumerate(parts)}
        if model.segments and model.segments.edges is not None:
            claims.sort(key=lambda claim: places[claim.label])
        parts = [parts[places[claim.label]] for claim in claims]
        groups = [] if labelled.by is None else check_groups(promise, answers, labelled.by)
        outcomes.append(Outcome(policy, labelled, answers, overall, parts, claims, groups))
    return outcomes


# Which labelled rows can test a model, and what it said of them.

_SAME_ANSWER = 0.05  # in expected errors; a file may have rounded its numbers
_MOST_DIFFERENT = 0.01  # another machine may decide a row on the threshold otherwise
_DECIDED_AGAIN = 20_000  # rows of a record, which are enough to tell whose answers it holds
_BLOCK = 50_000

_Said = tuple[Batch, Assessment, Decisions, Array | None]


def fresh_rows(
    state: FixedState,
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
        targets.append((replace(labelled, guess=_guess(head, batch, units, rows, kept), table=X), kept))
    if not any(kept.any() for _, kept in targets):
        raise ValueError("No row has a true value. Give rows with known values.")
    if state.together:
        targets = [(one, np.all([kept for _, kept in targets], axis=0)) for one, _ in targets]
    return [one if kept.all() else one[np.flatnonzero(kept)] for one, kept in targets]


def _guess(head: TargetState, batch: Batch, units: Units, rows: Assessment, kept: Array) -> Guess | None:
    """At the rows that are `kept`, from the others among them."""
    if not (count := int(kept.sum())):
        return None
    values, places = np.zeros(len(batch)), np.arange(count)
    time = None if head.evidence.time is None else places
    batch = batch if kept.all() else batch[kept]
    guess = best_guess(head.model, batch, units[np.flatnonzero(kept)], places, rows.novelties[kept], time)
    values[kept] = guess.values
    return replace(guess, values=values)


def calibration_rows(head: TargetState, X: Foreign, by: Grouping | None) -> Labelled:
    """The rows that set the promise, which have these features. Their positions count them alone."""
    evidence, rows = head.evidence, head.evidence.rows
    unfamiliar = np.where(rows.familiar, reasons(1), reasons(1, Reason("unfamiliar", "")))
    said = Decisions.of(rows, unfamiliar, head.policy.rule(rows), head.model.range)
    places, matrix = np.arange(len(rows)), head.model.read(X).X
    return Labelled(evidence.truth, rows, said, Units(places), places, matrix, by, independent=False, table=X)


def _fresh(head: TargetState, batch: Batch, copies: bool | None) -> tuple[Array, Units, tuple[str, ...]]:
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


def _decided(state: FixedState, X: Foreign) -> list[_Said]:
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


def _as_given(state: FixedState, X: Foreign, given: Decisions) -> list[_Said]:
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
