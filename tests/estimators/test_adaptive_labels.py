"""The ledger counts what was said, once for each label, however the labels come."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from commands import run, summary

import demur

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")


def table(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.random(rows), "b": rng.random(rows), "ion": rng.choice(["+ve", "-ve"], rows)})
    return X, 3 * X["a"].to_numpy() + rng.normal(0, 0.2, rows)


@pytest.fixture
def model():
    return demur.AdaptiveRegressor(demur.LeastSquares("auto"), tolerance=0.5).fit(*table(200, 0))


@pytest.mark.parametrize("change", ["row", "category", "value"])
def test_a_key_that_comes_with_another_row_or_value_is_refused_and_nothing_is_counted(model, change):
    X, y = table(30, 1)
    before = model.update(X[:20], y[:20], keys=np.arange(20)).ledger_
    X.loc[3, "a"] += 0.1 * (change == "row")
    X.loc[3, "ion"] = {"+ve": "-ve", "-ve": "+ve"}[X["ion"][3]] if change == "category" else X["ion"][3]
    y[3] += change == "value"
    with pytest.raises(ValueError, match="such as '3', were given before with another row"):
        model.update(X, y, model.decide(X), keys=np.arange(30))
    assert model.ledger_ == before


def test_without_decisions_it_counts_what_it_said_though_it_has_changed_since(model):
    waiting, misses, answers = [], 0, 0
    for day in range(16):
        X, y = table(30, day + 1)
        waiting.append((X, y + 0.7 * (day >= 3), model.decide(X)))
        if day >= 5:
            X, y, said = waiting.pop(0)
            model.update(X, y)
            misses, answers = misses + (abs(said.prediction - y) > 0.5).sum(), answers + said.accepted.sum()
    assert (model.ledger_.misses, model.ledger_.answers) == (misses, answers)
    assert misses > 50


def test_without_decisions_it_refuses_rows_that_another_copy_may_have_decided(model, tmp_path):
    demur.save(model.update(*table(30, 1)), tmp_path / "m.demur")
    for copy in (model, demur.load(tmp_path / "m.demur")):
        with pytest.raises(ValueError, match="decisions="):
            copy.update(*table(30, 2))


def test_without_decisions_it_refuses_a_row_of_which_it_said_two_things(model):
    X, y = table(30, 1)
    model.decide(X)
    model.update(*table(30, 2)).decide(X)
    with pytest.raises(ValueError, match="decisions="):
        model.update(X, y)


def test_rows_that_differ_only_in_a_category_or_a_gap_are_not_repeats(model):
    X, y = table(40, 1)
    variants = [X.assign(ion="+ve"), X.assign(ion="-ve"), X.assign(ion=None), X.assign(ion="+ve", b=np.nan)]
    for rows in variants * 2:
        model.update(rows, y, rows.assign(accepted=False, prediction=np.nan))
    assert model.ledger_.rows == 160


def test_updates_from_several_threads_are_all_counted(model):
    batches = [(X, y, model.decide(X)) for X, y in (table(60, seed) for seed in range(1, 5))]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda batch: model.update(*batch), batches))
    assert model.ledger_.rows == 240


def test_saving_over_an_update_that_it_has_not_seen_is_refused(model, tmp_path):
    demur.save(model, path := tmp_path / "m.demur")
    first, second = demur.load(path), demur.load(path)
    demur.save(first.update(*table(30, 1)), path)
    with pytest.raises(FileExistsError, match="would lose those labels"):
        demur.save(second.update(*table(20, 2)), path)
    assert demur.load(path).ledger_.rows == 30


def test_two_commands_at_once_lose_nothing_and_read_back_escaped_cells(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = table(300, 0)
    X[:200].assign(y=y[:200]).to_csv("train.csv", index=False)
    run("fit train.csv --target y --adaptive --model linear -o m.demur")
    rows = X.assign(tag=[f"-k{i}" for i in range(300)])
    rows.assign(y=y)[["tag", "y"]].to_csv("truth.csv", index=False)
    for name, some in (("a", rows[200:250]), ("b", rows[250:])):
        some.to_csv("rows.csv", index=False)
        run(f"predict m.demur rows.csv -o {name}.csv")
    assert "'+ve" in (tmp_path / "a.csv").read_text()
    lines = [f"update m.demur {name}.csv truth.csv --key tag" for name in "ab"]
    updates = [subprocess.Popen([sys.executable, "-m", "demur", *line.split()]) for line in lines]
    assert [update.wait() for update in updates] == [0, 0]
    assert summary(lines[0])["repeated"] == 50
    follower = demur.load("m.demur").state_.follower
    assert follower.ledger.rows == 100
    assert follower.tracker.since[1] < 10  # the rows that it found unfamiliar


def test_a_fit_to_a_file_larger_than_the_sample_keeps_the_latest_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("demur.tables.source.SAMPLE", 300)
    monkeypatch.setattr("demur.estimators.adaptive.regressor.MOST_KEPT", 200)
    X, y = table(2000, 0)
    rows = X.assign(y=y, hour=np.arange(2000)).sample(frac=1, random_state=0)
    rows.to_csv(tmp_path / "a.csv", index=False)
    source = demur.LabelledFile(tmp_path / "a.csv", "y", order="hour")
    model = demur.AdaptiveRegressor(demur.LeastSquares("auto")).fit(source)
    np.testing.assert_allclose(model.state_.follower.tracker.history.truth, y[-200:])
