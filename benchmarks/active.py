"""The labels that `suggest` needs to reach the test error of 300 random labels.

Each trial starts from a few random labels, then alternates a batch of picks with a refit, tuning included.
Errors are geometric means over trials, so that one wild extrapolation decides nothing, and the crossing is
interpolated between batches. `--rules widest` is the plain
alternative of always picking the row with the widest bound.
"""

import numpy as np
from common import LIBSVM, arguments, matrix, parallel, show
from scipy.stats import gmean

from demur import KernelRidge, LeastSquares, suggest
from demur.estimators.suggest import _pick

TARGET = 0.3
LEARNERS = {"kernel": KernelRidge, "linear": LeastSquares}
RULES = {
    "suggest": suggest,
    "widest": lambda model, X, n: _pick(model, X, model.leverage(X), n, 0, len(X)),
}


def run(args, name, trial):
    """The test MSE of random labels, and each rule's at each number of labels."""
    X, y = matrix(args.data, name)
    rng = np.random.default_rng([args.seed, trial])
    test, pool = np.split(rng.permutation(len(y)), [min(len(y) // 4, 2000)])
    pool = pool[: args.pool]

    def fit(rows):
        model = LEARNERS[args.learner]().fit(X[rows], y[rows])
        return model, np.square(model.predict(X[test]) - y[test]).mean()

    curves = {}
    for rule in args.rules:
        labelled = pool[: args.steps[0]]
        model, error = fit(labelled)
        curves[rule] = [error]
        for size in np.diff(args.steps):
            rest = pool[~np.isin(pool, labelled)]
            labelled = np.r_[labelled, rest[RULES[rule](model, X[rest], int(size))]]
            model, error = fit(labelled)
            curves[rule].append(error)
    return [fit(rng.choice(pool, args.labels, replace=False))[1] for _ in range(3)], curves


def needed(steps, curve, goal):
    """Where the curve falls to the goal for good; inf if it ends above it."""
    above = np.flatnonzero(curve > goal)
    if not len(above):
        return float(steps[0])
    if (i := above[-1]) == len(curve) - 1:
        return np.inf
    return float(np.interp(goal, curve[[i + 1, i]], [steps[i + 1], steps[i]]))


def main():
    small = {"bodyfat", "eunite2001", "housing", "mpg"}  # 300 labels would be most of their pool
    args = arguments(
        __doc__,
        sets=[
            *(name for name in LIBSVM if name not in small),
            "airfoil",
            "concrete",
            "power_plant",
            "kin-8nm",
        ],
        learner="kernel",
        rules=["suggest"],
        labels=300,
        steps=[30, 60, 100, 140, 180, 220, 260, 300, 360],
        pool=2000,
        trials=8,
        seed=0,
    )
    results = iter(parallel(run, [(args, name, trial) for name in args.sets for trial in range(args.trials)]))
    rows, counts = [], {rule: [] for rule in args.rules}
    for name in args.sets:
        goals, curves = zip(*(next(results) for _ in range(args.trials)), strict=True)
        rows.append([name])
        for rule in args.rules:
            curve = gmean([one[rule] for one in curves], axis=0) / gmean(goals, axis=None)
            counts[rule].append(count := needed(args.steps, curve, 1.0))
            text = f"{count:.0f}" if np.isfinite(count) else f"over {args.steps[-1]}"
            rows[-1] += [text, float(np.interp(args.labels, args.steps, curve))]
    parts = ("labels needed", f"MSE at {args.labels} / random's")
    show(["set", *(f"{rule}: {part}" for rule in args.rules for part in parts)], rows)

    summary = []
    for rule, found in counts.items():
        saved = 1 - np.median(found) / args.labels
        losses = [name for name, count in zip(args.sets, found, strict=True) if count > args.labels]
        summary.append([rule, f"{saved:.0%}" if np.isfinite(saved) else "none", ", ".join(losses) or "none"])
    show(["rule", f"median share of labels saved (target {TARGET:.0%})", "sets where it loses"], summary)


if __name__ == "__main__":
    main()
