"""Wherever a user waits: each function, command and request, beside a peer or a plain floor.

The table is simulated, with twelve numbers, two categories and a date, and no setting was tuned to it.
The peer is the mean of five early-stopped CatBoost folds. A command's floor is a process that imports NumPy
and Arrow. A store's is keyed inserts into SQLite.
"""

import json
import re
import sqlite3
import subprocess
import sys
import tempfile
import warnings
from contextlib import chdir, closing
from functools import partial
from urllib.request import Request, urlopen

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from common import arguments, show, timed
from sklearn.model_selection import KFold

import demur


def table(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 12)).round(3), columns=list("abcdefghijkl"))
    X["line"], X["shift"] = rng.choice(list("PQRSTU"), rows), rng.choice(["early", "late"], rows)
    X["made"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700, size=rows), "D")
    y = 3 * np.sin(X["a"] * X["b"]) + 2 * X["c"].abs() + (X["line"] < "S") * X["d"] + 20
    return X, (y + rng.normal(0, 0.3 + 0.3 * X["e"].abs())).round(3).rename("y")


def numbers(X):
    return pd.get_dummies(X.assign(made=X["made"].astype("int64")), dtype=float).to_numpy(float)


def catboost(X, y):
    options = {"early_stopping_rounds": 50, "verbose": 0, "allow_writing_files": False}
    folds = KFold(5, shuffle=True, random_state=0).split(X)
    return [CatBoostRegressor(**options).fit(X[a], y[a], eval_set=(X[b], y[b])) for a, b in folds]


def inserts(records):
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(f"{folder}/s.db")) as db, db:
        db.execute("CREATE TABLE t (key TEXT PRIMARY KEY, cells TEXT)")
        db.executemany("INSERT INTO t VALUES (?, ?)", enumerate(json.dumps(r, default=str) for r in records))


def process(*words):
    done = subprocess.run([sys.executable, *words], capture_output=True)
    assert done.returncode in (0, 3, 4), done.stderr


def in_python(X, y, new, truth):
    """Each line has the work, its time, and the name and the time of what it is set beside."""
    demur.SelectiveRegressor().fit(X[:500], y[:500])  # compiles
    fit, model = timed(lambda: demur.SelectiveRegressor().fit(X, y))
    peer_fit, peers = timed(lambda: catboost(numbers(X), y.to_numpy()))
    yield "fit", fit, "CatBoost", peer_fit
    matrix, row = numbers(new), new.iloc[0].to_dict()
    decide = timed(lambda: model.decide(new), 3)[0]
    yield "decide", decide, "CatBoost", timed(lambda: [peer.predict(matrix) for peer in peers], 3)[0]
    one = timed(lambda: [peer.predict(matrix[0]) for peer in peers], 200)[0]
    yield "decide one row", timed(lambda: model.decide(row), 200)[0], "CatBoost", one
    pandas = timed(lambda: pd.read_csv("truth.csv", parse_dates=["made"]), 2)[0]
    yield "read_table", timed(lambda: demur.read_table("truth.csv"), 2)[0], "pandas", pandas
    undated = demur.SelectiveRegressor().fit(X.drop(columns="made"), y)  # ONNX takes no dates
    demur.save(undated, "undated.demur")
    said, known = new.assign(**model.decide(new).to_frame("pandas")).reset_index(), truth.reset_index()
    work = {
        "save": lambda: demur.save(model, "m.demur"),
        "load": lambda: demur.load("m.demur"),
        "distribution, three quantiles": lambda: model.distribution(new).quantile([0.1, 0.5, 0.9]),
        "explain one row": lambda: model.explain(new[:1]),
        "evaluate": lambda: demur.evaluate(model, new, truth),
        "drift": lambda: demur.drift(model, new),
        "shortlist": lambda: demur.shortlist(model, new, at_least=23),
        "suggest 10": lambda: demur.suggest(model, new, 10),
        "suggest 10, to maximize": lambda: demur.suggest(model, new, 10, maximize=True),
        "calibrate": lambda: demur.load("m.demur").calibrate(new, truth),
        "retarget": lambda: demur.load("m.demur").retarget(coverage=0.5),
        "compare two": lambda: demur.compare([model, undated], new, truth),
        "join_truth": lambda: demur.join_truth(model, said, known, "index"),
        "export": lambda: demur.export(undated, "m.onnx"),
    }
    yield from ((name, timed(job)[0], "decide", decide) for name, job in work.items())
    floor = timed(lambda: inserts(new.to_dict("records")))[0]
    with demur.Monitor(model, "python.db") as monitor:
        yield "Monitor.decide", timed(lambda: monitor.decide(new, new.index))[0] - decide, "inserts", floor
        yield "Monitor.label", timed(lambda: monitor.label(new.index, truth))[0], "inserts", floor
        yield "Monitor.status", timed(monitor.status)[0], "inserts", floor
        yield "Monitor.refit", timed(lambda: monitor.refit(X, y))[0], "fit", fit
    yield "backtest", timed(lambda: demur.backtest(demur.SelectiveRegressor(), X, y))[0], "fit", fit
    seconds, adaptive = timed(lambda: demur.AdaptiveRegressor().fit(X, y))
    yield "adaptive fit", seconds, "fit", fit
    demur.save(adaptive, "adaptive.demur")
    yield "adaptive update", timed(partial(adaptive.update, new, truth, adaptive.decide(new)))[0], "fit", fit


