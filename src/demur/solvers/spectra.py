"""Spectra among the columns of a matrix: finding them, the views of them, and the test of a new one."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
import scipy

from demur._utils import Array
from demur.solvers.quick import principal_axes
from demur.solvers.rows import folds, group_codes, others, sample_positions

Run = tuple[int, int]  # the first of a spectrum's columns, and the one after its last
FEWEST_CHANNELS = 16
_TOGETHER = 0.45  # neighbours move together if they differ by less than this share of what chance would give


def find_runs(X: Array) -> list[Run]:
    """The runs of columns along which the rows are smooth curves.

    Neighbouring channels move together, and more so than distant ones. Between and beside a spectrum's peaks
    there may be only noise, which is quiet, and has the level and the size of its neighbours.
    """
    if X.shape[1] < FEWEST_CHANNELS or len(X) < 8:
        return []
    X = X[sample_positions(len(X), 300, 0)].clip(-1e100, 1e100)
    level = np.median(X, axis=0)
    size = np.abs(apart := X - level).mean(axis=0)

    def differ(first: slice, second: slice) -> tuple[Array, Array]:
        """By how much two sets of columns differ, and by how much they would if they were independent."""
        return np.abs(apart[:, first] - apart[:, second]).mean(axis=0), np.hypot(size[first], size[second])

    near, chance = differ(slice(1, None), slice(-1))
    together = near < _TOGETHER * chance
    least, most = np.minimum(size[1:], size[:-1]), np.maximum(size[1:], size[:-1])
    joined = together | ((most < 4 * least) & (np.abs(np.diff(level)) < 4 * most))
    runs, ends = [], np.flatnonzero(np.diff(np.r_[False, joined, False])).reshape(-1, 2)
    for start, last in ends[np.diff(ends)[:, 0] >= FEWEST_CHANNELS - 1].tolist():
        if len(peaks := start + np.flatnonzero(together[start:last])) < FEWEST_CHANNELS // 2:
            continue
        loud = start + np.flatnonzero(size[start : last + 1] > np.median(size[peaks]) / 2)
        start = int(loud[loud < peaks[0]].max(initial=start - 1)) + 1
        stop = int(loud[loud > peaks[-1] + 1].min(initial=last + 1))
        lag, links = (stop - start) // 3, slice(start, stop - 1)
        far = differ(slice(start + lag, stop), slice(start, stop - lag))
        rough, distant = (
            np.square(a).sum() / np.square(b).sum() for a, b in ((near[links], chance[links]), far)
        )
        if stop - start >= FEWEST_CHANNELS and rough < min(0.5, distant / 2):
            runs.append((start, stop))
    return runs


def normal_variate(X: Array, channels: Array) -> Array:
    """Each spectrum less its own mean, and over its own deviation. That undoes scatter and path length."""
    apart = (spectra := X[:, channels]) - spectra.sum(axis=1, keepdims=True) / len(channels)
    return apart / np.sqrt(np.maximum((apart * apart).sum(axis=1, keepdims=True) / len(channels), 1e-200))


@dataclass(frozen=True)
class View:
    """A pretreatment: the standard `normal` variate or not, a Savitzky–Golay derivative, and unit columns."""

    normal: bool = False
    derivative: int = 0
    window: int = 1
    scaled: bool = False

    @classmethod
    def all(cls, channels: int) -> list["View"]:
        windows = [window for window in (7, 15, 31, 63) if 3 * window <= max(channels, 21)]
        filters = [(0, 1), *product((1, 2), windows[-3:] if channels > 1000 else windows[:3])]
        return [
            cls(normal, *shape, scaled)
            for normal in (False, True)
            for shape in filters
            for scaled in (False, True)
        ]

    def filter(self, channels: int) -> "scipy.sparse.csr_array":
        """A spectrum times this is its derivative."""
        return _filter(channels, self.derivative, self.window)

    def __str__(self) -> str:
        derivative = f"{('', 'first', 'second')[self.derivative]} derivative over {self.window} channels"
        steps = ["standard normal variate"] * self.normal + [derivative] * bool(self.derivative)
        return ", ".join([*(steps or ["as given"]), *["each channel scaled"] * self.scaled])


@cache
def _filter(channels: int, derivative: int, window: int) -> "scipy.sparse.csr_array":
    weights = scipy.signal.savgol_coeffs(window, 2, deriv=derivative, use="dot") if derivative else [1.0]
    shape = channels, channels - window + 1
    return scipy.sparse.diags_array(list(weights), offsets=-np.arange(window), shape=shape, format="csr")


# The test of a new spectrum, by Hotelling's T² and the residual Q.

_AXES = (3, 6, 12, 24)  # Q is taken outside each of these many, as a fault can hide among too many axes
_MARGIN, _USUAL, _TAIL = 1.35, 0.98, 0.45
_GATE_ROWS = 1000


@dataclass(frozen=True)
class Subspace:
    """Where sound spectra lie: near the span of some `axes` about their `mean`.

    They are the `channels` of a row or, with a `lag`, the differences between channels so far apart. The
    squares of a row's scores, of its residual and of its product with `shift`, times each column of `tests`,
    must be at most 1. So must each channel's residual, over its `spike`.
    """

    channels: Array
    lag: int
    mean: Array
    axes: Array
    shift: Array
    tests: Array
    spike: Array

    @classmethod
    def learn(cls, X: Array, channels: Array, lag: int, groups: Array, reach: float) -> "Subspace":
        """The limits are `reach` times a margin beyond what nearly all rows show when they are held out."""
        some = sample_positions(len(X), _GATE_ROWS, 0)
        X, groups = X[some], group_codes(groups[some])
        count = min(_AXES[-1], (groups.max() + 1) // 3, len(channels) // 3)

        def of(rows: Array) -> "Subspace":
            view = _lagged(rows, channels, lag)
            axes = np.zeros((view.shape[1], count))
            found = principal_axes(apart := view - (mean := view.mean(axis=0)), min(count, len(rows)))
            axes[:, : found.shape[1]] = found
            # A shift of wavelength adds the mean's slope. This weighs that by how rare each part of it is.
            scores, slope = apart @ axes, np.gradient(mean)
            noise, variance = np.square(apart - scores @ axes.T).mean(), np.square(scores).mean(axis=0)
            shift = slope - axes @ (slope @ axes * variance / (variance + noise + 1e-300))
            return cls(
                channels, lag, mean, axes, shift / (np.linalg.norm(shift) or 1), np.zeros(0), np.zeros(0)
            )

        held = [of(X[others(len(X), test)]).split(X[test]) for test in folds(groups, 5, 0)]
        squares, residuals = (np.vstack(part) for part in zip(*held, strict=True))
        floor = 1e-12 * squares.mean(axis=0).sum() + 1e-300  # of rounding, where spectra have no noise
        place = np.arange(count + 2)
        outside = [
            (place >= axes) & (place <= count) for axes in sorted({min(axes, count) for axes in _AXES})
        ]
        tests = np.column_stack([(place < count) / (squares.mean(axis=0) + floor), *outside, place > count])
        usual = np.sqrt(np.square(residuals).mean(axis=0) + np.square(residuals).mean() / 4 + floor)
        sizes = np.column_stack(
            [np.sqrt((squares + floor) @ tests), (np.abs(residuals) / usual).max(axis=1).clip(1)]
        )
        middle, high = np.quantile(sizes, [0.5, _USUAL], axis=0, method="higher")
        # Few rows, or a long tail, leave more room for a sound spectrum beyond those that were seen.
        limits = reach * high * np.maximum(_MARGIN, (high / middle) ** _TAIL) * (1 + 10 / (groups.max() + 1))
        return replace(of(X), tests=tests / limits[:-1] ** 2, spike=usual * limits[-1])

    def split(self, X: Array) -> tuple[Array, Array]:
        """Each row's squares, and its residual."""
        scores = (apart := _lagged(X, self.channels, self.lag) - self.mean) @ self.axes
        residual = apart - scores @ self.axes.T
        length = (residual * residual).sum(axis=1, keepdims=True)
        return np.column_stack([scores * scores, length, np.square(apart @ self.shift)]), residual

    def strain(self, X: Array) -> Array:
        """For each row, several numbers that are at most 1 if it is sound."""
        squares, residual = self.split(X)
        return np.column_stack([squares @ self.tests, abs(residual) / self.spike])

    def oddest_band(self, X: Array) -> tuple[Array, Array]:
        """For each row, the first and last column of the stretch in which it is least like sound spectra."""
        oddness, width = np.square(self.split(X)[1] / self.spike), max(len(self.channels) // 16, 1)
        sums = np.cumsum(np.pad(oddness, [(0, 0), (1, 0)]), axis=1)
        first = (sums[:, width:] - sums[:, :-width]).argmax(axis=1)
        return self.channels[first], self.channels[first + width - 1 + self.lag]


def subspaces(X: Array, channels: Array, groups: Array, reach: float) -> list[Subspace]:
    """Of the spectra, and of their slopes, in which a shift of wavelength stands out."""
    return [Subspace.learn(X, channels, lag, groups, reach) for lag in (0, max(len(channels) // 32, 1))]


def _lagged(X: Array, channels: Array, lag: int) -> Array:
    return X[:, channels[lag:]] - X[:, channels[:-lag]] if lag else X[:, channels]
