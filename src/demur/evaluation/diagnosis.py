"""The likeliest cause of a broken promise, from where the misses fall, and the command that meets it."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demur._utils import Array
from demur.evaluation.bias import amount
from demur.evaluation.groups import ranked
from demur.evaluation.outcome import Labelled, Outcome
from demur.solvers.rows import sample_positions
from demur.tables.columns.schema import Schema
from demur.tables.truth import Truth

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
    "shift": "Fit again on recent rows. Calibrating alone would leave the answers leaning.",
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
        return self.kind not in ("limits", "zeros", "others", "noise")

    def command(self, model_file: str, data_file: str, target: str) -> str:
        output = ["-o", "newer.demur" if model_file.endswith("new.demur") else "new.demur"]
        if not self.refits:
            return shlex.join(["demur", "calibrate", model_file, data_file, *output])
        flags = {"time": ["--adaptive"], "category": ["--each", self.column]}.get(self.kind, [])
        return shlex.join(["demur", "fit", data_file, "--target", target, *flags, *output])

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
        if column.kind == "category":
            for level, feature in zip(column.levels[: column.indicators], features, strict=False):
                yield _Subset("category", f"where {name!r} is {level or 'empty'}", feature == 1, name)
        elif column.kind in ("number", "date"):
            cuts = np.unique(np.quantile(features[0], _CUTS, method="lower"))
            shown = column.shown(np.floor(cuts)) if column.kind == "date" else map("{:,.5g}".format, cuts)
            for cut, text in zip(cuts, shown, strict=True):
                later = "time" if column.is_clock else "range"
                yield _Subset(later, f"where {name!r} is above {text}", features[0] > cut)
                yield _Subset("range", f"where {name!r} is at most {text}", features[0] <= cut)
