"""What every regressor offers, written once over a few private operations."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import dataclass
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
from demur.solvers.rows import Rows, Stream, as_sparse, dense, folds, others
from demur.tables.batch import check_weights
from demur.tables.columns.targets import Target, as_truth, is_several
from demur.tables.frames import as_numbers, as_rows, as_table, as_training_table, beside, in_fitted_order
from demur.tables.partitions import Cluster, Partitions, is_lazy, lazy_call, lazy_columns, no_rows

# What the rest of demur may ask of a regressor. Every matrix here is already validated.

LARGE = 50_000  # the rows from which `fit_large` is used
# For each row the "prediction", and by name whatever else says how far off it may be, such as the "leverage".
Signals = dict[str, Array]


@dataclass(frozen=True)
class Reach:
    """The pointwise bound, which any convex learner has.

    `slack(confidence, risk_bound)` is how far above the optimum the best model's objective may be.
    `reach(X, slack)` is how far below and above each prediction such models go.
    `within(X, epsilon, slack)` is whether both are under epsilon, which can be faster to tell.
    """

    predict: Callable[[Array], Array]
    slack: Callable[[float, RiskBound], float]
    reach: Callable[[Array, float], tuple[Array, Array]]
    within: Callable[[Array, float, float], Array]


@dataclass(frozen=True)
class Core(Reach):
    """The operations of one of demur's regressors.

    Attributes
    ----------
    validate : from what a user gives to a matrix
    signals : of a matrix. The leverage may be left out if it is dear and the second argument is false
    fit_held_out : fits rows in groups, and gives each row's signals as if its group had been unseen
    leverage, covariance : h(x), and bands of h(x, x′), as in `linalg.spectrum.Solution`
    basis : gives the fitted centres, or None for a linear model
    left_out : the signals of some training rows, each without its group, from the factorisation; or None
    fit_stream : fits a stream, and gives the signals of some of its rows, each as if unseen; or None
    fit_large : fits a stream, given a sample of it in groups. It sets some of that aside, and gives their
        places and signals. Or None
    with_rows : gives a regressor that has learned more rows, with no new factorisation; or None
    forget : drops what only `partial_fit` needs
    hurried : inside this, fits search for length scales by neighbourhoods, and for the penalty on a sample
    max_rows : the most rows that it takes, if there is a limit
    costly_leverage : whether its other signals are so good that a score should not wait for the leverage
    fixed_centers : whether its class is the span of the centres, so that h vanishes far from them
    """

    validate: Callable[[Foreign], Array]
    signals: Callable[[Array, bool], Signals]
    fit: Callable[[Rows], None]
    fit_held_out: Callable[[Rows, Array], Signals]
    leverage: Callable[[Array], Array]
    covariance: Callable[[Array], Callable[[slice], Array]]
    basis: Callable[[], Basis | None]
    left_out: Callable[[Rows, Array, Array], Signals] | None = None
    fit_stream: Callable[[Stream, Rows], Signals] | None = None
    fit_large: Callable[[Stream, Rows, Array], tuple[Array, Signals]] | None = None
    with_rows: Callable[[Rows], Any] | None = None
    forget: Callable[[], None] = lambda: None
    hurried: Callable[[], AbstractContextManager[None]] = nullcontext
    max_rows: int | None = None
    costly_leverage: bool = False
    fixed_centers: bool = False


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
