"""How often a promise of 90% reliability at 95% confidence is broken, and how much it answers.

Each trial draws training rows, fits once for each calibration, and certifies both kinds of promise:
80% coverage, and a tolerance fixed beforehand by a pilot fit (the error that 96% of the pilot's best
60% of rows stay within). Few rows can seldom certify that tolerance, so a looser one is tried too.

The truth is the share within tolerance among answered rows that were not drawn, at most `--truth` of them.
That share has a binomial error of its own, about 0.5 points, which adds false alarms: "clearly" counts only
the trials where it is short by more than 1.645 such errors.

Besides tables, `--sets` takes simulations, which have their own sizes: repeated (200 rows, each three
times), groups (200 groups of 3), heavy (300 rows, t noise with 2 degrees) and wide (300 rows, 80 features).

With `--draws 4`, each "holdout" fit serves four trials: one on its own calibration rows, and three by
`calibrate` on as many fresh ones. The guarantee is conditional on the fit, so that tests the same claim.

`--cache FOLDER` keeps the fits, so that a run can be resumed. Empty it after any change to the model.
"""

from pathlib import Path

import joblib
import numpy as np
from common import arguments, matrix, parallel, show
from scipy import stats

import demur
from demur._base.files import atomic

SETS = ["cadata", "cpusmall", "diamonds", "kin-8nm", "power_plant", "protein"]
SIMULATED = {"repeated": 600, "groups": 600, "heavy": 300, "wide": 300}
ESTIMATORS = {"default": "BlendedRegressor", "kernel": "KernelRidge", "linear": "LeastSquares"}
ALLOWED = {"holdout": 0.05, "loo": 0.08}
RELIABILITY = 0.9
LOOSER = 1.3


def simulate(name, rows, size, rng):
    """Rows that come in units of `size`: copies, or members of a group that share a place and an offset."""
    unit = np.arange(rows) // size
    X = rng.normal(size=(unit[-1] + 1, 80 if name == "wide" else 5))[unit]
    noise = (rng.standard_t(2, rows) if name == "heavy" else rng.normal(size=rows))[unit]
    if name == "groups":
        X += 0.1 * rng.normal(size=X.shape)
        noise += 0.4 * rng.normal(size=rows)
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + X[:, 3] + 0.3 * np.exp(X[:, 4] / 2) * noise
    return X, y, unit if name == "groups" else None


def draw(args, name, rows, seed):
    """X, y and groups to fit on; X and y to judge on; and X and y to spare."""
    rng = np.random.default_rng(seed)
    if name in SIMULATED:
        training = simulate(name, rows, 3 if name in ("repeated", "groups") else 1, rng)
        return training, simulate(name, args.truth, 1, rng)[:2], None
    X, y = matrix(args.data, name)
    if len(y) < rows + 1000:
        raise SystemExit(f"{name} has {len(y)} rows, too few to train on {rows} and judge on the rest.")
    train, judges, spare = np.split(rng.permutation(len(y)), [rows, rows + args.truth])
    return (X[train], y[train], None), (X[judges], y[judges]), (X[spare], y[spare])


def fit(args, name, rows, calibration, seed, draws):
    """The calibration rows, the error and the uncertainty of each judging row, then more calibrations."""
    training, (new, truth), spare = draw(args, name, rows, seed)
    estimator = getattr(demur, ESTIMATORS[args.estimator])()
    model = demur.SelectiveRegressor(estimator, calibration=calibration, random_state=seed).fit(*training)
    prediction, score, _, problems = model._assess(new)  # predict and uncertainty, in one pass
    found = [model._calibration, np.abs(prediction - truth), np.where(problems == "", score, np.inf)]
    size = model.promise_.rows
    if draws > 1 and (spare is None or len(spare[1]) < size * (draws - 1)):
        raise ValueError(f"{name} has too few rows to spare. Lower --draws.")
    for start in range(0, size * (draws - 1), size):
        found.append(model.calibrate(*(part[start : start + size] for part in spare))._calibration)
    return found


