"""Tables that could be misread in silence: each is read rightly, or refused with its cause."""

import collections
import math
import subprocess
import sys
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
from commands import run, summary
from sklearn.base import BaseEstimator, RegressorMixin

import demur
from demur import DemurWarning, LabelledFile, read_table
from demur.tables.columns.cells import Cells, stated_unit
from demur.tables.columns.column import kept_apart
from demur.tables.columns.formulas import are_formulas, shares_in
from demur.tables.columns.numbers import differ, parse_number
from demur.tables.columns.schema import Schema


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="t.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def rows(count=200):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(1, 10, (count, 2)).round(2), columns=["a", "b"])
    return X, (20 + 3 * X["a"] - X["b"] + rng.normal(0, 0.3, count)).round(2).rename("y"), rng


def linear(*data):
    return demur.SelectiveRegressor(demur.LeastSquares(), coverage=1.0).fit(*data)


def with_units(table, units, name):
    return saved(f"{','.join(table)}\n{units}\n{table.to_csv(index=False, header=False)}", name)


def test_a_named_model_pairs_by_position_only_when_it_is_told_to():
    X, y, _ = rows()
    demur.save(model := linear(X.set_axis(["914", "916.5"], axis=1), y), "m.demur")
    X[["b", "a"]].to_csv("named.csv", index=False, header=["916.50", "914.0"])
    X.to_csv("bare.csv", index=False, header=False)
    assert "--no-header" in summary("predict m.demur bare.csv -o out.csv", 1)["error"]
    for line in ("named.csv", "bare.csv --no-header"):
        run(f"predict m.demur {line} -o out.csv")
        assert np.allclose(pd.read_csv("out.csv")["prediction"], model.predict(X.to_numpy()))


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("t,t,p,p,y\nmin,max,min,max,", ["t min", "t max", "p min", "p max", "y"]),
        ("t,,p,,\nmin,max,min,max,y", ["t min", "t max", "p min", "p max", "y"]),
        ("t,,p,,y\nmin,max,min,max,", ["t min", "t max", "p min", "p max", "y"]),
        ("a,b,c,d,e\n,,,-,-", list("abcde")),
        ("Trial\na,b,c,d,e\n,,,,MPa", list("abcde")),
    ],
)
def test_a_header_of_two_rows(header, names):
    table = read_table(saved(header + "\n" + "1.5,2,3,4,5\n" * 6))
    assert (table.column_names, len(table)) == (names, 6)


def test_a_header_of_wavelengths_alone_is_found_below_a_block():
    table = pd.DataFrame(np.random.default_rng(0).random((9, 12)), columns=1e7 / np.arange(900, 912))
    assert read_table(saved("Lamp,deuterium\nSlit,2\n" + table.to_csv(index=False))).shape == (9, 12)


@pytest.mark.parametrize("first", ["x", ""])
def test_row_names_with_no_heading_are_refused(first):
    with pytest.raises(ValueError, match=r"col\.names=NA"):
        read_table(saved("a,note\n" + f"1,2,{first}\n" * 300 + "3,4,x\n"))


def test_units_are_compared_by_meaning():
    same = [("°C", "degC"), ("(deg C)", "Celsius"), ("MPA", "MPa"), ("m²", "m^2"), ("hrs", "h"), ("", "K")]
    other = [("°C", "°F"), ("mW", "MW"), ("UTC", "CET"), ("thousands", "millions"), ("h", "min")]
    assert [differ(*pair) for pair in same + other] == [False] * len(same) + [True] * len(other)


def test_a_stated_unit_stays_with_the_model_and_the_store():
    X, y, _ = rows()
    demur.save(linear(LabelledFile(with_units(X.assign(y=y), "degC,mm,kN", "a.csv"), "y")), "m.demur")
    model = demur.load("m.demur")
    assert model.decide(read_table(with_units(X, "°C,mm", "b.csv"))).accepted.all()
    hot = read_table(with_units(X, "degF,mm", "c.csv"))
    assert all("degF" in reason for reason in model.decide(hot).reason)
    with demur.Monitor(model, "s.db") as monitor:
        assert not monitor.decide(hot, range(200)).accepted.any()
        monitor.label(range(200), y)
        assert not model.decide(monitor.labelled()).accepted.any()
    labels = pd.DataFrame({"key": range(200), "y": y})
    assert "in N," in summary(f"label m.demur {with_units(labels, ',N', 'l.csv')} --store s.db", 1)["error"]
    assert summary(f"label m.demur {with_units(labels, ',kN', 'l.csv')} --store s.db")["repeated"] == 200
    grouped = saved("Details,Values\n" + labels.to_csv(index=False))
    assert summary(f"label m.demur {grouped} --store s.db")["repeated"] == 200
    with pytest.raises(ValueError, match="degF"):
        LabelledFile("a.csv", "y", train_only=with_units(X.assign(y=y), "degF,mm,kN", "more.csv"))
    Path("both").mkdir()
    for name in ("b.csv", "c.csv"):
        Path(name).rename(f"both/{name}")
    with pytest.raises(ValueError, match="degF"):
        read_table("both")


