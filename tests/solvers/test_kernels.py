"""Kernel values, and the evidence that learns their length scales."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.metrics.pairwise import linear_kernel, polynomial_kernel

from demur.solvers.kernels.kernel import STATIONARY, Basis, Kernel, evaluate
from demur.solvers.kernels.length_scales import evidence, tune
from demur.solvers.rows import Rows

ORACLES = {
    "rbf": RBF(),
    "matern12": Matern(nu=0.5),
    "matern32": Matern(nu=1.5),
    "matern52": Matern(nu=2.5),
    "linear": linear_kernel,
    "polynomial": polynomial_kernel,
}


@pytest.mark.parametrize("width", [1, 4, 7])
@pytest.mark.parametrize("family", ORACLES)
def test_values_and_diagonal_equal_scikit_learn(family, width):
    rng = np.random.default_rng(0)
    X, Z, scale = rng.normal(size=(90, width)), rng.normal(size=(11, width)), rng.uniform(0.5, 2, width)
    oracle, A, B = ORACLES[family], (X - 1) / scale, (Z - 1) / scale
    for kernel in (Kernel(family, np.ones(width), scale), Kernel(oracle, np.ones(width), scale)):
        assert_allclose(kernel(X, Z), oracle(A, B), atol=1e-12)
        assert_allclose(kernel.diagonal(X), oracle(A, A).diagonal())


@pytest.mark.parametrize("family", STATIONARY)
def test_far_rows_give_neither_nan_nor_subnormals(family):
    values = Kernel(family, np.zeros(1), np.ones(1))(np.array([[38.0], [720.0], [1e200]]), np.zeros((1, 1)))
    assert ((values > 1e-200) & (values < 1e-15)).all()


def test_a_combination_over_many_blocks_is_the_same_in_any_batch():
    rng = np.random.default_rng(0)
    X, coef = rng.normal(size=(2000, 3)), rng.normal(size=600) * (rng.random(600) < 0.9)
    basis = Basis(Kernel("rbf", np.zeros(3), np.ones(3)), X[:600])
    together = basis.combine(X, coef)
    assert_allclose(together, RBF()(X, X[:600]) @ coef, atol=1e-11)
    assert_array_equal(together[::199], [basis.combine(x[None], coef)[0] for x in X[::199]])


@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize("family", STATIONARY)
def test_evidence_and_its_gradient_equal_the_definition(family, centered):
    rng = np.random.default_rng(1)
    rows = Rows(rng.normal(size=(25, 3)), rng.normal(2, size=25), rng.uniform(0.5, 2, 25))
    # The intercept is integrated out by keeping only the contrasts of y.
    contrasts = np.linalg.svd(np.ones((1, 25)))[2][int(centered) :]

    def slow(theta):
        C = ORACLES[family](rows.X / np.exp(theta[:-1])) + np.diag(np.exp(theta[-1]) / rows.w)
        C, y = contrasts @ C @ contrasts.T, contrasts @ rows.y
        return (len(y) * np.log(y @ np.linalg.solve(C, y)) + np.linalg.slogdet(C)[1]) / 2

    theta = rng.normal(size=4) / 2
    value, gradient = evidence(theta, family, rows, centered)
    assert value == pytest.approx(slow(theta) + centered * np.log(25) / 2)
    assert_allclose(gradient, approx_fprime(theta, slow, 1e-7), atol=1e-4)


@pytest.mark.parametrize(("truth", "found"), [("matern12", STATIONARY[2:]), ("rbf", STATIONARY[:2])])
def test_tuning_finds_the_roughness_and_the_feature_that_matters(truth, found):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(450, 3))
    y = np.linalg.cholesky(ORACLES[truth](X[:, :1]) + 1e-3 * np.eye(450)) @ rng.normal(size=450)
    tuning = tune(Rows(X, y, np.ones(450)), STATIONARY, True)
    assert tuning.family in found
    assert tuning.scales[1:].min() > 10 * tuning.scales[0]


def test_copies_of_rows_do_not_pass_for_an_absence_of_noise():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(60, 2))
    rows = Rows(X, np.sin(X[:, 0]) + 0.3 * rng.normal(size=60), np.ones(60))
    once, twice = tune(rows, ("rbf",), True), tune(rows + rows, ("rbf",), True)
    assert_allclose(twice.scales, once.scales, rtol=1e-5)
    assert twice.alpha == pytest.approx(2 * once.alpha, rel=1e-5)


@pytest.mark.parametrize("offset", [0.0, 1e7])
def test_wide_distances_lose_no_digits(offset):
    rng = np.random.default_rng(0)
    Z = offset + rng.normal(size=(90, 70))
    X = np.vstack([Z[:40] + 1e-7 * rng.normal(size=(40, 70)), Z[::-1] + 1])
    np.testing.assert_allclose(evaluate(None, X, Z), np.square(X[:, None] - Z).sum(axis=2), rtol=1e-11)
