"""Whether a promise held, what a reader must know besides, and the likeliest cause if it did not."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from demur._utils import Array
from demur._utils.options import option
from demur.estimators.decisions import Decisions
from demur.evaluation.description import Flags
from demur.evaluation.outcome import Labelled, Outcome, falling_short, ranked
from demur.promises.checks import Check, drifted
from demur.promises.promise import percent
from demur.promises.tolerance import amount
from demur.promises.verdict import Caution, Verdict, renewal_commands
from demur.solvers.rows import sample_positions
from demur.tables.columns.column import CategoryColumn
from demur.tables.columns.scalars import DateColumn, ScalarColumn
from demur.tables.columns.schema import Schema
from demur.tables.truth import Truth

_NAMED = 3


def judge(outcome: Outcome, cautions: Sequence[Caution] = (), adaptive: bool = False) -> Verdict:
    """The verdict on some labelled rows, with its grounds."""
    overall, promise = outcome.overall, outcome.promise
    if not promise.certified:
        verdict = Verdict("untested", False, (), adaptive, outcome.labelled.independent, promised=False)
        return verdict.because("The model declines every row.")
    if not overall.answered:
        cautions = [*cautions, Caution("No row was answered.", "So the promise could not be checked.")]
    elif (baseline := outcome.baseline) and baseline.finding:
        cautions = [*cautions, Caution(baseline.finding, baseline.comparison, baseline.remedy)]
    shortfalls = {
        check.label: f"For {_name(check)}, {_counts(check)}, against {percent(part.reliability)} promised."
        for check, part in zip(outcome.claims, outcome.parts, strict=True)
        if check.within < part.reliability * check.answered
    }
    short = bool(shortfalls) or overall.within < promise.least_reliability * overall.answered
    verdict = Verdict(outcome.verdict, short, tuple(cautions), adaptive, outcome.labelled.independent)
    counts = [f"{overall.within:,} of {overall.answered:,} answers were {promise.right}."] * bool(
        overall.answered
    )
    told = [f"{caution.title} {caution.detail}" for caution in cautions]
    if verdict.stage == "broken":
        broken = [check for check in ranked(outcome.claims, promise.least_reliability) if check.broken]
        where = [shortfalls.get(check.label, f"It fell short for {_name(check)}.") for check in broken]
        return verdict.because(*where[:_NAMED], *counts, *told)
    unsure = [_name(check) for check in outcome.claims if check.too_few]
    last = {
        "calibrated": "Those rows set the promise, so this is not an independent test.",
        "calibrated short": "Those rows set the promise, so this is not an independent test.",
        "held": f"There are too few to tell for {_some(unsure)}." if unsure else "",
    }.get(verdict.stage, "")
    told[:1] = [caution.detail for caution in cautions[:1]]  # the first one's title is in the verdict's
    return verdict.because(*counts, *list(shortfalls.values())[:_NAMED], last, *told)


def cautions_of(outcome: Outcome, by: str) -> Iterator[Caution]:
    """What the rows show of a fixed model, apart from its promise. `by` names the column of the groups."""
    overall, promise = outcome.overall, outcome.promise
    if short := falling_short(outcome.groups, promise):
        names = _some([_name(check) for check in short])
        yield Caution(
            f"It falls short where {by or 'the group'} is {names}.",
            f"For {_name(short[0])}, {_counts(short[0])}. The promise is not for each of these groups.",
            f"To promise each group, fit again with {option('each')}.",
        )
    if overall.answered and shows_drift(outcome):
        yield Caution(
            "These rows are not like those that the promise is for.",
            f"It answered {overall.answered:,} of {overall.rows:,} rows, "
            f"and about {promise.coverage:.0%} were expected.",
            "Set the promise again on rows like these.",
        )


def shows_drift(outcome: Outcome) -> bool:
    """Whether the share answered is far from the one that a fixed model expects."""
    overall = outcome.overall
    return outcome.labelled.independent and drifted(outcome.promise, overall.answered, overall.rows)


def _name(check: Check) -> str:
    return check.label or "(empty)"


def _counts(check: Check) -> str:
    return f"{check.within:,} of {check.answered:,} answers were right ({check.within / check.answered:.1%})"


def _some(names: list[str]) -> str:
    if len(names) > _NAMED:
        return f"{', '.join(names[:_NAMED])} or {len(names) - _NAMED:,} more"
    return " or ".join(names)


# When a replayed model stopped answering, or nearly did.

_CLEAR_CHANGE = 10.0  # a log likelihood ratio; every place for a change is tried
_LASTING = 0.05  # the least share of the rows that a collapse covers
_MUCH_PAUSED = 0.2
_AT_A_STOP = "Find what changed there. A looser promise, or earlier labels, would keep it answering."


def pauses_in(decisions: Decisions, ends: Array) -> list[tuple[int, int]]:
    """The first row and the end of each run of steps in which rows were declined as paused."""
    edges = np.r_[0, ends]
    steps = np.add.reduceat(_paused(decisions), edges[:-1]) > 0
    changes = edges[np.flatnonzero(np.diff(np.r_[False, steps, False]))].tolist()
    return list(zip(changes[::2], changes[1::2], strict=True))


def stop_cautions(
    decisions: Decisions, expected: float, parts: dict[str, Array], when: Callable[[int], str]
) -> Iterator[Caution]:
    """`expected` is the share to answer at first, `parts` has each part's rows, and `when` names a row."""
    accepted, paused = decisions.accepted, _paused(decisions)
    if stop := _stop(accepted, paused, np.arange(len(accepted)), "", when, alone=not parts):
        yield stop
        return
    if accepted.any() and accepted.mean() < expected / 2:
        detail = f"It answered {accepted.mean():.0%} of rows, and about {expected:.0%} were expected."
        yield Caution(f"Its answers collapsed from the start, at {when(0)}.", detail, _AT_A_STOP)
        return
    for label, rows in parts.items():
        if stop := _stop(accepted[rows], paused[rows], rows, f" for {label}", when, alone=True):
            yield stop
    if paused.mean() >= _MUCH_PAUSED:
        detail = f"It first paused at {when(int(paused.argmax()))}."
        yield Caution(f"It was paused for {paused.mean():.0%} of the rows.", detail, _AT_A_STOP)


