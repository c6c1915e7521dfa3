"""Each criterion against its slow definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF
from sklearn.model_selection import cross_val_predict

from demur import DemurWarning, KernelRidge, LeastSquares
from demur.solvers import criteria
from demur.solvers.criteria import Path, best
from demur.solvers.kernels.kernel import Basis, Kernel
from demur.solvers.kernels.length_scales import tune
from demur.solvers.linalg import tridiagonal
from demur.solvers.linalg.exact import ExactFactor, ExactProblem
from demur.solvers.linalg.tridiagonal import rotate
from demur.solvers.rows import Rows, folds, others

pytestmark = pytest.mark.filterwarnings("ignore:The best penalty")
FIXED = {"kernel": "rbf", "length_scale": 1.0, "standardize": False}
ALPHAS = np.array([0.03, 0.3, 3.0])
penalties = pytest.mark.parametrize("penalty", ["rkhs", "coef"])
intercepts = pytest.mark.parametrize("intercept", [False, True])


def sinc(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-np.pi, np.pi, (n, 1))
    return X, np.sinc(X[:, 0] / np.pi) + 0.2 * rng.normal(size=n)


def scores(X, y, criterion, w=None, **options):
    return KernelRidge(ALPHAS, criterion=criterion, **FIXED, **options).fit(X, y, w).path_.scores


def learner(K, alpha, penalty, intercept):
    """L with c = Ly, and the hat matrix."""
    eye = np.eye(len(K))
    P = eye - intercept / len(K)
    C = P @ K @ P
    L = np.linalg.solve(C + alpha * eye, P) if penalty == "rkhs" else np.linalg.solve(C @ C + alpha * eye, C)
    return L, C @ L + eye - P


@penalties
@intercepts
def test_the_mean_of_sic_is_the_true_error(penalty, intercept):
    X, _ = sinc(25)
    K, z, variance = RBF()(X), np.sinc(X[:, 0] / np.pi) + intercept, 0.09
    noise = np.sqrt(variance) * np.random.default_rng(1).normal(size=(150, 25))
    draws = [
        scores(X, z + e, "sic", penalty=penalty, fit_intercept=intercept, noise_variance=variance)
        for e in noise
    ]
    for alpha, column in zip(ALPHAS, np.transpose(draws), strict=True):
        L, _ = learner(K, alpha, penalty, intercept)
        J = z @ L @ K @ L @ z + variance * np.trace(L @ K @ L) - 2 * z @ L @ z
        assert abs(column.mean() - J) < 3.5 * stats.sem(column)


@penalties
@intercepts
def test_sic_gcv_and_evidence_equal_their_matrix_forms(penalty, intercept):
    X, y = sinc(30)
    K, expected = RBF()(X), []
    contrasts = np.linalg.svd(np.ones((1, 30)))[2][int(intercept) :]
    for alpha in ALPHAS:
        L, H = learner(K, alpha, penalty, intercept)
        C, u = contrasts @ K @ contrasts.T, contrasts @ y
        C = (C if penalty == "rkhs" else C @ C) / alpha + np.eye(len(u))
        density = stats.multivariate_normal(cov=C * (u @ np.linalg.solve(C, u)) / len(u))
        sic = y @ L @ K @ L @ y - 2 * y @ L @ y + 2 * 0.04 * np.trace(L)
        expected.append([sic, 30 * np.sum((y - H @ y) ** 2) / (30 - np.trace(H)) ** 2, -density.logpdf(u)])
    options = {"penalty": penalty, "fit_intercept": intercept, "noise_variance": 0.04}
    found = [scores(X, y, name, **options) for name in ("sic", "gcv", "evidence")]
    assert_allclose(found, np.transpose(expected), rtol=1e-7)


@penalties
@pytest.mark.parametrize("variance", [None, 0.04])
def test_rsic_equals_its_formula(penalty, variance):
    X, y = sinc(30)
    K, expected, tr = RBF()(X), [], np.trace
    criterion = "evidence" if penalty == "rkhs" else "gcv"
    pilot = KernelRidge(criterion=criterion, penalty=penalty, fit_intercept=False, **FIXED).fit(X, y).alpha_
    by_evidence = KernelRidge(criterion="evidence", fit_intercept=False, **FIXED).fit(X, y).alpha_
    top = np.linalg.norm(K, 2)

    def noise(alpha):
        H = learner(K, alpha, penalty, False)[1]
        return np.sum((y - H @ y) ** 2) / (30 - tr(H))

    for alpha in ALPHAS:
        L, H = learner(K, alpha, penalty, False)
        s2, options = variance or max(noise(alpha), noise(pilot)), []
        for gamma in np.geomspace(min(1e-4 * top, by_evidence) ** 2, 10 * top**2, 19):
            GH = np.linalg.solve(K @ K + gamma * np.eye(30), K) @ H
            C, B = L @ K @ L - 2 * GH, 2 * L - 2 * GH
            q = y @ B @ y
            error = q**2 - 4 * s2 * y @ B @ B @ y - 2 * s2 * q * tr(B) + 2 * s2**2 * tr(B @ B)
            error += s2**2 * tr(B) ** 2 + 4 * s2 * y @ C @ C @ y - 2 * s2**2 * tr(C @ C)
            options.append((error, y @ C @ y + 2 * s2 * tr(GH)))
        expected.append(min(options)[1])
    found = scores(X, y, "rsic", penalty=penalty, fit_intercept=False, noise_variance=variance)
    assert_allclose(found, expected, rtol=1e-6)


@penalties
@pytest.mark.parametrize("criterion", ["auto", "sic", "rsic", "loo", "gcv", "evidence", "cv"])
def test_each_criterion_finds_a_good_interior_penalty_on_sinc(criterion, penalty):
    grid, errors, interior = np.linspace(-3, 3, 50)[:, None], [], 0
    for seed in range(10):
        model = KernelRidge(criterion=criterion, penalty=penalty, **FIXED).fit(*sinc(80, seed))
        interior += model.path_.alphas[0] < model.alpha_ < model.path_.alphas[-1]
        errors.append(np.std(model.predict(grid) - np.sinc(grid[:, 0] / np.pi)))
    assert interior >= 9
    assert np.median(errors) < 0.08  # the noise is 0.2, and a constant scores 0.33


@intercepts
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("model", [KernelRidge(**FIXED), LeastSquares(standardize=False)], ids=repr)
@pytest.mark.parametrize("criterion", ["loo", "cv"])
def test_loo_and_cv_equal_refitting(criterion, model, weighted, intercept):
    X, y = sinc(15)
    X, w = np.c_[X, np.cos(X)], np.linspace(0.2, 3, 15) if weighted else np.ones(15)
    splits = [(others(15, test), test) for test in folds(15, 15 if criterion == "loo" else 5, 0)]
    model, expected = clone(model).set_params(fit_intercept=intercept), []
    for alpha in ALPHAS:
        held = cross_val_predict(model.set_params(alpha=alpha), X, y, cv=splits, params={"sample_weight": w})
        expected.append(np.mean(w * (y - held) ** 2))
    assert_allclose(model.set_params(alpha=ALPHAS, criterion=criterion).fit(X, y, w).path_.scores, expected)


def test_loo_under_the_coef_penalty_drops_the_row_and_keeps_its_centre():
    X, y = sinc(15)
    K = RBF()(X)
    expected = [
        np.mean(
            [
                (y[i] - K[i] @ np.linalg.solve(A.T @ A + alpha * np.eye(15), A.T @ np.delete(y, i))) ** 2
                for i in range(15)
                for A in [np.delete(K, i, axis=0)]
            ]
        )
        for alpha in ALPHAS
    ]
    assert_allclose(scores(X, y, "loo", penalty="coef", fit_intercept=False), expected)


@pytest.mark.parametrize("power", [1, 2])
def test_the_pilot_finds_the_noise_variance(power):
    X, y = sinc(400)
    basis = Basis(Kernel("rbf", np.zeros(1), np.ones(1)), X)
    factor = ExactFactor(ExactProblem(basis, Rows(X, y, np.ones(400)), True, power), vectors=False)
    assert criteria.pilot_noise(factor.spectrum, factor.floor) == pytest.approx(0.04, rel=0.2)


def matrices():
    rng = np.random.default_rng(0)
    A = rng.normal(size=(60, 60))
    yield from (A[:n, :n] @ A[:n, :n].T for n in (1, 2, 3, 60))
    yield from (np.zeros((5, 5)), np.eye(9), np.ones((40, 40)), np.kron(np.eye(3), A[:4] @ A[:4].T))
    yield from (scale * RBF()(rng.normal(size=(200, 1))) for scale in (1.0, 1e-120, 1e120))


def test_eigenvalues_that_do_not_converge_are_refused(monkeypatch):
    matrix, y = RBF()(np.arange(9.0)[:, None]), np.ones((9, 1))
    with pytest.raises(np.linalg.LinAlgError, match="finite"):
        rotate(matrix * np.nan, y)
    monkeypatch.setattr(tridiagonal, "_STEPS", 1)
    monkeypatch.setattr(tridiagonal, "_LAPACK_ROWS", 0)
    with pytest.raises(np.linalg.LinAlgError, match=r"did not converge.*criterion='loo'"):
        rotate(matrix, y)


def test_a_failed_length_scale_search_is_reported():
    x = np.linspace(0, 1, 60)
    rows = Rows(x[:, None], np.sin(6 * x), np.where(np.arange(60) == 0, 1e-320, 1.0))
    with np.errstate(all="ignore"), pytest.warns(DemurWarning, match="length scales failed.*sample_weight"):
        tune(rows, ("rbf",), True)


@pytest.mark.parametrize("matrix", list(matrices()))
@pytest.mark.parametrize("lapack_rows", [0, 1200])
def test_rotate_equals_an_eigendecomposition(matrix, lapack_rows, monkeypatch):
    monkeypatch.setattr(tridiagonal, "_LAPACK_ROWS", lapack_rows)
    y = np.random.default_rng(1).normal(size=(len(matrix), 3))
    (k, u, shifted), (values, V) = rotate(matrix.copy(), y), np.linalg.eigh(matrix)
    alphas = np.array([2, 3, 4]) * (np.abs(values).max() or 1.0)
    assert_allclose(shifted(alphas), V @ (V.T @ y / (values[:, None] + alphas)), rtol=1e-8)
    top = values[-1] or 1.0
    assert_allclose(k, values, atol=1e-13 * top)
    # Eigenvectors of equal eigenvalues are not unique. Quadratic forms are.
    for alpha in top * np.array([1e-6, 1e-3, 1.0]):
        assert_allclose(1 / (k + alpha) @ u**2, 1 / (values + alpha) @ (V.T @ y) ** 2, rtol=1e-7)


def test_the_choice_skips_nan_prefers_the_stronger_of_a_tie_and_warns_at_an_edge():
    alphas = np.array([1.0, 2, 3, 4])
    assert best(Path(alphas, np.array([np.nan, 1, 1, 2]), "gcv")) == 3
    with pytest.warns(DemurWarning, match="smaller values"):
        best(Path(alphas, alphas, "gcv"))
    with pytest.warns(DemurWarning, match="larger values"):
        best(Path(alphas, -alphas, "gcv"))


def test_a_single_penalty_has_a_path_only_when_a_criterion_is_named():
    X, y = sinc(30)
    assert KernelRidge(0.3, **FIXED).fit(X, y).path_ is None
    path = KernelRidge(0.3, criterion="sic", **FIXED).fit(X, y).path_
    assert_allclose([path.alphas, path.scores], [[0.3], scores(X, y, "sic")[1:2]])


@penalties
def test_rsic_does_not_interpolate_when_the_kernel_matrix_has_full_rank(penalty):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1.5, 1.5, (100, 4))
    y = np.sinc(np.linalg.norm(X, axis=1) / np.pi) + 0.2 * rng.normal(size=100)
    model = KernelRidge(criterion="rsic", penalty=penalty, **FIXED).fit(X, y)
    assert np.std(y - model.predict(X)) > 0.1


def test_the_first_valley_ends_at_the_peak_before_the_plunge():
    assert criteria.first_valley(np.array([-9.0, -1, -2, -3, -2, 0])) == slice(1, None)
    assert criteria.first_valley(np.array([5.0, -3, -2, 0])) == slice(0, None)
