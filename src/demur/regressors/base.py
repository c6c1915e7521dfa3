"""What every regressor offers, written once over a few private operations."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from demur._utils import Array, Foreign
from demur._utils.checks import Seed, seed_from
from demur._utils.portable import Portable
from demur._utils.resources import blocks
from demur.regressors.core import Core, Signals
from demur.regressors.lazy import check_columns
from demur.regressors.scoring import ScoredByName
from demur.solvers.bounds.rules import RiskBound
from demur.solvers.criteria.path import Path
from demur.solvers.folds import folds, others
from demur.solvers.rows import Rows
from demur.solvers.sparse import as_sparse, dense
from demur.tables.batch import check_weights
from demur.tables.cluster import is_lazy, lazy_call, lazy_columns
from demur.tables.given import as_numbers, beside, in_fitted_order
from demur.tables.records import as_rows, as_training_table


class Regressor(Portable, ScoredByName, BaseEstimator):
    """The base of demur's regressors. Private methods take rows that are already validated."""

    random_state: Seed
    alpha_: float
    objective_: float
    path_: Path | None
    _max_rows: ClassVar[int | None] = None
    _fixed_centers: ClassVar[bool] = False

    def fit(self, X: Foreign, y: Foreign, sample_weight: Foreign = None) -> Self:
        """Tune the model and fit it.

        Parameters
        ----------
        X : (n, d) numbers
        y : (n,) numbers
        sample_weight : (n,) numbers, optional
            Each row's loss is multiplied by its weight. Weight 0 is the same as leaving the row out.
        """
        self._fit(self._rows(X, y, sample_weight))
        return self

    def predict(self, X: Foreign) -> Array:
        """Predict each row of X (m, d), giving (m,) finite values."""
        if is_lazy(X):
            check_columns(self, X)
            return lazy_call(self, "predict", X, "prediction")
        return self._by_blocks(self._predict, self._matrix(X))

    def bound(self, X: Foreign, confidence: float = 0.95, risk_bound: RiskBound = "auto") -> Array:
        """How far each prediction can be from that of the best model of the class.

        This says nothing about noise. The class is that of the fitted kernel, under the same penalty per row.

        Parameters
        ----------
        X : (m, d) numbers
        confidence : float
            The chance, over training samples, that the bound holds for all rows at once.
        risk_bound : "auto", "bootstrap", "gaussian", "vc", float, AdditiveBound or callable
            The rule. A number is the paper's factor σ. A callable gives σ from (n, δ, dimension), and is
            called with δ = (1 − confidence)/4.

        Returns
        -------
        (m,) distances in the units of y; inf where the data say nothing.
        """
        if is_lazy(X):
            check_columns(self, X)
            return lazy_columns(
                self, partial(_bound, self._slack(confidence, risk_bound)), X, {"bound": float}
            )["bound"]
        X, slack = self._matrix(X), self._slack(confidence, risk_bound)
        return self._by_blocks(lambda rows: np.maximum(*self._reach(rows, slack)), X)

    def constrained(self, x: Foreign, value: float) -> Self:
        """The best fit that passes through `value` at the row `x` (d,), as a fitted regressor.

        Its `objective_` is the training objective that it reaches. This model is not changed.
        """
        x = x.to_frame().T if hasattr(x, "iloc") and x.ndim == 1 else x
        row = self._matrix(x if np.ndim(x) == 2 else np.reshape(x, (1, -1)))
        if len(row) != 1 or not np.isfinite(value):
            raise ValueError("constrained takes one row x and one finite value.")
        return self._constrained(self._suited(row), float(value))

    @property
    def core(self) -> Core:
        """How the other parts of demur call this regressor. It is not part of the public interface."""
        return Core(
            self._predict,
            self._slack,
            self._reach,
            self._within,
            validate=lambda X: self._suited(self._matrix(X)),
            signals=self._signals,
            fit=self._fit,
            fit_held_out=self._fit_held_out,
            leverage=self._leverage,
            covariance=self._covariance,
            basis=lambda: vars(self).get("_basis"),
            max_rows=self._max_rows,
            fixed_centers=self._fixed_centers,
        )

    def _rows(self, X: Foreign, y: Foreign, sample_weight: Foreign, reset: bool = True) -> Rows:
        y, sample_weight = as_numbers(beside(X, "y", y)), beside(X, "sample_weight", sample_weight)
        X = as_numbers(X if reset else in_fitted_order(self, X))
        if y is not None:  # validate_data would take the text "inf", and not say that a None is in y
            y = check_array(y, dtype=np.float64, ensure_2d=False, ensure_min_samples=0, input_name="y")
        X, y = validate_data(
            self, X, y, accept_sparse=self._sparse, dtype=np.float64, order="C", y_numeric=True, reset=reset
        )
        X = as_sparse(X) if sparse.issparse(X) else X
        rows = Rows(X, y, check_weights(sample_weight, len(X)))
        return rows if rows.w.all() else rows[rows.w > 0]

    def _matrix(self, X: Foreign) -> Array:
        check_is_fitted(self)
        X = as_numbers(in_fitted_order(self, as_rows(X) if sparse.issparse(X) else as_training_table(X)))
        X = validate_data(self, X, accept_sparse=self._sparse, dtype=np.float64, order="C", reset=False)
        return as_sparse(X) if sparse.issparse(X) else X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = bool(self._sparse)
        return tags

    @property
    def _sparse(self) -> str | bool:
        """The sparse format that it takes, if any."""
        return False

    def _suited(self, X: Foreign) -> Array:
        """Validated rows, in the form in which this model was fitted."""
        return dense(X)

    def _by_blocks(self, work: Callable[[Array], Array], X: Foreign) -> Array:
        """So that a sparse matrix is never dense all at once."""
        if not sparse.issparse(X):
            return work(self._suited(X))
        width = first.shape[1] if isinstance(first := self._suited(X[:1]), np.ndarray) else 1
        return np.concatenate([work(self._suited(X[some])) for some in blocks(len(X), width)])

    def _fit(self, rows: Rows) -> None:
        raise NotImplementedError

    def _predict(self, X: Array) -> Array:
        raise NotImplementedError

    def _leverage(self, X: Array) -> Array:
        raise NotImplementedError

    def _covariance(self, X: Array) -> Callable[[slice], Array]:
        raise NotImplementedError

    def _slack(self, confidence: float, risk_bound: RiskBound) -> float:
        raise NotImplementedError

    @property
    def _unseen_loss(self) -> float:
        """The squared error that `risk_bound="auto"` allows for on a kind of row that the sample lacks."""
        return 0.0

    def _constrained(self, row: Array, value: float) -> Self:
        raise NotImplementedError

    def _reach(self, X: Array, slack: float) -> tuple[Array, Array]:
        """How far below and above each prediction the models within `slack` of the optimum go."""
        leverage = self._leverage(X)
        known = np.isfinite(leverage) & np.isfinite(slack)
        reach = np.sqrt(np.multiply(leverage, slack, out=np.full(len(X), np.inf), where=known))
        return reach, reach

    def _within(self, X: Array, epsilon: float, slack: float) -> Array:
        return np.maximum(*self._reach(X, slack)) < epsilon

    def _signals(self, X: Array, leverage: bool = True) -> Signals:
        return {"prediction": self._predict(X), "leverage": self._leverage(X)}

    def _fit_held_out(self, rows: Rows, groups: Array) -> Signals:
        """Fit, and return each row's signals as if its group had been unseen, in tuning too."""
        self._fit(rows)
        return self._refitted_signals(rows, groups)

    def _refitted_signals(self, rows: Rows, groups: Array) -> Signals:
        parts, held = [], folds(groups, 5, seed_from(self.random_state))
        for test in held:
            core = clone(self).core
            core.fit(rows[others(len(rows), test)])
            parts.append(core.signals(rows.X[test], True))
        order = np.argsort(np.concatenate(held))
        return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}

    def _with(self, **fitted: Any) -> Self:
        """A shallow copy with some fitted attributes changed."""
        changed = copy(self)
        changed.__dict__.update(fitted)
        return changed


def _bound(slack: float, model: Regressor, X: Foreign) -> list[Array]:
    return [np.maximum(*model.core.reach(model.core.validate(X), slack))]