def assess(args, name, rows, calibration, seed, draws=1):
    if not args.cache:
        return fit(args, name, rows, calibration, seed, draws)
    key = f"{args.estimator}-{args.truth}-{name}-{rows}-{calibration}-{seed}" + f"x{draws}" * (draws > 1)
    if not (kept := Path(args.cache, f"{key}.joblib")).exists():
        with atomic(kept) as scratch:
            joblib.dump(fit(args, name, rows, calibration, seed, draws), scratch)
    return joblib.load(kept)


def pilot(args, name, rows):
    _, errors, uncertainty = assess(args, name, rows, "loo", 10**6)
    return float(np.quantile(errors[np.argsort(uncertainty)[: int(0.6 * len(errors))]], 0.96))


def trials(args, name, rows, calibration, tolerance, seed, draws):
    """For each draw and kind of promise: broken, clearly broken, the share answered, and the tolerance."""
    first, errors, uncertainty, *more = assess(args, name, rows, calibration, seed, draws)

    def judge(promise, threshold):
        answered = uncertainty <= threshold
        count, within = answered.sum(), (errors[answered] <= promise.tolerance).sum()
        short = RELIABILITY * count - within
        error = np.sqrt(count * RELIABILITY * (1 - RELIABILITY))
        return [short > 0, short > 1.645 * error, answered.mean(), promise.tolerance]

    # These are the calls that `fit` makes for a target given in advance.
    targets = [(None, 0.8), (tolerance, None), (LOOSER * tolerance, None)]
    return [[judge(*held.certify(*target)) for target in targets] for held in (first, *more)]


def verdict(broken, count, allowed):
    if broken <= allowed * count:
        return "met"
    plausible = stats.binomtest(broken, count, allowed, alternative="greater").pvalue > 0.05
    return "within sampling error" if plausible else "MISSED"


def lines(args, name, rows, tolerance):
    for calibration in args.calibrations:
        draws = args.draws if calibration == "holdout" else 1
        jobs = [(args, name, rows, calibration, tolerance, s, draws) for s in range(args.trials // draws)]
        outcomes = np.concatenate(parallel(trials, jobs))
        cells = [f"{b:.1%} ({c:.1%}), {a:.0%}" for b, c, a, _ in outcomes.mean(axis=0)]
        judged = verdict(round(outcomes[:, :, 0].sum(axis=0).max()), len(outcomes), ALLOWED[calibration])
        line = [name, rows, calibration, f"{np.median(outcomes[:, 0, 3]):.4g}", *cells, judged]
        print(*line, sep=" | ", flush=True)
        yield line


def main():
    args = arguments(
        __doc__,
        sets=[*SETS, *SIMULATED],
        sizes=[300, 2000],
        trials=200,
        truth=4000,
        calibrations=list(ALLOWED),
        estimator="default",
        draws=1,
        cache="",
    )
    if args.estimator not in ESTIMATORS or not set(args.calibrations) <= set(ALLOWED):
        raise SystemExit(f"--estimator takes {', '.join(ESTIMATORS)}; --calibrations takes holdout and loo.")
    cases = [(name, rows) for rows in args.sizes for name in args.sets if name not in SIMULATED]
    cases += [(name, SIMULATED[name]) for name in args.sets if name in SIMULATED]
    tolerances = parallel(pilot, [(args, *case) for case in cases])
    results = [line for case, t in zip(cases, tolerances, strict=True) for line in lines(args, *case, t)]
    print(f"\n{args.trials} trials a line, estimator: {args.estimator}. Allowed to break: {ALLOWED}\n")
    print("Each promise has: broken (clearly broken), share answered.\n")
    given = ["given 80% coverage", "given a tolerance", f"given {LOOSER} times that"]
    show(["set", "rows", "calibration", "median tolerance at 80%", *given, "target"], results)


if __name__ == "__main__":
    main()
