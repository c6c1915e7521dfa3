"""The Nyström path against dense algebra on the same centres."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import fractional_matrix_power
from sklearn.gaussian_process.kernels import RBF

from demur import KernelRidge, LeastSquares

pytestmark = pytest.mark.filterwarnings("ignore:The best penalty")
FIXED = {"kernel": "rbf", "length_scale": 1.0, "standardize": False, "n_centers": 20}
rng = np.random.default_rng(0)
X, QUERY, W = rng.normal(size=(150, 3)), 1.5 * rng.normal(size=(9, 3)), rng.uniform(0.3, 3, 150)
Y = 2 + np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=150)
penalties = pytest.mark.parametrize("penalty", ["rkhs", "coef"])
intercepts = pytest.mark.parametrize("intercept", [False, True])


def features(model, X):
    """Features on which the model's penalty is the plain sum of squared coefficients."""
    Z = model._basis.centers
    return RBF()(X, Z) @ fractional_matrix_power(RBF()(Z), -0.5 if model.penalty == "rkhs" else 0)


@penalties
@intercepts
def test_fit_leverage_and_loo_equal_the_normal_equations(penalty, intercept):
    model = KernelRidge(0.3, criterion="loo", penalty=penalty, fit_intercept=intercept, **FIXED).fit(X, Y, W)
    A, Q = (np.c_[features(model, rows), np.full(len(rows), intercept)] for rows in (X, QUERY))
    inverse = np.linalg.inv(A.T * W @ A + np.diag([0.3] * 20 + [1.0 - intercept]))
    beta = inverse @ A.T @ (W * Y)
    unspanned = (1 - np.sum(Q[:, :-1] ** 2, axis=1)) / 0.3 * (penalty == "rkhs")
    loo = (Y - A @ beta) / (1 - W * np.diag(A @ inverse @ A.T))
    assert_allclose(model.predict(QUERY), Q @ beta)
    assert_allclose(model.leverage(QUERY), np.diag(Q @ inverse @ Q.T) + unspanned)
    assert model.objective_ == pytest.approx(W @ (Y - A @ beta) ** 2 + 0.3 * beta[:-1] @ beta[:-1])
    assert model.path_.scores[0] == pytest.approx(np.mean(W * loo**2))


@penalties
@intercepts
@pytest.mark.parametrize("criterion", ["auto", "sic", "rsic", "loo", "gcv", "evidence", "cv"])
def test_each_criterion_equals_that_of_ridge_on_the_features(criterion, penalty, intercept):
    options = {"alpha": [0.03, 0.3, 3], "criterion": criterion, "fit_intercept": intercept}
    model = KernelRidge(penalty=penalty, **options, **FIXED).fit(X, Y, W)
    ridge = LeastSquares(standardize=False, **options).fit(features(model, X), Y, W)
    assert_allclose(model.path_.scores, ridge.path_.scores, rtol=1e-6)


def test_sic_gcv_and_evidence_equal_their_matrix_forms():
    options = {"alpha": 0.3, "fit_intercept": False, "noise_variance": 0.04, **FIXED}
    models = [KernelRidge(criterion=name, **options).fit(X, Y) for name in ("sic", "gcv", "evidence")]
    A = features(models[0], X)
    L = np.linalg.solve(A.T @ A + 0.3 * np.eye(20), A.T)
    beta, unbiased, left = L @ Y, np.linalg.pinv(A), np.eye(150) - A @ L
    sic = beta @ beta - 2 * beta @ unbiased @ Y + 2 * 0.04 * np.trace(L @ unbiased.T)
    gcv = 150 * np.sum((left @ Y) ** 2) / np.trace(left) ** 2
    evidence = 75 * (np.log(2 * np.pi * (Y @ left @ Y) / 150) + 1) - np.linalg.slogdet(left)[1] / 2
    assert_allclose([model.path_.scores[0] for model in models], [sic, gcv, evidence])


@intercepts
def test_far_rows_are_as_uncertain_as_under_the_exact_model(intercept):
    far, options = np.array([[8.0, 8, 8], [1e6, 0, 0]]), {"alpha": 0.3, "fit_intercept": intercept, **FIXED}
    model, exact = KernelRidge(**options).fit(X, Y), KernelRidge(**options | {"n_centers": 150}).fit(X, Y)
    assert_allclose(model.leverage(far), exact.leverage(far), rtol=0.1)
    assert model.bound(far).min() > 0.95 * model.bound(X).max()


def test_leaving_out_groups_equals_refitting_on_the_same_centres():
    model, groups = KernelRidge(0.3, **FIXED), np.r_[np.arange(145) % 6, 6:11]
    signals, A = model.fit_held_out(model._rows(X, Y, W), groups), features(model, X)
    signals["leverage"] -= (1 - np.sum(A**2, axis=1)) / 0.3
    for held in (groups == code for code in range(11)):
        ridge = LeastSquares(0.3, standardize=False).fit(A[~held], Y[~held], W[~held])
        for name, refitted in ridge.signals(A[held]).items():
            assert_allclose(signals[name][held], refitted, rtol=1e-6)


@pytest.mark.parametrize("cuts", [[60, 61], [2, 10, 60]])
def test_partial_fit_is_one_fit_on_the_same_centres(cuts):
    model = KernelRidge([0.03, 0.3, 3], **FIXED)
    for part in np.split(np.arange(150), cuts):
        model.partial_fit(X[part], Y[part], W[part])
    ridge = LeastSquares([0.03, 0.3, 3], standardize=False).fit(features(model, X), Y, W)
    assert len(model.dual_coef_) == 20
    assert_allclose(model.predict(QUERY), ridge.predict(features(model, QUERY)))


@penalties
@pytest.mark.parametrize("criterion", ["auto", "sic", "rsic", "gcv", "evidence"])
def test_redundant_centres_do_no_harm(criterion, penalty):
    x = np.round(np.random.default_rng(1).uniform(-3, 3, (600, 1)), 1)
    y = np.sin(x[:, 0]) + 0.1 * np.random.default_rng(2).normal(size=600)
    model = KernelRidge(criterion=criterion, penalty=penalty, **FIXED | {"n_centers": 200}).fit(x, y)
    assert len(model.dual_coef_) < 30
    assert np.std(model.predict(x) - np.sin(x[:, 0])) < 0.04
