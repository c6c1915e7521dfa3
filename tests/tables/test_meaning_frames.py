"""Names, gaps, zones and types survive the way in from pandas, polars, Arrow, NumPy and Dask."""

import uuid
import warnings
from datetime import timedelta

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import demur
from demur import DemurWarning, LeastSquares, PointwiseRegressor, SelectiveRegressor
from demur.tables.columns.codes import suspect_codes
from demur.tables.columns.schema import Schema

LIBRARIES = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "dask": lambda frame: dd.from_pandas(frame, npartitions=2),
}
every_library = pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)


def rooms(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(0, 10, (rows, 2)), columns=["room width", "depth"])
    return X, 3 * X["room width"] - 2 * X["depth"] + rng.normal(0, 0.3, rows)


def linear(**options):
    return SelectiveRegressor(LeastSquares(), **options)


class ByPosition(RegressorMixin, BaseEstimator):
    """Like LightGBM, it records names with underscores, and then goes by position."""

    def fit(self, X, y):
        self.feature_names_in_ = [name.replace(" ", "_") for name in pa.table(X).column_names[:2]]
        self.ridge_ = Ridge(1e-9).fit(np.asarray(X), y)
        return self

    def predict(self, X):
        return self.ridge_.predict(np.asarray(X))


@every_library
@pytest.mark.parametrize(
    "model",
    [SelectiveRegressor(ByPosition()), linear(), PointwiseRegressor(), LeastSquares()],
    ids=["wrapped", "own", "pointwise", "plain"],
)
def test_columns_are_matched_by_name(convert, model):
    X, y = rooms()
    model.fit(X, y)
    moved = X.assign(extra=7.0)[["extra", "depth", "room width"]]
    assert_allclose(np.asarray(model.predict(convert(moved))), model.predict(X))


def test_a_wrapped_model_gets_its_training_names():
    X, y = rooms()
    X.columns = [" width ", "depth"]
    model = SelectiveRegressor(Ridge()).fit(X, y)
    assert_allclose(model.predict(X.set_axis(["WIDTH", "Depth "], axis=1).iloc[:, ::-1]), model.predict(X))
    numbered = X.set_axis([0, 1], axis=1)
    assert_allclose(model.fit(numbered, y).predict(numbered[[1, 0]]), model.predict(numbered))


def test_calibration_evaluation_and_ranking_match_by_name():
    (X, y), (new, truth) = rooms(), rooms(200, 1)
    model = SelectiveRegressor(ByPosition(), rank_by=lambda rows: np.asarray(rows)[:, 0]).fit(X, y)
    assert model.calibrate(new.iloc[:, ::-1], truth).promise_.tolerance < 1
    assert_array_equal(model.uncertainty(new.iloc[:, ::-1]), model.uncertainty(new))
    new, truth = rooms(200, 2)
    assert str(demur.evaluate(model, new.iloc[:, ::-1], truth)) == str(demur.evaluate(model, new, truth))


def test_a_frozen_model_keeps_its_own_order():
    frozen, (X, y) = FrozenEstimator(ByPosition().fit(*rooms())), rooms(200, 1)
    assert SelectiveRegressor(frozen).fit(X.iloc[:, ::-1], y).promise_.tolerance < 1


@every_library
def test_partial_fit_matches_by_name(convert):
    X, y = rooms()
    model = LeastSquares().fit(X[:60], y[:60]).partial_fit(convert(X[60:].iloc[:, ::-1]), y[60:].to_numpy())
    assert_allclose(model.coef_, LeastSquares().fit(X, y).coef_)


def test_records_and_a_series_carry_names():
    X, y = rooms()
    model = linear().fit(X.to_records(index=False), y)
    assert_allclose(model.predict(X.iloc[:, ::-1].to_records(index=False)), model.predict(X))
    assert LeastSquares().fit(X, y).constrained(X.iloc[0, ::-1], 50).predict(X[:1]) == pytest.approx(50)


@pytest.mark.parametrize("bare", [np.asarray, da.from_array, np.ndarray.tolist])
def test_a_bare_array_gets_a_warning(bare):
    X, y = rooms()
    with pytest.warns(DemurWarning, match="no column names.*'room width', 'depth'"):
        linear().fit(X, y).decide(bare(X.to_numpy()))


