"""Related rows are found from their values, and known and new clusters each get a true promise."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import demur
from demur.estimators import flow
from demur.tables.source import InMemory

OWN = np.random.default_rng(1).normal(0, 3, 3000)
POSTCODES = 10_000 + np.random.default_rng(2).choice(90_000, 3000, replace=False)


def linear(**options):
    return demur.SelectiveRegressor(demur.LeastSquares(1e-3), **options)


def plain(n, rng, noise=0.5):
    X = pd.DataFrame(rng.uniform(size=(n, 3)), columns=list("abc"))
    return X, (20 + 10 * X["a"] + rng.normal(0, noise, n)).to_numpy()


def visits(who, seed=0, name="who"):
    X, y = plain(len(who), np.random.default_rng([seed, who[0]]))
    return X.assign(**{name: POSTCODES[who] if name == "area" else [f"P{i}" for i in who]}), y + OWN[who]


def of(count, each=6):
    return np.tile(np.arange(count), each)


NEW = np.arange(1000, 3000)


def outcome(model, X, y, part=None):
    said, promise = model.decide(X), model.promise_ if part is None else model.promises_[part]
    return said.accepted.mean(), (np.abs(said.prediction - y)[said.accepted] <= promise.tolerance).mean()


def links(X, y):
    return flow.links_in(InMemory(X, {"y": y}).draw(0), linear()._plan())


@pytest.fixture(scope="module")
def patients():
    return linear().fit(*visits(of(120)))


def test_each_kind_of_link_is_found_in_a_bare_array():
    rng, at = np.random.default_rng(0), of(150, 3)
    X, y = plain(150, rng, 2.0)
    X, y, jitter = X.to_numpy()[at], y[at], rng.normal(size=(450, 3))
    measured = y + rng.normal(0, 0.2, 450)
    assert links(X + 0.002 * jitter, measured).names == ["set of near copies"]
    assert links(X + 0.1 * jitter, y).names == ["set of rows with one true value"]
    assert links(np.c_[X[:, 0], jitter], measured).names == ["'x0'"]
    assert links(np.c_[X[:, :2], jitter], measured).names == ["combination of 'x0', 'x1'"]
    grid = np.c_[np.unravel_index(rng.choice(6**4, 150, replace=False), (6,) * 4)][at]
    assert links(np.c_[grid, jitter[:, 0]], measured).names == ["combination of all columns but 'x4'"]


def test_independent_rows_are_seldom_linked_however_coarse():
    found = 0
    for rng in map(np.random.default_rng, range(24)):
        X = rng.uniform(size=(rng.choice([150, 600]), rng.choice([2, 5]))).round(rng.choice([1, 2, 6]))
        y = (10 * X[:, 0] + 3 * np.sin(6 * X[:, 1]) + rng.normal(size=len(X))).round(rng.choice([0, 1, 6]))
        found += bool(links(X, y).names)
    assert found <= 1


def test_a_known_cluster_keeps_its_narrow_answer_and_a_new_one_gets_a_true_one(patients):
    known, new = patients.promises_.values()
    assert list(patients.promises_) == list(patients.threshold_) == ["known 'who'", "new 'who'"]
    assert 2 * known.tolerance < new.tolerance == patients.promise_.tolerance
    for part, who in (("known 'who'", of(120, 15)), ("new 'who'", NEW)):
        answered, right = outcome(patients, *visits(who, 1), part)
        assert answered > 0.5
        assert right > 0.89


def test_the_promise_for_new_clusters_is_seldom_broken():
    broken = 0
    for seed in range(12):
        who = np.random.default_rng(seed).choice(1000, 70, replace=False)[of(70, 4)]
        answered, right = outcome(linear().fit(*visits(who, seed, "area")), *visits(NEW, seed, "area"))
        assert answered > 0.2
        broken += right < 0.89
    assert broken <= 2


def test_too_few_clusters_decline_new_ones_and_name_the_column():
    model = linear().fit(*visits(of(12, 30), name="area"))
    assert "declines rows from a new 'area': there are 12" in str(model.promise_)
    assert model.accept(visits(of(12), 1, "area")[0]).mean() > 0.5
    said = model.decide(visits(NEW[:50], name="area")[0])
    assert not said.accepted.any()
    assert "new 'area'" in " ".join(said.reason)


def test_scans_within_sites_count_once_and_the_sites_are_certified_apart():
    rng, at = np.random.default_rng(0), of(300, 3)
    X, y = visits(of(60, 5))
    X, y = X.iloc[at].reset_index(drop=True), (y + rng.normal(0, 2, 300))[at] + rng.normal(0, 0.1, 900)
    X[list("abc")] += rng.normal(0, 0.001, (900, 3))
    assert links(X, y).names == ["set of near copies", "'who'"]


def test_a_table_without_the_column_is_of_new_clusters(patients):
    X = visits(of(120, 1), 1)[0]
    with pytest.warns(demur.DemurWarning, match="from a new one"):
        lacking = patients.decide(X.drop(columns="who"))
    np.testing.assert_allclose(lacking.upper, patients.decide(X.assign(who="other")).upper)


def test_names_with_no_effect_are_answered_when_new():
    X, y = visits(of(100))
    model = linear().fit(X, y - OWN[of(100)])
    assert not model.promises_
    assert model.accept(visits(NEW)[0]).mean() > 0.5


def test_an_encoder_that_refuses_new_levels_is_not_given_any():
    encode = make_column_transformer((OneHotEncoder(), ["who"]), remainder="passthrough")
    model = demur.SelectiveRegressor(make_pipeline(encode, Ridge(0.1))).fit(*visits(of(32, 12)))
    assert model.accept(visits(of(32), 1)[0]).mean() > 0.5
    assert not model.accept(visits(NEW[:20])[0]).any()


def test_evaluate_and_the_monitor_judge_each_kind_apart(patients, tmp_path):
    X, y = visits(of(120, 5), 1)
    result = demur.evaluate(patients, X, y)
    assert {claim.label: claim.verdict for claim in result.claims} == {
        "known 'who'": "kept",
        "new 'who'": "untested",
    }
    assert demur.evaluate(patients, *visits(NEW[of(50)])).overall.tested <= 50
    assert demur.evaluate(patients, X, y + 2).verdict == "broken"  # though within the tolerance for new ones
    with demur.Monitor(patients, tmp_path / "record.db", pause=False) as monitor:
        monitor.decide(X, keys=range(600))
        monitor.label(range(600), y + 2)
        assert monitor.status().misses > 300


def test_calibrating_on_known_clusters_promises_nothing_of_new_ones():
    wrapped = make_pipeline(make_column_transformer(("passthrough", ["a"])), Ridge())
    model = demur.SelectiveRegressor(wrapped).fit(*visits(of(80))).calibrate(*visits(of(80), 1))
    assert model.promise_.exact
    assert not model.accept(visits(NEW[:50])[0]).any()


def test_calibrate_and_evaluate_both_know_the_groups():
    rng = np.random.default_rng(0)
    model = linear().fit(*plain(300, rng), groups=[f"g{i}" for i in of(100, 3)])
    X, y = plain(300, rng)
    for test in (model.calibrate, lambda *rows, **groups: demur.evaluate(model, *rows, **groups)):
        with pytest.raises(ValueError, match="earlier rows had groups"):
            test(X, y)
        with pytest.raises(ValueError, match="groups that trained the model"):
            test(X, y, groups=[f"G{i}" for i in of(100, 3)])
    assert demur.evaluate(model, X, y, groups=[f"h{i}" for i in of(100, 3)]).overall.tested <= 100


def test_offers_are_found_again_by_their_coverage(patients):
    model = demur.SelectiveRegressor.__copy__(patients)
    for offer in patients.offers_[::3]:
        assert model.retarget(coverage=offer.coverage).promise_ == offer


@pytest.mark.parametrize(
    "model",
    [
        linear(each="prediction", reliability=0.7),
        linear(tolerance=2, costs=(5, 1)),
        linear(calibration="holdout"),
        demur.LimitChecker(demur.LeastSquares(1e-3), at_least=25, reliability=0.8),
    ],
)
def test_every_kind_of_promise_goes_through_the_file_and_onnx(model, tmp_path):
    X, y = visits(of(100), name="area")
    demur.save(model.fit(X.to_numpy(), y), tmp_path / "m.demur")
    new = visits(np.arange(200), 1, "area")[0].to_numpy()
    assert demur.load(tmp_path / "m.demur").decide(new).to_records() == model.decide(new).to_records()
    assert model.accept(new[:100]).mean() > 0.4
    assert demur.export(model, tmp_path / "m.onnx") >= 0.999


def test_coordinates_and_near_copies_go_through_onnx(tmp_path):
    rng, at = np.random.default_rng(0), of(60, 10)
    (X, y), place = plain(600, rng), rng.uniform(40, 50, (60, 3))[at]
    for table in (np.c_[X, place], place + rng.normal(0, 0.01, (600, 3))):
        model = linear().fit(table, y + 2 * OWN[at])
        assert len(model.promises_) == 2
        assert demur.export(model, tmp_path / "m.onnx") >= 0.999


def test_targets_that_go_together_share_their_clusters():
    X, y = visits(of(100))
    model = linear(together=True).fit(X, np.c_[X["b"] + np.sin(np.arange(600) ** 2) / 10, y])
    accepted = model.accept(visits(np.arange(200), 1)[0])
    assert (accepted[:, 0] == accepted[:, 1]).all()
    assert min(accepted[:100].mean(), accepted[100:].mean()) > 0.4


def test_a_shortlist_of_new_clusters_rests_on_new_ones(patients):
    X, y = visits(NEW)
    picks = demur.shortlist(patients, X, at_least=24, precision=0.8).rows
    assert len(picks) > 100
    assert (y[picks] >= 24).mean() > 0.74


def test_a_sorted_duration_is_no_clock_and_a_date_is():
    X, y = plain(300, np.random.default_rng(0))
    assert not linear().fit(X.assign(cure_time=np.linspace(1, 90, 300)), y).promise_.stretches
    assert linear().fit(X.assign(cast=pd.date_range("2024-01-01", periods=300)), y).promise_.stretches
