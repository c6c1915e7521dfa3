from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import parametrize_with_checks

import demur
from demur import AdditiveBound, DemurWarning, KernelRidge, LeastSquares, PointwiseRegressor
from demur.solvers.bounds import coefficient

SIGMA = 1.2


def data(n, d=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    return X, 2 + X.sum(axis=1) + 0.5 * rng.normal(size=n)


def fixed(learner=KernelRidge, **options):
    return learner(0.5, kernel="rbf", length_scale=1.5, standardize=False, **options)


class Public:
    """Shows only the public protocol of one of our regressors, which forces the general reduction."""

    def __init__(self, inner):
        self.inner, self.fits = inner, 0

    def fit(self, X, y):
        self.objective_ = self.inner.fit(X, y).objective_

    def predict(self, X):
        return self.inner.predict(X)

    def constrained(self, x, value):
        self.fits += 1
        return self.inner.constrained(x, value)


class Quantile:
    """A constant under the pinball loss: its two sides differ."""

    def fit(self, X, y):
        self.y = y
        self.value = min(y, key=self.loss)
        self.objective_ = self.loss(self.value)

    def loss(self, value):
        return np.maximum(0.8 * (self.y - value), 0.2 * (value - self.y)).sum()

    def predict(self, X):
        return np.full(len(X), self.value)

    def constrained(self, x, value):
        return SimpleNamespace(objective_=self.loss(value))


def extremes(features, row, y, penalty):
    """The least and greatest f(x) among models within σ² of the optimum, by a convex solver."""
    cp = pytest.importorskip("cvxpy")
    c, b = cp.Variable(features.shape[1]), cp.Variable()
    objective = cp.sum_squares(features @ c + b - y) + penalty * cp.sum_squares(c)
    limit = [objective <= SIGMA**2 * cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)]
    return [cp.Problem(goal(row @ c + b), limit).solve(cp.CLARABEL) for goal in (cp.Minimize, cp.Maximize)]


def raw(X, x):
    return X, x


def whole_space(X, x):
    values, vectors = np.linalg.eigh(rbf_kernel(np.r_[X, [x]], gamma=1 / 4.5))
    root = vectors * np.sqrt(np.maximum(values, 0))
    return root[:-1], root[-1]


def fixed_centers(X, x):
    K = rbf_kernel(np.r_[X, [x]], X, gamma=1 / 4.5)
    K -= K.mean(axis=1, keepdims=True)  # beside an intercept, the coefficients sum to 0
    return K[:-1], K[-1]


@pytest.mark.parametrize(
    ("estimator", "features"),
    [
        (LeastSquares(), raw),
        (LeastSquares(3.0, standardize=False), raw),
        (fixed(), whole_space),
        (fixed(penalty="coef"), fixed_centers),
    ],
)
def test_closed_form_equals_the_root_finder_and_a_convex_solver(estimator, features):
    (X, y), test = data(25), 0.7 * data(4, seed=1)[0]
    closed, general = (
        PointwiseRegressor(one, 1.0, risk_bound=SIGMA).fit(X, y).decide(test)
        for one in (estimator, Public(estimator))
    )
    solved = [extremes(*features(X, x), y, estimator.alpha) for x in test]
    np.testing.assert_allclose(np.c_[closed.lower, closed.upper], solved, atol=1e-4)
    np.testing.assert_allclose([closed.lower, closed.upper], [general.lower, general.upper], atol=1e-6)


def test_accept_takes_two_fits_a_row_and_agrees_with_decide():
    (X, y), test = data(40), data(60, seed=1)[0]
    model = PointwiseRegressor(Public(LeastSquares()), 0.6, risk_bound=SIGMA).fit(X, y)
    accepted = model.accept(test)
    assert model.estimator_.fits <= 2 * len(test)
    assert 0 < accepted.sum() < len(test)
    np.testing.assert_array_equal(accepted, model.decide(test).accepted)
    np.testing.assert_array_equal(accepted, LeastSquares().fit(X, y).bound(test, risk_bound=SIGMA) < 0.6)


@pytest.mark.parametrize("name", ["HuberSVR", "EpsilonSVR", "SparseKernelRegressor"])
def test_other_losses_are_declined_by_their_own_bound(name):
    (X, y), test = data(30, 2), 0.7 * data(6, 2, seed=1)[0]
    estimator = fixed(getattr(demur, name))
    bound = estimator.fit(X, y).bound(test, risk_bound=SIGMA)
    model = PointwiseRegressor(estimator, np.median(bound), risk_bound=SIGMA).fit(X, y)
    np.testing.assert_allclose(model.uncertainty(test), bound, rtol=1e-5)
    np.testing.assert_array_equal(model.accept(test), bound < np.median(bound))


