import numpy as np
import pytest
from scipy import stats

from demur import LeastSquares, SelectiveRegressor
from demur.evaluation.drift import moved_columns


@pytest.mark.parametrize("seed", range(3))
def test_only_the_columns_that_moved_are_named_with_their_ks_distance(seed):
    rng = np.random.default_rng(seed)
    old, new = (np.c_[rng.normal(size=(800, 3)), rng.integers(0, 5, 800)] for _ in range(2))
    model = SelectiveRegressor(LeastSquares(), calibration="loo").fit(
        old, old.sum(axis=1) + rng.normal(size=800)
    )
    assert moved_columns(model.state_.models[0], new) == []
    new += [0, -0.8, 0, 3]
    found = {moved.name: moved.distance for moved in moved_columns(model.state_.models[0], new)}
    expected = {f"x{j}": stats.ks_2samp(old[:, j], new[:, j]).statistic for j in (3, 1)}
    assert found == pytest.approx(expected, abs=0.01)
