"""Several targets: the ridge models share their work, and the declining ones promise each or all."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from threadpoolctl import threadpool_limits

import demur
from demur import KernelRidge, LeastSquares, LimitChecker, SelectiveRegressor
from demur.solvers.linalg import exact

pytestmark = pytest.mark.filterwarnings("ignore:The best penalty")
FIXED = {"kernel": "rbf", "length_scale": 2.0}


def assays(rows, seed, gaps=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    noise = np.exp(X[:, 2:] / 2) * rng.standard_normal((rows, 3)) * [0.1, 1.0, 30.0]
    Y = X[:, :2] @ [[1, 0, 50], [1, 3, -20]] + noise
    Y[:, 1:][rng.random((rows, 2)) < gaps] = np.nan
    return X, pd.DataFrame(Y, columns=["pH", "mass", "yield"])


@pytest.mark.parametrize("gaps", [0.0, 0.2])
@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (LeastSquares(), 100),
        (LeastSquares("auto"), 100),
        (LeastSquares("auto", criterion="cv", fit_intercept=False), 100),
        (KernelRidge(0.1, **FIXED), 100),
        (KernelRidge(**FIXED), 100),
        (KernelRidge(criterion="sic", **FIXED), 100),
        (KernelRidge(penalty="coef", criterion="gcv", **FIXED), 100),
        (KernelRidge(n_centers=30, **FIXED), 100),
        (KernelRidge(**FIXED), 1100),
    ],
    ids=str,
)
def test_each_target_is_fitted_as_it_would_be_alone(model, rows, gaps):
    (X, Y), new, w = assays(rows, 0, gaps), assays(20, 1)[0], np.arange(rows) % 3 + 1.0
    several = clone(model).fit(X, Y, w)
    for j, name in enumerate(Y):
        known = Y[name].notna().to_numpy()
        alone = clone(model).fit(X[known], Y[name][known], w[known])
        assert several.alpha_[j] == pytest.approx(alone.alpha_)
        assert_allclose(several.predict(new)[:, j], alone.predict(new), rtol=1e-5, atol=1e-6)
        if rows < 1000:
            assert_allclose(several.bound(new)[:, j], alone.bound(new), rtol=1e-4)


def test_targets_on_the_same_rows_share_one_kernel_matrix(monkeypatch):
    made, matrix = [], exact.ExactProblem.matrix
    monkeypatch.setattr(exact.ExactProblem, "matrix", lambda self: made.append(1) or matrix(self))
    (X, Y), (new, truth) = assays(300, 0), assays(500, 1)
    model = KernelRidge().fit(X, Y)
    assert (len(made), model.dual_coef_.shape, model.length_scale_.shape) == (1, (300, 3), (3,))
    assert model.score(new, truth) > 0.75
    assert model.predict(new, return_std=True)[1].shape == (500, 3)
    with pytest.raises(ValueError, match="one target"):
        model.constrained(X[0], 1.0)
    assert model.fit(X, Y["pH"]).predict(new).shape == (500,)


def test_each_target_has_its_own_promise_from_the_rows_that_have_it():
    (X, Y), (new, truth) = assays(1500, 0, gaps=0.4), assays(6000, 1)
    tolerance = {"PH": 0.15, "mass": 1.5, "yield": (np.inf, 30.0)}
    model = SelectiveRegressor(LeastSquares(), tolerance=tolerance).fit(X, pl.from_pandas(Y))
    said = model.decide(new)
    assert said.prediction.shape == said.reason.shape == model.predict(new).shape == (6000, 3)
    for j, name in enumerate(Y):
        promise = model.promises_[name]
        assert promise.rows == Y[name].count()
        assert promise.kept(truth[name], said.prediction[:, j])[said.accepted[:, j]].mean() > 0.9
        assert 0.2 < said.accepted[:, j].mean() < 0.95
    np.testing.assert_array_equal(said.to_frame()["mass_lower"], said.lower[:, 1])
    result = demur.evaluate(model, new, truth.assign(mass=truth["mass"] + 1).iloc[:, ::-1])
    assert (result.verdict, result.target) == ("broken", "mass")
    assert [own.verdict for own in result.targets.values()] == ["kept", "broken", "kept"]
    assert model.calibrate(*assays(900, 2, gaps=0.2)).promises_["mass"].exact
    assert model.retarget(coverage=0.5).accept(new).mean(axis=0) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("calibration", ["loo", "holdout"])
@pytest.mark.parametrize("tolerance", [None, {"pH": 0.2, "mass": 2.0, "yield": 60.0}])
def test_targets_that_go_together_are_right_together(calibration, tolerance):
    (X, Y), (new, truth) = assays(2000, 0, gaps=0.2), assays(8000, 1)
    model = SelectiveRegressor(LeastSquares(), tolerance=tolerance, calibration=calibration, together=True)

    def right_together():
        said = model.decide(new)
        assert (said.accepted[:, 0] == said.accepted.T).all()
        assert said.accepted.mean() > 0.3
        sizes = [promise.tolerance for promise in model.promises_.values()]
        return (np.abs(said.prediction - truth) <= sizes).all(axis=1)[said.accepted[:, 0]]

    model.fit(X, Y)
    assert 0.895 < right_together().mean() < 0.97
    assert demur.evaluate(model, new, truth).overall.within == right_together().sum()
    model.calibrate(*assays(1500, 2, gaps=0.1)).retarget(coverage=0.5)
    assert right_together().mean() > 0.895
    assert "every target is within" in str(model.promise_)
    model.set_params(together=False, tolerance=None, coverage=0.8).fit(X, Y)
    sizes = [promise.tolerance for promise in model.promises_.values()]
    assert (np.abs(model.predict(new) - truth) <= sizes).all(axis=1)[
        model.accept(new).all(axis=1)
    ].mean() < 0.88


def test_several_targets_combine_with_limits_segments_and_pools():
    (X, Y), new = assays(1500, 0, gaps=0.1), assays(800, 1)[0]
    checker = LimitChecker(
        LeastSquares(), at_least={"pH": 0, "mass": 1}, at_most={"yield": 9}, reliability=0.9
    )
    assert set(checker.fit(X, Y).decide(new).verdict.ravel()) <= {"pass", "fail", ""}
    assert "truly at most 9" in str(checker.promises_["yield"])
    X[:, 0], new[:, 0] = X[:, 0] > 0, new[:, 0] > 0
    model = SelectiveRegressor(LeastSquares(), each=0, together=True).fit(
        X, Y, like=new + np.array([0, 0, 0.3])
    )
    accepted = model.accept(new)
    assert accepted.any()
    assert (accepted[:, 0] == accepted.T).all()
    assert "Where 'x0' is '1'" in str(model.promises_["mass", 1])


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"tolerance": {"pH": 1}}, {}, "no value for 'mass', 'yield'"),
        ({"tolerance": {"ph": 1, "mas": 1}}, {}, "Did you mean 'mass'"),
        ({}, {"mass": np.nan}, "Target 'mass': No row has a value"),
        ({"together": True, "each": "prediction"}, {}, "no one prediction"),
        ({"together": True}, {"pH": [1.0, np.nan] * 30, "mass": [np.nan, 1.0] * 30}, "Target 'pH'"),
    ],
)
def test_bad_targets_are_named(options, change, message):
    X, Y = assays(60, 0)
    with pytest.raises(ValueError, match=message):
        SelectiveRegressor(LeastSquares(), **options).fit(X, Y.assign(**change))


@pytest.mark.parametrize("options", [{"together": True}, {"each": "prediction"}])
def test_rows_that_are_shared_among_cores_are_decided_as_they_are_together(monkeypatch, options):
    (X, Y), new = assays(400, 0), assays(301, 1)[0]
    model = SelectiveRegressor(LeastSquares(), **options).fit(X, Y)
    whole = model.decide(new).to_frame()
    monkeypatch.setattr("demur.estimators.fitted._SHARE", 70)
    with threadpool_limits(2):
        pd.testing.assert_frame_equal(model.decide(new).to_frame(), whole)
