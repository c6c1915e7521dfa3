"""Inputs that hurt, and invariances, for every public estimator."""

import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

import demur

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")

# One line adds a class to every test that applies to it.
MODELS = {
    "least squares": demur.LeastSquares(),
    "ridge": demur.LeastSquares("auto"),
    "kernel ridge": demur.KernelRidge(),
    "nystrom": demur.KernelRidge(kernel="rbf", n_centers=30),
    "huber": demur.HuberSVR(),
    "epsilon": demur.EpsilonSVR(),
    "sparse": demur.SparseKernelRegressor(),
    "blend": demur.BlendedRegressor(),
    "pointwise": demur.PointwiseRegressor(demur.LeastSquares(), epsilon=0.5),
    "selective": demur.SelectiveRegressor(demur.LeastSquares()),
    "default": demur.SelectiveRegressor(),
}


def each(applies=lambda model: True):
    chosen = [pytest.param(clone(model), id=name) for name, model in MODELS.items() if applies(model)]
    return pytest.mark.parametrize("model", chosen)


def having(*parameters):
    return each(lambda model: set(parameters) <= set(model.get_params()))


weighted = each(lambda model: has_fit_parameter(model, "sample_weight"))


def data(seed=0, n=60):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, np.sin(X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=n), rng.normal(size=(5, 3))


def doubt(model, X):
    """How far off each prediction may be, in the units of y; inf for a declined row."""
    if hasattr(model, "decide"):
        decisions = model.decide(X)
        return np.where(decisions.accepted, decisions.upper - decisions.lower, np.inf)
    return model.bound(X)


def assert_alike(model, query, other, other_query, scale=1.0, shift=0.0):
    assert_allclose((other.predict(other_query) - shift) / scale, model.predict(query), atol=1e-4)
    assert_allclose(doubt(other, other_query) / scale, doubt(model, query), rtol=1e-3)


@each()
@pytest.mark.parametrize(("scale", "shift"), [(1e6, 1e12), (1e-6, 0.0)])
def test_results_follow_the_units_of_y(model, scale, shift):
    X, y, query = data()
    other = clone(model)
    if isinstance(model, demur.PointwiseRegressor):
        other.set_params(epsilon=model.epsilon * scale)
    assert_alike(model.fit(X, y), query, other.fit(X, scale * y + shift), query, scale, shift)


@each()
@pytest.mark.parametrize("seed", [1, 2])
def test_the_units_of_the_features_do_not_matter(model, seed):
    (X, y, query), rng = data(seed), np.random.default_rng(seed)
    scale, shift = 10 ** rng.uniform(-8, 8, 3), 1e3 * rng.normal(size=3)
    assert_alike(model.fit(X, y), query, clone(model).fit((X + shift) * scale, y), (query + shift) * scale)


@each(lambda model: isinstance(model, demur.LeastSquares | demur.KernelRidge))
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_order_of_rows_and_columns_and_the_sign_of_y_do_not_matter(model, seed):
    (X, y, query), rng = data(seed), np.random.default_rng(seed)
    sampled = getattr(model, "n_centers", "auto") != "auto"
    rows, columns = np.arange(60) if sampled else rng.permutation(60), rng.permutation(3)
    other = clone(model).fit(X[rows][:, columns], -y[rows])
    assert_allclose(-other.predict(query[:, columns]), model.fit(X, y).predict(query), atol=1e-5)


@each()
def test_single_precision_far_from_zero_loses_nothing(model):
    X, y, query = data()
    X, query = ((500.5 + part / 8).astype(np.float32) for part in (X, query))
    centered = clone(model).fit(X.astype(float) - 500.5, y)
    assert_alike(centered, query.astype(float) - 500.5, model.fit(X, y), query)


