"""El-Yaniv and Wiener's Strategy 1: answer only where every plausible model agrees."""

import warnings
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags

from demur._utils import Array, DemurWarning, Foreign
from demur._utils.options import positive, share
from demur._utils.portable import public
from demur._utils.resources import blocks
from demur.estimators.decisions import Decisions
from demur.estimators.declining import Declining, require_fitted
from demur.estimators.scores.scorer import Gate
from demur.regressors.base import Regressor, TableEstimator
from demur.regressors.linear import LeastSquares
from demur.solvers.bounds import (
    AdditiveBound,
    CoverageFloor,
    Rise,
    RiskBound,
    coefficient,
    radius,
    reach,
    slack,
    within,
)
from demur.solvers.kernels.kernel import Basis
from demur.solvers.rows import group_codes, row_keys
from demur.tables.batch import check_weights
from demur.tables.columns.schema import Schema
from demur.tables.columns.targets import check_target
from demur.tables.encoded import Fault, Reason, reasons
from demur.tables.frames import beside, count_rows
from demur.tables.partitions import is_lazy, lazy_call, no_rows

_UNLIMITED = Reason("uncertain", "the training rows do not limit the best model here")
_REMOTE = Reason("unfamiliar", "beyond the reach of the kernel at every centre")
_FAINT = 0.1  # of k(x, x); the Gaussian kernel falls to it at about two length scales


