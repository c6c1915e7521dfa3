"""Whatever carries a label, a name or a key is matched by it."""

import re
import uuid
import warnings

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.linear_model import Ridge
from typer.testing import CliRunner

import demur
from demur import AdaptiveRegressor, DemurWarning, LeastSquares, LimitChecker, SelectiveRegressor
from demur.cli.app import app
from demur.tables.columns.roles import as_key


def data(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.random(rows), "b": rng.random(rows), "k": rng.integers(1, 4, rows)})
    return X, 50 + 20 * X["a"] + rng.normal(size=rows) * (0.3 + 3 * X["b"])


def adaptive(X=None, y=None, **order):
    return AdaptiveRegressor(LeastSquares(), tolerance=4).fit(*(data() if X is None else (X, y)), **order)


@pytest.mark.parametrize("form", [lambda said: said, lambda said: said.to_frame()])
def test_update_pairs_decisions_and_keys_with_their_rows_by_label(form):
    X, y = (part.set_axis(range(100, 200)) for part in data(100, 1))
    model, keys = adaptive(), pd.Series(X.index, X.index)
    said = model.decide(X)
    model.update(X.sample(frac=1, random_state=0), y, form(said), keys=keys)
    assert model.ledger_.misses == (np.abs(said.prediction - y) > 4).sum()
    assert np.array_equal(
        (history := model.state_.follower.tracker.history).truth[-100:], y[history.key[-100:]]
    )


def test_update_takes_one_rows_own_record():
    model, row = adaptive(), {"a": 0.5, "b": 0.1, "k": 2}
    assert model.update(row, 60.0, model.decide(row).to_records()[0]).ledger_.answers == 1


def test_an_adaptive_model_names_similar_rows_as_its_user_does():
    X, y = (part.set_axis([f"r{i}" for i in range(300)]) for part in data())
    near = adaptive(X, y, order=-np.arange(300)).explain(X[7:8])[0].neighbors[0]
    assert near[:3] == (7, "r7", y["r7"])


def test_a_key_is_the_same_in_any_type_and_differs_in_any_digit_or_case():
    noon, one = pd.Timestamp("2021-01-01 12:00"), uuid.uuid5(uuid.NAMESPACE_OID, "a")
    same = [
        [noon, noon.as_unit("ns").to_numpy(), "2021-01-01T12:00:00", "2021-01-01 13:00+01:00"],
        [noon.date(), noon.normalize(), "2021-01-01 00:00:00.000"],
        [noon + pd.Timedelta(1, "ns"), "2021-01-01T12:00:00.000000001"],
        [3, 3.0, " 3.0"],
        [one, one.bytes, str(one)],
        ["aB"],
        ["Ab"],
    ]
    found = [set(map(as_key, spellings)) for spellings in same]
    assert len(set.union(*found)) == sum(map(len, found)) == len(same)
    model, times = adaptive(), pd.date_range("2020", periods=50, freq="h")
    for unit in ("us", "ns"):
        model.update(*data(50, 1), keys=times.as_unit(unit))
    assert model.ledger_.rows == 50


@pytest.mark.parametrize(
    ("said", "true", "rows"),
    [
        (["aB", "Ab", "c"], ["Ab"], [1]),
        (["aB", "d", "c"], ["c", "aB", "D"], [0, 2]),
        (
            ["2021-01-01 00:00:00", "2021-01-01T01:00", "x"],
            pd.date_range("2021", periods=2, freq="h"),
            [0, 1],
        ),
    ],
)
def test_the_command_joins_true_values_to_the_right_rows(tmp_path, monkeypatch, said, true, rows):
    monkeypatch.chdir(tmp_path)
    X, y = data()
    X.assign(y=y).to_csv("old.csv", index=False)
    X[:3].assign(id=said).to_csv("new.csv", index=False)
    pd.DataFrame({"id": true, "y": 60.0}).to_parquet("true.parquet")
    for command in (
        "fit old.csv --target y --adaptive --model linear --tolerance 30 -o m.demur",
        "predict m.demur new.csv -o said.csv",
        "update m.demur said.csv true.parquet --key id",
    ):
        assert CliRunner().invoke(app, command).exit_code == 0
    history = demur.load("m.demur").state_.follower.tracker.history
    assert history.key[300:].tolist() == [as_key(said[row]) for row in rows]


def test_targets_with_numbers_for_names_are_matched_by_them():
    (X, y), (new, truth) = data(), data(seed=1)
    Y, swapped = pd.DataFrame({2020: y, 2021: 2 * y}), pd.DataFrame({2021: 2 * truth, 2020: truth})
    model = SelectiveRegressor(LeastSquares()).fit(X, Y)
    assert model.calibrate(new, swapped).promises_[2020].tolerance < 5
    for one in (model, LeastSquares().fit(X, Y)):
        assert one.score(new, swapped) > 0.8
        with pytest.warns(DemurWarning, match="taken to be '2020', '2021'"):
            one.score(new, swapped.to_numpy())
    with pytest.raises(ValueError, match="no column '2020'"):
        demur.evaluate(model, new, swapped.rename(columns={2020: 2019}))


