"""The slack ρ²: how far above its optimum the training objective of the best model can be."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy import stats

from demur._utils import Array, DemurWarning
from demur._utils.checks import one_of, positive, share

RULES = ("auto", "bootstrap", "gaussian", "vc")
_MARGIN = 7.5  # set by measurement on real tables with heavy tails: see benchmarks/bounds.py


@dataclass(frozen=True)
class AdditiveBound:
    """A `risk_bound` for a bounded loss: true and training risk differ by at most Δ for every model.

    Parameters
    ----------
    max_loss : float, optional
        The largest (weighted) loss that a model of the class can have on a row. It gives Vapnik's
        Δ = max_loss·√ξ, with ξ as in the "vc" rule.
    deviation : callable, optional
        Your own Δ(n, δ, d) instead. It is called with δ = (1 − confidence)/4.

    Examples
    --------
    >>> import numpy as np
    >>> from demur import AdditiveBound, LeastSquares
    >>> X = np.linspace(-1, 1, 200)[:, None]
    >>> y = 2 * X[:, 0] + np.random.default_rng(0).normal(0, 0.1, 200)
    >>> LeastSquares().fit(X, y).bound([[0.0]], risk_bound=AdditiveBound(max_loss=0.25)).round(1)
    array([0.4])
    """

    max_loss: float | None = None
    deviation: Callable[[int, float, float], float] | None = None

    def __post_init__(self) -> None:
        if (self.max_loss is None) == (self.deviation is None):
            raise ValueError("Give AdditiveBound either max_loss or deviation.")


RiskBound = str | float | AdditiveBound | Callable[[int, float, float], float]


def slack(
    rule: RiskBound,
    confidence: float,
    *,
    objective: float,
    count: int,
    dimension: float,
    excess: Callable[[int], tuple[Array, float]],
    unseen_loss: float = 0.0,
    linear: bool = True,
) -> float:
    """ρ² for a fit of `dimension` parameters to `count` rows; inf when the data cannot limit it.

    `excess(draws)` gives draws of the excess objective, and the number of rows that in effect carry it.
    `unseen_loss` is the squared error that "auto" allows for on a kind of row that the sample lacks.
    Unless the fit is `linear` in y, "auto" makes no use of the gaussian rule.
    """
    delta = 1 - share("confidence", confidence)
    if isinstance(rule, str):
        one_of("risk_bound", rule, RULES)
    elif not (isinstance(rule, Real | AdditiveBound) or callable(rule)):
        raise ValueError(
            f"risk_bound must be a name, a number, an AdditiveBound or a callable, not {rule!r}."
        )
    freedom, dimension = count - dimension, max(dimension, 1.0)
    if objective <= 0 or freedom < 1 - 1e-9:
        return np.inf  # a perfect fit to a constant, or one with no rows to spare, shows nothing of the noise
    capacity = (dimension * (np.log(count / dimension) + 1) - np.log(delta / 4)) / count

    if isinstance(rule, AdditiveBound):
        if rule.deviation is not None:
            return 2 * count * positive("deviation's result", rule.deviation(count, delta / 4, dimension))
        return 2 * count * positive("max_loss", rule.max_loss) * float(np.sqrt(capacity))
    if rule == "vc":
        rule = 1 / (1 - np.sqrt(capacity)) if capacity < 1 else np.inf
    elif callable(rule):
        rule = rule(count, delta / 4, dimension)
    if not isinstance(rule, str):
        if not rule >= 1:
            raise ValueError(f"risk_bound must give a factor σ of at least 1, not {rule!r}.")
        return float((rule**2 - 1) * objective)

    gaussian = float(objective * dimension / freedom * stats.f.isf(delta, dimension, freedom))
    if rule == "gaussian":
        return gaussian
    draws, effective = excess(int(np.clip(50 / delta, 1000, 20_000)))
    if delta * len(draws) < 1:
        raise ValueError("The bootstrap cannot resolve a confidence this near 1. Use risk_bound='gaussian'.")
    bootstrap = float(np.quantile(draws, 1 - delta, method="higher"))
    if rule == "bootstrap":
        return bootstrap
    if linear and bootstrap > 9 * gaussian:
        warnings.warn(
            "A few rows with large residuals or far features dominate this bound. Such tails can hold worse "
            "rows than the sample shows, so it may be too narrow. Transform skewed columns, or add rows.",
            DemurWarning,
            stacklevel=4,
        )
    # The bootstrap's relative error falls as 1/√effective. With few rows to spare, leave-one-out residuals
    # overstate the noise already, so less is added.
    seen = max(bootstrap, gaussian if linear else 0.0) * (1 + _MARGIN * freedom / count / effective**0.5)
    # No resampling shows a kind of row that is rarer than ln(1/δ) in n, as the sample may hold none. One
    # more row, with residual r and leverage H, puts the new fit r²·H(1 − H) above the old one's optimum.
    unseen = unseen_loss * (dimension / count) * (freedom / count) * np.log(delta) / np.log(0.05)
    return max(seen, float(unseen))


def loss_of_mean(y: Array, w: Array) -> float:
    """The mean weighted squared error of predicting the mean."""
    return float(np.mean(w * np.square(y - np.average(y, weights=w))))
