"""What every regressor offers, written once over a few private operations."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.metrics import r2_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from demur._utils import Array, Foreign
from demur._utils.options import Seed, seed_from
from demur._utils.portable import Portable
from demur._utils.resources import blocks
from demur.solvers.bounds import RiskBound
from demur.solvers.criteria import Path
from demur.solvers.kernels.kernel import Basis
from demur.solvers.rows import Rows, Signals, as_sparse, dense, folds, others
from demur.tables.batch import check_weights
from demur.tables.columns.targets import Target, as_truth, is_several
from demur.tables.frames import as_numbers, as_rows, as_table, as_training_table, beside, in_fitted_order
from demur.tables.partitions import Cluster, Partitions, is_lazy, lazy_call, lazy_columns, no_rows

LARGE = 50_000  # the rows from which `fit_large` is used


# Matching true values to a model's predictions by name, in `score` as everywhere.


class ScoredByName(RegressorMixin):
    def score(self, X: Foreign, y: Foreign, sample_weight: Foreign = None) -> float:
        """The R² of `predict`, averaged over the targets. Rows and targets are matched as in `fit`.

        A true value that was not measured, or is only a limit, is left out.

        Examples
        --------
        >>> import demur
        >>> X = [[0], [1], [2], [3]]
        >>> round(demur.LeastSquares().fit(X, [1, 3, 5, 7]).score(X, [1, 3, None, 7]), 3)
        1.0
        """
        if is_lazy(X) or is_lazy(y):
            return float(super().score(X, y, sample_weight))
        X, y, weight = as_table(X), beside(X, "y", y), beside(X, "sample_weight", sample_weight)
        predictions, targets = self.predict(X), self._target_readers
        truth = as_truth(y, gaps=True, targets=targets if is_several(y) == (len(targets) > 1) else ())
        values = truth.measured.reshape(len(truth), -1)
        predictions = predictions.reshape(len(predictions), -1)
        if predictions.shape != values.shape:
            raise ValueError(
                f"y has shape {values.shape}, not {predictions.shape}. Give a true value for each prediction."
            )
        weight = check_weights(weight, len(values))
        scores = [
            r2_score(true[known], predicted[known], sample_weight=weight[known])
            for true, predicted, known in zip(values.T, predictions.T, ~np.isnan(values.T), strict=True)
            if known.any()
        ]
        if not scores:
            raise ValueError("No value of y was measured, so there is nothing to score. Give some that were.")
        return float(np.mean(scores))

    @property
    def _target_readers(self) -> Sequence[Target]:
        """How the true values are read, if the model knows."""
        return ()


# The checks of a regressor's input, for Dask collections: names at once, values on the workers.


def check_columns(model: BaseEstimator, X: Foreign, reset: bool = False) -> None:
    """Record the number and names of X's columns, or compare them with the record. No row is read."""
    if not reset:
        check_is_fitted(model)
    validate_data(
        model, no_rows(X) if reset else in_fitted_order(model, no_rows(X)), reset=reset, skip_check_array=True
    )


def lazy_rows(model: BaseEstimator, X: Foreign, y: Foreign, sample_weight: Foreign, reset: bool) -> Cluster:
    if get_tags(model).input_tags.pairwise:
        raise ValueError("kernel='precomputed' needs its matrix in memory. Pass X.compute().")
    check_columns(model, X, reset)
    if not reset and hasattr(X, "columns"):
        X = X[list(in_fitted_order(model, no_rows(X)).columns)]
    table = Partitions.of(X, y, sample_weight)
    rows = Cluster.converted(table, _rows, recount=sample_weight is not None)
    if not len(rows):
        raise ValueError("sample_weight must not be all zero.")
    return rows


def _rows(piece: tuple[Any, Any, Any], start: int) -> Rows:
    X, y = check_X_y(*map(as_numbers, piece[:2]), dtype=np.float64, order="C", y_numeric=True)
    w = 1.0 if piece[2] is None else as_numbers(piece[2])
    w = check_array(np.full(len(y), w) if np.isscalar(w) else w, dtype=np.float64, ensure_2d=False)
    if w.shape != y.shape or w.min() < 0:
        raise ValueError("sample_weight must have one value for each row, and none may be negative.")
    rows = Rows(X, np.asarray(y, dtype=float), w)
    return rows if w.all() else rows[w > 0]


# What every regressor offers, written once over a few private operations.


