"""`evaluate`: the test of a promise on new labelled rows, with its plots and its page."""

import os
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any

from sklearn.utils.validation import check_is_fitted

from demur._base.checks import one_of
from demur.estimators.certified import Certified
from demur.promises.checks import drift_sentence, drifted, floor
from demur.report.findings import Findings
from demur.report.gather import findings
from demur.report.outcome import Outcome, fresh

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
        "kept" says only that the promise was not shown to be broken: see `overall.too_few`.
    overall
        The counts `.rows`, `.answered`, `.within`, `.too_high` and `.too_low`; `.lower_bound` on the share
        within, and whether the answers are `.too_few` to tell; `.rmse_answered`, `.rmse_all`, `.p_value`,
        `.verdict`.
    groups : list
        The same for each `.label` of `by`, any broken ones first.
    target, by : str
        What the report calls those columns.
    drift : bool
        Whether the share answered is far from the one expected.
    """

    def __init__(self, model: Certified, outcome: Outcome, target: str, by: str) -> None:
        self._model, self._outcome, self.target, self.by = model, outcome, target, by
        self.verdict, self.overall, self.groups = outcome.overall.verdict, outcome.overall, outcome.groups
        self.drift = drifted(model.promise_, self.overall.answered, self.overall.rows)

    def __repr__(self) -> str:
        promise, overall = self._model.promise_, self.overall
        lines = [
            overall.sentence(promise),
            *[drift_sentence(promise, overall.answered, overall.rows)] * self.drift,
        ]
        if short := sum(group.broken for group in self.groups):
            lines.append(f"It falls short for {short} of {len(self.groups)} values of {self.by or 'by'!r}.")
        for group in self.groups[:_GROUPS_SHOWN]:
            counts = f"{group.within:,} of {group.answered:,} within, at least {floor(group.lower_bound)}"
            lines.append(
                f"  {group.label or '(empty)'}: {group.finding}" + f" ({counts})" * bool(group.answered)
            )
        return "\n".join(
            lines + [f"  and {len(self.groups) - _GROUPS_SHOWN:,} more"] * (len(self.groups) > _GROUPS_SHOWN)
        )

    def plot(self, name: str, ax: Any = None) -> Any:
        """Draw one of the report's plots on Matplotlib axes, and return them.

        `name` is "risk_coverage", "predicted", "reasons", "groups", "penalty", "importance" or "williams".
        """
        from demur.report.plots import drawers

        one_of("name", name, _NEEDS)
        if name not in (available := drawers(self._findings)):
            raise ValueError(f"The plot {name!r} needs {_NEEDS[name]}.")
        return available[name](ax=ax)

    def to_html(
        self, path: str | os.PathLike[str], *, model_file: str = "model.demur", notes: Sequence[str] = ()
    ) -> None:
        """Write the report as one self-contained page. Its commands name `model_file`."""
        from demur.report.page import write_page

        write_page(findings(self._model, self._outcome, model_file, self.target, self.by, list(notes)), path)

    @cached_property
    def _findings(self) -> Findings:
        return findings(self._model, self._outcome, "model.demur", self.target, self.by, [])


def evaluate(
    model: Any, X: Any, y: Any, *, by: Any = None, groups: Any = None, copies: bool | None = None
) -> Evaluation:
    """Test a model's promise on labelled rows that neither trained nor calibrated it.

    A true promise is called broken with a chance of at most 1 − confidence, however few the rows.

    Parameters
    ----------
    model : fitted SelectiveRegressor
    X : (m, d) array or frame
    y : (m,) numbers
    by : (m,) labels, optional
        Test the rows of each label too. More than 12 different numbers are cut into five bands.
    groups : (m,) labels, optional
        Rows of one group count once.
    copies : bool, optional
        Whether equal rows are copies, if that is not as the model's argument says.
    """
    if not isinstance(model, Certified):
        raise ValueError(f"A {type(model).__name__} makes no promise to test. Give a SelectiveRegressor.")
    check_is_fitted(model)
    target, column = (str(getattr(given, "name", "") or "") for given in (y, by))
    outcome = fresh(model.parts_, X, y, by, groups, model.copies if copies is None else copies)
    # The copy keeps the plots from changing if the model is retargeted or fitted again.
    return Evaluation(copy(model), outcome, target or "the target", column)