def test_other_files_state_units_too():
    pq.write_table(
        pa.table([[1.0]], pa.schema([pa.field("a", pa.float64(), metadata={"units": "K"})])), "t.pq"
    )
    pyreadstat.write_sav(pd.DataFrame({"a": [1.0]}), "t.sav", column_labels=["Heat (K)"])
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "zip", "mass", "sales"])
        for i in range(1, 13):
            codes = ['0.0" K"', "00000", '0" lb"' if i == 12 else '0" kg"', '#,##0,"k"']
            for j, code in enumerate(codes):
                sheet.write(i, j, 700 + i, book.add_format({"num_format": code}))
    with pytest.warns(DemurWarning, match="712 lb"):
        tables = list(map(read_table, ["t.pq", "t.sav", "t.xlsx"]))
    assert [stated_unit(table.field("a")) for table in tables] == ["K"] * 3
    assert tables[2].to_pylist()[-1] == {"a": 712, "zip": "00712", "mass": None, "sales": 712}
    assert not stated_unit(tables[2].field("sales"))


def test_merged_cells_hold_for_their_rows_and_columns():
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        for span, value in {
            "B2:F2": 2024,
            "B3:B4": "oven",
            "C3:D3": "t",
            "E3:F3": "p",
            "B5:B7": 80.5,
        }.items():
            sheet.merge_range(span, value)
        for i, cells in enumerate([["min", "max"], [1, 2], [3, 4], [5, 6]]):
            sheet.write_row(3 + i, 2, cells * 2)
    assert read_table("t.xlsx").to_pylist()[2] == {
        "oven": 80.5,
        "t min": 5,
        "t max": 6,
        "p min": 5,
        "p max": 6,
    }


@pytest.mark.parametrize(
    ("kind", "declared", "number", "meant"),
    [
        ("dta", "%tdMon_dd", 22000, date(2020, 3, 26)),
        ("dta", "%tq", 241, date(2020, 4, 1)),
        ("dta", "%tw", 52 * 60 + 2, date(2020, 1, 15)),
        ("dta", "%tcHH:MM", 86_400_500, datetime(1960, 1, 2, 0, 0, 0, 500_000)),
        ("sav", "QYR8", 86400 * 17, date(1582, 10, 31)),
        ("sav", "DTIME11", 90_000, timedelta(hours=25)),
        ("xport", "MONYY7", 31, date(1960, 2, 1)),
        ("xport", "DATETIME20", 60, datetime(1960, 1, 1, 0, 1)),
        ("xport", "HHMM5", 90_000, timedelta(hours=25)),
    ],
)
def test_declared_times(kind, declared, number, meant):
    frame = pd.DataFrame({"t": [float(number), math.nan], "y": [1.0, 2.0]})
    getattr(pyreadstat, f"write_{kind}")(frame, "t", variable_format={"t": declared})
    assert read_table("t")["t"].to_pylist() == [meant, None]


def test_an_arff_date_goes_by_its_declared_format_alone():
    arff = "@relation r\n@attribute t date \"yy/MMM/d'T'H\"\n@data\n21/Mar/5T7\n"
    assert read_table(saved(arff))["t"].to_pylist() == [datetime(2021, 3, 5, 7)]
    with pytest.raises(ValueError, match="line 5"):
        read_table(saved(arff + "2021-03-05\n"))


def test_a_label_makes_a_gap_only_of_what_is_no_amount():
    frame = pd.DataFrame({"n": [0.0, 1, 2, 3, 4, 5, 6, 7, 90, 97, 98, -1]})
    labels = {0: "None", 90: "90 or more", 97: "Verweigert", 98: "Don't know", -1: "Filter"}
    pyreadstat.write_sav(frame, "t", variable_value_labels={"n": labels})
    assert read_table("t", encoding="latin_1")["n"].to_pylist() == [*frame["n"][:9], None, None, None]


def test_a_transport_file_that_is_cut_or_holds_two_tables_is_refused():
    pyreadstat.write_xport(rows()[0].assign(c=1.0), "t", file_format_version=5)
    whole = Path("t").read_bytes()
    for content, cause in ((whole[:-80], "cut short"), (whole + whole[240:], "several tables")):
        with pytest.raises(ValueError, match=cause):
            read_table(saved(content))