def _stop(
    accepted: Array, paused: Array, rows: Array, part: str, when: Callable[[int], str], alone: bool
) -> Caution | None:
    """Unless the rows are of one part `alone`, a paused row at their end need not mean that all stopped."""
    if not accepted.any():
        return None
    after = len(accepted) - int(accepted[::-1].argmax())
    left, usual = len(accepted) - after, accepted[:after].mean()
    unlikely = special.xlogy(left, 1 - usual) < -_CLEAR_CHANGE and left >= _LASTING * len(accepted)
    if unlikely or (alone and paused[after:].any()):
        why = "It had paused, after too many misses." if paused[after:].any() else ""
        detail = f"It answered none of the last {left:,} rows{part}. {why}".strip()
        return Caution(f"It stopped answering{part} at {when(int(rows[after]))}.", detail, _AT_A_STOP)
    if (first := _collapse(accepted)) is None:
        return None
    before, since = accepted[:first].mean(), accepted[first:].mean()
    title = f"It nearly stopped answering{part} at {when(int(rows[first]))}."
    if since > before / 5:
        title = f"Its answers{part} collapsed at {when(int(rows[first]))}."
    return Caution(
        title,
        f"It answered {before:.0%} of {'those ' * bool(part)}rows until then, and {since:.0%} after.",
        _AT_A_STOP,
    )


def _collapse(accepted: Array) -> int | None:
    """The likeliest row from which the share answered is under half of what it was, if that is clear."""
    count, before = len(accepted), np.arange(1, len(accepted))
    early = np.cumsum(accepted)[:-1]
    late, after = accepted.sum() - early, count - before
    gain = _likelihood(early, before) + _likelihood(late, after) - _likelihood(early + late, before + after)
    fallen = (late / after < early / before / 2) & (np.minimum(before, after) >= _LASTING * count)
    gain = np.where(fallen, gain, 0.0)
    return int(before[gain.argmax()]) if gain.max(initial=0) > _CLEAR_CHANGE else None


