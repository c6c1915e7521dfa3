"""Speed against peers: each ratio from one run, with test errors side by side and peak memory.

python benchmarks/speed.py DATA [--only ols wide ridge scales nystrom blas] [--shrink 0.01] [--repeats 3]
"""

import threading
import time
import warnings

import numpy as np
import psutil
import statsmodels.api as sm
from common import arguments, matrix, show, timed
from scipy.linalg import blas
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.pipeline import make_pipeline

from demur import KernelRidge, LeastSquares


def measured(work, repeats=1):
    """The least time, the peak of resident memory in GB above its level at the start, and the result."""
    process, finished = psutil.Process(), threading.Event()
    levels = [process.memory_info().rss]

    def watch():
        while not finished.wait(0.01):
            levels.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        seconds, result = timed(work, repeats)
    finally:
        finished.set()
        watcher.join()
    return seconds, (max(levels) - levels[0]) / 1e9, result


def synthetic(rows, features, linear, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    signal = X @ np.linspace(-1, 1, features) if linear else np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2
    return X, signal + 0.3 * rng.normal(size=rows)


def split(X, y, rows):
    return X[:rows], y[:rows], X[rows:], y[rows:]


def standardised(data, name, rows, test):
    X, y = matrix(data, name)
    some = np.random.default_rng(0).permutation(len(y))[: rows + test]
    X, y = X[some], y[some]
    return split((X - X[:rows].mean(0)) / X[:rows].std(0), (y - y[:rows].mean()) / y[:rows].std(), rows)


def ols(data, shrink):
    """Fit, then predict and bound every training row."""
    rows = int(1_000_000 * shrink)
    X, y, fresh, truth = split(*synthetic(rows + 10_000, 50, True), rows)
    design = sm.add_constant(X)

    def ours():
        model = LeastSquares().fit(X, y)
        model.predict(X), model.bound(X, risk_bound="gaussian")
        return lambda: model.predict(fresh)

    def peer():
        fit = sm.OLS(y, design).fit()
        fit.get_prediction(design).conf_int()
        return lambda: fit.predict(sm.add_constant(fresh))

    return f"least squares and its gaussian bound, {rows:,} × 50", "statsmodels OLS", 10, ours, peer, truth


def fitting(model, X, y, fresh):
    def work():
        model.fit(X, y)
        return lambda: model.predict(fresh)

    return work


def wide(data, shrink):
    rows, width = max(int(5000 * shrink), 100), max(int(1000 * shrink), 20)
    *given, truth = split(*synthetic(rows + 2000, width, True), rows)
    ours, peer = fitting(LeastSquares(), *given), fitting(LinearRegression(), *given)
    return f"least squares, {rows:,} × {width:,}", "LinearRegression", 1, ours, peer, truth


def ridge(data, shrink):
    rows, alphas = int(1_000_000 * shrink), np.logspace(-3, 5, 30)
    *given, truth = split(*synthetic(rows + 10_000, 50, True), rows)
    ours, peer = fitting(LeastSquares(alphas), *given), fitting(RidgeCV(alphas), *given)
    return f"ridge over 30 penalties, {rows:,} × 50", "RidgeCV", 12, ours, peer, truth


def scales(data, shrink):
    rows = max(int(1000 * shrink), 60)  # up to here the search reads every row, as the peer does
    *given, truth = standardised(data, "kin-8nm", rows, 4000)
    prior = ConstantKernel() * Matern(np.ones(8), nu=1.5) + WhiteKernel(0.1)
    ours, peer = KernelRidge(kernel="matern32"), GaussianProcessRegressor(prior, normalize_y=True)
    work = f"learned length scales, Matérn 3/2, kin-8nm, {rows:,} × 8"
    return work, "GaussianProcessRegressor", 4, fitting(ours, *given), fitting(peer, *given), truth


def nystrom(data, shrink):
    rows, centers, alphas = int(36_000 * shrink), int(2000 * shrink), np.logspace(-6, 2, 30)
    *given, truth = standardised(data, "kin40k", rows, 4000)
    scale = 2.0  # √(d/2): scikit-learn's default, gamma = 1/d
    ours = KernelRidge(alphas, kernel="rbf", length_scale=scale, n_centers=centers)
    features = Nystroem(gamma=0.5 / scale**2, n_components=centers, random_state=0)
    peer = make_pipeline(features, RidgeCV(alphas))
    work = f"kin40k, {rows:,} rows, {centers:,} centres, 30 penalties"
    return work, "Nystroem and RidgeCV", 15, fitting(ours, *given), fitting(peer, *given), truth


def against_peer(case, data, shrink, repeats):
    work, name, target, ours, peer, truth = case(data, shrink)
    (fast, small, predict), (slow, large, other) = measured(ours, repeats), measured(peer, repeats)
    error, theirs = (np.sqrt(np.mean((answer() - truth) ** 2)) for answer in (predict, other))
    met = slow / fast >= target and error <= 1.02 * theirs
    ratio = f"{slow / fast:.1f}× faster"
    return [work, name, fast, slow, ratio, f"{target}×", error, theirs, small, large, "yes" if met else "no"]


def against_blas(shrink, repeats):
    rows, centers = int(1_000_000 * shrink), max(int(1000 * shrink), 50)
    X, y, fresh, truth = split(*synthetic(rows + 10_000, 10, False), rows)
    model = KernelRidge(kernel="rbf", length_scale=3.0, n_centers=centers, criterion="gcv")
    seconds, memory, _ = measured(lambda: model.fit(X, y), repeats)
    block = np.asfortranarray(np.random.default_rng(0).random((len(model.dual_coef_), 4096)))
    total, start = np.zeros((len(block), len(block)), order="F"), time.perf_counter()
    for done in range(0, rows, 4096):
        blas.dsyrk(1.0, block[:, : rows - done], beta=1.0, c=total, overwrite_c=1)
    bare = time.perf_counter() - start
    error = np.sqrt(np.mean((model.predict(fresh) - truth) ** 2))
    work, ratio = f"kernel fit, {rows:,} × 10, {len(block):,} centres", f"{seconds / bare:.2f}× the time"
    met = "yes" if seconds <= 1.5 * bare and memory < 1 else "no"
    return [work, "bare dsyrk", seconds, bare, ratio, "at most 1.5×, under 1 GB", error, "", memory, "", met]


def main():
    cases = {case.__name__: case for case in (ols, wide, ridge, scales, nystrom)}
    given = arguments(__doc__, only=[*cases, "blas"], shrink=1.0, repeats=1)
    if unknown := set(given.only) - {*cases, "blas"}:
        raise SystemExit(f"--only takes {', '.join(cases)} or blas, not {', '.join(unknown)}.")
    warnings.simplefilter("ignore", ConvergenceWarning)
    X, y = synthetic(200, 8, False)
    for model in (KernelRidge(), KernelRidge(n_centers=20), LeastSquares()):  # compiles the inner loops
        model.fit(X, y).bound(X)
    rows = [
        against_blas(given.shrink, given.repeats)
        if name == "blas"
        else against_peer(cases[name], given.data, given.shrink, given.repeats)
        for name in given.only
    ]
    header = "work|peer|demur s|peer s|ratio|target|demur RMSE|peer RMSE|demur GB|peer GB|met"
    show(header.split("|"), rows)


if __name__ == "__main__":
    main()
