"""Smooth, increasing, unbounded maps that pull in the long tails of columns."""

from dataclasses import dataclass

import numpy as np
import scipy

from demur._utils import Array

_BENDS = 2.0 ** np.arange(2, -4, -1)  # the widths tried, in units of the bulk's; gentlest first
_WORTH = 0.04  # the least gain in squared correlation with normal scores that earns a warp
_FEWEST = 20  # rows needed to tell a tail from chance


@dataclass(frozen=True)
class Warp:
    """z = (x − center) / width in each column, then asinh z where `bent`.

    asinh is linear near the center and logarithmic far from it. Centred on a column's end it undoes
    skew, and centred on its median it undoes two heavy tails.
    """

    center: Array
    width: Array
    bent: Array

    @classmethod
    def over(cls, X: Array, counts: Array | None = None) -> "Warp":
        """The map that makes each column of X (n, d) most nearly normal, if that gains enough.

        The columns marked as `counts` keep their 0, and a second occurrence counts for less than the first.
        """
        chosen = (
            (0.0, 0.15, True) if counts is not None and counts[j] else _choose(column)
            for j, column in enumerate(X.T)
        )
        center, width, bent = zip(*chosen, strict=True)
        return cls(np.array(center), np.array(width), np.array(bent))

    def __call__(self, X: Array) -> Array:
        Z = (X - self.center) / self.width
        return np.arcsinh(Z, out=Z, where=self.bent & (Z != 0))

    def inverse(self, Z: Array) -> Array:
        with np.errstate(over="ignore"):
            return self.center + self.width * np.where(self.bent, np.sinh(Z), Z)


def _choose(column: Array) -> tuple[float, float, bool]:
    low, span = float(column.min()), float(np.ptp(column))
    if span <= 1e-15 * abs(low):
        return low, 1.0, False
    # Rounding hides the last-digit differences that other units make, which would break ties in rank.
    unit = (column - low) / span
    values, counts = np.unique(np.round(unit, 11), return_counts=True)
    if len(values) < 5 or len(column) < _FEWEST:
        return low, span, False
    share = counts / len(column)
    scores = scipy.special.ndtri(np.cumsum(share) - share / 2)
    scores -= share @ scores

    def normality(z: Array) -> float:
        z = z - share @ z
        return float((share @ (z * scores)) ** 2 / (share @ z**2) / (share @ scores**2))

    bulk = float(np.subtract(*np.quantile(values, [0.75, 0.25])))
    best, chosen = normality(values) + _WORTH, (low, span, False)
    for width in bulk * _BENDS:
        for center in (float(np.median(unit)), 0.0, 1.0):
            if (score := normality(np.arcsinh((values - center) / width))) > best:
                best, chosen = score + 0.002, (low + center * span, width * span, True)
    return chosen
