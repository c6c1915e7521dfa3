"""What least squares and kernel ridge share: one factorisation, a criterion, and closed-form bounds."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import get_tags

from demur._base import Array, DemurWarning
from demur._base.checks import one_of, positive, seed_from
from demur.bounds.rules import slack
from demur.criteria import spectral
from demur.criteria.path import Path, best, candidates
from demur.criteria.ridge import CRITERIA, Curves, cross_validate
from demur.data.cluster import is_lazy
from demur.data.rows import Rows, Stream
from demur.linalg.features import FeatureFactor, FeatureSolution
from demur.linalg.spectrum import Factor, Solution
from demur.regressors.base import Regressor
from demur.regressors.core import Core, Signals
from demur.regressors.lazy import lazy_rows


class RidgeRegressor(Regressor):
    """A subclass says how rows are summarised and factored. Tuning and bounds are then the same."""

    alpha: Any
    criterion: str
    noise_variance: float | None
    _solution: Solution | None
    _summary: Any

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows to those already seen, and choose the penalty again.

        The first rows settle a kernel and its length scales for good. Its centres are settled once
        there are more rows than `n_centers` (3,000 for "auto"); until then the fit is exact.
        """
        if self.__sklearn_is_fitted__():
            self._extend(self._rows(X, y, sample_weight, reset=False))
        else:
            self._fit(self._rows(X, y, sample_weight))
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_solution")

    @property
    def core(self) -> Core:
        streams = None if get_tags(self).input_tags.pairwise else self._fit_stream
        left_out = lambda *rows: self._left_out_signals(self._optimum, *rows)  # noqa: E731
        return replace(super().core, left_out=left_out, fit_stream=streams)

    def _fit_stream(self, stream: Stream, some: Rows) -> Signals:
        self._fit(stream)
        return self._left_out_signals(self._optimum, some, np.arange(len(some)), np.arange(len(some)))

    def _extend(self, rows: Rows) -> None:
        fit = self._optimum
        assert isinstance(fit, FeatureSolution)
        summary, sample = self._summary, fit.factor.sample
        size = self._sample_size(self.n_features_in_)
        seed = seed_from(self.random_state) + summary.count
        # Each side keeps its share of a bounded sample, so that the sample stays uniform over all rows.
        rate = min(1.0, size / (summary.count + len(rows)), len(sample) / summary.count)
        sample = sample.sample(round(rate * summary.count), seed) + rows.sample(round(rate * len(rows)), seed)
        self._fit_summary(summary + self._summarise(rows), sample)

    def _rows(self, X: Any, y: Any, sample_weight: Any, reset: bool = True) -> Any:
        if is_lazy(X):
            return lazy_rows(self, X, y, sample_weight, reset)
        return super()._rows(X, y, sample_weight, reset)

    def _fit(self, rows: Stream) -> None:
        raise NotImplementedError

    def _sample_size(self, features: int) -> int:
        """How many rows are kept for what needs residuals one by one."""
        raise NotImplementedError

    def _summarise(self, stream: Stream) -> Any:
        raise NotImplementedError

    def _factorise(self, summary: Any, sample: Rows) -> FeatureFactor:
        raise NotImplementedError

    def _adopt(self, solution: Solution) -> None:
        self._solution, self.objective_, self.intercept_ = solution, solution.objective, solution.intercept

    def _check_floor(self, alpha: float, objective: float, total: float) -> None:
        """Warn if the solver had to raise the penalty, unless the fit is all but perfect even so."""
        if alpha > self.alpha_ and objective > 1e-6 * total:
            warnings.warn(
                f"alpha={self.alpha_:.3g} is lost in the kernel's rounding error, so {alpha:.3g} was used. "
                "Raise alpha, or keep standardize=True.",
                DemurWarning,
                stacklevel=2,
            )

    def _fit_summary(self, summary: Any, sample: Rows) -> None:
        factor = self._factorise(summary, sample)
        criterion, whole = self._criterion(), len(sample) == summary.count
        if criterion == "cv" and not whole:
            raise ValueError(f"criterion='cv' takes at most {len(sample):,} rows here. Use 'gcv' or 'loo'.")

        def refactorise(train: Array) -> Factor:
            return self._factorise(self._summarise(sample[train]), sample[train])

        self._tune(
            criterion,
            factor.merged() if criterion == "auto" and whole else factor,
            refactorise,
            sample,
            whole,
        )
        self._summary = summary
        fit, spectrum = factor.solve(self.alpha_), factor.spectrum
        self._check_floor(fit.alpha, fit.objective, spectrum.u @ spectrum.u + spectrum.rest)
        self._adopt(fit)

    def _criterion(self) -> str | None:
        """The criterion to compute, or None when there is neither a choice to make nor a request."""
        if one_of("criterion", self.criterion, CRITERIA) != "auto":
            return self.criterion
        if not isinstance(self.alpha, str) and len(candidates(self.alpha, _no_grid, zero=True)) == 1:
            return None
        return "auto"

    def _tune(
        self,
        criterion: str | None,
        factor: Factor | None,
        refactorise: Callable[[Array], Factor],
        rows: Rows,
        loo: bool,
    ) -> None:
        """Set `alpha_` and `path_`. `factor` may be None if `criterion` is. `loo`: "auto" can afford it."""
        variance = self.noise_variance
        if variance is not None:
            variance = positive("noise_variance", variance, zero=True)
        if criterion is None or factor is None:
            self.alpha_, self.path_ = float(candidates(self.alpha, _no_grid, zero=True)[0]), None
            return
        alphas = candidates(self.alpha, lambda: spectral.grid(factor.spectrum, factor.floor), zero=True)
        if criterion == "cv":
            scores = cross_validate(refactorise, rows, alphas, seed_from(self.random_state))
        else:
            scores = Curves(factor, alphas, variance, loo)[criterion]
        cut = criterion == "sic" and isinstance(self.alpha, str)
        kept = spectral.first_valley(scores) if cut else slice(None)
        path = Path(alphas[kept], scores[kept], criterion)
        self.alpha_, self.path_ = best(path), path

    @property
    def _optimum(self) -> Solution:
        if self._solution is None:
            raise ValueError("A constrained fit only predicts. Ask the model that it came from.")
        return self._solution

    def _leverage(self, X: Array) -> Array:
        return self._optimum.leverage(X)

    def _covariance(self, X: Array) -> Callable[[slice], Array]:
        return self._optimum.covariance(X)

    def _slack(self, confidence: float, risk_bound: Any) -> float:
        fit = self._optimum
        return slack(
            risk_bound,
            confidence,
            objective=fit.objective,
            count=fit.count,
            dimension=fit.dimension,
            excess=fit.excess,
        )

    def _constrained(self, x: Array, value: float) -> Self:
        # The fit moves along h(x, ·) by just enough to reach the value (Lemma 5.2).
        fit, row = self._optimum, x[None]
        coef, new, intercept = fit.direction(x)
        height = self._moved(x, coef, new, intercept).core.predict(row)[0]
        gap = value - self._predict(row)[0]
        if gap and height <= 0:
            raise ValueError("Every model of this class has the same value at x. Set fit_intercept=True.")
        step = gap / height if gap else 0.0
        moved = self._moved(x, fit.coef + step * coef, step * new, fit.intercept + step * intercept)
        moved.__dict__.update(
            _solution=None, objective_=fit.objective + (gap and gap**2 / fit.leverage(row)[0])
        )
        return moved

    def _moved(self, x: Array, coef: Array, new: float, intercept: float) -> Self:
        """A copy with these coefficients, and a centre of weight `new` at x."""
        raise NotImplementedError

    def _fit_held_out(self, rows: Rows, groups: Array) -> Signals:
        self._fit(rows)
        if not self._can_leave_out(groups):
            return self._refitted_signals(rows, groups)
        return self._left_out_signals(self._optimum, rows, groups, np.arange(len(rows)))

    @staticmethod
    def _can_leave_out(groups: Array) -> bool:
        """Whether the factorisation leaves out each group more cheaply than refits would."""
        return bool(groups.any() and np.bincount(groups).max() <= 2000)

    def _left_out_signals(self, fit: Solution, rows: Rows, groups: Array, wanted: Array) -> Signals:
        """Signals of the rows `wanted`, each under the fit that lacks its group."""
        sizes = np.bincount(groups)
        residuals, leverage = np.empty(len(rows)), np.empty(len(rows))
        residuals[wanted], leverage[wanted] = fit.without_each(rows, wanted)
        members = np.split(np.argsort(groups, kind="stable"), np.cumsum(sizes)[:-1])
        for code in np.unique(groups[wanted][sizes[groups[wanted]] > 1]):
            residuals[members[code]], leverage[members[code]] = fit.without_all(rows, members[code])
        return {"prediction": rows.y[wanted] - residuals[wanted], "leverage": leverage[wanted]}


def _no_grid() -> Array:
    return np.empty(0)
