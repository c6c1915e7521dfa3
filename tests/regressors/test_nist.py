"""Ill-conditioned least squares in the style of NIST's problems, against answers in exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

from demur import LeastSquares
from demur.solvers.linalg import iterative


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
def test_the_summary_alone_keeps_most_digits(make, digits, chunk, monkeypatch):
    monkeypatch.setattr(iterative, "_loses_digits", lambda *_: False)
    X, y = make(np.random.default_rng(0))
    model = LeastSquares()
    for start in range(0, len(y), chunk):
        model.partial_fit(X[start : start + chunk], y[start : start + chunk])
    np.testing.assert_allclose(np.r_[model.intercept_, model.coef_], exact(X, y), rtol=10.0**-digits)


@pytest.mark.parametrize("make", [polynomial, trends, noisy, offset])
def test_refinement_gives_ten_digits_on_rows_in_memory(make, monkeypatch):
    monkeypatch.setattr(LeastSquares, "_sample_size", lambda *_: 10)
    X, y = make(np.random.default_rng(0))
    repeats = np.random.default_rng(1).integers(1, 4, len(y))
    model = LeastSquares().fit(X, np.c_[y, -y], sample_weight=repeats / 2)
    expected = exact(X.repeat(repeats, axis=0), y.repeat(repeats))
    np.testing.assert_allclose(np.c_[model.intercept_, model.coef_], [expected, -expected], rtol=1e-10)


def test_small_coefficients_survive_huge_residuals_over_many_blocks():
    """The residuals are a sixth difference, to which every polynomial of degree 5 is blind."""
    X = np.tile(np.arange(21.0), 500)[:, None] ** np.arange(1, 6)
    noise = np.tile(np.repeat([1, -2, 1], 7) * np.tile([1, -6, 15, -20, 15, -6, 1], 3), 500)
    model = LeastSquares().fit(X, 1 + X.sum(axis=1) + 1e6 * noise)
    np.testing.assert_allclose(np.r_[model.intercept_, model.coef_], 1, rtol=1e-10)


def test_only_an_ill_conditioned_problem_pays_for_refinement(monkeypatch):
    passes, terms = [], iterative._gradient_terms
    monkeypatch.setattr(iterative, "_gradient_terms", lambda *given: passes.append(1) or terms(*given))
    rng = np.random.default_rng(0)
    X = rng.normal(3, 1, size=(2000, 30)) * np.logspace(-6, 6, 30)
    LeastSquares().fit(X, X[:, 20])
    assert not passes
    LeastSquares().fit(*noisy(rng))
    assert len(passes) == 2


@pytest.mark.parametrize("spread", [0, 5])
def test_a_penalty_in_the_units_of_x_is_accurate_however_unlike_the_columns_are(spread):
    rng = np.random.default_rng(0)
    X, y = (
        rng.normal(size=(200, 40)) * rng.permutation(np.logspace(-spread, spread, 40)),
        rng.normal(size=200),
    )
    model = LeastSquares(1e-3, standardize=False, fit_intercept=False).fit(X, y)
    np.testing.assert_allclose(model.coef_, np.linalg.solve(X.T @ X + 1e-3 * np.eye(40), X.T @ y), rtol=1e-6)


def test_a_problem_that_a_pseudo_inverse_truncates_keeps_its_full_rank():
    X, y = polynomial(np.random.default_rng(1))
    assert np.linalg.matrix_rank(np.c_[np.ones(len(X)), X]) < 11
    model = LeastSquares().fit(X, y)
    # At σ² = 2 the squared bound is RSS·h, and the training rows' h add up to the rank.
    leverage = model.bound(X, risk_bound=np.sqrt(2)) ** 2 / model.objective_
    assert leverage.sum() == pytest.approx(11, rel=1e-5)