def commands():
    floor = timed(lambda: process("-c", "import numpy, pyarrow"), 3)[0]
    for line in (
        "show m.demur",
        "predict m.demur new.csv -o out.csv",
        "predict m.demur new.csv -o out.csv --store s.db",
        "label m.demur truth.csv --store s.db",
        "status m.demur --store s.db",
        "evaluate m.demur truth.csv --report r.html",
        "explain m.demur new.csv --row 1",
        "suggest m.demur new.csv -o out.csv",
        "shortlist m.demur new.csv --at-least 23 -o out.csv",
        "compare m.demur undated.demur truth.csv",
        "calibrate m.demur truth.csv -o next.demur",
        "retarget m.demur --coverage 50% -o next.demur",
        "export undated.demur -o m.onnx",
        "predict adaptive.demur new.csv -o said.csv",
        "update adaptive.demur said.csv truth.csv --key key",
        "fit train.csv --target y -o next.demur",
        "backtest train.csv --target y",
        "refit m.demur --store s.db --train train.csv -o next.demur",
    ):
        yield f"demur {line}", timed(partial(process, "-m", "demur", *line.split()))[0], "imports", floor


def over_http(new, truth):
    line = [
        sys.executable,
        "-m",
        "demur",
        "serve",
        "m.demur",
        "--port",
        "0",
        "--store",
        "h.db",
        "--key",
        "key",
    ]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://[\d.:]+", server.stderr.readline())[0]

            def ask(path, rows=None):
                body = None if rows is None else rows.to_json(orient="records", date_format="iso").encode()
                request = Request(url + path, body, {"Content-Type": "application/json"})
                return timed(lambda: urlopen(request).read())[0]

            floor = min(ask("/health") for _ in range(20))
            for count in (1, min(len(new), 1000)):
                keys = [[f"{count}-{turn}-{row}" for row in range(count)] for turn in range(5)]
                for path, rows in (("/decide", new), ("/labels", truth.to_frame())):
                    seconds = min(ask(path, rows[:count].assign(key=own)) for own in keys)
                    yield f"POST {path} of {count}", seconds, "/health", floor
            for path in ("/status", "/", "/metrics", "/promise", "/schema"):
                yield f"GET {path}", min(ask(path) for _ in range(5)), "/health", floor
        finally:
            server.terminate()


def main():
    args = arguments(__doc__, data=False, train=[1000, 8000], new=[100, 100_000])
    warnings.simplefilter("ignore")
    for train, count in zip(args.train, args.new, strict=True):
        new, truth = table(count, 1)
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            new.to_csv("new.csv", index_label="key")
            new.assign(y=truth).to_csv("truth.csv", index_label="key")
            X, y = table(train, 0)
            X.assign(y=y).to_csv("train.csv", index=False)
            lines = [*in_python(X, y, new, truth), *commands(), *over_http(new, truth)]
        header = [f"{train:,} rows to fit, {count:,} new", "seconds", "beside", "ratio"]
        show(header, [[name, f"{own:.3g}", peer, f"{own / other:.2g}"] for name, own, peer, other in lines])


if __name__ == "__main__":
    main()
