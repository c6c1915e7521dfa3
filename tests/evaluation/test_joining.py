"""Answers that come back in files, joined to their true values."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import run, sales, summary

import demur
from demur.deploy.store.log import Log
from demur.estimators.fitted import model_id
from demur.estimators.record import Record


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("joining")
    guarded(sales(600, 0)).to_csv(folder / "train.csv", index=False)
    for name, flags in {"fixed": "--tolerance 6", "other": "--tolerance 3", "adaptive": "--adaptive"}.items():
        run(f"fit {folder}/train.csv --target price --model linear {flags} -o {folder}/{name}.demur")
    return folder


@pytest.fixture
def new(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    new = guarded(sales(450, 1))
    new[["ref", "price"]].to_csv("truth.csv", index=False)
    return new


def guarded(frame):
    """Keys and levels that `predict` must keep a spreadsheet from running."""
    return frame.assign(ref="-k" + frame["ref"], town="+" + frame["town"])


def test_apostrophes_are_read_back_and_a_row_decided_twice_counts_once(folder, new, tmp_path):
    pd.concat([new, new[:50]]).drop(columns="price").to_csv("new.csv", index=False)
    run(f"predict {folder}/adaptive.demur new.csv -o answers.csv")
    assert "'-k" in (tmp_path / "answers.csv").read_text()
    found = summary(f"update {folder}/adaptive.demur answers.csv truth.csv --key ref -o m.demur")
    model = demur.load(folder / "adaptive.demur")
    model.update(X := new.drop(columns="price"), new["price"], model.decide(X))
    assert found["learned"] == 450
    assert demur.load("m.demur").predict(X) == pytest.approx(model.predict(X))
    assert {path.name for path in tmp_path.iterdir()} == {"truth.csv", "new.csv", "answers.csv", "m.demur"}


def test_keys_that_start_again_are_refused(folder, new):
    model, truth = demur.load(folder / "fixed.demur"), new[["ref", "price"]]
    with pytest.raises(ValueError, match="names two different rows"):
        demur.join_truth(model, new.assign(ref=np.tile(new["ref"][:225], 2)), truth[:225], "ref")
    with pytest.raises(ValueError, match="two true values"):
        demur.join_truth(model, new, pd.concat([truth, truth[:1].assign(price=1.0)]), "ref")


def test_a_log_of_several_models_gives_each_its_own_rows(folder, new, tmp_path):
    log, names = Log(tmp_path / "log.jsonl", "key"), ("fixed", "other", "adaptive")
    for name, part in zip(names, (new[:200], new[200:350], new[350:]), strict=True):
        model, rows = demur.load(folder / f"{name}.demur"), part.drop(columns="price").to_dict("records")
        with log.adding(Record(rows, None, model.decide(rows)), model_id(model.state_)):
            pass
    answers, truth = demur.read_table("log.jsonl"), demur.read_table("truth.csv")
    for name, rows in zip(names, (range(200), range(200, 350), range(350, 450)), strict=True):
        with pytest.warns(demur.DemurWarning, match="another model"):
            joined = demur.join_truth(demur.load(folder / f"{name}.demur"), answers, truth, "ref")
        assert joined.positions.tolist() == list(rows)
    assert (
        summary(f"update {folder}/adaptive.demur log.jsonl truth.csv --key ref -o m.demur")["learned"] == 100
    )


def test_a_log_goes_on_after_a_torn_line_and_takes_back_what_was_withheld(folder, new, tmp_path):
    (path := tmp_path / "log.jsonl").write_text('{"ref": "torn')
    model, rows = demur.load(folder / "fixed.demur"), new[:2].to_dict("records")
    with Log(path, "key").adding(Record(rows[:1], None, model.decide(rows[:1])), None):
        pass
    with (
        pytest.raises(ZeroDivisionError),
        Log(path, "key").adding(Record(rows[1:], None, model.decide(rows[1:])), None),
    ):
        _ = 1 / 0
    assert [json.loads(line)["ref"] for line in path.read_text().splitlines()[1:]] == [rows[0]["ref"]]


def test_a_log_with_a_torn_line_a_surrogate_and_names_in_two_cases_is_read_whole(folder, new, tmp_path):
    """Its lines are as version 0.2 wrote them."""
    rows = new.drop(columns="price").to_dict("records")
    said = demur.load(folder / "fixed.demur").decide(rows).to_records()
    lines = [
        {name.upper() if place % 2 else name: cell for name, cell in row.items()}
        | {name: cell for name, cell in record.items() if name != "probability"}
        | {"note": "\ud800", "decided_at": "2025-01-01T00:00:00+00:00"}
        for place, (row, record) in enumerate(zip(rows, said, strict=True))
    ]
    texts = [json.dumps(line) + "\n" for line in lines]
    (tmp_path / "log.jsonl").write_text("".join([*texts[:98], texts[0][:40], *texts[98:], texts[0][:25]]))
    found = summary(f"evaluate {folder}/fixed.demur log.jsonl --truth truth.csv --key ref")
    assert (found["rows"], found["answered"]) == (450, sum(record["accepted"] for record in said))
