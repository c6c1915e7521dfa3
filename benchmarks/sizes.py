"""The default model beside CatBoost at every size: time, error, file and memory. See cost.py for the peer.

Each size uses the tables that have the rows for it, and the figures are medians over those. 200,000 rows are
simulated. Memory is the peak of a process that only fits, on the first table of each size.
"""

import multiprocessing
import resource

import numpy as np
from common import arguments, matrix, show, split
from cost import CatBoost, measure, megabytes

import demur

SIZES = [300, 1000, 2000, 4000, 8000, 12_000, 30_000, 50_000, 200_000]


def rows_of(data, name, rows):
    if name != "simulated":
        return split(data, name, rows, 0, 0.94)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows + 3000, 12))
    y = np.sin(2 * X[:, 0]) * X[:, 1] + np.abs(X[:, 2:6].sum(axis=1)) + (X[:, 6] > 0.5) * X[:, 7]
    y += 0.3 * np.exp(X[:, 8] / 2) * rng.normal(size=len(X))
    return X[:rows], y[:rows], X[rows:], y[rows:]


def peak(data, name, rows):
    demur.SelectiveRegressor().fit(*rows_of(data, name, rows)[:2])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main():
    args = arguments(__doc__, sets=["protein", "diamonds", "kin40k", "cadata", "power_plant"], sizes=SIZES)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        tables = {
            n: [s for s in args.sets if 0.94 * len(matrix(args.data, s)[1]) >= n] or ["simulated"]
            for n in args.sizes
        }
        peaks = [pool.apply(peak, (args.data, names[0], rows)) for rows, names in tables.items()]
    for model in (demur.SelectiveRegressor(), CatBoost()):
        measure(model, *split(args.data, "concrete", 200, 0))
    lines = []
    for (rows, names), memory in zip(tables.items(), peaks, strict=True):
        found = []
        for name in names:
            model, table = demur.SelectiveRegressor(), rows_of(args.data, name, rows)
            ours, theirs = np.array(measure(model, *table)), measure(CatBoost(), *table)
            found.append([*ours / theirs, ours[1], megabytes(model)])
            print(rows, name, *np.round(found[-1], 2), flush=True)
        lines.append([rows, len(names), *np.median(found, axis=0)[:4], np.max(found, axis=0)[4], memory])
    show(["rows", "tables", "error", "fit", "decide", "fit, s", "largest file, MB", "memory, GB"], lines)


if __name__ == "__main__":
    main()
