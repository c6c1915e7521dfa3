"""The default model: two kernel models and two kinds of trees, weighted by their held-out errors."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import optimize

from demur._base import Array, DemurWarning
from demur._base.checks import seed_from
from demur.data.folds import folds, others
from demur.data.rows import Rows
from demur.regressors.base import Regressor
from demur.regressors.core import Core, Signals
from demur.regressors.directional import fit_directional, project
from demur.regressors.kernel_ridge import KernelRidge
from demur.regressors.warp import Warp
from demur.trees.boosting import boost
from demur.trees.contrasts import contrasts
from demur.trees.forest import MAX_NODES, grow_forest

_FEWEST = 10  # groups needed to compare the parts; with fewer the kernel part stands alone
_KERNEL_ONLY = (1.0, 0.0, 0.0, 0.0)


class BlendedRegressor(Regressor):
    """A weighted mean of kernel ridge, a kernel on learned directions, a forest and boosted trees.

    The kernels see features whose long tails have been pulled in. The trees see the features, and
    contrasts between those that are correlated. The weights are non-negative, sum to 1, and minimise
    the error on rows that each part had not seen, counting quiet rows for more than noisy ones.

    `bound` is the kernel part's plus the blend's distance from that part, so it is about the best model
    of the kernel's class. `constrained` is the kernel part's.

    Parameters
    ----------
    n_trees : int
        The size of the forest.
    n_rounds : int
        The most rounds of boosting. Held-out rows decide how many are used.
    n_centers : "auto" or int
        As in `KernelRidge`, for the kernel part.
    random_state : int
        Seeds the trees, the folds and every sample of rows.

    Attributes
    ----------
    weights_ : (4,) array
        Of the kernel part, the kernel on learned directions, the forest and the boosted trees.
    alpha_, path_, objective_ : the kernel part's
    """

    def __init__(
        self, *, n_trees: int = 200, n_rounds: int = 400, n_centers: Any = "auto", random_state: Any = 0
    ) -> None:
        self.n_trees = n_trees
        self.n_rounds = n_rounds
        self.n_centers = n_centers
        self.random_state = random_state

    @property
    def core(self) -> Core:
        return replace(super().core, basis=lambda: self._kernel_part.core.basis())

    def _fit(self, rows: Rows) -> None:
        # Copies of a row become one row, so that a weight of 2 and a repeat give the same model.
        table, copy = np.unique(np.column_stack([rows.X, rows.y]), axis=0, return_inverse=True)
        X, y = np.ascontiguousarray(table[:, :-1]), table[:, -1].copy()
        groups = np.r_[0, np.cumsum((X[1:] != X[:-1]).any(axis=1))]
        self._fit_parts(Rows(X, y, np.bincount(copy.ravel(), rows.w)), groups, signals=False)

    def _fit_held_out(self, rows: Rows, groups: Array) -> Signals:
        return self._fit_parts(rows, groups, signals=True)

    def _fit_parts(self, rows: Rows, groups: Array, signals: bool) -> Signals:
        with warnings.catch_warnings():
            # A part whose penalty runs off its grid is judged by its held-out error like any other.
            warnings.filterwarnings("ignore", "The best penalty", DemurWarning)
            return self._fit_and_weigh(rows, groups, signals)

    def _fit_and_weigh(self, rows: Rows, groups: Array, signals: bool) -> Signals:
        for name in ("n_trees", "n_rounds"):
            if not isinstance(count := getattr(self, name), int | np.integer) or count < 8:
                raise ValueError(f"{name} must be a whole number from 8, not {count!r}.")
        seed, (n, d) = seed_from(self.random_state), rows.X.shape
        self.n_features_in_ = d
        self._warp = Warp.over(rows.X)
        warped = Rows(self._warp(rows.X), rows.y, rows.w)
        kernel = KernelRidge("auto" if n > 1 else 1.0, n_centers=self.n_centers, random_state=seed)
        self.weights_, self._parts = np.array(_KERNEL_ONLY), None
        if (few := groups.max() + 1 < _FEWEST) and not signals:
            kernel.core.fit(warped)
            own: Signals = {}
        else:
            own = kernel.core.fit_held_out(warped, groups)
        self._kernel_part, self.objective_ = kernel, kernel.objective_
        self.alpha_, self.path_ = kernel.alpha_, kernel.path_
        if few:
            return own

        directional, by_directional = fit_directional(warped, groups, seed)
        self._contrasts = contrasts(warped.sample(20_000, seed).X)
        table = Rows(self._table(rows.X, warped.X), rows.y, rows.w)
        width, large = table.X.shape[1], n > 5000
        # Past the limit on nodes, fewer trees cost less accuracy than shallower ones.
        trees = min(self.n_trees, max(80, int(MAX_NODES / (1.8 * n))))
        share, bag = float(np.clip(24 / width, 0.3, 0.8)), 0.88 if large else 0.8
        forest, by_forest, spread = grow_forest(
            table, groups, trees=trees, feature_share=share, bag=bag, seed=seed
        )
        boosted, by_boosted = boost(
            table,
            groups,
            folds=6 if large else 8,
            rounds=self.n_rounds,
            rate=0.08 if large else 0.06,
            depth=9 if large else 6,
            feature_share=min(0.5, 1.5 / np.sqrt(width)),
            seed=seed,
        )
        self._parts = (directional, forest, boosted)
        parts = np.column_stack([own["prediction"], by_directional, by_forest, by_boosted])
        errors = parts - rows.y[:, None]
        doubts = np.column_stack([*_named(parts.mean(axis=1), parts, own["leverage"], spread).values()])
        emphasis = _emphasis(Rows(doubts, np.abs(errors.mean(axis=1)), rows.w), groups, seed)[:, None]
        # Out of bag the forest is a mean of few trees. New rows will not suffer that scatter.
        scatter = np.outer(spread * np.sqrt(bag / (1 - bag) / trees), [0, 0, 1, 0])
        errors, scatter = errors * emphasis, scatter * emphasis
        self.weights_ = _weights(errors, scatter)
        blended = np.empty(n)
        for test in folds(groups, 10, seed):
            train = others(n, test)
            blended[test] = parts[test] @ _weights(errors[train], scatter[train])
        return _named(blended, parts, own["leverage"], spread)

    def _predict(self, X: Array) -> Array:
        Z = self._warp(X)
        if self._parts is None:
            return self._kernel_part.core.predict(Z)
        return self._blend(self._each(X, Z)[0])

    def _each(self, X: Array, Z: Array) -> tuple[Array, Array]:
        """The parts' predictions (n, 4), and the forest's spread."""
        assert self._parts is not None
        directional, forest, boosted = self._parts
        table = self._table(X, Z)
        mean, spread = forest.predict(table)
        parts = [self._kernel_part.core.predict(Z), directional.predict(Z), mean, boosted.predict(table)[0]]
        return np.column_stack(parts), spread

    def _table(self, X: Array, Z: Array) -> Array:
        return np.column_stack([X, project(Z, self._contrasts)])

    def _blend(self, parts: Array) -> Array:
        return (parts * self.weights_).sum(axis=1)

    def _signals(self, X: Array) -> Signals:
        Z = self._warp(X)
        if self._parts is None:
            return self._kernel_part.core.signals(Z)
        parts, spread = self._each(X, Z)
        return _named(self._blend(parts), parts, self._kernel_part.core.leverage(Z), spread)

    def _leverage(self, X: Array) -> Array:
        return self._kernel_part.core.leverage(self._warp(X))

    def _covariance(self, X: Array) -> Callable[[slice], Array]:
        return self._kernel_part.core.covariance(self._warp(X))

    def _slack(self, confidence: float, risk_bound: Any) -> float:
        return self._kernel_part.core.slack(confidence, risk_bound)

    def _reach(self, X: Array, slack: float) -> tuple[Array, Array]:
        Z = self._warp(X)
        below, above = self._kernel_part.core.reach(Z, slack)
        apart = np.abs(self._predict(X) - self._kernel_part.core.predict(Z))
        return below + apart, above + apart

    def _constrained(self, x: Array, value: float) -> Self:
        kernel = self._kernel_part.constrained(self._warp(x), value)
        weights = np.array(_KERNEL_ONLY)
        return self._with(_kernel_part=kernel, objective_=kernel.objective_, weights_=weights, _parts=None)


def _named(prediction: Array, parts: Array, leverage: Array, spread: Array) -> Signals:
    """The prediction, the kernel's leverage, the forest's spread, and how the parts disagree."""
    return {
        "prediction": prediction,
        "leverage": leverage,
        "spread": spread,
        "disagreement": parts.std(axis=1),
        "kernels_over_trees": parts[:, :2].mean(axis=1) - parts[:, 2:].mean(axis=1),
    }


def _emphasis(misses: Rows, groups: Array, seed: int) -> Array:
    """√weight over the size of error expected near each row: the rows that get answered are quiet."""
    expected = grow_forest(misses, groups, trees=60, min_leaf=10, feature_share=0.6, bag=0.5, seed=seed)[1]
    return np.sqrt(misses.w) / (expected + (0.3 * expected.mean() or 1.0))


def _weights(errors: Array, scatter: Array) -> Array:
    """The w ≥ 0 with Σw = 1 that minimises ‖errors·w‖², less what `scatter` (n, parts) adds to it.

    The weights are shrunk towards equal by about one row's worth.
    """
    rows, parts = errors.shape
    scale = np.linalg.norm(errors, axis=0).min()
    if scale == 0:
        return np.eye(parts)[np.argmin(np.abs(errors).max(axis=0))]
    errors, scatter = errors / scale, scatter / scale
    values, vectors = np.linalg.eigh(errors.T @ errors - np.diag(np.square(scatter).sum(axis=0)))
    root = (vectors * np.sqrt(np.maximum(values, 0) + 1 / rows)).T
    # The last row only sets the length of the solution, whose direction is that of the constrained one.
    weights = optimize.nnls(np.vstack([root, np.ones(parts)]), np.r_[np.zeros(parts), 1.0])[0]
    return weights / weights.sum()
