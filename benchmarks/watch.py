"""The watch: its false alarms and delays by simulation, and the cost of a large store and a large log."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, parallel, show, timed

import demur
from demur.deploy.store.log import Log
from demur.estimators.record import Record
from demur.promises.watch import Watch

PART = 50_000


def alarm_at(seed, good, bad, rate):
    """The labels after the change at which the alarm came, or NaN. The good ones miss 10% of the time."""
    missed = np.random.default_rng(seed).random(good + bad) < np.repeat([0.1, rate], [good, bad])
    count = np.arange(1.0, good + bad + 1) - good
    alarm = Watch("all", 0.9)._bet(missed, count, count).alarm  # the first, which `after` may let lapse
    return np.nan if alarm is None else alarm


def simulations(trials, labels):
    alarms = np.array(parallel(alarm_at, [(seed, labels, 0, 0.1) for seed in range(trials)]))
    lines = [[f"false alarms over {labels:,} labels, at exactly 90%", f"{np.isfinite(alarms).mean():.1%}"]]
    for rate in (0.2, 0.4):
        for good in (0, 10_000):
            delays = np.array(parallel(alarm_at, [(seed, good, 3000, rate) for seed in range(trials)]))
            what = f"labels to catch a fall to {1 - rate:.0%}, after {good:,} good ones"
            lines.append(
                [what, f"median {np.median(delays[delays > 0]):.0f}, mean {delays[delays > 0].mean():.0f}"]
            )
    return lines


def table(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 6)).round(4), columns=list("abcdef"))
    return X, (X.sum(axis=1) + rng.normal(size=rows)).rename("y")


def command(folder, line):
    done = subprocess.run([sys.executable, "-m", "demur", *line.split()], cwd=folder, capture_output=True)
    assert done.returncode in (0, 3, 4), done.stderr


def costs(rows, folder):
    model = demur.SelectiveRegressor(demur.LeastSquares()).fit(*table(3000, 0))
    demur.save(model, folder / "m.demur")
    (X, y), log = table(rows, 1), Log(folder / "log.jsonl", "key")
    y.to_csv(folder / "truth.csv", index_label="key")
    parts = [X[start : start + PART] for start in range(0, rows, PART)]
    for part in parts:
        with log.adding(Record(part.to_dict("records"), list(part.index), model.decide(part)), None):
            pass
    with demur.Monitor(model, folder / "store.db", pause=False) as monitor:
        work = {
            "`Monitor.decide`": lambda: [len(monitor.decide(part, part.index)) for part in parts],
            "`Monitor.label`": lambda: [monitor.label(part.index, y[part.index]) for part in parts],
            "`Monitor.status`": monitor.status,
            "`demur status`": lambda: command(folder, "status m.demur --store store.db"),
            "`demur show`, which only starts and loads": lambda: command(folder, "show m.demur"),
            "`demur evaluate --truth`": lambda: command(
                folder, "evaluate m.demur log.jsonl --truth truth.csv --key key --target y"
            ),
        }
        return [[f"{name}, {rows:,} rows", f"{timed(job)[0]:.2f} s"] for name, job in work.items()]


def main():
    args = arguments(__doc__, data=False, trials=1000, labels=100_000, rows=1_000_000)
    show(["at a 5% chance of a false alarm", "result"], simulations(args.trials, args.labels))
    with tempfile.TemporaryDirectory() as folder:
        show(["work", "time"], costs(args.rows, Path(folder)))


if __name__ == "__main__":
    main()
