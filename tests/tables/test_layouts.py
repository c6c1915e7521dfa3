"""Files as instruments, agencies and statistics packages save them."""

import json
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

import demur
from demur import DemurWarning, read_table
from demur.tables.columns.cells import Table, as_text
from demur.tables.columns.names import tidy
from demur.tables.columns.schema import Schema
from demur.tables.files.read import open_table

COLUMNS = {"flow": [i + 0.5 for i in range(120)], "head": [i % 7 for i in range(120)], "power": [*range(120)]}
NAMES = "flow,head,power\n"
BODY = "".join(f"{a},{b},{c}\n" for a, b, c in zip(*COLUMNS.values(), strict=True))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text):
    Path("t").write_text(text)
    return "t"


ABOVE = {
    "units and aliases": NAMES + "l/s,m,kW\nq_in,h_out,p_el\n",
    "a unit of 1": NAMES + "l/s,1,kW\n",
    "a logger": '"TOA5","Weir","CR1000","4711","Std.32"\n' + NAMES + "l/s,m,kW\n,Avg,Avg\n",
    "formats": "# agency\n#\n" + NAMES + "14n,5s,10n\n",
    "a site": "Source,Latitude,Longitude\nSurvey,40.5,-105.1\n" + NAMES,
    "a site in numbers": "Latitude,Longitude,Elevation\n40.5,-105.1,1500\n" + NAMES,
    "a wide site": "Source,Id,City,Latitude,Longitude\nSurvey,12,-,40.5,-105.1\n" + NAMES,
    "a station's line": "690150,PALMS,CA,-8.0,34.3\n" + NAMES + "l/s,m,kW\n",
    "pairs": "Latitude:,45.0\nLongitude:,8.0\nElevation:,250\nSlope:,30\nAzimuth:,0\nYear:,2020\nLoss:,14\n"
    + NAMES,
    "comments": "".join(f'# {i}: a "note; with, two, commas\n' for i in range(3000)) + NAMES,
    "comments as wide as the table": "# one, two, three\n" * 300 + NAMES,
    "indented comments": "  # one, two, three\n" * 300 + NAMES,
    "comments below the names": NAMES + "# a note\n" * 300,
    "other comments": "% a note\n\n" * 300 + NAMES,
    "a long description": "".join(f"Parameter {i} is measured by the day\n" for i in range(300)) + NAMES,
}


@pytest.mark.filterwarnings("ignore::demur.DemurWarning")
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("layout", ABOVE)
def test_what_stands_above_the_data_is_not_data(layout, delimiter):
    path = saved((ABOVE[layout] + BODY).replace(",", delimiter))
    assert read_table(path).to_pydict() == COLUMNS
    assert len(open_table(path, expect=list(COLUMNS)).whole()) == 120


def test_the_last_comment_may_hold_the_names():
    assert (
        read_table(saved(("# made by a script\n# " + NAMES + BODY).replace(",", " "))).to_pydict() == COLUMNS
    )
    assert read_table(saved("# a note\n#,head,power\n" + BODY)).column_names == ["#", "head", "power"]


@pytest.mark.filterwarnings("ignore::demur.DemurWarning")
@pytest.mark.parametrize(
    "rows",
    [
        "<0.1,<1,<2\n",
        "ND,ND,ND\n1,2,3\nND,ND,4\n",
        "1,2,3\nND,ND,ND\n",
        "1,2,3\n" + NAMES,
        "1,2,3\n4,5,6\na,b,c\n",
    ],
)
def test_odd_rows_of_data_are_not_taken_for_headers(rows):
    found = read_table(saved(NAMES + rows + BODY))
    assert (found.column_names, len(found)) == (list(COLUMNS), 120 + rows.count("\n"))


def test_rows_may_start_with_a_comments_mark():
    rows = "".join(f"#{i:02x}ff00,{i}\n" for i in range(90))
    assert len(read_table(saved("colour,n\n" + rows))) == 90
    assert len(read_table(saved(rows + "red,90\n"), header=False)) == 91


def test_stray_separators_are_nothing():
    lines = (NAMES + BODY).replace(",", ";").splitlines()
    path = saved("".join(f"{line};{',' * (i % 4)}\n" for i, line in enumerate(lines)) + ";;;,,\n")
    assert [c.kind for c in demur.LabelledFile(path, "power").draw().schema.columns] == ["number"] * 2 + [
        "ignored"
    ]
    assert read_table(path)["column4"].null_count == 120
    path = saved("".join(f"{line}{';,,' * (i > 0)}\n" for i, line in enumerate(lines)))
    assert read_table(path).to_pydict() == COLUMNS


