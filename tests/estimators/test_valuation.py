"""Logs, monotone answers and costs."""

import numpy as np
import pandas as pd
import pytest
from commands import run, summary

import demur


def homes(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"area": rng.uniform(40, 250, rows), "age": rng.uniform(0, 100, rows), "view": rng.normal(size=rows)}
    )
    noise = rng.normal(size=rows) * (0.05 + X["age"] / 250)
    return X, (X["area"] * np.exp(8 + 0.6 * X["view"] - X["age"] / 200 + noise)).to_numpy()


def test_a_skewed_target_is_modelled_in_logs_with_no_bias_on_the_way_back():
    model, (X, y) = demur.SelectiveRegressor().fit(*homes(600, 0)), homes(20_000, 1)
    assert model.target_scale_ == "log"
    assert model.predict(X).sum() / y.sum() == pytest.approx(1, abs=0.025)
    assert model.estimator_.predict(X[:5].to_numpy()) == pytest.approx(model.predict(X[:5]))
    assert len(set(demur.suggest(model, X[:200], 5))) == 5


def test_a_skewed_target_with_even_noise_stays_as_it_is():
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(300, 2))
    assert demur.SelectiveRegressor().fit(X, 4 + X @ [5, 3] + rng.normal(size=300)).target_scale_ == "linear"


def test_logs_can_be_asked_of_any_regressor_and_need_a_positive_target():
    (X, y), (new, truth) = homes(500, 0), homes(2000, 1)
    models = [demur.SelectiveRegressor(demur.LeastSquares(), target_scale=scale) for scale in ("auto", "log")]
    linear, logged = (np.abs(model.fit(X, y).predict(new) - truth).mean() for model in models)
    assert logged < 0.8 * linear
    with pytest.raises(ValueError, match="every true value above 0"):
        models[1].fit(X, y - y.min())


@pytest.mark.parametrize("options", [{}, {"tolerance": 0.4, "relative": True, "target_scale": "linear"}])
def test_monotone_holds_for_every_row(options):
    (X, y), (new, truth), rng = homes(500, 0), homes(1000, 1), np.random.default_rng(0)
    X.loc[::9, "area"] = np.nan
    model = demur.SelectiveRegressor(monotone={"area": 1, "age": -1}, **options).fit(X, y)
    answer = model.predict(new)
    for step in (0.5, 5, 500):
        assert (model.predict(new.assign(area=new["area"] + step * rng.random(1000))) >= answer).all()
        assert (model.predict(new.assign(age=new["age"] + step * rng.random(1000))) <= answer).all()
    assert np.corrcoef(np.sqrt(answer), np.sqrt(truth))[0, 1] > 0.85


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"monotone": {"town": 1}}, "plain numbers"),
        ({"monotone": {"size": 1}}, "'size'"),
        ({"monotone": {"area": 2}}, "rises"),
        ({"monotone": {"area": 1}, "estimator": demur.LeastSquares()}, "chooses the regressor"),
        ({"costs": (5, 1)}, "need a tolerance"),
        ({"costs": 5, "tolerance": 1}, "pair"),
        ({"costs": (5, -1), "tolerance": 1}, "costs"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_by_name(options, words):
    X, y = homes(60, 0)
    with pytest.raises(ValueError, match=words):
        demur.SelectiveRegressor(**options).fit(X.assign(town=["Hull", "York"] * 30), y)


def test_costs_choose_a_true_promise_that_is_cheaper_than_all_or_none():
    (X, y), (new, truth), shares = homes(1500, 0), homes(6000, 1), []
    for miss in (3, 15):
        options = {"tolerance": 0.3, "relative": True, "costs": (miss, 1), "target_scale": "log"}
        model = demur.SelectiveRegressor(demur.KernelRidge(kernel="rbf", n_centers=150), **options).fit(X, y)
        answered, wrong = model.accept(new), np.abs(model.predict(new) / truth - 1) > 0.3
        cost = np.where(answered, miss * wrong, 1).mean()
        assert cost < min(1, miss * wrong.mean())
        assert model.promise_.costs == pytest.approx((cost, miss * wrong.mean(), 1), rel=0.15)
        assert 1 - wrong[answered].mean() >= model.promise_.reliability
        assert "over answering none" in str(model.promise_)
        shares.append(answered.mean())
    assert shares[0] > shares[1] + 0.2


def test_each_has_its_flag(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = homes(400, 0)
    X.assign(price=y).to_csv("homes.csv", index=False)
    line = "fit homes.csv --target price -o m.demur --tolerance 30% --answer mean --target-scale log"
    assert summary(f"{line} --rises-with area --falls-with age --miss-cost 3 --decline-cost 1")["promise"][
        "costs"
    ]
    model = demur.load("m.demur")
    assert (model.monotone, model.costs, model.answer) == ({"area": 1, "age": -1}, (3, 1), "mean")
    assert "in logs" in run("show m.demur").stdout
    assert "costs chose" in run("retarget m.demur --coverage 50% -o r.demur", 1).stderr
    assert "go together" in run(f"{line} --miss-cost 3", 2).stderr