@pytest.mark.parametrize("model", [linear(), LeastSquares()], ids=repr)
def test_numbered_columns_out_of_order_are_refused(model):
    X, y = rooms()
    with pytest.raises(ValueError, match="numbered out of order"):
        model.fit(X.to_numpy(), y).predict(X.set_axis([0, 1], axis=1)[[1, 0]])


def test_pandas_rows_are_paired_by_label_or_refused():
    X, y = rooms()
    with pytest.raises(ValueError, match="same index in different orders"):
        LeastSquares().fit(X, y[::-1])
    X.index = y.index = [f"room {i}" for i in range(len(X))]
    assert_allclose(LeastSquares().fit(X, y[::-1]).coef_, [3, -2], atol=0.05)
    assert linear().fit(X, y[::-1]).promise_.tolerance < 1


MINUTES = [timedelta(minutes=i) if i else None for i in range(120)]
MASKED = np.ma.masked_equal(np.arange(120), 0)
GAPPY = {
    "NaT": pd.Series(pd.to_timedelta(MINUTES)),
    "NumPy NaT": np.array(MINUTES, "m8[s]"),
    "list of NaT": list(np.array(MINUTES, "m8[s]")),
    "date": pd.Series(pd.Timestamp(0) + pd.to_timedelta(MINUTES)),
    "zoned": pd.Series(pd.Timestamp(0, tz="UTC") + pd.to_timedelta(MINUTES)),
    "frame": pd.DataFrame({"y": pd.to_timedelta(MINUTES)}),
    "polars": pl.Series(MINUTES),
    "arrow": pa.array(MINUTES),
    "chunked": pa.chunked_array([MINUTES]),
    "masked": MASKED,
    "nullable": pd.Series(MASKED.tolist(), dtype="Int64"),
    "NA": pd.Series([pd.NA, *range(119)], dtype=object),
}


@pytest.mark.parametrize("y", GAPPY.values(), ids=GAPPY)
@pytest.mark.parametrize("model", [linear(), PointwiseRegressor(), LeastSquares()], ids=repr)
def test_a_gap_in_the_target_is_refused(model, y):
    with pytest.raises(ValueError, match="NaN"):
        model.fit(rooms()[0], y)


@pytest.mark.parametrize("lazy", [lambda y: y, da.from_array, lambda y: da.from_array(y, 50)])
@pytest.mark.parametrize("y", [MASKED, GAPPY["NumPy NaT"]], ids=["masked", "NaT"])
@pytest.mark.parametrize("model", [linear(), LeastSquares()], ids=repr)
def test_a_gap_in_the_target_is_refused_on_dask(model, y, lazy):
    with pytest.raises(ValueError, match="NaN"):
        model.fit(da.from_array(rooms()[0].to_numpy(), (60, 2)), lazy(y))


@pytest.mark.parametrize("X", [MASKED[:, None], GAPPY["NumPy NaT"][:, None], GAPPY["frame"]])
def test_a_gap_in_a_feature_survives_or_is_refused(X):
    assert Schema.infer(X).encode(X).matrix[:2, 1].tolist() == [1, 0]
    with pytest.raises(ValueError, match="NaN"):
        LeastSquares().fit(X, rooms()[1])


def test_masks_survive_in_text_weights_and_order():
    assert Schema.infer(np.ma.array([["a"], ["b"]], mask=[[0], [1]])).columns[0].levels == ("", "a")
    with pytest.raises(ValueError, match="NaN"):
        LeastSquares().fit(*rooms(), sample_weight=MASKED)
    with pytest.raises(ValueError, match="NaN"):
        LeastSquares().fit(list(MASKED[:, None]), rooms()[1])
    for order in MASKED, GAPPY["NA"], GAPPY["zoned"]:
        with pytest.raises(ValueError, match="no gaps"):
            linear().fit(*rooms(), order=order)


def test_a_duration_is_seconds_in_any_form():
    forms = pa.table({"a": MINUTES}), np.array(MINUTES, object)[:, None], np.array(MINUTES, "m8[ms]")[:, None]
    assert [Schema.infer(X).columns[0].high for X in forms] == [119 * 60] * 3


