"""The risk-coverage curve."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from demur._utils import Array, Foreign
from demur.tables.frames import as_numbers, beside

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The arithmetic of the risk-coverage curve.


def curve(y_true: Foreign, y_pred: Foreign, uncertainty: Foreign) -> tuple[Array, Array, float]:
    """Each coverage k/n, the RMSE of the k surest rows, and its mean from 10% coverage up."""
    y, prediction, score = (
        np.asarray(as_numbers(values), dtype=float) for values in (y_true, y_pred, uncertainty)
    )
    if not (y.ndim == 1 and len(y) and y.shape == prediction.shape == score.shape):
        raise ValueError("y_true, y_pred and uncertainty must each have one value for each of the same rows.")
    if not np.isfinite(y - prediction).all() or np.isnan(score).any():
        raise ValueError(
            "y_true and y_pred must be finite, and uncertainty not NaN. "
            "Take y_pred from predict(X), which never declines."
        )
    # Tied rows share their errors, so that their order in the table changes nothing.
    _, tie, sizes = np.unique(score, return_inverse=True, return_counts=True)
    squares = np.repeat(np.bincount(tie, (y - prediction) ** 2) / sizes, sizes)
    answered = np.arange(1, len(y) + 1)
    risk = np.sqrt(np.cumsum(squares) / answered)
    return answered / len(y), risk, float(risk[10 * answered >= len(y)].mean())


# The risk-coverage curve, as something to look at.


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
