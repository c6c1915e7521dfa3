"""`evaluate` from Python: its verdict, its plots and its page."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import demur

PLOTS = [
    "risk_coverage",
    "predicted",
    "probability",
    "reasons",
    "groups",
    "penalty",
    "importance",
    "williams",
]


def table(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"size": rng.uniform(0, 2, rows), "idle": rng.normal(size=rows)})
    X["shop"] = rng.choice(["north", "south"], rows)
    return X, (3 * X["size"] + 0.2 * X["size"] * rng.normal(size=rows)).rename("price")


@pytest.fixture(scope="module")
def model():
    return demur.SelectiveRegressor(demur.LeastSquares("auto")).fit(*table(300, 0))


def test_the_counts_are_those_of_decide(model):
    X, y = table(400, 1)
    result, decisions = demur.evaluate(model, X, y), model.decide(X)
    within = (np.abs(decisions.prediction - y) <= model.promise_.tolerance).sum()
    assert (result.overall.answered, result.overall.within) == (decisions.accepted.sum(), within)
    assert result.verdict == "kept"
    assert str(result).startswith("Kept")


def test_a_shift_in_one_group_is_found(model):
    X, y = table(1200, 1)
    result = demur.evaluate(model, X, y + (X["shop"] == "south"), by=X["shop"])
    assert result.verdict == "broken"
    assert [(group.label, group.verdict) for group in result.groups] == [
        ("south", "broken"),
        ("north", "kept"),
    ]
    assert demur.evaluate(model, X.assign(shop="east"), y).verdict == "untested"


def test_every_plot_of_the_report_draws_on_given_axes(model, tmp_path):
    X, y = table(200, 1)
    result = demur.evaluate(model, X, y, by=X["shop"])
    axes = dict(zip(PLOTS, Figure().subplots(len(PLOTS)), strict=True))
    for name, ax in axes.items():
        assert result.plot(name, ax) is ax
        assert ax.has_data()
    assert axes["importance"].get_yticklabels()[0].get_text() == "size"
    result.to_html(tmp_path / "report.html")
    assert "Predicting price" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_foreign_pipeline_has_the_plots_that_need_only_its_answers():
    encode = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough")
    model = demur.SelectiveRegressor(make_pipeline(encode, LinearRegression())).fit(*table(200, 0))
    result = demur.evaluate(model, *table(100, 1))
    assert result.plot("predicted", Figure().add_subplot()).has_data()
    with pytest.raises(ValueError, match="needs one of demur's regressors"):
        result.plot("williams")
    assert result.drivers[0].name == "size"


def test_refusals(model):
    X, y = table(50, 1)
    with pytest.raises(ValueError, match="Evaluate on fresh rows"):
        demur.evaluate(model, *table(300, 0))
    with pytest.raises(ValueError, match="by must have one value for each"):
        demur.evaluate(model, X, y, by="shop")
    with pytest.raises(ValueError, match="makes no promise"):
        demur.evaluate(demur.LeastSquares(), X, y)
    with pytest.raises(ValueError, match="name must be one of"):
        demur.evaluate(model, X, y).plot("pie")


def test_the_estimated_chances_are_plotted_against_how_often_they_came_true(model):
    X, y = table(2000, 1)
    said, right = model.decide(X), model.promise_.kept(y, model.predict(X))
    estimated, observed = (
        demur.evaluate(model, X, y).plot("probability", Figure().add_subplot()).lines[0].get_data()
    )
    least = np.argsort(said.probability)[:200]
    assert (estimated[0], observed[0]) == pytest.approx(
        (said.probability[least].mean(), np.mean(right[least]))
    )


def test_the_cost_is_counted_on_the_new_rows(tmp_path):
    model = demur.SelectiveRegressor(demur.LeastSquares(), tolerance=0.3, costs=(10, 2)).fit(*table(900, 0))
    X, y = table(500, 1)
    answered, missed = model.decide(X).accepted, np.abs(model.predict(X) - y) > 0.3
    result = demur.evaluate(model, X, y)
    assert result.costs == pytest.approx((np.where(answered, 10 * missed, 2).mean(), 10 * missed.mean(), 2))
    result.to_html(tmp_path / "report.html")
    assert "Saving over answering none" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"estimator": demur.LeastSquares("auto"), "target_scale": "log"}, "LeastSquares, in logs"),
        ({"monotone": {"size": 1}}, "monotone boosted trees"),
    ],
)
def test_a_model_in_logs_or_a_monotone_one_is_reported_and_explained(options, words, tmp_path):
    (X, y), (new, truth) = table(300, 0), table(200, 1)
    model = demur.SelectiveRegressor(**options).fit(X, np.exp(y / 3))
    result = demur.evaluate(model, new, np.exp(truth / 3))
    assert result.plot("importance", Figure().add_subplot()).get_yticklabels()[0].get_text() == "size"
    result.to_html(tmp_path / "report.html")
    assert words in (tmp_path / "report.html").read_text("utf-8")
    first, second = model.explain(new.iloc[[new["size"].argmin(), new["size"].argmax()]])
    assert (first.baseline, first.typical_error) == pytest.approx((second.baseline, second.typical_error))
