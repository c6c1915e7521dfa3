import dataclasses
import subprocess
import sys
from dataclasses import astuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from demur.tables.columns.cells import spelled
from demur.tables.columns.names import find_column
from demur.tables.columns.roles import giveaways, order_column, read_labels, read_numbers, read_order
from demur.tables.columns.schema import Schema
from demur.tables.columns.targets import target_in


def frame(**columns):
    return pa.table(columns)


def in_order(table, name):
    return read_order(table, order_column(table, name), np.arange(len(table)))


def first(schema, cell, decimal=None, day_first=None):
    encoded = schema.encode(spelled(pa.table({schema.columns[0].name: [cell]}), decimal, day_first))
    return encoded.problems[0] or encoded.matrix[0, 0]


def day(text):
    return np.datetime64(text).astype(int)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["2,6", "1.234,5", "1.200"], [2.6, 1234.5, 1200]),
        (["1,234.5", "1,200", "4,53,375"], [1234.5, 1200, 453375]),
        (["1\u00a0234,5", "1'200", "7"], [1234.5, 1200, 7]),
        ([" $3.00 ", " $-  ", "$(4,533.75)", "-$2"], [3, 0, -4533.75, -2]),
        (["12,5 €", "3 €"], [12.5, 3]),
        (["25%", "(2.5%)", "100 %"], [0.25, -0.025, 1]),
        (["−3", "4-", "(5)", "１２", "1e3", "+.5"], [-3, -4, -5, 12, 1000, 0.5]),
        (["12 kg", "3.5kg"], [12, 3.5]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["5", "050", "1200"], [5, 50, 1200]),
    ],
)
def test_numbers_are_read_as_people_write_them(cells, values):
    table = frame(a=cells)
    encoded = Schema.infer(table).encode(table)
    assert encoded.matrix[:, 0].tolist() == values
    assert not encoded.problems.any()


@pytest.mark.parametrize(
    "cell",
    ["2024-01-31", "31/01/2024", "1/31/24", "31.01.2024", "2024/1/31", "31-Jan-24", "January 31st, 2024"],
)
def test_dates_are_read_as_people_write_them(cell):
    assert first(Schema.infer(frame(a=[cell])), cell) == day("2024-01-31")


def test_times_and_zones():
    cells = ["2024-01-31T20:00:00+02:00", "31/01/2024 6:00 PM", "2024-01-31 18:00"]
    assert in_order(frame(a=cells), "a").tolist() == [day("2024-01-31") + 0.75] * 3


def test_ambiguity_is_settled_by_a_flag_or_another_column_or_refused():
    for cells in ["1,234", "2,345"], ["950", "1.200"]:
        with pytest.raises(ValueError, match=r"'a'.*decimal="):
            Schema.infer(frame(a=cells))
    assert Schema.infer(frame(a=["1,234"]), decimal=",").columns[0].low == 1.234
    assert Schema.infer(frame(a=["1.234"], b=["2,5"])).columns[0].low == 1234
    with pytest.raises(ValueError, match=r"'a'.*day_first="):
        Schema.infer(frame(a=["01/02/2024"]))
    assert Schema.infer(frame(a=["01/02/2024"]), day_first=False).columns[0].low == day("2024-01-02")
    assert Schema.infer(frame(a=["01/02/2024"], b=["13/02/2024"])).columns[0].low == day("2024-02-01")
    months = [f"01-{month:02}-{year}" for year in (2013, 2014) for month in range(1, 13)]
    assert Schema.infer(frame(a=months)).columns[0].high == day("2014-12-01")


def test_one_row_is_read_as_in_training_or_declined():
    point, comma = (Schema.infer(frame(a=[f"0{mark}5", "2000"])) for mark in ".,")
    assert first(point, "2,6") == first(comma, "2.6") == 2.6
    assert first(point, "1.234") == first(comma, "1,234") == 1.234
    assert "decimal=" in first(point, "1,234")
    assert "decimal=" in first(comma, "1.234")
    assert first(point, "1,234", decimal=".") == 1234
    assert "no unit" in first(point, "25%")
    assert "in 'kg'" in first(Schema.infer(frame(a=["1 kg", "900 kg"])), "5 g")
    british, iso = Schema.infer(frame(a=["31/01/2024"])), Schema.infer(frame(a=["2024-01-31"]))
    assert first(british, "01/02/2024") == first(british, "2024-02-01") == day("2024-02-01")
    assert "day_first=" in first(iso, "01/02/2024")
    assert "unfamiliar" in first(iso, "2042-01-01")


