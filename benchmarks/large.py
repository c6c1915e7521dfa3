"""The default model on many rows, many columns and molecules, beside its peers.

`rows`: a Parquet file of simulated rows with 20 columns. Each fit is a process of its own, timed whole,
beside one LightGBM of 1,000 rounds. `dask`: such rows, sorted by a feature, on one and on two one-thread
workers, and then with no cluster. The client only waits while the workers boost. `wide`: 2,000 × 2,000.
`molecules`: the area under RMSE against coverage, beside CatBoost and a random forest on Morgan counts.
`censored`: the lab recipe's fit, with and without its values under 5 given as "<5".
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from common import arguments, show, timed
from cost import CatBoost, megabytes

import demur

FITS = {
    "demur": "import demur; m = demur.SelectiveRegressor().fit(demur.LabelledFile(T, 'y')); demur.save(m, M)",
    "LightGBM": "import lightgbm, pandas; t = pandas.read_parquet(T); y = t.pop('y'); "
    "lightgbm.LGBMRegressor(n_estimators=1000, verbose=-1).fit(t, y).booster_.save_model(M)",
}
MOLECULES = {"chembl204_ki": "potency", "chembl218_ec50": "potency", "adme": 1}


def simulated(rows, seed, width=20):
    """Smooth terms, thresholds and uneven noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width)).astype(np.float32)
    y = (
        np.sin(2 * X[:, 0])
        + X[:, 1] * X[:, 2] / 2
        + (X[:, 3] > 0.5) * (X[:, 4] < 0)
        + np.abs(X[:, 5:12]).sum(axis=1) / 3
    )
    return pd.DataFrame(X).add_prefix("x"), y + 0.3 * np.exp(X[:, 12] / 2) * rng.normal(size=rows)


def error(predict):
    X, y = simulated(50_000, 1)
    return float(np.sqrt(np.mean((predict(X) - y) ** 2)))


def rows(args, folder):
    import lightgbm

    X, y = simulated(args.rows, 0)
    X.assign(y=y).to_parquet(table := folder / "rows.parquet", row_group_size=250_000)
    lines = []
    for name, code in FITS.items():
        start, peak, model = time.perf_counter(), 0, folder / name
        with subprocess.Popen(
            [sys.executable, "-c", f"T, M = {str(table)!r}, {str(model)!r}; {code}"]
        ) as child:
            while child.poll() is None:
                peak = max(peak, psutil.Process(child.pid).memory_info().rss)
                time.sleep(0.05)
        seconds, loaded = (
            time.perf_counter() - start,
            demur.load(model) if name == "demur" else lightgbm.Booster(model_file=model),
        )
        lines.append([name, seconds, peak / 1e9, error(loaded.predict), model.stat().st_size / 1e6])
    show([f"{args.rows:,} rows", "fit, s", "peak memory, GB", "RMSE", "file, MB"], lines)


