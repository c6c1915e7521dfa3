"""What is likely for each row: a mixture of histograms, each with a shift and a scale for the row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from demur._utils import Array, Foreign, Index
from demur._utils.resources import blocks
from demur.tables.columns.targets import Name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PLOTTED = 8


@dataclass(frozen=True)
class Histograms:
    """For row i, (y − shift[i]) / scale[i] has the distribution function `levels[i]` at the `knots`.

    It is linear between them, so two equal knots hold a value that has a chance of its own.
    """

    knots: Array
    levels: Array
    shift: Array
    scale: Array
    weight: float = 1.0

    def __getitem__(self, rows: Index) -> Self:
        return replace(self, levels=self.levels[rows], shift=self.shift[rows], scale=self.scale[rows])

    def cdf(self, values: Array, strict: bool = False) -> Array:
        """P(y ≤ value), or P(y < value) if `strict`, for values (n, m)."""
        knots, placed = self.knots, (values - self.shift[:, None]) / self.scale[:, None]
        before = knots[1:-1].searchsorted(placed, "left" if strict else "right")
        share = _share(placed - knots[before], np.maximum(knots[1:] - knots[:-1], 1e-100)[before])
        flat, before = self.levels.ravel(), before + len(knots) * np.arange(len(values))[:, None]
        return (low := flat[before]) + share * (flat[before + 1] - low)

    def quantiles(self, levels: Array) -> Array:
        """(n, len(levels))."""
        before, share = _crossings(self.levels, levels)
        inverse = _between(self.knots[before], self.knots[before + 1], share)
        return self.shift[:, None] + self.scale[:, None] * inverse


@dataclass(frozen=True)
class Distribution:
    """What the true value of each of n rows is likely to be. It is an estimate, and no part of a promise.

    Index it as an array, to take some of its rows.

    Attributes
    ----------
    mean, std : (n,) floats
        The expected value, and the standard deviation.
    familiar : (n,) booleans
        Where this is false the row is unlike the training rows, and its distribution is a guess. For a row
        that cannot be read, every number is NaN.
    whole : bool
        Whether all the chance is on whole numbers, as every true value in training was one.

    Examples
    --------
    >>> import numpy as np, demur
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(size=(400, 2))
    >>> model = demur.SelectiveRegressor(demur.LeastSquares()).fit(X, 10 * X[:, 0] + rng.normal(size=400))
    >>> likely = model.distribution([[0.5, 0.5]])
    >>> likely.quantile([0.16, 0.5, 0.84]).round()
    array([[4., 5., 6.]])
    >>> bool(likely.probability(at_least=3)[0] > 0.9)
    True
    """

    mean: Array
    familiar: Array
    parts: tuple[Histograms, ...]
    support: tuple[float, float] = (-math.inf, math.inf)
    whole: bool = False

    def __len__(self) -> int:
        return len(self.mean)

    def __getitem__(self, rows: Index | int | list[int]) -> Self:
        index = np.array(rows, ndmin=1) if isinstance(rows, int | np.integer | list) else rows
        parts = tuple(part[index] for part in self.parts)
        return replace(self, mean=self.mean[index], familiar=self.familiar[index], parts=parts)

    def __repr__(self) -> str:
        return f"Distribution(mean={self.mean!r}, std={self.std!r})"

    @property
    def std(self) -> Array:
        first = second = np.zeros(len(self))
        for part in self.parts:
            ends = (part.shift[:, None] + part.scale[:, None] * part.knots).clip(*self.support)
            ends, mass = ends - self.mean[:, None], part.weight * np.diff(part.levels)
            middle = (ends[:, 1:] + ends[:, :-1]) / 2
            first = first + (mass * middle).sum(axis=1)
            second = second + (mass * (middle**2 + np.diff(ends) ** 2 / 12)).sum(axis=1)
        return np.sqrt(np.maximum(second - first**2, 0))

    def cdf(self, values: ArrayLike) -> Array:
        """The chance of at most each value: one for all rows, one each (n,), or several each (n, m)."""
        return self.probability(at_most=values)

    def probability(self, *, at_least: ArrayLike | None = None, at_most: ArrayLike | None = None) -> Array:
        """The chance of meeting one limit or two, ends included. Each is a number, or one for each row."""
        if at_least is None and at_most is None:
            raise ValueError("Give at_least, at_most or both.")
        ends = (end if end is None else np.asarray(end, dtype=float) for end in (at_least, at_most))
        low, high = rounded_outwards(*ends) if self.whole else ends
        upper = 1.0 if high is None else self._below(high, strict=False)
        return np.maximum(upper - (0.0 if low is None else self._below(low, strict=True)), 0)

    def quantile(self, q: ArrayLike) -> Array:
        """The value that the truth is at most, with chance q: (n,) for one q, and else (n, len(q))."""
        levels = np.asarray(q, dtype=float)
        if levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"q must be a share from 0 to 1, such as 0.9, or a list of them, not {q!r}.")
        quantiles = np.empty((len(self), levels.size))
        for some in blocks(len(self), 2048 + 64 * levels.size):
            values, reached = self[some].curve()
            before, share = _crossings(reached, levels.ravel())
            low, high = (np.take_along_axis(values, before + step, axis=1) for step in (0, 1))
            quantiles[some] = _between(low, high, share)
        quantiles = np.ceil(quantiles - 0.5) + 0.0 if self.whole else quantiles
        return quantiles if levels.ndim else quantiles[:, 0]

    def blanked(self, rows: Array) -> Self:
        """The same, but saying nothing of the rows that are marked."""
        blank = np.where(rows, np.nan, 0.0)
        parts = tuple(replace(part, shift=part.shift + blank) for part in self.parts)
        return replace(self, mean=self.mean + blank, parts=parts)

    def rough_quantiles(self, *levels: float) -> Array:
        """The weighted mean of the parts' quantiles, (len(levels), n), which is far quicker to find."""
        each = (part.weight * part.quantiles(np.array(levels)) for part in self.parts)
        return reduce(np.add, each).clip(*self.support).T

    def curve(self) -> tuple[Array, Array]:
        """The corners of each row's distribution function: the values, and the chances there."""
        corners = [part.shift[:, None] + part.scale[:, None] * part.knots for part in self.parts]
        values = np.sort(np.hstack(corners).clip(*self.support), axis=1)
        reached = np.stack([self._below(values, strict) for strict in (True, False)], axis=2)
        return values.repeat(2, axis=1), np.maximum.accumulate(reached.reshape(len(self), -1), axis=1)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the distribution functions of up to 8 rows. More rows are drawn as bands, in order of mean."""
        from demur._utils.axes import BLUE, labelled, legend

        if len(self) <= _PLOTTED:
            ax, ends = labelled(ax, "value", "chance of at most this"), self.quantile([0.002, 0.998])
            for row, (values, reached) in enumerate(zip(*self.curve(), strict=True)):
                ax.plot(values.clip(*ends[row]), reached, label=f"row {row}")
        else:
            order = np.argsort(self.mean)[np.linspace(0, len(self) - 1, min(len(self), 500)).astype(int)]
            ax, place = (
                labelled(ax, "share of rows, in order of mean", "value"),
                np.linspace(0, 1, len(order)),
            )
            for share in (0.9, 0.5):
                low, high = self[order].quantile([(1 - share) / 2, (1 + share) / 2]).T
                ax.fill_between(
                    place, low, high, color=BLUE, alpha=0.85 - 0.7 * share, lw=0, label=f"{share:.0%}"
                )
            ax.plot(place, self.mean[order], color="black", label="mean")
        legend(ax)
        return ax

    def _below(self, given: ArrayLike, strict: bool) -> Array:
        values = np.asarray(given, dtype=float)
        if values.ndim > 2 or (values.ndim and len(values) not in (1, len(self))):
            raise ValueError(
                f"Give one value, or one for each of the {len(self):,} rows, not shape {values.shape}. "
                "For several values in every row, give [values]."
            )
        table = np.minimum(np.maximum(values if values.ndim == 2 else values.reshape(-1, 1), -1e200), 1e200)
        table = table if len(table) == len(self) else table.repeat(len(self), axis=0)
        chance = _share(reduce(np.add, (part.weight * part.cdf(table, strict) for part in self.parts)), 1.0)
        low, high = self.support
        chance[table <= low if strict else table < low] = 0.0
        chance[table > high if strict else table >= high] = 1.0
        return chance if values.ndim == 2 else chance[:, 0]


class Distributions(dict[Name, Distribution]):
    """The distribution of each of several targets, by name. Its own arrays have the targets on axis 1."""

    @property
    def mean(self) -> Array:
        return _by_target([target.mean for target in self.values()])

    @property
    def std(self) -> Array:
        return _by_target([target.std for target in self.values()])

    def quantile(self, q: ArrayLike) -> Array:
        return _by_target([target.quantile(q) for target in self.values()])


def rounded_outwards(low: Foreign, high: Foreign) -> tuple[Foreign, Foreign]:
    """The ends of all that rounds to a whole number from `low` to `high`. Either may be None."""
    return (
        None if low is None else -np.floor(1e-10 - low) - 0.5,
        None if high is None else np.floor(high + 1e-10) + 0.5,
    )


def _by_target(arrays: Sequence[Array]) -> Array:
    return np.stack(arrays, axis=1)


def _share(part: Array, whole: Array | float) -> Array:
    return np.minimum(np.maximum(part / whole, 0), 1)  # `clip` takes several times as long on a few rows


def _crossings(reached: Array, levels: Array) -> tuple[Array, Array]:
    """Where each row's rising line first comes to each level: the corner before, and how far to the next."""
    before = (reached[:, None, 1:-1] < levels[:, None]).sum(axis=2)
    rows = np.arange(len(reached))[:, None]
    low = reached[rows, before]
    return before, _share(levels - low, np.maximum(reached[rows, before + 1] - low, 1e-300))


def _between(low: Array, high: Array, share: Array) -> Array:
    return np.where(share < 1, low + share * (high - low), high)
