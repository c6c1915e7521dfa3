"""The penalties tried, their scores, and the choice among them."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from demur._utils import Array, DemurWarning

Penalties = str | float | Sequence[float] | Array  # the `alpha` argument


@dataclass(frozen=True)
class Path:
    """The `criterion`'s `scores` (lower is better) at each of the ascending `alphas`."""

    alphas: Array
    scores: Array
    criterion: str


def candidates(alpha: Penalties, grid: Callable[[], Array], zero: bool = False) -> Array:
    """Turn the `alpha` argument into ascending penalties. `grid` serves "auto"; `zero` admits 0."""
    if isinstance(alpha, str) and alpha == "auto":
        return grid()
    try:
        alphas = np.unique(np.asarray(alpha, dtype=float))
    except (TypeError, ValueError):
        alphas = np.array([])
    if not len(alphas) or not np.isfinite(alphas).all() or alphas[0] < 0 or (alphas[0] == 0 and not zero):
        kind = "a number from 0" if zero else "a number above 0"
        raise ValueError(f"alpha must be 'auto', {kind}, or a sequence of such numbers, not {alpha!r}.")
    return alphas


def least(scores: Array) -> int:
    """Where the score is least. A tie goes to the stronger penalty."""
    return len(scores) - 1 - int(np.argmin(np.where(np.isnan(scores), np.inf, scores)[::-1]))


def best(path: Path, warn: bool = True) -> float:
    """The penalty of least score, with a warning if a better one may lie past the end of the grid."""
    scores, index = path.scores, least(path.scores)
    alpha = float(path.alphas[index])
    if warn and len(scores) > 2 and alpha > 0 and index in (0, len(scores) - 1):
        side, cause = (
            ("smaller", "y may be free of noise") if index == 0 else ("larger", "X may not predict y")
        )
        warnings.warn(
            f"The best penalty, alpha={alpha:.3g}, is at the edge of the grid: {cause}. "
            f"To look further, give alpha a sequence with {side} values.",
            DemurWarning,
            stacklevel=2,
        )
    return alpha