def _likelihood(answered: Array, rows: Array) -> Array:
    return special.xlogy(answered, answered / rows) + special.xlogy(rows - answered, 1 - answered / rows)


def _paused(decisions: Decisions) -> Array:
    return np.array([bool(reason) and reason.kind == "paused" for reason in decisions.reason.tolist()])


# The likeliest cause of a broken promise, from where the misses fall, and the command that meets it.

_ROWS, _FEATURES = 20_000, 300
_CUTS = np.arange(1, 20) / 20
_CLEAR = 5.0  # standard errors, as thousands of ways to divide the rows are tried
_EXPLAINS = 0.8  # of the misses beyond the promised share
_OTHER_UNIT = 1.5
_REMEDIES = {
    "limits": "Set the promise again on rows like these, so that it allows for them.",
    "zeros": "If 0 stands for a missing value, leave those rows out. If not, set the promise again on them.",
    "others": "See their causes, or set the promise again on rows like these.",
    "unit": "Check that they are in the training rows' unit. If they are, fit again on rows like these.",
    "shift": "Refit it on recent rows, which moves the answers to the new level.",
    "time": "Fit a model that learns from each new true value.",
    "category": "Fit again with rows like these, and promise each value of that column.",
    "range": "Fit again with rows like these among the training rows.",
    "noise": "Set the promise again on rows like these.",
}


@dataclass(frozen=True)
class Cause:
    """A reading of the misses, and no proof. `finding` and `remedy` are sentences, and it prints as both."""

    kind: str
    finding: str
    column: str = ""

    @property
    def remedy(self) -> str:
        return _REMEDIES[self.kind]

    @property
    def refits(self) -> bool:
        """Whether it takes a model of another kind, which only `demur fit` makes."""
        return self.kind in ("time", "category")

    def command(self, model_file: str, data_file: str, target: str, flags: Flags) -> str:
        if not self.refits:
            return renewal_commands(model_file, "--labelled", data_file, *flags.refit)[0]
        output = ["-o", "newer.demur" if model_file.endswith("new.demur") else "new.demur"]
        if self.kind == "time":
            words = ["--target", target, *flags.adaptive, "--adaptive"]
        else:
            words = [*(flags.fit or ["--target", target]), "--each", self.column]
        return shlex.join(["demur", "fit", data_file, *words, *output])

    def __str__(self) -> str:
        return f"{self.finding} {self.remedy}"


class _Subset(NamedTuple):
    kind: str
    words: str
    rows: Array
    column: str = ""


def diagnose(outcome: Outcome, schema: Schema, by: str, when: Callable[[int], str]) -> Cause | None:
    """None unless the promise broke. `when` names the row at a position."""
    if outcome.verdict != "broken":
        return None
    rows, reliability = outcome.answers.accepted, outcome.promise.least_reliability
    if not outcome.overall.broken:
        worst = ranked(outcome.claims, reliability)[0].label
        part = next(part for part in outcome.parts if part.label == worst)
        rows, reliability = rows & part.rows, part.reliability
    places = np.flatnonzero(rows)[sample_positions(int(rows.sum()), _ROWS, 0)]
    some = outcome.labelled[places]
    missed = ~outcome.policy.right(some.truth, some.rows)
    if 2 * missed.sum() < (~outcome.answers.hits[places]).sum():
        return Cause(
            "others", "An answer is right only if every target is, and most misses are in other targets."
        )
    mended = 1 - reliability + (1 - _EXPLAINS) * (missed.mean() - (1 - reliability))

    hopeless = {
        "limits": (some.truth.censored, "only a limit of the true value is known"),
        "zeros": (
            outcome.relative & (some.truth.value == 0),
            "the true value is 0, so any error is too large a share",
        ),
    }
    for kind, (odd, why) in hopeless.items():
        if (missed & odd).any() and (odd.all() or missed[~odd].mean() <= mended):
            return Cause(kind, f"For {odd[missed].mean():.0%} of the misses {why}.")
    for cause, truth in _moved(some, outcome.relative):
        if 1 - outcome.policy.right(truth, some.rows).mean() <= mended < missed.mean():
            return cause
    if concentration := _concentrated(_subsets(some, schema, by, when), missed):
        finding = (
            f"The misses gather {concentration.words}: "
            f"{missed[concentration.rows].mean():.0%} of those answers missed, "
            f"against {missed[~concentration.rows].mean():.0%} of the others."
        )
        return Cause(concentration.kind, finding, concentration.column)
    finding = "The errors are larger throughout. No one column, stretch of rows or shift accounts for that."
    return Cause("noise", finding)


