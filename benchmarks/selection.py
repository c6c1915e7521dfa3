"""The area under the curve of RMSE against coverage, for the default SelectiveRegressor and six peers.

Every method gets the same numeric matrix and the same split, and rows with equal features stay on one
side of it. Areas are in deviations of the target, averaged over splits. With `--rows 0` the four large
tables are used whole, on one split, against the tree peers. `--only` is all, areas, peers or time.

The Gaussian process learns its kernel on 400 rows and is then conditioned on all of them; past 30
features it has one length scale. `--only time` times it learning from every row.
"""

import hashlib
import inspect
import logging
import tempfile
import time
from pathlib import Path

import numpy as np
from common import SETS, arguments, parallel, show, split, timed
from crepes.extras import DifficultyEstimator
from lightgbm import LGBMRegressor
from mapie.regression import ConformalizedQuantileRegressor
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

import demur

LARGE = ["protein", "cadata", "diamonds", "kin40k"]


def spread(forest, new):
    each = np.array([tree.predict(new) for tree in forest.estimators_])
    return each.mean(axis=0), each.std(axis=0)


def forests(X, y, new):
    """Both spreads, and crepes on the random forest. Its interval's width is a multiple of its difficulty."""
    trees = 200 if len(y) <= 5000 else 100
    forest = RandomForestRegressor(trees, max_features=0.5, oob_score=True, random_state=0).fit(X, y)
    prediction, deviation = spread(forest, new)
    scaler = StandardScaler().fit(X)
    difficulty = DifficultyEstimator().fit(scaler.transform(X), residuals=y - forest.oob_prediction_)
    extra = ExtraTreesRegressor(trees, max_features=1.0 if X.shape[1] <= 30 else 0.3, random_state=0)
    return {
        "forest": (prediction, deviation),
        "extra trees": spread(extra.fit(X, y), new),
        "crepes": (prediction, difficulty.apply(scaler.transform(new))),
    }


def lightgbm(rows, **changes):
    size = (
        {"n_estimators": 300, "num_leaves": 31} if rows <= 5000 else {"n_estimators": 800, "num_leaves": 127}
    )
    sampling = {"subsample": 0.8, "subsample_freq": 1, "colsample_bytree": 0.8, "min_child_samples": 10}
    settings = {"learning_rate": 0.04, **size, **sampling, **changes}
    return LGBMRegressor(**settings, n_jobs=1, random_state=0, verbose=-1)


def boosted(X, y, new):
    """LightGBM with its rounds chosen by 5-fold cross-validation, and a model of those residuals."""
    rounds = lightgbm(len(y)).n_estimators * np.array([1, 2, 4, 8]) // 8
    held_out = np.empty((len(rounds), len(y)))
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        model = lightgbm(len(y)).fit(X[train], y[train])
        held_out[:, test] = [model.predict(X[test], num_iteration=int(count)) for count in rounds]
    best = np.square(held_out - y).sum(axis=1).argmin()
    prediction = lightgbm(len(y), n_estimators=int(rounds[best])).fit(X, y).predict(new)
    misses = lightgbm(len(y), n_estimators=100, num_leaves=15 if len(y) <= 5000 else 63, min_child_samples=20)
    misses.fit(np.c_[X, held_out[best]], np.abs(y - held_out[best]))
    return {"LightGBM": (prediction, misses.predict(np.c_[new, prediction]))}


def quantiles(X, y, new):
    """MAPIE's conformalised quantile regression on LightGBM, with a fifth of the rows to conformalise."""
    cut = len(y) * 4 // 5
    rounds = 200 if len(y) <= 5000 else 400
    base = lightgbm(
        len(y), objective="quantile", alpha=0.5, n_estimators=rounds, learning_rate=0.06, min_child_samples=20
    )
    model = ConformalizedQuantileRegressor(base, confidence_level=0.9)
    prediction, interval = model.fit(X[:cut], y[:cut]).conformalize(X[cut:], y[cut:]).predict_interval(new)
    return {"MAPIE": (prediction, interval[:, 1, 0] - interval[:, 0, 0])}


def gaussian_process(features):
    scales = np.full(features if features <= 30 else 1, np.sqrt(features))
    kernel = ConstantKernel() * Matern(scales, (1e-2, 1e3), nu=1.5) + WhiteKernel(0.1, (1e-6, 10))
    return GaussianProcessRegressor(kernel, normalize_y=True)


