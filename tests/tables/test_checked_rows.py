"""What is checked of labelled rows: limits, codes for a gap, replicates, and how they pair up."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import demur
from demur.tables import source
from demur.tables.batch import Batch
from demur.tables.columns.codes import likely_codes
from demur.tables.columns.schema import Schema
from demur.tables.columns.targets import as_truth, target_in, truth_in
from demur.tables.streams import latest_rows
from demur.tables.units import find_units

INF = np.inf


def ends(truth):
    return np.round(np.column_stack([end.ravel() for end in truth.ends]), 9).tolist()


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (">15", [15, INF]),
        ("> 1,500.5", [1500.5, INF]),
        ("≥15", [15, INF]),
        ("＞15", [15, INF]),
        ("90+", [90, INF]),
        ("<0.68", [-INF, 0.68]),
        ("<=-2", [-INF, -2]),
        ("<1e-3", [-INF, 0.001]),
        ("~4", [4, 4]),
        ("<LOD", [-INF, 1.5]),
        ("BDL", [-INF, 1.5]),
        ("TNTC", [9.5, INF]),
    ],
)
def test_a_limit_is_an_interval_in_python_and_in_a_file(cell, expected):
    table = pa.table({"y": (cells := ["1.5", "9.5", cell])})
    assert ends(as_truth(cells))[2] == expected
    assert ends(truth_in(table, [target_in(table, "y")], ["y"])[0])[2] == expected


def test_a_strict_limit_rules_itself_out_and_a_doubtful_word_is_refused():
    assert (as_truth([">15", ">=15", 3]).ends[0] > 15).tolist() == [True, False, False]
    with pytest.raises(ValueError, match="not detected, which must count, or not determined"):
        as_truth([1.5, "ND"])
    with pytest.raises(ValueError, match="not 'oops'"):
        as_truth([1.5, "oops"])


@pytest.mark.parametrize("name", ["Standard Relation", "qualifier", "op"])
def test_a_column_of_relations_marks_limits_and_is_no_feature(name):
    X = pd.DataFrame({"dose": [1.5, 2, 3, 4], name: ["'='", "'>'", None, "<="]})
    assert ends(as_truth(pd.Series([1, 2, 3, 4], name="Standard Value"), X)) == [
        [1, 1],
        [2, INF],
        [3, 3],
        [-INF, 4],
    ]
    assert Schema.infer(X).names == ["dose"]


def test_each_column_of_relations_goes_with_the_column_that_it_is_named_after():
    X = pd.DataFrame(
        {"ki relation": [">", "="], "ic50 relation": ["=", "<"], "lead": [1, 2], "lead sign": ["<", "<"]}
    )
    truth = as_truth(pd.DataFrame({"ki": [1, 2], "ic50": [3, 4]}), X)
    assert truth.censored.tolist() == [[True, False], [False, True]]
    assert [column.kind for column in Schema.infer(X).columns] == ["ignored", "ignored", "number", "category"]


def test_relations_that_are_the_wrong_way_round_for_a_logarithm_are_refused():
    y = np.linspace(4, 9, 100)
    with pytest.raises(ValueError, match="wrong way round"):
        as_truth(pd.Series(y, name="pKi"), pd.DataFrame({"relation": np.where(y < 5, ">", "=")}))


def amounts(seed):
    return np.random.default_rng(seed).lognormal(1, 0.6, 400).round(1)


@pytest.mark.parametrize("code", [-200, -999, -9999, -99.9, -9, 999, 9999, 99999, -32768, 1e30])
def test_a_plain_code_is_a_gap(code):
    for seed in range(5):
        assert likely_codes(np.r_[amounts(seed), [code] * 12]) == (code,)


REAL = {
    "a cap": lambda rng: np.minimum(rng.lognormal(5, 1, 400).round(), 500),
    "a cap of nines": lambda rng: np.minimum(rng.lognormal(6, 1, 400).round(), 999),
    "a top code for age": lambda rng: np.minimum(rng.normal(70, 20, 400).round(), 99),
    "zeros apart from the rest": lambda rng: np.where(rng.random(400) < 0.3, 0, rng.normal(900, 20, 400)),
    "a floor": lambda rng: np.maximum(rng.normal(0, 150, 400).round(), -200),
    "frost": lambda rng: rng.normal(6, 3, 400).round().clip(-1),
    "a scale from -9": lambda rng: rng.integers(-9, 10, 400) * 1.0,
}


@pytest.mark.parametrize("kind", REAL)
def test_a_real_cap_or_zero_is_no_code(kind):
    assert not any(likely_codes(REAL[kind](np.random.default_rng(seed))) for seed in range(10))


def test_rows_whose_target_is_a_code_are_left_out_unless_it_is_kept():
    X, y = np.arange(412.0)[:, None], np.r_[amounts(0), [-200] * 12]
    sample, kept = (source.InMemory(X, {"y": y}, keep).draw(0) for keep in (False, True))
    assert (len(sample.batch), sample.target.codes, len(kept.batch)) == (400, (-200,), 412)
    assert "keep_codes=True" in sample.doubts[-1]


@pytest.mark.parametrize(("code", "shift"), [(-100, -30), (999, 0)])
def test_a_true_value_that_may_be_a_code_is_refused_until_it_is_settled(code, shift):
    y = np.r_[np.random.default_rng(0).normal(30 + shift, 3, 400), [code] * 12]
    X, model = np.c_[np.sin(np.arange(412)), y[::-1]], demur.SelectiveRegressor(demur.LeastSquares())
    with pytest.raises(ValueError, match=rf"{code} in 12 rows.*missing=\[{code}\].*keep_codes=True"):
        model.fit(X, y)
    with pytest.warns(demur.DemurWarning, match="code for a gap"):
        assert model.fit(X, y, order=False, missing=[code]).promise_.rows == 400
    assert model.schema_.columns[1].gaps
    assert model.fit(X, y, order=False, keep_codes=True).promise_.rows == 412


def test_a_feature_has_a_gap_only_where_the_number_cannot_be_real_in_some_column():
    warm = np.r_[np.random.default_rng(0).normal(5, 8, 400), [-200] * 12]
    assert Schema.infer(warm[:, None]).columns[0].missing == ()
    both = Schema.infer(np.c_[warm, np.r_[amounts(0), [-200] * 12]])
    assert [column.missing for column in both.columns] == [(-200,), (-200,)]


@pytest.mark.parametrize("seed", range(5))
def test_replicates_are_one_unit_and_rows_that_are_equal_by_chance_are_not(seed):
    rng = np.random.default_rng(seed)
    sample = rng.permutation(np.repeat(np.arange(100), rng.integers(1, 5, 100)))
    units = find_units(rng.normal(size=(100, 3)).round(2)[sample], rng.normal(size=len(sample)))
    assert (units.count, units.equal, len(set(zip(sample, units.codes, strict=True)))) == (
        100,
        "replicates",
        100,
    )
    for levels, columns in (3, 3), (10, 3), (2, 9), (60, 1):
        assert find_units(rng.integers(levels, size=(400, columns)) * 1.0, rng.normal(size=400)).count == 400


@pytest.mark.parametrize("order", [None, "time"])
def test_the_latest_rows_of_a_large_file_are_kept(tmp_path, monkeypatch, order):
    monkeypatch.setattr(source, "SAMPLE", 300)
    rng = np.random.default_rng(0)
    time = rng.permutation(70_000)
    pq.write_table(
        pa.table({"x": rng.normal(size=70_000), "time": time, "y": time / 7}), tmp_path / "t.parquet"
    )
    file = demur.LabelledFile(tmp_path / "t.parquet", "y", order=order)
    latest = latest_rows(file, file.draw(), 500)
    assert_array_equal(latest.position, np.argsort(time)[-500:] if order else np.arange(69_500, 70_000))
    assert_array_equal(latest.y, time[latest.position] / 7)


@pytest.mark.parametrize("name", ["y", "groups", "order", "sample_weight"])
def test_indexes_that_disagree_are_paired_by_label_or_refused(name):
    labels = np.arange(10, 16)
    X, values = pd.DataFrame({"a": labels}, index=labels), pd.Series(labels * 1.0, index=labels)
    attribute = {"groups": "group", "order": "time", "sample_weight": "weight"}.get(name, name)

    def paired(X, values):
        return getattr(Batch.labelled(X, **{"y": labels} | {name: values}), attribute).astype(float).tolist()

    assert paired(X, values[::-1]) == paired(X, values.reset_index(drop=True)) == labels.tolist()
    with pytest.raises(ValueError, match=f"X and {name} have different indexes"):
        paired(X, values.set_axis(labels + 1))
    with pytest.raises(ValueError, match="same index in different orders"):
        paired(X.reset_index(drop=True), values.reset_index(drop=True)[::-1])


def test_minus_one_is_a_code_where_it_stands_out_among_amounts():
    days = np.random.default_rng(0).integers(0, 300, 400)
    assert likely_codes(np.r_[days, [-1] * 40] * 1.0) == (-1,)