def _moved(some: Labelled, relative: bool) -> Iterator[tuple[Cause, Truth]]:
    """Ways in which all the true values may have moved, each with those values moved back."""
    truth, measured = some.truth, ~some.truth.censored
    if not measured.any():
        return
    y, prediction = truth.value[measured], some.rows.prediction[measured]
    shift = float(np.median(y - prediction))
    finding = "The true values have moved: they are typically {} {} than the answers."
    shifted = Cause("shift", finding.format(amount(abs(shift)), "higher" if shift > 0 else "lower"))
    ways = [(shifted, Truth.between(truth.value - shift, truth.other_end - shift))]
    if (prediction != 0).all() and (factor := float(np.median(y / prediction))) > 0:
        scaled = Cause("shift", finding.format(f"{abs(factor - 1):.1%}", "higher" if factor > 1 else "lower"))
        if not 1 / _OTHER_UNIT < factor < _OTHER_UNIT:
            scaled = Cause("unit", f"The true values are typically {amount(factor)} times the answers.")
        ways.append((scaled, Truth.between(truth.value / factor, truth.other_end / factor)))
    yield from reversed(ways) if relative else ways


def _concentrated(subsets: Iterator[_Subset], missed: Array) -> _Subset | None:
    """The subset whose share of misses is furthest above the others', if that is clear and large."""
    best, clearest = None, _CLEAR
    for subset in subsets:
        if 0 < (share := subset.rows.mean()) < 1:
            inside, outside = missed[subset.rows].mean(), missed[~subset.rows].mean()
            z = (inside - outside) * np.sqrt(len(missed) * share * (1 - share) / (missed.var() or 1))
            if z > clearest and inside > 2 * outside:
                best, clearest = subset, z
    return best


def _subsets(some: Labelled, schema: Schema, by: str, when: Callable[[int], str]) -> Iterator[_Subset]:
    order = np.arange(len(some))
    for first in np.unique((_CUTS * len(some)).astype(int)).tolist():
        yield _Subset("time", f"from {when(int(some.position[first]))} on", order >= first)
    if some.matrix is not None:
        yield from _by_feature(some.matrix, schema)
    if some.by is not None and by:
        for code in np.argsort(-np.bincount(some.by.codes))[:_FEATURES].tolist():
            yield _Subset("range", f"where {by!r} is {some.by.labels[code]}", some.by.codes == code)


def _by_feature(matrix: Array, schema: Schema) -> Iterator[_Subset]:
    for index in np.unique(schema.sources)[:_FEATURES].tolist():
        column, features = schema.columns[index], matrix[:, schema.sources == index].T
        name = column.name
        if isinstance(column, CategoryColumn):
            for level, feature in zip(column.levels[: column.indicators], features, strict=False):
                yield _Subset("category", f"where {name!r} is {level or 'empty'}", feature == 1, name)
            continue
        # A number's other features only mark its gaps, and a vector's are too many to try.
        tried = [name] if isinstance(column, ScalarColumn) else column.own_features()[:_NAMED]
        for name, values in zip(tried, features, strict=False):
            cuts = np.unique(np.quantile(values, _CUTS, method="lower"))
            shown = (
                column.shown(np.floor(cuts))
                if isinstance(column, DateColumn)
                else map("{:,.5g}".format, cuts)
            )
            for cut, text in zip(cuts, shown, strict=True):
                later = "time" if column.is_clock else "range"
                yield _Subset(later, f"where {name!r} is above {text}", values > cut)
                yield _Subset("range", f"where {name!r} is at most {text}", values <= cut)