def gaussian(X, y, new):
    scaler = StandardScaler().fit(X)
    X, new = scaler.transform(X), scaler.transform(new)
    kernel = gaussian_process(X.shape[1]).fit(X[:400], y[:400]).kernel_
    model = GaussianProcessRegressor(kernel, optimizer=None, normalize_y=True).fit(X, y)
    return {"GP": model.predict(new, return_std=True)}


PEERS = [forests, boosted, quantiles, gaussian]
CODE = "".join(map(inspect.getsource, [*PEERS, spread, lightgbm, gaussian_process]))


def peers(data, name, rows, seed, cache):
    """Each peer's predictions and uncertainties, kept on disk under a name that its code and rows decide."""
    X, y, new, _ = split(data, name, rows, seed)
    key = hashlib.sha256(CODE.encode() + X.tobytes() + y.tobytes() + new.tobytes()).hexdigest()[:16]
    found = {}
    logging.disable(logging.INFO)  # MAPIE reports every crossing of its quantiles
    for peer in PEERS if rows else PEERS[:-1]:
        file = cache / f"{name}-{peer.__name__}-{key}.npz"
        if not file.exists():
            np.savez(draft := file.with_suffix(".draft.npz"), **peer(X, y, new))
            draft.replace(file)
        with np.load(file) as saved:
            found.update(saved)
    return found


def areas(data, name, rows, seed, cache):
    X, y, new, truth = split(data, name, rows, seed)
    start = time.perf_counter()
    model = demur.SelectiveRegressor().fit(X, y)
    seconds = time.perf_counter() - start
    found = {"demur": (model.predict(new), model.uncertainty(new)), **peers(data, name, rows, seed, cache)}
    area = {method: float(demur.risk_coverage(truth, *pair).area) for method, pair in found.items()}
    print(f"{name} split {seed}: {seconds:.1f} s,", *(f"{k} {v:.3f}" for k, v in area.items()), flush=True)
    return area


def compare(args, sets, splits):
    results = parallel(areas, [(args.data, s, args.rows, k, args.cache) for s in sets for k in range(splits)])
    table = np.array([list(area.values()) for area in results]).reshape(len(sets), splits, -1).mean(axis=1)
    ratios = table[:, 0] / table[:, 1:].min(axis=1)
    lines = [
        [name, *(f"{v:.4f}" for v in line), r] for name, line, r in zip(sets, table, ratios, strict=True)
    ]
    show(["set", *results[0], "ratio to the best peer"], lines)
    mean = ["geometric mean ratio", float(np.exp(np.log(ratios).mean()))]
    wins = ["sets won", f"{(ratios < 1).sum()} of {len(sets)} ({(ratios < 1).mean():.0%})", "at least 85%"]
    worst = ["worst ratio", float(ratios.max()), "at most 1.02"]
    summary = [[*mean, "at most 0.88"], wins] if args.rows else [[*mean, "below 1"], worst]
    show(["measure", "result", "target"], summary)


def fit_times(args):
    X, y, new, truth = split(args.data, args.timed, args.rows or 2000, 0)
    scaler = StandardScaler().fit(X)
    X, new = scaler.transform(X), scaler.transform(new)
    demur.SelectiveRegressor().fit(X[:100], y[:100])  # compiles
    lines = []
    for name, model, target in [
        ("SelectiveRegressor", demur.SelectiveRegressor(), "no slower than the next line"),
        ("scikit-learn's Gaussian process", gaussian_process(X.shape[1]), ""),
    ]:
        seconds = timed(lambda model=model: model.fit(X, y))[0]
        lines.append([name, seconds, float(np.sqrt(np.mean((model.predict(new) - truth) ** 2))), target])
    show([f"{args.timed}, {X.shape[0]} × {X.shape[1]}", "fit, s", "RMSE", "target"], lines)


def main():
    cache = Path(tempfile.gettempdir()) / "demur-peers"
    args = arguments(__doc__, sets=SETS, rows=2000, splits=5, only="all", cache=cache, timed="kin-8nm")
    if args.only not in ("all", "areas", "peers", "time"):
        raise SystemExit("--only takes all, areas, peers or time.")
    args.cache.mkdir(parents=True, exist_ok=True)
    sets = LARGE if not args.rows and args.sets == SETS else args.sets
    splits = args.splits if args.rows else 1
    if args.only == "peers":
        parallel(peers, [(args.data, s, args.rows, k, args.cache) for s in sets for k in range(splits)])
    if args.only in ("all", "areas"):
        compare(args, sets, splits)
    if args.only == "time" or (args.only == "all" and args.rows):
        fit_times(args)


if __name__ == "__main__":
    main()
