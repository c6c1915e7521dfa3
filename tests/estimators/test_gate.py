"""The gate declines strange rows, and about as few ordinary ones in many columns as in few."""

import numpy as np
import pandas as pd
import pytest

from demur import DemurWarning, LeastSquares, SelectiveRegressor


def ridge(**options):
    return SelectiveRegressor(LeastSquares(10.0), **options)


def unfamiliar(model, X):
    return np.isinf(model.uncertainty(X)).mean()


@pytest.mark.parametrize("width", [5, 700])
@pytest.mark.parametrize("kind", ["bits", "skewed", "gaps"])
def test_ordinary_rows_pass_however_many_columns_there_are(kind, width):
    rng = np.random.default_rng(0)
    X = {
        "bits": lambda: (rng.random((700, width)) < np.geomspace(0.3, 0.3 / width, width)) * 1.0,
        "skewed": lambda: rng.lognormal(size=(700, width)),
        "gaps": lambda: np.where(rng.random((700, width)) < 0.0005, np.nan, rng.normal(size=(700, width))),
    }[kind]()
    model = ridge().fit(X[:300], np.nan_to_num(X[:300, 0]) + rng.normal(size=300))
    assert unfamiliar(model, X[300:]) < 0.05
    assert model.accept(X[300:]).mean() > 0.7
    assert unfamiliar(model, np.full((1, width), 1e4)) == 1


def sales(rows, **columns):
    rng = np.random.default_rng(rows)
    days = np.datetime64("2023-01-01") + rng.integers(0, 240, rows)
    table = pd.DataFrame(
        {"area": rng.uniform(50, 150, rows), "year": rng.integers(2008, 2010, rows), "day": days}
    )
    return table.assign(**columns), table.area + rng.normal(size=rows)


def test_time_moves_on_without_expiring_the_model():
    model = ridge().fit(*sales(300))
    assert unfamiliar(model, sales(100, year=2010, day=np.datetime64("2024-06-01"))[0]) == 0
    assert unfamiliar(model, sales(100, year=2050)[0]) == unfamiliar(model, sales(9, year=1990)[0]) == 1


@pytest.mark.parametrize("options", [{"gate": 4}, {"gate": np.inf}, {"exempt": "AREA"}, {"exempt": [0]}])
def test_the_user_can_loosen_it(options):
    large = sales(50, area=280.0)[0]
    assert unfamiliar(ridge().fit(*sales(300)), large) == 1
    assert unfamiliar(ridge(**options).fit(*sales(300)), large) == 0


def test_a_coverage_that_cannot_be_had_is_a_warning():
    X, y = sales(600)
    X.loc[500:, "area"] += 1000
    with pytest.warns(DemurWarning, match=r"not the 80% asked for.*gate=2"):
        assert ridge().fit(X, y, order=np.arange(600)).promise_.coverage < 0.7