@public
class PointwiseRegressor(Declining, TableEstimator):
    """Answer only where the prediction is within `epsilon` of that of the best model of the class.

    This says nothing about noise. For a promise about the true value, use `SelectiveRegressor`.
    The `lower` and `upper` of its decisions hold the best model's prediction, and `uncertainty` is the
    further one's distance.

    Parameters
    ----------
    estimator : regressor, optional
        One of demur's, `LeastSquares()` by default. Or your own convex learner, with `fit`, `predict`,
        `objective_` (summed over rows) and `constrained(x, value)`, whose result has `objective_` too.
    epsilon : float, optional
        In the units of y. By default a tenth of the standard deviation of y.
    confidence : float
        The chance, over training samples, that all answers are within `epsilon` at once.
    risk_bound : "auto", "bootstrap", "gaussian", "vc", float, AdditiveBound or callable
        As for a regressor's `bound`. Your own learner cannot use the names.

    Attributes
    ----------
    estimator_ : the fitted regressor
    epsilon_ : float
    slack_ : float
        How far above the optimum the best model's training objective can be.

    Examples
    --------
    >>> import numpy as np
    >>> from demur import PointwiseRegressor
    >>> X = np.linspace(-1, 1, 200)[:, None]
    >>> y = 2 * X[:, 0] + np.random.default_rng(0).normal(0, 0.1, 200)
    >>> PointwiseRegressor(epsilon=0.1).fit(X, y).accept([[0.5], [20.0]])
    array([ True, False])
    """

    def __init__(
        self,
        estimator: Foreign = None,
        epsilon: float | None = None,
        confidence: float = 0.95,
        risk_bound: RiskBound = "auto",
    ) -> None:
        self.estimator = estimator
        self.epsilon = epsilon
        self.confidence = confidence
        self.risk_bound = risk_bound

    def fit(self, X: Foreign, y: Foreign, sample_weight: Foreign = None) -> Self:
        """Fit to an array or frame X (n, d), which may hold text and gaps, and numbers y (n,).

        With `sample_weight` (n,), the best model is the one of least weighted loss.
        """
        share("confidence", self.confidence)
        epsilon = None if self.epsilon is None else positive("epsilon", self.epsilon)
        estimator = self._unfitted()
        # The bound is for a class of models that is fixed before y is seen.
        schema = Schema.infer(X).unlearned()
        y = check_target(beside(X, "y", y), count_rows(X))
        schema.require_features()
        matrix = schema.encode(X).matrix
        w = check_weights(beside(X, "sample_weight", sample_weight), len(y))
        estimator.fit(matrix, y, **{} if sample_weight is None else {"sample_weight": w})
        spread = np.sqrt(np.average(np.square(y - np.average(y, weights=w)), weights=w))
        self.epsilon_, self._count = epsilon or float(spread) / 10 or 1.0, int(np.count_nonzero(w))
        self.__dict__.pop("_schema", None)  # a failure from here on must leave no half of an old model
        self.estimator_ = estimator
        self.slack_ = self._bounds(len(schema.names)).slack(self.confidence, self.risk_bound)
        # On fixed centres every model is flat far from the data, so they all agree, for no good reason.
        fixed = isinstance(estimator, Regressor) and estimator.fixed_centers
        self._gate = Gate.learn(matrix, schema, group_codes(row_keys(matrix)))[0] if fixed else None
        self._schema = schema
        if np.isinf(self.slack_):
            warnings.warn(
                f"Every row will be declined: risk_bound={self.risk_bound!r} is infinite for this fit to "
                f"{len(y):,} rows. Give more rows or fewer columns, and check that y varies.",
                DemurWarning,
                stacklevel=2,
            )
        return self

    @property
    def schema_(self) -> Schema:
        return self._schema

    def _decide(self, X: Foreign) -> Decisions:
        matrix, reason = self._screened(X)
        clear, bounds = reason == "", self._bounds(matrix.shape[1])
        center, (below, above) = np.zeros(len(matrix)), np.full((2, len(matrix)), np.inf)
        if clear.any():
            rows = matrix if clear.all() else matrix[clear]
            # A far value may overflow, to an infinite bound.
            with np.errstate(over="ignore", invalid="ignore"):
                center[clear] = bounds.predict_rows(rows)
                below[clear], above[clear] = bounds.reach(rows, self.slack_)
        lost = ~np.isfinite(center) | np.isnan(below + above)
        center[lost], below[lost], above[lost] = 0.0, np.inf, np.inf
        bound = np.maximum(below, above)
        accepted = bound < self.epsilon_
        reason[clear & ~accepted] = reasons(
            1, Reason("uncertain", f"the best model may be {self.epsilon_:.4g} or more away")
        )
        reason[clear & np.isinf(bound)] = reasons(1, _UNLIMITED)
        return Decisions(
            np.where(accepted, center, np.nan), accepted, reason, bound, center - below, center + above
        )

    def accept(self, X: Foreign) -> Array:
        """Whether each row is answered. Where the bound has no closed form, this is faster than `decide`."""
        require_fitted(self)
        if is_lazy(X):
            self._read(no_rows(X))
            return lazy_call(self, "accept", X, "accepted", bool)
        matrix, reason = self._screened(X)
        accepted = reason == ""
        if accepted.any():
            rows = matrix if accepted.all() else matrix[accepted]
            with np.errstate(over="ignore", invalid="ignore"):
                accepted[reason == ""] = self._bounds(matrix.shape[1]).within(
                    rows, self.epsilon_, self.slack_
                )
        return accepted

    def coverage_floor(self, X: Foreign) -> CoverageFloor:
        """Estimate the ε-disagreement coefficient, and Theorem 3.8's floor on the share of rows answered.

        Parameters
        ----------
        X : (m, d) array or frame
            Unlabelled rows like the training rows, many more of them than columns.

        Returns
        -------
        `.coefficient`, `.radius`, `.floor`, `.vacuous` and `.observed`. It prints as a sentence.
        """
        require_fitted(self)
        matrix, reason = self._screened(X)
        model, rows = self.estimator_, matrix[reason == ""]
        if not isinstance(model, LeastSquares):
            raise ValueError(
                "The disagreement coefficient is known only for LeastSquares. For a kernel's class it is "
                "as a rule infinite, and the floor vacuous. Measure the coverage by accept(X).mean()."
            )
        if len(rows) <= matrix.shape[1] + 1:
            raise ValueError(
                f"{len(rows)} usable rows cannot show how {matrix.shape[1]} columns vary. Give many more."
            )
        moments = LeastSquares(fit_intercept=model.fit_intercept).fit(rows, np.zeros(len(rows)))
        theta = coefficient(len(rows) * moments.leverage(rows), self.epsilon_)
        spread = radius(
            self.slack_, model.objective_, self._count, isinstance(self.risk_bound, AdditiveBound)
        )
        floor = 0.0 if np.isinf(spread) else max(1 - theta * spread, 0.0) * len(rows) / len(matrix)
        return CoverageFloor(theta, spread, floor, float(self.accept(X).mean()))

    def _predict(self, X: Foreign) -> Array:
        matrix = self._read(X).X
        return self._bounds(matrix.shape[1]).predict_rows(matrix)

    def _unfitted(self) -> Any:
        estimator = LeastSquares() if self.estimator is None else self.estimator
        if not all(hasattr(estimator, name) for name in ("fit", "predict", "constrained")):
            raise ValueError(
                f"PointwiseRegressor needs a convex learner with fit, predict and constrained(x, value), and "
                f"{type(estimator).__name__} is not one. SelectiveRegressor takes any regressor."
            )
        if isinstance(estimator, Regressor) and get_tags(estimator).input_tags.pairwise:
            raise ValueError(
                "A precomputed kernel lacks k(x, x), which the bound needs. Give a callable kernel."
            )
        if not isinstance(estimator, Regressor) and isinstance(self.risk_bound, str):
            _refuse_name()
        return clone(estimator, safe=False)

    def _bounds(self, features: int) -> "Regressor | _Reduced":
        if isinstance(self.estimator_, Regressor):
            return self.estimator_
        return _Reduced(self.estimator_, self._count, features, self.epsilon_)

    def _screened(self, X: Foreign) -> tuple[Array, Array]:
        """The rows as a matrix, and the reason for each that is declined whatever its bound."""
        rows = self._read(X).encoded
        matrix, problems = rows.matrix, rows.problems.copy()
        if self._gate is None:
            problems[rows.faults == Fault.FAR] = ""  # the bound itself judges distance
            return matrix, problems
        if (clear := problems == "").any():
            problems[clear] = self._gate.inspect(matrix[clear])[1]
        if (clear := np.flatnonzero(problems == "")).size:
            remote = _remote(self.estimator_.basis, matrix[clear])
            problems[clear[remote]] = reasons(1, _REMOTE)
        return matrix, problems


