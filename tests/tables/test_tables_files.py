import csv
import gzip
import io
from datetime import date, datetime

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from demur._utils import DemurWarning
from demur._utils.options import spelled_by
from demur.tables.columns.schema import Schema
from demur.tables.files.read import Layout, open_table, read_table
from demur.tables.files.write import write_table

CLEAN = "id,city,area\n007,Málaga,1200.5\n012,Köln,80\n013,Oslo,-3.25\n"
TYPED = {"id": ["007", "012", "013"], "city": ["Málaga", "Köln", "Oslo"], "area": [1200.5, 80, -3.25]}


@pytest.fixture
def save(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "old mac": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "title": "Sales, by city\nExported,2024-01-31\n\n" + CLEAN,
    "group names": "Where,,Size\n" + CLEAN,
    "units": CLEAN.replace("area\n", "area\n-,,m²\n"),
    "sep": "sep=|\n" + CLEAN.replace(",", "|"),
    "empty rows and column": CLEAN.replace("\n", ",\n,,,\n"),
    "json lines": "".join(
        f'{{"id": "{i}", "city": "{c}", "area": {a}}}\n' for i, c, a in zip(*TYPED.values(), strict=True)
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_clean_table(save, form):
    assert read_table(save(SAVED[form])).to_pydict() == TYPED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("cell", ["£5", "€5", "°C", "m²", "é"])
@pytest.mark.parametrize("plain_rows", [0, 2000])
def test_one_sign_tells_the_encoding(save, encoding, cell, plain_rows):
    path = save(("a\n" + "1\n" * plain_rows + cell + "\n").encode(encoding))
    assert open_table(path, Layout(header=True)).whole()["a"][-1].as_py() == cell


@pytest.mark.parametrize("padding", ["", " "])
def test_a_quoted_cell_may_hold_a_line_break(save, padding):
    address = "Flat 2\nLeeds, West Yorkshire, UK"
    lines = ["address,rooms,price", *(f"{i} High St,{i % 5},{100 + i}" for i in range(50))]
    source = open_table(save("\n".join([*lines, f'"{address}"{padding},3,170\n'])))
    assert source.whole()["address"].to_pylist()[49:] == ["49 High St", address + padding]
    assert source.notes.count("a quoted cell spans lines (first: line 52)") == 1


def test_text_may_follow_a_quote_on_one_line(save):
    assert read_table(save('a,b\n"Big" Joe,1\n5" pipe,2\n'))["a"].to_pylist() == ["Big Joe", '5" pipe']


def test_the_caller_spells_the_options(save):
    with spelled_by(lambda name, value: f"<{name}>"), pytest.raises(ValueError, match="<day_first>"):
        read_table(save("a,b\n01/02/2024,1\n"))


def test_standard_input_can_be_read_twice(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    source = open_table("-")
    assert [len(batch) for batch in source.batches(2)] == [2, 1]
    assert source.whole()["area"].to_pylist() == ["1200.5", "80", "-3.25"]


def test_headers(save):
    assert open_table(save("1,?,a\n2,5,b\n")).names == ["column1", "column2", "column3"]
    assert open_table(save("1,2\n"), expect=["a", "b"]).names == ["column1", "column2"]
    assert open_table(save("400,402,fat\n1,2,3\n")).names == ["400", "402", "fat"]
    assert open_table(save("5,7\n1,2\n"), Layout(header=True)).names == ["5", "7"]
    assert open_table(save(",a,a\n0,1,2\n")).names == ["column1", "a", "a_2"]
    assert open_table(save("a,b\n")).whole().shape == (0, 2)
    assert open_table(save("a,b\nx,\n1,2\n"), expect=["A", "B"]).whole().shape == (2, 2)
    assert len(open_table(save("x,oops\ny,2\n"), expect=["column1", "column2"]).whole()) == 2


def test_marks(save):
    assert read_table(save("a\n2,6\n3,5\n"))["a"].to_pylist() == [2.6, 3.5]
    assert read_table(save('a,b\n"250,000",1\n'))["a"].to_pylist() == [250_000]
    with pytest.raises(ValueError, match="decimal=','"):
        read_table(save("a;b\n250,000;1\n"))


def test_ragged_rows_are_kept_and_declined(save):
    source = open_table(save("a,b\n1,2\n3,4,5\n6,7\n8,9\nSource: us\n"))
    table = source.whole()
    problems = Schema.infer(table.take([0, 2, 3])).encode(table).problems
    assert [bool(problem) for problem in problems] == [False, True, False, False, True]
    assert "more cells" in problems[1]
    assert "1 row with too many cells, marked unreadable (first: row 3)" in source.notes


def test_totals_and_strays_are_reported(save):
    with pytest.warns(DemurWarning, match="totals"):
        assert read_table(save(CLEAN + "Total,,1277.25\n")).to_pydict() == TYPED
    with pytest.warns(DemurWarning, match="'oops'"):
        assert read_table(save("a,b\n1,1\noops,2\n3,3\n"))["a"].to_pylist() == [1, None, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ('a,b\n1,"x\n2,y\n3,z\n4,w\n', "quote.*line 2"),
        ('a,b\n1,"x\n2,y\n3,"z"\n4,w\n', "quote.*line 2"),
        ('a,b\n1,x\n2,"y', "quote.*line 3"),
        ('a b\n1 2\n3 "4\n', "quote.*line 3"),
        (CLEAN.encode("utf-32"), "encoding="),
        (b"a,b\n\x81,1\n", "encoding="),
        ("a,b\n1,2,5\n3,4,5\n", "most rows have more"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut short"),
        (b"PK\x03\x04 broken", "workbook"),
        (b"PAR1\x15 broken", "Parquet"),
        ('{"a": 1}\n[2]\n', "Line 2"),
        ("1 2:1 1:3\n", "LIBSVM"),
    ],
)
def test_faulty_files(save, content, message):
    with pytest.raises(ValueError, match=message):
        read_table(save(content))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_libsvm_has_zeros_for_absent_features(save, end):
    table = open_table(save(f"1.5 2:3{end}2 1:4{end}", "data"), expect=["target", "x1", "x2", "x3"]).whole()
    assert table.to_pydict() == {"target": [1.5, 2], "x1": [0, 4], "x2": [3, 0], "x3": [0, 0]}


def test_folders(save, tmp_path):
    save("a,b\n1,2\n", "csv/1.csv")
    save("B,a\n4,3\n", "csv/2.csv")
    assert read_table(tmp_path / "csv").to_pydict() == {"a": [1, 3], "b": [2, 4]}
    save("a,c\n5,6\n", "csv/3.csv")
    with pytest.raises(ValueError, match="differ in 'b', 'c'"):
        read_table(tmp_path / "csv")
    pq.write_to_dataset(pa.table({"a": [1, 2], "site": ["x", "y"]}), tmp_path / "parts", ["site"])
    assert read_table(tmp_path / "parts").to_pydict() == {"a": [1, 2], "site": ["x", "y"]}


def test_parquet_folders_as_hive_and_spark_write_them(tmp_path):
    parts = ["site=007/000000_0", "site=__HIVE_DEFAULT_PARTITION__/x.parquet.gzip", "site=a%2Fb/0.parquet"]
    for i, part in enumerate([*parts, "_temporary/0.parquet"]):
        (tmp_path / part).parent.mkdir()
        pq.write_table(pa.table({"a": [i]}), tmp_path / part)
    (tmp_path / "README.txt").write_text("Sales by site")
    assert open_table(tmp_path).whole().to_pydict() == {"a": [0, 1, 2], "site": ["007", None, "a/b"]}
    (tmp_path / parts[0]).write_bytes((tmp_path / parts[0]).read_bytes()[:-9])
    with pytest.raises(ValueError, match="000000_0 is cut short"):
        read_table(tmp_path)


def test_a_delta_table_is_refused(tmp_path):
    pq.write_table(pa.table({"a": [1]}), tmp_path / "0.parquet")
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="Delta table"):
        read_table(tmp_path)


def test_workbook(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in ["Title"], [], ["id", "x", "on"], ["007", 1.234, date(2024, 2, 1)], ["008", "2,5", None]:
        sheet.append(row)
    book.save(path)
    expected = {"id": ["007", "008"], "x": [1.234, 2.5], "on": [datetime(2024, 2, 1), None]}
    assert read_table(path).to_pydict() == expected
    book.create_sheet("More").append([1, 2, 3, 4])
    book.save(path)
    with pytest.raises(ValueError, match="sheet="):
        read_table(path)
    assert read_table(path, sheet="data").to_pydict() == read_table(path, sheet=2).to_pydict() == expected


ROWS = pa.table({"=name": ["007", "=1+1", "-2+A1"], "lower": ["-3.5", "1", "2"]})
EXTRA = {"lower": np.array([1.5, np.nan, -np.inf]), "ok": np.array([True, False, True])}


def test_csv_output_is_inert(capsys):
    write_table(None, [(ROWS, EXTRA)] * 2)
    body = "007,-3.5,1.5,true\n'=1+1,1,,false\n'-2+A1,2,-inf,true\n"
    assert capsys.readouterr().out == "'=name,lower_input,lower,ok\n" + body * 2


def test_excel_output_is_inert(tmp_path):
    write_table(tmp_path / "out.xlsx", [(ROWS, EXTRA)])
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert all(cell.data_type != "f" for row in sheet for cell in row)
    assert list(sheet.values)[1:3] == [("007", -3.5, 1.5, True), ("=1+1", 1, None, False)]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".csv.gz", ".parquet", ".xlsx"])
def test_output_reads_back(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    write_table(path, [(pa.table(TYPED), {"why": np.array(["", "a, b", "c"], dtype=object)})])
    assert read_table(path).to_pydict() == TYPED | {"why": [None, "a, b", "c"]}


def test_a_failed_write_leaves_the_old_file(save):
    def batches():
        yield ROWS, EXTRA
        raise ValueError("stop")

    path = save("old")
    with pytest.raises(ValueError, match="stop"):
        write_table(path, batches())
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.parametrize("seed", range(12))
def test_awkward_cells_survive_reading_and_writing(tmp_path, seed):
    rng = np.random.default_rng(seed)
    cells = ["x" + "".join(rng.choice(list('ab ,;"\t\n\ré|'), 3)) for _ in range(20)]
    with open(tmp_path / "in.csv", "w", newline="", encoding="utf-8") as file:
        rows = [("text", "n", "m"), *((cell, i, 0.5) for i, cell in enumerate(cells))]
        csv.writer(file, delimiter=",;\t"[seed % 3]).writerows(rows)
    write_table(tmp_path / "out.csv", ((batch, {}) for batch in open_table(tmp_path / "in.csv").batches(7)))
    assert open_table(tmp_path / "out.csv").whole()["text"].to_pylist() == cells
