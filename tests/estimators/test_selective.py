"""SelectiveRegressor from end to end."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

from demur import DemurWarning, KernelRidge, LeastSquares, SelectiveRegressor

pytestmark = pytest.mark.filterwarnings("ignore:The best penalty")


def draw(n, seed, d=3):
    """The noise grows tenfold along the first feature."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, d))
    return X, 10 + 2 * X[:, 1] + (0.1 + X[:, 0] ** 2) * rng.standard_normal(n)


def table(n, seed):
    X, y = draw(n, seed)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "town": np.where(X[:, 2] > 0.5, "Bath", "York")})
    frame["age"] = np.where(np.arange(n) % 7 == 0, np.nan, X[:, 2])
    return frame, y + (frame.town == "Bath").to_numpy()


def linear(**options):
    return SelectiveRegressor(LeastSquares(), **options)


@pytest.fixture(scope="module")
def default():
    return SelectiveRegressor().fit(*table(500, 0))


def test_the_default_keeps_its_promise_and_answers_the_easy_rows(default):
    X, y = table(5000, 1)
    decisions, promise = default.decide(X), default.promise_
    accepted, errors = decisions.accepted, np.abs(default.predict(X) - y)
    assert accepted.mean() == pytest.approx(0.8, abs=0.06)
    assert (errors[accepted] <= promise.tolerance).mean() > 0.89
    assert errors[accepted].mean() < 0.6 * errors[~accepted].mean()
    assert np.isnan(decisions.prediction).tolist() == (~accepted).tolist()
    assert str(promise).startswith("Answers about 80% of rows like these. In the long run at least 90%")
    assert not promise.exact
    assert "approximate" in str(promise)
    assert list(decisions.to_frame()) == [
        "prediction",
        "accepted",
        "reason",
        "uncertainty",
        "lower",
        "upper",
        "probability",
    ]


def test_unfamiliar_rows_are_declined_naming_the_column(default):
    rows = pd.DataFrame(
        {
            "a": [0.1, 0.1, np.nan, 0.1],
            "b": [50, 0.5, 0.5, 0.5],
            "town": ["Bath", "Oslo", "Bath", "Bath"],
            "age": 0.7,
        }
    )
    decisions = default.decide(rows)
    assert decisions.accepted.tolist() == [False, False, False, True]
    for reason, name in zip(decisions.reason, ["b", "town", "a"], strict=False):
        assert reason.startswith(f"unfamiliar: '{name}'")
    assert np.isinf([decisions.lower[:3], decisions.upper[:3]]).all()


def test_a_decision_does_not_depend_on_the_batch_or_the_frame_library(default):
    X, _ = table(60, 2)
    whole = default.decide(X)
    singly = [default.decide(X.iloc[[i]]) for i in range(60)]
    assert [d.reason[0] for d in singly] == whole.reason.tolist()
    np.testing.assert_allclose([d.upper[0] for d in singly], whole.upper, rtol=1e-9)
    np.testing.assert_allclose(default.decide(pl.from_pandas(X[::-1])).upper[::-1], whole.upper, rtol=1e-9)
    assert len(default.decide(X[:0])) == 0


def test_a_long_batch_is_cut_up_without_a_trace():
    model, X = linear().fit(*draw(200, 0)), draw(40_000, 1)[0]
    np.testing.assert_allclose(model.decide(X).lower[-50:], model.decide(X[-50:]).lower)


@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0.0), (1e-6, 0.0), (1.0, 1e6)])
def test_other_units_answer_the_same_rows(scale, shift):
    (X, y), new = draw(200, 0), draw(300, 1)[0]
    units = np.array([1.0, 1e3, 1e-3])
    plain, moved = SelectiveRegressor().fit(X, y), SelectiveRegressor().fit(X * units, y * scale + shift)
    assert moved.promise_.tolerance == pytest.approx(plain.promise_.tolerance * scale, rel=1e-4)
    assert moved.accept(new * units).tolist() == plain.accept(new).tolist()


