"""Least squares and ridge."""

from copy import copy
from numbers import Real
from typing import Self

import numpy as np

from demur._utils import Array, Foreign
from demur._utils.options import Seed, seed_from
from demur._utils.portable import public
from demur._utils.resources import require_memory
from demur.regressors.ridge import DENSE_COLUMNS, RidgeRegressor
from demur.solvers.criteria import Path, Penalties, best, candidates
from demur.solvers.linalg.features import FeatureFactor, FeatureSolution, Triangle, linear_factors
from demur.solvers.linalg.iterative import refined, solve_sparse
from demur.solvers.linalg.spectrum import Solution
from demur.solvers.rows import Rows, Stream, dense, folds, is_sparse, others


@public
class LeastSquares(RidgeRegressor):
    """Minimise Σ wᵢ(yᵢ − xᵢᵀβ − b)² + α‖β‖². Where several β tie, take the shortest.

    Parameters
    ----------
    alpha : float, sequence or "auto"
        The penalty, penalties to choose from, or a grid scaled to the data.
    criterion : "auto", "sic", "rsic", "loo", "gcv", "evidence" or "cv"
        How the penalty is chosen.
    noise_variance : float, optional
        For "sic" and "rsic". Estimated when not given.
    fit_intercept : bool
        Fit an unpenalised intercept.
    standardize : bool
        Penalise the coefficients of features scaled to unit deviation. `coef_` is in X's units anyway.
    random_state : int
        Seeds the folds of "cv", and the sample of rows kept from large data.

    Attributes
    ----------
    coef_ : (d,) array, or (k, d) for several targets
    intercept_, alpha_, objective_ : float, or (k,) arrays
    path_ : `.alphas` and `.scores`; None for a single `alpha` with no `criterion` named.

    Examples
    --------
    >>> from demur import LeastSquares
    >>> model = LeastSquares().fit([[0], [1], [2], [3]], [1, 3, 5, 7])
    >>> model.coef_.round(6), round(model.intercept_, 6)
    (array([2.]), 1.0)
    """

    def __init__(
        self,
        alpha: Penalties = 0.0,
        *,
        criterion: str = "auto",
        noise_variance: float | None = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        random_state: Seed = 0,
    ) -> None:
        self.alpha = alpha
        self.criterion = criterion
        self.noise_variance = noise_variance
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.random_state = random_state

    def _fit_each(self, rows: Stream) -> list[Self]:
        self.n_features_in_ = rows.sample(1, 0).X.shape[1]
        if isinstance(rows, Rows) and is_sparse(rows.X):
            return [self._fit_sparse(target) for target in (rows.each() if rows.y.ndim == 2 else [rows])]
        sample = rows.sample(self._sample_size(self.n_features_in_), seed_from(self.random_state))
        return self._fit_summary(
            self._summarise(rows), sample.copy(), rows if isinstance(rows, Rows) else None
        )

    def _fit_sparse(self, rows: Rows) -> Self:
        """With no factorisation there is no criterion, so a fifth of the rows choose the penalty."""
        if self.criterion != "auto":
            raise ValueError(f"On over {DENSE_COLUMNS:,} sparse columns, leave criterion at 'auto'.")
        unit = rows.scaling()[1] if self.standardize else np.ones(rows.X.shape[1])
        size = float((rows.X**2 @ unit**-2.0).sum() * rows.w.mean() / len(rows))
        alphas = candidates(self.alpha, lambda: size * np.logspace(-3, 2, 8), zero=True)
        self.alpha_, self.path_ = float(alphas[0]), None
        if len(alphas) > 1:
            test = folds(rows.copies(), 5, seed_from(self.random_state))[0]
            train, held = rows[others(len(rows), test)], rows[test]
            fits = (solve_sparse(train, unit, alpha, self.fit_intercept, rough=True) for alpha in alphas)
            errors = [
                np.average(np.square(held.X @ coef + b - held.y), weights=held.w) for coef, b, _ in fits
            ]
            self.path_ = Path(alphas, np.array(errors), "holdout")
            self.alpha_ = best(self.path_)
        self.coef_, self.intercept_, self.objective_ = solve_sparse(
            rows, unit, self.alpha_, self.fit_intercept
        )
        self._solution = self._summary = None
        return copy(self)

    def _suited(self, X: Foreign) -> Array:
        return X if X.shape[1] > DENSE_COLUMNS and self._solution is None else dense(X)

    def _sample_size(self, features: int) -> int:
        return int(np.clip(2**21 // features, 5_000, 100_000))

    def _summarise(self, stream: Stream) -> Triangle:
        width = stream.sample(1, 0).X.shape[1] + 1
        require_memory(8.0 * width * min(width, len(stream)), "Least squares", "Use fewer columns.")
        return stream.reduce(_triangle, width)

    def _factorise(self, summary: Triangle, sample: Rows) -> list[FeatureFactor]:
        return linear_factors(
            summary,
            sample,
            fit_intercept=bool(self.fit_intercept),
            standardize=self.standardize,
            penalised=self.criterion != "auto" or not (isinstance(self.alpha, Real) and self.alpha == 0),
        )

    def _refined(self, fit: FeatureSolution, summary: Triangle, rows: Rows) -> FeatureSolution:
        return refined(fit, summary, rows)

    def _adopt(self, solution: Solution) -> None:
        super()._adopt(solution)
        self.coef_ = solution.coef

    def predict_rows(self, X: Array) -> Array:
        if is_sparse(X):
            return X @ self.coef_ + self.intercept_
        # einsum sums each row alike whatever the batch; a BLAS product does not.
        return np.einsum("ij,j->i", X, self.coef_) + self.intercept_

    def _moved(self, X: Array, coef: Array, new: Array, intercept: float) -> Self:
        return self._with(coef_=coef, intercept_=intercept)


def _triangle(rows: Rows) -> Triangle:
    return Triangle.of(rows.X, rows.y, rows.w)