def test_problems_name_the_column_and_the_cause():
    schema = Schema.infer(frame(area=[12, 100, 480], city=["Rome", "Bern", "Rome"]))
    new = pa.table(
        {
            " CITY ": [" rome ", "Rome", "Oslo", "Rome", "Rome", "Rome", None],
            "extra": [0] * 7,
            "Area": ["714", "9000", "50", "", "abc", "inf", "50"],
        }
    )
    matrix, _, problems = astuple(schema.encode(new))
    assert problems.tolist() == [
        "",
        "unfamiliar: 'area' is 9000, far outside the 12 to 480 seen in training",
        "unfamiliar: 'city' is 'Oslo', which training never saw",
        "unfamiliar: 'area' is empty, and never was in training",
        "unreadable: 'area' is 'abc', not a number",
        "unreadable: 'area' is 'inf', not a number",
        "unfamiliar: 'city' is empty, and never was in training",
    ]
    assert matrix[[0, 4]].tolist() == [[714, 1, 0], [100, 1, 0]]
    with pytest.raises(ValueError, match=r"no column 'area'.*'aera'"):
        schema.encode(frame(aera=[1], city=["Rome"]))


def test_kinds():
    n = 40
    table = frame(
        row=list(range(n)),
        customer_id=[7 * i + 3 for i in range(n)],
        code=[f"{i:03}" for i in range(n)],
        remark=[f"the owner said that number {i % 30} is fine" for i in range(n)],
        empty=["n/a"] * n,
        dose=list(range(n)),
        humid=[3 * i for i in range(n)],
        rooms=["oops"] + [str(i % 3) for i in range(n - 1)],
        doors=["2", "3", "4", "5more"] * 10,
        style=["1Story", "2Story"] * 20,
    )
    kinds = [column.kind for column in Schema.infer(table).columns]
    assert kinds == ["ignored"] * 5 + ["number"] * 3 + ["category"] * 2
    columns = Schema.infer(table, kinds={"ROW": "number", "dose": "ignored", "rooms": "category"}).columns
    assert [columns[i].kind for i in (0, 5, 7)] == ["number", "ignored", "category"]
    with pytest.raises(ValueError, match="has no numbers"):
        Schema.infer(table, kinds={"style": "number"})


def test_many_levels_get_an_effect_and_no_flags():
    table = frame(a=[f"v{i}" for i in range(60) for _ in range(3 if i < 50 else 2)])
    schema = Schema.infer(table)
    assert schema.names == ["a (effect)", "a (support)"]
    assert not schema.encode(table).problems.any()


