"""BASIC: the subspace information criterion of any learner, with a bootstrap for its covariance term.

With z the noise-free targets, the RKHS error is cᵀKc − 2cᵀz plus a constant, and E cᵀz = E cᵀy − E cᵀ(y − z).
"""

from collections.abc import Callable
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array

from demur._utils import Array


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
    vector = check_array(values, dtype=np.float64, ensure_2d=False, input_name=name)
    if vector.shape != (n,):
        raise ValueError(
            f"{name} must have one value for each of the {n} rows of K, not shape {vector.shape}."
        )
    return vector
