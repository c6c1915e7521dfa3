"""The time to choose among 30 penalties and fit, at a fixed Gaussian kernel, beside cross-validation.

`peers`: each tuner is timed once, after a warm-up. Each of demur's choices is checked
against that of double precision alone. `reduction`: SIC beside a bare dsytrd. `targets`: 50 on the same rows.
"""

from unittest import mock

import numpy as np
from common import arguments, matrix, show, timed
from himalaya.kernel_ridge import KernelRidgeCV
from scipy.linalg import lapack
from scipy.spatial.distance import cdist
from sklearn import kernel_ridge
from sklearn.model_selection import GridSearchCV

from demur import KernelRidge, LeastSquares
from demur._utils.compiled import always_compile

# How many times faster than scikit-learn and than himalaya.
TARGETS = {"sic": (50, 28), "loo": (14, 8)}


def main():
    options = arguments(
        __doc__,
        set="kin-8nm",
        rows=3000,
        penalties=30,
        targets=50,
        only=["reduction", "peers"],
        criteria=["sic", "loo", "gcv", "rsic"],
    )
    always_compile()  # or the small warm-up would leave Numba's start, about a second, to the first timed fit
    X, y = matrix(options.data, options.set)
    X, y = (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std()
    train, test = np.split(np.random.default_rng(0).permutation(len(y))[: 2 * options.rows], [options.rows])
    alphas, scale = np.logspace(-4, 2, options.penalties), np.sqrt(X.shape[1])
    gamma = 1 / (2 * scale**2)

    def measure(model, y=y, repeats=1):
        model.fit(X[train[:50]], y[train[:50]])  # loads compiled code
        seconds, _ = timed(lambda: model.fit(X[train], y[train]), repeats)
        return seconds, float(np.sqrt(np.mean((model.predict(X[test]) - y[test]) ** 2)))

    ridge = kernel_ridge.KernelRidge(kernel="rbf", gamma=gamma)
    peers = {
        "scikit-learn": GridSearchCV(ridge, {"alpha": alphas}, cv=5, scoring="neg_mean_squared_error"),
        "himalaya": KernelRidgeCV(alphas, kernel="rbf", kernel_params={"gamma": gamma}, cv=5),
    }
    fixed = {"kernel": "rbf", "length_scale": scale, "standardize": False, "fit_intercept": False}

    if "reduction" in options.only:
        K = np.exp(-gamma * cdist(X[train], X[train], "sqeuclidean"))

        def reduction(copy):
            return timed(lambda: lapack.dsytrd(copy.T, lower=1, lwork=64 * len(K), overwrite_a=1))[0]

        ours = measure(KernelRidge(alphas, criterion="sic", **fixed), repeats=3)[0]
        bare = min(reduction(K.copy()) for _ in range(3))
        print(f"SIC takes {ours / bare:.2f} times a bare dsytrd, each the best of three.\n")

    if "targets" in options.only:
        rng, lines = np.random.default_rng(0), []
        Y = np.sin(X @ rng.normal(size=(X.shape[1], options.targets)) / 3)
        Y += rng.normal(size=Y.shape) * rng.random(options.targets)
        models = {
            "KernelRidge, a fixed kernel": KernelRidge(alphas, **fixed),
            "KernelRidge": KernelRidge(),
            "LeastSquares": LeastSquares(),
            "LeastSquares, tuned": LeastSquares(alphas),
            "himalaya": peers["himalaya"],
        }
        for name, model in models.items():
            one, many = measure(model, Y[:, 0])[0], measure(model, Y)
            lines.append([name, one, *many, many[0] / one])
        show(["model", "one target, s", f"{options.targets} targets, s", "test RMSE", "ratio"], lines)

    if "peers" in options.only:
        results = {name: measure(model) for name, model in peers.items()}
        table = [[f"{name}, 5-fold", *result, "", "", ""] for name, result in results.items()]
        for criterion in options.criteria:
            model, double = (KernelRidge(alphas, criterion=criterion, **fixed) for _ in range(2))
            seconds, error = measure(model)
            with mock.patch.object(KernelRidge, "_mixed", return_value=None):
                same = double.fit(X[train], y[train]).alpha_ == model.alpha_
            gains = [
                f"{theirs / seconds:.1f}" + (f" (target {target})" if target else "")
                for (theirs, _), target in zip(results.values(), TARGETS.get(criterion, (0, 0)), strict=True)
            ]
            table.append([f"demur, {criterion}", seconds, error, *gains, "yes" if same else "NO"])
        faster = [f"times faster than {name}" for name in peers]
        show(["tuner", "seconds", "test RMSE", *faster, "same penalty as in double"], table)


if __name__ == "__main__":
    main()
