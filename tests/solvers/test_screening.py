import numpy as np
import pytest

import demur
from demur.solvers.screening import telling


def test_columns_of_noise_seldom_pass():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(300, 200)), rng.random((300, 200)) < 0.1, np.ones((300, 5))]
    assert np.mean([telling(X, rng.standard_t(2, 300)).any() for _ in range(60)]) < 0.25


def test_a_bend_and_a_flag_that_is_mostly_set_both_pass():
    rng = np.random.default_rng(0)
    X = np.c_[rng.random(800) < 0.93, rng.normal(size=(800, 100))]
    assert telling(X, 2 * X[:, 0] + np.abs(X[:, 1]) + rng.normal(0, 0.5, 800))[:2].all()


@pytest.mark.parametrize("spread", [0, 0.15])
def test_a_wide_table_is_screened_only_where_a_few_columns_hold_the_signal(spread, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 520))
    y = 2 * np.sin(2 * X[:, 7]) + np.abs(X[:, 300]) + spread * X.sum(axis=1) + rng.normal(0, 0.2, 900)
    demur.save(demur.BlendedRegressor().fit(X[:500], y[:500]), tmp_path / "m.demur")
    model, others = demur.load(tmp_path / "m.demur"), X[500:].copy()
    others[:, 100] += 1
    moved = np.abs(model.predict(others) - model.predict(X[500:])).mean()
    assert moved > 0.02 if spread else moved < 0.01
    assert spread or np.std(model.predict(X[500:]) - y[500:]) < 0.35
