"""Gross outliers in y: the test error on clean rows, over what the same learner gets with no outliers.

A share of the training targets is moved by 5 to 10 deviations of y, up or down at random.
"""

import numpy as np
from common import arguments, matrix, parallel, show

from demur import HuberSVR, KernelRidge

LEARNERS = (HuberSVR, KernelRidge)


def trial(data, name, rows, share, seed):
    X, y = matrix(data, name)
    rng = np.random.default_rng(seed)
    train, test = np.split(rng.permutation(len(y))[: rows + 2000], [min(rows, len(y) * 3 // 4)])
    dirty, hit = y[train], round(share * len(train))
    dirty[:hit] += y.std() * rng.uniform(5, 10, hit) * rng.choice([-1, 1], hit)
    return [
        np.sqrt(np.mean((learner().fit(X[train], targets).predict(X[test]) - y[test]) ** 2)) / y.std()
        for learner in LEARNERS
        for targets in (y[train], dirty)
    ]


def main():
    sets = ["abalone", "airfoil", "concrete", "housing", "power_plant"]
    args = arguments(__doc__, sets=sets, rows=600, share=0.1, trials=5)
    table = []
    for name in args.sets:
        jobs = [(args.data, name, args.rows, args.share, seed) for seed in range(args.trials)]
        clean, dirty, ridge, ridge_dirty = np.mean(parallel(trial, jobs), axis=0)
        table.append([name, clean, dirty, dirty / clean, "≤ 1.15", ridge, ridge_dirty])
    print("Test RMSE, in deviations of y.\n")
    show(
        ["set", "HuberSVR, clean", "with outliers", "ratio", "target", "KernelRidge, clean", "with outliers"],
        table,
    )


if __name__ == "__main__":
    main()
