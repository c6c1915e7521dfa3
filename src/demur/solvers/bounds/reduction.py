"""The pointwise bound of any convex learner, from its constrained fits.

Everything is asked of one function, `rise(t)`: the objective of the best fit that passes through f(x) + t,
less the optimum, and `inf` when no fit passes there. It is convex and 0 at 0, so it does not fall on either
side of 0 (El-Yaniv and Wiener, Lemma 4.4). The best model of the class has a rise of at most `slack`.
"""

from collections.abc import Callable
from functools import cache
from math import inf, isinf, isnan, sqrt

from scipy.optimize import brentq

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
    return float(brentq(lambda t: sqrt(side(t)) - sqrt(slack), low, high, xtol=rtol * low))
