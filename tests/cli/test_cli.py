"""The commands, as a user runs them."""

import io
import re
import signal
import subprocess
import sys
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import rows_of, run, sales, summary

import demur
from demur.cli import batches, inputs, requests
from demur.cli.app import app

FIT = "fit train.csv --target price --model linear"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    sales(400, 0).to_csv(folder / "train.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return folder, run(f"{FIT} -o model.demur")


@pytest.fixture(autouse=True)
def _in_a_folder(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train.csv", "model.demur"):
        Path(name).write_bytes((fitted[0] / name).read_bytes())
    sales(300, 1).to_csv("new.csv", index=False)


def test_fit_states_its_columns_promise_and_offers(fitted):
    result, model = fitted[1], demur.load("model.demur")
    assert re.search(r"ref +ignored.*\n +size +number\n +town +category.*\n +day +date", result.stderr)
    assert str(model.promise_) in result.stdout
    assert len(re.findall(r"\d+% +±[\d.]+\n", result.stdout)) >= 3
    assert run("show model.demur").stdout.endswith(result.stdout)


def test_predict_writes_every_row_with_the_decisions_of_python(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_ROWS", 64)
    written = pd.read_csv(io.StringIO(run("predict model.demur new.csv").stdout), dtype={"ref": str})
    new = sales(300, 1)
    decisions = demur.load("model.demur").decide(new)
    assert list(written) == [*new, "prediction", "lower", "upper", "accepted", "reason", "probability"]
    assert written["ref"].tolist() == new["ref"].tolist()
    assert written["accepted"].tolist() == decisions.accepted.tolist()
    assert 0.6 < decisions.accepted.mean() < 0.95
    for name in ("prediction", "lower", "upper"):
        np.testing.assert_allclose(written[name], getattr(decisions, name))


def test_rows_that_cannot_be_read_are_declined_in_place():
    lines = ["007,2,York,2024-01-05", "8,big,York,2024-01-05", "9,2,Rome,2024-01-05", "10,2,York,45296"]
    text = "\n".join(["ref, SIZE ,Town,day", *lines])
    rows = rows_of(run("predict model.demur -", stdin=text).stdout)
    assert (rows[0]["ref"], rows[0]["accepted"]) == ("007", "true")
    assert float(rows[0]["prediction"]) == pytest.approx(120, abs=1)
    starts = ["unreadable: 'size'", "unfamiliar: 'town'", "unreadable: 'day'"]
    for row, start in zip(rows[1:], starts, strict=True):
        assert (row["prediction"], row["accepted"], row["reason"][: len(start)]) == ("", "false", start)
    assert "serial" in rows[3]["reason"]


def test_a_file_with_no_rows_or_no_header():
    assert run("predict model.demur -", stdin="size,town,day\n").stdout.startswith("size,town,day,prediction")
    sales(300, 1).drop(columns="price").to_csv("bare.csv", index=False, header=False)
    bare, named = (
        rows_of(run(f"predict model.demur {n}").stdout) for n in ("bare.csv --no-header", "new.csv")
    )
    assert [row["prediction"] for row in bare] == [row["prediction"] for row in named]


def test_reading_flags_reach_the_columns():
    other = sales(400, 0).assign(day=lambda t: pd.to_datetime(t["day"]).dt.strftime("%d/%m/%Y"))
    other.to_csv("train.csv", index=False, sep=";", decimal=",")
    found = summary(f"{FIT} -o other.demur --decimal , --day-first --delimiter ';'")
    assert found["promise"] == summary("show model.demur")["promise"]


def test_fit_reports_dropped_rows_and_giveaways():
    train = sales(400, 0).assign(tax=lambda t: t["price"] / 5).astype({"size": object})
    train.loc[2, "price"], train.loc[6, "size"] = np.nan, "huge"
    train.to_csv("train.csv", index=False)
    found = summary(f"{FIT} -o m.demur")
    assert (found["rows"], found["dropped"]) == (398, 2)
    assert re.search(r"no readable 'price' \(data row 3\).*'huge'.*\(data row 7\)", " ".join(found["notes"]))
    assert any("'tax' all but gives" in warning for warning in found["warnings"])
    found = summary(f"{FIT} -o m.demur --ignore TAX --category day")
    assert [warning.split(" that")[0] for warning in found["warnings"]] == ["dropped 1 row"]
    assert [column["kind"] for column in found["columns"][-2:]] == ["category", "ignored"]


def test_evaluate_gates_on_the_promise():
    kept = summary("evaluate model.demur new.csv --by town")
    assert (kept["verdict"], kept["drift"], len(kept["groups"])) == ("kept", False, 3)
    assert kept["rmse_answered"] < 0.8 * kept["rmse_all"]
    sales(300, 1).assign(price=lambda t: t["price"] + 9 * (t["town"] == "Hull")).to_csv(
        "new.csv", index=False
    )
    broken = summary("evaluate model.demur new.csv --by town", status=3)
    assert [group["label"] for group in broken["groups"] if group["broken"]] == ["Hull"]
    sales(300, 1).assign(town="Rome").to_csv("new.csv", index=False)
    assert summary("evaluate model.demur new.csv", status=4)["verdict"] == "untested"


def test_drift_is_a_warning_even_when_quiet():
    assert run("predict model.demur new.csv -o out.csv -q").output == ""
    sales(300, 1).query("size > 7").to_csv("new.csv", index=False)
    assert "drift" in run("predict model.demur new.csv -o out.csv -q").stderr


def test_each_command_in_the_report_gives_its_offer():
    offers = summary(f"{FIT} -o m.demur --report report.html --by town")["offers"]
    page = Path("report.html").read_text()
    for section in ("results", "reasons", "groups", "penalty", "importance", "williams", "file"):
        assert f'id="{section}"' in page
    assert re.search(r'Moves it by.*?"row">(\w+)', page, re.S)[1] == "size"
    commands = re.findall(r"<td><code>demur (.*?)</code>", page)
    others = [offer for offer in offers if offer["coverage"] != 0.8]  # the model's own needs no command
    for offer, command in zip(others, commands, strict=True):
        given = summary(unescape(command))["promise"]
        assert given["text"].startswith(offer["text"])  # an offer has no baseline yet
        assert given | {"text": offer["text"], "baseline": None} == offer


def test_a_code_for_missing_is_read_as_a_gap_unless_kept():
    table, line = sales(300, 0), "fit t.csv --target price --model linear -o m.demur"
    table.loc[:9, "size"] = table.loc[10:14, "price"] = np.nan
    table.to_csv("t.csv", index=False)
    assert not any("--missing" in warning for warning in summary(line)["warnings"])
    clean = summary(line)["promise"], run("predict m.demur t.csv").stdout
    table.to_csv("t.csv", index=False, na_rep="-999")
    assert any("-999" in w and "--keep-codes" in w for w in summary(line)["warnings"])
    assert summary(line)["promise"] == clean[0] != summary(f"{line} --keep-codes")["promise"]
    assert summary(f"{line} --missing -999")["promise"] == clean[0]
    assert run("predict m.demur t.csv").stdout.replace("-999", "") == clean[1]


def test_a_relative_tolerance():
    promise = summary(f"{FIT} --tolerance 2% -o m.demur")["promise"]
    assert (promise["tolerance"], promise["relative"], promise["certified"]) == (0.02, True, True)
    assert summary("retarget m.demur --tolerance 9% -o n.demur")["promise"]["coverage"] > promise["coverage"]
    assert "with a %" in run("retarget m.demur --tolerance 9 -o n.demur", 1).stderr


def test_a_promise_that_cannot_be_certified_declines_everything():
    found = summary(f"{FIT} --tolerance 0.001 -o m.demur")
    assert not found["promise"]["certified"]
    assert found["offers"]
    assert len(found["warnings"]) == 1
    assert summary("predict m.demur new.csv")["answered"] == 0
    assert summary("evaluate m.demur new.csv --report report.html", status=4)["verdict"] == "untested"


def test_calibrating_on_a_second_file():
    after = summary("calibrate model.demur new.csv -o m.demur")["promise"]
    at_once = summary(f"{FIT} --calibration new.csv -o n.demur --report report.html")["promise"]
    assert after == at_once
    assert (after["exact"], after["rows"]) == (True, 300)
    assert summary(f"{FIT} --holdout -o m.demur")["promise"]["exact"]


def test_groups_and_order_are_not_features():
    sales(400, 0).assign(batch=np.arange(400) // 2).to_csv("train.csv", index=False)
    found = summary(f"{FIT} --group batch -o m.demur")
    assert found["columns"][-1] == {"name": "batch", "kind": "ignored", "note": "groups the rows"}
    assert found["promise"]["rows"] <= 200
    assert "--group" in run("evaluate m.demur new.csv", 1).stderr
    assert not summary(f"{FIT} --order day -o m.demur")["promise"]["exact"]


def test_suggest_writes_rows_of_the_pool():
    result = run("suggest model.demur new.csv -n 5")
    picked = demur.suggest(demur.load("model.demur"), sales(300, 1), 5)
    assert [row["ref"] for row in rows_of(result.stdout)] == sales(300, 1)["ref"][picked].tolist()
    assert "not calibrate" in result.stderr


@pytest.mark.parametrize("name", ["kernel", "huber", "epsilon", "sparse"])
def test_each_regressor_can_be_chosen(name):
    sales(60, 0)[["size", "price"]].to_csv("train.csv", index=False)
    run(f"fit train.csv --target price --model {name} -o m.demur")
    assert type(demur.load("m.demur").estimator_).__name__ == requests.REGRESSORS[name]
    assert summary("predict m.demur new.csv")["answered"] > 100


@pytest.mark.parametrize("as_array", [False, True])
def test_a_model_saved_from_python(as_array):
    train = sales(400, 0)
    X = train[["size"]].to_numpy() if as_array else train[["size"]]
    sales(300, 1)[["price", "size"]].to_csv("new.csv", index=False)
    demur.save(demur.SelectiveRegressor(demur.LeastSquares()).fit(X, train["price"].to_numpy()), "m.demur")
    assert "--target" in run("evaluate m.demur new.csv", 1).stderr
    assert summary("evaluate m.demur new.csv --target price --report r.html")["verdict"] == "kept"
    assert summary("show m.demur")["target"] is None
    sales(300, 1)[["size"]].to_csv("new.csv", index=False)
    demur.save(demur.PointwiseRegressor(demur.LeastSquares(), epsilon=5.0).fit(X, train["price"]), "m.demur")
    assert summary("predict m.demur new.csv")["answered"] == 300


def test_a_large_file_is_streamed(monkeypatch):
    monkeypatch.setattr("demur.tables.source.SAMPLE", 2000)
    sales(5000, 0).drop(columns="ref").to_parquet("big.parquet")
    line = "fit big.parquet --target price --model linear -o m.demur"
    assert summary(f"{line} --report r.html")["rows"] == 5000
    assert summary("evaluate m.demur new.csv")["verdict"] == "kept"
    assert not summary(f"{line} --order day --report r.html --by town")["promise"]["exact"]
    assert 'id="groups"' in Path("r.html").read_text()


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("fit train.csv --target prise -o m.demur", 1, "Did you mean 'price'"),
        ("fit absent.csv --target price -o m.demur", 1, "no file absent.csv"),
        ("fit train.csv --target town -o m.demur", 1, "must hold numbers"),
        (f"{FIT} -o ./train.csv", 1, "never overwrites"),
        (f"{FIT} -o m.demur --report m.demur", 1, "Two outputs"),
        (f"{FIT} -o nowhere/m.demur", 1, "no folder"),
        (f"{FIT} -o m.demur --ignore price", 1, "is the target"),
        (f"{FIT} -o m.demur --ignore size --number size", 1, "two types"),
        (f"{FIT} -o m.demur --calibration train.csv", 1, "another file"),
        (f"{FIT} -o m.demur --reliability 1", 1, "reliability"),
        (f"{FIT} -o m.demur --coverage 80", 2, "between"),
        (f"{FIT} -o m.demur --tolerance nan", 2, "positive"),
        (f"{FIT} -o m.demur --tolerance 1 --coverage 0.5", 2, "both"),
        ("retarget model.demur -o m.demur", 2, "Give"),
        ("retarget model.demur --coverage 0.5 -o model.demur", 1, "never overwrites"),
        ("predict model.demur new.csv -o new.csv", 1, "never overwrites"),
        ("predict model.demur new.csv -o out.doc", 1, ".parquet"),
        ("predict new.csv model.demur", 1, "not a demur model"),
        ("predict model.demur model.demur", 1, "model.demur"),
        ("evaluate model.demur new.csv --by twon", 1, "Did you mean 'town'"),
        ("evaluate model.demur train.csv", 1, "fresh rows"),
        ("suggest model.demur new.csv -n 301", 1, "Lower -n"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(line, status, words):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(line, status)
    assert words in result.stderr
    assert not result.stdout
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_help_has_examples_and_imports_nothing_numerical():
    for command in app.registered_commands:
        assert re.search(
            rf"Examples:\s+demur {command.callback.__name__}", run(f"{command.callback.__name__} -h").stdout
        )
    line = [sys.executable, "-X", "importtime", "-m", "demur", "fit", "--help"]
    imports = subprocess.run(line, capture_output=True, text=True, check=True).stderr
    assert "typer" in imports
    assert not re.search(r"\| +(numpy|scipy|sklearn|numba|pyarrow|matplotlib|pandas)\b", imports)


def test_ctrl_c_leaves_no_partial_file(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_ROWS", 64)
    encode, before, midway = inputs.as_spelled, set(Path().iterdir()), []

    def interrupted(*arguments):
        midway.append(set(Path().iterdir()) - before)
        if len(midway) == 3:
            signal.default_int_handler(signal.SIGINT, None)
        return encode(*arguments)

    monkeypatch.setattr(inputs, "as_spelled", interrupted)
    run("predict model.demur new.csv -o out.csv", 130)
    assert midway[-1]
    assert set(Path().iterdir()) == before


def test_the_demo():
    shown = run("demo").stdout
    answered, declined = map(
        float, re.search(r"is (\S+) MPa on the rows answered, and (\S+) MPa", shown).groups()
    )
    assert answered < 0.7 * declined
    for words in ("\nKept", "truly at least 30", "Declined, noisy", "I-Cheng Yeh"):
        assert words in shown
    assert "How it fared on fresh rows" in Path("demur-demo/report.html").read_text()
    assert len(rows_of(Path("demur-demo/answers.csv").read_text())) == 253