def dask(args, folder):
    import dask.dataframe as dd
    from distributed import Client, get_task_stream

    X, y = simulated(args.rows, 0)
    rows = X.assign(y=y).sort_values("x0", ignore_index=True)
    rows.to_parquet(table := folder / "rows.parquet", row_group_size=args.rows // 8)
    demur.SelectiveRegressor().fit(X[:500], y[:500]).decide(X[:10_000])  # compiles the inner loops

    def fit():
        frame = dd.read_parquet(table, split_row_groups=True)
        return demur.SelectiveRegressor().fit(frame[list(X)], frame["y"])

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    lines = []
    for workers in (1, 2):
        with Client(n_workers=workers, local_directory=folder, **options) as client:
            client.run(__import__, "demur.estimators.selective")
            with get_task_stream() as tasks:
                seconds, model = timed(fit)
        spans = [(step["start"], step["stop"]) for task in tasks.data for step in task["startstops"]]
        lines.append([workers, seconds, covered(spans), error(model.predict), megabytes(model)])
    (_, one, busy_one, *_), (_, two, busy_two, *_) = lines
    seconds, model = timed(fit)
    lines.append(["no cluster", seconds, "", error(model.predict), megabytes(model)])
    show(
        [f"workers, for {args.rows:,} sorted rows", "fit, s", "on the workers, s", "RMSE", "file, MB"], lines
    )
    print(f"Two workers take {two / one:.2f} of the time of one.")
    print(f"For the part on the workers, that is {busy_two / busy_one:.2f}.\n")


def covered(spans):
    """The time for which at least one of the spans was running."""
    starts, stops = np.array(sorted(spans)).T
    reached = np.maximum.accumulate(stops)
    return float((reached - np.maximum(starts, np.r_[starts[0], reached[:-1]])).sum())


def wide(args, folder):
    X, y = simulated(2000, 0, 2000)
    seconds, model = timed(lambda: demur.SelectiveRegressor().fit(X.to_numpy(float) + 1e-9, y))
    new, truth = simulated(2000, 1, 2000)
    rmse = float(np.sqrt(np.mean((model.predict(new.to_numpy(float)) - truth) ** 2)))
    show(["", "fit, s", "file, MB", "RMSE"], [["2,000 × 2,000", seconds, megabytes(model), rmse]])


def censored(args, folder):
    table = pd.read_csv(args.data / "molecules" / "chembl204_ki.csv.gz").sample(frac=1 / 3, random_state=0)
    smiles, y = table.iloc[:, :1], table["potency"]
    model, lines = demur.LimitChecker(at_least=7.5, reliability=0.8), []
    model.fit(smiles[:100], y[:100])
    for name, values in {"as measured": y, "censored": y.astype(str).where(y >= 5, "<5")}.items():
        lines.append([name, timed(lambda values=values: model.fit(smiles, values))[0]])
    show([f"{len(y):,} molecules", "fit, s"], lines)


def molecules(args, folder):
    from rdkit import Chem
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
    from sklearn.ensemble import RandomForestRegressor

    morgan, lines = GetMorganGenerator(radius=2, fpSize=2048), []
    for name, target in MOLECULES.items():
        table = pd.read_csv(args.data / "molecules" / f"{name}.csv.gz")
        table = table.iloc[:, [0, target]] if isinstance(target, int) else table[[table.columns[0], target]]
        table = table.dropna().sample(frac=1, random_state=0)
        smiles, y = table.iloc[:, :1], table.iloc[:, 1].to_numpy()
        X = np.array(
            [morgan.GetCountFingerprintAsNumPy(Chem.MolFromSmiles(s)) for s in smiles.iloc[:, 0]], float
        )
        for n in (n for n in args.labels if n < len(y) - 500):
            seconds, model = timed(
                lambda n=n, smiles=smiles, y=y: demur.SelectiveRegressor().fit(smiles[:n], y[:n])
            )
            theirs, peer = timed(lambda n=n, X=X, y=y: CatBoost().fit(X[:n], y[:n]))
            forest = RandomForestRegressor(200, max_features=0.3, n_jobs=-1, random_state=0).fit(X[:n], y[:n])
            each, test = np.array([tree.predict(X[n:]) for tree in forest]), smiles[n:]
            said = [
                (model.predict(test), model.uncertainty(test)),
                peer.decide(X[n:]),
                (each.mean(axis=0), each.std(axis=0)),
            ]
            areas = [demur.risk_coverage(y[n:], *pair).area for pair in said]
            lines.append([name, n, *areas, areas[0] / min(areas[1:]), seconds / theirs])
            print(*lines[-1], flush=True)
    show(
        ["set", "labels", "demur", "CatBoost", "forest", "ratio to the best", "fit time over CatBoost's"],
        lines,
    )


def main():
    cases = {case.__name__: case for case in (rows, dask, wide, molecules, censored)}
    args = arguments(__doc__, only=list(cases), rows=2_000_000, labels=[300, 2000])
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder:
            cases[name](args, Path(folder))


if __name__ == "__main__":
    main()