@pytest.mark.parametrize(
    ("rule", "slack"),
    [
        (SIGMA, lambda optimum: (SIGMA**2 - 1) * optimum),
        (lambda n, delta, d: 1 + d / n + delta, lambda optimum: ((1 + 4 / 50 + 0.05 / 4) ** 2 - 1) * optimum),
        (AdditiveBound(deviation=lambda n, delta, d: 1 / n), lambda optimum: 2.0),
    ],
)
def test_an_uneven_loss_has_each_end_where_its_objective_uses_up_the_slack(rule, slack):
    X, y = data(50)
    model = PointwiseRegressor(Quantile(), 9.0, risk_bound=rule).fit(X, y)
    found, learner = model.decide(X[:1]), model.estimator_
    for end in (found.lower[0], found.upper[0]):
        assert learner.loss(end) - learner.objective_ == pytest.approx(slack(learner.objective_))
    sides = learner.value - found.lower[0], found.upper[0] - learner.value
    assert 0 < 1.1 * min(sides) < max(sides) == pytest.approx(found.uncertainty[0])


def test_coverage_grows_towards_one():
    test = data(2000, seed=1)[0]
    shares = [PointwiseRegressor(epsilon=0.2).fit(*data(n)).accept(test).mean() for n in (20, 150, 400, 5000)]
    assert shares[0] == 0 < shares[1] < shares[2] < shares[3] == 1


@pytest.mark.parametrize("rule", ["bootstrap", "gaussian"])
def test_answers_are_within_epsilon_of_the_best_model_as_often_as_claimed(rule):
    test = data(500, seed=10**6)[0]
    best, outside, wrong, answered = 2 + test.sum(axis=1), 0, 0, 0
    for seed in range(200):
        found = PointwiseRegressor(None, 0.45, 0.8, rule).fit(*data(40, seed=seed)).decide(test)
        outside += ((best < found.lower) | (best > found.upper)).any()
        wrong += (np.abs(found.prediction - best)[found.accepted] >= 0.45).any()
        answered += found.accepted.mean()
    assert wrong <= outside <= 52  # 20% of 200, and two deviations
    assert outside >= 10
    assert answered > 60


def test_a_row_outside_the_training_span_has_no_bound():
    X, y = data(100)
    X[:, 2] = X[:, 0] - X[:, 1]
    found = PointwiseRegressor(epsilon=1e6).fit(X, y).decide([[0.5, 0.25, 0.25], [0.5, 0.25, 0.251]])
    assert found.accepted.tolist() == [True, False]
    assert (found.lower[1], found.upper[1], found.uncertainty[1]) == (-np.inf, np.inf, np.inf)
    assert np.isnan(found.prediction[1])
    assert found.reason[1].startswith("uncertain:")


@pytest.mark.parametrize("rule", ["auto", "bootstrap", "gaussian", "vc", SIGMA, AdditiveBound(1.0)])
@pytest.mark.parametrize("n", [3, 4])
def test_a_fit_with_no_rows_to_spare_declines_everything(rule, n):
    X, y = data(n)
    with pytest.warns(DemurWarning, match="Every row will be declined"):
        model = PointwiseRegressor(epsilon=1e6, risk_bound=rule).fit(X, y)
    assert not model.accept(X).any()
    assert np.isinf(model.uncertainty(X)).all()
    assert np.isfinite(model.predict(X)).all()


def test_a_far_value_is_judged_by_the_bound_but_hides_no_other_problem():
    X, y = data(200, 2)
    frame = pd.DataFrame({"u": X[:, 0], "v": X[:, 1], "kind": np.where(y > 2, "a", "b")})
    model = PointwiseRegressor(epsilon=50.0).fit(frame, y)
    cells = [[20, 0, "a"], [1e4, 0, "a"], [1e300, 0, "a"], [20, "oops", "a"], [20, None, "a"], [20, 0, "c"]]
    rows = pd.DataFrame(cells, columns=frame.columns)
    found = model.decide(rows)
    kinds = ["", "uncertain", "uncertain", "unreadable", "unfamiliar", "unfamiliar"]
    assert [reason.partition(":")[0] for reason in found.reason] == kinds
    assert np.isfinite(found.upper - found.lower).tolist() == [True] * 2 + [False] * 4
    np.testing.assert_array_equal(model.accept(rows), found.accepted)
    assert [model.decide(rows[i : i + 1]).reason[0] for i in range(6)] == found.reason.tolist()