@pytest.mark.parametrize(
    ("levels", "apart"),
    [
        ("Li Na K NA", "Na"),
        ("EU AS NA", "NA"),
        ("red green NA nan", ""),
        ("A B C NA", ""),
        ("+ -", "-"),
        ("Co CO Fe Ni", "CO Co"),
        ("c1ccccc1 C1CCCCC1 O", "C1CCCCC1 c1ccccc1"),
        ("High high Low Mid", ""),
        ("y Y n N", ""),
    ],
)
def test_a_column_says_which_spellings_are_symbols(levels, apart):
    assert kept_apart(Cells("c", levels.split() * 5)) == tuple(apart.split())


def test_symbols_stay_apart_in_a_saved_model():
    X, y, rng = rows()
    metal = rng.choice(["Co", "CO", "Na", "Li", ""], 200)
    demur.save(linear(X.assign(m=metal), y + 5 * (metal == "CO") + 9 * (metal == "Na")), "m.demur")
    said = demur.load("m.demur").predict(X.iloc[[0] * 5].assign(m=["Co", "CO", "Na", "LI", "n/a"]))
    assert said - said[0] == pytest.approx([0, 5, 9, 0, 0], abs=0.3)
    demur.save(demur.SelectiveRegressor(demur.LeastSquares(), each="m").fit(X.assign(m=metal), y), "m.demur")
    segments = demur.load("m.demur").state_.models[0].segments
    assert sorted(map(segments.code, set(metal))) == list(range(5))


def test_other_cells_settle_the_order_and_the_century():
    born = pd.date_range("1931-01-13", "1999-01-13", freq="400D")
    schema = Schema.infer(frame := pd.DataFrame({"born": born.strftime("%m/%d/%y")}))
    days = (born - pd.Timestamp(0)).days.tolist()
    assert schema.encode(frame).matrix[:, 0].tolist() == days
    assert schema.encode(pd.DataFrame({"born": born.strftime("%d/%m/%y")})).matrix[:, 0].tolist() == days
    assert read_table(saved("d,y\n31/12/98,1\n31/12/24,2\n"))["d"][1].as_py().year == 2024


def test_a_flag_beside_a_feature_does_not_censor_the_target():
    X, y, _ = rows()
    table = pd.DataFrame(
        {"b": X["b"], "a": X["a"].clip(lower=3), "flag": np.where(X["a"] < 3, "<", ""), "y": y}
    )
    table.to_csv("t.csv", index=False)
    sample = LabelledFile("t.csv", "y").draw()
    assert not sample.batch.truth.censored.any()
    assert sample.schema.columns[2].kind == "category"
    table.assign(a=X["a"], flag=np.where(y < 25, "<", ""), y=y.clip(lower=25)).to_csv("t.csv", index=False)
    assert LabelledFile("t.csv", "y").draw().batch.truth.censored.sum() == (y < 25).sum()


def test_stray_quotes_are_told_from_a_cell_of_several_lines():
    with pytest.raises(ValueError, match="quotes on lines 2 and 3"):
        read_table(saved('a,b,c\n1,2,"as above\n3,4,pipe 12"\n5,6,x\n'))
    assert len(read_table(saved('a,b,c\n1,2,"red,\ngreen, blue, white"\n5,6,x\n'))) == 2


def test_a_footer_is_no_sample():
    body = "id,a\n" + "".join(f"s{i},{i}\n" for i in range(5))
    with pytest.warns(DemurWarning, match="last 4 rows"):
        assert len(read_table(saved(body + "\nTotal,10\nMean,2\nStd. Dev.,1.6\nn,5\n"))) == 5
    assert len(read_table(saved(body + "Max,7\n"))) == 6


@pytest.mark.parametrize(
    ("text", "value", "unit"),
    [
        ("1.2 ± 0.05", 1.2, ""),
        ("-1.2+/-.05 mm", -1.2, "mm"),
        ("(1.2 ± 0.05) mm", 1.2, "mm"),
        ("3 kg ± 1 kg", 3, "kg"),
        ("1.2345(6)", 1.2345, ""),
        ("5 years 03 months", 5.25, "years"),
        ("2y 6m", 2.5, "y"),
        ("1h 30m", 1.5, "h"),
        ("5'6\"", 5.5, "'"),
    ],
)
def test_dressed_numbers(text, value, unit):
    assert (parse_number(text).point, parse_number(text).unit) == (pytest.approx(value), unit)


