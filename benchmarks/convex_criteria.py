"""Which criterion "auto" should be: test MSE at each one's penalty, over that at the grid's best penalty."""

import numpy as np
from common import arguments, matrix, parallel, show

from demur import EpsilonSVR, HuberSVR, SparseKernelRegressor

CRITERIA = {
    HuberSVR: ["sic", "basic", "cv"],
    EpsilonSVR: ["basic", "cv"],
    SparseKernelRegressor: ["basic", "cv"],
}


def trial(data, name, rows, seed):
    X, y = matrix(data, name)
    order = np.random.default_rng(seed).permutation(len(y))[: rows + 1000]
    train, test = np.split(order, [min(rows, len(y) * 3 // 4)])

    def fit(model):
        return model.fit(X[train], y[train])

    ratios = []
    for learner, criteria in CRITERIA.items():
        first = fit(learner(criterion="cv"))
        fixed, alphas = {"kernel": first.kernel_, "length_scale": first.length_scale_}, first.path_.alphas
        errors = np.array(
            [np.mean((fit(learner(a, **fixed)).predict(X[test]) - y[test]) ** 2) for a in alphas]
        )
        chosen = [fit(learner(alphas, criterion=c, **fixed)).path_.scores.argmin() for c in criteria]
        ratios.extend(errors[chosen] / errors.min())
    return ratios


def main():
    sets = [
        "abalone",
        "airfoil",
        "bank-8nm",
        "concrete",
        "energy",
        "housing",
        "kin-8nm",
        "mg",
        "mpg",
        "space_ga",
    ]
    args = arguments(__doc__, sets=sets, rows=300, trials=4)
    means = [
        np.mean(parallel(trial, [(args.data, name, args.rows, seed) for seed in range(args.trials)]), axis=0)
        for name in args.sets
    ]
    header = [f"{learner.__name__}, {c}" for learner, criteria in CRITERIA.items() for c in criteria]
    rows = zip([*args.sets, "mean"], [*means, np.mean(means, axis=0)], strict=True)
    show(["set", *header], [[name, *row] for name, row in rows])


if __name__ == "__main__":
    main()
