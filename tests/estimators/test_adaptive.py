"""The promise over time: its bound under attack, its pauses, its labels, and `backtest`."""

from copy import deepcopy
from dataclasses import replace
from math import inf, sqrt

import joblib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.signal import lfilter
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import demur
from demur import AdaptiveRegressor, DemurWarning, KernelRidge, LeastSquares, SelectiveRegressor, backtest
from demur.estimators.adaptive import tracker
from demur.promises.ledger import CREDIT, Ledger
from demur.solvers.rows import Rows

pytestmark = pytest.mark.filterwarnings("ignore:The best penalty", "ignore:None of the last")


def stream(rows, seed, drift=0.0):
    rng = np.random.default_rng(seed)
    X = rng.random((rows, 3))
    return X, 10 + 2 * X[:, 1] + (0.1 + X[:, 0] ** 2) * rng.standard_normal(rows) + drift * np.arange(rows)


def table(rows, seed, towns=("Bath", "York")):
    X, y = stream(rows, seed)
    rng = np.random.default_rng(seed + 99)
    days = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(rng.integers(0, 300, rows), "D")
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "town": rng.choice(towns, rows), "day": days})
    return frame, y + (frame["town"] == "Hull").to_numpy()


@pytest.fixture(scope="module")
def fitted():
    return AdaptiveRegressor(LeastSquares()).fit(*stream(800, 0))


@pytest.fixture
def model(fitted):
    return deepcopy(fitted)


def feed(model, X, y, step=50):
    """Each row's reason, and whether it was answered and missed."""
    said = []
    for at in range(0, len(y), step):
        said.append(model.decide(X[at : at + step]))
        model.update(X[at : at + step], y[at : at + step], said[-1])
    prediction = np.concatenate([one.prediction for one in said])
    return np.concatenate([one.reason for one in said]), np.abs(prediction - y) > model.promise_.tolerance


@pytest.mark.parametrize("seed", range(5))
def test_the_debt_is_the_worst_excess_of_any_recent_stretch_less_the_credit(seed):
    rng, ledger = np.random.default_rng(seed), Ledger(0.9)
    missed = rng.random(3000) < np.repeat(rng.choice([0.0, 0.1, 0.3], 10), 300)
    for part in np.split(missed, np.sort(rng.integers(0, 3000, 20))):
        ledger = ledger.after(len(part), part)
    tails = np.r_[0, np.cumsum((missed - 0.1)[::-1])]
    assert ledger.debt == pytest.approx(max(tails[-1], tails.max() - CREDIT))


ATTACKS = {
    "every answer misses": lambda said, rng, at: said.accepted,
    "bait and switch": lambda said, rng, at: np.full(len(said), said.accepted.any()),
    "just too often": lambda said, rng, at: said.accepted & (rng.random(len(said)) < 0.16),
    "good, then bad": lambda said, rng, at: np.full(len(said), at % 900 > 600),
}


@pytest.mark.parametrize(("step", "delay"), [(10, 0), (40, 2)])
@pytest.mark.parametrize("attack", ATTACKS)
def test_no_adversary_gets_more_misses_than_the_bound(model, attack, step, delay):
    """The adversary sees each decision, and then makes the answer exactly right or just wrong."""
    rng, waiting, excess, answers = np.random.default_rng(0), [], 0.0, 0
    tolerance = model.promise_.tolerance
    for at in range(0, 100 * step if step < 20 else 2000, step):
        said = model.decide(X := rng.random((step, 3)))
        wrong = ATTACKS[attack](said, rng, at)
        waiting.append((X, model.predict(X) + 1.5 * tolerance * wrong * rng.choice([-1, 1], step), said))
        if len(waiting) > delay:
            X, y, said = waiting.pop(0)
            model.update(X, y, said)
            excess += np.sum((np.abs(said.prediction - y) > tolerance)[said.accepted] - 0.1)
            answers, ledger, outstanding = answers + said.accepted.sum(), model.ledger_, step * (delay + 1)
            assert (ledger.answers, ledger.misses - 0.1 * answers) == (answers, pytest.approx(excess))
            assert excess <= 15 + sqrt(ledger.rows / 2) + ledger.late + outstanding
            assert ledger.late <= outstanding
    assert answers > 20