@pytest.mark.parametrize("counts", [[3], [0, 1, 2]])
def test_semicolons_that_pad_a_file_of_commas_are_nothing(counts):
    lines = (NAMES + BODY).splitlines()
    path = saved("".join(f"{line}{';' * counts[i % len(counts)]}\n" for i, line in enumerate(lines)))
    assert read_table(path).to_pydict() == COLUMNS


def json_lines(*records):
    return saved("".join(json.dumps(record) + "\n" for record in records))


def test_json_fields_that_differ_in_case_are_one_column_unless_a_record_has_both():
    found = read_table(json_lines({"Size": 1, "t": 5, "T": 6}, {"size": 2, "T": 7}, {"SIZE ": 3}))
    assert found.to_pydict() == {"Size": [1, 2, 3], "t": [5, None, None], "T": [6, 7, None]}


def test_the_rarest_of_very_many_json_fields_are_skipped_with_a_note():
    path = json_lines(*({"size": i, f"junk{i}": 1} for i in range(3000)))
    source = open_table(path, expect=["junk2999"])
    assert (len(source.names), source.names[-1]) == (1001, "junk2999")
    assert source.notes[-1].startswith("skipped the rarest of 3,001 fields")
    assert source.whole()["size"].to_pylist() == list(map(str, range(3000)))
    assert tidy(["a"] * 30_000)[-1] == "a_30000"


@pytest.mark.parametrize("held", [0, 2**20])
def test_json_cells_are_spelled_as_any_others(held, monkeypatch):
    monkeypatch.setattr("demur.tables.files.records._HELD_BYTES", held)
    rng = np.random.default_rng(0)
    numbers = [round(rng.normal() * 10.0 ** rng.integers(-8, 18), int(rng.integers(12))) for _ in range(500)]
    for cells in (
        [*numbers, 1.234, -0.0, None, 7],
        [10**30, 1],
        [2**62 + 1, None],
        [2**62 + 1, 0.5],
        [True, None],
        [1, "a"],
    ):
        found = open_table(json_lines(*({"a": cell} for cell in cells))).whole()
        assert list(map(as_text, found["a"].to_pylist())) == list(map(as_text, cells))


@pytest.mark.parametrize(
    "late", [{"a": "n/a"}, {"a": 2**62 + 1}, {"b": 3}, {"c": [1, 2]}, {"A": 0.5}, {"a": float("nan")}, {}]
)
def test_json_lines_read_alike_by_arrow_and_one_at_a_time(late, monkeypatch):
    monkeypatch.setattr("demur.tables.files.records.CHUNK", 150)
    records = [
        {"a": i / 4, "b": f"2024-01-{1 + i % 28:02}", "c": None, "d": i, "e": i > 9} for i in range(400)
    ]
    path = json_lines(*records, late)
    found = open_table(path).whole()
    monkeypatch.setattr("demur.tables.files.records._at_once", lambda lines: [])
    assert found.to_pydict() == open_table(path).whole().to_pydict()


@pytest.mark.parametrize(
    "odd", ["", None, "+1", "1e5", "nan", "inf", "1e999", " 2", "1,5", "0x10", ".5", "-"]
)
def test_a_long_column_of_text_reads_as_a_short_one(odd, monkeypatch):
    table = pa.table({"a": pa.chunked_array([["1.25", "7"] * 600, [odd]], pa.string())})
    long = Table(table).cells(0)
    monkeypatch.setattr("demur.tables.columns.cells._LONG", 10**6)
    short = Table(table).cells(0)
    assert type(long) is not type(short)
    np.testing.assert_equal(
        [long.plain, long.distinct, long.objects], [short.plain, short.distinct, short.objects]
    )


def test_a_torn_line_or_a_lone_surrogate_loses_no_other_record():
    lines = ['{"k', '{"k": 1}', '{"k": 2, "v": {"x": 1}', '{"k": 3, "v{"K": 4}']
    text = "\n".join([*lines, '{"k": 5}{"k": 6, "\\udc00": "\\ud800"}', '{"k":'])
    with pytest.warns(DemurWarning, match=r"torn part of 4 lines \(first: line 1\)"):
        found = read_table(saved(text)).to_pydict()
    assert found == {"k": [1, 4, 5, 6], "\\udc00": [None, None, None, "\\ud800"]}


