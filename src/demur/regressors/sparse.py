"""Kernel regression on few centres: an L1 penalty on the coefficients."""

import numpy as np

from demur._utils import Array
from demur._utils.checks import Seed
from demur._utils.portable import public
from demur.regressors.convex import ConvexRegressor
from demur.regressors.kernel_choice import Family, LengthScale
from demur.solvers.bounds.rules import loss_of_mean
from demur.solvers.convex.pilot import Pilot
from demur.solvers.convex.problems import Lasso, Problem
from demur.solvers.criteria.path import Penalties


@public
class SparseKernelRegressor(ConvexRegressor):
    """Minimise Σ wᵢ(yᵢ − f(xᵢ))² + α Σ|cⱼ|, over f = Σ cⱼ k(·, xⱼ) + b.

    Parameters
    ----------
    alpha : "auto", float or sequence
        A grid around a pilot fit's penalty, the penalty, or penalties to choose from.
    criterion : "auto", "basic" or "cv"
        How the penalty is chosen. "auto" is "cv".
    fit_intercept : bool
        Fit an unpenalised intercept.
    kernel, length_scale, standardize
        As for `KernelRidge`. What is learned is learned without the gross outliers.
    random_state : int
        Seeds the resampling.

    Attributes
    ----------
    dual_coef_ : (n,) array
    support_ : the indices of its non-zero entries, the only centres that `predict` evaluates
    intercept_, alpha_, objective_ : float
    kernel_, length_scale_, path_
        As for `KernelRidge`.

    Examples
    --------
    >>> import numpy as np
    >>> from demur import SparseKernelRegressor
    >>> X = np.linspace(-3, 3, 80)[:, None]
    >>> y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.05, 80)
    >>> model = SparseKernelRegressor(kernel="rbf", length_scale=1.0).fit(X, y)
    >>> len(model.support_) < 20, model.predict([[1.5]]).round(1)
    (True, array([1.]))
    """

    _fixed_centers = True

    def __init__(
        self,
        alpha: Penalties = "auto",
        *,
        criterion: str = "auto",
        fit_intercept: bool = True,
        kernel: Family = "auto",
        length_scale: LengthScale = "auto",
        standardize: bool = True,
        random_state: Seed = 0,
    ) -> None:
        self.alpha = alpha
        self.criterion = criterion
        self.fit_intercept = fit_intercept
        self.kernel = kernel
        self.length_scale = length_scale
        self.standardize = standardize
        self.random_state = random_state

    def _pose(self, K: Array) -> Lasso:
        return Lasso(K, self._training.w, bool(self.fit_intercept), self._pilot.noise)

    def _rate(self, guide: Pilot) -> float:
        # Here max|Kr| = α/2, and the pilot has Kr = its own α times its function: that matches the scales.
        return float(np.std(guide.fitted)) or guide.noise

    def _grid(self, problem: Problem) -> Array:
        assert isinstance(problem, Lasso)
        guide = self._pilot
        middle = guide.alpha * self._rate(guide)
        empty = 2 * np.abs(problem.correlations(self._training.y)).max() or middle
        floor = problem.floor(float(np.std(guide.held_out[~guide.outliers])))
        least = min(max(middle / 30, floor), empty / 100)
        return np.geomspace(least, np.clip(max(30 * middle, 1000 * least), empty / 1000, empty), 12)

    @property
    def _unseen_loss(self) -> float:
        # The robust losses need none, as they limit the pull of any one row.
        return loss_of_mean(self._training.y, self._training.w)
