"""The stationary families, as functions of the squared distance s = r²."""

import numpy as np

from demur._base import Array

STATIONARY = ("rbf", "matern52", "matern32", "matern12")
_ORDER = {"matern12": 1.0, "matern32": 3.0, "matern52": 5.0}

# exp(-230) is 1e-100. Anything smaller would breed subnormal numbers, which slow BLAS many times over.
_FAR = 230.0


def profile(family: str, s: Array) -> None:
    """Overwrite squared distances with the kernel's values.

    rbf       exp(−r²/2)
    matern12  exp(−t),                t = r
    matern32  (1 + t) exp(−t),        t = √3 r
    matern52  (1 + t + t²/3) exp(−t), t = √5 r
    """
    if family == "rbf":
        s *= -0.5
        np.exp(np.maximum(s, -_FAR, out=s), out=s)
        return
    t = _argument(family, s)
    np.exp(np.negative(t, out=s), out=s)
    if family == "matern52":
        t *= 1 + t / 3
    if family != "matern12":
        t += 1
        s *= t


def slope(family: str, s: Array, k: Array) -> Array:
    """Return −2 dk/ds from the values k. Times (xⱼ − zⱼ)²/ℓⱼ², it is dk/d ln ℓⱼ."""
    if family == "rbf":
        return k
    t = _argument(family, s)
    if family == "matern12":
        return np.divide(k, t, out=np.zeros_like(k), where=t > 1e-8)
    if family == "matern32":
        return 3 * k / (1 + t)
    return k * (5 * (1 + t) / (3 + t * (3 + t)))


def _argument(family: str, s: Array) -> Array:
    t = np.minimum(s, _FAR**2 / _ORDER[family])
    t *= _ORDER[family]
    return np.sqrt(t, out=t)
