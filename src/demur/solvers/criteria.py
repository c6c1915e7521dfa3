"""The criteria that choose a penalty: SIC and its kin from a spectrum, and BASIC for any learner."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
import scipy
from numpy.typing import ArrayLike

from demur._utils import Array, DemurWarning
from demur.solvers.linalg.spectrum import Factor, Spectrum
from demur.solvers.rows import Rows, folds, others

# The penalties tried, their scores, and the choice among them.

Penalties = str | float | Sequence[float] | Array  # the `alpha` argument


@dataclass(frozen=True)
class Path:
    """The `criterion`'s `scores` (lower is better) at each of the ascending `alphas`."""

    alphas: Array
    scores: Array
    criterion: str


def candidates(alpha: Penalties, grid: Callable[[], Array], zero: bool = False) -> Array:
    """Turn the `alpha` argument into ascending penalties. `grid` serves "auto"; `zero` admits 0."""
    if isinstance(alpha, str) and alpha == "auto":
        return grid()
    try:
        alphas = np.unique(np.asarray(alpha, dtype=float))
    except (TypeError, ValueError):
        alphas = np.array([])
    if not len(alphas) or not np.isfinite(alphas).all() or alphas[0] < 0 or (alphas[0] == 0 and not zero):
        kind = "a number from 0" if zero else "a number above 0"
        raise ValueError(f"alpha must be 'auto', {kind}, or a sequence of such numbers, not {alpha!r}.")
    return alphas


def least(scores: Array) -> int:
    """Where the score is least. A tie goes to the stronger penalty."""
    return len(scores) - 1 - int(np.argmin(np.where(np.isnan(scores), np.inf, scores)[::-1]))


def best(path: Path, warn: bool = True) -> float:
    """The penalty of least score, with a warning if a better one may lie past the end of the grid."""
    scores, index = path.scores, least(path.scores)
    alpha = float(path.alphas[index])
    if warn and len(scores) > 2 and alpha > 0 and index in (0, len(scores) - 1):
        side, cause = (
            ("smaller", "y may be free of noise") if index == 0 else ("larger", "X may not predict y")
        )
        warnings.warn(
            f"The best penalty, alpha={alpha:.3g}, is at the edge of the grid: {cause}. "
            f"To look further, give alpha a sequence with {side} values.",
            DemurWarning,
            stacklevel=2,
        )
    return alpha


# The criteria that need only a spectrum. Each gives a score for each penalty, and lower is better.

_TINY = np.finfo(float).tiny


def grid(spectrum: Spectrum, floor: float) -> Array:
    """Penalties from next to none up to one that leaves next to no fit, evenly spaced in the logarithm."""
    return spectrum.once("grid", np.array(floor), lambda: _grid(spectrum, floor))


def _grid(spectrum: Spectrum, floor: float) -> Array:
    values = spectrum.k**spectrum.power
    if not len(values) or values.max() <= floor:
        return np.array([max(floor, 1.0)])
    rows = max(spectrum.n, len(values))
    low = max(floor, 1e-7 * (spectrum.k.sum() / rows) ** spectrum.power)
    return np.geomspace(low, max(100 * values.max(), 10 * low), 64)


def gcv(spectrum: Spectrum, alphas: Array) -> Array:
    """n·RSS / (n − tr H)²."""
    freedom = spectrum.freedom(alphas)
    rows = spectrum.n + spectrum.centered
    return np.divide(
        rows * spectrum.rss(alphas), freedom**2, out=np.full(len(alphas), np.inf), where=freedom > 0
    )


def evidence(spectrum: Spectrum, alphas: Array) -> Array:
    """−ln p(y) when the penalty is a Gaussian prior, at the best noise variance."""
    n = max(spectrum.n, 1)
    fit = n * (np.log(2 * np.pi * np.maximum(spectrum.objective(alphas) / n, _TINY)) + 1)
    volume = spectrum.once(
        "volume", alphas, lambda: np.log(np.maximum(spectrum.left(alphas), _TINY)).sum(axis=1)
    )
    return (fit - volume) / 2