def test_arff_takes_either_quote_comments_and_weights():
    rows = ["""'a, b',"it's", 1 % a remark""", "c,'say \\'\\t',2,{0.5}", "{1 'x, y'}", "'?','?',?"]
    head = "@relation r\n@attribute k {'a, b',c,'?'}\n@attribute \"t t\" string\n"
    head += "@attribute n real [0,9]\n@DATA\n"
    assert open_table(saved(head + "\n".join(rows))).whole().to_pydict() == {
        "k": ["a, b", "c", "a, b", "?"],
        "t t": ["it's", "say '\t", "x, y", "?"],
        "n": [1, 2, 0, None],
    }
    with pytest.raises(ValueError, match=r"line 2 .*relational"):
        open_table(saved("@relation r\n@attribute bag relational\n@data\n"))


SURVEY = pd.DataFrame(
    {
        "region": [1.0, 2.0, 3.0] * 20,
        "trust": [1.0, 2, 3, 4, 5, 6] * 10,
        "income": np.arange(60.0),
        "seen": [date(2024, 1, 1 + i % 28) for i in range(60)],
    }
)
LABELS = {"region": {1: "North", 2: "South", 3: "East"}, "trust": {1: "none at all", 6: "complete"}}


def write_survey(kind, rows=SURVEY):
    if kind == "sav":
        pyreadstat.write_sav(rows, "t", variable_value_labels=LABELS, missing_ranges={"income": [3.0]})
    else:
        rows = rows.assign(income=rows["income"].astype(object).replace(3.0, "a"))
        pyreadstat.write_dta(rows, "t", variable_value_labels=LABELS, missing_user_values={"income": ["a"]})
    return "t"


@pytest.mark.parametrize("kind", ["sav", "dta"])
def test_value_labels_are_levels_and_a_packages_own_missing_values_are_gaps(kind):
    found = read_table(write_survey(kind))
    assert found.slice(3, 1).to_pylist() == [
        {"region": "North", "trust": 4, "income": None, "seen": date(2024, 1, 4)}
    ]
    schema = Schema.infer(found)
    assert [column.kind for column in schema.columns] == ["category", "number", "number", "date"]
    assert demur.LabelledFile("t", "region").draw().batch.y.tolist() == SURVEY["region"].tolist()
    # In a file of one row the scale's only value has a label, and is still its number.
    alone = schema.encode(read_table(write_survey(kind, SURVEY[:1])))
    assert alone.matrix.tolist() == schema.encode(found).matrix[:1].tolist()


def test_codes_that_share_a_label_keep_their_numbers():
    labels = {"y": {1: "Low", 2: "low", 3: "Mid", 4: "High", 5: "High"}}
    rows = pd.DataFrame({"x": np.arange(50.0) % 7, "y": [1.0, 2, 3, 4, 5] * 10})
    pyreadstat.write_sav(rows, "t", variable_value_labels=labels)
    assert demur.LabelledFile("t", "y").draw().batch.y.tolist() == rows["y"].tolist()


def test_a_sas_transport_file_is_a_table_and_a_damaged_file_is_named():
    pyreadstat.write_xport(pd.DataFrame({"flow": [1.5, None], "maker": ["Alfa", ""]}), "t")
    assert read_table("t").to_pydict() == {"flow": [1.5, None], "maker": ["Alfa", None]}
    Path("t").write_bytes(Path("t").read_bytes()[:-70])
    with pytest.raises(ValueError, match="cut short"):
        read_table("t")
    Path("t.dta").write_bytes(Path(write_survey("dta")).read_bytes()[:900])
    with pytest.raises(ValueError, match=r"t\.dta cannot be read as a Stata file"):
        read_table("t.dta")


def test_json_lines_may_have_remarks_but_a_whole_line_must_be_right():
    assert read_table(saved('```json\n// pumps\n{"k": 1}\n```\n')).to_pydict() == {"k": [1]}
    with pytest.raises(ValueError, match="Line 2 of t is not a JSON object"):
        read_table(saved('{"k": 1}\n{"k": 2,}\n'))


@pytest.mark.parametrize("torn", ['{"k', '{"k": ', '{"k": 1, ', '{"k": "te'])
def test_the_record_after_a_torn_one_may_have_its_fields_in_another_order(torn):
    assert open_table(saved(torn + '{"v": 2, "K": 3}\n')).whole().to_pydict() == {"v": ["2"], "K": ["3"]}
