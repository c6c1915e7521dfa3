"""Seeking the best rows of a table: `suggest` beside a Gaussian process with expected improvement.

Both start from the same random runs, and pick a batch in each round from up to 1,000 rows. The figure is how
many of their picks are in the best twentieth. The peer has a Matérn kernel with a length scale for each
column. It is run two ways: on the noise-free function, taking each earlier pick of a batch to have come out
at its mean; and on the noisy values, taking the best of one ranking.
"""

from functools import partial

import numpy as np
from common import arguments, matrix, parallel, show
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

import demur

SIGNS = {"concrete": 1, "airfoil": -1, "energy": -1, "qsar_fish": 1, "mpg": 1, "housing": 1, "kin-8nm": 1}
SIGNS |= {"abalone": 1, "power_plant": 1, "bodyfat": -1, "space_ga": 1, "mg": 1}


def by_demur(X, y, pool, batch):
    return demur.suggest(demur.SelectiveRegressor().fit(X, y, order=False), pool, batch, maximize=True)


def by_expected_improvement(X, y, pool, batch, in_turn=True):
    kernel = ConstantKernel() * Matern(np.ones(X.shape[1]), nu=2.5) + WhiteKernel(0.1)
    y, picks = (y - y.mean()) / y.std(), []
    process = GaussianProcessRegressor(kernel).fit(X, y)
    for _ in range(batch):
        mean, deviation = process.predict(pool, return_std=True)
        deviation = np.sqrt(np.maximum(deviation**2 - in_turn * process.kernel_.k2.noise_level, 1e-12))
        z = (mean - y.max()) / deviation
        gain = deviation * (z * norm.cdf(z) + norm.pdf(z))
        if not in_turn:
            return np.argsort(-gain)[:batch]
        gain[picks] = -1
        picks.append(int(gain.argmax()))
        X, y = np.r_[X, pool[picks[-1:]]], np.r_[y, mean[picks[-1:]]]
        process = GaussianProcessRegressor(process.kernel_, optimizer=None).fit(X, y)
    return picks


def campaign(args, name, seed):
    X, y = matrix(args.data, name)
    order = np.random.default_rng(seed).permutation(len(y))[:1000]
    X, y = ((X - X.mean(axis=0)) / (X.std(axis=0) + 1e-12))[order], SIGNS[name] * y[order]
    found = []
    for pick in (by_demur, by_expected_improvement, partial(by_expected_improvement, in_turn=False)):
        done = np.arange(args.start)
        for _ in range(args.rounds):
            rest = np.setdiff1d(np.arange(len(y)), done)
            done = np.r_[done, rest[pick(X[done], y[done], X[rest], args.batch)]]
        found.append((y[done[args.start :]] >= np.quantile(y, 0.95)).sum())
    return found


def main():
    args = arguments(__doc__, sets=list(SIGNS), start=20, batch=5, rounds=4, seeds=4)
    jobs = [(args, name, 100 + seed) for name in args.sets for seed in range(args.seeds)]
    found = np.reshape(parallel(campaign, jobs), (len(args.sets), args.seeds, 3)).mean(axis=1)
    lines = [[name, *pair] for name, pair in zip(args.sets, found.tolist(), strict=True)]
    show(
        [f"hits in {args.batch * args.rounds} picks", "demur", "EI, in turn", "EI, at once"],
        [*lines, ["mean", *found.mean(axis=0).tolist()]],
    )


if __name__ == "__main__":
    main()
