"""Fitting the blend's two kernels, each on as many centres as held-out rows gain by."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import clone

from demur._utils import Array, DemurWarning
from demur.regressors.core import Signals
from demur.regressors.directional import Directions
from demur.regressors.kernel_choice import choose_kernel
from demur.regressors.kernel_ridge import KernelRidge
from demur.regressors.weighing import best_weights
from demur.solvers.kernels.expansion import on_centers
from demur.solvers.kernels.kernel import Kernel
from demur.solvers.kernels.local import Local
from demur.solvers.rows import Rows, group_codes, sample_positions

_EXACT_ROWS, _PILOT_ROWS = 4000, 1200
_MOST_CENTERS, _DOUBLINGS = 2400, 3
_THINNED_FROM = 600  # rows; fewer centres than this cost little to visit
_ALONE_CENTERS = 1000  # where there is no blend to judge them by
_WORTH = 0.004  # the share of the blend's error that is worth more centres
_LOCAL_WORTH = 0.015  # and a search for each row's nearest neighbours
_LEAK = 150  # with this many rows for each length scale, those flatter the held-out errors by under 1%


@dataclass(frozen=True)
class Part:
    """A fitted kernel and its held-out predictions.

    The first kernel's `model` is None if the `KernelRidge` itself predicts. To an expansion it may add a
    `local` model of the residuals, which leaves each training row this held-out `variance`. The
    `plain` part is the same without it.
    """

    model: Any
    held_out: Array
    local: Local | None = None
    variance: Array | None = None
    plain: "Part | None" = None


Fit = Callable[[int], Part]  # of a number of centres


def fit_kernels(
    ridge: KernelRidge, rows: Rows, groups: Array, bits: Array, others: Sequence[Array], seed: int
) -> tuple[list[Part], Array]:
    """Fit `ridge`, and give both parts and its held-out leverage. `others` are held out from the trees."""
    blend, free = _Blend(rows, others), isinstance(ridge.n_centers, str)

    def second(count: int) -> Part:
        return Part(*directions.on_centers(count))

    @cache
    def first(count: int) -> Part:
        return Part(*on_centers(_kernel_of(ridge), alpha, rows, groups, seed, count))

    with _any_penalty():
        directions = Directions.learn(rows, groups, seed, bits)
        if len(rows) <= _EXACT_ROWS:
            own, alpha = kernel_alone(ridge, rows, groups, seed), ridge.alpha_
            parts = [Part(None, own["prediction"]), Part(*directions.exactly())]
            # Only the exact fit learns its length scales again without each row.
            free = free and len(rows) >= _LEAK * rows.X.shape[1]
            return _thinned(blend, [first if free else None, second], parts), own["leverage"]
        alpha, leverage = _fit_sample(ridge, rows, groups, seed)
        fit: Fit = first if free else lambda _: first(ridge.n_centers)
        least = min(_MOST_CENTERS, len(rows) // 2) >> _DOUBLINGS
        parts, kernel = [fit(least), second(least)], _kernel_of(ridge)
        if not Local.suits(kernel, rows):
            return _grown(blend, [fit, second], parts, least), leverage
        local = _with_local(fit, Local.over(kernel, alpha, rows), rows, groups, seed)
        if _gains_by_local(blend, tried := [local(least), parts[1]]):
            fit, parts = local, tried
        parts = _grown(blend, [fit, second], parts, least)
        return parts if _gains_by_local(blend, parts) else [parts[0].plain or parts[0], parts[1]], leverage


def _gains_by_local(blend: "_Blend", parts: list[Part]) -> bool:
    without = [parts[0].plain or parts[0], parts[1]]
    return blend.judge(parts)[0] < (1 - _LOCAL_WORTH) * blend.judge(without)[0]


def _with_local(fit: Fit, local: Local, rows: Rows, groups: Array, seed: int) -> Fit:
    weights = local.held_out(rows.X, groups, seed)

    @cache
    def both(count: int) -> Part:
        part = fit(count)
        residuals = rows.y - part.model.predict(rows.X)
        return Part(
            part.model,
            part.held_out + weights.mean(residuals),
            local.seeing(residuals),
            weights.variance,
            part,
        )

    return both


def kernel_alone(ridge: KernelRidge, rows: Rows, groups: Array | None, seed: int) -> Signals:
    """Fit `ridge` to all the rows. Given `groups`, also give its held-out signals."""
    path, own = None, {}
    with _any_penalty():
        if len(rows) > _EXACT_ROWS:
            ridge.set_params(n_centers=_ALONE_CENTERS if ridge.n_centers == "auto" else ridge.n_centers)
        elif len(rows) >= _LEAK * rows.X.shape[1]:
            (pilot := clone(ridge)).core.fit(rows.sample(_PILOT_ROWS, seed))
            found, path = _kernel_of(pilot), pilot.path_
            ridge.set_params(
                alpha=pilot.alpha_, kernel=found.family, length_scale=found.scale, standardize=False
            )
        if groups is None:
            ridge.core.fit(rows)
        else:
            own = ridge.core.fit_held_out(rows, groups)
    ridge.path_ = path or ridge.path_
    ridge.core.forget()
    return own


def _fit_sample(ridge: KernelRidge, rows: Rows, groups: Array, seed: int) -> tuple[float, Array]:
    """Settle the kernel and fit a sample. Give a penalty for all the rows, and their held-out leverage."""
    search, some = rows.sample(_EXACT_ROWS, seed), sample_positions(len(rows), _PILOT_ROWS, seed)
    kernel, tuning = choose_kernel(search, ridge.kernel, ridge.length_scale, True, True, seed, search)
    ridge.set_params(kernel=kernel.family, length_scale=kernel.scale, standardize=False).core.fit(rows[some])
    leverage, left_out = ridge.core.leverage(rows.X), ridge.core.left_out
    assert left_out is not None
    leverage[some] = left_out(rows[some], group_codes(groups[some]), np.arange(len(some)))["leverage"]
    ridge.core.forget()
    return tuning.alpha if tuning else ridge.alpha_, leverage


def _kernel_of(ridge: KernelRidge) -> Kernel:
    basis = ridge.core.basis()
    assert basis is not None
    return basis.kernel


@dataclass(frozen=True)
class _Blend:
    """Judges kernels by the best blend of them and of the `others`."""

    rows: Rows
    others: Sequence[Array]

    def judge(self, parts: Sequence[Part]) -> tuple[float, Array]:
        """Its mean absolute error, which a few wild rows cannot own, and the kernels' weights in it."""
        errors = np.column_stack([*(part.held_out for part in parts), *self.others]) - self.rows.y[:, None]
        weights = best_weights(errors * np.sqrt(self.rows.w)[:, None], np.zeros((1, errors.shape[1])))
        return float(np.abs(errors @ weights) @ self.rows.w), weights[: len(parts)]


def _thinned(blend: _Blend, fits: Sequence[Fit | None], parts: list[Part]) -> list[Part]:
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


def _grown(blend: _Blend, fits: Sequence[Fit], parts: list[Part], least: int) -> list[Part]:
    """Double each kernel's centres, from the `least`, while the blend gains enough by it.

    Each doubling costs four times the last, so more is asked of it. A kernel with little weight stays small.
    """
    doubled, growing = [0] * len(fits), list(range(len(fits)))
    error, weights = blend.judge(parts)
    while growing:
        j = growing[weights[growing].argmax()]
        doubled[j] += 1
        tried = [*parts[:j], fits[j](least << doubled[j]), *parts[j + 1 :]]
        lower, shares = blend.judge(tried)
        if doubled[j] == _DOUBLINGS or error - lower < _WORTH * doubled[j] ** 2 * error:
            growing.remove(j)
        if error - lower > _WORTH / 2 * doubled[j] * error:
            parts, error, weights = tried, lower, shares
    return parts


@contextmanager
def _any_penalty() -> Iterator[None]:
    """A part whose penalty runs off its grid is judged by its held-out error like any other."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The best penalty", DemurWarning)
        yield
