"""The stationary families, as compiled functions of the squared distance s = r².

rbf       exp(−r²/2)
matern12  exp(−t),                t = r
matern32  (1 + t) exp(−t),        t = √3 r
matern52  (1 + t + t²/3) exp(−t), t = √5 r
"""

import numpy as np

from demur._utils import Array
from demur._utils.compiled import compiled, is_small

STATIONARY = ("rbf", "matern52", "matern32", "matern12")
# A family's number in compiled code, which for a Matérn kernel is t²/r².
ORDER = {"rbf": 0, "matern12": 1, "matern32": 3, "matern52": 5}

# exp(-230) is 1e-100. Anything smaller would breed subnormal numbers, which slow BLAS many times over.
FAR = 230.0
_WHOLE = 1.5 * 2**52  # adding it rounds to a whole number, which then sits in the lowest bits


@compiled(inner=True, fastmath={"contract"}, _nrt=False)
def _decay(t: float) -> float:
    """exp(−t) for 0 ≤ t ≤ 230, to rounding. The library's exp is a call, which a loop cannot vectorise."""
    shifted = _WHOLE - t * 1.4426950408889634
    k = shifted - _WHOLE
    r = -t - k * 0.6931471803691238 - k * 1.9082149292705877e-10
    # The terms go in pairs, so that no step waits long for the one before.
    r2, r4 = r * r, (r * r) * (r * r)
    first = (1 + r) + r2 * (1 / 2 + r * (1 / 6))
    second = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
    third = (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800)) + r4 * (1 / 479001600)
    series = first + r4 * (second + r4 * third)
    return series * np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)


def plain_profile(order: int, s: Array) -> Array:
    """The kernel's values, by the formulas as they stand."""
    t = np.minimum(s / 2 if order == 0 else np.sqrt(s * order), FAR)
    return np.exp(-t) * (1 + t * (1 + t * ((order == 5) / 3))) if order > 1 else np.exp(-t)


def profile(order: int, s: Array) -> None:
    """Overwrite a row of squared distances with the kernel's values."""
    if is_small(len(s)):
        s[:] = plain_profile(order, np.minimum(s, 1e100))
    else:
        _profile(order, s)


@compiled(inner=True, fastmath={"contract"}, _nrt=False)
def value_at(order: int, s: float) -> float:
    t = np.sqrt(order * s) if order else 0.5 * s
    t = t if t < FAR else FAR
    return (1 + t * ((order > 1) + t * ((order == 5) / 3))) * _decay(t)


@compiled(fastmath={"contract"}, _nrt=False)
def _profile(order: int, s: Array) -> None:
    for m in range(len(s)):
        s[m] = value_at(order, s[m])


@compiled(fastmath={"contract"}, _nrt=False)
def profile_and_slope(order: int, squares: Array, first: int, slopes: Array) -> None:
    """The same for a block, from the column `first`, and −2 dk/ds.

    Times (xⱼ − zⱼ)²/ℓⱼ², that is dk/d ln ℓⱼ.
    """
    linear, square = 1.0 * (order > 1), (order == 5) / 3
    level, rise = 3.0 if order == 3 else 5 / 3 if order == 5 else 1.0, 5 * square
    for i in range(len(squares)):
        s, slope = squares[i], slopes[i]
        for m in range(np.uint64(first), np.uint64(len(s))):
            t = np.sqrt(order * s[m]) if order else 0.5 * s[m]
            t = t if t < FAR else FAR
            k = _decay(t)
            s[m] = (1 + t * (linear + t * square)) * k
            slope[m] = k * ((level + rise * t) if order != 1 else 1 / t if t > 1e-8 else 0.0)
