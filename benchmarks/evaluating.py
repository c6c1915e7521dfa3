"""How long `evaluate` takes on a long record of answers, in Python and from a log of JSON lines."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments

import demur


def table(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(size=(rows, 7)).round(4), columns=list("abcdefg"))
    X["line"] = rng.choice(["north", "south", "east"], rows)
    return X, 10 * np.sin(3 * X["a"]) + 5 * X["b"] + (0.2 + X["c"]) * rng.normal(size=rows)


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main():
    rows = arguments(__doc__, data=False, rows=1_000_000).rows
    model, (X, y) = demur.SelectiveRegressor().fit(*table(2000, 0)), table(rows, 1)
    said, keys = model.decide(X), [f"S{row}" for row in range(rows)]
    found = {"`evaluate`, given the decisions": seconds(lambda: demur.evaluate(model, X, y, decisions=said))}
    with tempfile.TemporaryDirectory() as folder:
        demur.save(model, Path(folder, "m.demur"))
        log = X.assign(sample=keys).join(said.to_frame("pandas"))
        log.to_json(Path(folder, "log.jsonl"), orient="records", lines=True)
        log.to_parquet(Path(folder, "log.parquet"))
        pd.DataFrame({"sample": keys, "y": y}).to_csv(Path(folder, "truth.csv"), index=False)
        for name in ("log.jsonl", "log.parquet"):
            line = f"evaluate m.demur {name} --truth truth.csv --key sample --target y --json --quiet"
            command, start = [sys.executable, "-m", "demur", *line.split()], time.perf_counter()
            run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            found[f"`demur evaluate` of {name}"] = time.perf_counter() - start
            if run.returncode not in (0, 3, 4):
                sys.exit(run.stderr)
    print(f"| {rows:,} rows, {said.accepted.mean():.0%} answered | seconds |\n|---|---|")
    for name, taken in found.items():
        print(f"| {name} | {taken:.1f} |")


if __name__ == "__main__":
    main()