@every_library
@pytest.mark.parametrize("as_text", [False, True])
def test_times_must_have_a_zone_if_and_only_if_training_had(convert, as_text, tmp_path):
    hours = np.random.default_rng(0).integers(0, 960, 120)
    local = pd.Series(pd.Timestamp("2023-01-01") + pd.to_timedelta(hours, unit="h"))
    y = np.sin(hours * np.pi / 12) + rooms()[1].to_numpy() / 100

    def table(times):
        return convert((times.astype(str) if as_text else times).to_frame("at"))

    def reasons(model, times):
        return set(np.asarray(model.decide(table(times)).reason))

    tokyo = local.dt.tz_localize("Asia/Tokyo")
    demur.save(linear().fit(table(tokyo), y), tmp_path / "m.demur")
    model = demur.load(tmp_path / "m.demur")
    assert all("no time zone" in reason for reason in reasons(model, local))
    paris = tokyo.dt.tz_convert("Europe/Paris")
    assert reasons(model, paris) == reasons(model, tokyo) >= {""}
    assert all("training had none" in reason for reason in reasons(linear().fit(table(local), y), tokyo))


@every_library
def test_a_pipeline_may_read_text(convert):
    rng = np.random.default_rng(0)
    words = ["red", "blue", "big", "small", "old", "new", "fast", "slow"]
    X = pd.DataFrame({"advert": [" ".join(rng.choice(words, 7)) for _ in range(160)]})
    y = X.advert.str.count("big").to_numpy() + rng.normal(0, 0.1, 160)
    own = make_pipeline(make_column_transformer((CountVectorizer(), "advert")), Ridge())
    if isinstance(convert(X), pa.Table):  # scikit-learn hands on Arrow's scalars, not text
        pytest.importorskip("sklearn", "1.7", "ColumnTransformer takes no Arrow table")
        own.set_params(columntransformer__countvectorizer=CountVectorizer(preprocessor=str))
    model = SelectiveRegressor(own).fit(convert(X[:80]), y[:80])
    assert model.promise_.tolerance < 0.5
    assert np.asarray(model.accept(convert(X[80:]))).mean() > 0.5
    assert linear().fit(convert(X[:80]), y[:80]).score(convert(X[80:]), y[80:]) > 0.2
    with pytest.raises(ValueError, match="No column can be used: 'advert'"):
        PointwiseRegressor().fit(X, y)


def test_uncommon_types_are_read():
    X, y = rooms()
    side = np.where(X["depth"] > 5, "back", "front").tolist()
    table = pa.table(
        dict(X)
        | {
            "view": pa.array(side, pa.string_view()),
            "views": pa.array([[word] for word in side], pa.list_(pa.string_view())),
            "uuid": pa.array([uuid.UUID(int=i).bytes for i in range(120)], pa.uuid()),
            "blob": pa.array([b"\xff" + word.encode() for word in side], pa.large_binary()),
        }
    )
    model = linear(calibration="holdout").fit(table, y)
    assert [c.kind for c in model.schema_.columns[2:]] == ["category", "category", "ignored", "category"]
    views = X.assign(side=pd.arrays.ArrowExtensionArray(table["view"]))
    assert (
        linear(calibration="holdout").fit(views, y).schema_.columns[2].levels
        == model.schema_.columns[2].levels
    )
    wide = pl.DataFrame({"a": pl.Series([2**70 * i for i in range(120)], dtype=pl.Int128)})
    target = pl.Series(range(120), dtype=pl.Int128)
    for model in linear(), LeastSquares():
        assert_allclose(model.fit(wide, target).predict(wide), range(120), atol=1e-6)
    assert linear().fit(X, y, groups=wide["a"]).promise_.rows == 120


def test_routing_requests_are_saved(tmp_path):
    with config_context(enable_metadata_routing=True):
        model = linear().set_fit_request(groups="site")
        model.estimator.set_fit_request(sample_weight=True)
    demur.save(model.fit(*rooms()), tmp_path / "m.demur")
    loaded = demur.load(tmp_path / "m.demur")
    assert loaded.get_metadata_routing().fit.requests["groups"] == "site"
    assert loaded.estimator.get_metadata_routing().fit.requests == {"sample_weight": True}


def kind_of(name, values):
    return Schema.infer(pd.DataFrame({name: values, "x": np.linspace(0, 1, len(values))})).columns[0].kind


@pytest.mark.parametrize(
    "name", ["", "Unnamed: 0.1", "index", "level_0", "...1", "_c0", "__null_dask_index__"]
)
def test_an_exported_index_is_no_feature(name):
    sampled = np.random.default_rng(0).permutation(1000)[:60]
    assert kind_of(name, sampled) == kind_of(name, np.r_[0:30, 0:30]) == "ignored"


