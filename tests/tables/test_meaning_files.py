"""What a file means survives being read, and being written with its answers."""

import errno
import json
import os
import shlex
import stat
import subprocess
import sys
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from typer.testing import CliRunner

import demur
from demur import DemurWarning, read_table
from demur.cli.app import app
from demur.tables.files.read import open_table
from demur.tables.files.write import write_table

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and limits")
RNG = np.random.default_rng(0)
FLOW = RNG.uniform(20, 80, 80).round(1)
LEVEL = (FLOW / 2 + RNG.normal(0, 1, 80)).round(2)
FIT = "fit t.csv --target level --model linear"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def save_csv(name="a", cells=FLOW % 7 // 1, level=LEVEL):
    lines = [f"{name},flow,level", *(f"{a},{b},{c}" for a, b, c in zip(cells, FLOW, level, strict=True))]
    Path("t.csv").write_text("\n".join(lines) + "\n")


def fitted(flags=""):
    found = json.loads(run(f"{FIT} -o m.demur --json {flags}").stdout)
    return found | {"kind": found["columns"][0]["kind"]}


def read(text):
    Path("t").write_text(text, "utf-8")
    return read_table("t").to_pydict()


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["2A" if i % 14 == 0 else i % 4 for i in range(80)], "category"),
        (["<0.01" if i % 5 == 0 else f"0.0{i + 11}5" for i in range(80)], "number"),
    ],
)
def test_codes_and_limits_keep_their_rows(cells, kind):
    save_csv(cells=cells)
    found = fitted()
    assert (found["rows"], found["kind"]) == (80, kind)
    assert "unreadable" not in run("predict m.demur t.csv").output
    assert read_table("t.csv")["a"].to_pylist() == list(map(str, cells))


def test_a_dropped_rows_message_names_a_flag_that_keeps_it():
    save_csv(cells=["oops", *range(3, 161, 2)])
    assert any("(--ignore) would keep it" in warning for warning in fitted()["warnings"])
    assert fitted("--ignore a")["rows"] == fitted("--category a")["rows"] == 80


def test_a_row_counter_is_ignored_though_a_row_is_dropped():
    save_csv("", range(1, 81), [*LEVEL[:9], "", *LEVEL[10:]])
    assert fitted()["kind"] == "ignored"


def test_a_sentinel_in_single_precision_is_named_and_can_be_a_gap():
    spread = np.where(np.arange(80) % 10, np.linspace(0.1, 1, 80), -9.99).astype("float32")
    pq.write_table(pa.table({"spread": spread, "flow": FLOW, "level": LEVEL}), "t.csv")
    assert any("-9.99 in 'spread' is read as a missing value" in warning for warning in fitted()["warnings"])
    assert fitted("--missing -9.99")["columns"][0]["note"] == "8 missing"


def test_offsets_survive_read_table():
    assert read("a,b\n2024-01-31T20:00+02:00,1\n")["a"] == [datetime(2024, 1, 31, 18, tzinfo=UTC)]


def test_blanks_may_mix_spaces_and_tabs():
    columns = read('35.8   4   2648.\t"zenith hopper"\n44.6   ?   975.\t"acme town cab"\n' * 3)
    assert [cells[1] for cells in columns.values()] == [44.6, None, 975, "acme town cab"]
    assert read("a\tb\n1\t2\n3\t\t4\n5\t6\n") == {"a": [1, 3, 5], "b": [2, 4, 6]}
    assert read("net mass\tb\n1 234\t2\n5 678\t\n") == {"net mass": [1234, 5678], "b": [2, None]}


ARFF = """% Pumps, made up: a, b, c
@RELATION two pumps
@attribute 'pump maker'\t{alfa, 'b, c'}
@attribute grade{1,2}
@attribute bore INTEGER
@attribute made date "yyyy-MM-dd"
@attribute remark string
@data
% the rows
'b, c',2,1.234,2024-01-31,'it\\'s 5%'
?,1,?,?,?
{1 2, 3 2024-02-01, 4 sparse}
"""


