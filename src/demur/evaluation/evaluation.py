"""`evaluate`: the test of a promise on new labelled rows, with its plots and its page."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from sklearn.utils.validation import check_is_fitted

from demur._utils.checks import one_of
from demur.estimators.certified import Certified
from demur.estimators.life import Promising
from demur.estimators.recorded import recorded
from demur.evaluation.findings import Findings
from demur.evaluation.gather import Subject, findings
from demur.evaluation.joining import split_answers
from demur.evaluation.outcome import Outcome, on_fresh_rows
from demur.promises.checks import Check
from demur.tables.columns.targets import name_of
from demur.tables.records import as_rows

_GROUPS_SHOWN = 12
_OWN = "one of demur's regressors, and at least 10 familiar rows"
_NEEDS = {
    "risk_coverage": "rows",
    "predicted": "rows",
    "reasons": "a declined row",
    "groups": "the argument by= of evaluate",
    "penalty": "one of demur's regressors that chose its penalty",
    "importance": _OWN,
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
        The same for each `.label` of `by`, any broken ones first.
    targets : dict
        With several targets, an evaluation of each. The other attributes are then the worst one's.
    target, by : str
        What the report calls those columns.
    drift : bool
        Whether the share answered is far from the one expected.
    """

    def __init__(self, subjects: list[Subject], by: str) -> None:
        self._subjects, self.by = subjects, by
        self._worst = worst = min(subjects, key=_standing)
        self.target, outcome = worst.target, worst.outcome
        self.verdict, self.overall = outcome.verdict, outcome.overall
        self.claims, self.groups = outcome.claims, outcome.groups
        self.drift = any(subject.drift for subject in subjects)
        self.targets = {s.name: Evaluation([s], by) for s in subjects} if len(subjects) > 1 else {}

    def __repr__(self) -> str:
        if self.targets:
            return "\n".join(f"{name}: {own}" for name, own in self.targets.items())
        lines = [self.sentence, *filter(None, [self._worst.drift]), *_listed(self.claims)]
        if short := sum(group.broken for group in self.groups):
            lines.append(f"It falls short for {short} of {len(self.groups)} values of {self.by or 'by'!r}.")
        return "\n".join(lines + _listed(self.groups))

    @property
    def promise(self) -> Any:
        return self._worst.head.policy.promise

    @property
    def sentence(self) -> str:
        """The verdict, with its counts."""
        if self.overall.broken or not (broken := [claim for claim in self.claims if claim.broken]):
            return self.overall.sentence(self.promise)
        return broken[0].sentence(self.promise).replace("Broken", f"Broken for {broken[0].label!r}", 1)

    def plot(self, name: str, ax: Any = None) -> Any:
        """Draw one of the report's plots on Matplotlib axes, and return them.

        `name` is "risk_coverage", "predicted", "reasons", "groups", "penalty", "importance" or "williams".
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
        notes: Sequence[str] = (),
        positions: Any = None,
    ) -> None:
        """Write the report as one self-contained page. Its commands name `model_file`.

        It numbers the rows from 1. If they are some rows of a file, `positions` are their places in it, from
        0.
        """
        from demur.evaluation.page import write_page

        subjects = self._subjects if self.targets else [replace(self._worst, target=self.target)]
        write_page(
            [
                findings(s, model_file, self.by, list(notes), positions)
                for s in subjects
                if len(s.outcome.answers.y)
            ],
            path,
        )

    @cached_property
    def _findings(self) -> Findings:
        return findings(replace(self._worst, target=self.target), "model.demur", self.by, [])


def _standing(subject: Subject) -> tuple[int, float]:
    outcome = subject.outcome
    return ("broken", "untested", "kept").index(outcome.verdict), outcome.overall.p_value


def _listed(checks: list[Check]) -> list[str]:
    more = [f"  and {len(checks) - _GROUPS_SHOWN:,} more"] * (len(checks) > _GROUPS_SHOWN)
    return [f"  {check.line}" for check in checks[:_GROUPS_SHOWN]] + more


def evaluation_of(model: Certified, outcomes: list[Outcome], target: str, by: str) -> Evaluation:
    state, kind = model.state_, type(model).__name__
    subjects = zip(state.names or (target,), state.heads, outcomes, strict=True)
    return Evaluation([Subject(name, str(name), kind, head, outcome) for name, head, outcome in subjects], by)


def evaluate(
    model: Any,
    X: Any,
    y: Any,
    *,
    by: Any = None,
    groups: Any = None,
    copies: bool | None = None,
    decisions: Any = None,
) -> Evaluation:
    """Test a model's promise on labelled rows. Those that trained or calibrated it are left out.

    A true promise is called broken with a chance of at most 1 − confidence, however few the rows.

    Parameters
    ----------
    model : fitted SelectiveRegressor or LimitChecker
    X : (m, d) array or frame
    y : (m,) numbers, or (m, k) with gaps for several targets
    by : (m,) labels, optional
        Test the rows of each label too. More than 12 different numbers are cut into five bands.
    groups : (m,) labels, optional
        Rows of one group count once.
    copies : bool, optional
        Whether equal rows are copies, if that is not as the model's argument says.
    decisions : optional
        What was said of the rows, as for `update`. Columns of X that hold it serve too. Those answers are
        judged, and ones that another model gave are refused.
    """
    if isinstance(model, Promising) and not isinstance(model, Certified):
        raise ValueError(
            "An adaptive model keeps its own count. Read its ledger_, or replay history with backtest."
        )
    if not isinstance(model, Certified):
        raise ValueError(f"A {type(model).__name__} makes no promise to test. Give a SelectiveRegressor.")
    check_is_fitted(model)
    state = model.state_
    X, said = split_answers(model.schema_, state.names, as_rows(X))
    said = said if decisions is None else recorded(decisions, X, state.names)
    outcomes = on_fresh_rows(state, X, y, said, by, groups, model.copies if copies is None else copies)
    return evaluation_of(model, outcomes, name_of(y) or "the target", name_of(by))
