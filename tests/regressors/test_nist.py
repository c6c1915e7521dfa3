"""Ill-conditioned least squares in the style of NIST's problems, against answers in exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

from demur import LeastSquares


def exact(X, y):
    """The intercept and coefficients, by Gauss-Jordan on the normal equations in rationals."""
    table = np.array([[Fraction(v) for v in row] for row in np.c_[np.ones(len(y)), X, y]])
    system = table[:, :-1].T @ table
    for i in range(len(system)):
        pivot = system[i] / system[i, i]
        system -= np.outer(system[:, i], pivot)
        system[i] = pivot
    return system[:, -1].astype(float)


def polynomial(rng):
    """Degree 10 on an interval far from 0, like Filip."""
    x = rng.uniform(3, 9, 80)
    return x[:, None] ** np.arange(1, 11), np.sin(2 * x) + 0.01 * rng.normal(size=80)


def trends(rng):
    """Series of unlike sizes that all follow the year, like Longley."""
    year = np.arange(1950.0, 1970)
    X = np.c_[year, (year[:, None] - 1900 + rng.normal(0, 0.3, (20, 5))) * 10.0 ** np.arange(5)]
    return X, X @ [900, 40, -7, 0.5, -0.03, 0.002] + rng.normal(size=20)


def noisy(rng):
    """Degree 5 under noise that dwarfs it, like Wampler 5."""
    X = np.arange(21.0)[:, None] ** np.arange(1, 6)
    return X, 1 + X.sum(axis=1) + rng.integers(-(10**7), 10**7, 21)


def offset(rng):
    """A clock in seconds since 1970, which moves by a minute."""
    X = np.c_[1.7e9 + rng.uniform(0, 60, 500), rng.normal(size=500)]
    return X, (X[:, 0] - 1.7e9) * 0.25 + X[:, 1] + rng.normal(size=500)


@pytest.mark.parametrize("chunk", [1, 7, 1000])
@pytest.mark.parametrize(("make", "digits"), [(polynomial, 5), (trends, 9), (noisy, 9), (offset, 7)])
def test_coefficients_keep_their_digits(make, digits, chunk):
    X, y = make(np.random.default_rng(0))
    model = LeastSquares()
    for start in range(0, len(y), chunk):
        model.partial_fit(X[start : start + chunk], y[start : start + chunk])
    np.testing.assert_allclose(np.r_[model.intercept_, model.coef_], exact(X, y), rtol=10.0**-digits)


def test_a_problem_that_a_pseudo_inverse_truncates_keeps_its_full_rank():
    X, y = polynomial(np.random.default_rng(1))
    assert np.linalg.matrix_rank(np.c_[np.ones(len(X)), X]) < 11
    model = LeastSquares().fit(X, y)
    # At σ² = 2 the squared bound is RSS·h, and the training rows' h add up to the rank.
    leverage = model.bound(X, risk_bound=np.sqrt(2)) ** 2 / model.objective_
    assert leverage.sum() == pytest.approx(11, rel=1e-5)