def test_arff():
    assert read(ARFF) == {
        "pump maker": ["b, c", None, "alfa"],
        "grade": ["2", "1", "2"],
        "bore": [1.234, None, 0],
        "made": [datetime(2024, 1, 31), None, datetime(2024, 2, 1)],
        "remark": ["it's 5%", None, "sparse"],
    }
    for row in "delta,1,1,?,?", "alfa,1", "alfa,1,5%,?,?", "'5%',1,1,?,?":
        with pytest.raises(ValueError, match="faulty ARFF on line 13"):
            read(ARFF + row)


def test_formulas_that_were_never_calculated_are_gaps_with_a_warning():
    with xlsxwriter.Workbook("zeros.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("B3", ["a", "never", "stored", "array"])
        sheet.write_array_formula("E4:E5", "{=B4:B5}")
        for row in 0, 1:
            sheet.write_row(3 + row, 1, [row, "=B4*2"])
            sheet.write_formula(3 + row, 3, "=B4*2", None, 2 * row)
    with pytest.warns(DemurWarning, match=r"never calculated \(4, the first in C4\)"):
        columns = read_table("zeros.xlsx").to_pydict()
    assert columns == {"a": [0, 1], "never": [None] * 2, "stored": [0, 2], "array": [None] * 2}
    book = openpyxl.Workbook()
    for row in ["a", "b"], [1, 5], [2, "=A3*2"], [3, "#SPILL!"]:
        book.active.append(row)
    book.active["B4"].data_type = "e"
    book.save("empty.xlsx")
    with pytest.warns(DemurWarning, match="1, the first in B3"):
        assert read_table("empty.xlsx")["b"].to_pylist() == [5, None, None]


@pytest.mark.parametrize(
    "log", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"]
)
@pytest.mark.parametrize("folder", ["lake", "lake/data", "lake/data/year=2024"])
def test_a_table_with_a_history_is_refused(log, folder):
    for name in log, "data/year=2024/0.parquet":
        Path("lake", name).parent.mkdir(parents=True)
        pq.write_table(pa.table({"a": [1]}), Path("lake", name))
    with pytest.raises(ValueError, match="keep deleted rows"):
        read_table(folder)


def test_no_file_of_a_folder_is_skipped_silently():
    pq.write_table(pa.table({"a": [1]}), "000000_0")
    Path("000001_0").write_text("2\n")
    with pytest.warns(DemurWarning, match="not CSV or Parquet: '000001_0'"):
        assert read_table(".").to_pydict() == {"a": [1]}


ODD = {
    "view": (pa.array(["=a"], pa.string_view()), "'=a", "=a"),
    "uuid": (pa.array([uuid.UUID(int=255).bytes], pa.uuid()), *[str(uuid.UUID(int=255))] * 2),
    "blob": (pa.array([b"\xff\x00"], pa.large_binary()), "0xff00", "0xff00"),
    "wait": (pa.array([timedelta(seconds=90)], pa.duration("ns")), "90", 90),
    "old": (pa.array([date(1850, 3, 4)]), "1850-03-04", "1850-03-04"),
    "first": (pa.array([datetime(1900, 1, 1, 6)], pa.timestamp("s")), *["1900-01-01 06:00:00"] * 2),
    "fine": (pa.array([1], pa.timestamp("ns")), "1970-01-01 00:00:00.000000001", datetime(1970, 1, 1)),
    "zoned": (pa.array([0], pa.timestamp("s", "+01:00")), *["1970-01-01 01:00:00+0100"] * 2),
    "money": (pa.array([Decimal("-1.25")]), "-1.25", -1.25),
    "markup": (pa.array(["<r>a</r>"]), "<r>a</r>", "<r>a</r>"),
}


def test_every_type_is_written_with_its_meaning(capsys):
    columns, in_csv, in_excel = zip(*ODD.values(), strict=True)
    rows = [(pa.table(list(columns), names=list(ODD)), {})]
    write_table(None, rows)
    assert capsys.readouterr().out.splitlines()[1] == ",".join(in_csv)
    write_table("t.xlsx", rows)
    assert list(openpyxl.load_workbook("t.xlsx").active.values)[1] == in_excel


WITHOUT_PANDAS = """
import sys
class Absent:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
from demur.cli.app import app
for line in sys.argv[1:]:
    assert not app(line.split(), standalone_mode=False), line
"""


def test_every_command_takes_every_type_without_pandas():
    columns = {name: pa.concat_arrays([odd[0]] * 80) for name, odd in ODD.items()}
    columns |= {
        name: pa.array([1] * 80, kind("ns")) for name, kind in (("clock", pa.time64), ("lag", pa.duration))
    }
    columns["stamps"] = pa.array([[1]] * 80, pa.list_(pa.timestamp("ns")))
    pq.write_table(pa.table(columns | {"flow": FLOW, "level": [None, *LEVEL[1:]]}), "t.csv")
    lines = [f"predict m.demur t.csv -o out.{suffix}" for suffix in ("csv", "xlsx", "parquet")]
    lines = [f"{FIT} -o m.demur", *lines, "suggest m.demur t.csv -o next.csv"]
    subprocess.run([sys.executable, "-c", WITHOUT_PANDAS, *lines], check=True)
    assert len(read_table("out.xlsx")) == 80
    assert "unreadable" not in run("predict m.demur out.csv").output


def test_text_too_long_for_excel_is_refused():
    with pytest.raises(ValueError, match="row 1 has 40,000 characters in 'a'"):
        write_table("t.xlsx", [(pa.table({"a": ["x" * 40_000]}), {})])
    assert not os.listdir()


def test_a_gzip_header_has_no_name_or_time():
    write_table("t.csv.gz", [(pa.table({"a": [1]}), {})])
    assert Path("t.csv.gz").read_bytes()[3:8] == bytes(5)


@posix
def test_a_replaced_file_keeps_its_mode_and_its_links():
    demur.save(demur.LeastSquares(), "v1")
    os.chmod("v1", 0o600)
    os.symlink("v1", "latest")
    demur.save(demur.LeastSquares(alpha=2), "latest")
    assert (os.readlink("latest"), stat.S_IMODE(os.stat("v1").st_mode)) == ("v1", 0o600)
    assert demur.load("v1").alpha == 2


def test_a_model_or_a_report_never_replaces_a_table():
    save_csv()
    Path("data.csv").write_text("a\n1\n")
    for flags in "-o data.csv", "-o m.demur --report data.csv":
        assert "not overwritten" in run(f"{FIT} {flags}", 1).output
    with pytest.raises(FileExistsError):
        demur.save(demur.LeastSquares(), "data.csv")
    assert Path("data.csv").read_text() == "a\n1\n"


FULL_DISK = """
import resource, pyarrow as pa, numpy as np, demur
from demur.tables.files.write import write_table
table, model = pa.table({"a": np.random.rand(9000)}), demur.LeastSquares()
model.extra, save = np.ones(9000), demur.save
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for name in "t.csv", "t.csv.gz", "t.parquet", "t.xlsx", "t.demur":
    try:
        save(model, name) if "demur" in name else write_table(name, [(table, {})])
    except OSError as error:
        print(error.errno, str(error).startswith(f"Cannot write {name}: "))
"""


@posix
def test_a_failed_write_names_its_file():
    done = subprocess.run([sys.executable, "-B", "-c", FULL_DISK], capture_output=True, text=True)
    assert (done.stdout, done.stderr, os.listdir()) == (f"{errno.EFBIG} True\n" * 5, "", [])


@pytest.mark.parametrize(
    ("encoding", "start"), [("utf-8", ""), ("cp1252", "\ufeff"), ("utf-8-sig", "\ufeff")]
)
def test_answers_can_keep_the_inputs_dialect(encoding, start):
    save_csv("größe")
    Path("t.csv").write_text(Path("t.csv").read_text().replace(",", ";").replace(".", ","), encoding)
    fitted()
    assert "add --keep-dialect" in run("predict m.demur t.csv -o plain.csv").output
    assert "--keep-dialect" not in run("predict m.demur t.csv -o own.csv --keep-dialect").output
    text = Path("own.csv").read_text("utf-8")
    assert text.startswith(f"{start}größe;flow;level;prediction;")
    assert "." not in "".join(line.rpartition(";")[0] for line in text.splitlines())
    assert read_table("own.csv") == read_table("plain.csv")
    run("suggest m.demur t.csv -o next.csv --keep-dialect")
    assert open_table("next.csv").dialect.delimiter == ";"