def test_a_counter_may_have_lost_rows_but_a_measurement_stays():
    assert kind_of("obs", np.delete(np.arange(1, 61), [0, 7, 30])) == "ignored"
    assert kind_of("No.", np.arange(3, 50_000, 40)) == "ignored"
    assert kind_of("Unnamed: 5", ["check this"] + [None] * 59) == "ignored"
    assert kind_of("Unnamed: 5", np.linspace(0, 1, 60)) == "number"
    assert kind_of("column4", np.arange(60) ** 2 + 500) == "number"
    assert kind_of("n", 2 ** np.arange(12)) == kind_of("dose", np.arange(60)) == "number"


@pytest.mark.parametrize(
    ("value", "other"), [("jan.csv", "feb.csv"), (3, 4), (pd.Timestamp("2024-01-31", tz="UTC"), pd.NaT)]
)
def test_a_constant_is_checked_but_not_required(value, other):
    X, y = rooms()
    model = linear().fit(stamped := X.assign(export=value), y)
    with pytest.warns(DemurWarning, match="no column 'export'"):
        assert_array_equal(model.decide(X).prediction, model.decide(stamped).prediction)
    assert not model.accept(X.assign(export=other)).any()


SPREAD = np.linspace(0.1, 1, 100)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (SPREAD, [-9.99]),
        (SPREAD, [-999.25]),
        (SPREAD, [-32768, 1e30]),
        (SPREAD, [-9, -8, -7]),
        (SPREAD - 0.5, [-88.8]),
        (np.arange(100), [-1]),
        (np.arange(100) % 5, [99]),
        (np.arange(1900, 2000), [0]),
        (np.arange(-20, 80), [-200]),
    ],
)
def test_sentinels_are_found(values, codes):
    assert sorted(suspect_codes(np.r_[values, np.repeat(codes, 4)])) == codes
    assert not list(suspect_codes(np.repeat(values, 3).astype(float)))


@every_library
def test_a_sentinel_gets_a_warning(convert):
    X, y = rooms()
    X.loc[:5, "depth"] = -9.99
    with pytest.warns(DemurWarning, match="-9.99 in 'depth' is read as a missing value"):
        linear().fit(convert(X.astype("float32")), y.to_numpy())


def kept(cells):
    table = pa.table({"a": cells})
    schema = Schema.infer(table)
    encoded = schema.encode(table)
    assert not encoded.faults.any()
    return schema, encoded.matrix


MEASURED = [f"{value:.2f}" for value in np.linspace(1, 5, 41)]


@pytest.mark.parametrize(
    ("mark", "value"),
    [("<0.01", 0.01), ("≥ 9.5", 9.5), ("6+", 6), ("2.5*", 2.5), ("ND", 3), ("#DIV/0!", 3), ("1-2", 3)],
)
@pytest.mark.parametrize("count", [2, 90])
def test_marks_keep_their_rows(mark, value, count):
    schema, matrix = kept(MEASURED + [mark] * count)
    assert schema.names == ["a", f"a (like {mark})"]
    assert matrix[[0, -1]].tolist() == [[1, 0], [value, 1]]
    assert "not a number" in schema.encode(pa.table({"a": ["oops"]})).problems[0]


def test_limits_follow_the_columns_spelling():
    assert kept(["1,5", "2,25", "<0,5"])[1][-1].tolist() == [0.5, 1]
    assert kept(["10%", "20%", "<5%"])[1][-1].tolist() == [0.05, 1]
    limits = [f"<0.{i}" for i in range(11, 99)]
    assert kept(MEASURED + limits)[1][-1].tolist() == [0.98, 1]


def test_codes_dates_and_many_odd_cells_keep_their_rows():
    assert kept(list("1234") * 20 + ["2A", "3B"])[0].columns[0].kind == "category"
    assert kept([str(i) for i in range(200)] + ["12A", "14B"])[1][-1, 0] == 14
    assert kept([f"2024-01-{day:02}" for day in range(1, 29)] + ["unknown"] * 3)[0].columns[0].kind == "date"
    assert kept([*MEASURED, "lost", "broken", "see note", "spilt"])[0].columns[0].kind == "number"


def test_a_slip_is_dropped_with_the_way_to_keep_it():
    X, y = rooms()
    X = X.astype(str)
    X.loc[3, "depth"] = "oops"
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        linear().fit(X, y)
    assert "reading 'depth' as a category (kinds='category')" in str(said[0].message)
