"""Rows that are not what a promise assumes are noticed with no option given."""

import numpy as np
import pandas as pd
import pytest

import demur
from demur.promises.dependence import chance_if_shuffled


def plain(n, rng, noise=1.0):
    X = pd.DataFrame(rng.uniform(size=(n, 3)), columns=list("abc"))
    return X, (20 + 10 * X["a"] + rng.normal(0, noise, n)).to_numpy()


def linear(**options):
    return demur.SelectiveRegressor(demur.LeastSquares(1e-3), **options)


def share_right(model, X, y):
    said = model.decide(X)
    assert said.accepted.mean() > 0.3
    return (np.abs(said.prediction - y)[said.accepted] <= model.promise_.tolerance).mean()


COLUMNS = {
    "number": lambda rng, n: rng.normal(size=n),
    "gaps": lambda rng, n: np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
    "few levels": lambda rng, n: rng.choice(["red", "green", "blue"], n),
    "many levels": lambda rng, n: [f"desk {i}" for i in rng.integers(60, size=n)],
    "text": lambda rng, n: [" ".join(f"word{i}" for i in rng.integers(50, size=6)) for _ in range(n)],
    "date": lambda rng, n: np.datetime64("2024-01-01") + rng.integers(400, size=n),
    "molecule": lambda rng, n: ["C" * i + "c1ccccc1" + "N" * j for i, j in rng.integers(1, 5, (n, 2))],
    "entity": lambda rng, n: [f"P{i}" for i in rng.permutation(n) // 4],
}


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("target_scale", ["linear", "log"])
def test_a_rows_target_does_not_move_its_held_out_prediction(kind, target_scale):
    rng = np.random.default_rng(0)
    X, y = plain(240, rng)
    X["patient_id" if kind == "entity" else "more"] = COLUMNS[kind](rng, 240)

    def held_out(y):
        evidence = linear(target_scale=target_scale).fit(X, y, order=False).state_.heads[0].evidence
        return dict(zip(evidence.position, evidence.rows.prediction, strict=True))

    before = held_out(y)
    row = sorted(before)[7]
    moved = held_out(y + 6 * (np.arange(240) == row))
    # The way back from logs is learned from other rows' held-out errors, which have a faint trace of this
    # row.
    assert moved[row] == pytest.approx(before[row], abs=1e-8 if target_scale == "linear" else 0.15)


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


def test_known_entities_gain_and_new_ones_are_answered():
    rng, who = np.random.default_rng(0), np.arange(1000) % 200
    own = rng.normal(0, 2, 1200)

    def visits(who):
        X, y = plain(len(who), rng)
        return X.assign(patient_id=[f"P{i}" for i in who]), y + own[who]

    model = linear().fit(*visits(who))
    assert model.promise_.rows == 200
    assert share_right(model, *visits(np.arange(200, 1200))) > 0.88
    assert share_right(model, *visits(who)) > 0.98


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


def test_a_checker_says_how_many_bad_rows_it_catches():
    rng = np.random.default_rng(0)
    X, y = plain(1500, rng)
    promise = (
        demur.LimitChecker(demur.LeastSquares(), at_most=40)
        .fit(X, y + 30 * (rng.random(1500) < 0.02))
        .promise_
    )
    assert promise.bad_rows[2] > 0.9
    assert "It catches 0% of those" in str(promise)


def test_retarget_neither_reads_nor_changes_the_arguments():
    model = linear(coverage=0.7).fit(*plain(600, np.random.default_rng(0)))
    model.set_params(coverage=0.2, reliability=0.5)
    before = model.get_params()
    assert model.retarget(reliability=0.8).promise_.coverage >= 0.7
    assert model.retarget(coverage=0.5).promise_.reliability == 0.8
    assert model.get_params() == before