class TableEstimator(Portable, ScoredByName, BaseEstimator):
    """scikit-learn's front for a model that takes any table: with text, with gaps or sparse."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags


class Regressor(Portable, ScoredByName, BaseEstimator):
    """The base of demur's regressors.

    The methods that have no docstring here are for the rest of demur. They take rows that are `validated`.
    `leverage` is h(x), and `covariance` gives bands of h(x, x′), as in `linalg.spectrum.Solution`.
    `signals` may leave the leverage out if it is dear, and is not asked for. `fit_held_out` fits, and gives
    each row's signals as if its group had been unseen, in tuning too.

    The pointwise bound has three: `slack` is how far above the optimum the best model's objective may be,
    `reach` how far below and above each prediction such models go, and `within` whether both are under ε.
    """

    random_state: Seed
    alpha_: float
    objective_: float
    path_: Path | None
    max_rows: ClassVar[int | None] = None

    @property
    def fixed_centers(self) -> bool:
        """Whether its class is the span of the centres, so that h vanishes far from them."""
        return False

    def fit(self, X: Foreign, y: Foreign, sample_weight: Foreign = None) -> Self:
        """Tune the model and fit it.

        Parameters
        ----------
        X : (n, d) numbers
        y : (n,) numbers
        sample_weight : (n,) numbers, optional
            Each row's loss is multiplied by its weight. Weight 0 is the same as leaving the row out.
        """
        self.fit_rows(self._rows(X, y, sample_weight))
        return self

    def predict(self, X: Foreign) -> Array:
        """Predict each row of X (m, d), giving (m,) finite values."""
        if is_lazy(X):
            check_columns(self, X)
            return lazy_call(self, "predict", X, "prediction")
        return self._by_blocks(self.predict_rows, self._matrix(X))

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
                self, partial(_bound, self.slack(confidence, risk_bound)), X, {"bound": float}
            )["bound"]
        X, slack = self._matrix(X), self.slack(confidence, risk_bound)
        return self._by_blocks(lambda rows: np.maximum(*self.reach(rows, slack)), X)

    def constrained(self, x: Foreign, value: float) -> Self:
        """The best fit that passes through `value` at the row `x` (d,), as a fitted regressor.

        Its `objective_` is the training objective that it reaches. This model is not changed.
        """
        x = x.to_frame().T if hasattr(x, "iloc") and x.ndim == 1 else x
        row = self._matrix(x if np.ndim(x) == 2 else np.reshape(x, (1, -1)))
        if len(row) != 1 or not np.isfinite(value):
            raise ValueError("constrained takes one row x and one finite value.")
        return self._constrained(self._suited(row), float(value))

    def validated(self, X: Foreign) -> Array:
        return self._suited(self._matrix(X))

    @property
    def basis(self) -> Basis | None:
        """The fitted centres, or None for a linear model."""
        return vars(self).get("_basis")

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

    def fit_rows(self, rows: Rows) -> None:
        raise NotImplementedError

    def predict_rows(self, X: Array) -> Array:
        raise NotImplementedError

    def leverage(self, X: Array) -> Array:
        raise NotImplementedError

    def covariance(self, X: Array) -> Callable[[slice], Array]:
        raise NotImplementedError

    def slack(self, confidence: float, risk_bound: RiskBound) -> float:
        raise NotImplementedError

    @property
    def _unseen_loss(self) -> float:
        """The squared error that `risk_bound="auto"` allows for on a kind of row that the sample lacks."""
        return 0.0

    def _constrained(self, row: Array, value: float) -> Self:
        raise NotImplementedError

    def reach(self, X: Array, slack: float) -> tuple[Array, Array]:
        leverage = self.leverage(X)
        known = np.isfinite(leverage) & np.isfinite(slack)
        reach = np.sqrt(np.multiply(leverage, slack, out=np.full(len(X), np.inf), where=known))
        return reach, reach

    def within(self, X: Array, epsilon: float, slack: float) -> Array:
        return np.maximum(*self.reach(X, slack)) < epsilon

    def signals(self, X: Array, leverage: bool = True) -> Signals:
        return {"prediction": self.predict_rows(X), "leverage": self.leverage(X)}

    def fit_held_out(self, rows: Rows, groups: Array) -> Signals:
        self.fit_rows(rows)
        return self._refitted_signals(rows, groups)

    def _refitted_signals(self, rows: Rows, groups: Array) -> Signals:
        parts, held = [], folds(groups, 5, seed_from(self.random_state))
        for test in held:
            (refit := clone(self)).fit_rows(rows[others(len(rows), test)])
            parts.append(refit.signals(rows.X[test]))
        order = np.argsort(np.concatenate(held))
        return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}

    def _with(self, **fitted: Any) -> Self:
        """A shallow copy with some fitted attributes changed."""
        changed = copy(self)
        changed.__dict__.update(fitted)
        return changed


def _bound(slack: float, model: Regressor, X: Foreign) -> list[Array]:
    return [np.maximum(*model.reach(model.validated(X), slack))]
