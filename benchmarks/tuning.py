"""The time to choose among 30 penalties and fit, at a fixed Gaussian kernel, beside cross-validation.

Each is timed once, after a warm-up. The second table is for 50 targets on the same rows.
"""

import numpy as np
from common import arguments, matrix, show, timed
from himalaya.kernel_ridge import KernelRidgeCV
from scipy.linalg import lapack
from scipy.spatial.distance import cdist
from sklearn import kernel_ridge
from sklearn.model_selection import GridSearchCV

from demur import KernelRidge, LeastSquares

# How many times faster than scikit-learn and than himalaya.
TARGETS = {"sic": (30, 18), "loo": (14, 8)}


def main():
    options = arguments(
        __doc__,
        set="kin-8nm",
        rows=3000,
        penalties=30,
        targets=50,
        only="all",
        criteria=["sic", "loo", "gcv", "rsic"],
    )
    X, y = matrix(options.data, options.set)
    X, y = (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std()
    train, test = np.split(np.random.default_rng(0).permutation(len(y))[: 2 * options.rows], [options.rows])
    alphas, scale = np.logspace(-4, 2, options.penalties), np.sqrt(X.shape[1])
    gamma = 1 / (2 * scale**2)

    def measure(model, y=y):
        model.fit(X[train[:50]], y[train[:50]])  # loads compiled code
        seconds, _ = timed(lambda: model.fit(X[train], y[train]))
        return seconds, float(np.sqrt(np.mean((model.predict(X[test]) - y[test]) ** 2)))

    ridge = kernel_ridge.KernelRidge(kernel="rbf", gamma=gamma)
    peers = {
        "scikit-learn": GridSearchCV(ridge, {"alpha": alphas}, cv=5, scoring="neg_mean_squared_error"),
        "himalaya": KernelRidgeCV(alphas, kernel="rbf", kernel_params={"gamma": gamma}, cv=5),
    }
    fixed = {"kernel": "rbf", "length_scale": scale, "standardize": False, "fit_intercept": False}
    rng = np.random.default_rng(0)
    Y = np.sin(X @ rng.normal(size=(X.shape[1], options.targets)) / 3) + rng.normal(
        size=(len(X), options.targets)
    ) * rng.random(options.targets)
    K = np.exp(-gamma * cdist(X[train], X[train], "sqeuclidean"))
    sic = KernelRidge(alphas, criterion="sic", **fixed)

    def reduction(copy):
        return timed(lambda: lapack.dsytrd(copy.T, lower=1, lwork=64 * len(K), overwrite_a=1))[0]

    ours, bare = np.min([(measure(sic)[0], reduction(K.copy())) for _ in range(3)], axis=0)
    print(f"SIC takes {ours / bare:.2f} times a bare dsytrd, each the best of three.\n")
    if options.only == "reduction":
        return
    lines = []
    for model in (
        KernelRidge(alphas, **fixed),
        KernelRidge(),
        LeastSquares(),
        LeastSquares(alphas),
        peers["himalaya"],
    ):
        one, many = measure(model, Y[:, 0])[0], measure(model, Y)
        lines.append(
            [
                type(model).__name__ + " tuned" * (np.ndim(getattr(model, "alpha", 0)) > 0),
                one,
                *many,
                many[0] / one,
            ]
        )
    show(["model", "one target, s", f"{options.targets} targets, s", "test RMSE", "ratio"], lines)
    if options.only == "targets":
        return
    results = {name: measure(model) for name, model in peers.items()}
    table = [[f"{name}, 5-fold", *result, "", ""] for name, result in results.items()]
    for criterion in options.criteria:
        seconds, error = measure(KernelRidge(alphas, criterion=criterion, **fixed))
        gains = [
            f"{theirs / seconds:.1f}" + (f" (target {target})" if target else "")
            for (theirs, _), target in zip(results.values(), TARGETS.get(criterion, (0, 0)), strict=True)
        ]
        table.append([f"demur, {criterion}", seconds, error, *gains])
    show(
        ["tuner", "seconds", "test RMSE", *(f"times faster than {name}" for name in peers)],
        table,
    )


if __name__ == "__main__":
    main()
