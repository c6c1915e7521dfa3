"""Kernel ridge regression: the LS-SVM, and the mean and deviation of a Gaussian process."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from numbers import Integral
from typing import Any, Self, cast

import numpy as np

from demur._utils import Array, Foreign
from demur._utils.options import Seed, one_of, seed_from
from demur._utils.portable import public
from demur.regressors.base import check_columns
from demur.regressors.kernel_choice import Family, KernelRegressor, LengthScale, choose_kernel, tuning_size
from demur.regressors.ridge import LOO_ROWS, RidgeRegressor
from demur.solvers.bounds import loss_of_mean
from demur.solvers.criteria import Penalties, best, candidates
from demur.solvers.kernels.expansion import MAX_CENTERS, choose_centers
from demur.solvers.kernels.kernel import Basis, Kernel
from demur.solvers.kernels.length_scales import Tuning
from demur.solvers.linalg.exact import (
    ExactFactor,
    ExactProblem,
    ExactSolution,
    require_exact,
    solve,
    solve_all,
)
from demur.solvers.linalg.features import FeatureFactor, FeatureSolution, Moments, nystrom_factors
from demur.solvers.linalg.spectrum import Solution
from demur.solvers.rows import Rows, Stream, as_sparse, dense, is_sparse, sample_positions
from demur.tables.partitions import is_lazy, lazy_columns

_EXACT_ROWS = 8_000
_MIXED_ROWS = 2_000  # with fewer, checking the choice costs most of what single precision saves
_QUICK_ROWS = 600  # that choose the penalty, for a model that hurries
_CENTERS = 3_000
_SAMPLE = 20_000


@public
class KernelRidge(RidgeRegressor, KernelRegressor):
    """Minimise Σ wᵢ(yᵢ − f(xᵢ))² + α·penalty, over f = Σ cⱼ k(·, xⱼ) + b.

    Parameters
    ----------
    alpha : "auto", float or sequence
        A grid scaled to the data, the penalty, or penalties to choose from.
    criterion : "auto", "sic", "rsic", "loo", "gcv", "evidence" or "cv"
        How the penalty is chosen.
    noise_variance : float, optional
        For "sic", "rsic" and `return_std`. Estimated when not given.
    fit_intercept : bool
        Fit an unpenalised intercept.
    kernel : str or callable
        "auto" (chosen by the evidence), "rbf", "matern12", "matern32", "matern52", "linear",
        "polynomial", "tanimoto", "precomputed", or a callable (X, Z) -> matrix such as scikit-learn's
        kernel objects.
    length_scale : "auto", float or (d,) floats
        "auto" learns one for each feature. It is in deviations of the feature if `standardize`.
    standardize : bool
        Centre each feature and scale it to unit deviation before the kernel sees it.
    penalty : "rkhs" or "coef"
        cᵀKc, or cᵀc. The second is Σ cᵢ²/wᵢ under weights, so that weight 2 is a repeated row. Its
        class is the span of the centres, so its `bound` and deviation do not grow away from the data.
    n_centers : "auto" or int
        "auto" is exact up to 8,000 rows. A number below the number of rows asks for Nyström centres.
    random_state : int
        Seeds every sample of rows.

    Attributes
    ----------
    dual_coef_ : (centres,) array, or (centres, k) for several targets
        If they have gaps in different rows, this and the kernel's attributes are tuples by target.
    intercept_, alpha_, objective_ : float, or (k,) arrays
    kernel_ : the family's name, or the callable
    length_scale_ : (d,) array, in the units of `length_scale`; None for "precomputed"
    path_ : `.alphas` and `.scores`; None for a single `alpha` with no `criterion` named.

    Examples
    --------
    >>> import numpy as np
    >>> from demur import KernelRidge
    >>> X = np.linspace(-3, 3, 80)[:, None]
    >>> y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.05, 80)
    >>> model = KernelRidge(criterion="sic", kernel="rbf", length_scale=1.0).fit(X, y)
    >>> model.predict([[-1.0], [1.5]]).round(1)
    array([-0.8,  1. ])
    """

    _quick = False

    def __init__(
        self,
        alpha: Penalties = "auto",
        *,
        criterion: str = "auto",
        noise_variance: float | None = None,
        fit_intercept: bool = True,
        kernel: Family = "auto",
        length_scale: LengthScale = "auto",
        standardize: bool = True,
        penalty: str = "rkhs",
        n_centers: int | str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.alpha = alpha
        self.criterion = criterion
        self.noise_variance = noise_variance
        self.fit_intercept = fit_intercept
        self.kernel = kernel
        self.length_scale = length_scale
        self.standardize = standardize
        self.penalty = penalty
        self.n_centers = n_centers
        self.random_state = random_state

    def predict(self, X: Foreign, return_std: bool = False) -> Array | Any:
        """Predict each row of X (m, d). With `return_std`, also give the Gaussian process's deviation.

        That is the deviation of f(x), noise left out, under the prior (s²/α)·k. The noise variance s²
        is `noise_variance`, or else the value that maximises the evidence.
        """
        if not return_std:
            return super().predict(X)
        if self._targets:
            return self.predict(X), np.column_stack([one.predict(X, True)[1] for one in self._targets.models])
        if is_lazy(X):
            check_columns(self, X)
            ask = partial(KernelRidge.predict, return_std=True)
            both = lazy_columns(self, ask, X, {"prediction": float, "deviation": float})
            return both["prediction"], both["deviation"]
        X = self._suited(self._matrix(X))
        variance = self.noise_variance
        if variance is None:
            freedom = self._optimum.count - bool(self.fit_intercept)
            if not (freedom and self.objective_ > 0):
                return self.predict_rows(X), np.full(len(X), np.inf)
            variance = self.objective_ / freedom
        return self.predict_rows(X), np.sqrt(variance * self.leverage(X))

    @property
    def fixed_centers(self) -> bool:
        return self.penalty == "coef"

    @contextmanager
    def hurried(self) -> Iterator[None]:
        # Inside this, a fit searches for length scales by neighbourhoods, and for the penalty on a sample.
        self._quick = True
        try:
            yield
        finally:
            del self._quick

    def _suited(self, X: Foreign) -> Array:
        basis = self._targets.models[0].basis if self._targets else self._basis
        return as_sparse(X) if is_sparse(basis.centers) else dense(X)

    @property
    def _power(self) -> int:
        return 1 if one_of("penalty", self.penalty, ("rkhs", "coef")) == "rkhs" else 2

    def _center_count(self, rows: int) -> int:
        count = self.n_centers
        if isinstance(count, str) and count == "auto":
            count = (
                rows if rows <= _EXACT_ROWS or self._precomputed else _CENTERS if rows <= 200_000 else 1000
            )
        elif not isinstance(count, Integral) or int(count) < 1:
            raise ValueError(f"n_centers must be 'auto' or a whole number from 1, not {count!r}.")
        if count >= rows:
            require_exact(rows, "Leave n_centers at 'auto', and name the kernel, to use Nyström centres.")
        elif self._precomputed:
            raise ValueError("n_centers does not go with kernel='precomputed'. Leave it at 'auto'.")
        else:
            require_exact(count, "Lower n_centers.", MAX_CENTERS, copies=12)
        return min(int(count), rows)

    def _fit_each(self, rows: Stream) -> list[Self]:
        count, seed, _ = self._center_count(len(rows)), seed_from(self.random_state), self._power
        sample, self._seed = rows.sample(_SAMPLE, seed).copy(), seed
        self.n_features_in_, self._cautious = sample.X.shape[1], True
        kernel, self._tuning = self._choose(sample, self.kernel, sample.sample(tuning_size(len(rows)), seed))
        self.kernel_ = kernel.family
        unit = sample.scaling()[1] if self.standardize and kernel.family != "tanimoto" else 1.0
        self.length_scale_ = None if self._precomputed else kernel.scale / unit
        return self._fit_kernel(kernel, rows, sample, count)

    def _extend(self, rows: Rows) -> None:
        if not isinstance(fit := self._optimum, ExactSolution):
            return super()._extend(rows)
        rows = fit.problem.rows + rows
        count = _CENTERS if isinstance(self.n_centers, str) else self._center_count(len(rows))
        self._fit_kernel(self._basis.kernel, rows, rows.sample(_SAMPLE, self._seed), count)

    def _fit_kernel(self, kernel: Kernel, rows: Stream, sample: Rows, count: int) -> list[Self]:
        if count < len(rows):
            self._basis = choose_centers(kernel, sample, count, self._seed)
            return self._fit_summary(self._summarise(rows), sample)
        self._basis = Basis(kernel, self._columns if self._precomputed else sample.X)
        return self._fit_exact(ExactProblem(self._basis, sample, bool(self.fit_intercept), self._power))

    def _choose(self, rows: Rows, family: Family, search: Rows) -> tuple[Kernel, Tuning | None]:
        options = (self.length_scale, self.standardize, self.fit_intercept, self._seed)
        # A penalty α on the coefficients smooths as √α does on the norm, and reaches rounding error sooner.
        least = 0.0 if self._power == 1 else 1e-8
        alphas = candidates(self.alpha, lambda: np.array([least, np.inf]), zero=True) ** (1 / self._power)
        return choose_kernel(rows, family, *options, search, (alphas[0], alphas[-1]), self._quick)

    def _fit_exact(self, problem: ExactProblem) -> list[Self]:
        # Leave-one-out needs eigenvectors. With many rows GCV agrees with it, at half the price.
        criterion, loo, problems = self._criterion(), len(problem.rows) <= LOO_ROWS, problem.each()
        tuned = problem.merged() if self.criterion == "auto" and criterion else problem
        if self._quick and criterion and len(tuned.rows) > _QUICK_ROWS:
            tuned = tuned.part(sample_positions(len(tuned.rows), _QUICK_ROWS, self._seed))
        several = len(problems) > 1
        vectors = criterion == "loo" or (criterion == "auto" and loo) or (several and problem.power == 2)
        factor, choices = None, []
        if criterion:
            quick = None if vectors or several or tuned is not problem else self._mixed(criterion, problem)
            factor = quick or ExactFactor(tuned, vectors)
        for target, each in zip(
            tuned.each(), factor.each() if factor else [None] * len(problems), strict=True
        ):
            self._tune(criterion, each, partial(_refactorise, target), target.rows, loo)
            choices.append((self.alpha_, self.path_))
        if tuned is not problem:
            factor = None
        if not several:
            fits = [factor.solve(self.alpha_) if factor else solve(problems[0], self.alpha_)]
        elif criterion is None:
            fits = solve_all(problem, self.alpha_)
        else:
            fits = (factor or ExactFactor(problem, problem.power == 2)).solve_each(
                np.array([a for a, _ in choices])
            )
        self._summary, fitted = None, []
        for fit, (self.alpha_, self.path_) in zip(fits, choices, strict=True):
            self._check_floor(fit.alpha, fit.objective, np.square(fit.problem.target).sum())
            self._adopt(fit)
            fitted.append(copy(self))
        return fitted

    def _mixed(self, criterion: str, problem: ExactProblem) -> ExactFactor | None:
        """A factor in mixed precision, if that is worth trying and its rounding cannot change the choice."""
        # The automatic grid goes down to where only double precision will do. SIC alone stops short of that.
        whole_grid = isinstance(self.alpha, str) and criterion != "sic"
        if len(problem.rows) <= _MIXED_ROWS or problem.power == 2 or criterion == "cv" or whole_grid:
            return None
        factor = ExactFactor(problem, False, mixed=True)
        alphas = self._alphas(factor)
        path = self._path(criterion, factor, alphas, False)
        # The scores of a sequence are all shown, so all must be right.
        weakest = best(path, warn=False) if isinstance(self.alpha, str) else alphas[0]
        if not 4 * factor.error < weakest + factor.spectrum.k[0]:
            return None
        choices = {best(self._path(criterion, rival, alphas, False), warn=False) for rival in factor.rivals()}
        return factor if choices == {best(path, warn=False)} else None

    @property
    def _unseen_loss(self) -> float:
        # Tuned on a sample that happens to be clean, a kernel is free enough to follow any row that is not.
        # Tuning again inside the bootstrap, or on other rows, is no help: they are as clean as these.
        fit = self._optimum
        rows = (
            fit.factor.sample if isinstance(fit, FeatureSolution) else cast(ExactSolution, fit).problem.rows
        )
        return loss_of_mean(rows.y, rows.w) if self._cautious else 0.0

    def _excess(self, draws: int) -> tuple[Array, float]:
        fit = self._optimum
        return fit.excess(draws, self._cautious) if isinstance(fit, ExactSolution) else fit.excess(draws)

    def _sample_size(self, features: int) -> int:
        return _SAMPLE

    def _summarise(self, stream: Stream) -> Moments:
        return stream.reduce(partial(_moments, self._basis), len(self._basis))

    def _factorise(self, summary: Moments, sample: Rows) -> list[FeatureFactor]:
        centered = bool(self.fit_intercept)
        return nystrom_factors(summary, self._basis, sample, fit_intercept=centered, power=self._power)

    def _adopt(self, solution: Solution) -> None:
        super()._adopt(solution)
        self.dual_coef_ = solution.coef

    def predict_rows(self, X: Array) -> Array:
        return self._basis.combine(X, self.dual_coef_) + self.intercept_

    def _moved(self, X: Array, coef: Array, new: Array, intercept: float) -> Self:
        if not new.any():
            return self._with(dual_coef_=coef, intercept_=intercept)
        self._basis.kernel.diagonal(X)  # refuses a precomputed kernel
        basis = self._basis.extended(X)
        return self._with(_basis=basis, dual_coef_=np.append(coef, new), intercept_=intercept)


def _refactorise(problem: ExactProblem, train: Array) -> ExactFactor:
    return ExactFactor(problem.part(train), True)


def _moments(basis: Basis, rows: Rows) -> Moments:
    return Moments.of(basis(rows.X), rows.y, rows.w)
