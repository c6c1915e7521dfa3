"""What the Huber, Vapnik and sparse regressors share: a robust pilot, tuning, and bounds by reduction."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from demur._utils import Array
from demur._utils.options import one_of, seed_from, share
from demur._utils.portable import Portable
from demur._utils.resources import require_memory, threaded
from demur.regressors.kernel_choice import Family, KernelRegressor, LengthScale, choose_kernel, tuning_size
from demur.solvers.bounds import Rise, RiskBound, reach, slack, within
from demur.solvers.convex.pilot import Pilot, pilot
from demur.solvers.convex.problems import Fit, Problem, scoring_tolerance
from demur.solvers.criteria import Path, Penalties, basic, best, candidates
from demur.solvers.kernels.kernel import Basis
from demur.solvers.kernels.length_scales import ANY_ALPHA, Span
from demur.solvers.linalg.exact import ExactProblem, ExactSolution, solve
from demur.solvers.linalg.spectrum import effective_rows
from demur.solvers.rows import Rows, folds, others

MAX_ROWS = 5_000
_CACHES = ("_ridge", "_posed", "_excesses")
Model = TypeVar("Model", bound="ConvexRegressor")


class ConvexRegressor(KernelRegressor):
    """A subclass poses its `Problem`, and says where on the scale of penalties to look."""

    alpha: Penalties
    criterion: str
    fit_intercept: bool
    length_scale: LengthScale
    standardize: bool
    _solution: Fit | None

    max_rows = MAX_ROWS
    _criteria: ClassVar[tuple[str, ...]] = ("cv", "basic")  # the first is "auto"

    def _settle(self) -> None:
        """Validate the learner's own arguments, and resolve them from the pilot."""

    def _pose(self, K: Array) -> Problem:
        raise NotImplementedError

    def _rate(self, guide: Pilot) -> float:
        """This learner's penalty that smooths as a ridge penalty of 1 does."""
        return 1.0

    def _grid(self, problem: Problem) -> Array:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, object]:
        return Portable.__getstate__(_without_caches(copy(self)))

    def fit_rows(self, rows: Rows) -> None:
        remedy = "Use KernelRidge, or fit a sample of the rows."
        if len(rows) > MAX_ROWS:
            raise ValueError(
                f"{type(self).__name__} takes at most {MAX_ROWS:,} rows, not {len(rows):,}. {remedy}"
            )
        require_memory(6.0 * len(rows) ** 2, f"A fit to {len(rows):,} rows", remedy)
        criterion = one_of("criterion", self.criterion, ("auto", *self._criteria))
        candidates(self.alpha, lambda: np.ones(1))  # a bad argument is refused before the slow work
        _without_caches(self)
        self._cautious = True
        rows, self._seed, self.n_features_in_ = rows.copy(), seed_from(self.random_state), rows.X.shape[1]
        centers = self._columns if self._precomputed else rows.X

        # Copies of a row would vouch for each other, so they are tuned as one row of their total weight.
        kept, weights = rows.distinct()
        distinct = replace(rows[kept], w=weights)
        basis, guide = self._explore(distinct, centers[kept])
        self.kernel_, unit = basis.kernel.family, rows.scaling()[1] if self.standardize else 1.0
        self.length_scale_ = None if self._precomputed else basis.kernel.scale / unit
        merged = len(kept) < len(rows) and criterion == "auto"
        if merged:
            self._tune(criterion, self._adopt(distinct, basis, guide))
        problem = self._adopt(rows, replace(basis, centers=centers), guide.repeated(rows.copies()))
        start = None if merged else self._tune(criterion, problem)
        self._solution = fit = problem.solve(rows.y, self.alpha_, start)
        self.dual_coef_, self.intercept_, self.objective_ = fit.coef, fit.intercept, fit.objective
        self.support_ = np.flatnonzero(fit.coef)

    def _adopt(self, rows: Rows, basis: Basis, guide: Pilot) -> Problem:
        self._training, self._basis, self._pilot = rows, basis, guide
        self._settle()
        return self._pose(self._gram())

    def _tune(self, criterion: str, problem: Problem) -> Fit | None:
        """Set `alpha_` and `path_`, and return a start for the final fit if one was made on the way."""
        alphas = candidates(self.alpha, lambda: self._grid(problem))
        self.alpha_, self.path_ = float(alphas[0]), None
        if len(alphas) == 1 and criterion == "auto":
            return None
        criterion = self._criteria[0] if criterion == "auto" else criterion
        scores, fits = self._scores(criterion, problem, alphas)
        self.path_ = Path(alphas, scores, criterion)
        # The automatic grid is narrow on purpose: the pilot has already looked beyond it.
        self.alpha_ = best(self.path_, warn=not isinstance(self.alpha, str))
        return next((fit for fit in fits if fit.alpha == self.alpha_), None)

    def _gram(self) -> Array:
        K = np.ascontiguousarray(self._basis(self._training.X))
        if self._precomputed or callable(self.kernel):
            if np.abs(K - K.T).max() > 1e-5 * np.abs(K).max():
                raise ValueError("The kernel matrix is not symmetric. Check the kernel.")
            K = np.ascontiguousarray((K + K.T) / 2)
        return K

    def _explore(self, rows: Rows, centers: Array) -> tuple[Basis, Pilot]:
        """Choose the kernel on the rows that the pilot trusts, and the pilot under that kernel."""
        centered = bool(self.fit_intercept)

        def choose(
            family: Family, scale: LengthScale, search: Rows | None = None, span: Span = ANY_ALPHA
        ) -> Basis:
            options = (self.standardize, centered, self._seed, search, span)
            return Basis(choose_kernel(rows, family, scale, *options)[0], centers)

        named = self.kernel if isinstance(self.kernel, str) else ""
        if named != "auto" and not (
            named.startswith(("rbf", "matern")) and isinstance(self.length_scale, str)
        ):
            basis = choose(self.kernel, self.length_scale)
            return basis, pilot(ExactProblem(basis, rows, centered))

        search = rows.sample(tuning_size(len(rows)), self._seed)
        spread = np.sqrt(2.0 * rows.X.shape[1]) * (1.0 if self.standardize else rows.scaling()[1])
        basis = choose("matern32", spread)
        guide = pilot(ExactProblem(replace(basis, centers=search.X), search, centered))
        for _ in range(2):
            suspects = guide.outliers
            low, high = candidates(self.alpha, lambda: np.array(ANY_ALPHA))[[0, -1]] / self._rate(guide)
            basis = choose(self.kernel, self.length_scale, search[~suspects], (low, high))
            guide = pilot(ExactProblem(replace(basis, centers=search.X), search, centered))
            if (guide.outliers != suspects).mean() < 0.005:
                break
        return basis, guide if search is rows else pilot(ExactProblem(basis, rows, centered))

    def _scores(self, criterion: str, problem: Problem, alphas: Array) -> tuple[Array, list[Fit]]:
        """The criterion at each penalty, and any fits made on the way that can start the final one."""
        if criterion == "cv":
            return self._cross_validate(problem, alphas), []
        guide = self._pilot
        fits: list[Fit] = []

        def learner(y: Array) -> Array:
            path = problem.path(y, alphas, scoring_tolerance(len(y)))
            if not fits:
                fits.extend(path)
            # Coefficients that sum to 0 give the error up to a constant, which the intercept supplies.
            return np.array([fit.coef - guide.level * fit.coef.sum() for fit in path])

        centre = np.median(guide.fitted) * bool(self.fit_intercept)
        y, fitted = self._training.y - centre, guide.fitted - centre
        draws = int(np.clip(6000 // len(y), 6, 50))
        options: dict[str, Any] = {"outliers": guide.outliers, "n_draws": draws, "random_state": self._seed}
        return basic(learner, problem.K, y, fitted, guide.residuals, wild=True, **options), fits

    def _cross_validate(self, problem: Problem, alphas: Array) -> Array:
        """The mean squared error of five folds, on the rows that the pilot trusts."""
        y, w = self._training.y, self._training.w * ~self._pilot.outliers
        if len(y) < 2:
            return np.zeros(len(alphas))

        def error(test: Array) -> Array:
            train = others(len(y), test)
            across = problem.K[test].take(train, axis=1)
            fits = problem.subset(train).path(y[train], alphas, scoring_tolerance(len(y)))
            return np.array([w[test] @ np.square(y[test] - across @ f.coef - f.intercept) for f in fits])

        order = np.lexsort((self._pilot.fitted, y))  # so that a row's fold does not depend on its place
        return (
            np.sum(threaded(error, [order[test] for test in folds(len(y), 5, self._seed)]), axis=0) / w.sum()
        )

    def predict_rows(self, X: Array) -> Array:
        return self._basis.combine(X, self.dual_coef_) + self.intercept_

    @property
    def _optimum(self) -> Fit:
        if self._solution is None:
            raise ValueError("A constrained fit only predicts. Ask the model that it came from.")
        return self._solution

    @cached_property
    def _ridge(self) -> ExactSolution:
        self._optimum  # noqa: B018  A constrained fit is refused.
        return solve(ExactProblem(self._basis, self._training, bool(self.fit_intercept)), self._pilot.alpha)

    @cached_property
    def _posed(self) -> Problem:
        return self._pose(self._gram())

    @cached_property
    def _excesses(self) -> list[float]:
        return []

    def leverage(self, X: Array) -> Array:
        return self._ridge.leverage(X)

    def covariance(self, X: Array) -> Callable[[slice], Array]:
        return self._ridge.covariance(X)

    def slack(self, confidence: float, risk_bound: RiskBound) -> float:
        fit, named = self._optimum, risk_bound if isinstance(risk_bound, str) else None
        if named == "gaussian":
            raise ValueError(
                f"risk_bound='gaussian' needs a linear least-squares fit, unlike {type(self).__name__}. "
                "Use 'bootstrap'."
            )
        if named in ("auto", "bootstrap") and share("confidence", confidence) > 0.999:
            raise ValueError(
                "Refits cannot resolve a confidence above 0.999. Lower it, or use risk_bound='vc'."
            )
        return slack(
            "bootstrap" if named == "auto" and not self._cautious else risk_bound,
            confidence,
            objective=fit.objective,
            count=len(fit.coef),
            dimension=self._posed.dimension(fit),
            excess=self._excess,
            unseen_loss=self._unseen_loss,
            linear=False,
        )

    def _excess(self, draws: int) -> tuple[Array, float]:
        """How much better than this fit a refit does on y + v, v being held-out residuals times normals.

        For ridge this is exactly vᵀHv. A refit is dear, so a tenth of the `draws` are made, and kept.
        """
        fit, problem, rows, made = self._optimum, self._posed, self._training, self._excesses
        size = np.maximum(np.abs(self._pilot.held_out), np.abs(rows.y - self.predict_rows(rows.X)))

        def refit(draw: int) -> float:
            y = rows.y + size * np.random.default_rng([self._seed, draw]).standard_normal(len(rows))
            return problem.objective(y, fit) - problem.solve(y, fit.alpha, fit).objective

        made[len(made) :] = threaded(refit, range(len(made), draws // 10))
        return np.maximum(made[: draws // 10], 0.0), effective_rows(problem.loss(size))

    def _through(self, x: Array) -> Callable[[float], Fit | None]:
        fit, row = self._optimum, x[None]
        return self._posed.through(
            self._training.y, fit, self._basis(row)[0], lambda: self._basis.kernel.diagonal(row)[0]
        )

    def _rise(self, x: Array) -> Rise:
        through, prediction = self._through(x), self.predict_rows(x[None])[0]
        return lambda t: (
            np.inf if (fit := through(prediction + t)) is None else fit.objective - self.objective_
        )

    def reach(self, X: Array, slack: float) -> tuple[Array, Array]:
        sides = partial(reach, slack=slack, guess=self._pilot.noise, rtol=1e-7)
        below, above = np.reshape(threaded(lambda x: sides(self._rise(x)), X), (-1, 2)).T
        return below, above

    def within(self, X: Array, epsilon: float, slack: float) -> Array:
        return np.array(threaded(lambda x: within(self._rise(x), epsilon, slack), X), dtype=bool)

    def _constrained(self, row: Array, value: float) -> Self:
        x = row[0]
        if (fit := self._through(x)(value)) is None:
            raise ValueError("Every model of this class has the same value at x. Set fit_intercept=True.")
        moved = self._with(
            _basis=self._basis if len(fit.coef) == len(self._basis) else self._basis.extended(x[None]),
            dual_coef_=fit.coef,
            support_=np.flatnonzero(fit.coef),
            intercept_=fit.intercept,
            objective_=fit.objective,
            _solution=None,
        )
        return _without_caches(moved)


def _without_caches(model: Model) -> Model:
    for name in _CACHES:
        model.__dict__.pop(name, None)
    return model
