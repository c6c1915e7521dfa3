"""The three convex learners against independent solvers, their constrained fits, and the reduction."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVR

from demur import DemurWarning, EpsilonSVR, HuberSVR, LeastSquares, SparseKernelRegressor
from demur.solvers.bounds import reach, within
from demur.solvers.convex import quadratic

cp = pytest.importorskip("cvxpy")  # it has no build for the newest Python

FIXED = {"kernel": "rbf", "length_scale": 1.0, "standardize": False}
LEARNERS = [(HuberSVR, {"threshold": 0.2}), (EpsilonSVR, {"epsilon": 0.1}), (SparseKernelRegressor, {})]
each = pytest.mark.parametrize(("learner", "options"), LEARNERS)
POINT = np.array([0.3, -2.4])


def data(n=40, d=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n, d))
    X[1] = X[0]
    return X, 2 + np.sinc(X[:, 0]) + 0.2 * rng.standard_t(3, n), rng.uniform(0.3, 3, n)


def reference(model, X, y, w, x):
    """CVXPY's objective, its f(x), and the constraints that always hold."""
    K, n = rbf_kernel(np.vstack([X, x]), gamma=0.5), len(y)
    b = cp.Variable() if model.fit_intercept else 0.0
    if isinstance(model, SparseKernelRegressor):
        c = cp.Variable(n)
        f = K[:, :n] @ c + b
        return w @ cp.square(y - f[:n]) + model.alpha * cp.norm1(c), f[n]
    values, vectors = np.linalg.eigh(K)
    theta = cp.Variable(n + 1)
    f = (vectors * np.sqrt(values.clip(0))) @ theta + b
    r = y - f[:n]
    loss = cp.huber(r, model.threshold) if isinstance(model, HuberSVR) else cp.pos(cp.abs(r) - model.epsilon)
    return w @ loss + model.alpha * cp.sum_squares(theta), f[n]


def solved(goal, *constraints):
    return cp.Problem(goal, list(constraints)).solve(cp.CLARABEL, tol_gap_abs=1e-9, tol_gap_rel=1e-9)


@each
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("alpha", "d"), [(1e-3, 1), (1e-3, 2), (0.3, 2), (300.0, 2)])
def test_free_and_constrained_objectives_equal_cvxpys(learner, options, intercept, alpha, d):
    (X, y, w), x = data(d=d), POINT[:d]
    model = learner(alpha, fit_intercept=intercept, **options, **FIXED).fit(X, y, w)
    objective, at = reference(model, X, y, w, x)
    assert model.objective_ == pytest.approx(solved(cp.Minimize(objective)), rel=1e-6)
    for value in (0.0, 3.5):
        moved = model.constrained(x, value)
        assert moved.predict([x])[0] == pytest.approx(value, abs=1e-6)
        assert moved.objective_ == pytest.approx(solved(cp.Minimize(objective), at == value), rel=1e-6)


@each
@pytest.mark.parametrize("intercept", [True, False])
def test_the_bound_is_the_farthest_a_good_model_goes(learner, options, intercept):
    """The objective is convex, so the best model that goes that far must be just at the limit.

    To maximise the distance under the limit says the same, but is a cone program, on which CVXPY's
    solver fails for about one data set in a hundred, and not the same one on every processor.
    """
    X, y, w = data()
    model = learner(0.3, fit_intercept=intercept, **options, **FIXED).fit(X, y, w)
    objective, at = reference(model, X, y, w, POINT)
    farthest, prediction = model.bound([POINT], risk_bound=1.2)[0], model.predict([POINT])[0]
    best = min(solved(cp.Minimize(objective), side * (at - prediction) >= farthest) for side in (-1, 1))
    assert best == pytest.approx(1.2**2 * model.objective_, rel=1e-6)
    slack = model.slack(0.95, 1.2)
    assert [model.within(POINT[None], f * farthest, slack)[0] for f in (0.99, 1.01)] == [False, True]


@pytest.mark.parametrize(("alpha", "epsilon"), [(0.01, 0.1), (1.0, 0.0), (50.0, 0.3), (1.0, 9.0)])
def test_vapnik_agrees_with_libsvm(alpha, epsilon):
    X, y, w = data(150)
    ours = EpsilonSVR(alpha, epsilon=epsilon, **FIXED).fit(X, y, w)
    theirs = SVR(C=1 / (2 * alpha), epsilon=epsilon, gamma=0.5, tol=1e-9).fit(X, y, w)
    np.testing.assert_allclose(ours.predict(X + 0.1), theirs.predict(X + 0.1), atol=2e-4)


@each
def test_a_warm_path_equals_cold_fits(learner, options):
    X, y, w = data(120)
    problem, alphas = learner(1.0, **options, **FIXED).fit(X, y, w)._posed, np.logspace(-4, 3, 8)
    for fit in problem.path(y, alphas):
        assert fit.objective == pytest.approx(problem.solve(y, fit.alpha).objective, rel=1e-7)


@pytest.mark.parametrize("intercept", [True, False])
def test_hubers_derivative_equals_finite_differences(intercept):
    X, y, w = data()
    model = HuberSVR(0.1, threshold=0.2, fit_intercept=intercept, **FIXED).fit(X, y, w)
    problem, steps = model._posed, 1e-5 * np.eye(len(y))
    slopes, inside = problem.slopes(model._solution)
    changes = [problem.solve(y + h, 0.1).coef - problem.solve(y - h, 0.1).coef for h in steps]
    assert 0 < inside.sum() < len(y)
    np.testing.assert_allclose(slopes * inside, np.diag(changes) / 2e-5, rtol=1e-6, atol=1e-6)

    # A row outside the zone has the slope that it would have if moved just inside.
    i = np.flatnonzero(~inside)[0]
    wider = type(problem)(problem.K, w, intercept, problem.noise, np.where(steps[i] > 0, 9.0, 0.2))
    assert slopes[i] == pytest.approx(wider.slopes(model._solution)[0][i], rel=1e-8)


def test_stopping_short_is_reported(monkeypatch):
    monkeypatch.setattr(quadratic, "_PIVOTS", 0)
    with pytest.warns(DemurWarning, match="Raise alpha"):
        SparseKernelRegressor(0.01, **FIXED).fit(*data())


def test_the_reduction_equals_the_closed_form():
    X, y, _ = data()
    model = LeastSquares().fit(X, y)

    def rise(t):
        return model.constrained(POINT, model.predict([POINT])[0] + t).objective_ - model.objective_

    expected = model.bound([POINT], risk_bound=1.5)[0]
    assert reach(rise, 1.25 * model.objective_, 1e-6) == pytest.approx((expected, expected))


def test_the_reduction_on_lopsided_flat_and_walled_objectives():
    assert reach(lambda t: t * t * (4 if t > 0 else 1), 4.0, 1e5) == pytest.approx((2, 1))
    assert reach(lambda t: 0.0 if t > 0 else np.inf, 1.0) == (0.0, np.inf)
    assert reach(lambda t: max(abs(t) - 2, 0), 0.0) == pytest.approx((2, 2))
    assert reach(lambda t: t * t if t < 0.5 else np.inf, 1.0) == pytest.approx((1, 0.5))
    assert not within(lambda t: max(t, 0), 5.0, 1.0)
    assert not within(abs, 5.0, np.inf)
    with pytest.raises(ValueError, match="NaN"):
        within(lambda t: np.nan, 1.0, 1.0)