def _remote(basis: Basis, X: Array) -> Array:
    """Whether each row is far from all centres by the kernel's measure, often finer than the gate's."""
    nearest = [np.abs(basis(X[block])).max(axis=1) for block in blocks(len(X), len(basis))]
    return np.concatenate(nearest) < _FAINT * basis.kernel.diagonal(X)


@dataclass(frozen=True)
class _Reduced:
    """A user's convex learner, bounded through its constrained fits alone."""

    learner: Foreign
    count: int
    features: int
    epsilon: float

    def predict_rows(self, X: Array) -> Array:
        return np.asarray(self.learner.predict(X), dtype=float).reshape(len(X))

    def slack(self, confidence: float, risk_bound: RiskBound) -> float:
        objective = getattr(self.learner, "objective_", None)
        return slack(
            risk_bound,
            confidence,
            objective=positive("The learner's objective_", objective, zero=True),
            count=self.count,
            dimension=getattr(self.learner, "dimension_", self.features + 1),
            excess=_refuse_name,
        )

    def _rises(self, X: Array) -> list[Rise]:
        def rise(x: Array, center: float) -> Rise:
            return lambda t: self.learner.constrained(x, center + t).objective_ - self.learner.objective_

        return list(map(rise, X, self.predict_rows(X)))

    def reach(self, X: Array, slack: float) -> tuple[Array, Array]:
        below, above = np.array([reach(rise, slack, self.epsilon) for rise in self._rises(X)]).T
        return below, above

    def within(self, X: Array, epsilon: float, slack: float) -> Array:
        return np.array([within(rise, epsilon, slack) for rise in self._rises(X)])


def _refuse_name(*_: object) -> NoReturn:
    raise ValueError(
        "The named risk bounds are for demur's own regressors. With your own learner, give risk_bound a "
        "factor σ such as 1.1, a callable (n, δ, dimension) -> σ, or an AdditiveBound."
    )
