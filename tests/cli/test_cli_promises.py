"""Each kind of promise from the command line: fit, predict, evaluate, calibrate and the report."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import rows_of, run, sales, summary

import demur

FIT = "fit train.csv --target price --model linear -o m.demur"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows, seed in (("train", 900, 0), ("new", 700, 1), ("more", 700, 2)):
        table = sales(rows, seed)
        rent = 50 - table["size"] + np.random.default_rng(seed).normal(size=rows)
        table.assign(rent=rent.mask(table.index % 7 == 0), w=1 + table.index % 3).to_csv(
            f"{name}.csv", index=False
        )


@pytest.mark.parametrize(
    ("flags", "words", "column"),
    [
        ("--over 2% --each town", "For each value of 'town'.*at most 2% above the true value", "prediction"),
        ("--under 3 --over 5", "at most 3 below and at most 5 above", "prediction"),
        (
            "--at-least 125 --fail-reliability 90%",
            "95% of its passes.*90% of its fails are truly below",
            "verdict",
        ),
        (
            "--at-least 115 --at-most 140 --each prediction --reliability 0.8",
            "truly from 115 to 140",
            "verdict",
        ),
        ("--like new.csv --weight w", "like the pool.*per row.*effective rows", "prediction"),
        ("--target rent --tolerance price=5 --tolerance rent=2", "rent: .*within ±2 ", "rent_prediction"),
        ("--target rent --together", "every target is within", "price_accepted"),
        (
            "--target rent --at-least price=125 --at-most rent=45 --reliability 0.9",
            "at most 45",
            "rent_verdict",
        ),
    ],
)
def test_a_promise_goes_through_every_command(flags, words, column):
    ignored = " --ignore rent" * ("rent" not in flags)
    assert re.search(words, run(f"{FIT} {flags}{ignored} --report fit.html --by town").stdout, re.S)
    assert re.search(words, run("show m.demur").stdout, re.S)
    assert column in rows_of(run("predict m.demur new.csv").stdout)[0]
    assert summary("evaluate m.demur new.csv --by size --report new.html")["verdict"] == "kept"
    for page in ("fit.html", "new.html"):
        text = Path(page).read_text(encoding="utf-8")
        assert text.count('class="sentence"') == 1 + ("rent" in flags)
        assert len(ids := re.findall(r' id="([\w-]+)"', text)) == len(set(ids))
    forget = "--no-like" if "--like" in flags else ""
    assert "The guarantee is exact" in run(f"calibrate m.demur more.csv -o exact.demur {forget}").stdout
    pd.read_csv("new.csv").eval("price = price - 9").to_csv("fallen.csv", index=False)
    assert summary("evaluate exact.demur fallen.csv", 3)["verdict"] == "broken"


def test_rows_of_another_file_train_but_do_not_calibrate():
    pd.read_csv("more.csv", dtype={"ref": str}).iloc[:, ::-1].rename(columns=str.upper).to_parquet(
        "old.parquet"
    )
    found = summary(f"{FIT} --train-only old.parquet")
    assert (found["rows"], found["promise"]["rows"]) == (1600, 900)


def test_retarget_takes_a_reliability_and_a_side():
    run(FIT)
    assert summary("retarget m.demur --reliability 95% -o r.demur")["promise"]["reliability"] == 0.95
    assert summary("retarget m.demur --over 4 -o r.demur")["promise"]["tolerance"] == [None, 4]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--at-least 1 --tolerance 2", "does not go with a limit"),
        ("--adaptive --holdout", "does not go with --adaptive"),
        ("--adaptive --like new.csv", "does not go with --adaptive"),
        ("--under 1 --over 5%", "Some tolerances are shares"),
        ("--fail-reliability 0.9", "is for a limit"),
    ],
)
def test_flags_that_cannot_be_certified_together_are_refused(flags, words):
    assert words in " ".join(run(f"{FIT} {flags}", 2).stderr.replace("│", " ").split())


def test_update_joins_by_key_and_counts_nothing_twice():
    assert "demur backtest train.csv" in run(f"{FIT} --adaptive --order day --ignore rent").stderr
    new = pd.read_csv("new.csv", dtype={"ref": str})
    new.drop(columns="price").assign(reason="sale").to_csv("asked.csv", index=False)
    run("predict m.demur asked.csv -o answers.csv")
    truth = new[["price", "ref"]].sample(frac=1, random_state=0)
    truth[:200].to_csv("truth.csv", index=False, sep=";", decimal=",")
    line = "update m.demur answers.csv truth.csv --key REF"
    assert summary(line)["learned"] == 200
    before = Path("m.demur").read_bytes()
    assert summary(line)["repeated"] == 200
    assert Path("m.demur").read_bytes() == before
    pd.concat([truth, truth[:5], pd.DataFrame({"price": [1.0], "ref": ["lost"]})]).to_csv(
        "truth.csv", index=False
    )
    found, said, model = summary(line), pd.read_csv("answers.csv"), demur.load("m.demur")
    assert (found["learned"], found["repeated"], found["unmatched"]) == (500, 200, 1)
    missed = (said["prediction"] - new["price"]).abs() > model.promise_.tolerance
    assert (found["ledger"]["answers"], found["ledger"]["misses"]) == (said["accepted"].sum(), missed.sum())
    assert str(model.ledger_) in run("show m.demur").stdout
    assert "demur update" in run("evaluate m.demur new.csv", 1).stderr
    pd.concat([truth[:1], truth[:1].assign(price=0)]).to_csv("truth.csv", index=False)
    assert "two true values" in run(line, 1).stderr


@pytest.mark.parametrize("flags", ["--adaptive --delay 48", "--at-least 125"])
def test_backtest_writes_a_table_and_a_report(flags):
    found = summary(
        f"backtest train.csv --target price --order day --model linear --start 600 {flags} -o t.csv "
        "--report r.html"
    )
    periods = pd.read_csv("t.csv")
    assert periods["rows"].sum() == found["rows"] == 300
    assert periods["from"].str.startswith("2024-01").all()
    assert found["within"] > 0.85
    assert "over time" in Path("r.html").read_text(encoding="utf-8")


def test_explain_names_training_rows_by_number_or_key():
    run(f"{FIT} --ignore rent")
    (row,) = summary("explain m.demur train.csv --row 7 --neighbors 2")["rows"]
    assert row["neighbors"][0]["row"] == 7
    assert {"size", "town"} == set(list(row["effects"])[:2])
    run(f"{FIT} --ignore rent --key ref")
    assert "\n  000006: " in run("explain m.demur train.csv --row 7").stdout
    assert len(summary("predict m.demur new.csv")["decisions"]) == 700
