"""The default model once it is fitted: its parts, their weights, and what they say of a row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from demur._utils import Array
from demur._utils.resources import blocks, threaded
from demur.solvers.kernels.expansion import Expansion
from demur.solvers.kernels.kernel import Basis
from demur.solvers.kernels.kriging import KernelDoubt, Local
from demur.solvers.rows import Signals
from demur.solvers.spectra import normal_variate
from demur.solvers.warp import Warp

_SMALL = 4096  # entries of a matrix of directions


@dataclass(frozen=True)
class DirectionalKernel:
    """target⁻¹(Σ cⱼ k(x·directions, zⱼ) + b), held within `limits` on the warped scale."""

    directions: Array
    basis: Basis
    coef: Array
    intercept: float
    target: Warp
    limits: tuple[float, float]

    def predict(self, X: Array) -> Array:
        return self.finished(self.basis.combine(self.placed(X), self.coef))

    def placed(self, X: Array) -> Array:
        return project(X, self.directions)

    def finished(self, sums: Array) -> Array:
        return self.target.inverse(
            np.minimum(np.maximum(sums + self.intercept, self.limits[0]), self.limits[1])
        )


def project(X: Array, directions: Array) -> Array:
    """X·directions, where a vector stands for a diagonal matrix."""
    if directions.ndim == 1:
        return X * directions
    if not isinstance(X, np.ndarray):  # a value in an ONNX graph
        return X @ directions
    # These sum each row alike whatever the batch, which BLAS does not. The second skips a wide table's zeros.
    if directions.size <= _SMALL:
        return np.einsum("ij,kj->ik", np.ascontiguousarray(X), np.ascontiguousarray(directions.T))
    parts = blocks(len(X), directions.size, 2**27) or [slice(0)]
    return np.vstack(threaded(lambda some: scipy.sparse.csr_array(X[some]) @ directions, parts))


def best_weights(errors: Array, scatter: Array) -> Array:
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
    weights = scipy.optimize.nnls(np.vstack([root, np.ones(parts)]), np.r_[np.zeros(parts), 1.0])[0]
    return weights / weights.sum()


def fingerprint_columns(X: Array) -> Array:
    """Mark a fingerprint's bits or counts. They must be many, as the levels of categories are bits too."""
    some = X[:2000]
    counts = ((some >= 0) & (some % 1 == 0)).all(axis=0) & (
        (some.max(axis=0) <= 1) | ((some == 0).mean(axis=0) > 0.2)
    )
    many = counts.sum() >= 500 or (counts.sum() >= 128 and counts.mean() >= 0.95)
    # Each category sets exactly one bit, so every row has the same number.
    return counts & bool(many and (some[:, counts] > 0).sum(axis=1).std() > 2)


@dataclass(frozen=True)
class Line:
    """Linear functions of a row and of the normal variates of its `spectra`, less their `center`.

    The first column of `coef` predicts, within `limits`. The others are the leading axes of the spectra. The
    blend's other parts see all those, and the `plain` columns. With no spectrum they see only the `plain`
    columns, which in a very wide table may be a few. `views` name the pretreatments.
    """

    spectra: tuple[Array, ...]
    center: Array
    coef: Array
    intercept: float
    limits: tuple[float, float]
    plain: Array
    views: tuple[str, ...] = ()

    def __call__(self, X: Array, held_out: Array | None = None) -> tuple[Array, Array]:
        """Its prediction, and the rows as the other parts see them. Training rows give theirs `held_out`."""
        scores = project(with_variates(X, self.spectra) - self.center, self.coef)
        prediction = (scores[:, 0] + self.intercept).clip(*self.limits) if held_out is None else held_out
        if not self.spectra:
            return prediction, X if len(self.plain) == len(self.center) else X[:, self.plain]
        others = [scores[:, np.arange(1, self.coef.shape[1])], *[X[:, self.plain]] * bool(len(self.plain))]
        return prediction, np.column_stack([prediction, *others])


def with_variates(X: Array, spectra: tuple[Array, ...]) -> Array:
    return np.column_stack([X, *(normal_variate(X, channels) for channels in spectra)]) if spectra else X


