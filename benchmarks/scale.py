"""Growth with the rows: `decide`, `demur fit` on Parquet, and Dask's speed-up.

python benchmarks/scale.py [--only decide file dask] [--shrink 0.01]
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import cache
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from common import arguments, show, timed
from speed import synthetic

from demur import KernelRidge, SelectiveRegressor

FEATURES = 10


def verdict(met):
    return "yes" if met else "no"


@cache
def default_model(shrink):
    X, y = synthetic(max(int(2000 * shrink), 200), FEATURES, False)
    model = SelectiveRegressor().fit(X, y)
    model.decide(X)  # compiles the inner loops
    return model


def decide(shrink):
    """Working memory is the peak of what is allocated, less the decisions returned."""
    model, sizes, times, memory = default_model(shrink), (int(1e5 * shrink), int(1e6 * shrink)), [], []
    for rows in sizes:
        X = synthetic(rows, FEATURES, False, seed=1)[0]
        times.append(timed(lambda X=X: model.decide(X))[0])
        tracemalloc.start()  # slows allocation, so it has a run of its own
        decisions = model.decide(X)
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert all(len(entry) == rows for entry in decisions.entries.values())
        memory.append((peak - kept) / 1e6)
    ratio = times[1] / times[0]
    return [
        f"`decide`, {sizes[1]:,} rows against {sizes[0]:,}",
        f"{times[1]:.1f} s against {times[0]:.1f} s: {ratio:.1f}×",
        f"{memory[1]:.0f} MB against {memory[0]:.0f} MB",
        "at most 11×, no growth in working memory",
        verdict(ratio <= 11 and memory[1] <= 1.1 * memory[0] + 1),
    ]


def write_parquet(path, rows):
    names = [*(f"x{i}" for i in range(FEATURES)), "y"]
    schema = pa.schema(dict.fromkeys(names, pa.float64()))
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for start in range(0, rows, 500_000):
            X, y = synthetic(min(500_000, rows - start), FEATURES, True, seed=start)
            writer.write_table(pa.table([*X.T, y], names=names))


def run(*words):
    """The seconds and the peak resident GB of a demur command."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen([sys.executable, "-m", "demur", *words], stdout=subprocess.DEVNULL) as child:
        process = psutil.Process(child.pid)
        while child.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
    if child.returncode:
        raise SystemExit(f"demur {' '.join(map(os.fspath, words))} failed.")
    return time.perf_counter() - start, peak / 1e9


def file(shrink):
    sizes, results = (int(2e6 * shrink), int(2e7 * shrink)), []
    with tempfile.TemporaryDirectory(prefix="demur-scale-") as folder:
        table, model = Path(folder, "rows.parquet"), Path(folder, "model.demur")
        for rows in (1000, *sizes):  # the first compiles the inner loops
            write_parquet(table, rows)
            results.append(run("fit", table, "--target", "y", "--model", "linear", "-o", model, "--quiet"))
    _, (short, small), (long, large) = results
    return [
        f"`demur fit --model linear`, {sizes[1]:,} Parquet rows against {sizes[0]:,}",
        f"{long:.1f} s against {short:.1f} s: {long / short:.1f}×",
        f"{large:.2f} GB against {small:.2f} GB",
        "at most 11×, under 1.5 GB",
        verdict(long <= 11 * short and large < 1.5),
    ]


def dask(shrink):
    import dask.array as da
    from distributed import Client, LocalCluster

    rows, times = int(1e6 * shrink), []
    X = da.random.default_rng(0).normal(size=(rows, FEATURES), chunks=(rows // 16, FEATURES))
    y = da.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2 + da.random.default_rng(1).normal(0, 0.3, rows, X.chunks[:1])
    model = KernelRidge(kernel="rbf", length_scale=3.0, n_centers=max(int(1000 * shrink), 50))
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    for workers in (1, 2):
        with (
            tempfile.TemporaryDirectory(prefix="demur-scale-") as folder,
            LocalCluster(n_workers=workers, local_directory=folder, **options) as cluster,
            Client(cluster),
        ):
            KernelRidge(kernel="rbf", length_scale=3.0, n_centers=20).fit(X, y)  # warms every worker
            times.append(timed(lambda: model.fit(X, y))[0])
    work = f"Dask kernel fit, {rows:,} rows, {model.n_centers:,} centres, 2 one-thread workers against 1"
    ratio = times[1] / times[0]
    return [
        work,
        f"{times[1]:.1f} s against {times[0]:.1f} s: {ratio:.2f}×",
        "",
        "at most 0.65×",
        verdict(ratio <= 0.65),
    ]


def main():
    cases = {case.__name__: case for case in (decide, file, dask)}
    given = arguments(__doc__, data=False, only=list(cases), shrink=1.0)
    if unknown := set(given.only) - set(cases):
        raise SystemExit(f"--only takes {', '.join(cases)}, not {', '.join(unknown)}.")
    show(["work", "time", "peak memory", "target", "met"], [cases[name](given.shrink) for name in given.only])


if __name__ == "__main__":
    main()
