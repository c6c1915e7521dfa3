"""One row at a time, reasons that name a cause, and `explain`."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from demur import AdaptiveRegressor, LeastSquares, SelectiveRegressor
from demur.estimators.scores.causes import Examples
from demur.tables.batch import Batch
from demur.tables.encoded import Encoded


def homes(rows, seed):
    """Old homes are noisy, and so are those in Hull."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"area": rng.uniform(0, 10, rows), "age": rng.uniform(0, 100, rows), "idle": rng.random(rows)}
    )
    X["town"] = rng.choice(["Bath", "York", "Hull"], rows, p=[0.45, 0.45, 0.1])
    X.loc[::9, "idle"] = np.nan
    noise = 0.3 * np.where(X["age"] > 88, 6, 1) * np.where(X["town"] == "Hull", 6, 1) * rng.normal(size=rows)
    return X.set_axis([f"home {i}" for i in range(rows)]), (20 + 3 * X["area"] + noise).to_numpy()


def pipeline():
    return make_pipeline(
        make_column_transformer((OneHotEncoder(), ["town"]), ("passthrough", ["area"])), LinearRegression()
    )


@pytest.fixture(scope="module", params=["own", "wrapped"])
def model(request):
    return SelectiveRegressor(LeastSquares() if request.param == "own" else pipeline()).fit(*homes(1200, 0))


def test_a_row_is_decided_alike_in_any_form(model):
    X = homes(40, 1)[0]
    X.loc["home 3", "area"], X.loc["home 4", "town"], X.loc["home 5", "age"] = 500, "Oslo", np.nan
    expected, rows = model.decide(X).to_records(), X.to_dict("records")
    forms = [
        model.decide(rows).to_records(),
        model.decide(X.to_dict("list")).to_records(),
        [model.decide(dict(reversed(row.items()))).to_records()[0] for row in rows],
        [model.decide(row).to_records()[0] for _, row in X.iterrows()],
    ]
    for found in forms:
        assert found == [pytest.approx(record) for record in expected]
    assert json.loads(json.dumps(expected, allow_nan=False))[3]["prediction"] is None
    assert expected[3]["lower"] is expected[3]["uncertainty"] is None


def test_a_bad_cell_costs_only_its_row(model):
    row = {"area": 5, "age": "10", "idle": None, "town": "bath"}
    reasons = model.decide([row | {"area": [1]}, row | {"town": "Bath"}, row | {"age": "old"}]).reason
    assert [reason.split(" is ")[0] for reason in reasons] == ["unreadable: 'area'", "", "unreadable: 'age'"]
    with pytest.raises(ValueError, match="no column 'age'"):
        model.decide({"area": 5, "idle": 1, "town": "Bath"})


def test_a_noisy_reason_names_the_true_cause(model):
    X = homes(3000, 1)[0]
    reasons, old, hull = model.decide(X).reason, X["age"] > 90, X["town"] == "Hull"

    def named(rows):
        return Counter(
            reason.partition("for its ")[2] for reason in reasons[rows] if reason.startswith("noisy: ")
        )

    assert named(old & ~hull)["'age'"] == named(old & ~hull).total() > 0.75 * (old & ~hull).sum()
    assert named(hull & (X["age"] < 80))["'town'"] > 0.9 * (hull & (X["age"] < 80)).sum()
    assert set(named(old & hull)) <= {"'age' and 'town'", "'town' and 'age'"}


def test_an_explanation_adds_up_and_finds_comparables(model):
    (X, y), row = homes(1200, 0), {"area": 9.0, "age": 95, "idle": 0.5, "town": "York"}
    (why,) = model.explain(row)
    assert why.baseline + sum(why.effects.values()) == pytest.approx(model.predict(row)[0])
    assert why.baseline == pytest.approx(y.mean(), rel=0.02)
    assert why.effects["area"] == pytest.approx(3 * (9 - X["area"].mean()), rel=0.05)
    assert (next(iter(why.factors)), why.accepted) == ("age", False)
    assert why.typical_error * np.prod(list(why.factors.values())) == pytest.approx(model.uncertainty(row)[0])
    for near in why.neighbors:
        assert (near.key, near.value) == (X.index[near.row], y[near.row])
        assert abs(X["area"].iloc[near.row] - 9) < 0.5
    assert model.explain(X[17:18])[0].neighbors[0][:2] == (17, "home 17")
    assert "area = 9" in str(why)
    assert all(ax.has_data() for ax in why.plot(Figure().subplots(2)))