class Blend:
    """What deciding needs of a `BlendedRegressor`. Its kernel part is asked only for the leverage."""

    weights_: Array
    _warp: Warp
    _contrasts: Array
    _kernel_part: Any
    _parts: Any
    _line: Line | None = None
    _expansion: Expansion | None = None
    _local: Local | None = None
    _doubts: tuple[KernelDoubt, ...] = ()

    def predict_rows(self, X: Array) -> Array:
        if self._parts is None:
            return self._kernel_part.predict_rows(self._placed(X))
        return self._blend(self._each(X)[0])

    @property
    def views_(self) -> tuple[str, ...]:
        return self._line.views if self._line else ()

    @property
    def _first(self) -> Expansion:
        """The first kernel as it predicts."""
        kernel = self._kernel_part
        return self._expansion or Expansion(vars(kernel)["_basis"], kernel.dual_coef_, kernel.intercept_)

    def _first_kernel(self, Z: Array, groups: Array | None = None) -> tuple[Array, Signals]:
        """Its prediction and its signs of doubt. `groups` are given for the training rows."""
        kernel = self._first
        if self._local:
            residual, doubts = self._local(Z)
            return kernel.predict(Z) + residual, doubts
        if not self._doubts:
            return kernel.predict(Z), {}
        sums, variance = self._doubts[0](kernel.basis, kernel.coef, Z, groups)
        return sums + kernel.intercept, {"variance": variance}

    def _second_kernel(self, Z: Array, groups: Array | None = None) -> tuple[Array, Signals]:
        kernel = self._parts[0]
        if not self._doubts:
            return kernel.predict(Z), {}
        sums, crowding = self._doubts[1](kernel.basis, kernel.coef, kernel.placed(Z), groups)
        return kernel.finished(sums), {"crowding": crowding}

    def _trees(self, table: Array) -> tuple[Array, Array, Array]:
        """The forest's mean and spread, and the boosted trees' prediction."""
        _, forest, boosted = self._parts
        return *forest.predict(table), boosted.mean(table)

    def _each(self, X: Array) -> tuple[Array, Signals]:
        """A column for each part's prediction, and their signs of doubt."""
        line, X = self._line(X) if self._line else (X, X)
        (first, variance), (second, crowding) = self._first_kernel(Z := self._warp(X)), self._second_kernel(Z)
        table = np.column_stack([X, project(Z, self._contrasts)]) if self._contrasts.size else X
        mean, spread, boosted = self._trees(table)
        parts = [first, second, mean, boosted, *[line] * bool(self._line)]
        return np.column_stack(parts), {"spread": spread} | variance | crowding

    def _placed(self, X: Array) -> Array:
        """Rows as the kernels see them."""
        return self._warp(self._line(X)[1] if self._line else X)

    def _blend(self, parts: Array) -> Array:
        return (parts * self.weights_).sum(axis=1)

    def signals(self, X: Array, leverage: bool = True) -> Signals:
        if self._parts is None:
            return self._kernel_signals(X)
        parts, doubts = self._each(X)
        return named_signals(
            self._blend(parts), parts, ({"leverage": self.leverage(X)} if leverage else {}) | doubts
        )

    def _kernel_signals(self, X: Array) -> Signals:
        return self._kernel_part.signals(self._placed(X))

    def leverage(self, X: Array) -> Array:
        return self._kernel_part.leverage(self._placed(X))


def named_signals(prediction: Array, parts: Array, doubts: Signals) -> Signals:
    """The prediction, the parts' own signs of doubt, and how the kernels and the trees disagree."""
    apart = (four := parts[:, np.arange(4)]) - four.sum(axis=1, keepdims=True) / 4
    return {
        "prediction": prediction,
        **doubts,
        "disagreement": np.sqrt((apart * apart).sum(axis=1) / 4),
        "kernels_over_trees": (parts[:, 0] + parts[:, 1]) / 2 - (parts[:, 2] + parts[:, 3]) / 2,
    }
