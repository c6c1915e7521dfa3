"""`evaluate`: the test of a promise on new labelled rows, with its plots and its page."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from demur._utils import Array, Foreign
from demur._utils.options import one_of
from demur.estimators.certified import Certified
from demur.estimators.declining import require_fitted
from demur.estimators.record import recorded
from demur.estimators.state import Promising
from demur.evaluation.bias import Bias, Ratios, bias_by_band, costs_of, leaning, ratio_study
from demur.evaluation.description import Flags
from demur.evaluation.drivers import Driver, drivers_of
from demur.evaluation.findings import Findings, Subject, findings
from demur.evaluation.joining import split_answers
from demur.evaluation.listing import RowNames, listed, misses, verdict_table
from demur.evaluation.outcome import Grouping, Labelled, fresh_rows, outcomes_of
from demur.evaluation.verdict import Cause
from demur.promises.checks import Check
from demur.promises.verdict import Verdict
from demur.tables.batch import one_each, own_index
from demur.tables.columns.targets import Name, name_of
from demur.tables.frames import as_rows, beside, count_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GROUPS_SHOWN = 12
_OWN = "one of demur's regressors, and at least 10 familiar rows"
_NEEDS = {
    "risk_coverage": "rows",
    "predicted": "rows",
    "probability": "at least 60 familiar rows, and a model from version 0.3 or later",
    "reasons": "a declined row",
    "groups": "the argument by= of evaluate",
    "penalty": "one of demur's regressors that chose its penalty",
    "importance": "a model from a later release than the first",
    "williams": _OWN,
}


class Evaluation:
    """How a model's promise fared. It prints in sentences.

    Attributes
    ----------
    verdict : "kept", "broken" or "untested"
        "kept" says that the promise was not shown to be broken, by answers enough to show it. With too few
        to tell it is "untested".
    overall
        The counts `.rows`, `.answered`, `.within`, `.too_high` and `.too_low`; `.lower_bound` on the share
        within, and whether the answers are `.too_few` to tell; `.rmse_answered`, `.rmse_all`, `.p_value`,
        `.verdict`.
    claims : list
        The same for each part of the promise: its segments, or its passes and its fails. A broken one makes
        the verdict "broken".
    groups : list
        The same for each `.label` of `by`: bands in order, and others by the evidence against them.
    baseline
        As in `Promise`, on these rows.
    drivers : list
        What the model goes by, the largest first. Each has a `.name`, its `.columns`, and the `.size` by
        which they move the prediction. The main ones have a curve, as `.values` and `.predictions`, and a
        spectrum has `.bands`. `.plot()` draws either.
    bias : list of `Bias`
        The errors of the answers in each band of the prediction.
    ratios : `Ratios` or None
        For a relative tolerance, the `.median` ratio, `.cod` and `.prd`.
    misses : dict of arrays
        Every miss, the largest first: its "row" from 1, any "key", "actual", "prediction" and "error".
    verdicts : dict
        With a limit, `verdicts["pass"]["fail"]` counts the rows that were passed and truly fail.
    costs : (this, all, none) or None
        For a model with `costs`, the cost for each of these rows: as decided, answering all, and none.
    cause : `Cause` or None
        The likeliest cause of a broken promise.
    targets : dict
        With several targets, an evaluation of each. The other attributes are then the worst one's.
    target, by : str
        What the report calls those columns.
    drift : bool
        Whether the share answered is far from the one expected.
    """

    def __init__(self, subjects: dict[Name, Subject]) -> None:
        self._subjects = subjects
        self._worst = min(
            subjects.values(),
            key=lambda subject: (
                subject.judgement.gravity,
                subject.outcome.overall.p_value,
                -len(misses(subject.outcome)),
            ),
        )
        self.target, self.by, outcome = self._worst.target, self._worst.by, self._worst.outcome
        self.overall, self.claims, self.groups = outcome.overall, outcome.claims, outcome.groups
        self.promise, self.relative, self.baseline = outcome.beside_guess, outcome.relative, outcome.baseline
        self.flags = self._worst.flags
        self.drift = any(subject.drift for subject in subjects.values())
        self.targets = {
            name: Evaluation({name: subject}) for name, subject in subjects.items() if len(subjects) > 1
        }

    def __repr__(self) -> str:
        if self.targets:
            return "\n".join(f"{name}: {evaluation}" for name, evaluation in self.targets.items())
        lean, cause = self.lean, self.cause and f"The likeliest cause: {self.cause}"
        remarks = self._worst.drift, cause, self.baseline, lean, self.ratios
        lines = [self.sentence, *map(str, filter(None, remarks)), *_listed(self.claims)]
        if short := sum(group.broken for group in self.groups):
            lines.append(f"It falls short for {short} of {len(self.groups)} values of {self.by or 'by'!r}.")
        return "\n".join(lines + _listed(self.groups))

    @property
    def judgement(self) -> Verdict:
        return self._subject.judgement

    @property
    def verdict(self) -> str:
        return self.judgement.word

    @property
    def sentence(self) -> str:
        """The verdict, with its counts."""
        if self.overall.broken or not (broken := [claim for claim in self.claims if claim.broken]):
            return self.overall.sentence(self.promise)
        worst = min(broken, key=lambda claim: claim.p_value)
        return worst.sentence(self.promise, named=True)

    @cached_property
    def drivers(self) -> list[Driver]:
        return drivers_of(self._worst.head.model, self._worst.outcome.labelled)

    def command(self, model_file: str, data_file: str) -> str:
        """The one that meets the `cause`, or ""."""
        return self.cause.command(model_file, data_file, self.target, self.flags) if self.cause else ""

    @cached_property
    def bias(self) -> list[Bias]:
        return bias_by_band(self._worst.outcome)

    @property
    def lean(self) -> str:
        """A sentence on the band that leans most, if any does."""
        return leaning(self.bias, self.relative, self._worst.aimed)

    @cached_property
    def ratios(self) -> Ratios | None:
        return ratio_study(self._worst.outcome)

    @cached_property
    def cause(self) -> Cause | None:
        return self._subject.cause

    @cached_property
    def misses(self) -> dict[str, Array]:
        return listed(outcome := self._worst.outcome, self._worst.names, misses(outcome))

    @property
    def verdicts(self) -> dict[str, dict[str, int]]:
        return verdict_table(self._worst.outcome)

    @property
    def costs(self) -> tuple[float, float, float] | None:
        return costs_of(self._worst.outcome, self._worst.head.certifier)

    @property
    def warnings(self) -> list[str]:
        return self._worst.outcome.warnings

    def plot(self, name: str, ax: "Axes | None" = None) -> "Axes":
        """Draw one of the report's plots on Matplotlib axes, and return them.

        `name` is "risk_coverage", "predicted", "probability", "reasons", "groups", "penalty", "importance"
        or "williams".
        """
        from demur.evaluation.plots import drawers

        one_of("name", name, _NEEDS)
        if name not in (available := drawers(self._findings)):
            raise ValueError(f"The plot {name!r} needs {_NEEDS[name]}.")
        return available[name](ax=ax)

    def to_html(
        self,
        path: str | os.PathLike[str],
        *,
        model_file: str = "model.demur",
        data_file: str = "labelled.csv",
        notes: Sequence[str] = (),
        warnings: Sequence[str] = (),
        positions: Foreign = None,
    ) -> None:
        """Write the report as one self-contained page. Its commands name `model_file` and `data_file`.

        It shows the `notes` and `warnings` beside its own, and numbers the rows from 1. If they are some rows
        of a file, `positions` are their places in it, from 0.
        """
        from demur.evaluation.page import write_page

        subjects = (
            [replace(subject, by=self.by) for subject in self._subjects.values()]
            if self.targets
            else [self._subject]
        )
        if positions is not None:
            subjects = [
                replace(subject, names=replace(subject.names, numbers=np.asarray(positions)))
                for subject in subjects
            ]
        write_page([findings(subject, model_file, data_file, notes, warnings) for subject in subjects], path)

    @property
    def _subject(self) -> Subject:
        return replace(self._worst, target=self.target, by=self.by)

    @cached_property
    def _findings(self) -> Findings:
        return findings(self._subject)


def _listed(checks: list[Check]) -> list[str]:
    lines = [f"  {check.line}" for check in checks[:_GROUPS_SHOWN]]
    return [*lines, f"  and {len(checks) - len(lines):,} more"] if len(checks) > len(lines) else lines


def evaluation_of(
    model: Certified,
    rows: list[Labelled],
    target: str,
    by: str,
    names: list[RowNames],
    flags: Flags | None = None,
) -> Evaluation:
    """From each target's `rows`, and their `names`. A lone one is called `target`."""
    state, kind = model.state_, type(model).__name__
    apart = bool(state.names) and not state.together
    parts = zip(state.names or (target,), state.heads, outcomes_of(state, rows), names, strict=True)
    return Evaluation(
        {
            name: Subject(str(name), by, kind, head, outcome, row_names, apart, flags or Flags())
            for name, head, outcome, row_names in parts
        }
    )


