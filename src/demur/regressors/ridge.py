"""What least squares and kernel ridge share: one factorisation, a criterion, and closed-form bounds."""

import warnings
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags, get_tags

from demur._utils import Array, DemurWarning, Foreign
from demur._utils.options import one_of, positive, seed_from
from demur._utils.resources import blocks, threaded
from demur.regressors.base import Regressor, lazy_rows
from demur.solvers import criteria
from demur.solvers.bounds import RiskBound, slack
from demur.solvers.criteria import CRITERIA, Curves, Path, Penalties, best, candidates, cross_validate
from demur.solvers.linalg.features import FeatureFactor, FeatureSolution
from demur.solvers.linalg.spectrum import Factor, Memo, Solution
from demur.solvers.rows import ByBlocks, Rows, Signals, Stream, is_sparse
from demur.tables.batch import check_weights
from demur.tables.columns.scalars import NumberColumn
from demur.tables.columns.targets import Name, Target, check_targets, is_several, target_names
from demur.tables.frames import beside, count_rows
from demur.tables.partitions import is_lazy

# A ridge model for each of several targets.


@dataclass(frozen=True)
class Targets:
    """The fitted `models`. Those in one of the `shares` were measured on the same rows."""

    models: tuple[Any, ...]
    shares: tuple[tuple[int, ...], ...]
    names: tuple[Name, ...] = ()

    def attributes(self) -> dict[str, Any]:
        """The fitted attributes of the whole, shaped as scikit-learn shapes them."""
        names = [name for name in vars(self.models[0]) if name.endswith("_") and not name.endswith("_in_")]
        values: dict[str, Any] = {
            name: tuple(getattr(model, name) for model in self.models) for name in names
        }
        values |= {
            name: np.array(values[name])
            for name in ("alpha_", "intercept_", "objective_", "coef_")
            if name in values
        }
        if "dual_coef_" in values and len(self.shares) == 1:
            values["dual_coef_"] = np.column_stack(values["dual_coef_"])
            values |= {name: values[name][0] for name in ("kernel_", "length_scale_")}
        return values

    def predict(self, X: Array) -> Array:
        predictions = np.empty((len(X), len(self.models)))
        for share in self.shares:
            predictions[:, share] = _predict([self.models[j] for j in share], X)
        return predictions


def _predict(models: list[Any], X: Array) -> Array:
    basis, intercepts = models[0].basis, [model.intercept_ for model in models]
    if basis is None:
        return X @ np.column_stack([model.coef_ for model in models]) + intercepts
    coef = np.column_stack([model.dual_coef_ for model in models])
    return (
        np.concatenate(threaded(lambda some: basis(X[some]) @ coef, blocks(len(X), len(basis), 2**22)))
        + intercepts
    )


def same_rows(Y: Array, weights: Array, names: tuple[Name, ...]) -> tuple[tuple[int, ...], ...]:
    """The columns of Y, gathered by the rows on which they are known."""
    shares: dict[bytes, list[int]] = {}
    for j, known in enumerate(~np.isnan(Y.T) & (weights > 0)):
        if not known.any():
            raise ValueError(f"The target {names[j]!r} has no value in any row. Leave it out.")
        shares.setdefault(known.tobytes(), []).append(j)
    return tuple(map(tuple, shares.values()))


# What least squares and kernel ridge share: one factorisation, a criterion, and closed-form bounds.

DENSE_COLUMNS = 2_000  # a sparse matrix that is no wider is made dense a block at a time
LOO_ROWS = 1_000  # past this GCV agrees with leave-one-out, and is cheaper


