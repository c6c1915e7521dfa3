"""Support vector regression with Vapnik's loss."""

import numpy as np

from demur._utils import Array
from demur._utils.checks import Seed, positive
from demur._utils.portable import public
from demur.regressors.convex import ConvexRegressor
from demur.regressors.kernel_choice import Family, LengthScale
from demur.solvers.convex.pilot import Pilot
from demur.solvers.convex.problems import Problem, Vapnik
from demur.solvers.criteria.path import Penalties

_EFFICIENT = 0.612  # deviations; the most efficient tube under Gaussian noise
_CURVATURE = 0.33  # that loss's mean curvature over the squared loss's, at unit noise


@public
class EpsilonSVR(ConvexRegressor):
    """Minimise Σ wᵢ max(|yᵢ − f(xᵢ)| − ε, 0) + α cᵀKc. LIBSVM's C is 1/(2α).

    Parameters
    ----------
    alpha : "auto", float or sequence
        A grid around a pilot fit's penalty, the penalty, or penalties to choose from.
    epsilon : "auto" or float
        ε, in the units of y. "auto" is 0.612 robust deviations of the noise.
    criterion : "auto", "basic" or "cv"
        How the penalty is chosen. "auto" is "cv", which measures better.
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
    intercept_, alpha_, objective_, epsilon_ : float
    kernel_, length_scale_, path_
        As for `KernelRidge`.

    Examples
    --------
    >>> import numpy as np
    >>> from demur import EpsilonSVR
    >>> X = np.linspace(-3, 3, 80)[:, None]
    >>> y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.05, 80)
    >>> model = EpsilonSVR(epsilon=0.1, kernel="rbf", length_scale=1.0).fit(X, y)
    >>> model.predict([[1.5]]).round(1)
    array([1.])
    """

    def __init__(
        self,
        alpha: Penalties = "auto",
        *,
        epsilon: float | str = "auto",
        criterion: str = "auto",
        fit_intercept: bool = True,
        kernel: Family = "auto",
        length_scale: LengthScale = "auto",
        standardize: bool = True,
        random_state: Seed = 0,
    ) -> None:
        self.alpha = alpha
        self.epsilon = epsilon
        self.criterion = criterion
        self.fit_intercept = fit_intercept
        self.kernel = kernel
        self.length_scale = length_scale
        self.standardize = standardize
        self.random_state = random_state

    def _settle(self) -> None:
        automatic = isinstance(self.epsilon, str) and self.epsilon == "auto"
        self.epsilon_ = (
            _EFFICIENT * self._pilot.noise if automatic else positive("epsilon", self.epsilon, zero=True)
        )

    def _pose(self, K: Array) -> Vapnik:
        width = np.full(len(K), self.epsilon_)
        return Vapnik(K, self._training.w, bool(self.fit_intercept), self._pilot.noise, width)

    def _rate(self, guide: Pilot) -> float:
        return _CURVATURE / guide.noise

    def _grid(self, problem: Problem) -> Array:
        return self._rate(self._pilot) * self._pilot.alpha * np.logspace(-1, 1.25, 10)
