"""A second kernel model for the blend: learned directions, and a warped target where it is skewed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from demur._utils import Array
from demur.regressors.kernel_ridge import KernelRidge
from demur.solvers.blend import DirectionalKernel, project
from demur.solvers.kernels.expansion import Expansion, on_centers
from demur.solvers.kernels.kernel import Basis, Kernel, with_slopes
from demur.solvers.linalg.exact import ExactProblem, cholesky, left_out
from demur.solvers.linalg.tridiagonal import rotate
from demur.solvers.rows import Rows, folds, group_codes, in_single, others, two_valued
from demur.solvers.warp import Warp

# Learning the directions in which the target changes, from the gradients of a kernel fit.
#
# Length scales stretch the axes only. The mean outer product of a fit's gradients also turns them, which
# suits a target that depends on sums and differences of features. Each refit under it sharpens it.

FAMILY = "matern32"
_LENGTH = 2.0  # the length scale, in root mean square distances from the centre
_ROUNDS = 3
_SCREEN = 200  # rows that choose the penalty
_ALPHAS = np.logspace(-4, 0.5, 10)


def gradient_metric(rows: Rows) -> Array:
    """The mean of ∇f ∇fᵀ, (d, d) with trace 1, for rows whose columns are of like size."""
    d = rows.X.shape[1]
    X, metric = rows.X - rows.X.mean(axis=0), np.eye(d) / d
    y, root = rows.y - np.average(rows.y, weights=rows.w), np.sqrt(rows.w / rows.w.mean())
    if np.ptp(rows.y) == 0:
        return metric
    y = root * y / np.abs(y).max()
    few = np.random.default_rng(0).permutation(len(y))[:_SCREEN]
    for _ in range(_ROUNDS):
        turn = projection(metric, X)
        Z = X @ turn
        A, pull = with_slopes(FAMILY, Z, whole=True)
        if np.ptp(root):
            A *= np.outer(root, root)
        lower = cholesky(A, _penalty(A[np.ix_(few, few)], y[few]), 1)
        coef = root * lapack.dpotrs(lower, y, lower=1)[0]
        pulls = blas.dgemm(1.0, pull.T, np.c_[Z, np.ones(len(Z))] * coef[:, None])
        gradients = root[:, None] * (pulls[:, :-1] - pulls[:, -1:] * Z) @ turn.T
        if (size := np.square(gradients).sum()) < 1e-18:
            break
        metric = gradients.T @ gradients / size
    return metric


def projection(metric: Array, X: Array) -> Array:
    """A matrix P (d, d) such that a kernel of length scale 1 suits X·P, and PPᵀ ∝ metric^0.7.

    The power tempers directions that are large by chance, and the floor keeps every direction alive.
    """
    values, vectors = linalg.eigh(metric)
    turn = (vectors * (np.maximum(values, 0) + 1e-6) ** 0.35) @ vectors.T
    radius = np.sqrt((X @ turn).var(axis=0).sum())
    return turn / (_LENGTH * radius) if radius > 1e-12 else turn


def _penalty(K: Array, y: Array) -> float:
    """The α with the greatest evidence."""
    values, rotated, _ = rotate(K, y[:, None])
    total = np.maximum(values, 0) + _ALPHAS[:, None]
    fit = np.maximum((np.square(rotated.T) / total).sum(axis=1), 1e-300)
    return float(_ALPHAS[np.argmin(len(y) * np.log(fit) + np.log(total).sum(axis=1))])


# A second kernel model for the blend: learned directions, and a warped target where it is skewed.

_WIDEST = 1000  # a metric has d² entries; beyond this many columns the axes are left as they are


def shortened(X: Array) -> Array:
    """Wide centres in single precision, and very wide ones in half, to take less room in a file."""
    if X.shape[1] > _WIDEST and np.abs(X).max() < 6e4:
        return X.astype(np.float16).astype(float)
    return in_single(X) if X.shape[1] > 24 and X.size > 2**15 else X


def _whitening(rows: Rows) -> Array:
    """Where the search for directions starts: columns of like size, most of their correlation removed."""
    n, d = rows.X.shape
    graded = ~two_valued(rows.X)
    mean, deviation = rows.scaling()
    unit = np.where(graded, deviation, 1.0)
    if d > _WIDEST:
        return 1 / unit
    Z, whitening = ((rows.X - mean) / unit)[:, graded], np.eye(d)
    values, vectors = np.linalg.eigh(Z.T @ Z / n)
    whitening[np.ix_(graded, graded)] = (vectors / (values + 0.01 + graded.sum() / n) ** 0.4) @ vectors.T
    return whitening / unit[:, None]


@dataclass(frozen=True)
class Directions:
    """Directions learned from some rows, and what it takes to fit a kernel on them.

    Attributes
    ----------
    rows : their features are the `columns` that the kernel reads, and their target is warped
    unseen : for each fold of rows, the directions that were learned without it. Empty if few rows taught
        them. Without these a blend trusts this kernel too much, and errs a sixth more on a wide table
    """

    rows: Rows
    groups: Array
    columns: Array
    target: Warp
    matrix: Array
    unseen: list[tuple[Array, Array]]
    seed: int

    @classmethod
    def learn(cls, rows: Rows, groups: Array, seed: int, bits: Array | None = None) -> "Directions":
        """The `bits` of a fingerprint are left to the other kernel, if there are other columns."""
        columns = ~bits if bits is not None and (~bits).sum() >= 5 else np.ones(rows.X.shape[1], dtype=bool)
        target = Warp.over(rows.y[:, None])
        rows = Rows(rows.X if columns.all() else rows.X[:, columns], target(rows.y), rows.w)
        (n, d), start = rows.X.shape, _whitening(rows.sample(20_000, seed))
        if d > _WIDEST:
            return cls(rows, groups, columns, target, 0.5 / np.sqrt(d) * start, [], seed)
        scaled = replace(rows, X=project(rows.X, start))
        held = folds(groups, 4 if n <= 1000 else 3 if n < 1700 else 2, seed)
        size = int(np.clip(n // 8, 1000, 2500))
        metrics = [gradient_metric(scaled[others(n, test)].sample(size, seed)) for test in held]
        # Directions that come from a small share of many rows leak too little to need learning again.
        leaking = [] if n > max(4 * size, 20 * d * d) else zip(held, metrics, strict=True)
        unseen = [(test, start @ projection(metric, scaled.X)) for test, metric in leaking]
        matrix = start @ projection(np.mean(metrics, axis=0), scaled.X)
        return cls(rows, groups, columns, target, matrix, unseen, seed)

    def exactly(self, most: int) -> tuple[DirectionalKernel, Array]:
        """With a centre on every row, or on whole groups of at most `most` rows if nothing is `unseen`.

        Also predict each row with its group left out.
        """
        placed, predictions = self._placed(self.matrix), np.empty(len(self.rows))
        inside = self._groups_within(len(placed) if self.unseen else most)
        fit, alpha, predictions[inside] = self._solved(placed[inside], self.groups[inside])
        predictions[~inside] = fit.predict(placed.X[~inside])
        for test, matrix in self.unseen:
            other = self._placed(matrix)
            problem = ExactProblem(Basis(self._kernel, other.X), other, True)
            predictions[test] = left_out(problem, alpha, self.groups, test)
        return self._finished(fit, predictions)

    def on_centers(self, count: int) -> tuple[DirectionalKernel, Array]:
        """The same with at most `count` centres."""

        def fit(matrix: Array) -> tuple[Expansion, Array]:
            return on_centers(self._kernel, self._alpha, self._placed(matrix), self.groups, self.seed, count)

        expansion, predictions = fit(self.matrix)
        for test, matrix in self.unseen:
            predictions[test] = fit(matrix)[1][test]
        return self._finished(expansion, predictions)

    def _groups_within(self, most: int) -> Array:
        """Mark the rows of random groups: as many as have at most `most` rows together."""
        turn = np.random.default_rng(self.seed).permutation(len(sizes := np.bincount(self.groups)))
        return np.isin(self.groups, turn[np.cumsum(sizes[turn]) <= most])

    def _solved(self, placed: Rows, groups: Array) -> tuple[Expansion, float, Array | float]:
        """The exact fit, its penalty and, unless `unseen` will give them, its held-out predictions."""
        model = self._ridge(self._alpha if len(placed) > 600 else "auto")
        predictions: Array | float = np.nan
        if self.unseen:
            model.fit_rows(placed)
        else:
            predictions = model.fit_held_out(placed, group_codes(groups))["prediction"]
        basis = model.basis
        assert basis is not None
        return Expansion(basis, model.dual_coef_, model.intercept_), model.alpha_, predictions

    @cached_property
    def _alpha(self) -> float:
        """The penalty is a ratio of noise to signal, which some of the rows tell as well as all."""
        pilot, size = self._ridge("auto").set_params(criterion="evidence"), len(self.rows) // 4
        pilot.fit_rows(self._placed(self.matrix).sample(int(np.clip(size, 600, 1200)), self.seed))
        return pilot.alpha_

    @property
    def _kernel(self) -> Kernel:
        return Kernel(FAMILY, np.zeros(self.rows.X.shape[1]), np.ones(self.rows.X.shape[1]))

    def _ridge(self, alpha: float | str) -> KernelRidge:
        return KernelRidge(alpha, kernel=FAMILY, length_scale=1.0, standardize=False, random_state=self.seed)

    def _placed(self, matrix: Array) -> Rows:
        return replace(self.rows, X=shortened(project(self.rows.X, matrix)))

    def _finished(self, fit: Expansion, predictions: Array) -> tuple[DirectionalKernel, Array]:
        # sinh would turn a small overshoot into a wild one.
        margin, matrix = 0.5 if self.target.bent[0] else 1e6, self.matrix
        limits = (float(self.rows.y.min() - margin), float(self.rows.y.max() + margin))
        if not self.columns.all():
            matrix = np.zeros((len(self.columns), self.columns.sum()))
            matrix[self.columns] = self.matrix if self.matrix.ndim == 2 else np.diag(self.matrix)
        fitted = DirectionalKernel(matrix, fit.basis, fit.coef, fit.intercept, self.target, limits)
        return fitted, self.target.inverse(np.clip(predictions, *limits))