class RidgeRegressor(Regressor):
    """A subclass says how rows are summarised and factored. Tuning and bounds are then the same."""

    alpha: Penalties
    criterion: str
    noise_variance: float | None
    _solution: Solution | None
    _summary: Any
    _targets: Targets | None = None

    def fit(self, X: Foreign, y: Foreign, sample_weight: Foreign = None) -> Self:
        """Tune the model and fit it.

        Parameters
        ----------
        X : (n, d) numbers
        y : (n,) numbers, or (n, k) for several targets, with NaN where one was not measured
            Each target gets its own penalty. Those on the same rows share a kernel and its factorisation.
        sample_weight : (n,) numbers, optional
            Each row's loss is multiplied by its weight. Weight 0 is the same as leaving the row out.
        """
        self.__dict__.pop("_targets", None)
        if is_lazy(X) or not is_several(y):
            return super().fit(X, y, sample_weight)
        Y = check_targets(beside(X, "y", y), count_rows(X))
        weights = check_weights(beside(X, "sample_weight", sample_weight), len(Y))
        shares, models = same_rows(Y, weights, names := target_names(y)), dict[int, Self]()
        for share in shares:
            known = ~np.isnan(Y[:, share[0]])
            rows = self._rows(X, np.zeros(len(Y)), weights * known)
            y = Y[known & (weights > 0)][:, share]
            fitted = self._fit_each(
                ByBlocks(replace(rows.rows, y=y)) if isinstance(rows, ByBlocks) else replace(rows, y=y)
            )
            models |= dict(zip(share, fitted, strict=True))
        self._targets = Targets(tuple(models[j] for j in range(Y.shape[1])), shares, names)
        self.__dict__.update(self._targets.attributes(), _solution=None)
        return self

    def predict(self, X: Foreign) -> Array:
        """Predict each row of X (m, d), giving (m,) finite values, or (m, k) for several targets."""
        return (
            super().predict(X)
            if self._targets is None
            else self._by_blocks(self._targets.predict, self._matrix(X))
        )

    def bound(self, X: Foreign, confidence: float = 0.95, risk_bound: RiskBound = "auto") -> Array:
        if self._targets is None:
            return super().bound(X, confidence, risk_bound)
        return np.column_stack([model.bound(X, confidence, risk_bound) for model in self._targets.models])

    bound.__doc__ = Regressor.bound.__doc__

    def partial_fit(self, X: Foreign, y: Foreign, sample_weight: Foreign = None) -> Self:
        """Add rows to those already seen, and choose the penalty again.

        The first rows settle a kernel and its length scales for good. Its centres are settled once
        there are more rows than `n_centers` (3,000 for "auto"); until then the fit is exact.
        """
        if self._targets or is_several(y):
            raise ValueError("partial_fit takes one target. Use a model for each.")
        if self.__sklearn_is_fitted__():
            self._extend(self._rows(X, y, sample_weight, reset=False))
        else:
            self.fit_rows(self._rows(X, y, sample_weight))
        return self

    @property
    def _target_readers(self) -> list[Target]:
        return [Target(NumberColumn(str(name))) for name in self._targets.names] if self._targets else []

    def __sklearn_is_fitted__(self) -> bool:
        return "_solution" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def streams(self) -> bool:
        """Whether it has `fit_stream` and `with_rows`, which a precomputed kernel cannot."""
        return not get_tags(self).input_tags.pairwise

    def forget(self) -> None:
        # Only `partial_fit` needs it.
        self._summary = None

    def fit_stream(self, stream: Stream, some: Rows) -> Signals:
        self.fit_rows(stream)
        return self.left_out(some, np.arange(len(some)), np.arange(len(some)))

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

    def _rows(self, X: Foreign, y: Foreign, sample_weight: Foreign, reset: bool = True) -> Any:
        if is_lazy(X):
            return lazy_rows(self, X, y, sample_weight, reset)
        rows = super()._rows(X, y, sample_weight, reset)
        if not is_sparse(rows.X) or (reset and rows.X.shape[1] > DENSE_COLUMNS):
            return rows
        if rows.X.shape[1] > DENSE_COLUMNS:
            raise ValueError(f"partial_fit takes at most {DENSE_COLUMNS:,} sparse columns. Use fit.")
        # The fit is then that of the dense rows. Few enough to be a model's sample are dense in it anyway.
        return (
            ByBlocks(rows) if reset and len(rows) > self._sample_size(rows.X.shape[1]) else rows.densified()
        )

    @property
    def _sparse(self) -> str | bool:
        return "csr" if getattr(self, "kernel", "") != "precomputed" else False

    def fit_rows(self, rows: Stream) -> None:
        self._fit_each(rows)

    def _fit_each(self, rows: Stream) -> list[Self]:
        """Fit each target in turn, and return a copy of the model as each left it."""
        raise NotImplementedError

    def _sample_size(self, features: int) -> int:
        """How many rows are kept for what needs residuals one by one."""
        raise NotImplementedError

    def _summarise(self, stream: Stream) -> Any:
        raise NotImplementedError

    def _factorise(self, summary: Any, sample: Rows) -> list[FeatureFactor]:
        raise NotImplementedError

    def _refined(self, fit: FeatureSolution, summary: Any, rows: Rows) -> FeatureSolution:
        """The same fit, with the digits that the summary lost."""
        return fit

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

    def _fit_summary(self, summary: Any, sample: Rows, every: Rows | None = None) -> list[Self]:
        """Tune and fit each target. `every` holds all the rows, if they are in memory."""
        factors = self._factorise(summary, sample)
        criterion, whole = self._criterion(), len(sample) == summary.count
        if criterion == "cv" and not whole:
            raise ValueError(f"criterion='cv' takes at most {len(sample):,} rows here. Use 'gcv' or 'loo'.")
        originals = sample.originals() if criterion == "auto" and whole else None
        memo: Memo | None = {} if len(factors) > 1 else None
        loo, fitted = whole and (memo is None or len(sample) <= LOO_ROWS), []
        every = sample if whole else every
        for target, factor in enumerate(factors):
            rows, tuned = factor.sample, factor.merged(*originals) if originals else factor

            def refactorise(train: Array, rows: Rows = rows) -> Factor:
                return self._factorise(self._summarise(rows[train]), rows[train])[0]

            tuned = replace(tuned, spectrum=replace(tuned.spectrum, memo=memo)) if criterion else tuned
            self._tune(criterion, tuned, refactorise, rows, loo)
            self._summary = summary if memo is None else None
            fit, spectrum = factor.solve(self.alpha_), factor.spectrum
            if every is not None:
                fit = self._refined(
                    fit, summary, replace(every, y=every.y.reshape(len(every), -1)[:, target])
                )
            self._adopt(fit)
            self._check_floor(fit.alpha, self.objective_, spectrum.u @ spectrum.u + spectrum.rest)
            fitted.append(copy(self))
        return fitted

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
        if self.noise_variance is not None:
            positive("noise_variance", self.noise_variance, zero=True)
        if criterion is None or factor is None:
            self.alpha_, self.path_ = float(candidates(self.alpha, _no_grid, zero=True)[0]), None
            return
        if criterion == "cv":
            alphas = self._alphas(factor)
            path = Path(alphas, cross_validate(refactorise, rows, alphas, seed_from(self.random_state)), "cv")
        else:
            path = self._path(criterion, factor, self._alphas(factor), loo)
        self.alpha_, self.path_ = best(path), path

    def _alphas(self, factor: Factor) -> Array:
        return candidates(self.alpha, lambda: criteria.grid(factor.spectrum, factor.floor), zero=True)

    def _path(self, criterion: str, factor: Factor, alphas: Array, loo: bool) -> Path:
        variance = self.noise_variance
        variance = None if variance is None else positive("noise_variance", variance, zero=True)
        scores = Curves(factor, alphas, variance, loo)[criterion]
        cut = criterion == "sic" and isinstance(self.alpha, str)
        kept = criteria.first_valley(scores) if cut else slice(None)
        return Path(alphas[kept], scores[kept], criterion)

    @property
    def _optimum(self) -> Solution:
        if self._targets:
            raise ValueError("This works on a model of one target. Fit one to the target that you want.")
        if self._solution is None:
            raise ValueError(
                "A constrained fit only predicts: ask the model that it came from. So does least squares on "
                f"over {DENSE_COLUMNS:,} sparse columns: for that, use KernelRidge(kernel='linear')."
            )
        return self._solution

    def leverage(self, X: Array) -> Array:
        return self._optimum.leverage(X)

    def covariance(self, X: Array) -> Callable[[slice], Array]:
        return self._optimum.covariance(X)

    def slack(self, confidence: float, risk_bound: RiskBound) -> float:
        fit = self._optimum
        return slack(
            risk_bound,
            confidence,
            objective=fit.objective,
            count=fit.count,
            dimension=fit.dimension,
            excess=self._excess,
            unseen_loss=self._unseen_loss,
        )

    def _excess(self, draws: int) -> tuple[Array, float]:
        return self._optimum.excess(draws)

    def _constrained(self, row: Array, value: float) -> Self:
        # The fit moves along h(x, ·) by just enough to reach the value (Lemma 5.2).
        fit = self._optimum
        coef, new, intercept = fit.direction(row, np.ones(1))
        height = self._moved(row, coef, new, intercept).predict_rows(row)[0]
        gap = value - self.predict_rows(row)[0]
        if gap and height <= 0:
            raise ValueError("Every model of this class has the same value at x. Set fit_intercept=True.")
        step = gap / height if gap else 0.0
        moved = self._moved(row, fit.coef + step * coef, step * new, fit.intercept + step * intercept)
        moved.__dict__.update(
            _solution=None, objective_=fit.objective + (gap and gap**2 / fit.leverage(row)[0])
        )
        return moved

    def with_rows(self, rows: Rows) -> Self:
        # The fit at this penalty to its own rows and these, with no new factorisation. It only predicts.
        fit = self._optimum
        spread = fit.covariance(rows.X)(slice(None)) + np.diag(1 / rows.w)
        coef, new, intercept = fit.direction(
            rows.X, np.linalg.solve(spread, rows.y - self.predict_rows(rows.X))
        )
        moved = self._moved(rows.X, fit.coef + coef, new, fit.intercept + intercept)
        moved.__dict__.update(_solution=None, _summary=None)
        return moved

    def _moved(self, X: Array, coef: Array, new: Array, intercept: float) -> Self:
        """A copy with these coefficients, and centres of weights `new` at X."""
        raise NotImplementedError

    def fit_held_out(self, rows: Rows, groups: Array) -> Signals:
        self.fit_rows(rows)
        if not self._can_leave_out(groups):
            return self._refitted_signals(rows, groups)
        return self.left_out(rows, groups, np.arange(len(rows)))

    @staticmethod
    def _can_leave_out(groups: Array) -> bool:
        """Whether the factorisation leaves out each group more cheaply than refits would."""
        return bool(groups.any() and np.bincount(groups).max() <= 2000)

    def left_out(self, rows: Rows, groups: Array, wanted: Array) -> Signals:
        # Those of the training rows `wanted`, each under the fit that lacks its group.
        fit, sizes = self._optimum, np.bincount(groups)
        residuals, leverage = np.empty(len(rows)), np.empty(len(rows))
        residuals[wanted], leverage[wanted] = fit.without_each(rows, wanted)
        members = np.split(np.argsort(groups, kind="stable"), np.cumsum(sizes)[:-1])
        for code in np.unique(groups[wanted][sizes[groups[wanted]] > 1]):
            residuals[members[code]], leverage[members[code]] = fit.without_all(rows, members[code])
        return {"prediction": rows.y[wanted] - residuals[wanted], "leverage": leverage[wanted]}


def _no_grid() -> Array:
    return np.empty(0)
