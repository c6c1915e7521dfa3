"""`evaluate`: the test of a promise on new labelled rows, with its plots and its page."""

import os
from copy import copy
from functools import cached_property
from typing import Any

from sklearn.utils.validation import check_is_fitted

from demur._base.checks import one_of
from demur.report.findings import Findings
from demur.report.gather import findings
from demur.selective.outcome import Outcome, fresh
from demur.selective.regressor import SelectiveRegressor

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
    """How a model's promise fared. It prints as a sentence.

    Attributes
    ----------
    verdict : "kept", "broken" or "untested"
    overall
        The counts `.rows`, `.answered` and `.within`; `.rmse_answered`, `.rmse_all`, `.p_value`, `.verdict`.
    groups : list
        The same for each `.label` of `by`, any broken ones first.
    """

    def __init__(self, model: SelectiveRegressor, outcome: Outcome, target: str, by: str) -> None:
        self._model, self._outcome, self._target, self._by = model, outcome, target, by
        self.verdict, self.overall, self.groups = outcome.overall.verdict, outcome.overall, outcome.groups

    def __repr__(self) -> str:
        return self.overall.sentence(self._model.promise_)

    def plot(self, name: str, ax: Any = None) -> Any:
        """Draw one of the report's plots on Matplotlib axes, and return them.

        `name` is "risk_coverage", "predicted", "reasons", "groups", "penalty", "importance" or "williams".
        """
        from demur.report.plots import drawers

        one_of("name", name, _NEEDS)
        if name not in (available := drawers(self._findings)):
            raise ValueError(f"The plot {name!r} needs {_NEEDS[name]}.")
        return available[name](ax=ax)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one self-contained page."""
        from demur.report.page import write_page

        write_page(self._findings, path)

    @cached_property
    def _findings(self) -> Findings:
        return findings(self._model, self._outcome, "model.demur", self._target, self._by, [])


def evaluate(model: SelectiveRegressor, X: Any, y: Any, *, by: Any = None, groups: Any = None) -> Evaluation:
    """Test a model's promise on labelled rows that neither trained nor calibrated it.

    A true promise is called broken with a chance of at most 1 − confidence, however few the rows.

    Parameters
    ----------
    model : fitted SelectiveRegressor
    X : (m, d) array or frame
    y : (m,) numbers
    by : (m,) labels, optional
        Test the rows of each label too.
    groups : (m,) labels, optional
        Rows of one group count once. So do copies of a row.
    """
    if not isinstance(model, SelectiveRegressor):
        raise ValueError(f"A {type(model).__name__} makes no promise to test. Give a SelectiveRegressor.")
    check_is_fitted(model)
    target, column = (str(getattr(given, "name", "") or "") for given in (y, by))
    # The copy keeps the plots from changing if the model is retargeted or fitted again.
    return Evaluation(copy(model), fresh(model, X, y, by, groups), target or "the target", column)