def test_any_row_can_be_explained(model):
    rows = homes(3, 1)[0].assign(area=[5, 900, "oops"])
    found = model.explain(rows, neighbors=1)
    assert [one.reason.partition(":")[0] for one in found][1:] == ["unfamiliar", "unreadable"]
    assert (len(found[1].neighbors), found[2].effects) == (1, {})
    assert str(found).count("Row ") == 3


def test_an_adaptive_model_explains_too():
    X, y = homes(400, 0)
    model = AdaptiveRegressor(LeastSquares()).fit(X, y)
    (why,) = model.explain(X[5:6])
    assert (why.neighbors[0].row, why.neighbors[0].value) == (5, y[5])
    assert why.prediction == pytest.approx(model.predict(X[5:6])[0])


def test_similar_rows_come_with_their_own_cells(model):
    X, row = homes(1200, 0)[0], {"area": 9.0, "age": 95, "idle": None, "town": "York"}
    (why,) = model.explain(row, neighbors=40)
    theirs = X.iloc[[near.row for near in why.neighbors]]
    assert next(iter(why.comparables)) == "area"
    assert why.comparables["town"] == theirs["town"].tolist()
    assert [cell == "(empty)" for cell in why.comparables["idle"]] == theirs["idle"].isna().tolist()
    np.testing.assert_allclose(np.array(why.comparables["area"], float), theirs["area"], atol=1e-3)
    heading, own, nearest = (line.split() for line in str(why).partition("this one:\n")[2].splitlines()[:3])
    assert (heading[2], own[3], nearest[3]) == ("area", "9", why.comparables["area"][0])


def test_whole_numbers_and_dates_of_similar_rows_are_exact_and_coarse_ones_are_marked():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"floor": rng.integers(300, 14_000, 300), "garden": rng.integers(500, 1_600_000, 300)})
    X["sold"] = np.datetime64("2020-01-01") + rng.integers(0, 900, 300)
    model = SelectiveRegressor(LeastSquares()).fit(X, X["floor"] + 50 * rng.normal(size=300))
    (why,) = model.explain(X[:1], neighbors=30)
    theirs = X.iloc[[near.row for near in why.neighbors]]
    assert why.comparables["floor"] == theirs["floor"].astype(str).tolist()
    assert why.comparables["sold"] == theirs["sold"].astype(str).tolist()
    assert all(cell[0] == "≈" for cell in why.comparables["garden"])
    np.testing.assert_allclose(
        [float(cell[1:]) for cell in why.comparables["garden"]], theirs["garden"], atol=65
    )


@pytest.mark.parametrize(
    ("rows", "width", "key", "most"),
    [(2_000, 10, 0, 1e5), (60_000, 30, 60, 3e6), (1_500, 2_500, 0, 3e6), (100, 30_000, 0, 3e6)],
)
def test_the_rows_kept_for_explaining_take_little_room(rows, width, key, most):
    X = np.random.default_rng(0).random((rows, width))
    keys = np.array([f"{i:0{key}}" for i in range(rows)], dtype=object) if key else None
    kept = Examples.keep(Batch(X, X[:, 0], encoded=Encoded.sound(X), key=keys), X[:, 0], False)
    arrays = [part for part in vars(kept).values() if isinstance(part, np.ndarray) and part.dtype != object]
    assert sum(part.nbytes for part in arrays) + (key + 4) * len(kept.y) * bool(key) <= most
    assert len(kept.y) >= min(rows, 30)


def test_an_explanation_has_the_rows_chances_and_adds_up_to_an_aimed_answer():
    rng = np.random.default_rng(0)
    X = rng.random((1500, 2))
    model = SelectiveRegressor(LeastSquares(), tolerance=1.5, reliability=0.7, target_scale="linear")
    model.fit(X, 9 * X[:, 0] + rng.lognormal(0, 1.1, 1500))
    rows = np.array([[0.2, 0.5], [0.8, 0.5], [50, 0.5]])
    (first, second, far), likely = model.explain(rows), model.distribution(rows)
    assert first.effects["(aiming at the tolerance)"] == pytest.approx(first.prediction - likely.mean[0])
    assert first.baseline + sum(first.effects.values()) == pytest.approx(model.predict(rows)[0])
    assert first.baseline == pytest.approx(second.baseline)
    assert first.probability == model.decide(rows).probability[0]
    assert list(first.quantiles.values()) == likely.quantile(list(first.quantiles))[0].tolist()
    assert all(words in str(first) for words in ("aiming", "estimated chance that", "Its median"))
    assert (far.quantiles, "chance" in str(far)) == ({}, False)