def regret(spectrum: Spectrum, alphas: Array, floor: float) -> Array:
    """The mean squared distance, on the training rows, from each fit to the Gaussian process's mean.

    That mean averages the "rkhs" fits by their evidence. If the process is true, this is the posterior
    expectation of a fit's error, less a constant, whichever penalty made the fit.
    """
    process = replace(spectrum, power=1)
    priors = grid(process, floor if spectrum.power == 1 else 0.0)
    gap = spectrum.left(alphas) - np.einsum(
        "i,ij->j", scipy.special.softmax(-evidence(process, priors)), process.left(priors)
    )
    return spectrum.total(np.square(gap, out=gap)) / max(spectrum.n, 1)


def noise(spectrum: Spectrum, alphas: Array) -> Array:
    """The noise variance, estimated as RSS / (n − tr H)."""
    return spectrum.rss(alphas) / np.maximum(spectrum.freedom(alphas), _TINY)


def _pilot(spectrum: Spectrum, floor: float) -> Array:
    alphas = grid(spectrum, floor)
    return alphas[[np.argmin((evidence if spectrum.power == 1 else gcv)(spectrum, alphas))]]


def pilot_noise(spectrum: Spectrum, floor: float) -> float:
    """SIC's noise variance, one for the whole path. A fresh estimate at each would make it pick the least."""
    # SIC falls towards −∞ wherever the fresh estimate exceeds s². So s² is the greatest estimate among the
    # weaker penalties that leave nearly as many degrees of freedom.
    alphas, pilot = grid(spectrum, floor), _pilot(spectrum, floor)
    near = (alphas <= pilot) & (spectrum.freedom(alphas) >= 0.7 * spectrum.freedom(pilot))
    return float(noise(spectrum, np.append(alphas[near], pilot)).max())


def fresh_noise(spectrum: Spectrum, alphas: Array, floor: float) -> Array:
    """RSIC's: the estimate at each penalty, but no less than the pilot's, as interpolation would give 0."""
    return np.maximum(noise(spectrum, alphas), noise(spectrum, _pilot(spectrum, floor)))


def sic(spectrum: Spectrum, alphas: Array, variance: float) -> Array:
    """cᵀKc − 2cᵀy + 2s²·tr L, where c = Ly: unbiased for ‖f̂ − f‖² − ‖f‖² when s² is the noise variance."""
    k, u, gain = spectrum.k, spectrum.u, spectrum.filter(alphas)
    return (k * (gain * u) ** 2 - 2 * gain * (u**2 - variance)).sum(axis=1)


def first_valley(scores: Array) -> slice:
    """The path from the strongest penalty, through its first minimum, to the peak beyond.

    SIC's own noise grows as the penalty falls, so what lies beyond is deep by chance alone.
    """
    rising = np.diff(scores) >= 0
    peaks = np.flatnonzero(rising[:-1] & ~rising[1:]) + 1
    return slice(peaks[-1] if len(peaks) else 0, None)


def gammas(spectrum: Spectrum) -> Array:
    """RSIC's γ. The reference is blind to eigenvalues under √γ, so √γ goes as low as the pilot's penalty."""
    top = max(spectrum.k.max(), 1e-100)
    low = min(1e-4 * top, _pilot(replace(spectrum, power=1), 0.0)[0])
    return np.geomspace(max(low, 1e-20 * top) ** 2, 10 * top**2, 19)


def rsic(spectrum: Spectrum, alphas: Array, variance: float | Array) -> Array:
    """SIC against a reference fit that is itself regularised, by the γ of least estimated squared error.

    `variance` is one noise variance, or one for each penalty.
    """
    k, squares = spectrum.k, spectrum.u**2
    if not len(k):
        return np.zeros(len(alphas))
    s2, reference = np.broadcast_to(variance, len(alphas))[:, None], k / (k**2 + gammas(spectrum)[:, None])

    # With h = k·l, C = h·l − 2g·h and B = 2l − 2g·h. Every sum is then linear in the reference g, so one
    # matrix product serves all pairs of α and γ.
    def terms() -> tuple[Array, Array]:
        gain = spectrum.filter(alphas)
        hat = k * gain
        difference = (hat - 2) * gain  # C − B
        return np.vstack([gain, hat * gain, difference * (hat + 2) * gain]), np.vstack(
            [hat, difference * hat]
        )

    plain, crossed = spectrum.once("rsic", alphas, terms)
    gain, fit, apart = np.split(np.c_[spectrum.total(plain), plain.sum(axis=1)][:, :, None], 3)
    products = scipy.linalg.blas.dgemm(
        1.0, crossed.T, np.vstack([reference * squares, reference]).T, trans_a=1
    )
    hat, joint = products.reshape(2, len(alphas), 2, -1)
    # The second axis of each holds the sum against u², and then the plain sum.
    B, between = 2 * gain - 2 * hat, apart - 4 * joint
    error = (B[:, 0] - s2 * B[:, 1]) ** 2 + 4 * s2 * between[:, 0] - 2 * s2**2 * between[:, 1]
    scores = fit[:, 0] - 2 * hat[:, 0] + 2 * s2 * hat[:, 1]
    return scores[np.arange(len(alphas)), error.argmin(axis=1)]


