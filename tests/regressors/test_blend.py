from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.utils.estimator_checks import check_estimator

from demur import BlendedRegressor, KernelRidge
from demur.regressors.directional import Directions, gradient_metric
from demur.solvers.blend import best_weights as _weights
from demur.solvers.kernels.expansion import fit_expansion
from demur.solvers.kernels.kernel import Basis, Kernel
from demur.solvers.kernels.kriging import Local, sharpened
from demur.solvers.rows import Rows
from demur.solvers.trees.contrasts import contrasts
from demur.solvers.warp import Warp


def mixed(n, seed=0):
    """A smooth part in a skewed feature, a step, and noise that grows with the third feature."""
    rng = np.random.default_rng(seed)
    X = np.c_[np.exp(1.5 * rng.normal(size=n)), rng.random((n, 3)), rng.random(n) < 0.1]
    y = np.sin(np.log(X[:, 0])) + 2 * (X[:, 1] > 0.5) * (X[:, 3] > 0.3) + X[:, 4]
    return X, y + 0.3 * X[:, 2] * rng.normal(size=n)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@pytest.fixture(scope="module")
def model():
    return BlendedRegressor().fit(*mixed(250))


def test_beats_kernel_ridge_on_mixed_data(model):
    X, y = mixed(2000, 1)
    assert rmse(model.predict(X), y) < 0.85 * rmse(KernelRidge().fit(*mixed(250)).predict(X), y)


def test_held_out_signals_look_like_those_of_new_rows():
    (X, y), (new, truth) = mixed(400), mixed(3000, 1)
    model = BlendedRegressor()
    signals = model.fit_held_out(Rows(X, y, np.ones(400)), np.arange(400)), model.signals(new)
    assert list(signals[0]) == list(signals[1])
    held_out, fresh = (np.column_stack([*named.values()]) for named in signals)
    np.testing.assert_array_equal(fresh[:, 0], model.predict(new))
    np.testing.assert_allclose(
        np.median(np.abs(held_out), axis=0), np.median(np.abs(fresh), axis=0), rtol=0.3
    )
    assert 0.9 < np.abs(held_out[:, 0] - y).mean() / np.abs(fresh[:, 0] - truth).mean() < 1.3


def test_units_change_nothing(model):
    (X, y), new = mixed(250), mixed(200, 1)[0]
    scale, shift = np.array([1e-6, 3, 1e6, 0.1, 2]), np.array([0, 273.15, 0, -5, 1])
    other = BlendedRegressor().fit(X * scale + shift, 1e3 * y + 32)
    np.testing.assert_allclose((other.predict(new * scale + shift) - 32) / 1e3, model.predict(new), atol=1e-6)


def test_a_weight_is_a_repeat_and_order_does_not_matter():
    X, y = mixed(50)
    w = np.random.default_rng(0).integers(0, 4, 50)
    repeated = BlendedRegressor().fit(X.repeat(w, axis=0)[::-1], y.repeat(w)[::-1])
    np.testing.assert_allclose(BlendedRegressor().fit(X, y, w).predict(X), repeated.predict(X))


def test_a_row_is_predicted_alike_in_any_batch(model):
    X = mixed(40, 1)[0]
    np.testing.assert_array_equal(model.predict(X), [model.predict(x[None])[0] for x in X])


def test_bound_covers_the_kernel_parts_and_constrained_passes_through(model):
    X = mixed(20, 1)[0]
    kernel, Z = model._kernel_part, model._warp(X)
    np.testing.assert_allclose(model.bound(X), kernel.bound(Z) + np.abs(model.predict(X) - kernel.predict(Z)))
    forced = model.constrained(X[0], 7.0)
    assert forced.predict(X[:1])[0] == pytest.approx(7.0)
    assert forced.objective_ > model.objective_


@pytest.mark.parametrize("n", [1, 2, 9, 10, 21])
def test_tiny_and_constant_data(n):
    X, y = mixed(n)
    assert np.isfinite(BlendedRegressor().fit(X, np.exp(3 * y)).predict(X * 1e12)).all()
    np.testing.assert_allclose(BlendedRegressor().fit(X, np.full(n, 0.3)).predict(X + 1), 0.3)
    np.testing.assert_allclose(BlendedRegressor().fit(np.ones((n, 2)), y).predict([[1, 1]]), y.mean())


def test_bad_sizes_are_named():
    with pytest.raises(ValueError, match="n_trees"):
        BlendedRegressor(n_trees=0.5).fit(*mixed(20))