@pytest.mark.parametrize("sparse", [False, True])
def test_fixed_centres_give_no_false_comfort_far_away(sparse):
    rng = np.random.default_rng(0)
    X = np.repeat([[0.0, 0], [20, 0], [0, 20]], 20, axis=0) + 0.5 * rng.normal(size=(60, 2))
    estimator = fixed(demur.SparseKernelRegressor) if sparse else fixed(penalty="coef")
    model = PointwiseRegressor(estimator, 100.0, risk_bound=SIGMA).fit(X, rng.normal(size=60))
    rows = np.array([X[0], [10, 10], [500, 0]])
    assert (model.estimator_.bound(rows, risk_bound=SIGMA) < 100).all()
    assert model.accept(rows).tolist() == [True, False, False]
    assert all(reason.startswith("unfamiliar:") for reason in model.decide(rows).reason[1:])


def test_the_coefficient_is_the_supremum_of_its_definition():
    X, y = data(300)
    A, epsilon = np.c_[np.ones(300), X], 0.3
    # The ball of radius 1 is the image of the unit ball under the inverse root of the second moments.
    spread = 2 * np.linalg.norm(np.linalg.solve(np.linalg.cholesky(A.T @ A / 300), A.T), axis=0)
    slow = max(np.mean(r * spread > epsilon) / r for r in np.geomspace(0.01, 1, 5000))
    model = PointwiseRegressor(epsilon=epsilon).fit(X[:50], y[:50])
    assert model.coverage_floor(X).coefficient == pytest.approx(slow, rel=2e-3)
    assert coefficient(np.full(7, 4.0), 0.5) == 8


def test_the_floor_holds_and_says_when_it_is_vacuous():
    pool = data(2000, seed=1)[0]
    few, many = (PointwiseRegressor(epsilon=0.5).fit(*data(n)).coverage_floor(pool) for n in (90, 20_000))
    assert few.vacuous
    assert few.observed > 0.3
    assert "vacuous" in str(few)
    assert 0.5 < many.floor < many.observed
    assert "vacuous" not in str(many)


def test_the_floor_is_theorem_3_8():
    X, y = data(500)
    model = PointwiseRegressor(epsilon=5.0, risk_bound=SIGMA).fit(X, y)
    risk, found = np.mean((model.predict(X) - y) ** 2), model.coverage_floor(X)
    assert found.floor == pytest.approx(1 - found.coefficient * np.sqrt((SIGMA**2 - 1) * 2 * SIGMA * risk))
    model.set_params(risk_bound=AdditiveBound(deviation=lambda *_: 0.01)).fit(X, y)
    assert model.coverage_floor(X).radius == pytest.approx(0.2)


def test_the_default_epsilon_follows_the_units_of_y():
    (X, y), test = data(300), data(200, seed=1)[0]
    small, large = (PointwiseRegressor().fit(X, y * unit).accept(test) for unit in (1e-6, 1e6))
    assert 0 < small.sum() < len(test)
    np.testing.assert_array_equal(small, large)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 0}, "epsilon"),
        ({"confidence": 95}, "confidence"),
        ({"risk_bound": "magic"}, "risk_bound"),
        ({"risk_bound": 0.5}, "at least 1"),
        ({"estimator": Ridge()}, "SelectiveRegressor takes any"),
        ({"estimator": Quantile()}, "own learner"),
        ({"estimator": KernelRidge(kernel="precomputed")}, "precomputed"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        PointwiseRegressor(**options).fit(*data(30))


def test_the_floor_refuses_what_it_cannot_estimate():
    X, y = data(30)
    with pytest.raises(ValueError, match="only for LeastSquares"):
        PointwiseRegressor(fixed()).fit(X, y).coverage_floor(X)
    with pytest.raises(ValueError, match="Give many more"):
        PointwiseRegressor().fit(X, y).coverage_floor(X[:4])


@pytest.mark.filterwarnings("ignore::demur.DemurWarning")
@parametrize_with_checks([PointwiseRegressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_target_whose_index_disagrees_with_the_rows_is_never_paired_by_position():
    X = pd.DataFrame({"a": np.linspace(0, 1, 50)})
    y = 2 * X["a"] + np.random.default_rng(0).normal(0, 0.01, 50)
    for model in (PointwiseRegressor(), LeastSquares()):
        with pytest.raises(ValueError, match="different orders"):
            model.fit(X, y[::-1])


def test_a_censored_target_is_refused_and_not_dropped():
    with pytest.raises(ValueError, match=">15"):
        PointwiseRegressor().fit(np.arange(30.0)[:, None], [*map(str, range(29)), ">15"])
