"""The containers that rows come in, and cells that are vectors or in other scripts."""

import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from commands import run, summary
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import demur
from demur import LeastSquares, SelectiveRegressor
from demur._utils import resources
from demur.deploy.modelfile.stand_ins import EarlierTextColumn
from demur.tables.batch import Batch
from demur.tables.columns.cells import Cells
from demur.tables.columns.effects import pieces, terms_of
from demur.tables.columns.roles import read_keys
from demur.tables.columns.schema import Schema


def panels(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(1, 10, (rows, 2)).round(2), columns=["width", "depth"])
    return X, (40 + 3 * X["width"] - 2 * X["depth"] + rng.normal(0, 0.5, rows)).rename("mass")


def linear():
    return SelectiveRegressor(LeastSquares())


@pytest.fixture(scope="module")
def model():
    return linear().fit(*panels())


class Streaming:
    def __init__(self, X):
        self.__arrow_c_stream__ = pa.Table.from_pandas(X, preserve_index=False).__arrow_c_stream__


class Interchanged:
    def __init__(self, X):
        self.__dataframe__ = pa.Table.from_pandas(X, preserve_index=False).__dataframe__


ARROW = {
    "batch": pa.RecordBatch.from_pandas,
    "reader": lambda X: pa.Table.from_pandas(X).to_reader(),
    "stream": Streaming,
    "interchange": Interchanged,
}
DICTS = {
    **{
        o: lambda X, o=o: X.to_dict(o)
        for o in ("dict", "list", "series", "split", "tight", "records", "index")
    },
    "polars": lambda X: pl.from_pandas(X).to_dict(),
    "arrays": lambda X: {name: pa.array(X[name]) for name in X},
}


@pytest.mark.parametrize("kind", [*ARROW, *DICTS])
def test_a_table_in_any_container_is_matched_by_name(model, kind):
    (X, y), convert = panels(), (ARROW | DICTS)[kind]
    assert_allclose(model.predict(convert(X[["depth", "width"]])), model.predict(X))
    assert_allclose(linear().fit(convert(X), y).predict(X[["depth", "width"]]), model.predict(X))


@pytest.mark.parametrize("kind", ARROW)
def test_a_plain_regressor_matches_arrow_by_name(kind):
    X, y = panels()
    plain = LeastSquares().fit(ARROW[kind](X), y)
    assert_allclose(plain.predict(ARROW[kind](X[["depth", "width"]])), plain.predict(X))


def test_dicts_pair_their_cells_by_label_and_their_names_in_any_case(model):
    X = panels()[0][:3]
    crossed = {"width": X["width"].to_dict(), "depth": X["depth"][::-1].to_dict()}
    assert_allclose(model.predict(crossed), model.predict(X))
    rows = X.to_dict("records")
    rows[1] = {name.upper(): cell for name, cell in rows[1].items()}
    assert_allclose(model.predict(rows), model.predict(X))


def test_one_row_of_a_sparse_or_structured_array_is_a_row(model):
    X, y = panels()
    assert_allclose(model.predict(X.to_records(index=False)[4]), model.predict(X[4:5]))
    fitted = linear().fit(matrix := sparse.csr_array(X.to_numpy()), y)
    assert_allclose(fitted.predict(matrix[4]), fitted.predict(matrix[[4]]))


