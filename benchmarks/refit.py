"""`Monitor.refit`: how a sound model improves as labels gather, and how a paused one comes back.

Both use the rows of the four streams, shuffled, so that the only change is the one that is made here.
A model is judged on 2,000 rows that no store has seen.

Improving: 300 rows train. The rest are decided, and every declined row and 5% of all rows are labelled.
Recovering: 2,500 rows train, and all others are labelled. After 500, true values rise by twice the tolerance.
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
from common import arguments, parallel, show
from streams import STREAMS

import demur

JUDGED, STEP = 2000, 25


def shuffled(data, stream):
    X, y, tolerance = STREAMS[stream](data)
    order = np.random.default_rng(0).permutation(len(y))
    return X.iloc[order].reset_index(drop=True), y.to_numpy(float)[order], tolerance


def judged(model, X, y, tolerance):
    said = model.decide(X[-JUDGED:])
    if not said.accepted.any():
        return "0%"
    within = np.abs(said.prediction - y[-JUDGED:])[said.accepted] <= tolerance
    return f"{said.accepted.mean():.0%} ({within.mean():.0%})"


def renewed(monitor, first, *test):
    try:
        return judged(monitor.refit(*first), *test)
    except ValueError:
        return "none"


def improving(X, y, tolerance, store, marks):
    first = X[:300], y[:300]
    model = demur.SelectiveRegressor(tolerance=tolerance).fit(*first)
    cells, at = [judged(model, X, y, tolerance)], 300
    with demur.Monitor(model, store) as monitor:
        for mark in marks:
            keys = np.arange(at, at := 300 + mark)
            declined = keys[~monitor.decide(X.iloc[keys], keys).accepted]
            wanted = np.union1d(declined, np.array(monitor.to_measure()["key"], dtype=int))
            monitor.label(wanted, y[wanted])
            labels = monitor.status().labelled
            cells.append(f"{renewed(monitor, first, X, y, tolerance)}, {labels:,} labels")
    return cells


def recovering(X, y, tolerance, store, marks):
    first, changed = (X[:2500], y[:2500]), y + 2 * tolerance * (np.arange(len(y)) >= 3000)
    model = demur.SelectiveRegressor(tolerance=tolerance).fit(*first)
    cells = [judged(model, X, y, tolerance)]
    with demur.Monitor(model, store) as monitor:
        for at in range(2500, 3000 + max(marks), STEP):
            keys = np.arange(at, at + STEP)
            monitor.decide(X.iloc[keys], keys)
            monitor.label(keys, changed[keys])
            if at + STEP - 3000 in marks:
                cells.append(renewed(monitor, first, X, changed, tolerance))
    return cells


def run(data, job, stream, marks):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        return [stream.replace("_", " "), *job(*shuffled(data, stream), Path(folder, "store.db"), marks)]


def main():
    args = arguments(__doc__, streams=list(STREAMS), decided=[2500], labels=[200, 400])
    for job, marks, what in ((recovering, args.labels, "labels"), (improving, args.decided, "decisions")):
        lines = parallel(run, [(args.data, job, stream, marks) for stream in args.streams])
        show(
            [f"{job.__name__}: answered (right)", "at first", *(f"after {n:,} {what}" for n in marks)], lines
        )


if __name__ == "__main__":
    main()