@pytest.mark.parametrize("estimator", [LeastSquares(), KernelRidge(), LinearRegression()], ids=str)
def test_a_row_off_the_line_of_two_equal_columns_is_declined(estimator):
    X, y = draw(200, 0)
    X[:, 2] = X[:, 1] * (1 + 1e-13 * np.random.default_rng(0).standard_normal(200))
    decisions = SelectiveRegressor(estimator).fit(X, y).decide([[0.1, 0.5, 0.5], [0.1, 0.5, 0.6]])
    assert decisions.accepted.tolist() == [True, False]
    assert "'x1' and 'x2'" in decisions.reason[1]


@pytest.mark.parametrize(
    ("calibration", "kind"), [("holdout", "groups"), ("loo", "plain"), ("loo", "copies"), ("loo", "groups")]
)
def test_promises_are_rarely_broken(calibration, kind):
    (new, truth), events, answered = draw(4000, 999), [], []
    truth = truth + (kind == "groups") * 0.5 * np.random.default_rng(0).standard_normal(4000)
    for seed in range(24):
        (X, y), groups = draw(200, seed), None
        if kind != "plain":
            rng = np.random.default_rng(seed + 1000)
            y = y + (kind == "groups") * 0.5 * rng.standard_normal(200)
            X, y = np.repeat(X, 3, axis=0), np.repeat(y, 3)
        if kind == "groups":
            groups, X = np.repeat(np.arange(200), 3), X + 1e-3 * rng.standard_normal(X.shape)
        model = linear(calibration=calibration).fit(X, y, groups=groups)
        assert model.promise_.rows == (60 if calibration == "holdout" else 200)
        assert model.promise_.exact == (calibration == "holdout")
        accepted = model.accept(new)
        events.append(model.promise_.kept(truth, model.predict(new))[accepted].mean() < 0.895)
        answered.append(accepted.mean())
    assert stats.binomtest(int(sum(events)), 24, 0.05, alternative="greater").pvalue > 0.01
    assert np.mean(answered) == pytest.approx(0.8, abs=0.04)


def test_intervals_adapt_and_hold_on_both_sides_of_the_threshold():
    (X, y), inside = draw(4000, 99), []
    for seed in range(15):
        d = linear(calibration="holdout").fit(*draw(800, seed)).decide(X)
        hit, noisy = (d.lower <= y) & (y <= d.upper), np.array([r.startswith("noisy") for r in d.reason])
        inside.append([hit[d.accepted].mean(), hit[noisy].mean()])
    np.testing.assert_allclose(np.mean(inside, axis=0), 0.905, atol=0.025)
    assert np.corrcoef(d.upper - d.lower, X[:, 0])[0, 1] > 0.7


@pytest.mark.parametrize(("tolerance", "relative"), [(0.7, False), (0.06, True)])
def test_a_tolerance_answers_part_of_the_rows(tolerance, relative):
    model, (X, y) = linear(tolerance=tolerance, relative=relative).fit(*draw(2000, 0)), draw(8000, 1)
    accepted = model.accept(X)
    assert 0.4 < accepted.mean() < 0.9
    assert model.promise_.coverage == pytest.approx(accepted.mean(), abs=0.04)
    assert (np.abs(model.predict(X) - y) <= tolerance * (y if relative else 1))[accepted].mean() > 0.9


def test_an_impossible_tolerance_declines_everything_until_retargeted():
    X, y = draw(500, 0)
    with pytest.warns(DemurWarning, match="could promise"):
        model = linear(tolerance=0.01).fit(X, y)
    assert not model.accept(X).any()
    assert model.decide(X).reason[0].startswith("uncertified")
    assert model.retarget(coverage=0.48).promise_ in model.offers_
    assert 0.5 <= model.promise_.coverage <= 0.6
    assert model.accept(draw(3000, 1)[0]).mean() == pytest.approx(model.promise_.coverage, abs=0.06)


def test_fresh_rows_make_the_promise_exact_and_training_rows_are_refused():
    X, y = draw(300, 0)
    model = linear().fit(X, y).calibrate(*draw(400, 1))
    assert (model.promise_.exact, model.promise_.rows) == (True, 400)
    with pytest.raises(ValueError, match="trained the model"):
        model.calibrate(X, y)
    new, truth = draw(100, 2)
    with pytest.warns(DemurWarning, match="left out"):
        model.calibrate(np.r_[X[:20], new], np.r_[y[:20], truth])
    assert model.state_.heads[0].evidence.position.tolist() == list(range(20, 120))


