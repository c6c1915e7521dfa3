"""The DELVE table: test error at each criterion's penalty, over that at each trial's best penalty.

Inputs and target are scaled to [0, 1]. Each trial trains on 100 random rows and tests on the rest, with a
Gaussian kernel of length scale 1, no intercept, and penalties from 1e-3 to 1e3 by decades.
"""

import argparse
from pathlib import Path as Folder

import numpy as np
from common import frame, matrix, parallel, show
from scipy import stats

from demur import KernelRidge
from demur.solvers import criteria
from demur.solvers.criteria import Curves, Path, best
from demur.solvers.kernels.kernel import Basis, Kernel
from demur.solvers.linalg.exact import ExactFactor, ExactProblem
from demur.solvers.rows import Rows

# RSIC, cross-validation and empirical Bayes, from Sugiyama's slides.
PUBLISHED = {
    "abalone": (1.0144, 1.0146, 1.0204),
    "housing": (1.0016, 1.0071, 1.1406),
    "bank-8fm": (1.0703, 1.0708, 1.0030),
    "bank-8nm": (1.0002, 1.0461, 1.0477),
    "bank-8fh": (1.0025, 1.0026, 1.0003),
    "bank-8nh": (1.0028, 1.2177, 1.4200),
    "kin-8fm": (1.0000, 1.0010, 1.4548),
    "kin-8nm": (1.0097, 1.0241, 1.0371),
    "kin-8fh": (1.0021, 1.0057, 1.2025),
    "kin-8nh": (1.0451, 1.0017, 1.0361),
}
CRITERIA = ("rsic", "loo", "evidence", "sic", "gcv", "auto")
POWERS = {"coef": 2, "rkhs": 1}
TARGETS = {("coef", "rsic"): 1.05, ("coef", "auto"): 1.025, ("rkhs", "auto"): 1.025}


def load(data, name):
    X, y = frame(data, name) if name == "abalone" else matrix(data, name)
    table = np.column_stack([X.select_dtypes("number") if name == "abalone" else X, y])
    table = (table - table.min(axis=0)) / np.where(np.ptp(table, axis=0) > 0, np.ptp(table, axis=0), 1)
    return Rows(table[:, :-1], table[:, -1], np.ones(len(table)))


def run(name, options):
    """Test errors (penalties, trials, rules), each over the mean error at the trials' best α."""
    rows = load(options.data, name)
    kernel = Kernel("rbf", np.zeros(rows.X.shape[1]), np.ones(rows.X.shape[1]))
    errors = np.empty((len(POWERS), options.trials, len(CRITERIA) + 1))
    for trial in range(options.trials):
        order = np.random.default_rng([options.seed, trial]).permutation(len(rows))
        train, test = rows[order[: options.rows]], rows[order[options.rows :][:8192]]
        for i, (penalty, power) in enumerate(POWERS.items()):
            problem = ExactProblem(Basis(kernel, train.X), train, options.intercept, power)
            factor = ExactFactor(problem, vectors=True)
            merged = problem.merged()  # as in KernelRidge, "auto" counts copies of a row as one row
            tuned = factor if len(merged.rows) == len(train) else ExactFactor(merged, vectors=True)
            alphas = criteria.grid(tuned.spectrum, tuned.floor) if options.fine else np.logspace(-3, 3, 7)
            error = np.square(factor.predict(test.X, alphas) - test.y[:, None]).mean(axis=0)
            plain, auto = Curves(factor, alphas), Curves(tuned, alphas)
            chosen = {
                key: best(Path(alphas, (auto if key == "auto" else plain)[key], key), warn=False)
                for key in CRITERIA
            }
            errors[i, trial] = [*error[np.searchsorted(alphas, list(chosen.values()))], error.min()]
            if trial == 0:
                model = KernelRidge(alphas, kernel="rbf", length_scale=1, standardize=False, penalty=penalty)
                model.set_params(fit_intercept=options.intercept).fit(train.X, train.y)
                assert model.alpha_ == chosen["auto"], "KernelRidge chooses otherwise than this script"
    return errors[..., :-1] / errors[..., -1:].mean(axis=1, keepdims=True)


def cells(ratios):
    """Mean ± standard error; bold for the best of the slides' three and any level with it by a t-test."""
    top = ratios[:, np.argmin(ratios[:, :3].mean(axis=0))]
    for j, column in enumerate(ratios.T):
        text = f"{column.mean():.4f} ± {stats.sem(column):.4f}"
        level = j < 3 and (np.array_equal(column, top) or stats.ttest_rel(column, top).pvalue > 0.05)
        yield f"**{text}**" if level else text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Folder, help="the folder that holds tables/")
    parser.add_argument("--sets", nargs="+", default=list(PUBLISHED))
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fine", action="store_true", help='use the grid of alpha="auto"')
    parser.add_argument("--intercept", action="store_true")
    options = parser.parse_args()
    ratios = np.array(parallel(run, [(name, options) for name in options.sets]))
    means = ratios.mean(axis=2)  # (sets, penalties, rules)

    published = np.array([PUBLISHED.get(name, (np.nan,) * 3) for name in options.sets])
    slides = [" / ".join(f"{v:.4f}" for v in row) for row in (*published, published.mean(axis=0))]
    slides = ["" if "nan" in text else text for text in slides]
    for i, penalty in enumerate(POWERS):
        table = [[name, *cells(ratios[s, i, :, :]), slides[s]] for s, name in enumerate(options.sets)]
        table.append(["mean", *(f"{v:.4f}" for v in means[:, i, :].mean(axis=0)), slides[-1]])
        show([f'penalty="{penalty}"', *CRITERIA, "slides: RSIC / CV / Bayes"], table)
    reached = [means[:, list(POWERS).index(p), CRITERIA.index(c)].mean() for p, c in TARGETS]
    table = [[*key, f"{value:.4f}", TARGETS[key]] for key, value in zip(TARGETS, reached, strict=True)]
    show(["penalty", "criterion", "mean", "target on DELVE, at most"], table)


if __name__ == "__main__":
    main()
