"""Rows that are equal by chance each count, copies count once, and the promise is true either way."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.frozen import FrozenEstimator

import demur
from demur import DemurWarning, LeastSquares, SelectiveRegressor
from demur.tables import units
from demur.tables.relations import Bloom, hashes_of
from demur.tables.units import find_units

KINDS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "kinds.py"))
labelled, judges = KINDS["labelled"], KINDS["judges"]


def linear(**options):
    return SelectiveRegressor(LeastSquares(), **options)


def share_within(model, name):
    X, Y = judges(name, np.random.default_rng(10**6), 1000, 20)
    said = model.decide(X)
    return np.mean(np.abs(said.prediction - Y)[:, said.accepted] <= model.promise_.tolerance)


def broken(name, calibration, trials):
    fits = (
        linear(calibration=calibration).fit(*labelled(name, np.random.default_rng(s), 900))
        for s in range(trials)
    )
    return sum(share_within(model, name) < 0.9 for model in fits)


@pytest.mark.filterwarnings("ignore::demur.DemurWarning")
@pytest.mark.parametrize(
    ("name", "calibration"),
    [
        *((name, "loo") for name in ("zero inflated", "few distinct", "capped", "copied integer")),
        *((name, "holdout") for name in ("few distinct", "unequal groups")),
    ],
)
def test_a_quick_cut_of_the_audit(name, calibration):
    assert broken(name, calibration, 6) <= stats.binom.ppf(0.995, 6, 0.05)


@pytest.mark.filterwarnings("ignore::demur.DemurWarning")
def test_the_audit_fails_if_equal_rows_are_merged(monkeypatch):
    monkeypatch.setattr(units, "_read_equal_rows", lambda cell, y, counts: (np.zeros(len(y), bool), 1, ""))
    monkeypatch.setattr(units.Units, "counting", lambda self, marked: np.ones(len(marked), int))
    assert broken("zero inflated", "loo", 12) > stats.binom.ppf(0.995, 12, 0.05)


@pytest.mark.parametrize("name", ["zero inflated", "capped", "integer", "continuous"])
@pytest.mark.parametrize("entered", [1, 3])
def test_each_draw_counts_once_however_often_it_is_entered(name, entered):
    for seed in range(5):
        X, y, _ = labelled(name, np.random.default_rng(seed), 400)
        assert find_units(np.repeat(X, entered, axis=0), np.repeat(y, entered)).count == 400


def test_doubt_is_voiced_and_an_option_settles_it():
    rng = np.random.default_rng(0)
    rows = np.r_[:200, :50]
    X, y = rng.integers(0, 20, (200, 2))[rows] * 1.0, rng.normal(size=200)[rows]
    with pytest.warns(DemurWarning, match="copies=True.*copies=False"):
        cautious = linear().fit(X, y).promise_
    assert "may be copies" in str(cautious)
    assert cautious.rows == linear(copies=True).fit(X, y).promise_.rows == 200
    assert linear(copies=False).fit(X, y).promise_.rows == 250


def test_calibrate_and_evaluate_count_chance_rows_too():
    rng = np.random.default_rng(0)
    model = linear().fit(*labelled("zero inflated", rng, 600))
    assert model.calibrate(*labelled("zero inflated", rng, 500)).promise_.rows == 500
    X, y, _ = labelled("zero inflated", rng, 800)
    result = demur.evaluate(model, X, np.where(y > 0, y, -1.0))
    assert result.verdict == "broken"
    assert result.overall.tested == result.overall.answered


def test_unequal_groups_are_promised_by_group():
    promise = linear().fit(*labelled("unequal groups", np.random.default_rng(0), 200)).promise_
    assert promise.per == "group"
    assert "Counting each group once" in str(promise)
    assert "share of all answered rows can be lower" in str(promise)


def test_rows_in_time_order_stay_approximate_when_calibrated_anew():
    rng = np.random.default_rng(0)
    model = linear().fit(*labelled("continuous", rng, 300)[:2], order=np.arange(300))
    assert not model.calibrate(*labelled("continuous", rng, 200)).promise_.exact


def test_dates_that_run_with_the_rows_rule_out_a_guarantee():
    X, y, _ = labelled("continuous", np.random.default_rng(0), 200)
    frame = pd.DataFrame(X).rename(columns=str).assign(day=pd.date_range("2024-01-01", periods=200))
    assert "no guarantee" in str(linear(calibration="holdout").fit(frame, y).promise_)
    assert (
        linear(calibration="holdout")
        .fit(frame.assign(day=frame.day.to_numpy()[np.argsort(y)]), y)
        .promise_.exact
    )


@pytest.mark.parametrize("kind", [ExtraTreesRegressor, RandomForestRegressor])
def test_a_frozen_model_on_its_own_rows_is_caught(kind):
    rng = np.random.default_rng(0)
    X, y, _ = labelled("continuous", rng, 400)
    model = SelectiveRegressor(FrozenEstimator(kind(30, random_state=0).fit(X, y)), calibration="holdout")
    with pytest.raises(ValueError, match="trained on these rows"):
        model.fit(X, y)
    assert model.fit(*labelled("continuous", rng, 400)).promise_.exact


def test_set_params_changes_neither_the_decisions_nor_the_promise():
    X, y, _ = labelled("continuous", np.random.default_rng(0), 200)
    model = linear().fit(X, y)
    before = model.promise_, model.uncertainty(X).tolist(), model.accept(X).tolist()
    model.set_params(relative=True, rank_by="neighbor", coverage=0.3, gate=5, each=0)
    assert (model.promise_, model.uncertainty(X).tolist(), model.accept(X).tolist()) == before


def test_zeros_are_named_under_a_relative_tolerance():
    with pytest.warns(DemurWarning, match=r"\d+ of the 400 true values are 0") as caught:
        linear(relative=True).fit(*labelled("zero inflated", np.random.default_rng(0), 400))
    assert "at most" not in str(caught[-1].message)


@pytest.mark.parametrize("width", [1, 3])
def test_fresh_rows_of_small_whole_numbers_are_not_taken_for_training_rows(width):
    rng = np.random.default_rng(0)
    old, new = (
        hashes_of(rng.integers(0, 3, (rows, width)) * 1.0, rng.integers(300, 19_000, rows) * 1.0)[1]
        for rows in (560, 50_000)
    )
    assert np.mean(Bloom.of(old, 560).holds(new) != np.isin(new, old)) < 1e-4
