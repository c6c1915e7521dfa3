"""Whether a model is worth having, what drives it, and what to try next, where the answer is known."""

import pickle
import re
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import rows_of, run, sales, summary
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression

import demur
from demur.promises.baseline import last_value


def linear(**arguments):
    return demur.SelectiveRegressor(demur.LeastSquares(), **arguments)


def table(rows, seed, names="abc"):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, len(names))), columns=list(names))


def noise(rows, size=0.1):
    return np.random.default_rng(rows).normal(0, size, rows)


def visits(seed, patients=30, each=30):
    """Each patient's value wanders, so nothing tells it as well as the last one."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"patient": np.tile(np.arange(patients), each), "day": np.arange(each).repeat(patients)})
    walks = 3 * rng.normal(size=patients) + rng.normal(0, 0.5, (each, patients)).cumsum(axis=0)
    return X.assign(dose=rng.normal(size=len(X))), walks.ravel()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_baseline_is_what_a_user_would_count():
    X = table(1500, 0)
    y = (2 * X["a"] + noise(1500, 1)).to_numpy()
    model = linear(tolerance=2).fit(X[:500], y[:500])
    result = demur.evaluate(model, X[500:], y[500:])
    for baseline, rows in ((model.promise_.baseline, y[:500]), (result.baseline, y[500:])):
        errors = np.abs(rows - y[:500].mean())
        assert (baseline.guess, baseline.beaten, baseline.suffices) == ("the mean", True, False)
        assert (baseline.error, baseline.right) == pytest.approx(
            (errors.mean(), (errors <= 2).mean()), abs=0.01
        )
    assert model.retarget(tolerance=6).promise_.baseline.suffices
    assert "A naive guess would keep this promise too." in str(model.promise_)


def test_a_model_of_noise_is_seldom_called_better_and_says_so(tmp_path):
    models = [linear().fit(table(80, seed), table(80, 100 + seed)["a"]) for seed in range(30)]
    assert sum(model.promise_.baseline.beaten for model in models) <= 1
    assert "no better than a naive guess" in str(models[0].promise_)
    result = demur.evaluate(models[0], table(900, 50), table(900, 51)["a"])
    assert (result.verdict, result.judgement.tone) == ("kept", "warn")
    assert result.judgement.title.endswith(". The model does no better than a naive guess.")


def test_a_patients_last_value_is_tried_in_a_fit_and_in_a_backtest():
    X, y = visits(0)
    baseline = linear().fit(X, y, order=X["day"]).promise_.baseline
    assert (baseline.guess, baseline.beaten) == ("the last value of the same 'patient'", False)
    assert baseline.error == pytest.approx(np.abs(y[450:] - y[420:-30]).mean(), rel=0.05)
    late = demur.backtest(linear(), X, y, start=450, step=30, delay=60).baseline
    assert late.error == pytest.approx(np.abs(y[540:] - y[450:-90]).mean(), rel=0.1)


def test_an_adaptive_model_is_set_beside_the_last_value():
    y = np.random.default_rng(0).normal(size=800).cumsum()
    baseline = demur.AdaptiveRegressor(demur.LeastSquares()).fit(table(800, 0), y).promise_.baseline
    assert (baseline.guess, baseline.beaten) == ("the last value", False)


@pytest.mark.parametrize("seed", range(5))
def test_the_last_value_is_its_slow_definition(seed):
    rng = np.random.default_rng(seed)
    y, codes, turn = rng.normal(size=60), rng.integers(4, size=60), rng.permutation(60)
    y[rng.random(60) < 0.2], had = np.nan, np.maximum(turn - 3, 0)
    earlier = [
        np.flatnonzero((codes == c) & (turn < h) & ~np.isnan(y)) for c, h in zip(codes, had, strict=True)
    ]
    slow = [y[rows[turn[rows].argmax()]] if len(rows) else 9.0 for rows in earlier]
    assert last_value("", y, codes, turn, had, 9.0).values.tolist() == slow


def test_rows_that_are_sorted_by_their_value_have_no_last_one():
    turn = np.arange(20)
    assert set(last_value("", turn * 1.0, 0 * turn, turn, turn, 9.5).values) == {9.5}


@pytest.mark.parametrize("estimator", [demur.LeastSquares(), LinearRegression()])
def test_sizes_and_curves_are_in_the_targets_units(estimator):
    X = table(1500, 0)
    y = 300 * X["a"] - 100 * X["b"] + noise(1500, 10)
    first, second, third = demur.evaluate(
        demur.SelectiveRegressor(estimator).fit(X[:500], y[:500]), X[500:], y[500:]
    ).drivers
    assert (first.name, second.name) == ("a", "b")
    assert (first.size, second.size, third.size) == pytest.approx((300, 100, 0), rel=0.1, abs=2)
    assert np.diff(second.predictions) / np.diff(second.values) == pytest.approx(-100, rel=0.02)
    assert X["a"][500:].min() <= first.values[0] < -2.5 < 2.5 < first.values[-1] <= X["a"][500:].max()
    with pytest.raises(ValueError, match="no curve"):
        third.plot()


def test_a_bend_a_level_and_a_date_each_get_their_curve(tmp_path):
    X = table(1000, 0, "ab").assign(town=np.random.default_rng(1).choice(["Hull", "York"], 1000))
    X["made"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        days := np.random.default_rng(2).integers(100, size=1000), "D"
    )
    y = 2 * X["a"].abs() + 3 * (X["town"] == "York") + days / 40 + noise(1000)
    result = demur.evaluate(demur.SelectiveRegressor().fit(X[:500], y[:500], order=False), X[500:], y[500:])
    town, bend, made = result.drivers[:3]
    assert dict(zip(town.values, town.predictions - town.predictions.min(), strict=True)) == pytest.approx(
        {"Hull": 0, "York": 3}, abs=0.1
    )
    assert np.std(bend.predictions - 2 * np.abs(bend.values)) < 0.15
    assert np.ptp(made.predictions) == pytest.approx(2.5, abs=0.3)
    assert made.plot(Figure().add_subplot()).get_xlabel() == "made"


def test_columns_that_move_together_are_explained_together():
    X = table(900, 0, "ac")
    X["b"] = X["a"] + noise(900, 0.01)
    y = X["a"] + 100 * (X["b"] - X["a"]) + 0.5 * X["c"]  # alone, each would seem to move it by 100
    model = linear().fit(X[:400], y[:400] + noise(400))
    driver = demur.evaluate(model, X[400:], y[400:]).drivers[0]
    assert (sorted(driver.columns), driver.size) == (["a", "b"], pytest.approx(2**0.5, rel=0.12))
    (why,) = model.explain(X[400:401])
    assert set(why.effects) == {driver.name, "c"}
    assert why.baseline + sum(why.effects.values()) == pytest.approx(why.prediction)


def test_a_patient_is_explained_with_what_the_patient_settles():
    rng = np.random.default_rng(0)
    patient = rng.integers(25, size=900)
    X = table(900, 0, "a").assign(patient=patient, age=rng.uniform(40, 80, 25)[patient])
    y = 5 * rng.normal(size=25)[patient] + X["a"] + noise(900)
    model = demur.SelectiveRegressor().fit(X[:500], y[:500], groups=False)
    first = demur.evaluate(model, X[500:], y[500:]).drivers[0]
    assert (first.name, first.size) == ("patient and age", pytest.approx(y.std(), rel=0.15))


@pytest.mark.parametrize("as_vectors", [False, True])
def test_a_spectrum_is_explained_by_the_band_of_its_constituent(as_vectors, tmp_path):
    rng, axis = np.random.default_rng(0), np.arange(140)
    amounts, peaks = rng.random((200, 3)), np.exp(-np.square((axis - np.array([[25], [75], [115]])) / 7))
    scans = amounts @ peaks + 3 * rng.normal(size=(200, 1)) + rng.normal(0, 0.003, (200, 140))
    X, y = pd.DataFrame({"scan": list(scans)} if as_vectors else scans), 10 * amounts[:, 1] + noise(200)
    model = demur.SelectiveRegressor().fit(X[:120], y[:120])
    result = demur.evaluate(model, X[120:], y[120:])
    (driver,) = result.drivers
    assert driver.size == pytest.approx(y.std(), rel=0.15) == sum(driver.bands.values())
    assert re.findall(r"\d+", max(driver.bands, key=driver.bands.get)) == ["70", "79"]
    (why,) = model.explain(X[120:121])
    assert sum(map(abs, why.effects.values())) == pytest.approx(abs(why.prediction - why.baseline))
    result.to_html(tmp_path / "r.html")
    assert "The bands of the spectrum" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_likely_best_come_with_true_intervals_and_chances(sign):
    X, pool = table(300, 0), table(3000, 1)
    y, truth = X["a"] + noise(300, 1), (pool["a"] + noise(3000, 1)).to_numpy()
    picks = demur.suggest(linear().fit(X, y), pool, 300, **{"maximize" if sign > 0 else "minimize": True})
    assert (len(set(picks)), picks.best) == (300, sign * (sign * y).max())
    assert (sign * pool["a"].iloc[picks]).mean() > 1.6
    assert ((picks.lower <= truth[picks]) & (truth[picks] <= picks.upper)).mean() == pytest.approx(
        0.9, abs=0.06
    )
    assert (sign * truth[picks] > sign * picks.best).mean() == pytest.approx(
        picks.probability.mean(), abs=0.04
    )
    assert str(pickle.loads(pickle.dumps(picks))) == str(picks)
    assert type(picks + 1) is type(picks[:2]) is np.ndarray


def test_seeking_the_best_needs_no_promise_and_refuses_two_aims(folder):
    sales(12, 0).to_csv("few.csv", index=False)
    sales(200, 1).to_csv("pool.csv", index=False)
    assert not summary("fit few.csv --target price --model linear --ignore day -o m.demur")["promise"][
        "certified"
    ]
    picks = rows_of(run("suggest m.demur pool.csv -n 3 --maximize").stdout)
    assert all(float(row["lower"]) < float(row["prediction"]) < float(row["upper"]) for row in picks)
    assert min(float(row["size"]) for row in picks) > 8
    run("suggest m.demur pool.csv --maximize --minimize", 2)
    with pytest.raises(ValueError, match="not several"):
        demur.suggest(demur.load("m.demur"), sales(9, 1), 1, maximize=True, at_least=3)


def test_a_shortlists_sentence_is_true_where_many_are_empty():
    false, within = [], []
    for seed in range(40):
        X = table(450, seed)
        y = (X["a"] + np.random.default_rng(seed).normal(0, 0.6, 450)).to_numpy()
        picks = demur.shortlist(linear().fit(X[:50], y[:50], order=False), X[50:], at_least=0.5)
        false.append((y[50:][picks.rows] < 0.5).sum() / max(len(picks), 1))
        if len(picks):
            assert "average at most 10%, counting an empty list as 0%" in str(picks)
            within.append(100 * (1 - false[-1]) >= float(re.search(r"as low as ([\d.]+)%", str(picks))[1]))
    assert 5 < len(within) < 38
    assert (np.mean(false) <= 0.1, np.mean(within) >= 0.9) == (True, True)


def test_a_promise_is_short_and_its_remedies_are_in_the_readers_terms(folder):
    X, y = visits(0)
    demur.save(model := linear().fit(X[["day", "dose"]], y, order=X["day"]), "m.demur")
    assert model.promise_.sentence.count(". ") == 1
    assert "AdaptiveRegressor" in model.promise_.remarks
    assert "--" not in str(model.promise_)
    shown = run("show m.demur").stdout
    assert ("--adaptive" in shown, "--shuffled" in shown, "order=" in shown) == (True, True, False)


def test_one_targets_slider_leaves_the_other_alone(folder):
    (rows := sales(400, 0)).assign(rent=rows["size"] + noise(400)).to_csv("t.csv", index=False)
    line = "fit t.csv --target price --target rent --model linear -o m.demur --report r.html"
    before = summary(line)["promise"]["targets"]
    command = re.findall(r"<td><code>demur (.*?)</code>", Path("r.html").read_text())[-1]
    after = summary(unescape(command))["promise"]["targets"]
    assert (after["price"] == before["price"], after["rent"]["coverage"] > 0.9) == (True, True)


def test_printed_commands_carry_the_users_flags(folder):
    old, new = sales(600, 0), sales(900, 1)
    old.to_csv("old.csv", index=False)
    new.assign(price=new["price"] + 12 * (new["town"] == "Hull")).to_csv("new.csv", index=False, sep="|")
    flags = "--tolerance 4% --reliability 0.85 --model linear --ignore day"
    run(f"fit old.csv --target price {flags} -o m.demur")
    command = summary("evaluate m.demur new.csv --delimiter '|'", 3)["cause"]["command"]
    assert command == f"demur fit new.csv --target price {flags} --delimiter '|' --each town -o new.demur"
    assert summary(command.removeprefix("demur "))["promise"]["tolerance"] == 0.04
    hints = run(f"fit old.csv --target price --order ref {flags} -o m.demur").stderr
    assert f"demur backtest old.csv --target price --order ref {flags}\n" in hints
    assert f"demur fit old.csv --target price --order ref {flags} --adaptive -o m.demur" in hints


def test_a_page_names_the_oddest_cell_and_a_backtest_its_limit(tmp_path):
    X = table(700, 0)
    y, X.loc[650, "b"] = X["a"] + noise(700), 3.8
    demur.evaluate(linear().fit(X[:600], y[:600]), X[600:], y[600:]).to_html(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "b = 3.8" in page
    assert page.index('id="verdict"') < page.index('id="advice"') < page.index('id="promise"')
    checker = demur.AdaptiveRegressor(demur.LeastSquares(), at_most=0.25)
    demur.backtest(checker, X, y, step=100).to_html(tmp_path / "b.html")
    assert "at most 0.25" in re.search(r'class="sentence">(.*?)<', (tmp_path / "b.html").read_text())[1]


def test_an_unfamiliar_row_is_suggested_last_and_gets_no_interval():
    X, pool = table(200, 0), table(4, 1)
    pool.loc[0, "a"] = 50
    picks = demur.suggest(linear().fit(X, X["a"] + noise(200)), pool, 4, maximize=True)
    assert (picks[-1], picks.upper[-1], np.isnan(picks.probability[-1])) == (0, np.inf, True)


def test_a_suggestion_keeps_to_a_cap_and_says_when_the_best_is_only_a_limit():
    X = table(400, 0)
    y = (3 + X["a"] + noise(400, 0.4)).round().clip(1, 5)
    picks = demur.suggest(linear().fit(X, y), table(500, 1), 3, maximize=True)
    assert (picks.prediction <= picks.upper).all()
    y = X["a"] + noise(400)
    picks = demur.suggest(linear().fit(X, y.astype(str).where(y > -1, "<-1")), table(50, 1), 1, minimize=True)
    assert "known only to be beyond -1" in str(picks)


def test_for_a_pool_the_guess_is_judged_on_rows_like_it():
    X, pool = table(1500, 0), table(1500, 1).assign(a=lambda rows: 0.7 * rows["a"] + 1.2)
    baseline = linear().fit(X, 3 * X["a"] + noise(1500), like=pool).promise_.baseline
    assert baseline.error == pytest.approx(3 * pool["a"].abs().mean(), rel=0.15)


def test_the_few_columns_that_matter_in_a_wide_table_are_named():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 520))).add_prefix("g")
    model = demur.SelectiveRegressor(calibration="holdout").fit(X, 3 * X["g3"] + 3 * X["g400"] + noise(200))
    (why,) = model.explain(X[:1].assign(g400=2.0))
    assert (next(iter(why.effects)), set(list(why.comparables)[:2])) == ("g400", {"g3", "g400"})


@pytest.mark.parametrize("seed", range(3))
def test_text_from_a_template_is_answered_as_often_as_promised(seed):
    X, moods = (
        table(700, seed, "a"),
        np.random.default_rng(seed).choice(["hot and loud", "cold and calm"], 700),
    )
    X["note"] = [f"the pump {i} was very {mood}" for i, mood in enumerate(moods)]
    model = linear().fit(X[:400], 3 * X["a"][:400] + noise(400, 1))
    assert model.promise_.coverage == pytest.approx(0.8, abs=0.05)
    assert min(model.accept(X[:400]).mean(), model.accept(X[400:]).mean()) > 0.5
