"""El-Yaniv and Wiener's pointwise bound: its slack, its reach for any convex learner, and its coverage."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import inf, isinf, isnan, sqrt
from numbers import Real

import numpy as np
import scipy

from demur._utils import Array, DemurWarning
from demur._utils.options import one_of, positive, share

# The slack ρ²: how far above its optimum the training objective of the best model can be.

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

    gaussian = float(objective * dimension / freedom * scipy.stats.f.isf(delta, dimension, freedom))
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


# The pointwise bound of any convex learner, from its constrained fits.
#
# Everything is asked of one function, `rise(t)`: the objective of the best fit that passes through f(x) + t,
# less the optimum, and `inf` when no fit passes there. It is convex and 0 at 0, so it does not fall on either
# side of 0 (El-Yaniv and Wiener, Lemma 4.4). The best model of the class has a rise of at most `slack`.

Rise = Callable[[float], float]

_STRIDE = 4.0
_STRIDES = 40  # a root is sought within 4⁴⁰ ≈ 10²⁴ times the guess, either way


def within(rise: Rise, epsilon: float, slack: float) -> bool:
    """Whether every fit within `slack` of the optimum is within `epsilon` of f(x), by two fits (Lemma 4.2).

    Parameters
    ----------
    rise : callable
        t -> the objective of the fit constrained to f(x) + t, less the optimum; `inf` if infeasible.
    epsilon : float
        The distance, in the units of y.
    slack : float
        How far above the optimum the best model's objective may be.
    """
    _check(slack)
    if not epsilon >= 0:
        raise ValueError(f"epsilon must be zero or more, not {epsilon}.")
    if isinf(slack):
        return False
    return isinf(epsilon) or all(_at(rise, t) > slack for t in (-epsilon, epsilon))


def reach(rise: Rise, slack: float, guess: float = 1.0, rtol: float = 1e-8) -> tuple[float, float]:
    """How far below and above f(x) a fit within `slack` of the optimum can pass (Theorem 4.3).

    Parameters
    ----------
    rise, slack
        As for `within`.
    guess : float
        A rough distance. A poor one costs a few more fits.
    rtol : float
        The relative accuracy of each distance.

    Returns
    -------
    below, above : float
        Distances, never negative; `inf` on a side where the objective does not rise by `slack`.
    """
    _check(slack)
    if isinf(slack):
        return inf, inf
    below = _root(lambda t: _at(rise, -t), slack, guess, rtol)
    return below, _root(lambda t: _at(rise, t), slack, below if 0 < below < inf else guess, rtol)


def _check(slack: float) -> None:
    if not slack >= 0:
        raise ValueError(f"The slack must be zero or more, not {slack}. Check the risk bound that gave it.")


def _at(rise: Rise, t: float) -> float:
    value = float(rise(t))
    if isnan(value):
        raise ValueError(f"The fit constrained to f(x) {t:+g} has a NaN objective. Return inf if infeasible.")
    return max(value, 0.0)


def _root(side: Rise, slack: float, guess: float, rtol: float) -> float:
    """The largest t ≥ 0 with side(t) ≤ slack."""
    side = cache(side)
    low = high = guess if 0 < guess < inf else 1.0
    for _ in range(_STRIDES):
        if side(high) <= slack:
            low, high = high, high * _STRIDE
        elif side(low) > slack:
            low, high = low / _STRIDE, low
        else:
            break
    if side(high) <= slack:
        return inf
    if side(low) > slack:
        return 0.0
    # Interpolation needs finite ends, and would stop at the near end of a stretch level with the slack.
    while isinf(side(high)) or side(low) == slack:
        if high - low <= rtol * high:
            return high
        middle = (low + high) / 2
        low, high = (middle, high) if side(middle) <= slack else (low, middle)
    # Most objectives are nearly quadratic, so their square root is nearly a line.
    return float(scipy.optimize.brentq(lambda t: sqrt(side(t)) - sqrt(slack), low, high, xtol=rtol * low))


# The ε-disagreement coefficient of a linear class, and the floor on coverage that it gives.


@dataclass(frozen=True)
class CoverageFloor:
    """Theorem 3.8's lower limit on the share of rows answered. It prints as a sentence.

    Attributes
    ----------
    coefficient : float
        θ, the ε-disagreement coefficient, in the units of 1/y.
    radius : float
        The root mean square distance from the best model within which every plausible model lies.
    floor : float
        1 − θ·radius, or 0 if that is less.
    observed : float
        The share of the same rows that is in fact answered.
    """

    coefficient: float
    radius: float
    floor: float
    observed: float

    @property
    def vacuous(self) -> bool:
        return self.floor == 0

    def __str__(self) -> str:
        seen = f"{self.observed:.1%} of these rows are answered."
        if not self.vacuous:
            return f"The floor on coverage is {int(1000 * self.floor) / 10}%. In fact {seen}"
        if isinf(self.radius):
            return f"The floor is vacuous: the risk bound is infinite on so few rows. {seen}"
        return (
            f"The floor is vacuous: it promises no coverage at all until epsilon is "
            f"{self.coefficient * self.radius:.3g} times as large, or there are more training rows. {seen}"
        )


def coefficient(q: Array, epsilon: float) -> float:
    """θ = sup over r of P(two models within r of the best differ by ε at x)/r, from q = xᵀΣ⁻¹x (N,).

    Such models differ by up to 2r√q, so the j-th largest q joins the disagreement at r = ε/(2√q).
    """
    shares = np.arange(1, len(q) + 1) / len(q)
    return float((shares * 2 * np.sqrt(np.sort(q)[::-1])).max() / epsilon)


def radius(slack: float, objective: float, count: int, additive: bool) -> float:
    """The square root in Theorem 3.8, with the unknown R(f*) replaced by its upper limit σ·R̂(f̂).

    That makes it √(2σ(σ² − 1)·R̂). Under an additive bound Δ it is √(4Δ).
    """
    if isinf(slack):
        return slack
    sigma = 1.0 if additive else sqrt(1 + slack / objective)
    return sqrt(2 * sigma * slack / count)
