"""`compare`: several models on the same labelled rows, and whether they differ by more than chance."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import reduce

import numpy as np
from scipy import special

from demur._utils import Array, Foreign
from demur.estimators.certified import Certified
from demur.evaluation.evaluation import fixed_model
from demur.evaluation.joining import split_answers
from demur.evaluation.outcome import Labelled, Outcome, fresh_rows, outcomes_of
from demur.evaluation.verdict import cautions_of, judge
from demur.promises.policy import UNCERTIFIED
from demur.promises.tolerance import amount
from demur.promises.verdict import Verdict
from demur.tables.frames import as_frame, as_rows

_LEVEL = 0.05
_WORDS = {
    "answered": ("answers more rows", "answers fewer rows"),
    "right": ("is right more often", "is right less often"),
    "error": ("has a larger error", "has a smaller error"),
}


@dataclass(frozen=True)
class Score:
    """How one `model` fared. `target` is "" unless there are several.

    Attributes
    ----------
    rows : int
        The labelled rows that none of the models had seen.
    answered, right : float
        The share of rows answered, and of answers that were right by the first model's tolerance or limit.
    error_answered, error : float
        The RMSE of its answers, and of its predictions for all the rows that are familiar to every model.
        They are shares of the true value if the first model's tolerance is relative.
    verdict, promise : str
        That of `evaluate` on its own promise, and the promise.
    """

    model: str
    target: str
    rows: int
    answered: float
    right: float
    error_answered: float
    error: float
    verdict: str
    promise: str


@dataclass(frozen=True)
class Difference:
    """A model's `measure`, which is "answered", "right" or "error", less that of the first model.

    It is `significant` by Holm's method, at 5% over all the differences. `p_value` is approximate.
    """

    model: str
    target: str
    measure: str
    change: float
    p_value: float
    significant: bool = False

    @property
    def better(self) -> bool:
        return self.change < 0 if self.measure == "error" else self.change > 0


@dataclass(frozen=True, repr=False)
class Comparison:
    """Models side by side. It prints as a table and sentences.

    Attributes
    ----------
    scores : list of `Score`, one for each target and model
    differences : list of `Difference`, of each later model from the first
    """

    scores: list[Score]
    differences: list[Difference]
    judgements: list[Verdict]
    relative: bool
    warnings: list[str]

    @property
    def sentences(self) -> list[str]:
        """For each later model, how it differs from the first."""
        first, lines = self.scores[0].model, []
        for score in (score for score in self.scores if score.model != first):
            words = [_WORDS[d.measure][d.change < 0] for d in self.differences_of(score) if d.significant]
            name = f"For {score.target}, {score.model}" if score.target else score.model
            if words:
                lines.append(f"{name} {' and '.join(words)} than {first}, by more than chance.")
            else:
                lines.append(f"{name} does not differ from {first} by more than chance, on these rows.")
            if score.verdict == "broken":
                lines[-1] += " Its own promise did not hold."
            elif score.verdict == "untested":
                lines[-1] += " It gave too few answers to test its own promise."
        return lines

    @property
    def advice(self) -> str:
        """A model is worth a switch if it is better in some way, worse in none, and keeps its promise."""
        clear = [d for d in self.differences if d.significant]
        unsound = {d.model for d in clear if not d.better} | {
            s.model for s in self.scores if s.verdict != "kept"
        }
        if better := list(dict.fromkeys(d.model for d in clear if d.model not in unsound)):
            return f"Switch to {' or '.join(better)}."
        if any(d.better for d in clear):
            return "No model is the better in every way. Weigh the figures below."
        return f"These rows give no reason to leave {self.scores[0].model} for another of these models."

    def differences_of(self, score: Score) -> list[Difference]:
        return [d for d in self.differences if (d.model, d.target) == (score.model, score.target)]

    def cells(self, score: Score) -> list[str]:
        """A row of the printed table, with a star on each figure that differs from the first model's."""
        stars = {d.measure: "*" for d in self.differences_of(score) if d.significant}
        return [
            f"{score.target}: {score.model}" if score.target else score.model,
            amount(score.answered, True) + stars.get("answered", ""),
            amount(score.right, True) + stars.get("right", ""),
            amount(score.error_answered, self.relative),
            amount(score.error, self.relative) + stars.get("error", ""),
            score.verdict,
        ]

    def to_frame(self, backend: str | None = None) -> Foreign:
        """`scores` as a "pandas", "polars" or "pyarrow" frame: by default the first installed."""
        rows = [asdict(score) for score in self.scores]
        return as_frame({name: [row[name] for row in rows] for name in rows[0]}, backend)

    def to_html(self, path: str | os.PathLike[str], *, warnings: Sequence[str] = ()) -> None:
        """Write the comparison as one self-contained page, with these `warnings` beside its own."""
        from demur.evaluation.page import render

        render("comparison.html", path, c=self, warnings=list(dict.fromkeys([*warnings, *self.warnings])))

    def __repr__(self) -> str:
        heading = ["model", "answered", "right", "RMSE of answers", "RMSE of all", "its promise"]
        rows = [heading, *map(self.cells, self.scores)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        terms = (
            f"On {self.scores[0].rows:,} rows. Right is by the terms of {self.scores[0].model}, "
            "and * marks a difference from it that is more than chance."
        )
        return "\n".join([*table, "", terms, *self.sentences])


def compare(
    models: Sequence[Certified] | Mapping[str, Certified],
    X: Foreign,
    y: Foreign,
    *,
    groups: Foreign = None,
    copies: bool | None = None,
) -> Comparison:
    """Set models side by side on the same labelled rows, and test each against the first.

    A row that trained or calibrated any of them is left out for all.

    Parameters
    ----------
    models : list of fitted SelectiveRegressor or LimitChecker, or a dict of them by name
        Put the one in use first: its tolerance or limit says what is right for all.
    X : (m, d) array or frame
    y : (m,) numbers or limits such as ">15", or (m, k) with gaps for several targets
    groups, copies
        As for `evaluate`.

    Examples
    --------
    >>> import numpy as np, demur
    >>> X = np.random.default_rng(0).normal(size=(900, 3))
    >>> y, X = X @ [3, 2, 0.5], X[:, :2]
    >>> old = demur.SelectiveRegressor(demur.LeastSquares()).fit(X[:300], y[:300] + 2)
    >>> new = demur.SelectiveRegressor(demur.LeastSquares()).fit(X[:300], y[:300])
    >>> result = demur.compare({"old": old, "new": new}, X[300:], y[300:])
    >>> [score.verdict for score in result.scores]
    ['broken', 'kept']
    """
    named = _named(models)
    states = [fixed_model(model).state_ for model in named.values()]
    if any(state.names != states[0].names for state in states):
        raise ValueError("These models have different targets. Compare models of the same ones.")
    fresh = []
    for (name, model), state in zip(named.items(), states, strict=True):
        rows, equal = split_answers(model.schema_, state.names, as_rows(X))[0], copies
        try:
            fresh.append(
                fresh_rows(state, rows, y, groups=groups, copies=model.copies if equal is None else equal)
            )
        except ValueError as error:
            raise ValueError(f"For {name}: {error}") from None
    shared = zip(*(_shared(target) for target in zip(*fresh, strict=True)), strict=True)
    outcomes = [outcomes_of(state, targets) for state, targets in zip(states, shared, strict=True)]
    scores, differences, judgements, notes = [], [], [], []
    for target, of_target in zip(map(str, states[0].names or [""]), zip(*outcomes, strict=True), strict=True):
        if any(outcome.limit != of_target[0].limit for outcome in of_target):
            raise ValueError("These models do not check the same limit. Compare models of one kind.")
        measures = list(_measures(of_target))
        for name, outcome, measure in zip(named, of_target, measures, strict=True):
            judgements.append(judge(outcome, list(cautions_of(outcome, ""))))
            scores.append(measure.score(name, target, outcome))
            differences += measure.against(measures[0], name, target) if outcome is not of_target[0] else []
            notes += outcome.warnings
    return Comparison(scores, _holm(differences), judgements, outcomes[0][0].relative, notes)


@dataclass(frozen=True)
class _Measures:
    """For each row: whether it was answered, and rightly; its squared error, or NaN; and its unit."""

    answered: Array
    right: Array
    squares: Array
    familiar: Array
    units: Array

    def score(self, name: str, target: str, outcome: Outcome) -> Score:
        shares = _mean(self.answered), _mean(self.right[self.answered])
        of_answers, whole = (math.sqrt(_mean(self.squares[rows])) for rows in (self.answered, self.familiar))
        return Score(
            name,
            target,
            len(self.answered),
            *shares,
            of_answers,
            whole,
            outcome.verdict,
            str(outcome.beside_guess),
        )

    def against(self, first: "_Measures", name: str, target: str) -> list[Difference]:
        """Paired tests. Each measure is a sum over rows, which has mean 0 if the models are alike."""
        pair = self, first
        terms = {"answered": self.answered - first.answered.astype(float)}
        changes = {"answered": _mean(terms["answered"])}
        if all(side.answered.any() for side in pair):
            pooled = sum(side.right.sum() for side in pair) / sum(side.answered.sum() for side in pair)
            ours, theirs = ((side.right - pooled * side.answered) / side.answered.sum() for side in pair)
            terms["right"], changes["right"] = ours - theirs, float((ours - theirs).sum())
        if (known := self.familiar & ~np.isnan(self.squares - first.squares)).any():
            terms["error"] = np.where(known, self.squares - first.squares, 0.0)
            changes["error"] = math.sqrt(_mean(self.squares[known])) - math.sqrt(_mean(first.squares[known]))
        units = min(self.units, first.units, key=np.max)
        return [Difference(name, target, key, changes[key], _p_value(terms[key], units)) for key in terms]


def _measures(outcomes: Sequence[Outcome]) -> Iterator[_Measures]:
    first = outcomes[0]
    familiar = np.all([outcome.labelled.rows.familiar for outcome in outcomes], axis=0)
    # Where the first model makes no promise it has no tolerance, so each is judged by its own.
    why = first.policy.rule(first.labelled.rows).reason.tolist()
    unpromised = np.array([bool(reason) and reason.kind == UNCERTIFIED.kind for reason in why])
    for outcome in outcomes:
        answers = outcome.answers
        rows = replace(first.labelled.rows, prediction=answers.prediction)
        right = first.policy.right(first.labelled.truth, rows)
        right = np.where(unpromised, answers.hits, right) & answers.accepted
        errors = answers.relative_errors if first.relative else answers.prediction - answers.y
        squares = np.square(np.where(familiar | answers.accepted, errors, np.nan))
        yield _Measures(answers.accepted, right, squares, familiar, answers.units.codes)


def _named(models: Sequence[Certified] | Mapping[str, Certified]) -> dict[str, Certified]:
    if not isinstance(models, Mapping | list | tuple) or len(models) < 2:
        raise ValueError("compare takes two models or more, in a list or in a dict by name.")
    if isinstance(models, Mapping):
        return {str(name): model for name, model in models.items()}
    return {f"model {place}": model for place, model in enumerate(models, 1)}


def _shared(views: Sequence[Labelled]) -> list[Labelled]:
    """Each model's view of the rows that are fresh for all."""
    if not len(positions := reduce(np.intersect1d, (view.position for view in views))):
        raise ValueError("Every labelled row trained or calibrated one of the models. Compare on fresh rows.")
    return [view[np.searchsorted(view.position, positions)] for view in views]


def _p_value(terms: Array, units: Array) -> float:
    """Two-sided, by the normal limit of the test that swaps the two models in each unit at random."""
    sums = np.bincount(units, terms)
    if np.abs(sums).max() < 1e-300 or not np.isfinite(sums).all():
        return 1.0
    sums = sums / np.abs(sums).max()
    return float(2 * special.ndtr(-abs(sums.sum()) / np.linalg.norm(sums)))


def _holm(differences: list[Difference]) -> list[Difference]:
    adjusted = list(differences)
    for rank, place in enumerate(np.argsort([d.p_value for d in adjusted], kind="stable").tolist()):
        if adjusted[place].p_value > _LEVEL / (len(adjusted) - rank):
            break
        adjusted[place] = replace(adjusted[place], significant=True)
    return adjusted


def _mean(values: Array) -> float:
    return float(known.mean()) if len(known := values[~np.isnan(values)]) else math.nan
