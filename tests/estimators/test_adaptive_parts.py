"""An adaptive promise with several parts: passes and fails, and segments."""

from math import sqrt

import numpy as np
import pandas as pd
import pytest
from commands import run, summary

import demur
from demur import AdaptiveRegressor, LeastSquares

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")


def plant(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"load": rng.random(rows), "site": rng.choice(list("abc"), rows, p=[0.5, 0.3, 0.2])})
    return X, 10 + 4 * X["load"].to_numpy() + rng.normal(0, 0.3, rows)


def fitted(**terms):
    return AdaptiveRegressor(LeastSquares("auto"), **terms).fit(*plant(500, 0))


def test_the_verdicts_follow_a_drift_and_each_kind_is_counted_apart():
    X, y = plant(1500, 1)
    y += np.arange(1500) / 1000
    result = demur.backtest(fitted(at_most=12.5, reliability=(0.97, 0.9)), X, y, start=0, step=50)
    said, ledgers = result.decisions, result.model.ledgers_
    for label, verdict, right in (("passes", "pass", y <= 12.5), ("fails", "fail", y > 12.5)):
        given, ledger = said.verdict == verdict, ledgers[label]
        assert (ledger.answers, ledger.misses) == (given.sum(), (given & ~right).sum())
        assert right[given].mean() > ledger.reliability - 0.02
    assert [ledger.reliability for ledger in ledgers.values()] == [0.97, 0.9]
    assert {reason.kind for reason in said.reason if reason} <= {"borderline", "unfamiliar"}
    assert result.answered > 0.8
    assert "97% of its labelled passes are truly at most 12.5, and 90% of its fails" in str(
        result.model.promise_
    )


@pytest.mark.parametrize(
    ("asked", "label", "delay"),
    [
        ({"tolerance": 0.6, "each": "site"}, "c", 2),
        ({"at_least": 13.0}, "passes", 2),
        ({"at_least": 11.0, "each": "site"}, "c: passes", 0),
    ],
)
def test_one_part_keeps_its_bound_though_the_others_would_pay_for_its_misses(asked, label, delay):
    """Every answer of one part is made wrong, and every other row is exactly right."""
    model, waiting, excess = fitted(**asked), [], 0.0
    for step in range(40):
        said = model.decide(X := plant(30, step + 1)[0])
        chosen = said.accepted & ((X["site"] == "c").to_numpy() | ("each" not in asked))
        if "at_least" in asked:
            chosen &= said.verdict == "pass"
        wrong = asked["at_least"] - 0.01 if "at_least" in asked else said.prediction + 0.7 * (-1) ** step
        waiting.append((X, np.where(chosen, wrong, model.predict(X)), said, chosen.sum()))
        if len(waiting) > delay:
            *labelled, misses = waiting.pop(0)
            ledger, excess = model.update(*labelled).ledgers_[label], excess + 0.9 * misses
            assert ledger.misses - 0.1 * ledger.answers == pytest.approx(excess)
            assert excess <= 15 + sqrt(ledger.rows / 2) + ledger.late + 30 * (delay + 1)
    assert excess > 10
    assert model.ledger_.answers > 5 * ledger.answers


def test_a_segment_that_goes_bad_stops_alone_and_comes_back():
    X, y = plant(3600, 1)
    rng, row, site = np.random.default_rng(0), np.arange(3600), (X["site"] == "c").to_numpy()
    y += site * (row < 1000) * rng.normal(0, 3, 3600)
    said = demur.backtest(fitted(tolerance=0.7, each="site"), X, y, start=0, step=50).decisions
    during = (row > 300) & (row < 1000)
    assert not said.accepted[site & during].any()
    assert said.accepted[~site & during].mean() > 0.7
    assert said.accepted[site & (row > 3000)].mean() > 0.3


def test_rare_and_new_values_share_one_ledger(monkeypatch):
    monkeypatch.setattr("demur.estimators.adaptive.window.MOST_SEGMENTS", 2)
    X, y = plant(100, 1)
    X.loc[:9, "site"] = "z"
    ledgers = fitted(each="site").update(X, y).ledgers_
    counts = X["site"].value_counts()
    expected = {"a": counts["a"], "b": counts["b"], "other values": counts["c"] + 10}
    assert {label: ledger.rows for label, ledger in ledgers.items()} == expected


def test_an_answer_counts_in_the_band_of_the_prediction_that_was_given():
    model, (X, y) = fitted(each="prediction"), plant(50, 1)
    model.update(X, y, pd.DataFrame({"accepted": True, "prediction": np.full(50, 9.0)}))
    assert [ledger.answers for ledger in model.ledgers_.values()][:2] == [50, 0]


def test_a_censored_value_settles_a_verdict_only_if_it_lies_on_one_side():
    model, X = fitted(at_least=12.0), pd.DataFrame({"load": [0.9, 0.91, 0.92], "site": "a"})
    ledger = model.update(X, [">13", ">11", "<11"]).ledgers_["passes"]
    assert (ledger.answers, ledger.misses) == (3, 2)


def test_it_carries_on_identically_from_a_file(tmp_path):
    model, (X, y) = fitted(at_least=12.0, each="site"), plant(300, 1)
    demur.save(model.update(X[:150], y[:150] - 2), tmp_path / "m.demur")
    loaded = demur.load(tmp_path / "m.demur")
    for copy in (model, loaded):
        copy.update(X[150:], y[150:], copy.decide(X[150:]))
    assert (loaded.ledgers_, loaded.threshold_) == (model.ledgers_, model.threshold_)
    np.testing.assert_equal(loaded.decide(X).entries, model.decide(X).entries)


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"at_least": 1, "tolerance": 2}, "Leave out tolerance"),
        ({"at_least": 3, "at_most": 2}, "the smaller"),
        ({"each": "town"}, "takes a column"),
        ({"each": ["site"]}, "one column"),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(asked, words):
    with pytest.raises(ValueError, match=words):
        fitted(**asked)


def test_the_commands_take_a_limit_and_segments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = plant(700, 0)
    X.assign(y=y).to_csv("a.csv", index=False)
    job = "a.csv --target y --adaptive --model linear --at-most 12 --each site"
    run(f"fit {job} -o m.demur")
    assert "c: fails" in demur.load("m.demur").ledgers_
    assert "verdict" in run("predict m.demur a.csv").stdout
    assert summary(f"backtest {job} --report r.html")["within"] > 0.93


@pytest.mark.parametrize("fault", ["noise", "offset"])
def test_with_a_limit_it_stops_for_bad_labels_and_comes_back(fault):
    X, y = plant(2400, 1)
    y[300:800] += {"noise": np.random.default_rng(0).normal(0, 100, 500), "offset": 100}[fault]
    result = demur.backtest(fitted(at_most=12.0), X, y, start=0, step=25)
    assert any(reason.startswith("paused") for reason in result.decisions.reason[300:400])
    assert result.decisions.accepted[-600:].mean() > 0.8
    assert result.hits[-600:].sum() > 0.88 * result.decisions.accepted[-600:].sum()
