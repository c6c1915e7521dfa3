"""Fitting the blend's two kernels, each on as many centres as held-out rows gain by."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from demur._utils import Array, DemurWarning
from demur.regressors.directional import Directions
from demur.regressors.kernel_choice import choose_kernel
from demur.regressors.kernel_ridge import KernelRidge
from demur.solvers.blend import best_weights
from demur.solvers.kernels.expansion import on_centers
from demur.solvers.kernels.kernel import Kernel
from demur.solvers.kernels.kriging import Local, sharpened
from demur.solvers.rows import Rows, Signals, group_codes, sample_positions
from demur.solvers.trees.forest import grow_forest


def emphasis_on(misses: Rows, groups: Array, seed: int) -> Array:
    """√weight over the size of error expected near each row: the rows that get answered are quiet."""
    expected = grow_forest(misses, groups, trees=60, min_leaf=10, feature_share=0.6, bag=0.5, seed=seed)[1]
    return np.sqrt(misses.w) / (expected + (0.3 * expected.mean() or 1.0))


# Fitting the blend's two kernels, each on as many centres as held-out rows gain by.

OVERLAP_ROWS = 2500  # to here the parts are fitted side by side, and both kernels start exact
_EXACT_ROWS = 4000  # to here the first does
_SAMPLE_ROWS = 1200  # past that, the bound rests on this many
_WHOLE_ROWS = 6000  # the second may grow to be exact on this many, which takes 0.3 GB
_MOST_CENTERS, _DOUBLINGS = 2400, 3
_THINNED_FROM = 600  # rows; fewer centres than this cost little to visit
_ALONE_CENTERS = 1000  # where there is no blend to judge them by
_WORTH = 0.004  # the share of the blend's error that is worth more centres
_LOCAL_WORTH = 0.015  # and that is worth a search for each row's nearest neighbours
_STEEP = 0.1  # a doubling that gains this share points to a smooth target, which gains by every centre
_FALLING = 0.8  # of a kernel's own error, at twice the centres
_REACH = 1.5  # times the blend's error: a kernel that will not get so near adds little


@dataclass(frozen=True)
class KernelFit:
    """A fitted kernel and its held-out predictions.

    The first kernel's `model` is None if the `KernelRidge` itself predicts. To an expansion it may add a
    `local` model of the residuals, which leaves each training row these held-out `doubts`. The
    `plain` part is the same without it.
    """

    model: Any
    held_out: Array
    local: Local | None = None
    doubts: Signals | None = None
    plain: "KernelFit | None" = None


Fit = Callable[[int], KernelFit]  # of a number of centres


class Kernels:
    """Fits the two parts: by its `jobs`, in any order, and then by `finish`. That fits the `ridge` too."""

    leverage: Array  # the ridge's, held out
    _alpha: float
    _directions: Directions

    def __init__(self, ridge: KernelRidge, rows: Rows, groups: Array, bits: Array, seed: int) -> None:
        self._ridge, self._rows, self._groups, self._bits, self._seed = ridge, rows, groups, bits, seed
        self._exact: dict[int, KernelFit] = {}
        self._are_exact = len(rows) <= _EXACT_ROWS

    @property
    def jobs(self) -> list[Callable[[], None]]:
        return [self._begin_first, self._begin_second]

    def finish(self, others: Sequence[Array]) -> list[KernelFit]:
        """Choose the centres. `others` are the held-out predictions of the blend's other parts."""
        rows, blend, free = self._rows, _Blend(self._rows, others), isinstance(self._ridge.n_centers, str)
        least = min(_MOST_CENTERS, len(rows) // 2) >> _DOUBLINGS
        if self._are_exact:
            first = self._first_with(_kernel_of(self._ridge)) if free else None
            if 1 in self._exact:
                return _thinned(blend, [first, self._second], [self._exact[0], self._exact[1]])
            parts = [self._exact[0], self._second(least)]
            parts = _grown(blend, [None, self._second], parts, least, self._whole)
            return _thinned(blend, [first, None], parts)
        kernel = _kernel_of(self._ridge)
        fit = self._first_with(kernel)
        parts = [fit(least), self._second(least)]
        if sharp := self._for_neighbours(kernel, parts[0]):
            local = self._with_local(fit if sharp is kernel else self._first_with(sharp), sharp)
            if blend.judge([local(least), parts[1]])[0] < (1 - _LOCAL_WORTH) * blend.judge(parts)[0]:
                fit, parts[0] = local, local(least)
        return _grown(blend, [fit, self._second], parts, least, self._whole)

    def _for_neighbours(self, kernel: Kernel, first: KernelFit) -> Kernel | None:
        """The kernel by which to follow the residuals locally, if that is worth a trial."""
        if not Local.suits(kernel, rows := self._rows, self._groups):
            return None
        residuals = rows.y - first.model.predict(rows.X)
        sharp, left = sharpened(kernel, self._alpha, rows, residuals, self._groups, self._seed)
        return sharp if left < 1 - _LOCAL_WORTH else None

    def _begin_first(self) -> None:
        if self._are_exact:
            signals = kernel_alone(self._ridge, self._rows, self._groups, self._seed)
            self._alpha, self.leverage = self._ridge.alpha_, signals["leverage"]
            self._exact[0] = KernelFit(None, signals["prediction"])
        else:
            self._alpha, self.leverage = _fit_sample(self._ridge, self._rows, self._groups, self._seed)

    def _begin_second(self) -> None:
        self._directions = Directions.learn(self._rows, self._groups, self._seed, self._bits)
        if len(self._rows) <= OVERLAP_ROWS:
            self._exact[1] = self._second(len(self._rows))

    def _first_with(self, kernel: Kernel) -> Fit:
        """Where the user has set the number of centres, that holds whatever is asked."""
        rows, given = self._rows, self._ridge.n_centers
        fit = cache(
            lambda count: KernelFit(*on_centers(kernel, self._alpha, rows, self._groups, self._seed, count))
        )
        return fit if isinstance(given, str) else lambda _: fit(int(given))

    def _with_local(self, fit: Fit, kernel: Kernel) -> Fit:
        rows = self._rows
        blank = Local.over(kernel, self._alpha, rows, np.zeros(len(rows)))
        weights = blank.held_out(rows.X, self._groups, self._seed)

        @cache
        def both(count: int) -> KernelFit:
            part = fit(count)
            local = replace(blank, values=rows.y - part.model.predict(rows.X))
            residual, doubts = local.by(weights)
            return KernelFit(part.model, part.held_out + residual, local, doubts, part)

        return both

    def _second(self, count: int) -> KernelFit:
        directions = self._directions
        return KernelFit(
            *(directions.exactly(count) if count == self._whole else directions.on_centers(count))
        )

    @property
    def _whole(self) -> int:
        """The rows that an exact second kernel would have, or 0 if no sample of whole groups will serve."""
        if len(self._rows) <= _WHOLE_ROWS:
            return len(self._rows)
        fine = np.bincount(self._groups).max() <= _WHOLE_ROWS // 10
        return _WHOLE_ROWS if fine and not self._directions.unseen else 0


def kernel_alone(ridge: KernelRidge, rows: Rows, groups: Array | None, seed: int) -> Signals:
    """Fit `ridge` to all the rows. Given `groups`, also give its held-out signals."""
    signals = {}
    if len(rows) > _EXACT_ROWS:
        ridge.set_params(n_centers=_ALONE_CENTERS if ridge.n_centers == "auto" else ridge.n_centers)
    with ridge.hurried():
        if groups is None:
            ridge.fit_rows(rows)
        else:
            signals = ridge.fit_held_out(rows, groups)
    ridge.forget()
    return signals


def _fit_sample(ridge: KernelRidge, rows: Rows, groups: Array, seed: int) -> tuple[float, Array]:
    """Settle the kernel and fit a sample. Give a penalty for all the rows, and their held-out leverage."""
    search, some = rows.sample(_EXACT_ROWS, seed), sample_positions(len(rows), _SAMPLE_ROWS, seed)
    kernel, tuning = choose_kernel(
        search, ridge.kernel, ridge.length_scale, True, True, seed, search, quick=True
    )
    ridge.set_params(kernel=kernel.family, length_scale=kernel.scale, standardize=False).fit_rows(rows[some])
    leverage = ridge.leverage(rows.X)
    leverage[some] = ridge.left_out(rows[some], group_codes(groups[some]), np.arange(len(some)))["leverage"]
    ridge.forget()
    return tuning.alpha if tuning else ridge.alpha_, leverage


def _kernel_of(ridge: KernelRidge) -> Kernel:
    basis = ridge.basis
    assert basis is not None
    return basis.kernel


@dataclass(frozen=True)
class _Blend:
    """Judges kernels by the best blend of them and of the `others`."""

    rows: Rows
    others: Sequence[Array]

    def judge(self, parts: Sequence[KernelFit]) -> tuple[float, Array]:
        """Its mean absolute error, which a few wild rows cannot own, and the kernels' weights in it."""
        errors = np.column_stack([*(part.held_out for part in parts), *self.others]) - self.rows.y[:, None]
        weights = best_weights(errors * np.sqrt(self.rows.w)[:, None], np.zeros((1, errors.shape[1])))
        return float(np.abs(errors @ weights) @ self.rows.w), weights[: len(parts)]

    def settled(self, parts: list[KernelFit]) -> list[KernelFit]:
        """The same, but with no local model unless that gains enough."""
        plain = [part.plain or part for part in parts]
        return parts if self.judge(parts)[0] < (1 - _LOCAL_WORTH) * self.judge(plain)[0] else plain

    def error_alone(self, part: KernelFit) -> float:
        return float(np.abs((part.plain or part).held_out - self.rows.y) @ self.rows.w)


def _thinned(blend: _Blend, fits: Sequence[Fit | None], parts: list[KernelFit]) -> list[KernelFit]:
    """Put a few centres in the place of an exact kernel, if the blend is then as good."""
    (error, weights), rows = blend.judge(parts), len(blend.rows)
    for j in np.argsort(weights) if rows >= _THINNED_FROM else ():
        for count in (rows // 16, rows // 4) if (fit := fits[j]) else ():
            tried = [*parts[:j], fit(count), *parts[j + 1 :]]
            if (loss := blend.judge(tried)[0] - error) <= _WORTH * error:
                parts = tried
            if not _WORTH * error < loss < 10 * _WORTH * error:
                break
    return parts


def _grown(
    blend: _Blend, fits: Sequence[Fit | None], parts: list[KernelFit], least: int, whole: int
) -> list[KernelFit]:
    """Double each kernel's centres in turn, from the `least`, while the blend gains enough by it.

    Each doubling costs four times the last, so more is asked of it. A kernel with little weight stays small,
    unless its own error is falling so fast that it may yet take the lead. The second may end exact on
    `whole` rows, which costs about as much as half as many centres.
    """
    growing, smallest = {j: fit for j, fit in enumerate(fits) if fit}, parts
    (error, weights), alone = blend.judge(parts), list(map(blend.error_alone, parts))
    doubled, gain = [0] * len(fits), [0.0] * len(fits)
    while growing:
        j = max(growing, key=lambda j: (-doubled[j], weights[j]))
        doubled[j] += 1
        count = least << doubled[j]
        if j == 1 and 0 < whole <= (4.2 if gain[j] > _STEEP else 2.1) * count:
            count = whole
        tried = blend.settled([*parts[:j], growing[j](count), *parts[j + 1 :]])
        (lower, shares), before, alone[j] = blend.judge(tried), alone[j], blend.error_alone(tried[j])
        gain[j] = 1 - lower / error if error else 0.0
        fall = alone[j] / before if before else 1.0
        may_lead = fall < _FALLING and alone[j] * fall ** (_DOUBLINGS - doubled[j]) < _REACH * lower
        if doubled[j] == _DOUBLINGS or count == whole or not (may_lead or gain[j] > _WORTH * doubled[j] ** 2):
            del growing[j]
        if gain[j] > _WORTH / 2 * doubled[j]:
            parts, error, weights = tried, lower, shares
    # The lighter kernel may have gained only until the other overtook it.
    shrunk = blend.settled([smallest[j] if j == weights.argmin() else part for j, part in enumerate(parts)])
    return shrunk if blend.judge(shrunk)[0] <= (1 + _WORTH / 2) * error else parts


@contextmanager
def any_penalty() -> Iterator[None]:
    """A part whose penalty runs off its grid is judged by its held-out error like any other."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The best penalty", DemurWarning)
        yield