# Scoring a path of ridge penalties by any criterion.

CRITERIA = ("auto", "sic", "rsic", "loo", "gcv", "evidence", "cv")


class Curves(dict[str, Array]):
    """Each criterion's scores at `alphas`, worked out from one factorisation when first asked for."""

    def __init__(
        self, factor: Factor, alphas: Array, variance: float | None = None, loo: bool = True
    ) -> None:
        self.held_out = "loo" if loo else "gcv"
        self.factor, self.spectrum, self.variance = factor, factor.spectrum, variance
        self.alphas = np.maximum(alphas, factor.floor)

    def __missing__(self, criterion: str) -> Array:
        return self.setdefault(criterion, self._score(criterion))

    def _score(self, criterion: str) -> Array:
        spectrum, alphas, variance = self.spectrum, self.alphas, self.variance
        match criterion:
            case "auto":
                return automatic(self)
            case "regret":
                return regret(spectrum, alphas, self.factor.floor)
            case "loo":
                return self.factor.loo(alphas)
            case "gcv":
                return gcv(spectrum, alphas)
            case "evidence":
                return evidence(spectrum, alphas)
            case "rsic":
                fresh = fresh_noise(spectrum, alphas, self.factor.floor)
                return rsic(spectrum, alphas, fresh if variance is None else variance)
            case "sic":
                if variance is None:
                    variance = pilot_noise(spectrum, self.factor.floor)
                return sic(spectrum, alphas, variance)
        raise KeyError(criterion)


def automatic(curves: Curves) -> Array:
    """Join an estimate that assumes little but is noisy with steadier ones that assume a model."""
    if curves.spectrum.power == 2:
        return curves[curves.held_out] + 4 * curves["regret"]
    # The mean distance in ln α from three choices is least at their median.
    logs = np.log(np.maximum(curves.alphas, np.finfo(float).tiny))
    low, high = sorted(least(curves[name]) for name in ("regret", "rsic"))
    if curves.held_out == "loo" and curves.spectrum.memo is not None:
        # It is the dear part of each further target, and the median lies between the other two anyway.
        held_out = low + least(curves.factor.loo(curves.alphas[low : high + 1])) if low < high else low
    else:
        held_out = least(curves[curves.held_out])
    return np.abs(logs[:, None] - logs[[held_out, low, high]]).mean(axis=1)


def cross_validate(factorise: Callable[[Array], Factor], rows: Rows, alphas: Array, seed: int) -> Array:
    """The mean squared error over five folds. `factorise` takes the numbers of the rows to train on."""
    total = np.zeros(len(alphas))
    for held in folds(len(rows), 5, seed):
        factor, test = factorise(others(len(rows), held)), rows[held]
        total += test.w @ np.square(
            factor.predict(test.X, np.maximum(alphas, factor.floor)) - test.y[:, None]
        )
    return total / len(rows)


# BASIC: the subspace information criterion of any learner, with a bootstrap for its covariance term.
#
# With z the noise-free targets, the RKHS error is cᵀKc − 2cᵀz plus a constant, and E cᵀz = E cᵀy − E cᵀ(y −
# z).