VECTORS = np.random.default_rng(0).normal(size=(60, 5))
HOLDERS = {
    "lists": pd.DataFrame({"v": VECTORS.tolist()}),
    "arrays": pd.DataFrame({"v": list(VECTORS)}),
    "arrow": pa.table({"v": pa.array(VECTORS.tolist(), pa.list_(pa.float64(), 5))}),
    "polars": pl.DataFrame({"v": VECTORS}),
    "json": pa.table({"v": list(map(json.dumps, VECTORS.tolist()))}),
    "printed": pa.table({"v": [np.array2string(v, precision=17, max_line_width=50) for v in VECTORS]}),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_vector_is_that_many_numbers(holder):
    schema = Schema.infer(HOLDERS[holder])
    for table in HOLDERS.values():
        assert_allclose(schema.encode(table).matrix, VECTORS)


def test_a_faulty_vector_declines_its_row_alone():
    fitted = linear().fit(
        HOLDERS["lists"].assign(width=np.arange(60) % 7), VECTORS[:, 0] + VECTORS[:, 1] ** 2 / 9
    )
    cells = [np.zeros(5), [0, 0], None, [0, 0, 0, 0, np.nan], [0, 0, 0, 0, 99], "text", 3]
    found = fitted.decide([{"v": cell, "width": 3} for cell in cells]).reason
    kinds = [reason.partition(":")[0] for reason in found]
    assert kinds == ["", "unreadable", "unfamiliar", "unreadable", "unfamiliar", "unreadable", "unreadable"]


def test_ranges_and_negative_amounts_are_not_vectors():
    table = pa.table({"band": ["(0, 10]", "(10, 20]"] * 10, "loss": ["(1,234.5)", "(2,345.5)"] * 10})
    assert [column.kind for column in Schema.infer(table).columns] == ["category", "number"]


def test_words_keep_their_marks_and_unspaced_scripts_are_cut_by_character():
    assert pieces("नमस्ते दुनिया") == ["नमस्ते", "दुनिया"]
    assert pieces("近地铁 3LDK") == ["近", "地", "铁", "3ldk"]
    assert pieces("ที่ดิน") == ["ที่", "ดิ", "น"]


@pytest.mark.parametrize(
    ("words", "space"),
    [
        ("南北 通透 精装 地铁 学区 安静 电梯 花园", ""),
        ("ใกล้ รถไฟ สวน เงียบ กว้าง ใหม่ ตลาด โรงเรียน", ""),
        ("किला कील कुल काल माल मिल मेल मूल", " "),
    ],
)
def test_a_word_in_any_script_has_its_effect(words, space):
    rng, words = np.random.default_rng(0), words.split()
    drawn = rng.choice(words, (400, 7))
    X = pd.DataFrame({"advert": [space.join(row) for row in drawn]})
    y = 10 * (drawn == words[0]).any(axis=1) + rng.normal(0, 0.1, 400)
    assert linear().fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.5


def test_text_of_the_first_edition_has_the_terms_that_it_had():
    column, cells = EarlierTextColumn("a", learned=True), Cells("a", ["近地铁 big big"])
    assert terms_of(column, cells).data.tolist() == [0.5] * 4
    assert terms_of(replace(column, edition=1), cells).nnz == 8


@pytest.mark.parametrize("unit", ["平米", "元/平米", "кг", "м²", "ตร.ม.", "किलो", "كغ", "km/h", "Å"])
def test_a_unit_in_any_script_leaves_a_number(unit):
    values = np.arange(20) + 0.5
    schema = Schema.infer(table := pa.table({"a": [f"{value}{unit}" for value in values]}))
    assert_array_equal(schema.encode(table).matrix[:, 0], values)
    assert schema.encode(pa.table({"a": ["3亩"]})).problems[0].kind == "unreadable"


@pytest.mark.parametrize(
    "cells", [["1Story", "2Story"], ["3室2厅", "2室2厅"], [f"{i}th" for i in range(4, 20)]]
)
def test_labels_that_start_with_digits_stay_labels(cells):
    assert Schema.infer(pa.table({"a": cells * 10})).columns[0].kind == "category"


def test_groups_keep_their_case():
    keys = read_keys(pa.table({"g": ["C1CCCCC1", "c1ccccc1", " c1ccccc1", "3.0", "3", "NA"]}), "g")
    assert keys.tolist() == ["C1CCCCC1", "c1ccccc1", "c1ccccc1", "3", "3", ""]


@pytest.mark.parametrize("column", [list, pd.Series, pl.Series, pa.array])
def test_one_long_label_does_not_widen_the_rest(column):
    labels = ["x" * 50_000, *(f"g{i % 50}" for i in range(1999))]
    given, table = column(labels), pa.table({"g": labels})
    tracemalloc.start()
    Batch.labelled(np.zeros((2000, 1)), np.arange(2000), groups=given)
    read_keys(table, "g")
    Schema.infer(table).allowing(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6, "as fixed-width text they take 400 MB"


def test_score_leaves_out_what_was_not_measured(model):
    X, y = panels(seed=1)
    measured, weight = np.arange(200) % 3 > 0, np.arange(200.0)
    expected = model.score(X[measured], y[measured], weight[measured])
    assert model.score(X, y.where(measured), weight) == pytest.approx(expected)
    assert model.score(X, y.astype(object).where(measured, ">99"), weight) == pytest.approx(expected)
    with pytest.raises(ValueError, match="nothing to score"):
        model.score(X, y * np.nan)


def test_a_named_series_names_the_target_for_the_command_line(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demur.save(model, "m.demur")
    X, y = panels(seed=1)
    X.assign(mass=y.map("{:.3f} kg".format)).to_csv("new.csv", index=False)
    assert summary("show m.demur")["target"] == "mass"
    assert "200" in run("evaluate m.demur new.csv").output
    assert linear().fit(X, y.rename("width")).state_.origin.target_names == []


def test_threads_follow_the_environment_where_blas_cannot_be_asked(monkeypatch):
    unknown = resources.ThreadpoolController().select(user_api="none")
    monkeypatch.setattr(resources, "_blas", lambda: unknown)
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "4,2")
    assert resources.cores() == 4
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "3")
    assert resources.threaded(lambda _: resources.cores(), range(2)) == [1, 1]
    assert resources.cores() == 3


@pytest.mark.parametrize(
    "rows",
    [
        lambda X: list(X.itertuples(index=False)),
        lambda X: [row for _, row in X.iterrows()],
        lambda X: pl.from_pandas(X).to_struct(),
        lambda X: X.to_dict(),
        lambda X: X.to_dict("records"),
    ],
)
@pytest.mark.parametrize("regressor", [LeastSquares(), SelectiveRegressor(LeastSquares())], ids=repr)
def test_rows_that_carry_names_are_matched_by_them(rows, regressor):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), columns=["width", "depth"])
    regressor.fit(X, X["width"] + np.sin(X["depth"]))
    assert_allclose(regressor.predict(rows(X[["depth", "width"]])), regressor.predict(X))


@pytest.mark.parametrize(
    ("spell", "kind"),
    [
        (lambda x: f"{x} sq ft", "number"),
        (lambda x: f"{x} кв. м", "number"),
        (lambda x: np.array([[x, 1.0]]), "vector"),
        (lambda x: f"[np.float64({x}), np.float64(1.0)]", "vector"),
    ],
)
def test_units_of_two_words_and_dressed_vectors_leave_their_numbers(spell, kind):
    values = np.arange(60) / 8 + 0.01
    schema = Schema.infer(table := pd.DataFrame({"a": list(map(spell, values.round(2).tolist()))}))
    assert schema.columns[0].kind == kind
    assert_allclose(schema.encode(table).matrix[:, 0], values.round(2))
