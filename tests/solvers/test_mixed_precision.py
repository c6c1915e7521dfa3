"""Choosing a penalty from a reduction that is mostly in single precision."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from demur import KernelRidge
from demur.regressors import kernel_ridge
from demur.solvers.linalg import exact
from demur.solvers.linalg.tridiagonal import rotate_mixed

pytestmark = pytest.mark.filterwarnings("ignore:The best penalty")
ALPHAS = np.logspace(-4, 2, 30)


def table(seed, width, noise=0.2):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, width))
    return X, np.sin(X[:, 0]) + X[:, -1] ** 2 / 3 + noise * rng.normal(size=len(X))


@pytest.fixture
def both(monkeypatch):
    """Fit with and without mixed precision, and say whether the first fell back on double."""
    doubles, rotate = [], exact.rotate
    monkeypatch.setattr(exact, "rotate", lambda *given: doubles.append(1) or rotate(*given))

    def fit(X, y, weights=None, **options):
        options = {"kernel": "rbf", "length_scale": X.shape[1] ** 0.5} | options
        monkeypatch.setattr(kernel_ridge, "LOO_ROWS", 0)
        monkeypatch.setattr(kernel_ridge, "_MIXED_ROWS", len(X))
        double = KernelRidge(**options).fit(X, y, weights)
        doubles.clear()
        monkeypatch.setattr(kernel_ridge, "_MIXED_ROWS", 100)
        return KernelRidge(**options).fit(X, y, weights), double, bool(doubles)

    return fit


@pytest.mark.parametrize("size", [1e-60, 1.0, 1e60])
@pytest.mark.parametrize(("width", "scale"), [(1, 1.0), (3, 3.0), (8, 8.0), (8, 0.01), (50, 50.0)])
def test_eigenvalues_are_within_the_stated_error_and_the_solve_is_in_double(width, scale, size):
    X, y = table(0, width)
    K = size * np.exp(-cdist(X, X, "sqeuclidean") / (2 * scale))
    k, u, solve, error = rotate_mixed(K.copy(), size * y[:, None])
    assert error < 1e-6 * k[-1]
    assert_allclose(k, np.linalg.eigvalsh(K), rtol=1e-5, atol=error + 1e-14 * k[-1])
    assert np.linalg.norm(u) == pytest.approx(size * np.linalg.norm(y), rel=1e-5)
    expected = np.linalg.solve(K / size + 1e-3 * np.eye(len(K)), y)
    assert_allclose(solve(np.array([1e-3 * size]))[:, 0], expected, atol=1e-9 * np.abs(expected).max())


@pytest.mark.parametrize("criterion", ["sic", "rsic", "gcv", "evidence", "auto"])
def test_the_penalty_and_the_fit_are_those_of_double_precision(both, criterion):
    fell = []
    for seed, (width, noise) in enumerate([(2, 0.3), (4, 0.01), (8, 0.2), (8, 1.0), (20, 0.1)]):
        X, y = table(seed, width, noise)
        weights = np.random.default_rng(seed).uniform(0.5, 2, len(y)) if seed % 2 else None
        mixed, double, fell_back = both(
            X, y, weights, alpha=ALPHAS, criterion=criterion, fit_intercept=seed > 1
        )
        assert mixed.alpha_ == double.alpha_
        assert_allclose(mixed.predict(X + 0.1), double.predict(X + 0.1), atol=1e-8)
        assert_allclose(mixed.path_.scores, double.path_.scores, atol=1e-3 * np.ptp(double.path_.scores))
        fell.append(fell_back)
    assert sum(fell) <= 2


def test_a_solve_that_refinement_cannot_finish_is_made_afresh(monkeypatch):
    monkeypatch.setattr("demur.solvers.linalg.tridiagonal._REFINEMENTS", 1)
    X, y = table(0, 8)
    K = np.exp(-cdist(X, X, "sqeuclidean") / 16)
    solution = rotate_mixed(K.copy(), y[:, None])[2](np.array([0.01]))
    assert_allclose(solution[:, 0], np.linalg.solve(K + 0.01 * np.eye(len(K)), y), atol=1e-9)


def test_sic_takes_its_own_grid_in_mixed_precision(both):
    mixed, double, fell_back = both(*table(0, 8), criterion="sic")
    assert not fell_back
    assert mixed.alpha_ == pytest.approx(double.alpha_, rel=1e-6)


def test_penalties_below_the_rounding_error_are_scored_in_double(both):
    mixed, double, fell_back = both(*table(0, 3, 0.0), alpha=np.logspace(-10, 0, 11), criterion="gcv")
    assert fell_back
    assert np.array_equal(mixed.path_.scores, double.path_.scores)


def test_a_near_tie_is_settled_in_double(both):
    X, y = table(0, 8)
    path = both(X, y, alpha=ALPHAS, criterion="gcv")[1].path_
    weak = path.alphas[path.scores.argmin() - 2]
    low, high = path.alphas[path.scores.argmin()], path.alphas[-1]
    for _ in range(30):  # to the stronger penalty that scores as the weak one does
        middle = (low * high) ** 0.5
        chosen = both(X, y, alpha=[weak, middle], criterion="gcv")[1].alpha_
        low, high = (low, middle) if chosen == weak else (middle, high)
    mixed, double, fell_back = both(X, y, alpha=[weak, low], criterion="gcv")
    assert fell_back
    assert mixed.alpha_ == double.alpha_ == low
