"""The risk-coverage curve, as something to look at."""

from dataclasses import dataclass
from typing import Any

from demur._utils import Array
from demur.evaluation.risk import curve
from demur.tables.given import beside


@dataclass(frozen=True)
class RiskCoverage:
    """`risk` is the RMSE of the surest share `coverage` of rows. `area` is its mean from 10% to 100%."""

    coverage: Array
    risk: Array
    area: float

    def plot(self, ax: Any = None, label: str | None = None) -> Any:
        """Draw the curve on Matplotlib axes, and return them."""
        from demur.evaluation import plots

        return plots.risk_coverage(self.coverage, self.risk, ax=ax, label=label)


def risk_coverage(y_true: Any, y_pred: Any, uncertainty: Any) -> RiskCoverage:
    """How the error falls as the least sure rows are declined.

    Parameters
    ----------
    y_true, y_pred, uncertainty : (m,) numbers
        The true values, predictions for all rows, and scores in which lower is surer.
    """
    y_pred, uncertainty = (
        beside(y_true, "y_pred", y_pred, "y_true"),
        beside(y_true, "uncertainty", uncertainty, "y_true"),
    )
    return RiskCoverage(*curve(y_true, y_pred, uncertainty))