def test_order_tries_the_promise_on_the_later_half():
    (X, y), days = draw(300, 0), np.random.default_rng(0).permutation(300)
    model = linear().fit(X, y, order=np.datetime64("2020-01-01") + days)
    assert sorted(days[model.state_.heads[0].evidence.position]) == list(range(150, 300))
    assert not model.promise_.exact


def test_calibration_rows_do_not_make_anything_familiar():
    X, y = table(300, 0)
    aside = linear(calibration="holdout").fit(X, y).state_.heads[0].evidence.position
    X.loc[aside[0], "town"], X.loc[aside[1], "a"], X.loc[aside[2], "b"] = "Hull", 50.0, np.nan
    reasons = linear(calibration="holdout").fit(X, y).decide(X.iloc[aside[:3]]).reason
    assert [reason.split()[:2] for reason in reasons] == [
        ["unfamiliar:", f"'{c}'"] for c in ("town", "a", "b")
    ]


def test_a_row_is_declined_for_its_gravest_fault(default):
    row = pd.DataFrame({"a": [50.0, 50.0], "b": ["0.5", "oops"], "town": ["Hull", "Hull"], "age": [0.5, 0.5]})
    new, unreadable = default.decide(row).reason
    assert new.startswith("unfamiliar: 'town'")
    assert unreadable.startswith("unreadable: 'b'")


def test_rankings_order_rows_as_they_say():
    (X, y), new = draw(300, 0), draw(100, 1)[0]
    model = linear(rank_by="bound").fit(X, y)
    assert np.corrcoef(model.uncertainty(new), model.estimator_.bound(new))[0, 1] == pytest.approx(1)
    distance = np.linalg.norm((new[:, None] - X) / X.std(axis=0), axis=2).min(axis=1)
    np.testing.assert_allclose(linear(rank_by="neighbor").fit(X, y).uncertainty(new), distance)
    np.testing.assert_allclose(linear(rank_by=lambda X: X[:, 0]).fit(X, y).uncertainty(new), new[:, 0])


@pytest.mark.parametrize("frozen", [False, True])
def test_a_pipeline_gets_the_frame_untouched(frozen):
    columns = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    pipeline = make_pipeline(columns, RandomForestRegressor(10, min_samples_leaf=10, random_state=0))
    estimator = FrozenEstimator(pipeline.fit(*table(400, 5))) if frozen else pipeline
    model, (X, y) = SelectiveRegressor(estimator).fit(*table(400, 0)), table(3000, 1)
    np.testing.assert_array_equal(model.predict(X), (pipeline if frozen else model.estimator_).predict(X))
    assert model.promise_.kept(y, model.predict(X))[model.accept(X)].mean() > 0.88
    new = X[:2].assign(a=0.1, town=["Oslo", "Bath"])  # the encoder would raise on the first
    assert model.accept(new).tolist() == [False, True]


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"tolerance": 1, "coverage": 0.5}, {}, "not both"),
        ({"coverage": 80}, {}, "coverage must be"),
        ({"tolerance": -1}, {}, "tolerance must be"),
        ({"reliability": 1}, {}, "reliability must be"),
        ({"rank_by": "best"}, {}, "rank_by must be"),
        ({"calibration": "loo"}, {"order": np.arange(50)}, "does not go with"),
        ({}, {"order": ["May"] * 50}, "order must hold"),
        ({}, {"groups": [1, 2]}, "groups must have"),
        ({}, {"y": np.ones(50)}, "nothing to learn"),
        ({}, {"y": np.full(50, np.nan)}, "y contains NaN"),
        ({}, {"y": np.ones((50, 2))}, "Target 0.*nothing to learn"),
    ],
)
def test_bad_arguments_are_named(options, arguments, message):
    X, y = draw(50, 0)
    with pytest.raises(ValueError, match=message):
        linear(**options).fit(**{"X": X, "y": y} | arguments)


@pytest.mark.filterwarnings("ignore::demur.DemurWarning")
@parametrize_with_checks([linear()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
