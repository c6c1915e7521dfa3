"""The arithmetic of the risk-coverage curve."""

import numpy as np

from demur._utils import Array, Foreign
from demur.tables.given import as_numbers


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