def test_arrays():
    X = np.array([[1, 5, np.nan], [2, 5, 4], [3, 5, 8]])
    schema = Schema.infer(X)
    assert schema.names == ["x0", "x1", "x2", "x2 (empty)"]
    assert schema.sources.tolist() == [0, 1, 2, 2]
    for same in X, X.astype(object), X.astype(str), X.tolist(), pd.DataFrame(X):
        assert schema.encode(same).matrix.tolist() == [[1, 5, 6, 1], [2, 5, 4, 0], [3, 5, 8, 0]]
    assert "always 5" in schema.encode([[1, 5.01, 4]]).problems[0]
    with pytest.raises(ValueError, match="X has 2 features, but the model is expecting 3 features as input"):
        schema.encode(X[:, :2])
    assert Schema.infer([[1.5, "a"], [None, "b"]]).names == ["x0", "x0 (empty)", "x1=a", "x1=b"]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(3), "Reshape"),
        (np.ones((2, 2)) * 1j, "Complex"),
        (pd.DataFrame({"a": [1j, 2j]}), "Complex"),
        (np.ones((0, 2)), "0 sample"),
        ([[1], [1, 2]], "differ in length"),
        (pl.LazyFrame({"a": [1]}), "lazy"),
        (frame(a=["", ""]), "No column can be used"),
    ],
)
def test_unusable_input(X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Schema.infer(X)


def test_frame_libraries_agree():
    table = pd.DataFrame(
        {
            "count": pd.array([1, None, 3], "Int64"),
            "grade": pd.Categorical(["1", None, "2"]),
            "flag": pd.array([True, None, False], "boolean"),
            "when": pd.to_datetime(["2020-01-01", None, "2020-01-03"], utc=True),
            "text": pd.array(["1,5", None, "2"], "string"),
        }
    )
    schema = Schema.infer(table)
    assert [column.kind for column in schema.columns] == ["number", "category", "category", "date", "number"]
    matrix = schema.encode(table).matrix
    assert matrix[1].tolist() == [2, 1, 1, 0, 0, 1, 0, 0, day("2020-01-02"), 1, 1.75, 1]
    for other in pa.table(table), pl.from_pandas(table):
        formless = [
            [dataclasses.replace(c, form=None) for c in s.columns] for s in (Schema.infer(other), schema)
        ]
        assert formless[0] == formless[1]
        assert schema.encode(other).matrix.tolist() == matrix.tolist()
    assert Schema.infer(pd.DataFrame({0: [1.0], (1, 2): [2.0]})).names == ["0", "(1, 2)"]


def test_long_integers_with_gaps():
    assert Schema.infer(frame(a=[2**62 + 1, None])).columns[0].fill == 2.0**62


def test_dates_get_the_cycles_that_their_span_supports():
    hours = np.datetime64("2020-01-01", "s") + np.arange(0, 20_000, 7) * 3600
    assert Schema.infer(frame(a=hours)).columns[0].cycles == ("year", "week", "day")
    assert Schema.infer(frame(a=hours[:40])).columns[0].cycles == ("day",)


def test_roles():
    table = frame(y=["1,5", "", "oops", "2"], site=[" A", "a", "B", None], word=["x"] * 4)
    column = target_in(table, "Y").column
    np.testing.assert_equal(read_numbers(table, column), [1.5, np.nan, np.nan, 2])
    assert column.note == "decimal comma; 1 missing; 1 unreadable, such as 'oops'"
    assert read_numbers(frame(y=["1,234"]), column)[0] == 1.234
    assert read_labels(table, "site").tolist() == ["A", "A", "B", ""]
    with pytest.raises(ValueError, match="must hold numbers"):
        target_in(table, "word")
    with pytest.raises(ValueError, match="row 2 is empty"):
        in_order(table, "y")
    with pytest.raises(ValueError, match="Did you mean 'price'"):
        find_column(["area", "price"], "prise")


def test_giveaways():
    rng = np.random.default_rng(0)
    y = rng.integers(1, 9, 200) * 1.0
    table = frame(log=np.log(y), band=[f"b{v}" for v in y], fair=y + rng.normal(size=200), flat=np.ones(200))
    schema = Schema.infer(table)
    assert giveaways(schema, schema.encode(table).matrix, y) == ["log", "band"]


@pytest.mark.parametrize("seed", range(20))
def test_any_spelling_gives_the_numbers_back(seed):
    rng = np.random.default_rng(seed)
    values = np.round(rng.normal(size=30) * 10.0 ** rng.integers(0, 8, 30), 2)
    group, mark = [(",", "."), (".", ","), (" ", ","), ("'", "."), ("", ",")][seed % 5]
    negative, dress = rng.choice(["-{}", "({})", "{}-", "−{}"]), rng.choice(["{}", " ${} ", "{} €", "{} kg"])
    digits = [f"{abs(v):,.2f}".translate({44: group, 46: mark}) for v in values]
    cells = [dress.format(negative.format(d) if v < 0 else d) for v, d in zip(values, digits, strict=True)]
    table = frame(a=cells)
    assert read_numbers(table, target_in(table, "a").column).tolist() == values.tolist()


PIECES = [
    *"0123456789" * 3,
    *".,-+ ()%$e/:'²٣",
    "NA",
    "inf",
    "1e308",
    "1e999",
    "kg",
    "Jan",
    "2024-01-",
    "\0",
    "",
]


@pytest.mark.parametrize("seed", range(40))
def test_any_cells_encode_finitely_and_row_by_row(seed):
    rng = np.random.default_rng(seed)
    junk = ["".join(PIECES[i] for i in rng.integers(len(PIECES), size=rng.integers(6))) for _ in range(40)]
    base = [["1.5", "1e308", "-1e308"], ["2,5", "1.200"], ["31/01/2024"], ["a", "b"], []][seed % 5]
    schema = Schema.infer(frame(a=base * 20 + junk[:5], b=[1] * (20 * len(base) + 5)), decimal=".,"[seed % 2])
    assert all(
        type(v) in (str, bool, int, float, tuple, type(None)) for v in dataclasses.astuple(schema.columns[0])
    )
    matrix, _, problems = astuple(schema.encode(frame(a=junk, b=[1] * 40)))
    assert np.isfinite(matrix).all()
    for i, cell in enumerate(junk):
        alone = schema.encode(frame(a=[cell], b=[1]))
        assert (alone.matrix[0].tolist(), alone.problems[0]) == (matrix[i].tolist(), problems[i])


def test_arrays_need_no_frame_library():
    code = (
        "import sys; from demur.tables.columns.schema import Schema; Schema.infer([[1.0]]).encode([[2.0]]);"
        "assert not {'pyarrow', 'pandas', 'polars'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
