"""How often a promise of 90% reliability at 95% confidence is broken, and how much it answers.

Each trial draws training rows, fits once for each calibration, and certifies both kinds of promise:
80% coverage, and a tolerance fixed beforehand by a pilot fit (the error that 96% of the pilot's best
60% of rows stay within). The truth is the share within tolerance among answered rows that were not
drawn, at most `--truth` of them. That share has a binomial error of its own, about 0.5 points, which
adds false alarms: "clearly" counts only the trials where it is short by more than 1.645 such errors.

Besides tables, `--sets` takes simulations, which have their own sizes: repeated (200 rows, each three
times), groups (200 groups of 3), heavy (300 rows, t noise with 2 degrees) and wide (300 rows, 80 features).

`--cache FOLDER` keeps the fits, so that a run can be resumed. Empty it after any change to the model.
"""

import warnings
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
    """X, y and groups to fit on, then X and y to judge on."""
    rng = np.random.default_rng(seed)
    if name in SIMULATED:
        training = simulate(name, rows, 3 if name in ("repeated", "groups") else 1, rng)
        return *training, *simulate(name, args.truth, 1, rng)[:2]
    X, y = matrix(args.data, name)
    if len(y) < rows + 1000:
        raise SystemExit(f"{name} has {len(y)} rows, too few to train on {rows} and judge on the rest.")
    train, rest = np.split(rng.permutation(len(y))[: rows + args.truth], [rows])
    return X[train], y[train], None, X[rest], y[rest]


def assess(args, name, rows, calibration, seed):
    """A fit's calibration rows, then its error and its uncertainty on each row that judges it."""
    if not args.cache:
        return fit(args, name, rows, calibration, seed)
    kept = Path(args.cache, f"{args.estimator}-{args.truth}-{name}-{rows}-{calibration}-{seed}.joblib")
    if not kept.exists():
        with atomic(kept) as scratch:
            joblib.dump(fit(args, name, rows, calibration, seed), scratch)
    return joblib.load(kept)


def fit(args, name, rows, calibration, seed):
    X, y, groups, new, truth = draw(args, name, rows, seed)
    estimator = getattr(demur, ESTIMATORS[args.estimator])()
    model = demur.SelectiveRegressor(estimator, calibration=calibration, random_state=seed)
    model.fit(X, y, groups=groups)
    prediction, score, _, problems = model._assess(new)  # predict and uncertainty, in one pass
    return model._calibration, np.abs(prediction - truth), np.where(problems == "", score, np.inf)


def pilot(args, name, rows):
    with warnings.catch_warnings(action="ignore"):
        _, errors, uncertainty = assess(args, name, rows, "loo", 10**6)
    return float(np.quantile(errors[np.argsort(uncertainty)[: int(0.6 * len(errors))]], 0.96))


def trial(args, name, rows, calibration, tolerance, seed):
    """For each kind of promise: certified, broken, clearly broken, and the share answered."""
    held, errors, uncertainty = assess(args, name, rows, calibration, seed)
    outcomes = []
    # This is the call that `fit` makes for a target given in advance.
    for promise, threshold in (
        held.certify(None, 0.8),
        held.certify(tolerance, None),
    ):
        answered = uncertainty <= threshold
        count, within = answered.sum(), (errors[answered] <= promise.tolerance).sum()
        short = RELIABILITY * count - within
        error = np.sqrt(count * RELIABILITY * (1 - RELIABILITY))
        outcomes.append([promise.certified, short > 0, short > 1.645 * error, answered.mean()])
    return outcomes


def lines(args, name, rows):
    tolerance = pilot(args, name, rows)
    for calibration in args.calibrations:
        jobs = [(args, name, rows, calibration, tolerance, seed) for seed in range(args.trials)]
        totals = np.sum(parallel(trial, jobs), axis=0)
        for kind, total in zip(["coverage 80%", f"tolerance {tolerance:.3g}"], totals, strict=True):
            allowed, broken = ALLOWED[calibration], round(total[1])
            plausible = stats.binomtest(broken, args.trials, allowed, alternative="greater").pvalue > 0.05
            verdict = (
                "met"
                if broken <= allowed * args.trials
                else "within sampling error"
                if plausible
                else "MISSED"
            )
            shares = (f"{share:.1%}" for share in total / args.trials)
            line = [name, rows, calibration, kind, *shares, f"at most {allowed:.0%} broken", verdict]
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
        cache="",
    )
    if args.estimator not in ESTIMATORS or not set(args.calibrations) <= set(ALLOWED):
        raise SystemExit(f"--estimator takes {', '.join(ESTIMATORS)}; --calibrations takes holdout and loo.")
    cases = [
        (name, rows)
        for name in args.sets
        for rows in ([SIMULATED[name]] if name in SIMULATED else args.sizes)
    ]
    results = [
        line for name, rows in sorted(cases, key=lambda case: case[1]) for line in lines(args, name, rows)
    ]
    print(f"\n{args.trials} trials a line, estimator: {args.estimator}\n")
    header = [
        "set",
        "rows",
        "calibration",
        "given",
        "certified",
        "broken",
        "clearly",
        "answered",
        "target",
        "",
    ]
    show(header, results)


if __name__ == "__main__":
    main()
