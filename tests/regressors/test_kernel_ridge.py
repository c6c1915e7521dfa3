"""Exact kernel ridge against scikit-learn and against refitting."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import kernel_ridge
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict

from demur import DemurWarning, KernelRidge, LeastSquares

pytestmark = pytest.mark.filterwarnings("ignore:The best penalty")
FIXED = {"kernel": "rbf", "length_scale": 1.5, "standardize": False}
rng = np.random.default_rng(0)
X, QUERY, W = rng.normal(size=(40, 3)), 1.5 * rng.normal(size=(9, 3)), rng.uniform(0.3, 3, 40)
Y = 2 + np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=40)


@pytest.mark.parametrize("w", [None, W])
@pytest.mark.parametrize(("kernel", "gamma"), [("rbf", 0.5), ("linear", None), ("polynomial", None)])
def test_predictions_equal_scikit_learn(kernel, gamma, w):
    ours = KernelRidge(0.3, kernel=kernel, length_scale=1, standardize=False, fit_intercept=False)
    theirs = kernel_ridge.KernelRidge(0.3, kernel=kernel, gamma=gamma).fit(X, Y, w)
    assert_allclose(ours.fit(X, Y, w).predict(QUERY), theirs.predict(QUERY))
    assert_allclose(ours.dual_coef_, theirs.dual_coef_)


@pytest.mark.parametrize("intercept", [False, True])
def test_mean_and_deviation_equal_a_gaussian_process(intercept):
    prior = ConstantKernel(0.04 / 0.3) * RBF(1.5) + ConstantKernel(1e5 if intercept else 1e-20)
    process = GaussianProcessRegressor(prior, alpha=0.04 / W, optimizer=None).fit(X, Y)
    model = KernelRidge(0.3, noise_variance=0.04, fit_intercept=intercept, **FIXED).fit(X, Y, W)
    assert_allclose(model.predict(QUERY, return_std=True), process.predict(QUERY, return_std=True), atol=1e-5)


def test_the_coef_penalty_is_ridge_on_the_kernel_columns():
    model = KernelRidge(0.3, penalty="coef", fit_intercept=False, **FIXED).fit(X, Y)
    assert_allclose(model.dual_coef_, Ridge(0.3, fit_intercept=False).fit(RBF(1.5)(X), Y).coef_)
    K = RBF(1.5)(X) - RBF(1.5)(X).mean(axis=1, keepdims=True)
    model, ridge = model.set_params(fit_intercept=True).fit(X, Y), Ridge(0.3).fit(K, Y)
    assert_allclose(model.predict(X), ridge.predict(K))
    assert model.objective_ == pytest.approx(
        np.sum((Y - ridge.predict(K)) ** 2) + 0.3 * np.sum(ridge.coef_**2)
    )


@pytest.mark.parametrize("options", [{}, {"penalty": "coef", **FIXED}])
def test_a_whole_weight_is_a_repeated_row(options):
    counts = np.arange(40) % 4
    weighted = KernelRidge(**options).fit(X, Y, counts)
    repeated = KernelRidge(**options).fit(X.repeat(counts, axis=0), Y.repeat(counts))
    assert_allclose(weighted.predict(QUERY), repeated.predict(QUERY), atol=1e-5)


@pytest.mark.parametrize("criterion", ["auto", "sic", "cv"])
def test_precomputed_and_callable_kernels_equal_the_named_one(criterion):
    w, kernel = np.r_[0, W[1:-1], 0], RBF(1.5)
    named = KernelRidge(criterion=criterion, **FIXED).fit(X, Y, w)
    called = KernelRidge(criterion=criterion, kernel=kernel, standardize=False).fit(X, Y, w)
    given = KernelRidge(criterion=criterion, kernel="precomputed").fit(kernel(X), Y, w)
    assert_allclose(called.predict(QUERY, return_std=True), named.predict(QUERY, return_std=True), atol=1e-6)
    assert_allclose(given.predict(kernel(QUERY, X)), named.predict(QUERY), atol=1e-6)
    with pytest.raises(ValueError, match=r"k\(x, x\)"):
        given.bound(kernel(QUERY, X))


def test_scikit_learn_splits_a_precomputed_kernel_rightly():
    given = cross_val_predict(KernelRidge(0.3, kernel="precomputed"), RBF(1.5)(X), Y)
    assert_allclose(given, cross_val_predict(KernelRidge(0.3, **FIXED), X, Y))


def test_a_kernel_matrix_in_single_precision_fits_noise_free_data():
    x = np.linspace(0, 3, 600)[:, None]
    K, y = RBF()(x).astype(np.float32), np.sin(x[:, 0])
    assert_allclose(KernelRidge(kernel="precomputed").fit(K, y).predict(K), y, atol=0.01)


@pytest.mark.parametrize(
    ("K", "message"), [(X, "square"), (np.tril(RBF()(X)), "symmetric"), (1 - RBF()(X), "positive semi")]
)
def test_a_matrix_that_is_no_kernel_is_refused(K, message):
    with pytest.raises(ValueError, match=message):
        KernelRidge(kernel="precomputed").fit(K, Y)


def test_a_penalty_lost_in_rounding_is_reported():
    with pytest.warns(DemurWarning, match="digits"), pytest.warns(DemurWarning, match="rounding error"):
        KernelRidge(1.0, kernel="polynomial", standardize=False).fit(1e5 + X, Y)


@pytest.mark.parametrize(("rows", "centers"), [(16_001, 16_001), (9_000, 8_001)])
def test_a_solve_that_is_too_large_is_refused(rows, centers):
    with pytest.raises(ValueError, match=r"at most .* n_centers"):
        KernelRidge(n_centers=centers).fit(np.zeros((rows, 1)), np.zeros(rows))


def test_a_solve_beyond_the_free_memory_is_refused(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 2**28}))
    with pytest.raises(MemoryError, match="GB is free"):
        KernelRidge().fit(np.zeros((7000, 1)), np.zeros(7000))


def test_partial_fit_is_one_fit_while_the_rows_are_few():
    model, whole = KernelRidge(**FIXED), KernelRidge(**FIXED).fit(X, Y, W)
    for part in np.split(np.arange(40), [1, 3, 25]):
        model.partial_fit(X[part], Y[part], W[part])
    assert_allclose(model.predict(QUERY, return_std=True), whole.predict(QUERY, return_std=True))


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("model", [KernelRidge(0.3, **FIXED), LeastSquares(0.3, standardize=False)], ids=repr)
def test_leaving_out_groups_equals_refitting(model, intercept):
    model = clone(model).set_params(fit_intercept=intercept)
    groups = np.r_[np.arange(30) % 7, 7:17]
    signals = model.fit_held_out(model._rows(X, Y, W), groups)
    for held in (groups == code for code in range(17)):
        for name, refitted in clone(model).fit(X[~held], Y[~held], W[~held]).signals(X[held]).items():
            assert_allclose(signals[name][held], refitted, 1e-6)


@pytest.mark.parametrize("model", [KernelRidge(), LeastSquares("auto")], ids=repr)
@pytest.mark.parametrize("flips", [0.0, 0.1])
def test_rows_that_agree_because_values_are_coarse_are_not_taken_for_copies(model, flips):
    x = np.arange(200.0) % 2
    y = np.abs(x - (np.random.default_rng(0).random(200) < flips))
    assert_allclose(model.fit(x[:, None], y).predict([[0], [1]]), [y[::2].mean(), y[1::2].mean()], atol=0.02)


@pytest.mark.parametrize("options", [{"alpha": 0.1}, {"alpha": [0.1, 1]}, {"alpha": 0.1, "penalty": "coef"}])
def test_length_scales_are_learned_for_the_penalty_that_is_used(options):
    y = X[:, 0] + 0.1 * np.cos(np.arange(40))  # left free, the search takes huge scales and a tiny penalty
    assert KernelRidge(**options).fit(X, y).score(X, y) > 0.95
