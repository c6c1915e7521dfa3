"""Rows that are not what a promise assumes are noticed with no option given."""

import warnings

import numpy as np
import pandas as pd
import pytest

import demur
from demur.estimators.order import chance_if_shuffled


def plain(n, rng, noise=1.0):
    X = pd.DataFrame(rng.uniform(size=(n, 3)), columns=list("abc"))
    return X, (20 + 10 * X["a"] + rng.normal(0, noise, n)).to_numpy()


def linear(**options):
    return demur.SelectiveRegressor(demur.LeastSquares(1e-3), **options)


def test_a_window_does_not_find_a_rows_value_among_its_like():
    rng = np.random.default_rng(0)
    cell = rng.integers(4, size=(4600, 1)) * 1.0
    y = cell[:, 0] + rng.normal(size=4600)
    model = linear(tolerance=1.2).fit(cell[:600], y[:600])
    evidence = model.state_.heads[0].evidence
    held_out = (np.abs(evidence.rows.prediction - evidence.y) <= 1.2).mean()
    assert held_out < (np.abs(model.predict(cell[600:]) - y[600:]) <= 1.2).mean() + 0.04


def test_replicates_count_once_and_coarse_rows_each_count():
    rng = np.random.default_rng(0)
    X, y = plain(150, rng, 3.0)
    model = linear().fit(X.loc[X.index.repeat(3)].to_numpy(), y.repeat(3) + rng.normal(0, 0.3, 450))
    assert model.promise_.rows == 150
    coarse = rng.integers(3, size=(450, 2))
    assert linear().fit(coarse, coarse[:, 0] + rng.normal(size=450)).promise_.rows == 450


def test_a_censored_value_is_a_miss_unless_all_of_its_interval_is_right():
    rng = np.random.default_rng(0)
    X, y = plain(800, rng)
    text = np.where(y > 28, ">28", y.astype(str))
    assert linear(coverage=0.5).fit(X, text).promise_.rows == 800
    with pytest.warns(demur.DemurWarning, match="only limits"):
        assert not linear(coverage=1.0).fit(X, text).promise_.certified
    checker = demur.LimitChecker(demur.LeastSquares(), at_least=26).fit(X, text)
    assert checker.decide({"a": 0.95, "b": 0.5, "c": 0.5}).verdict[0] == "pass"


def test_shuffled_rows_are_seldom_taken_for_time_order():
    rng = np.random.default_rng(0)
    chances = np.array([chance_if_shuffled(rng.standard_t(3, rng.integers(30, 300))) for _ in range(3000)])
    assert (chances < 1e-3).mean() < 0.01 / 3
    assert not any(linear().fit(*plain(60, rng)).promise_.stretches for _ in range(15))


def test_a_table_sorted_by_its_target_or_a_column_is_not_in_time_order():
    X, y = plain(400, np.random.default_rng(0))
    for order in (np.argsort(y), np.argsort(X["a"].to_numpy())):
        assert linear(calibration="holdout").fit(X.to_numpy()[order], y[order]).promise_.exact


def test_drift_is_found_by_row_order_or_by_a_shuffled_date_unless_denied():
    rng = np.random.default_rng(0)
    (X, y), drift, mixed = plain(900, rng), 3 * np.sin(np.arange(900) / 60), rng.permutation(900)
    dated = X.assign(day=np.datetime64("2022-01-01") + np.arange(900)).iloc[mixed].reset_index(drop=True)
    for table, values in ((X, y + drift), (dated, (y + drift)[mixed])):
        promise = linear().fit(table, values).promise_
        assert promise.stretches == 3
        assert "AdaptiveRegressor" in str(promise)
        assert "confidence" not in str(promise)
        assert not linear().fit(table, values, order=False).promise_.stretches


def test_intervals_hold_on_few_rows_of_many_columns():
    shares = []
    for rng in map(np.random.default_rng, range(40)):
        X = rng.normal(size=(580, 40))
        y = X[:, :5].sum(axis=1) + rng.normal(size=580)
        said = demur.SelectiveRegressor(demur.LeastSquares()).fit(X[:80], y[:80]).decide(X[80:])
        shares.append(((said.lower <= y[80:]) & (y[80:] <= said.upper))[said.accepted].mean())
    assert np.mean(shares) > 0.89


def test_a_checker_that_cannot_tell_bad_rows_apart_passes_few():
    rng = np.random.default_rng(0)
    X, y = plain(1500, rng)
    checker = demur.LimitChecker(demur.LeastSquares(), at_most=40)
    with warnings.catch_warnings(action="ignore"):
        checker.fit(X, y + 30 * (rng.random(1500) < 0.02))
    assert checker.accept(plain(1500, rng)[0]).mean() < 0.15


def test_retarget_neither_reads_nor_changes_the_arguments():
    model = linear(coverage=0.7).fit(*plain(600, np.random.default_rng(0)))
    model.set_params(coverage=0.2, reliability=0.5)
    before = model.get_params()
    assert model.retarget(reliability=0.8).promise_.coverage >= 0.7
    assert model.retarget(coverage=0.5).promise_.reliability == 0.8
    assert model.get_params() == before