GARBAGE = {
    "noise": lambda y, rng: rng.normal(0, 1e3, len(y)),
    "near noise": lambda y, rng: y + rng.normal(0, 10, len(y)),
    "stuck": lambda y, rng: np.zeros(len(y)),
    "offset": lambda y, rng: y + 100,
}


@pytest.mark.parametrize(
    ("garbage", "step"), [*((name, 25) for name in GARBAGE), ("noise", 5), ("noise", 200)]
)
def test_it_stops_for_garbage_and_comes_back(model, garbage, step):
    before = (feed(model, *stream(600, 1))[0] == "").mean()
    X, y = stream(1000, 2)
    reasons, missed = feed(model, X, GARBAGE[garbage](y, np.random.default_rng(0)), step)
    stop = [reason.startswith("paused") for reason in reasons].index(True)
    assert missed[:stop].sum() <= 20 + step
    assert garbage in ("stuck", "offset") or not missed[stop:].any()
    feed(model, *stream(800, 3), step=max(step, 25))
    reasons, missed = feed(model, *stream(1000, 4))
    assert (reasons == "").mean() > before - (0.12 if step < 200 else 0.2)  # a large batch leaves a debt
    assert missed.sum() < 0.12 * (reasons == "").sum()


@pytest.mark.parametrize(("drift", "jump"), [(0.002, 0), (0, 3), (0, 100)])
def test_it_follows_a_change_that_breaks_a_frozen_model(model, drift, jump):
    X, y = stream(2400, 1, drift)
    reasons, missed = feed(model, X, y + jump, 24)
    assert (reasons[-1000:] == "").mean() > 0.55
    assert missed.sum() < 0.12 * (reasons == "").sum()
    frozen = SelectiveRegressor(LeastSquares()).fit(*stream(800, 0))
    assert demur.evaluate(frozen, X, y + jump).verdict == "broken"


def test_only_update_changes_it_and_never_its_tolerance(model):
    X, y = stream(200, 1)
    model.decide(X)  # fills the caches
    before, tolerance = joblib.hash(model), model.promise_.tolerance
    said = model.decide(X)
    assert joblib.hash(model) == before
    np.testing.assert_allclose(model.decide(X[7:8]).upper, said.upper[7:8])
    np.testing.assert_allclose(model.predict(X)[said.accepted], said.prediction[said.accepted])
    assert said.accepted.mean() == pytest.approx(0.8, abs=0.12)
    assert model.set_params(tolerance=9.0).update(X, y).promise_.tolerance == tolerance
    assert "Whatever the data do" in str(model.promise_)


def test_the_ledger_counts_what_was_said_and_each_label_once(model):
    X, y = stream(300, 1)
    said = model.decide(X)
    late = np.random.default_rng(0).permutation(300)
    for some in np.split(late, 3):
        model.update(X[some], np.where(some % 5, y[some], np.nan), said[some].to_frame())
    known = said.accepted & (np.arange(300) % 5 > 0)
    counts = 240, known.sum(), (np.abs(said.prediction - y) > model.promise_.tolerance)[known].sum()
    assert (model.ledger_.rows, model.ledger_.answers, model.ledger_.misses) == counts
    with pytest.warns(DemurWarning, match="240 of these rows were given before"):
        assert model.update(X, y, said).ledger_.rows == 300
    model.decide(stream(20, 2)[0])
    model.update(*stream(20, 2))
    with pytest.warns(DemurWarning, match="given before"):
        assert model.update(*stream(20, 2)).ledger_.rows == 320
    rows = [0, 1, 2, 0, 1, 2, 3, 4, 5]
    assert model.update(X[rows], y[rows], said[rows], keys=list("abcabcdef")).ledger_.rows == 326
    assert (
        model.update(X[[0, 9, 5]], y[[0, 9, 5]], said[[0, 9, 5]], keys=["a", "g", " f"]).ledger_.rows == 327
    )


def test_labels_for_declined_rows_alone_get_a_warning(model):
    X, y = stream(200, 1)
    said = model.decide(X)
    with pytest.warns(DemurWarning, match="only declined rows"):
        model.update(X, np.where(said.accepted, np.nan, y), said)


