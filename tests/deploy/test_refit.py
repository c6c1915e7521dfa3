"""The next model, from a store or a file of labels."""

import numpy as np
import pandas as pd
import pytest
from commands import run, summary
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import demur
from demur import LeastSquares, LimitChecker, Monitor, SelectiveRegressor
from demur.deploy.store.records import _in_whole_periods


def rows(count, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.random(count), "b": rng.random(count), "line": rng.choice(["N", "S"], count)})
    return X, (20 + 10 * X["a"] + (X["line"] == "N") + rng.normal(size=count)).rename("y")


def served(model, store, days, change=lambda X, y: y + 9, pick=lambda X, y: y):
    """A monitor that has had days of 50 labelled rows. Those from the fourth on have changed."""
    monitor = Monitor(model, store)
    for day in range(days):
        (X, y), keys = rows(50, 100 + day), [f"{day}-{i}" for i in range(50)]
        monitor.decide(X, keys)
        monitor.label(keys, np.asarray(pick(X, change(X, y) if day >= 3 else y)))
    return monitor


def right(model, change):
    X, y = rows(3000, 1)
    said = model.decide(X)
    if isinstance(model, LimitChecker):
        kept = (change(X, y) >= model.at_least) == (said.prediction >= model.at_least)
    else:
        kept = abs(change(X, y) - said.prediction) <= model.promise_.tolerance
    return said.accepted.mean(), kept[said.accepted].mean()


@pytest.mark.parametrize("first_rows", [False, True])
@pytest.mark.parametrize(
    "change",
    [lambda X, y: y + 9, lambda X, y: y - 40, lambda X, y: 0.6 * y, lambda X, y: y - 20 * X["a"] + 25],
    ids=["up", "below 0", "factor", "slope"],
)
def test_it_brings_a_paused_model_back_under_the_same_request(change, first_rows, tmp_path):
    X, y = rows(600, 0)
    with served(
        SelectiveRegressor(LeastSquares(), tolerance=2.6).fit(X, y), tmp_path / "s.db", 9, change
    ) as old:
        assert old.status().paused
        new = old.refit(*[X, y] * first_rows)
    assert (new.promise_.tolerance, new.promise_.confidence, new.confidence) == (2.6, 0.95, 0.95)
    answered, share = right(new, change)
    assert answered > 0.7
    assert share >= 0.9
    demur.save(new, tmp_path / "new.demur")
    with Monitor(demur.load(tmp_path / "new.demur"), tmp_path / "s.db") as monitor:
        assert not monitor.status().paused
        assert len(monitor.labelled(since_change=True)) in (300, 350)


def test_the_choice_among_the_ways_keeps_the_confidence(tmp_path):
    X, y = rows(300, 0)
    model = SelectiveRegressor(LeastSquares(), coverage=1.0, confidence=0.7).fit(X, y)
    with served(model, tmp_path / "s.db", 8) as monitor:
        new = monitor.refit(X, y)
    assert 1 - new.state_.heads[0].certifier.confidence == pytest.approx(0.3 / 3)
    assert {offer.confidence for offer in [new.promise_, *new.offers_]} == {0.7}


def test_labels_that_were_picked_train_and_do_not_certify(tmp_path):
    X, y = rows(600, 0)
    model = SelectiveRegressor(LeastSquares(), coverage=1.0).fit(X, y)
    near = lambda X, y: y.where((y - model.predict(X)).abs() < 0.5)  # noqa: E731
    with served(model, tmp_path / "s.db", 6, lambda X, y: y, near) as monitor:
        with pytest.raises(ValueError, match=r"at least \d+ more are wanting"):
            monitor.refit()
        new = monitor.refit(X, y)
        assert new.state_.origin.rows == 600 + monitor.status().labelled
    assert 600 <= new.promise_.rows < 620


def test_a_period_is_whole_only_if_chance_would_not_make_it():
    ids = np.flatnonzero(np.random.default_rng(0).random(20_000) < 0.95)
    assert not _in_whole_periods(ids).any()
    ids = np.r_[0:2000:20, 2000:2100, 2120:4000:20]
    assert ids[_in_whole_periods(ids)].tolist() == list(range(2000, 2100))


def test_a_limit_a_wrapped_model_and_a_retargeted_one_keep_their_options(tmp_path):
    X, y = rows(600, 0)
    encoder = make_column_transformer((OneHotEncoder(), ["line"]), remainder="passthrough")
    models = {
        "limit": LimitChecker(LeastSquares(), at_least=29, reliability=0.8).fit(X, y),
        "wrapped": SelectiveRegressor(make_pipeline(encoder, Ridge(0.01))).fit(X, y).retarget(coverage=0.5),
    }
    for name, model in models.items():
        with served(model, tmp_path / f"{name}.db", 14, lambda X, y: y + 4) as monitor:
            renewal = monitor.renewal(X, y)
        assert all(said.startswith(("Answers", "Decides")) for said in renewal.tried.values()), renewal.tried
        answered, share = right(renewal.model, lambda X, y: y + 4)
        assert share >= 0.88
        assert answered == pytest.approx(0.5, abs=0.12) or name == "limit"


def test_the_command_writes_only_what_is_certified_and_keeps_a_private_table_private(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, (count, seed, shift) in {
        "train": (400, 0, 0),
        "few": (25, 1, 9),
        "recent": (250, 2, 9),
    }.items():
        X, y = rows(count, seed)
        X.assign(y=y + shift, note=np.arange(count) % 7).to_csv(f"{name}.csv", index=False)
    (tmp_path / "recent.csv").chmod(0o600)
    run("fit train.csv --target y --model linear --ignore note --tolerance 2.6 -o m.demur")
    before = (tmp_path / "m.demur").read_bytes()
    assert "more are wanting" in summary("refit m.demur --labelled few.csv -o new.demur", 1)["error"]
    assert not (tmp_path / "new.demur").exists()
    assert "--force" in summary("fit few.csv --target y --model linear --tolerance 2 -o m.demur", 1)["error"]
    assert (tmp_path / "m.demur").read_bytes() == before
    said = summary("refit m.demur --labelled recent.csv --train train.csv -o new.demur")
    assert len(said["tried"]) == 3
    assert right(demur.load("new.demur"), lambda X, y: y + 9) >= (0.7, 0.9)
    assert (tmp_path / "new.demur").stat().st_mode & 0o077 == 0
    demur.save(SelectiveRegressor(LeastSquares()).fit(demur.LabelledFile("recent.csv", "y")), "python.demur")
    assert (tmp_path / "python.demur").stat().st_mode & 0o077 == 0


def test_each_rows_probability_follows_a_new_calibration():
    model = SelectiveRegressor(LeastSquares(), tolerance=3.5).fit(*rows(600, 0))
    (X, y), noise = rows(4000, 1), np.random.default_rng(2).normal(0, 1.5, 4000)
    said = model.calibrate(X[:2000], (y + noise)[:2000]).decide(X[2000:])
    missed = ~model.promise_.kept((y + noise)[2000:], said.prediction)[said.accepted]
    assert 1 - said.probability[said.accepted].mean() == pytest.approx(missed.mean(), abs=0.02)
