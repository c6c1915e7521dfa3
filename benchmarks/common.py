"""What the benchmarks share: arguments, the public tables, timing and Markdown output."""

import argparse
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

IMAGES = Path(__file__).parent.parent / "docs" / "images"
LIBSVM = "abalone bodyfat cadata cpusmall eunite2001 housing mg mpg space_ga yearmsd_subset12".split()  # noqa: SIM905
SETS = [
    *("abalone", "airfoil", "ames", "bank-8fm", "bank-8nh", "cadata", "concrete", "cpusmall", "diamonds"),
    *("energy", "esol", "insurance", "kin-8nm", "kin40k", "mg", "mpg", "power_plant", "protein"),
    *("qsar_fish", "space_ga", "wine_red"),
]


def arguments(description, data=True, **defaults):
    """Parse the data folder, and one flag for each default. A list default takes several values."""
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("data", type=Path, help="the folder that holds tables/")
    for name, default in defaults.items():
        many = isinstance(default, list)
        kind = type(default[0] if many else default)
        parser.add_argument(f"--{name}", type=kind, default=default, nargs="+" if many else None)
    return parser.parse_args()


def frame(data, name):
    """A table's features as a frame, and its last column as the target."""
    table = pd.read_csv(data / "tables" / f"{name}.csv.gz")
    return table.iloc[:, :-1], table.iloc[:, -1].to_numpy(float)


@cache
def matrix(data, name):
    """The same with text columns one-hot and gaps filled by the median."""
    X, y = frame(data, name)
    X = pd.get_dummies(X, dtype=float, drop_first=True)
    return np.ascontiguousarray(X.fillna(X.median()), dtype=float), y


def split(data, name, rows, seed, share=0.7):
    """X and y to train on, then to test on: a share and the rest, capped unless `rows` is 0."""
    X, y = matrix(data, name)
    groups = np.unique(X, axis=0, return_inverse=True)[1]
    rank = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    order = np.argsort(rank, kind="stable")
    first = rank[order[min(int(share * len(y)), rows or len(y))]]
    train, test = order[rank[order] < first], order[rank[order] >= first][: 3000 if rows else None]
    y = y / y.std()
    return X[train], y[train], X[test], y[test]


def timed(work, repeats=1):
    """The least time of `repeats` calls, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def _quietly(work, job):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return work(*job)


def parallel(work, jobs):
    """work(*job) for each job, one single-threaded process to a core."""
    return Parallel(n_jobs=-1)(delayed(_quietly)(work, job) for job in jobs)


def show(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(f"{v:.3f}" if isinstance(v, float) else str(v) for v in row) + " |")
    print(flush=True)
