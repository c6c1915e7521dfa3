"""The risk-coverage curve, as something to look at."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from demur._utils import Array, Foreign
from demur.evaluation.risk import curve
from demur.tables.given import beside

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class RiskCoverage:
    """`risk` is the RMSE of the surest share `coverage` of rows. `area` is its mean from 10% to 100%."""

    coverage: Array
    risk: Array
    area: float

    def plot(self, ax: "Axes | None" = None, label: str | None = None) -> "Axes":
        """Draw the curve on Matplotlib axes, and return them."""
        from demur.evaluation import plots

        return plots.risk_coverage(self.coverage, self.risk, ax=ax, label=label)


def risk_coverage(y_true: Foreign, y_pred: Foreign, uncertainty: Foreign) -> RiskCoverage:
    """How the error falls as the least sure rows are declined.

    Parameters
    ----------
    y_true, y_pred, uncertainty : (m,) numbers
        The true values, predictions for all rows, and scores in which lower is surer.

    Examples
    --------
    >>> import demur
    >>> demur.risk_coverage([1, 2, 3, 4], [1, 2, 3, 8], [0.1, 0.2, 0.3, 0.9]).risk
    array([0., 0., 0., 2.])
    """
    y_pred, uncertainty = (
        beside(y_true, "y_pred", y_pred, "y_true"),
        beside(y_true, "uncertainty", uncertainty, "y_true"),
    )
    return RiskCoverage(*curve(y_true, y_pred, uncertainty))
