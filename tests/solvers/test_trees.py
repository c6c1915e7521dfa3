from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from demur.solvers.rows import Rows
from demur.solvers.trees import forest as trees
from demur.solvers.trees.boosting import boost
from demur.solvers.trees.forest import grow_forest
from demur.solvers.trees.growth import LEAF


def friedman(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n, 6))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]
    return Rows(X, y + rng.normal(size=n), np.ones(n))


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def forest_and_held_out(rows, groups):
    return grow_forest(rows, groups, trees=40)[:2]


both = pytest.mark.parametrize("fit", [forest_and_held_out, boost])


def leaf_of(forest, node, x):
    while forest.cut[node] != LEAF:
        j = forest.feature[node]
        node = forest.left[node] + (x[j] > forest.grid.edges[forest.grid.ends[j] + forest.cut[node]])
    return forest.center + forest.unit * float(forest.value[node])


def test_prediction_matches_walking_each_tree():
    forest = grow_forest(friedman(200), np.arange(200), trees=10)[0]
    X = 3 * friedman(37, 1).X - 1
    each = np.array([[leaf_of(forest, root, x) for x in X] for root in forest.roots])
    np.testing.assert_allclose(forest.predict(X), [each.mean(axis=0), each.std(axis=0, ddof=1)])
    assert forest.predict(X[20:21])[0] == forest.predict(X)[0][20]
    assert forest.predict(X[:0])[0].shape == (0,)


@pytest.mark.parametrize(
    ("fit", "peer"),
    [(forest_and_held_out, ExtraTreesRegressor(40)), (boost, HistGradientBoostingRegressor())],
)
def test_as_accurate_as_scikit_learn_and_held_out_error_is_honest(fit, peer):
    rows, new = friedman(800), friedman(2000, 1)
    model, held_out = fit(rows, np.arange(800))
    error = rmse(model.predict(new.X)[0], new.y)
    assert error < 1.1 * rmse(peer.set_params(random_state=0).fit(rows.X, rows.y).predict(new.X), new.y)
    assert 0.95 * error < rmse(held_out, rows.y) < 1.2 * error


@both
def test_copies_in_a_group_do_not_vouch_for_each_other(fit):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(150), 3)
    rows = Rows(rng.random((150, 3)), rng.normal(size=150), np.ones(150))[groups]
    assert rmse(fit(rows, groups)[1], rows.y) > 0.98 * rows.y.std()
    assert rmse(fit(rows, np.arange(450))[1], rows.y) < 0.6 * rows.y.std()


def test_each_group_is_missing_from_the_same_number_of_trees():
    rows = Rows(np.arange(30.0)[:, None], np.arange(30.0) ** 2, np.ones(30))
    forest = grow_forest(rows, np.arange(30), trees=20, bag=0.75)[0]
    each = np.array([[leaf_of(forest, root, x) for x in rows.X] for root in forest.roots])
    assert ((np.abs(each - rows.y) > 0.5).sum(axis=0) == 5).all()


@both
def test_units_and_threads_change_nothing(fit):
    rows, new = friedman(300), np.round(friedman(300, 1).X * 20) / 20
    rows = Rows(np.round(rows.X, 1), np.round(rows.y), rows.w)
    rows.X[::2] = rows.X[::2] * 3 / 3
    scale, shift = np.array([1e-9, 0.3, 7, 1e9, 1, 2.54]), np.array([0, -0.09, 1e4, 0, 273.15, 0])
    with threadpool_limits(1):
        model, held_out = fit(rows, np.arange(300))
    with threadpool_limits(2):
        other, other_held_out = fit(
            Rows(rows.X * scale + shift, rows.y * 1.8 + 32, rows.w * 0.1), np.arange(300)
        )
    np.testing.assert_allclose(other_held_out, held_out * 1.8 + 32, rtol=1e-11)
    np.testing.assert_allclose(
        other.predict(new * scale + shift)[0], model.predict(new)[0] * 1.8 + 32, rtol=1e-11
    )


@both
def test_weights_decide_between_rows_that_conflict(fit):
    x = np.repeat(np.arange(2.0), 200)
    rows = Rows(x[:, None], 5 * x + np.tile([0.0, 1.0], 200), np.tile([1.0, 9.0], 200))
    np.testing.assert_allclose(
        fit(rows, np.arange(400))[0].predict(rows.X[[0, -1]])[0], [0.9, 5.9], atol=0.03
    )


@both
@pytest.mark.parametrize("n", [2, 20])
def test_constant_data(fit, n):
    model, held_out = fit(Rows(np.ones((n, 2)), np.full(n, 0.1), np.ones(n)), np.arange(n))
    assert (held_out == 0.1).all()
    assert model.predict(np.zeros((1, 2)))[0] == 0.1


def test_size_is_bounded(monkeypatch):
    monkeypatch.setattr(trees, "MAX_NODES", 3000)
    assert 1000 < len(grow_forest(friedman(2000), np.arange(2000), trees=10)[0].left) <= 3000


def test_damaged_trees_are_refused():
    forest = grow_forest(friedman(50), np.arange(50), trees=3)[0]
    size = len(forest.left)
    for name, place, value in [
        ("left", 0, 0),
        ("left", 0, size - 1),
        ("left", -1, size),
        ("cut", -1, 0),
        ("feature", 0, 6),
        ("feature", 0, -1),
        ("roots", 1, size),
        ("value", -1, np.nan),
    ]:
        array = getattr(forest, name).copy()
        array[place] = value
        with pytest.raises(ValueError, match="damaged"):
            replace(forest, **{name: array})
    for change in [{"value": forest.value[:-1]}, {"left": forest.left.astype(float)}, {"grid": None}]:
        with pytest.raises(ValueError, match="damaged"):
            replace(forest, **change)
    with pytest.raises(ValueError, match="damaged"):
        replace(forest.grid, edges=forest.grid.edges[:-1])
    with pytest.raises(ValueError, match="6 features"):
        forest.predict(np.zeros((2, 5)))
