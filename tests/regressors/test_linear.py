"""Least squares and ridge, and the summaries they are fitted from."""

from functools import reduce
from itertools import permutations
from operator import add

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from sklearn.preprocessing import StandardScaler

from demur import KernelRidge, LeastSquares
from demur.solvers.linalg.features import Moments, Triangle

pytestmark = pytest.mark.filterwarnings("ignore:The best penalty")
ALPHAS = [0.01, 1.0, 30.0]


def data(n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(1, rng.uniform(0.2, 5, d), (n, d))
    return X, 3 + X[:, 0] - X[:, 1] + rng.normal(size=n), rng.uniform(0.3, 3, n)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("alpha", [0.0, 2.0])
@pytest.mark.parametrize(("n", "d", "copies"), [(200, 4, 0), (200, 4, 2), (12, 30, 0)])
def test_coefficients_equal_scikit_learn_at_any_rank(n, d, copies, alpha, intercept):
    X, y, w = data(n, d)
    X = np.c_[X, 2 * X[:, :copies]]
    ours = LeastSquares(alpha, fit_intercept=intercept, standardize=False).fit(X, y, w)
    theirs = (Ridge(alpha) if alpha else LinearRegression()).set_params(fit_intercept=intercept).fit(X, y, w)
    assert_allclose([*ours.coef_, ours.intercept_], [*theirs.coef_, theirs.intercept_], atol=1e-9)
    objective = w @ (y - theirs.predict(X)) ** 2 + alpha * theirs.coef_ @ theirs.coef_
    assert ours.objective_ == pytest.approx(objective)


def test_standardize_penalises_the_scaled_coefficients():
    X, y, w = data(30, 4)
    Z = StandardScaler().fit_transform(X, sample_weight=w)
    assert_allclose(LeastSquares(5.0).fit(X, y, w).predict(X), Ridge(5.0).fit(Z, y, w).predict(Z))


def test_an_ill_conditioned_polynomial_keeps_its_digits():
    powers = np.vander(np.arange(21.0), 8, increasing=True)
    assert_allclose(LeastSquares().fit(powers[:, 1:], powers.sum(axis=1)).coef_, 1, rtol=1e-5)


@pytest.mark.parametrize("shape", [(40, 4), (12, 30)])
def test_loo_equals_ridge_cv(shape):
    X, y, w = data(*shape)
    ours = LeastSquares(ALPHAS, criterion="loo", standardize=False).fit(X, y, w)
    theirs = RidgeCV(ALPHAS).fit(X, y, w)
    assert (ours.alpha_, ours.path_.scores.min()) == pytest.approx((theirs.alpha_, -theirs.best_score_))


@pytest.mark.parametrize("criterion", ["gcv", "evidence", "sic", "rsic"])
@pytest.mark.parametrize("shape", [(8, 7), (12, 30)])
def test_criteria_equal_those_of_the_linear_kernel(shape, criterion):
    X, y, w = data(*shape)
    options = {"alpha": ALPHAS, "criterion": criterion, "noise_variance": 1.0}
    kernel = KernelRidge(kernel="linear", **options).fit(X, y, w)
    assert_allclose(LeastSquares(**options).fit(X, y, w).path_.scores, kernel.path_.scores, rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"alpha": "auto"}, {"alpha": ALPHAS, "criterion": "sic"}])
def test_partial_fit_is_one_fit(options):
    X, y, w = data(300, 5)
    model, whole = LeastSquares(**options), LeastSquares(**options).fit(X, y, w)
    for part in np.split(np.arange(300), [1, 3, 150]):
        model.partial_fit(X[part], y[part], w[part])
    assert_allclose([*model.coef_, model.alpha_], [*whole.coef_, whole.alpha_])
    assert_allclose(model.bound(X), whole.bound(X))


def test_partial_fit_keeps_a_bounded_and_even_sample(monkeypatch):
    monkeypatch.setattr(LeastSquares, "_sample_size", lambda self, features: 200)
    (X, y, _), model = data(2000, 3), LeastSquares()
    for part in np.split(np.arange(2000), 20):
        model.partial_fit(X[part], y[part])
    kept = model._solution.factor.sample.y
    assert 180 <= len(kept) <= 201
    assert np.isin(kept, y[:1000]).mean() == pytest.approx(0.5, abs=0.1)
    assert_allclose(model.bound(X), LeastSquares().fit(X, y).bound(X), rtol=0.2)


@pytest.mark.parametrize("kind", [Moments, Triangle])
def test_summaries_merge_in_any_order_despite_a_large_offset(kind):
    X, y, w = data(200, 3)
    X += 1e6
    table = np.c_[X, y]
    parts = [kind.of(X[i], y[i], w[i]) for i in np.split(np.arange(200), [1, 4, 90])]
    merges = [reduce(add, order) for order in permutations(parts)]
    for total in [*merges, (parts[0] + parts[3]) + (parts[1] + parts[2])]:
        scatter = total.scatter if kind is Moments else total.root.T @ total.root
        assert_allclose(scatter, np.cov(table.T, aweights=w, ddof=0) * w.sum(), atol=1e-6)
        assert_allclose([total.count, *total.mean], [200, *np.average(table, axis=0, weights=w)], rtol=1e-12)