def fixed_model(model: object) -> Certified:
    """The model, if it is fitted and its promise is fixed."""
    if isinstance(model, Certified):
        require_fitted(model)
        return model
    if isinstance(model, Promising):
        raise ValueError(
            "An adaptive model keeps its own count. Read its ledger_, or replay history with backtest."
        )
    raise ValueError(f"A {type(model).__name__} makes no promise to test. Give a SelectiveRegressor.")


def evaluate(
    model: Certified,
    X: Foreign,
    y: Foreign,
    *,
    by: Foreign = None,
    groups: Foreign = None,
    copies: bool | None = None,
    decisions: Foreign = None,
    keys: Foreign = None,
) -> Evaluation:
    """Test a model's promise on labelled rows. Those that trained or calibrated it are left out.

    A true promise is called broken with a chance of at most 1 − confidence, however few the rows.

    Parameters
    ----------
    model : fitted SelectiveRegressor or LimitChecker
    X : (m, d) array or frame
    y : (m,) numbers or limits such as ">15", or (m, k) with gaps for several targets
    by : (m,) labels, optional
        Test the rows of each label too. Many different amounts are cut into five bands.
    groups : (m,) labels or False, optional
        Rows of one group count once, and groups that trained the model are left out. A model that had groups
        needs them, or False if these rows are independent.
    copies : bool, optional
        Whether equal rows are copies, if that is not as the model's argument says.
    decisions : optional
        What was said of the rows, as for `update`. Columns of X that hold it serve too. Those answers are
        judged, and ones that another model gave are refused.
    keys : (m,) labels, optional
        What to call the rows that missed. By default a pandas index, or the column of identifiers.

    Examples
    --------
    >>> import numpy as np, demur
    >>> X = np.random.default_rng(0).normal(size=(900, 3))
    >>> y, X = X @ [3, 2, 0.5], X[:, :2]
    >>> model = demur.SelectiveRegressor(demur.LeastSquares()).fit(X[:300], y[:300])
    >>> demur.evaluate(model, X[300:], y[300:]).verdict
    'kept'
    >>> demur.evaluate(model, X[300:], y[300:] + 2).cause.kind
    'shift'
    """
    state = fixed_model(model).state_
    X, said = split_answers(model.schema_, state.names, as_rows(X))
    said, count = said if decisions is None else recorded(decisions, X, state.names), count_rows(X)
    grouping = None if by is None else Grouping.of(one_each("by", beside(X, "by", by), count), name_of(by))
    rows = fresh_rows(state, X, y, said, grouping, groups, model.copies if copies is None else copies)
    if keys is not None:
        names = RowNames(name_of(keys) or "key", one_each("keys", beside(X, "keys", keys), count))
    elif (names := RowNames.found_in(X, model.schema_)).table is None and (index := own_index(X)) is not None:
        names = RowNames(name_of(X.index) or "index", index)
    return evaluation_of(model, rows, name_of(y) or "the target", name_of(by), [names] * len(rows))