def test_weights_match_a_general_solver():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(500, 1)) * [1, 1, 3] + rng.normal(size=(500, 3)) * [1, 2, 1]
    best = optimize.minimize(
        lambda w: np.mean((errors @ w) ** 2),
        np.ones(3) / 3,
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
    )
    np.testing.assert_allclose(_weights(errors, 0 * errors), best.x, atol=0.005)
    scatter = np.tile([1.5, 0, 0], (500, 1))
    noisier = errors + scatter * rng.normal(size=(500, 1))
    assert _weights(noisier, 0 * errors)[0] < best.x[0] - 0.15
    np.testing.assert_allclose(_weights(noisier, scatter), best.x, atol=0.08)


def test_only_long_tails_are_warped():
    rng = np.random.default_rng(0)
    z = rng.normal(size=1000)
    X = np.c_[z, rng.random(1000), z > 2, np.ones(1000), np.exp(z), -np.exp(z), rng.standard_t(2, 1000)]
    warp = Warp.over(X)
    assert warp.bent.tolist() == [False] * 4 + [True] * 3
    assert np.abs(stats.skew(warp(X)[:, 4:])).max() < 0.7
    np.testing.assert_allclose(warp.inverse(warp(X)), X, atol=1e-10)
    assert (np.diff(warp(np.array([[-1e9], [-1e3], [0], [1e3], [1e9]])), axis=0) > 0).all()


def test_an_oblique_direction_is_found_and_helps():
    rng = np.random.default_rng(0)
    X, direction = rng.normal(size=(1300, 6)), np.array([1, -1, 1, 1, -1, 1]) / np.sqrt(6)
    y = np.sin(1.5 * X @ direction) + 0.05 * rng.normal(size=1300)
    rows = Rows(X, y, np.ones(1300))[:300]
    assert direction @ gradient_metric(rows) @ direction > 0.95
    error = rmse(Directions.learn(rows, np.arange(300), 0).exactly(300)[0].predict(X[300:]), y[300:])
    assert error < 0.5 * rmse(KernelRidge().fit(rows.X, rows.y).predict(X[300:]), y[300:])


def test_contrasts_isolate_what_lies_between_correlated_columns():
    size, ratio, other = np.random.default_rng(0).normal(size=(3, 500))
    X = np.c_[size, -5 * (size + 0.1 * ratio), other, other > 0]
    found = X @ contrasts(X)
    assert found.shape[1] == 3
    assert abs(np.corrcoef(ratio, found[:, 0])[0, 1]) > 0.95
    assert abs(np.corrcoef(found[:, 1], found[:, 2])[0, 1]) < 0.15
    assert contrasts(np.c_[size, other]).shape == (2, 0)


def test_more_features_than_a_metric_takes(monkeypatch):
    monkeypatch.setattr("demur.regressors.directional._WIDEST", 2)
    X = np.random.default_rng(0).normal(size=(400, 3))
    y = X[:, 0] * X[:, 1] + 0.2 * np.random.default_rng(1).normal(size=400)
    model, held_out = Directions.learn(Rows(X, y, np.ones(400))[:200], np.arange(200), 0).exactly(200)
    assert max(rmse(model.predict(X[200:]), y[200:]), rmse(held_out, y[:200])) < 0.4 * y.std()


def test_scikit_learns_checks():
    check_estimator(BlendedRegressor(n_trees=8, n_rounds=8), on_skip=None)


@pytest.mark.parametrize("weighted", [False, True])
def test_an_expansion_solves_its_normal_equations_and_leaves_each_fold_out(weighted):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 3))
    rows = Rows(X, 50 + np.sin(X[:, 0]) + X[:, 1], rng.uniform(0.2, 3, 150) if weighted else np.ones(150))
    basis = Basis(Kernel("matern32", np.zeros(3), np.ones(3)), X[:20])

    def by_definition(train, asked):
        terms = np.c_[basis(X), np.ones(150)]
        penalty = 0.3 * np.pad(basis(basis.centers), (0, 1))
        left = terms[train].T * rows.w[train]
        return terms[asked] @ np.linalg.solve(left @ terms[train] + penalty, left @ rows.y[train])

    folds = np.array_split(rng.permutation(150), 4)
    fitted, held_out = fit_expansion(basis, rows, 0.3 * basis(basis.centers), folds)
    np.testing.assert_allclose(fitted.predict(X), by_definition(slice(None), slice(None)), rtol=1e-9)
    for fold in folds:
        np.testing.assert_allclose(
            held_out[fold], by_definition(np.delete(np.arange(150), fold), fold), rtol=1e-9
        )


