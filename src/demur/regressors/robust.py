"""Kernel regression with Huber's loss, with Vapnik's, and with an L1 penalty."""

import numpy as np

from demur._utils import Array
from demur._utils.options import Seed, positive
from demur._utils.portable import public
from demur.regressors.convex import ConvexRegressor
from demur.regressors.kernel_choice import Family, LengthScale
from demur.solvers.bounds import loss_of_mean
from demur.solvers.convex.pilot import Pilot
from demur.solvers.convex.problems import Fit, Huber, Lasso, Problem, Vapnik
from demur.solvers.convex.quadratic import times
from demur.solvers.criteria import Penalties

# Kernel regression with Huber's loss, tuned by SIC with the exact derivative.

_EFFICIENT_KNEE = 1.345  # deviations; 95% as efficient as least squares under Gaussian noise


@public
class HuberSVR(ConvexRegressor):
    """Minimise Σ wᵢ ρ(yᵢ − f(xᵢ)) + α cᵀKc, with ρ(r) = r² up to the threshold t and 2t|r| − t² beyond.

    Parameters
    ----------
    alpha : "auto", float or sequence
        A grid around a pilot fit's penalty, the penalty, or penalties to choose from.
    threshold : "auto" or float
        t, in the units of y. "auto" is 1.345 robust deviations of the noise, and 0 for rows that are
        wildly off, which then have no say. A number holds for every row.
    criterion : "auto", "sic", "basic" or "cv"
        How the penalty is chosen. "auto" is "sic".
    noise_variance : float, optional
        For "sic": the variance of Gaussian noise at weight 1. When not given it is estimated row by row, and
        gross outliers are kept out of the criterion.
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
    intercept_, alpha_, objective_, threshold_ : float
    ignored_ : (n,) booleans, the rows whose threshold is 0
    kernel_, length_scale_, path_
        As for `KernelRidge`.

    Examples
    --------
    >>> import numpy as np
    >>> from demur import HuberSVR
    >>> X = np.linspace(-3, 3, 80)[:, None]
    >>> y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.05, 80)
    >>> y[60] = 50
    >>> model = HuberSVR(kernel="rbf", length_scale=1.0).fit(X, y)
    >>> np.flatnonzero(model.ignored_), model.predict([[1.5]]).round(1)
    (array([60]), array([1.]))
    """

    _criteria = ("sic", "basic", "cv")

    def __init__(
        self,
        alpha: Penalties = "auto",
        *,
        threshold: float | str = "auto",
        criterion: str = "auto",
        noise_variance: float | None = None,
        fit_intercept: bool = True,
        kernel: Family = "auto",
        length_scale: LengthScale = "auto",
        standardize: bool = True,
        random_state: Seed = 0,
    ) -> None:
        self.alpha = alpha
        self.threshold = threshold
        self.criterion = criterion
        self.noise_variance = noise_variance
        self.fit_intercept = fit_intercept
        self.kernel = kernel
        self.length_scale = length_scale
        self.standardize = standardize
        self.random_state = random_state

    def _settle(self) -> None:
        automatic = isinstance(self.threshold, str) and self.threshold == "auto"
        self.threshold_ = (
            _EFFICIENT_KNEE * self._pilot.noise if automatic else positive("threshold", self.threshold)
        )
        # Where the fit nearly interpolates, even a bounded pull from a wild row bends it.
        self.ignored_ = self._pilot.wild & automatic
        if self.noise_variance is not None:
            positive("noise_variance", self.noise_variance, zero=True)

    def _pose(self, K: Array) -> Huber:
        unit = min(self._pilot.noise, self.threshold_)
        return Huber(K, self._training.w, bool(self.fit_intercept), unit, self.threshold_ * ~self.ignored_)

    def _grid(self, problem: Problem) -> Array:
        return self._pilot.alpha * np.logspace(-1, 1.25, 10)

    def _scores(self, criterion: str, problem: Problem, alphas: Array) -> tuple[Array, list[Fit]]:
        if criterion != "sic":
            return super()._scores(criterion, problem, alphas)
        assert isinstance(problem, Huber)
        y, w, guide, variance = self._training.y, self._training.w, self._pilot, self.noise_variance
        fits = problem.path(y, alphas)
        if variance is None:
            y = np.where(guide.outliers, guide.fitted, y)
        # Tuning shrank these two as it did the pilot's `residuals`, so they get the same correction.
        plain = guide.held_out @ ((y - guide.fitted) * ~guide.outliers)
        stretch = np.sqrt(guide.residuals @ guide.residuals / plain) if plain > 0 else 1.0
        held_out, residuals = stretch * guide.held_out, stretch * (y - guide.fitted)

        def covariance(fit: Fit) -> float:
            """Σ sᵢ² ∂cᵢ/∂yᵢ."""
            slopes, inside = problem.slopes(fit)
            if variance is not None:
                return float(variance * (inside @ (slopes / w)))
            # Stein's identity for each row alone: E ψ(held-out)·residual = s² E ψ′, whatever that row's s.
            limit = w * self.threshold_ / fit.alpha
            return float(np.clip(slopes * held_out, -limit, limit) @ residuals)

        scores = [
            f.coef @ (times(problem.K, f.coef) - 2 * (y - f.intercept)) + 2 * covariance(f) for f in fits
        ]
        return np.array(scores), fits


# Support vector regression with Vapnik's loss.

_EFFICIENT_TUBE = 0.612  # deviations; the most efficient tube under Gaussian noise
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
            _EFFICIENT_TUBE * self._pilot.noise if automatic else positive("epsilon", self.epsilon, zero=True)
        )

    def _pose(self, K: Array) -> Vapnik:
        width = np.full(len(K), self.epsilon_)
        return Vapnik(K, self._training.w, bool(self.fit_intercept), self._pilot.noise, width)

    def _rate(self, guide: Pilot) -> float:
        return _CURVATURE / guide.noise

    def _grid(self, problem: Problem) -> Array:
        return self._rate(self._pilot) * self._pilot.alpha * np.logspace(-1, 1.25, 10)


# Kernel regression on few centres: an L1 penalty on the coefficients.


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

    @property
    def fixed_centers(self) -> bool:
        return True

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
