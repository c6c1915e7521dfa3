"""The pointwise bound, and the constrained fits that define it."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF

from demur import AdditiveBound, DemurWarning, KernelRidge, LeastSquares

FIXED = {"alpha": 0.3, "kernel": "rbf", "length_scale": 1.0, "standardize": False}
rng = np.random.default_rng(0)
X, QUERY, W = rng.normal(size=(60, 3)), 1.5 * rng.normal(size=(7, 3)), rng.uniform(0.3, 3, 60)
Y = 2 + np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=60)
MODELS = {
    "least squares": LeastSquares(),
    "ridge": LeastSquares(2.0, standardize=False),
    "exact": KernelRidge(**FIXED),
    "exact, coef": KernelRidge(penalty="coef", **FIXED),
    "nystrom": KernelRidge(n_centers=15, **FIXED),
    "nystrom, coef": KernelRidge(n_centers=15, penalty="coef", **FIXED),
}
intercepts = pytest.mark.parametrize("intercept", [False, True])


@pytest.mark.parametrize("w", [np.ones(60), W])
def test_the_gaussian_bound_is_the_working_hotelling_band(w):
    error = sm.WLS(Y, sm.add_constant(X), w).fit().get_prediction(sm.add_constant(QUERY)).se_mean
    band = np.sqrt(4 * stats.f.ppf(0.9, 4, 56)) * error
    assert_allclose(LeastSquares().fit(X, Y, w).bound(QUERY, 0.9, "gaussian"), band)


def test_each_form_of_factor_gives_the_theorems_bound():
    model, fit = LeastSquares().fit(X, Y), sm.OLS(Y, sm.add_constant(X)).fit()
    root = fit.get_prediction(sm.add_constant(QUERY)).se_mean / np.sqrt(fit.scale)
    capacity = (4 * (np.log(60 / 4) + 1) - np.log(0.05 / 4)) / 60
    slacks = [
        (2.0, 3 * fit.ssr),
        (lambda n, delta, d: 1 + d / n, ((1 + 4 / 60) ** 2 - 1) * fit.ssr),
        ("vc", ((1 - np.sqrt(capacity)) ** -2 - 1) * fit.ssr),
        (AdditiveBound(max_loss=3.0), 2 * 60 * 3 * np.sqrt(capacity)),
    ]
    for rule, slack in slacks:
        assert_allclose(model.bound(QUERY, risk_bound=rule), np.sqrt(slack) * root)
    assert np.isinf(LeastSquares().fit(X[:8], Y[:8]).bound(QUERY, risk_bound="vc")).all()


@pytest.mark.parametrize("rule", ["auto", "bootstrap"])
def test_the_bound_holds_under_uneven_noise_where_the_gaussian_rule_fails(rule):
    rng, grid, broken = np.random.default_rng(1), np.linspace(-30, 30, 121)[:, None], []
    for _ in range(150):
        x = rng.normal(size=(200, 1))
        model = LeastSquares().fit(x, x[:, 0] + x[:, 0] ** 2 * rng.normal(size=200))
        gap = np.abs(model.predict(grid) - grid[:, 0])
        broken.append([(gap > model.bound(grid, 0.9, name)).any() for name in (rule, "gaussian")])
    ours, gaussian = np.mean(broken, axis=0)
    assert ours < 0.15 < 0.25 < gaussian
    assert ours > 0.01 or rule == "auto"  # which adds a margin


def test_the_bootstrap_is_the_same_through_a_kernel_as_through_features():
    kernel = KernelRidge(2.0, kernel="linear").fit(X, Y, W).bound(QUERY, 0.8, "bootstrap")
    assert_allclose(LeastSquares(2.0).fit(X, Y, W).bound(QUERY, 0.8, "bootstrap"), kernel, rtol=0.06)


@intercepts
@pytest.mark.parametrize("name", MODELS)
def test_a_constrained_fit_moves_along_the_covariance(name, intercept):
    model = clone(MODELS[name]).set_params(fit_intercept=intercept).fit(X, Y, W)
    before, h = model.predict(QUERY), model.covariance(QUERY)(slice(None))
    assert_allclose(model.covariance(QUERY)(slice(1, 2)), h[1:2], atol=1e-10)
    assert_allclose(h, h.T, atol=1e-10)
    assert_allclose(h.diagonal(), model.leverage(QUERY))
    assert np.linalg.eigvalsh(h)[0] > -1e-10
    reach = model.bound(QUERY, risk_bound=2.0)[0]
    moved = model.constrained(QUERY[0], before[0] + reach)
    assert_allclose(moved.predict(QUERY) - before, reach * h[0] / h[0, 0], atol=1e-8)
    assert moved.objective_ == pytest.approx(4 * model.objective_)
    assert_allclose(model.predict(QUERY), before)


@intercepts
@pytest.mark.parametrize("name", ["least squares", "ridge", "exact"])
def test_a_constrained_fit_is_the_fit_with_a_very_heavy_row(name, intercept):
    model = clone(MODELS[name]).set_params(fit_intercept=intercept)
    heavy = clone(model).fit(np.r_[X, QUERY[:1]], np.r_[Y, 5.0], np.r_[W, 1e7])
    moved = model.fit(X, Y, W).constrained(QUERY[0], 5.0)
    assert_allclose(moved.predict(QUERY), heavy.predict(QUERY), atol=1e-4)
    assert moved.objective_ == pytest.approx(heavy.objective_, rel=1e-4)


def test_a_constrained_kernel_fit_reaches_the_objective_it_reports():
    moved = KernelRidge(**FIXED).fit(X, Y, W).constrained(QUERY[0], 5.0)
    c, K = moved.dual_coef_, RBF()(moved._basis.centers)
    assert moved.objective_ == pytest.approx(W @ (Y - moved.predict(X)) ** 2 + 0.3 * c @ K @ c)
    with pytest.raises(ValueError, match="only predicts"):
        moved.bound(QUERY)


def test_a_row_outside_the_span_has_no_bound_and_any_value_is_free_there():
    model = LeastSquares().fit(np.c_[X, np.zeros(60)], Y)
    query = np.c_[QUERY[:2], [0, 50]]
    assert_allclose(
        model.bound(query, risk_bound=2.0), [LeastSquares().fit(X, Y).bound(QUERY, 0.9, 2)[0], np.inf]
    )
    moved = model.constrained(query[1], 99.0)
    assert_allclose(moved.predict(query), [model.predict(query)[0], 99.0], rtol=1e-6)
    assert moved.objective_ == model.objective_


@pytest.mark.parametrize("standardize", [False, True])
def test_wide_ridge_has_the_leverage_and_constrained_fits_of_the_linear_kernel(standardize):
    options = {"alpha": 2.0, "standardize": standardize}
    wide, y = X.T[:, :8] + QUERY[:3, :1], Y[:3]
    ridge, kernel = LeastSquares(**options).fit(wide, y), KernelRidge(kernel="linear", **options).fit(wide, y)
    query = X.reshape(-1)[:40].reshape(5, 8)
    assert_allclose(ridge.leverage(query), kernel.leverage(query))
    assert_allclose(ridge.covariance(query)(slice(2)), kernel.covariance(query)(slice(2)))
    assert_allclose(*(model.constrained(query[0], 5.0).predict(query) for model in (ridge, kernel)))


@pytest.mark.parametrize("rule", ["auto", "bootstrap", "gaussian", "vc", 2.0])
def test_a_fit_with_no_rows_to_spare_claims_nothing(rule):
    assert np.isinf(LeastSquares().fit(X[:4], Y[:4]).bound(X, risk_bound=rule)).all()


@pytest.mark.parametrize(
    "options", [{"confidence": 95}, {"risk_bound": "normal"}, {"risk_bound": 0.5}, {"risk_bound": None}]
)
def test_a_bad_argument_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LeastSquares().fit(X, Y).bound(QUERY, **options)


def test_auto_is_wider_than_both_rules_and_warns_of_heavy_tails():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(200, 1)), rng.normal(size=200)
    model = LeastSquares().fit(x, noise)
    assert (
        model.bound(x) > np.maximum(model.bound(x, 0.95, "gaussian"), model.bound(x, 0.95, "bootstrap"))
    ).all()
    x[0], noise[0] = 40, 40
    with pytest.warns(DemurWarning, match="dominate this bound"):
        model.fit(x, noise).bound(x)