@pytest.mark.parametrize(("both_exact", "first_exact"), [(2500, 4000), (500, 4000), (500, 500)])
def test_a_kernel_gets_many_centres_only_where_they_help(both_exact, first_exact, monkeypatch):
    monkeypatch.setattr("demur.regressors.blend_kernels.OVERLAP_ROWS", both_exact)
    monkeypatch.setattr("demur.regressors.blend_kernels._EXACT_ROWS", first_exact)
    monkeypatch.setattr("demur.regressors.blend_kernels._SAMPLE_ROWS", 300)
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (1200, 3))
    plain, wavy = X[:, 0] + rng.normal(size=1200), np.sin(2 * X).prod(axis=1) + 0.01 * rng.normal(size=1200)
    few, many = (BlendedRegressor(n_rounds=40).fit(X[:800], y[:800]) for y in (plain, wavy))
    assert len(few._first.basis) + len(few._parts[0].basis) <= 250
    assert len(many._first.basis) + len(many._parts[0].basis) >= 400
    assert rmse(few.predict(X[800:]), X[800:, 0]) < 0.25
    assert rmse(many.predict(X[800:]), wavy[800:]) < 0.05
    assert few.constrained(X[0], 3.0).predict(X[:1]) == pytest.approx(3.0)


def test_an_exact_kernel_on_some_groups_predicts_each_row_without_its_group():
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(240, 2)), np.arange(240) // 4
    rows = Rows(X, np.sin(X[:, 0]) + 0.3 * rng.normal(size=60)[groups], np.ones(240))
    directions = replace(Directions.learn(rows, groups, 0), unseen=[])
    fitted, held_out = directions.exactly(122)
    inside = np.isin(fitted.placed(X)[:, 0], fitted.basis.centers[:, 0])
    assert inside.sum() == 120
    assert set(np.bincount(groups[inside])) == {0, 4}
    np.testing.assert_allclose(held_out[~inside], fitted.predict(X[~inside]))
    alpha, y = directions._solved(directions._placed(directions.matrix)[inside], groups[inside])[1], rows.y
    for group in np.unique(groups[inside])[:5]:
        train, test = inside & (groups != group), groups == group
        without = directions._ridge(alpha).fit(fitted.placed(X[train]), directions.target(y[train]))
        expected = directions.target.inverse(without.predict(fitted.placed(X[test])))
        np.testing.assert_allclose(held_out[test], expected, atol=1e-6)


def test_local_kriging_is_the_gaussian_process_of_the_nearest_rows_outside_the_group():
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(120, 2)), np.arange(120) // 6
    rows, kernel = Rows(X, X[:, 0], rng.uniform(0.5, 2, 120)), Kernel("matern12", np.zeros(2), np.ones(2))
    local = Local.over(kernel, 0.1, rows, rows.y)
    Z, new = local.basis.centers, rng.normal(size=(5, 2))

    def by_definition(x, among):
        near = among[np.argsort(np.square(Z[among] - x).sum(axis=1))[:10]]
        k = kernel(x[None], Z[near])[0]
        weights = np.linalg.solve(kernel(Z[near], Z[near]) + np.diag(0.1 / rows.w[near]), k)
        mean, level = weights @ rows.y[near], rows.y[near] - rows.y.mean()
        scatters = weights @ rows.y[near] ** 2 - mean**2, weights @ level**2 - (weights @ level) ** 2
        return mean, 1 - weights @ k, *scatters

    mean, doubts = local(new)
    expected = [by_definition(x, np.arange(120)) for x in new]
    np.testing.assert_allclose(np.column_stack([mean, *doubts.values()]), expected)
    mean, doubts = local.by(local.held_out(X, groups, 0))
    expected = [by_definition(x, np.flatnonzero(groups != own)) for x, own in zip(X, groups, strict=True)]
    np.testing.assert_allclose(np.column_stack([mean, *doubts.values()]), expected)


@pytest.mark.parametrize(("scale", "stretched"), [((1.0, 3.0, 3.0), True), ((3.0, 1.0, 1.0), False)])
def test_length_scales_are_drawn_apart_only_where_kriging_gains(scale, stretched):
    X = np.random.default_rng(0).uniform(size=(1500, 3))
    rows, kernel = (
        Rows(X, np.sin(40 * X[:, 0]), np.ones(1500)),
        Kernel("matern12", np.zeros(3), np.array(scale)),
    )
    found = sharpened(kernel, 1e-3, rows, rows.y, np.arange(1500), 0)[0]
    assert (np.ptp(found.scale) > np.ptp(kernel.scale)) == stretched
