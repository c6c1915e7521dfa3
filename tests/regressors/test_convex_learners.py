"""Tuning, robustness, bounds and the estimator interface of the three convex learners."""

import pickle

import numpy as np
import pytest
from sklearn.linear_model import Lasso
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import check_estimator

from demur import EpsilonSVR, HuberSVR, KernelRidge, SparseKernelRegressor, basic
from demur.solvers.convex.pilot import pilot
from demur.solvers.kernels.kernel import Basis, Kernel
from demur.solvers.linalg.exact import ExactProblem
from demur.solvers.rows import Rows

LEARNERS = [HuberSVR, EpsilonSVR, SparseKernelRegressor]
each = pytest.mark.parametrize("learner", LEARNERS)
FIXED = {"kernel": "rbf", "length_scale": 1.0, "standardize": False}
GRID = np.linspace(-3, 3, 30)[:, None]
K, Z = rbf_kernel(GRID, gamma=0.5), np.sinc(GRID[:, 0])


def data(n, seed=0, noise=0.2):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-3, 3, (n, 2))
    return X, np.sin(X[:, 0]) + 0.3 * X[:, 1] + noise * rng.standard_normal(n)


def error(model):
    X, z = data(500, 99, 0.0)
    return np.sqrt(np.mean((model.predict(X) - z) ** 2))


@pytest.mark.parametrize("intercept", [True, False])
def test_hubers_sic_is_unbiased(intercept):
    options = {"threshold": 0.2, "criterion": "sic", "noise_variance": 0.04, "kernel": "precomputed"}
    gaps, terms = [], []
    for y in Z + 0.2 * np.random.default_rng(0).standard_normal((300, len(Z))):
        model = HuberSVR(0.5, fit_intercept=intercept, **options).fit(K, y)
        c = model.dual_coef_
        gaps.append(model.path_.scores[0] - c @ (K @ c - 2 * Z))
        terms.append(2 * c @ (y - Z))
    assert abs(np.mean(gaps)) < 3 * np.std(gaps) / np.sqrt(300) < 0.1 * np.mean(terms)


def test_tuning_the_pilot_does_not_shrink_the_noise():
    x = np.linspace(-3, 3, 40)[:, None]
    basis, gaps = Basis(Kernel("rbf", np.zeros(1), np.full(1, 0.5)), x), []
    for e in 0.2 * np.random.default_rng(0).standard_normal((600, len(x))):
        found = pilot(ExactProblem(basis, Rows(x, np.sinc(x[:, 0]) + e, np.ones(len(x))), False))
        gaps.append(np.mean(found.residuals**2 - e**2) / 0.04)
    assert abs(np.mean(gaps)) < 0.025


def test_hubers_sic_with_unknown_noise_does_not_favour_a_weak_penalty():
    x = np.linspace(-np.pi, np.pi, 50)
    gram, z, gaps = rbf_kernel(x[:, None], gamma=2.0), np.sinc(x), []
    for y in z + 0.2 * np.random.default_rng(0).standard_normal((300, len(z))):
        model = HuberSVR(0.1, threshold=0.27, criterion="sic", kernel="precomputed", fit_intercept=False)
        c = model.fit(gram, y).dual_coef_
        gaps.append(model.path_.scores[0] - c @ (gram @ c - 2 * z))
    assert -0.2 < np.mean(gaps) < 0.6


@pytest.mark.parametrize("intercept", [True, False])
def test_hubers_sic_becomes_ridges(intercept):
    X, y = data(50)
    w = np.linspace(0.5, 2, 50)
    options = {"criterion": "sic", "noise_variance": 0.04, "fit_intercept": intercept, **FIXED}
    huber = HuberSVR([0.05, 1.0], threshold=1e6, **options).fit(X, y, w)
    ridge = KernelRidge([0.05, 1.0], **options).fit(X, y, w)
    np.testing.assert_allclose(huber.path_.scores, ridge.path_.scores, rtol=1e-7)
    np.testing.assert_allclose(huber.predict(X), ridge.predict(X), atol=1e-8)


@pytest.mark.parametrize("wild", [True, False])
def test_basic_of_a_linear_learner_is_its_sic(wild):
    L = np.linalg.inv(K + np.eye(30))
    e = np.random.default_rng(1).normal(0, 0.1 + np.abs(GRID[:, 0]) / 5)
    y, centred = Z + e, e - e.mean()
    covariance = np.diag(e**2) if wild else (np.eye(30) - 1 / 30) * (centred @ centred) / 29
    expected = (L @ y) @ (K @ L @ y - 2 * y) + 2 * np.sum(L * covariance)
    assert basic(lambda t: L @ t, K, y, Z, wild=wild, n_draws=4000) == pytest.approx(expected, abs=0.04)
    with pytest.raises(ValueError, match="30 finite coefficients"):
        basic(lambda t: t[1:], K, y, Z)


def test_the_pilot_is_ridge_without_the_outliers():
    X, y = data(80)
    y[:6] += [9, -9, 4, 1e9, -5, 7]
    w = np.linspace(0.5, 2, 80)
    found = pilot(ExactProblem(Basis(Kernel("rbf", np.zeros(2), np.ones(2)), X), Rows(X, y, w), True))
    assert list(np.flatnonzero(found.outliers)) == list(range(6))
    ridge = KernelRidge(found.alpha, **FIXED)
    np.testing.assert_allclose(found.fitted, ridge.fit(X[6:], y[6:], w[6:]).predict(X), atol=1e-5)
    assert found.held_out[6] == pytest.approx(y[6] - ridge.fit(X[7:], y[7:], w[7:]).predict(X[6:7])[0])
    level = np.linalg.solve(rbf_kernel(X, gamma=0.5) + np.diag(found.alpha / w), np.ones(80))
    np.testing.assert_allclose(found.level, level / level.sum(), atol=1e-8)


