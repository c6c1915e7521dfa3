"""The promise over time, on four real streams: the share answered, and the share of answers within tolerance.

The first 2,500 rows train. The rest are decided 24 at a time, and their labels follow. Beside the adaptive
model are the frozen one; the same, recalibrated every 336 rows on the last 336; and MAPIE's adaptive
conformal intervals on the same regressor, answering where the half-width is within tolerance.
"""

import time
import warnings
from unittest import mock

import numpy as np
import pandas as pd
from common import arguments, parallel, show

import demur
from demur.estimators.adaptive.stream import AdaptiveState

START, STEP, FORTNIGHT = 2500, 24, 336
ESTIMATORS = {"default": "BlendedRegressor", "kernel": "KernelRidge", "linear": "LeastSquares"}


def turbine(data):
    table = pd.read_csv(data / "streams" / "turbine.csv.gz")[::4]
    return table.loc[:, "AT":"CDP"], table["NOX"], 8.89


def air_quality(data):
    table = pd.read_csv(data / "as-saved" / "air_quality_semicolon.csv", sep=";", decimal=",")
    columns = [name for name in table if name.startswith("PT08")] + ["T", "RH", "AH"]
    table = table[[*columns, "NO2(GT)"]].replace(-200, np.nan).dropna()
    return table[columns], table["NO2(GT)"], 28.2


def king_county(data):
    table = pd.read_csv(data / "streams" / "king_county.csv.gz")[::2]
    return table.drop(columns=["price", "date"]), np.log(table["price"]), 0.292


def traffic(data):
    table = pd.read_csv(data / "streams" / "traffic.csv.gz")[-9000:]
    when = pd.to_datetime(table["date_time"]).dt
    X = table[["temp", "rain_1h", "clouds_all"]].assign(hour=when.hour, weekday=when.weekday)
    return X, table["traffic_volume"], 1100.0


STREAMS = {stream.__name__: stream for stream in (turbine, air_quality, king_county, traffic)}


def adaptive(regressor, X, y, tolerance, **pace):
    """Also time `AdaptiveState.after`, which does the work of each update."""
    after, updates, begun = AdaptiveState.after, [], time.process_time()
    model = demur.AdaptiveRegressor(regressor, tolerance=tolerance).fit(X[:START], y[:START])
    fit = time.process_time() - begun

    def clocked(*given):
        start, state = time.process_time(), after(*given)
        updates.append(time.process_time() - start)
        return state

    with mock.patch.object(AdaptiveState, "after", clocked):
        result = demur.backtest(model, X[START:], y[START:], start=0, step=STEP, **pace)
    return result.decisions.prediction, f", update/fit {np.mean(updates) / fit:.3f}"


def frozen(regressor, X, y, tolerance, every=None):
    model = demur.SelectiveRegressor(regressor, tolerance=tolerance).fit(
        X[:START], y[:START], order=np.arange(START)
    )
    said = []
    for at in range(START, len(y), every or len(y)):
        if at > START:
            model.calibrate(X[at - every : at], y[at - every : at])
        said.append(model.decide(X[at : at + (every or len(y))]).prediction)
    return np.concatenate(said), ""


def mapie(regressor, X, y, tolerance):
    from mapie.regression import TimeSeriesRegressor

    X, cut, said = X.fillna(X[:START].median()).to_numpy(float), int(0.7 * START), []
    peer = TimeSeriesRegressor(regressor.fit(X[:cut], y[:cut]), method="aci", cv="prefit").fit(
        X[cut:START], y[cut:START]
    )
    level = {"confidence_level": 0.9, "ensemble": False}
    for at in range(START, len(y), STEP):
        rows, truth = X[at : at + STEP], y[at : at + STEP]
        prediction, ends = peer.predict(rows, allow_infinite_bounds=True, **level)
        said.append(np.where(np.ptp(ends[:, :, 0], axis=1) / 2 <= tolerance, prediction, np.nan))
        peer.adapt_conformal_inference(rows, truth, gamma=0.005, **level)
        peer.update(rows, truth)
    return np.concatenate(said), ""


METHODS = {
    "adaptive": adaptive,
    "frozen": frozen,
    "recalibrated": lambda *given: frozen(*given, every=FORTNIGHT),
    "mapie": mapie,
    "week_late": lambda *given: adaptive(*given, delay=168),
    "fifth_labelled": lambda *given: adaptive(*given, labelled=0.2),
}


def run(data, estimator, method, stream):
    X, y, tolerance = STREAMS[stream](data)
    y = y.to_numpy(float)
    with warnings.catch_warnings(action="ignore"):
        said, remark = METHODS[method](getattr(demur, ESTIMATORS[estimator])(), X, y, tolerance)
    answered = np.isfinite(said)
    within = f"{np.mean(np.abs(said - y[START:])[answered] <= tolerance):.1%}" if answered.any() else "-"
    return answered.mean(), f"{answered.mean():.0%}, {within}{remark}"


def main():
    args = arguments(__doc__, streams=list(STREAMS), methods=list(METHODS), estimator="default")
    lines = []
    for method in args.methods:
        shares, cells = zip(
            *parallel(run, [(args.data, args.estimator, method, s) for s in args.streams]), strict=True
        )
        lines.append([method.replace("_", " "), *cells, f"{np.mean(shares):.0%}"])
        print(*lines[-1], sep=" | ", flush=True)
    show(["", *(name.replace("_", " ") for name in args.streams), "mean answered"], lines)


if __name__ == "__main__":
    main()