def test_scores_pair_rows_by_label():
    X, y = (part.set_axis(range(5, 305)) for part in data())
    model, shuffled = LeastSquares().fit(X, y), y.sample(frac=1, random_state=0)
    assert model.score(X, shuffled) == model.score(X, y)
    said = pd.Series(model.predict(X), X.index)
    assert demur.risk_coverage(shuffled, said, X["b"]).area == pytest.approx(
        demur.risk_coverage(y, said, X["b"]).area
    )


def test_calibrate_forgets_nothing():
    X, y = data()
    model = SelectiveRegressor(LeastSquares()).fit(X, y, groups=np.arange(300) // 2, like=data(seed=2)[0])
    with pytest.raises(ValueError, match="groups=False"):
        model.calibrate(*data(seed=1))
    with pytest.raises(ValueError, match="like=False"):
        model.calibrate(*data(seed=1), groups=False)
    with pytest.raises(ValueError, match="each has changed"):
        model.set_params(each="k").calibrate(*data(seed=1))


@pytest.mark.parametrize("calibration", ["loo", "holdout"])
def test_a_pool_may_hold_the_labelled_rows(calibration):
    X, y = data(600)
    promise = SelectiveRegressor(LeastSquares(), calibration=calibration).fit(X, y, like=X).promise_
    assert promise.effective_rows > 0.7 * promise.rows


def test_segments_keep_codes_whole_and_say_what_they_withhold():
    X, y = data(900)
    model = SelectiveRegressor(LeastSquares(), each="store").fit(X.assign(store=np.arange(900) % 15), y)
    assert len(model.promises_) == 15
    with pytest.warns(DemurWarning, match="Rows with '3' for 'k' get no passes"):
        LimitChecker(LeastSquares(), at_least=60, reliability=0.8, each="k").fit(
            X, y - 15 * (X["k"] - 2).clip(0)
        )


def test_a_wrapped_model_gets_its_categories_from_any_kind_of_row():
    X, y = data()
    X["k"], y = pd.Categorical(X["k"].map({1: "z", 2: "y", 3: "x"}), ["z", "y", "x"]), y + 9 * X["k"]
    model = SelectiveRegressor(lightgbm.LGBMRegressor(n_estimators=20, verbose=-1, n_jobs=1)).fit(X, y)
    expected = model.predict(X[:1])
    for row in (X.iloc[0].to_dict(), X.iloc[0], pl.from_pandas(X[:1]), X[:1].astype({"k": str})):
        assert model.predict(row) == expected
    assert model.explain(X[:1])[0].prediction == expected


@pytest.mark.parametrize("first", [pl.from_pandas, pd.DataFrame])
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_wrapped_adaptive_model_learns_from_any_table_that_it_decides(first):
    (X, y), (new, truth) = data(), data(30, 1)
    model = AdaptiveRegressor(Ridge(), tolerance=4).fit(first(X), y)
    floats = new.astype(float)
    for at, table in enumerate(
        [pl.from_pandas(floats), floats, pa.Table.from_pandas(new), new.to_dict("records")]
    ):
        model.update(table, truth, keys=np.arange(30) + 30 * at)
    assert len(model.state_.follower.tracker.history) == 420
    rows = [{"a": "?!", "b": 0.1, "k": 2}, {"a": 0.5, "b": 0.1, "k": 2}]
    assert [reason[:10] for reason in model.decide(rows).reason] == ["unreadable", ""]


def test_bytes_can_name_groups_and_an_index_can_name_columns(tmp_path):
    X, y = data()
    groups = pa.array([bytes([200, i // 3] * 8) for i in range(300)], pa.binary(16))
    model = SelectiveRegressor(LeastSquares(), exempt=X.columns[:1]).fit(X, y, groups=groups)
    assert model.promise_.rows == 100
    with warnings.catch_warnings(action="ignore"):
        assert len(demur.evaluate(model, *data(seed=1), by=groups, groups=False).groups) == 100
    demur.save(model, tmp_path / "m.demur")
    assert demur.load(tmp_path / "m.demur").exempt == ["a"]


def test_a_columns_name_or_a_lazy_frame_is_refused_with_the_remedy():
    dd = pytest.importorskip("dask.dataframe")
    X, y = data()
    model = SelectiveRegressor(LeastSquares()).fit(X, y)
    with pytest.raises(ValueError, match=r"Give X\['k'\]"):
        demur.evaluate(model, X, y, by="k")
    lazy = dd.from_pandas(X, 2), dd.from_pandas(y, 2)
    for call in (demur.evaluate, demur.backtest):
        with pytest.raises(TypeError, match="Collect it first"):
            call(model, *lazy)


def test_a_backtest_of_a_limit_judges_passes_and_fails_apart():
    found = str(
        demur.backtest(
            LimitChecker(LeastSquares(), at_least=60, reliability=(0.8, 0.7)), *data(600), start=300
        )
    )
    assert re.search("pass.*against 80% promised.*fail.*against 70% promised", found, re.S)


def test_an_arff_date_is_read_as_declared(tmp_path):
    (path := tmp_path / "t.arff").write_text(
        '@relation r\n@attribute y real\n@attribute t date "dd/MM/yyyy"\n@data\n1,01/02/2020\n2,?\n'
    )
    assert demur.read_table(path)["t"].to_pylist() == [pd.Timestamp("2020-02-01"), None]