@each
@pytest.mark.parametrize("criterion", ["auto", "basic", "cv"])
def test_tuning_is_about_as_good_as_ridges(learner, criterion):
    ratios = [
        error(learner(criterion=criterion, **FIXED).fit(X, y)) / error(KernelRidge(**FIXED).fit(X, y))
        for X, y in (data(120, seed) for seed in range(3))
    ]
    assert np.mean(ratios) < 1.3


@pytest.mark.parametrize("learner", [HuberSVR, EpsilonSVR])
@pytest.mark.parametrize("size", [4.0, 1e9])
def test_outliers_wreck_neither_kernel_nor_penalty(learner, size):
    X, y = data(200)
    dirty = y + size * (np.arange(200) < 20)
    assert error(learner().fit(X, dirty)) < 1.5 * error(learner().fit(X, y))


def test_only_the_automatic_threshold_ignores_rows():
    X, y = data(100)
    y[:3] += 20
    assert list(np.flatnonzero(HuberSVR(**FIXED).fit(X, y).dual_coef_ == 0)) == [0, 1, 2]
    assert HuberSVR(threshold=0.3, **FIXED).fit(X, y).dual_coef_.all()


@each
@pytest.mark.parametrize(("factor", "shift"), [(1e-8, 0.0), (1e6, 1e9)])
def test_results_follow_the_units_of_y(learner, factor, shift):
    X, y = data(70)
    plain, moved = learner().fit(X, y), learner().fit(X, factor * y + shift)
    np.testing.assert_allclose((moved.predict(X) - shift) / factor, plain.predict(X), atol=1e-5)
    np.testing.assert_allclose(moved.bound(X[:1]) / factor, plain.bound(X[:1]), rtol=1e-4)


@each
def test_the_slack_covers_the_best_model(learner):
    options = {HuberSVR: {"threshold": 0.25}, EpsilonSVR: {"epsilon": 0.1}}.get(learner, {})
    X, y = data(600)
    broken, ratios = 0, []
    for seed in range(20):
        train = np.random.default_rng(seed).choice(600, 40)
        model = learner(0.2, **options, **FIXED).fit(X[train], y[train])
        if learner is SparseKernelRegressor:
            design = rbf_kernel(X, X[train], gamma=0.5)
            star = Lasso(0.2 / 80, tol=1e-3, max_iter=9999).fit(design, y)
            f, penalty = star.predict(design[train]), np.abs(star.coef_).sum()
        else:
            if not seed:
                star = learner(0.2 * 600 / 40, **options, **FIXED).fit(X, y)
            f, penalty = star.predict(X[train]), star.dual_coef_ @ (star.predict(X) - star.intercept_)
        excess = model._posed.loss(y[train] - f).sum() + 0.2 * penalty - model.objective_
        ratios.append(model.slack(0.9, "auto") / excess)
        broken += ratios[-1] < 1
    assert broken <= 4
    assert np.median(ratios) < 10


@each
def test_a_refit_or_a_pickle_keeps_nothing_stale(learner):
    (X, y), (X2, y2) = data(40), data(30, 1)
    model = learner(**FIXED).fit(X, y)
    size = len(pickle.dumps(model))
    model.bound(X[:1])
    assert len(pickle.dumps(model)) < 1.2 * size
    assert model.fit(X2, y2).bound(X[:1]) == learner(**FIXED).fit(X2, y2).bound(X[:1])


@each
def test_precomputed_kernels_and_zero_weights(learner):
    X, y = data(60)
    gram, w = rbf_kernel(X, gamma=0.5), 1.0 * (np.arange(60) % 5 > 0)
    expected = learner(**FIXED).fit(X[w > 0], y[w > 0]).predict(X)
    np.testing.assert_allclose(
        learner(kernel="precomputed").fit(gram, y, w).predict(gram), expected, atol=1e-6
    )


@each
def test_copies_of_a_row_are_tuned_as_one_heavier_row(learner):
    X, y = data(50)
    counts = 1 + np.arange(50) % 3
    copies = learner(**FIXED).fit(X.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(copies.predict(X), learner(**FIXED).fit(X, y, counts).predict(X), atol=1e-6)


@each
def test_refusals_name_a_remedy(learner):
    X, y = data(30)
    model = learner(**FIXED).fit(X, y)
    with pytest.raises(ValueError, match="Use 'bootstrap'"):
        model.bound(X, risk_bound="gaussian")
    with pytest.raises(ValueError, match="only predicts"):
        model.constrained(X[0], 1.0).bound(X)
    with pytest.raises(ValueError, match=r"one of .*'basic'"):
        learner(criterion="gcv").fit(X, y)
    with pytest.raises(ValueError, match="Use KernelRidge"):
        learner().fit(*data(5001))


@each
def test_a_constant_target_is_predicted_but_not_bounded(learner):
    X, y = data(20)
    assert np.ptp(learner().fit(0 * X, y).predict(X)) < 1e-9
    model = learner().fit(X, np.full(20, 3.0))
    np.testing.assert_allclose(model.predict(X), 3.0)
    assert np.isinf(model.bound(X[:2])).all()


@each
@pytest.mark.filterwarnings("ignore::demur.DemurWarning")
def test_scikit_learns_checks(learner):
    check_estimator(learner(kernel="rbf", length_scale=3.0), on_skip=None)