def test_years_and_months_are_one_column():
    ages = ["1 year", "6 months", *(f"{i} years 6 months" for i in range(2, 20))]
    assert read_table(saved("age\n" + "\n".join(ages)))["age"].to_pylist()[:3] == [1, 0.5, 2.5]


def test_formulas_are_the_shares_of_their_elements():
    assert shares_in("Ca₃(PO₄)₂") == pytest.approx({"Ca": 3 / 13, "P": 2 / 13, "O": 8 / 13})
    assert shares_in("CuSO4·5H2O")["O"] == pytest.approx(9 / 21)
    assert not any(map(shares_in, ["Fe2(O3", "Xx2", "B007", "2Fe", "Fe0", ""]))
    assert not are_formulas(Cells("c", [f"BC{i}" for i in range(100, 300)]))
    X, y, rng = rows()
    share = rng.random(200).round(3)
    model = linear(X.assign(f=[f"Fe{s}Ni{1 - s:.3f}" for s in share]), y + 30 * share)
    demur.save(model, "m.demur")
    said = demur.load("m.demur").decide(X.iloc[[0] * 4].assign(f=["Ni3Fe", "Fe3Ni", "FeCu", "steel"]))
    assert np.diff(said.prediction)[0] == pytest.approx(15, abs=0.3)
    assert [reason.kind for reason in said.reason[2:]] == ["unfamiliar", "unreadable"]


def test_a_dropped_column_is_named_unless_it_is_a_serial_number(recwarn):
    X, y, _ = rows()
    linear(X.assign(part=[f"P-{i}" for i in range(200)], size=[f"{v} x {i}" for i, v in enumerate(y)]), y)
    assert [str(warning.message).partition(" is not used")[0] for warning in recwarn] == ["'size'"]


def test_a_ratio_gives_the_target_away():
    X, y, _ = rows()
    X.assign(rate=(y / X["b"]).round(3), y=y).to_csv("t.csv", index=False)
    assert any("'b' and 'rate'" in doubt for doubt in LabelledFile("t.csv", "y").draw().doubts)


def test_json_lines_are_utf8():
    line = '{"town": "Zürich"}\n'.encode()
    with pytest.warns(DemurWarning, match="torn"):
        assert read_table(saved(line + line[:12] + b"\n" + line))["town"].to_pylist() == ["Zürich"] * 2
    with pytest.raises(ValueError, match="encoding="):
        read_table(saved(line.decode().encode("cp1252")))


def test_too_many_rows_for_a_sheet_are_refused_before_any_is_decided():
    X, y, _ = rows()
    demur.save(linear(X, y), "m.demur")
    pq.write_table(pa.table({"a": np.ones(2**20), "b": np.ones(2**20)}), "t.parquet")
    assert "Excel" in summary("predict m.demur t.parquet --store s.db -o out.xlsx", 1)["error"]
    assert not Path("s.db").exists()


class Odd(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.parts_ = X.mean(), {True: 1.0, False: 2.0}, collections.deque([3.0])
        return self

    def predict(self, X):
        return np.asarray((X - self.parts_[0]).sum(axis=1)) + self.parts_[1][False] + sum(self.parts_[2])


def test_a_wrapped_model_comes_back_whole_or_says_what_it_needs():
    X, y, _ = rows()
    demur.save(model := demur.SelectiveRegressor(Odd()).fit(X, y), "m.demur")
    assert demur.load("m.demur", trust=True).predict(X).tolist() == model.predict(X).tolist()
    script = "import demur, sklearn.linear_model as m\nclass Own(m.Ridge): ...\n"
    script += "demur.save(demur.SelectiveRegressor(Own()), 'own.demur')"
    subprocess.run([sys.executable, "-c", script], check=True)
    with pytest.raises(ImportError, match=r"Own.*training script"):
        demur.load("own.demur", trust=True)


def test_compiled_loops_survive_a_full_cache_and_leave_other_code_alone(monkeypatch):
    from numba import float64
    from numba.core import caching
    from numba.experimental import jitclass

    from demur._utils.compiled import compiled

    def full(*given):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "save", full)
    assert compiled()(lambda x: x + 1)(1) == 2

    @jitclass([("size", float64)])
    class Box:
        def __init__(self, size):
            self.size = size

    assert Box(1.0).size == 1


def test_a_large_precomputed_kernel_is_tuned_in_either_order():
    X = np.random.default_rng(0).normal(size=(2050, 3))
    K, y = np.exp(-0.1 * ((X[:, None] - X) ** 2).sum(axis=2)), np.sin(X[:, 0])
    for matrix in (K, np.asfortranarray(K)):
        assert demur.KernelRidge(kernel="precomputed", criterion="sic").fit(matrix, y).score(K, y) > 0.9
