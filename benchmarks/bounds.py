"""How often each risk_bound breaks its claim, and how wide it is.

A table is the population, and training rows are drawn from it with replacement. The best model is the fit to
the whole population, with the trial's kernel and its penalty per row. One row outside its bound breaks the
claim. An infinite bound cannot break, so those are counted too. `tuned` is `KernelRidge()`, `untuned` fixes
its kernel and penalty, and `linear` is `LeastSquares()`. The last table has the default rule's worst case.
"""

import numpy as np
import pandas as pd
from common import LIBSVM, arguments, matrix, parallel, show

from demur import KernelRidge, LeastSquares
from demur.solvers.bounds import RULES
from demur.solvers.kernels.kernel import Basis
from demur.solvers.linalg.exact import ExactProblem, solve
from demur.solvers.rows import Rows


def learner(kind, size, features):
    if kind == "untuned":
        return KernelRidge(size / 300, kernel="rbf", length_scale=features**0.5, standardize=False)
    return KernelRidge() if kind == "tuned" else LeastSquares()


def best(model, X, y, size):
    """What the best model of the fitted model's class predicts for the population."""
    if isinstance(model, LeastSquares):
        return LeastSquares().fit(X, y).predict(X)
    basis = Basis(model._basis.kernel, X)
    fit = solve(ExactProblem(basis, Rows(X, y, np.ones(len(y))), True), model.alpha_ * len(y) / size)
    return basis.combine(X, fit.coef) + fit.intercept


def run(args, kind, name, size, trials):
    X, y = matrix(args.data, name)
    rng, target, records = np.random.default_rng([args.seed, size]), None, []
    if kind != "linear":
        kept = rng.permutation(len(y))[: args.population]
        X, y = X[kept], y[kept]
        X = (X - X.mean(axis=0)) / np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
    for _ in range(trials):
        train = rng.integers(len(y), size=size)
        model = learner(kind, size, X.shape[1]).fit(X[train], y[train])
        if target is None or kind == "tuned":
            target = best(model, X, y, size)
        # The bound is √(slack·leverage), so one pass over the population serves every rule.
        leverage = model.leverage(X)
        record = {rule: model.slack(args.confidence, rule) for rule in RULES}
        record["needed"] = (np.square(model.predict(X) - target) / leverage).max()
        record["unit"] = np.median(leverage) / y.var()
        records.append({"kind": kind, "set": name, "rows": size, **record})
    return pd.DataFrame(records)


def broken(trials, rule):
    return (trials["needed"] > trials[rule]).mean()


def width(trials, rule):
    """The median ratio to the gaussian band, over trials in which that is finite."""
    return np.sqrt(trials[rule] / trials["gaussian"])[np.isfinite(trials["gaussian"])].median()


def table(trials, keys):
    rows = [
        [
            *key,
            len(part),
            *(f"{broken(part, rule):.1%}, {width(part, rule):.2f}" for rule in RULES),
            f"{np.isinf(part['auto']).mean():.0%}",
            float(np.sqrt(part["auto"] * part["unit"]).median()),
        ]
        for key, part in trials.groupby(keys)
    ]
    rules = [f"{rule}: broken, width" for rule in RULES]
    show([*keys, "trials", *rules, "auto infinite", "auto's median bound / sd(y)"], rows)


def verdict(trials):
    """How often "auto" breaks on its worst table, and its width over the gaussian band's."""
    rows = []
    for (kind, size), part in trials.groupby(["kind", "rows"]):
        sets = pd.DataFrame(
            [(name, broken(one, "auto"), width(one, "auto")) for name, one in part.groupby("set")],
            columns=["set", "broken", "width"],
        )
        worst, widest = (sets.sort_values(by, na_position="first").iloc[-1] for by in ("broken", "width"))
        rows.append(
            [
                kind,
                size,
                len(part) // len(sets),
                f"{broken(part, 'auto'):.1%}",
                f"{worst['broken']:.1%}, {worst['set']}",
                float(sets["width"].median()),
                f"{widest['width']:.2f}, {widest['set']}",
            ]
        )
    show(["kind", "rows", "trials a table", "auto broken", "worst table", "median width", "widest"], rows)


def main():
    args = arguments(
        __doc__,
        sets=LIBSVM,
        kinds=["linear", "untuned", "tuned"],
        sizes=[30, 100, 1000],
        trials=200,
        kernel_trials=[60, 40, 4],
        population=1200,
        confidence=0.95,
        seed=0,
        dump="",
    )
    if set(args.kinds) != {"linear"} and len(args.kernel_trials) < len(args.sizes):
        raise SystemExit("Give --kernel_trials one number for each of --sizes.")
    jobs = [
        (args, kind, name, size, args.trials if kind == "linear" else args.kernel_trials[i])
        for kind in args.kinds
        for name in args.sets
        for i, size in enumerate(args.sizes)
    ]
    trials = pd.concat(parallel(run, jobs), ignore_index=True)
    if args.dump:
        trials.to_csv(args.dump, index=False)
    print("Width is relative to the gaussian band.\n")
    table(trials, ["kind", "set", "rows"])
    table(trials, ["kind", "rows"])
    verdict(trials)


if __name__ == "__main__":
    main()
