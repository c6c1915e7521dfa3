"""The default model at work: one row, the start of `demur predict`, and `demur serve` under load.

The model is fitted to 2,000 rows of cadata. The server runs with no store, and with a new SQLite one.
The clients are threads on the same cores as the server.
"""

import http.client
import json
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import arguments, frame, show, timed

import demur


def seconds(*words):
    return timed(
        lambda: subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True), 4
    )[0]


def ask(port, rows, until):
    connection, times = http.client.HTTPConnection("127.0.0.1", port), []
    while (start := time.perf_counter()) < until:
        connection.request(
            "POST", "/decide", json.dumps(rows[len(times) % len(rows)]), {"Content-Type": "application/json"}
        )
        assert b"decisions" in connection.getresponse().read()
        times.append(time.perf_counter() - start)
    return times


def under_load(path, flags, rows, args):
    command, rates = [sys.executable, "-m", "demur", "serve", path, "--port", "0", *flags], []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.search(r":(\d+),", server.stderr.readline())[1])
            for clients in args.clients:
                with ThreadPoolExecutor(clients) as pool:
                    until = time.perf_counter() + args.seconds
                    asked = [pool.submit(ask, port, rows, until) for _ in range(clients)]
                times = np.concatenate([client.result() for client in asked])
                slow = 1e3 * np.quantile(times, 0.99)
                rates.append(
                    f"{len(times) / args.seconds:.0f} requests a second, 99th percentile {slow:.1f} ms"
                )
        finally:
            server.terminate()
    return rates


def main():
    args = arguments(__doc__, clients=[1, 8], seconds=5)
    X, y = frame(args.data, "cadata")
    train = np.random.default_rng(0).permutation(len(y))[:2000]
    model, rows = demur.SelectiveRegressor().fit(X.iloc[train], y[train]), X[:300].to_dict("records")
    each = [1e3 * timed(lambda row=row: model.decide(row))[0] for row in rows]
    lines = [["`decide`, one dict", f"median {np.median(each):.2f} ms"]]
    with tempfile.TemporaryDirectory() as folder:
        demur.save(model, path := Path(folder, "model.demur"))
        X[:10].to_csv(small := Path(folder, "small.csv"), index=False)
        ours, theirs = seconds("-m", "demur", "predict", path, small), seconds("-c", "import sklearn")
        lines.append(
            ["`demur predict`, 10 rows", f"{ours:.2f} s: {ours / theirs:.2f} times importing scikit-learn"]
        )
        for name, flags in {"no store": [], "SQLite": ["--store", Path(folder, "store.db")]}.items():
            for clients, rate in zip(args.clients, under_load(path, flags, rows, args), strict=True):
                lines.append([f"`demur serve`, {name}, {clients} client(s), a row each", rate])
    show(["work", "time"], lines)


if __name__ == "__main__":
    main()