def degenerate():
    X, y, query = data()
    wide = np.random.default_rng(0).normal(size=(20, 40))
    yield pytest.param(X, np.full(60, 0.1), query, id="constant y")
    yield pytest.param(X, np.zeros(60), query, id="zero y")
    yield pytest.param(X[:1], y[:1], query, id="one row")
    yield pytest.param(X[:2], y[:2], query, id="two rows")
    yield pytest.param(np.full((60, 3), 0.1), y, query, id="all columns constant")
    yield pytest.param(wide[:8], y[:8], wide[8:11], id="wide")


@each()
@pytest.mark.parametrize(("X", "y", "query"), list(degenerate()))
def test_degenerate_data_give_finite_answers_and_no_false_certainty(model, X, y, query):
    refusal = None
    try:
        model.fit(X, y)
    except ValueError as error:
        refusal = str(error)
    if refusal:
        assert len(y) <= 8 or np.ptp(y) == 0
        assert re.search("row|sample", refusal)
        return
    assert np.isfinite(model.predict(query)).all()
    assert (doubt(model, query) >= 0.1 * np.std(y)).all()
    if np.ptp(y) == 0:
        assert_allclose(model.predict(query), y[0])


@pytest.mark.parametrize("kind", [demur.LeastSquares, demur.KernelRidge])
@pytest.mark.parametrize("criterion", ["sic", "rsic", "loo", "gcv", "evidence"])
@pytest.mark.parametrize(("X", "y", "query"), list(degenerate()))
def test_every_criterion_survives_degenerate_data(kind, criterion, X, y, query):
    for intercept in (False, True):
        model = kind("auto", criterion=criterion, fit_intercept=intercept).fit(X, y)
        assert np.isfinite(model.predict(query)).all()
        assert not np.isnan([*model.path_.scores, *model.bound(query)]).any()


@each(lambda model: not isinstance(model, demur.SelectiveRegressor))  # its trees draw columns at random
def test_a_constant_column_changes_nothing(model):
    X, y, query = data()
    padded = clone(model).fit(np.c_[X, np.full(60, 0.1)], y)
    assert_alike(model.fit(X, y), query, padded, np.c_[query, np.full(5, 0.1)])


@having("alpha")
def test_noise_free_data_with_a_vanishing_penalty_are_fitted(model):
    X, _, query = data()
    model = clone(model).set_params(alpha=1e-15).fit(X, X @ [1.0, 2, 3])
    assert_allclose(model.predict(X), X @ [1.0, 2, 3], atol=0.02)
    assert (model.bound(np.r_[X[:3], query]) >= 0).all()
    if isinstance(model, demur.KernelRidge):
        assert (model.predict(np.r_[X, query], return_std=True)[1] >= 0).all()


@each()
def test_repeated_x_and_a_category_seen_once(model):
    X, y, _ = data()
    X = np.c_[np.tile(X[:20], (3, 1)), np.arange(60) == 7]
    y = np.tile(y[:20], 3) + 0.3 * np.random.default_rng(1).normal(size=60)
    assert np.isfinite(model.fit(X, y).predict(X)).all()
    assert (doubt(model, X[5:9]) > 0.05).all()