def test_an_interrupted_update_loses_nothing(model, monkeypatch, tmp_path):
    X, y = stream(900, 1)
    expected = deepcopy(model).update(X, y).decide(X).upper
    with monkeypatch.context() as patch:
        patch.setattr(tracker, "scored", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            model.update(X, y)
    assert model.ledger_.rows == 0
    np.testing.assert_array_equal(model.update(X, y).decide(X).upper, expected)


@pytest.mark.parametrize("estimator", [LeastSquares(), KernelRidge(kernel="rbf", length_scale=3)], ids=str)
def test_it_carries_on_identically_from_a_file_and_learns_a_new_category(estimator, tmp_path):
    model, (X, y) = AdaptiveRegressor(estimator).fit(*table(300, 0)), table(900, 1, ("Bath", "Hull"))
    y[150:250] += 50
    reasons = feed(model, X[:200], y[:200])[0]
    assert reasons[X["town"][:200] == "Hull"][0].startswith("unfamiliar: 'town'")
    demur.save(model, tmp_path / "model.demur")
    loaded = demur.load(tmp_path / "model.demur")
    np.testing.assert_array_equal(*(feed(one, X[200:], y[200:])[0] for one in (model, loaded)))
    np.testing.assert_array_equal(model.decide(X).lower, loaded.decide(X).lower)
    assert model.ledger_ == loaded.ledger_
    assert loaded.accept(X[X["town"] == "Hull"]).mean() > 0.4


def test_its_file_stops_growing(model, monkeypatch, tmp_path):
    monkeypatch.setattr("demur.estimators.adaptive.stream.MOST_KEYS", 5000)
    sizes = []
    for seed in range(1, 4):
        X, y = stream(4000, seed)
        demur.save(model.update(X, y, model.decide(X), keys=np.arange(4000) + 4000 * seed), tmp_path / "m")
        sizes.append((tmp_path / "m").stat().st_size)
    assert max(sizes) < 2.1 * min(sizes)  # the model from before a refit may be kept as well
    with pytest.raises(ValueError, match="remembers 5,000 keys"):
        model.update(*stream(6000, 9), keys=np.arange(6000))


@pytest.mark.parametrize(
    "model",
    [LeastSquares(), KernelRidge(0.3, kernel="rbf", length_scale=1.0, standardize=False)],
    ids=str,
)
def test_a_ridge_model_takes_new_rows_as_a_refit_would(model):
    (X, y), w, new = stream(150, 0), np.arange(150) % 3 + 1.0, stream(30, 1)[0]
    extended = model.fit(X[:100], y[:100], w[:100]).with_rows(Rows(X[100:], y[100:], w[100:]))
    np.testing.assert_allclose(extended.predict(new), model.fit(X, y, w).predict(new), rtol=1e-8)


def test_it_wraps_a_pipeline_and_takes_a_relative_side():
    encode = make_column_transformer((OneHotEncoder(), ["town"]), ("passthrough", ["a", "b"]))
    model = AdaptiveRegressor(make_pipeline(encode, LinearRegression()), tolerance=(inf, 0.03), relative=True)
    X, y = table(1500, 0)
    result = backtest(model, X, y, start=400, step=50)
    said = result.decisions
    assert np.mean(said.prediction[said.accepted] <= 1.03 * y[400:][said.accepted]) == result.within > 0.88
    assert result.answered > 0.5
    assert result.model.state_.follower.tracker.trained > 400


@pytest.mark.parametrize("kind", [AdaptiveRegressor, SelectiveRegressor])
def test_a_backtest_never_sees_the_future(kind):
    (X, y), shuffled = stream(900, 0, 0.002), np.random.default_rng(0).permutation(900)
    pace = {"start": 400, "step": 20, "delay": 60}
    first = backtest(kind(LeastSquares()).fit(X, y), X, y, **pace)
    X[700:], y[640:] = X[700:] + 0.3, y[640:] + 50
    second = backtest(kind(LeastSquares()), X[shuffled], y[shuffled], order=shuffled, **pace)
    np.testing.assert_array_equal(first.decisions.upper[:300], second.decisions.upper[:300])
    assert first.ledger.rows == second.ledger.rows == 500
    assert second.ledger.misses / second.ledger.answers > first.ledger.misses / first.ledger.answers


def test_a_backtest_is_the_loop_that_a_user_would_write(model, tmp_path):
    X, y = stream(500, 1, 0.003)
    result = backtest(model, X, y, start=0, step=50)
    reasons, missed = feed(model, X, y)
    assert result.decisions.reason.tolist() == reasons.tolist()
    assert result.ledger == model.ledger_
    periods = result.to_frame()
    assert (periods["rows"] * periods["answered"]).sum() == pytest.approx((reasons == "").sum())
    assert periods["misses"].iloc[-1] == missed.sum()
    assert all(ax.has_data() for ax in result.plot(Figure().subplots(2)))
    result.to_html(tmp_path / "report.html")
    assert "Period by period" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert 60 < backtest(model, *stream(500, 2), start=0, labelled=0.2).ledger.rows - 500 < 140


@pytest.mark.parametrize("seed", range(4))
def test_fitted_to_a_drifting_history_it_answers_about_the_share_that_it_states(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((1200, 2))
    y = 5 * X[:, 0] + rng.normal(0, 0.1 + X[:, 1]) + np.arange(1200) / 300
    model = demur.AdaptiveRegressor(demur.LeastSquares()).fit(X[:1100], y[:1100])
    said = model.decide(X[1100:])
    assert said.accepted.mean() == pytest.approx(model.promise_.coverage, abs=0.2)
    assert model.promise_.kept(y[1100:], said.prediction)[said.accepted].mean() > 0.8


def wandering(seed, kind):
    """The level, a slope or the noise follows a slow autoregression."""
    rng, (X, y) = np.random.default_rng(seed), stream(3000, seed)
    slow, error = lfilter([0.06], [1, -0.998], rng.normal(size=3000)), y - 10 - 2 * X[:, 1]
    return X, y + slow * {"level": 0.2, "slope": X[:, 2] - 0.5, "noise": 0.25 * error}[kind]


@pytest.mark.parametrize("kind", ["level", "slope", "noise"])
def test_with_labels_168_rows_late_it_keeps_near_the_promised_share(model, kind):
    result = backtest(model, *wandering(5, kind), start=0, delay=168)
    assert result.within >= 0.89
    assert result.answered > 0.3


def test_its_distribution_and_probability_follow_a_drift(model):
    X, y = stream(2000, 1, 0.002)
    feed(model, X[:1400], y[:1400])
    y = y[1400:] - 0.002 * np.arange(600)  # the drift stops
    likely, said = model.distribution(X[1400:]), model.decide(X[1400:])
    shares = (y[:, None] <= likely.quantile([0.1, 0.5, 0.9])).mean(axis=0)
    np.testing.assert_allclose(shares, [0.1, 0.5, 0.9], atol=0.08)
    right = model.promise_.kept(y, model.predict(X[1400:]))
    for rows in (said.probability > 0.85, said.probability <= 0.85):
        assert said.probability[rows].mean() == pytest.approx(right[rows].mean(), abs=0.1)


def test_the_worse_its_record_the_fewer_answers_it_leaves_outstanding(fitted):
    follower = fitted.state_.follower
    for debt in (10.0, 25.0):
        poor = replace(follower, ledger=Ledger(0.9, rows=800, debt=debt))
        assert poor.coverage > 0.5
        assert 0 < 168 * replace(poor, delay=168).coverage <= 2.1 * poor.ledger.left
    assert (
        replace(follower, ledger=Ledger(0.9, 4000, 3000, 250, debt=-20.0), pressure=-20.0, delay=168).coverage
        > 0.7
    )


@pytest.mark.parametrize("target_too", [False, True])
def test_one_wild_row_that_was_declined_does_not_spoil_a_refit(target_too):
    rng = np.random.default_rng(0)
    X = rng.random((2100, 2))
    y = 10 * X[:, 0] + rng.normal(size=2100)
    X[700, 0], y[700] = 5e4, -9e4 if target_too else y[700]
    model = demur.AdaptiveRegressor(demur.LeastSquares(), tolerance=2.5).fit(X[:600], y[:600])
    for day in np.split(np.arange(600, 2100), 30):
        model.update(X[day], y[day], said := model.decide(X[day]))
    assert said.accepted.mean() > 0.8
