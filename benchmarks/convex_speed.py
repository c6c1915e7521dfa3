"""Tuning over ten penalties with a fixed Gaussian kernel, beside scikit-learn's five-fold searches."""

import warnings

import numpy as np
from common import arguments, matrix, show, timed
from sklearn.linear_model import LassoCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVR

from demur import EpsilonSVR, HuberSVR, SparseKernelRegressor

ALPHAS = np.logspace(-3, 1.5, 10)
EPSILON = 0.1


def compare(X, y, rows):
    train, test = np.split(
        np.random.default_rng(0).permutation(len(y))[: rows + 3000], [min(rows, len(y) * 3 // 4)]
    )
    X, y = (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1), (y - y.mean()) / y.std()
    scale = np.sqrt(X.shape[1])
    gamma, fixed = 1 / (2 * scale**2), {"kernel": "rbf", "length_scale": scale, "standardize": False}

    def measure(model, features=X):
        seconds, _ = timed(lambda: model.fit(features[train], y[train]))
        return seconds, np.sqrt(np.mean((model.predict(features[test]) - y[test]) ** 2))

    grid = {"C": 1 / (2 * ALPHAS)}
    svr = measure(GridSearchCV(SVR(gamma=gamma, epsilon=EPSILON), grid, scoring="neg_mean_squared_error"))
    lasso = measure(LassoCV(alphas=ALPHAS / (2 * len(train))), rbf_kernel(X, X[train], gamma=gamma))
    for model, peer, target in [
        (HuberSVR(ALPHAS, criterion="sic", **fixed), svr, 5),
        (EpsilonSVR(ALPHAS, epsilon=EPSILON, criterion="basic", **fixed), svr, 1),
        (SparseKernelRegressor(ALPHAS, criterion="basic", **fixed), lasso, 1),
        (SparseKernelRegressor(ALPHAS, criterion="cv", **fixed), lasso, 1),
    ]:
        model.fit(X[:50], y[:50])  # loads the compiled loops
        seconds, error = measure(model)
        label = f"{type(model).__name__}, {model.criterion}"
        yield [label, seconds, peer[0], peer[0] / seconds, f"≥ {target}", error / peer[1], "≤ 1.03"]


def main():
    args = arguments(__doc__, sets=["abalone", "airfoil", "kin-8nm", "power_plant", "space_ga"], rows=1000)
    warnings.simplefilter("ignore")
    table = [[name, *row] for name in args.sets for row in compare(*matrix(args.data, name), args.rows)]
    show(["set", "learner", "seconds", "peer's", "speed-up", "target", "RMSE over peer's", "target"], table)


if __name__ == "__main__":
    main()
