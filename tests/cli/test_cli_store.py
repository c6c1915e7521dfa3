"""`predict --store`, `label` and `status`."""

from pathlib import Path

import pandas as pd
import pytest
from commands import rows_of, run, sales, summary

import demur


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    sales(600, 0).to_csv(folder / "train.csv", index=False)
    for name, flags in {"fixed": "", "adaptive": "--adaptive"}.items():
        run(f"fit {folder}/train.csv --target price --model linear {flags} -o {folder}/{name}.demur")
    return folder


@pytest.fixture
def new(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    new = sales(400, 1).assign(ref=lambda rows: "-k" + rows["ref"])
    new.drop(columns="price").to_csv("new.csv", index=False)
    new[["ref", "price"]].to_csv("truth.csv", index=False)
    return new


def test_the_status_follows_the_labels_and_agrees_with_evaluate(models, new):
    own = f"{models}/fixed.demur --store s.db"
    assert "no store" in run(f"status {own}", 1).stderr
    run(f"predict {own} new.csv --key ref -o answers.csv")
    assert summary(f"status {own}", 4)["rows"] == 400
    assert [summary(f"label {own} truth.csv --key ref")["new"] for _ in range(2)] == [400, 0]
    found = summary(f"status {own}")
    judged = summary(f"evaluate {models}/fixed.demur answers.csv --truth truth.csv --key ref")
    assert (found["answers"], found["answers"] - found["misses"]) == (judged["answered"], judged["within"])
    new.assign(price=new["price"] * 2).to_csv("truth.csv", index=False)
    assert summary(f"label {own} truth.csv --key ref")["corrected"] == 400
    assert "demur refit" in run(f"status {own}", 3).stdout
    again = run(f"predict {own} new.csv")
    assert {row["reason"].partition(":")[0] for row in rows_of(again.stdout)} == {"paused"}
    assert summary(f"predict {own} new.csv --no-pause")["answered"] == found["answers"]
    assert (
        Path("s.db")
        in set(Path().iterdir())
        == set(map(Path, ["s.db", "new.csv", "truth.csv", "answers.csv"]))
    )


def test_rows_with_no_key_get_one_and_the_drawn_ones_can_be_measured(models, new):
    own = f"{models}/adaptive.demur --store s.db"
    run(f"predict {own} new.csv --measure 25% -o answers.csv")
    run(f"status {own} --to-measure drawn.csv")
    answers, drawn = pd.read_csv("answers.csv").assign(price=new["price"]), pd.read_csv("drawn.csv")
    assert drawn["key"].tolist() == answers["key"][answers["measure"]].tolist()
    answers[answers["measure"]].to_csv("measured.csv", index=False)
    run(f"label {own} measured.csv")
    assert summary(f"status {own} --to-measure left.csv")["ledger"]["rows"] == len(drawn)
    assert rows_of(run(f"predict {own} new.csv").stdout)[0]["learned"] == str(len(drawn))


def test_a_store_is_never_overwritten_and_its_flags_need_it(models, new):
    own = f"{models}/fixed.demur --store s.csv"
    run(f"predict {own} new.csv")
    run(f"predict {own} new.csv -o s.csv", 1)
    run(f"status {own} --report s.csv", 1)
    run(f"status {own} --report truth.csv", 1)
    run(f"predict {models}/fixed.demur new.csv --key ref", 2)
    assert demur.Monitor(demur.load(models / "fixed.demur"), "s.csv").status().rows == 400


def test_quantiles_get_a_column_each_and_none_from_a_paused_model(models, new):
    line = f"predict {models}/fixed.demur new.csv --quantiles 0.1,0.5,90% --store s.db --key ref -o a.csv"
    run(line)
    expected = demur.load(models / "fixed.demur").distribution(new).quantile([0.1, 0.5, 0.9])
    assert pd.read_csv("a.csv")[["q0.1", "q0.5", "q0.9"]].to_numpy() == pytest.approx(expected, nan_ok=True)
    new.assign(price=0.5 * new["price"]).to_csv("truth.csv", index=False)
    run(f"label {models}/fixed.demur truth.csv --store s.db --key ref")
    run(line)
    assert pd.read_csv("a.csv")["q0.5"].isna().all()
    run(f"predict {models}/fixed.demur new.csv --quantiles 0,1", 2)


def test_each_of_several_targets_has_its_own_quantiles(new):
    both = new[["price"]].assign(rent=new["price"] / 9 + new["size"] % 1)
    model = demur.SelectiveRegressor(demur.LeastSquares()).fit(new[["size", "town"]], both)
    demur.save(model, "m.demur")
    run("predict m.demur new.csv --quantiles 0.2,0.8 -o a.csv")
    expected = model.distribution(new)["rent"].quantile(0.8)
    assert pd.read_csv("a.csv")["rent_q0.8"].to_numpy() == pytest.approx(expected, nan_ok=True)