def test_a_row_of_leverage_one_gets_a_held_out_prediction_that_did_not_see_it():
    X, y, _ = data()
    X, y[7], model = np.c_[X, np.arange(60) == 7], 50.0, demur.LeastSquares()
    for groups in (np.arange(60), np.arange(60) // 2):
        prediction, leverage = (v[7] for v in model.fit_held_out(model._rows(X, y, None), groups).values())
        assert abs(prediction) < 5
        assert leverage > 1e6


@weighted
def test_an_outlier_of_weight_zero_is_left_out(model):
    X, y, query = data()
    other = clone(model).fit(np.r_[[[1e12] * 3], X], np.r_[1e15, y], sample_weight=np.r_[0, np.ones(60)])
    assert_alike(model.fit(X, y), query, other, query)


@each()
def test_a_query_off_the_line_of_twin_columns_is_doubted(model):
    X, y, _ = data()
    X = np.c_[X, X[:, 1] * (1 + 1e-13 * np.random.default_rng(1).normal(size=60))]
    on, off = doubt(model.fit(X, y), np.array([[0, 1.0, 0, 1], [0, 1, 0, -4]]))
    assert off >= 2 * on


@each()
def test_rows_are_scored_alike_together_singly_and_shuffled(model):
    X, y, query = data()
    model, order = model.fit(X, y), np.random.default_rng(0).permutation(5)
    for score in (model.predict, lambda rows: doubt(model, rows)):
        assert_allclose([score(row[None])[0] for row in query], score(query), rtol=1e-8)
        assert_allclose(score(query[order]), score(query)[order], rtol=1e-8)


def test_ten_calibration_rows_at_99_percent_decline_everything_and_say_how_many_are_needed():
    X, y, query = data(n=510)
    model = demur.SelectiveRegressor(demur.LeastSquares(), reliability=0.99).fit(X[10:], y[10:])
    assert model.accept(query).any()
    with pytest.warns(demur.DemurWarning, match="299 answered rows, so 374 independent calibration rows"):
        model.calibrate(X[:10], y[:10])
    assert not model.accept(X).any()


@each()
def test_the_model_shares_no_array_with_its_caller(model):
    X, y, query = data()
    expected = clone(model).fit(X.copy(), y.copy())
    model.fit(X, y)
    assert_array_equal(np.c_[X, y], np.column_stack(data()[:2]))
    X[:], y[:] = 0, 0
    assert_alike(expected, query, model, query)


@having("kernel")
@pytest.mark.parametrize("standardize", [False, True])
def test_a_polynomial_kernel_near_1e5_fits_or_warns(model, standardize):
    X, y, _ = data()
    model = clone(model).set_params(kernel="polynomial", standardize=standardize)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", demur.DemurWarning)
        score = model.fit(X + 1e5, y).score(X + 1e5, y)
    assert np.isfinite(score)
    assert score > 0.8 or (caught and not standardize)


@each()
@pytest.mark.parametrize("bad", [np.nan, np.inf, None])
def test_a_bad_value_in_y_is_named(model, bad):
    X, y, _ = data()
    with pytest.raises(ValueError, match=r"\by\b"):
        model.fit(X, np.array([bad, *y[1:]]))


@weighted
@pytest.mark.parametrize("w", [*([bad] + [1] * 59 for bad in (np.nan, np.inf, -1)), [0] * 60, [1, 2]])
def test_bad_weights_are_named(model, w):
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(*data()[:2], sample_weight=w)


@each()
def test_several_targets_and_a_sparse_matrix_are_taken_or_named(model):
    X, y, _ = data()
    tags = get_tags(model)
    if tags.target_tags.multi_output:
        np.testing.assert_allclose(*model.fit(X, np.c_[y, y]).predict(X).T)
    else:
        with pytest.raises(ValueError, match=r"\by\b"):
            model.fit(X, np.c_[y, y])
    if tags.input_tags.sparse:
        assert model.fit(sparse.csr_array(X), y).score(X, y) > 0.5
    else:
        with pytest.raises((TypeError, ValueError), match=r"[Ss]parse"):
            model.fit(sparse.csr_array(X), y)


@pytest.mark.parametrize(
    "options",
    [
        *({"alpha": alpha} for alpha in (-1, "best", [], [1, np.nan], None, [[1], [1, 2]])),
        *({"length_scale": scale} for scale in (0, [1, 2], "learn")),
        *({"n_centers": count} for count in (0, 2.5, "all")),
        {"criterion": "aic"},
        {"noise_variance": -1},
        {"penalty": "l1"},
        {"kernel": "gauss"},
        {"random_state": -1},
        {"kernel": lambda X, Z: X[0]},
        {"n_centers": 2, "kernel": "precomputed"},
        {"length_scale": 2, "kernel": "precomputed"},
    ],
)
def test_a_bad_or_contradictory_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        demur.KernelRidge(**options).fit(np.eye(5), np.arange(5.0))
