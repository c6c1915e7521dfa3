"""A user's own estimator gets each cell as training had it, and the weights and groups of its rows."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import AdaBoostRegressor, StackingRegressor, VotingRegressor
from sklearn.feature_selection import RFECV, SequentialFeatureSelector
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import demur
from demur import SelectiveRegressor
from demur.estimators.learners.wrapped import fitted
from demur.tables.columns.cells import Table
from demur.tables.columns.column import Column
from demur.tables.columns.forms import as_trained, with_form
from demur.tables.columns.schema import Schema
from demur.tables.frames import Records, alike

DAYS = pd.date_range("2024-01-10", periods=40, freq="37h")
ROWS = range(40)
# A training column, and its first two cells as they might come later.
CASES = {
    "case": (["high", "low"] * 20, ["HIGH", " Low "]),
    "padding": ([" high", " low"] * 20, ["high", "low"]),
    "two spellings": (["high", "High", "high", "low"] * 10, ["HIGH", "High"]),
    "null": ([None, "low"] * 20, ["n/a", "low"]),
    "none": (pd.Series([None, "low"] * 20, dtype=object), ["", "LOW"]),
    "word for a gap": (["?", "low"] * 20, [None, "low"]),
    "flags": ([True, False] * 20, ["TRUE", "false"]),
    "flags as text": (["True", "False"] * 20, [True, False]),
    "coded levels": (pd.Categorical([3, 7] * 20), ["3", "7.0"]),
    "ordered levels": (pd.Categorical(["b", "a"] * 20, ["b", "a"], ordered=True), ["B", "A"]),
    "numbers": ([1.5, np.nan, *range(38)], ["1,5", "NA"]),
    "integers": ([3, 4] * 20, [3.0, 4.0]),
    "code for a gap": ([-999.0, 2.0] * 5 + [*range(30)], [None, 2]),
    "money": ([f"${i}.5" for i in ROWS], [0.5, "1.5"]),
    "percent": ([f"{i},5%" for i in ROWS], [0.005, "1.5%"]),
    "times": (DAYS, ["2024-01-10", "11 Jan 2024 13:00"]),
    "zoned": (DAYS.tz_localize("Asia/Tokyo"), ["2024-01-09T15:00Z", "2024-01-11T04:00Z"]),
    "dates": (DAYS.date, ["2024-01-10", "2024-01-11"]),
    "dates as text": (DAYS.strftime("%d/%m/%Y"), ["2024-01-10", "11/01/2024"]),
    "dates in capitals": (DAYS.strftime("%d%b%Y").str.upper(), ["2024-01-10", "11Jan2024"]),
    "whole hours as text": (DAYS.strftime("%m/%d/%Y %H:%M:%S"), ["2024-01-10", "2024-01-11T13:00"]),
    "offsets as text": (
        DAYS.tz_localize("Asia/Tokyo").strftime("%Y-%m-%dT%H:%M:%S%z"),
        ["2024-01-09T15:00:00Z", "2024-01-11T04:00Z"],
    ),
    "dates as numbers": (DAYS.strftime("%Y%m%d").astype(int), ["2024-01-10", "2024-01-11"]),
    "vectors": ([[i, 0.5] for i in np.arange(40.0).tolist()], ["[0, 0.5]", "[1, 0.5]"]),
}


@pytest.mark.parametrize("case", CASES)
def test_a_cell_arrives_as_training_had_it(case):
    cells, later = CASES[case]
    training = pd.DataFrame({"a": cells, "b": np.arange(40.0)})
    schema, rows = Schema.infer(training), [{"b": float(i), "a": cell} for i, cell in enumerate(later)]
    assert schema.arranged(training) is training
    assert not schema.encode(Records(rows)).faults.any()
    pd.testing.assert_frame_equal(alike(schema.arranged(Records(rows)), training), training[:2])


@pytest.mark.parametrize("library", [pl.from_pandas, pa.table])
@pytest.mark.parametrize("case", ["case", "null", "flags", "numbers", "times", "dates", "dates as text"])
def test_so_it_does_in_any_library(library, case):
    cells, later = CASES[case]
    training = library(pd.DataFrame({"a": cells}))
    found = alike(Schema.infer(training).arranged(library(pd.DataFrame({"a": later}))), training)
    assert pa.table(found).to_pylist() == pa.table(training).to_pylist()[:2]


@pytest.mark.parametrize(
    ("training", "sent"),
    [
        (pl.DataFrame({"a": pl.Series(["hi", "lo", "mid"] * 9, dtype=pl.Enum(["mid", "lo", "hi"]))}), "HI"),
        (pl.from_pandas(pd.DataFrame({"a": pd.to_timedelta(range(2, 29), "h")})), 7200),
        (pd.DataFrame({"a": pd.to_timedelta(range(2, 29), "h")}), 7200),
        (pd.DataFrame({"a": pd.period_range("2024-03-04", periods=27)}), "2024-03-04"),
    ],
)
def test_enums_durations_and_periods_keep_their_types(training, sent):
    given = alike(Schema.infer(training).arranged(Records([{"a": sent}])), training)["a"]
    assert given[0] == training["a"][0]
    assert isinstance(training, pd.DataFrame) or given.dtype == training["a"].dtype


def test_so_it_does_in_an_array():
    training = np.array([["high", 1.5], ["low", 2.5]] * 10, dtype=object)
    assert Schema.infer(training).arranged([["High", "1.5"]]).tolist() == [["high", 1.5]]


def graded():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.uniform(0, 9, 200), "grade": rng.choice(["low", "high"], 200)})
    levels = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["grade"]), remainder="passthrough"
    )
    y = X["size"] + 25 * (X["grade"] == "high") + rng.normal(0, 0.3, 200)
    return SelectiveRegressor(make_pipeline(levels, Ridge(1e-3))).fit(X, y), X


def test_a_saved_wrapped_model_answers_alike_for_any_spelling_until_its_library_changes(
    tmp_path, monkeypatch
):
    model, X = graded()
    demur.save(model, tmp_path / "m.demur")
    sent = json.loads(X.astype(str).assign(grade=X["grade"].str.upper()).to_json(orient="records"))
    assert_allclose(demur.load(tmp_path / "m.demur", trust=True).predict(sent), model.predict(X))
    predict = Ridge.predict
    monkeypatch.setattr(Ridge, "predict", lambda self, X: predict(self, X) + 1)
    with pytest.raises(ValueError, match=r"pip install scikit-learn==\d"):
        demur.load(tmp_path / "m.demur", trust=True).decide(X)


def search(estimator, grid, **options):
    return GridSearchCV(estimator, grid, cv=options.pop("cv", 3), **options)


def scaled(estimator):
    return make_pipeline(StandardScaler(), estimator)


NESTED = {
    "target": TransformedTargetRegressor(scaled(LinearRegression())),
    "search": search(scaled(Ridge()), {"ridge__alpha": [1e-3, 1e6]}),
    "scored search": search(Ridge(), {"alpha": [1e-3, 1e6]}, scoring="neg_mean_absolute_error"),
    "candidates": search(scaled(Ridge()), {"ridge": [LinearRegression(), Ridge(1e6)]}),
    "search in a pipeline": scaled(search(Ridge(), {"alpha": [1e-3, 1e6]}, cv=GroupKFold(3))),
    "voting": VotingRegressor([("a", LinearRegression()), ("b", scaled(Ridge(1e-3)))]),
    "stacking": StackingRegressor([("a", LinearRegression())], LinearRegression()),
    "selector": make_pipeline(RFECV(LinearRegression(), cv=2), LinearRegression()),
    "search with no routing": search(
        AdaBoostRegressor(LinearRegression(), random_state=0), {"n_estimators": [1]}, cv=GroupKFold(2)
    ),
    "own search": RidgeCV([1e-3, 1e-2], cv=GroupKFold(3)),
    "no routing": AdaBoostRegressor(LinearRegression(), n_estimators=1, random_state=0),
}


@pytest.mark.parametrize("name", NESTED)
def test_weights_and_groups_reach_the_model_inside(name):
    X, counts = np.random.default_rng(0).normal(size=(90, 2)), np.arange(90) % 2
    y, before = 3 * X[:, 0] + 50 * (1 - counts), repr(NESTED[name])
    model = fitted(NESTED[name], X, y, np.where(counts, 1, 1e-9), np.arange(90) // 3)
    assert_allclose(model.predict(X), 3 * X[:, 0], atol=0.05)
    assert repr(NESTED[name]) == before


def test_groups_reach_a_transformers_splitter():
    X = np.random.default_rng(0).normal(size=(90, 2))
    selector = SequentialFeatureSelector(LinearRegression(), n_features_to_select=1, cv=GroupKFold(2))
    model = fitted(make_pipeline(selector, LinearRegression()), X, X[:, 1], None, np.arange(90) // 3)
    assert_allclose(model.predict(X), X[:, 1], atol=1e-9)


def test_weights_are_routed_when_the_user_has_routing_on():
    X = np.arange(20.0)[:, None]
    with config_context(enable_metadata_routing=True):
        model = fitted(scaled(LinearRegression()), X, X[:, 0] % 2, X[:, 0] % 2, None)
    assert_allclose(model.predict(X), 1)


@pytest.mark.parametrize("own", [KNeighborsRegressor(), search(scaled(KNeighborsRegressor()), {})], ids=repr)
def test_weights_that_can_reach_no_regressor_are_refused(own):
    with pytest.raises(ValueError, match="takes no sample_weight"):
        fitted(own, np.eye(30), np.arange(30), np.ones(30), None)


class NeedsGroups(RegressorMixin, BaseEstimator):
    def fit(self, X, y, groups):
        self.count_ = len(set(groups))
        return self

    def predict(self, X):
        return np.asarray(X)[:, 0]


def test_a_searchs_groups_and_weights_come_from_fit_and_it_can_be_saved(tmp_path):
    X = np.random.default_rng(0).normal(size=(150, 2))
    y, groups = X[:, 0] + X[:, 1] ** 2 / 9, np.arange(150) // 2
    assert SelectiveRegressor(NeedsGroups()).fit(X, y, groups).estimator_.count_ == 75
    own = search(Ridge(), {"alpha": [0.1, 1]}, cv=GroupKFold(2), scoring="r2")
    model = SelectiveRegressor(own).fit(X, y, groups, sample_weight=1 + groups % 2)
    demur.save(model, tmp_path / "m.demur")
    assert_allclose(demur.load(tmp_path / "m.demur", trust=True).predict(X), model.predict(X))


def test_a_kind_with_no_rule_of_its_own_gets_the_training_spelling():
    class Compass(Column):
        kind = "compass"

    def cells(*texts):
        return Table(pd.DataFrame({"wind": texts})).cells(0)

    column = with_form(Compass("wind"), cells("SW", "N", "SW", "Sw"))
    assert as_trained(column, cells("sw", "n", "E")) == ["SW", "N", "E"]
