"""`compare`, from Python and from the command line."""

import numpy as np
import pandas as pd
import pytest
from commands import run, summary
from evaluation.plant import linear, plant, text_of
from scipy import stats

import demur
from demur import AdaptiveRegressor, LeastSquares, LimitChecker


@pytest.fixture(scope="module")
def models():
    X, y = plant(900, 0)
    return {"old": linear(tolerance=2.2).fit(X, y + 1.5), "new": linear(coverage=0.7).fit(X, y)}


def test_each_figure_is_that_of_decide_and_right_is_by_the_first_tolerance(models):
    X, y = plant(800, 1)
    result = demur.compare(models, X, y)
    for score, model in zip(result.scores, models.values(), strict=True):
        said = model.decide(X)
        assert score.answered == said.accepted.mean()
        assert score.right == pytest.approx((abs(said.prediction - y) <= 2.2).sum() / said.accepted.sum())
        assert score.error == pytest.approx(np.sqrt(np.mean((model.predict(X) - y) ** 2)))
        assert score.verdict == demur.evaluate(model, X, y).verdict
    found = {one.measure: (one.significant, one.better) for one in result.differences}
    assert found == {"answered": (True, False), "right": (True, True), "error": (True, True)}
    assert "is right more often" in str(result)
    assert result.to_frame("pandas")["model"].tolist() == ["old", "new"]


def test_the_test_of_the_share_answered_is_that_of_mcnemar():
    pair, (X, y) = [linear().fit(*plant(300, seed)) for seed in (0, 2)], plant(500, 1)
    first, second = (model.decide(X).accepted for model in pair)
    gained, lost = (second & ~first).sum(), (first & ~second).sum()
    expected = stats.chi2.sf((gained - lost) ** 2 / (gained + lost), 1)
    assert demur.compare(pair, X, y).differences[0].p_value == pytest.approx(expected)


def test_models_that_are_equally_good_seldom_differ_even_with_related_rows():
    (X, y), rng = plant(600, 0), np.random.default_rng(0)
    pair = [linear(tolerance=2.5).fit(X, y + shift) for shift in (-0.8, 0.8)]
    new, groups = plant(200, 1)[0], np.arange(200) // 5
    middle = (pair[0].predict(new) + pair[1].predict(new)) / 2
    truths = middle + rng.normal(size=(100, 40))[:, groups] + rng.normal(0, 0.3, (100, 200))
    results = [demur.compare(pair, new, truth, groups=groups) for truth in truths]
    assert np.mean([any(one.significant for one in result.differences) for result in results]) <= 0.08


def test_a_row_that_any_model_saw_is_left_out_for_all():
    X, y = plant(900, 0)
    with pytest.warns(demur.DemurWarning, match="left out"):
        result = demur.compare([linear().fit(X[:300], y[:300]), linear().fit(X[200:500], y[200:500])], X, y)
    assert [score.rows for score in result.scores] == [400, 400]


def test_several_targets_are_compared_one_by_one():
    (X, y), (new, truth) = ((X, pd.DataFrame({"a": y, "b": -y})) for X, y in (plant(400, 0), plant(400, 1)))
    result = demur.compare([linear().fit(X, y.assign(b=y["b"] + 2)), linear().fit(X, y)], new, truth)
    assert {one.target for one in result.differences if one.significant} == {"b"}


def test_what_cannot_be_compared_is_refused(models):
    X, y = plant(300, 1)
    for others, words in [
        ([], "two models or more"),
        ([LimitChecker(LeastSquares(), at_most=68).fit(*plant(900, 0))], "same limit"),
        ([AdaptiveRegressor(LeastSquares())], "backtest"),
        ([linear().fit(X, y)], "For model 2: 300 of these 300"),
    ]:
        with pytest.raises(ValueError, match=words):
            demur.compare([models["old"], *others], X, y)


def test_the_command_prints_and_writes_the_comparison(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, model in models.items():
        demur.save(model, f"{name}.demur")
    X, y = plant(800, 1)
    X.assign(nox=y).to_csv("new.csv", index=False)
    found = summary("compare old.demur new.demur new.csv --target nox --report r.html")
    assert [(one["model"], one["verdict"]) for one in found["models"]] == [
        ("old.demur", "broken"),
        ("new.demur", "kept"),
    ]
    assert "has a smaller error than old.demur" in text_of((tmp_path / "r.html").read_text("utf-8"))
    assert "two models" in run("compare old.demur new.csv", 2).output