def basic(
    learner: Callable[[Array], ArrayLike],
    K: ArrayLike,
    y: ArrayLike,
    fitted: ArrayLike,
    residuals: ArrayLike | None = None,
    *,
    outliers: ArrayLike | None = None,
    wild: bool = False,
    n_draws: int = 100,
    random_state: int | np.random.Generator = 0,
) -> Array:
    """Estimate a learner's RKHS error, less a constant: cᵀKc − 2cᵀy + 2·mean(c_bᵀe_b). Lower is better.

    Each e_b resamples the residuals, and c_b is the learner's answer to `fitted` + e_b. Scores compare
    learners on one kernel, given the same pilot and the same `random_state`.

    Parameters
    ----------
    learner : callable
        Maps targets (n,) to the coefficients (n,) of Σ cᵢ k(·, xᵢ), or to (a, n) for a whole path.
    K : (n, n) numbers
        The kernel matrix.
    y : (n,) numbers
    fitted : (n,) numbers
        A pilot fit at the training rows.
    residuals : (n,) numbers, optional
        The noise to resample, y − fitted by default. A flexible pilot's residuals are too small: divide
        each by √(1 − Hᵢᵢ), with H the pilot's hat matrix.
    outliers : (n,) booleans, optional
        Rows whose y says nothing of z. The learner always sees their y, and is scored against `fitted`.
    wild : bool
        Flip each residual's sign in place, instead of shuffling the centred residuals among the rows.
        This is right when the noise differs from row to row.
    n_draws : int
        The number of refits.
    random_state : int or numpy.random.Generator

    Returns
    -------
    float, or (a,) array for a path

    Examples
    --------
    >>> import numpy as np
    >>> from demur import basic
    >>> X = np.linspace(-3, 3, 80)[:, None]
    >>> y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.05, 80)
    >>> K, alphas = np.exp(-np.square(X - X.T) / 2), [0.1, 100.0]
    >>> def path(targets):
    ...     return [np.linalg.solve(K + alpha * np.eye(80), targets) for alpha in alphas]
    >>> alphas[basic(path, K, y, K @ path(y)[0]).argmin()]
    0.1
    """
    from sklearn.utils.validation import check_array

    gram = check_array(K, dtype=np.float64, input_name="K")
    n = len(gram)
    y, fitted = _vector("y", y, n), _vector("fitted", fitted, n)
    trusted = np.ones(n, bool) if outliers is None else _vector("outliers", outliers, n) == 0
    noise = (y - fitted if residuals is None else _vector("residuals", residuals, n))[trusted]
    if gram.shape != (n, n):
        raise ValueError(f"K must be the square kernel matrix of the rows, not of shape {gram.shape}.")
    if not isinstance(n_draws, Integral) or n_draws < 1 or not trusted.any():
        raise ValueError("basic needs a whole n_draws from 1, and a row that is not among the outliers.")

    def coefficients(targets: Array) -> Array:
        c = np.array(learner(targets.copy()), dtype=float)
        if c.ndim not in (1, 2) or c.shape[-1] != n or not np.isfinite(c).all():
            raise ValueError(
                f"The learner must return {n} finite coefficients, or rows of them. Got {c.shape}."
            )
        return c

    rng, c, base = np.random.default_rng(random_state), coefficients(y), np.where(trusted, fitted, y)
    errors = np.zeros((n_draws, n))
    for e in errors:
        e[trusted] = (
            noise * rng.choice([-1.0, 1.0], len(noise)) if wild else rng.permutation(noise - noise.mean())
        )
    refits = np.array([coefficients(base + e) for e in errors])
    if n_draws > 1:
        # E e = 0, so the mean refit adds only noise to the covariance.
        refits = (refits - refits.mean(axis=0)) * (n_draws / (n_draws - 1))
    covariance = np.einsum("b...i,bi->...", refits, errors) / n_draws
    return (c * (c @ gram - 2 * np.where(trusted, y, fitted))).sum(axis=-1) + 2 * covariance


def _vector(name: str, values: ArrayLike, n: int) -> Array:
    from sklearn.utils.validation import check_array

    vector = check_array(values, dtype=np.float64, ensure_2d=False, input_name=name)
    if vector.shape != (n,):
        raise ValueError(
            f"{name} must have one value for each of the {n} rows of K, not shape {vector.shape}."
        )
    return vector
