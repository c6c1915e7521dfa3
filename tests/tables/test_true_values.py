"""A true value and a key mean the same wherever they arrive."""

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from commands import run

import demur
from demur.tables.columns.codes import as_typed
from demur.tables.columns.targets import as_truth

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")


def table(rows=500):
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.uniform(1, 9, (rows, 2)).round(2), columns=["dose", "time"])
    return X, (30 + 4 * X["dose"] - X["time"] + rng.normal(0, 0.4, rows)).round(2).rename("load")


def linear(**options):
    return demur.SelectiveRegressor(demur.LeastSquares(), coverage=1.0, **options)


def by_store(model, X, y, folder):
    with demur.Monitor(model, folder / "record.db", pause=False) as monitor:
        monitor.decide(X, keys=range(len(X)))
        monitor.label(range(len(X)), y)
        return monitor.status().misses


def by_evaluate(model, X, y, folder):
    overall = demur.evaluate(model, X, y).overall
    return overall.answered - overall.within


def by_join(model, X, y, folder):
    keys = np.arange(len(X))
    joined = demur.join_truth(model, X.assign(key=keys), pa.table({"key": keys, "y": y}), "key", target="y")
    return by_evaluate(model, joined.X, joined.y, folder)


each_door = pytest.mark.parametrize("misses", [by_store, by_evaluate, by_join])


@each_door
def test_another_unit_is_refused_and_the_same_one_is_read(misses, tmp_path):
    X, y = table()
    model = linear().fit(X[:300], [f"{1000 * v:.0f} N" for v in y[:300]])
    with pytest.raises(ValueError, match="kN"):
        misses(model, X[300:], [f"{v} kN" for v in y[300:]], tmp_path)
    assert misses(model, X[300:], [f"{1000 * v:.0f} N" for v in y[300:]], tmp_path) < 30


@each_door
@pytest.mark.parametrize(("trained", "later"), [("s", "us"), ("ns", "s")])
def test_a_duration_is_counted_in_the_unit_of_training(misses, trained, later, tmp_path):
    X, y = table()
    took = (60 * y).round().to_numpy().astype("m8[s]")
    model = linear().fit(X[:300], took[:300].astype(f"m8[{trained}]"))
    assert misses(model, X[300:], took[300:].astype(f"m8[{later}]"), tmp_path) < 30
    with pytest.raises(ValueError, match="plain numbers"):
        misses(linear().fit(X[:300], y[:300]), X[300:], took[300:], tmp_path)


@each_door
@pytest.mark.parametrize("others", [0, 40])
def test_a_word_for_a_limit_stands_for_the_training_limit(misses, others, tmp_path):
    X, y = table(900)
    cells = np.where(y < 33, "<LOD", y.astype(str))
    checker = demur.LimitChecker(demur.LeastSquares(), at_most=42).fit(X[:600], cells[:600])
    late = 600 + np.r_[np.flatnonzero(y[600:] < 33), np.flatnonzero(y[600:] > 50)[:others]]
    assert checker.accept(X.iloc[late]).all()
    assert misses(checker, X.iloc[late], cells[late].tolist(), tmp_path) == 0


def test_a_code_for_a_gap_is_not_the_limit_of_detection():
    X, y = table()
    cells = np.where(np.arange(500) % 20, np.where(y < 33, "<LOD", y.astype(str)), "-999")
    assert linear().fit(X, cells).state_.origin.targets[0].column.low == pytest.approx(33, abs=0.3)


@pytest.mark.parametrize(
    ("spelling", "plain"),
    [
        *((text, "<32") for text in ("ND (<32)", "nd<32", "<LOD (32)", "BDL [32]", "32 U", "<32 U", "32 UJ")),
        ("<32 (ND)", "<32"),
        ("ND (≤32)", "<=32"),
        (">ULOQ (32)", ">32"),
    ],
)
@pytest.mark.parametrize("count", [1, 9])
def test_a_laboratory_has_many_spellings_of_a_limit(spelling, plain, count):
    found, expected = (as_truth([cell] * count + ["35.5", "40", "41", "47"]) for cell in (spelling, plain))
    np.testing.assert_array_equal(found.ends, expected.ends)


def test_u_is_a_unit_where_every_number_has_it():
    assert not as_truth([f"{value} U" for value in range(20, 30)]).censored.any()


@pytest.mark.parametrize("digits", [1, 3, 6])
def test_single_precision_gives_back_what_was_typed(digits):
    rng = np.random.default_rng(digits)
    drawn = rng.normal(size=2000) * 10.0 ** rng.integers(-6, 5, 2000)
    typed = np.array([float(f"{value:.{digits}g}") for value in drawn])
    np.testing.assert_array_equal(as_typed(typed.astype(np.float32).astype(float)), typed)
    np.testing.assert_array_equal(as_typed(drawn), drawn)


def test_labels_go_by_an_index_that_holds_the_keys(tmp_path):
    X, y = table()
    with demur.Monitor(linear().fit(X[:300], y[:300]), tmp_path / "record.db") as monitor:
        monitor.decide(X[300:], keys=X.index[300:])
        monitor.label(list(X.index[300:]), y[300:].sort_values())
        assert monitor.status().misses < 30
        monitor.decide(X[:50], keys=range(50))
        with pytest.raises(ValueError, match="different orders"):
            monitor.label(range(50), y[:50].sort_values())


def test_a_true_value_that_cannot_be_read_is_named():
    X, y = table()
    truth = {"key": ["a", "b"], "load": ["41.5", "overload"]}
    with pytest.warns(demur.DemurWarning, match="overload"):
        joined = demur.join_truth(linear().fit(X, y), X[:2].assign(key=["a", "b"]), truth, "key")
    assert joined.keys.tolist() == ["a"]


def test_keys_come_back_from_a_workbook_and_match_as_they_were(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = table()
    demur.save(linear().fit(X, y), "m.demur")
    for keys in (["1.1", "1.10", "2.50"], ["NA", "ab1", "AB1"]):
        rows = X[:3].assign(lot=keys, dose=["2.50", "3.10", "4"])
        rows.to_csv("rows.csv", index=False)
        run("predict m.demur rows.csv --store record.db --key lot -o out.xlsx")
        _, *cells = openpyxl.load_workbook("out.xlsx").active.values
        assert [row[:3:2] for row in cells] == list(zip([2.5, 3.1, 4], keys, strict=True))
        rows.assign(load=[40, 41, 42]).to_csv("truth.csv", index=False)
        assert "3 new labels" in run("label m.demur truth.csv --store record.db --key lot").stdout


def test_a_segment_is_not_taken_for_the_whole_promise_by_its_name(tmp_path):
    X, y = table(1500)
    X["kind"] = np.where(np.arange(1500) % 5, "usual", "small answers")
    usual = (X.index >= 900) & (X["kind"] == "usual")
    with demur.Monitor(linear(each="kind").fit(X[:900], y[:900]), tmp_path / "record.db") as monitor:
        monitor.decide(X[usual], keys=X.index[usual])
        monitor.label(X.index[usual], y[usual])
        assert monitor.status().verdict == "kept"
