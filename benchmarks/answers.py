"""How many rows the default model answers, how good its distributions are, and what its picks find.

--only answers: the tolerance is the one that a LightGBM meets on 70% of the test rows, and the limit is the
    target's median. "Hindsight" is the most that the model's own ranking could answer with 90% right.
--only quantiles: the pinball loss at seven levels, over the best of CatBoost's MultiQuantile, a quantile
    forest and crepes; and the largest gap between a level and the share of true values below it.
--only picks: on the ChEMBL tables, a shortlist of the top quarter from 600 labels, and `suggest` from 100.
--only valuation: King County's homes, with and without logs and a monotone floor area.
"""

import numpy as np
import pandas as pd
from common import SETS, arguments, parallel, show, split

import demur

TABLES = [name for name in SETS if name not in ("ames", "energy", "mpg")]
LEVELS = np.array([0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95])


def usual_tolerance(X, y, new, truth):
    from lightgbm import LGBMRegressor

    peer = LGBMRegressor(n_estimators=300, learning_rate=0.04, min_child_samples=10, n_jobs=1, verbose=-1)
    return float(np.quantile(np.abs(peer.fit(X, y).predict(new) - truth), 0.7))


def answers(data, name, rows, seed, limits):
    X, y, new, truth = split(data, name, rows, seed)
    tolerance = usual_tolerance(X, y, new, truth)
    model = demur.SelectiveRegressor(tolerance=tolerance).fit(X, y)
    said, right = model.decide(new), np.abs(model.predict(new) - truth) <= tolerance
    running = np.cumsum(right[np.argsort(said.uncertainty, kind="stable")]) / np.arange(1, len(new) + 1)
    found = [said.accepted.mean(), right[said.accepted].mean() if said.accepted.any() else np.nan]
    found.append((np.flatnonzero(running >= 0.9).max(initial=-1) + 1) / len(new))
    checker = demur.LimitChecker(at_least=float(np.median(y)))
    return [*found, checker.fit(X, y).accept(new).mean() if limits else np.nan]


def peers_quantiles(X, y, new):
    from catboost import CatBoostRegressor
    from crepes import WrapRegressor
    from crepes.extras import DifficultyEstimator
    from quantile_forest import RandomForestQuantileRegressor
    from sklearn.ensemble import RandomForestRegressor

    cut, loss = len(y) * 4 // 5, "MultiQuantile:alpha=" + ",".join(map(str, LEVELS))
    options = {"thread_count": 1, "verbose": 0, "allow_writing_files": False, "border_count": 128}
    boosted = CatBoostRegressor(loss_function=loss, learning_rate=0.06, early_stopping_rounds=50, **options)
    yield boosted.fit(X[:cut], y[:cut], eval_set=(X[cut:], y[cut:])).predict(new)
    forest = RandomForestQuantileRegressor(
        200, max_features=0.5, min_samples_leaf=3, max_samples_leaf=None, random_state=0
    )
    yield forest.fit(X, y).predict(new, list(LEVELS))
    system = WrapRegressor(RandomForestRegressor(200, max_features=0.5, oob_score=True, random_state=0))
    system.fit(X, y)
    difficulty = DifficultyEstimator().fit(X, learner=system.learner, scaler=True, oob=True)
    system.calibrate(X, y, de=difficulty, oob=True, cps=True)
    yield system.predict_cps(new, lower_percentiles=list(100 * LEVELS))


def quantiles(data, name, rows, seed):
    X, y, new, truth = split(data, name, rows, seed)

    def pinball(found):
        apart = truth[:, None] - found
        return np.maximum(LEVELS * apart, (LEVELS - 1) * apart).mean()

    ours = demur.SelectiveRegressor().fit(X, y).distribution(new).quantile(LEVELS)
    # A quantile that is itself a common value is right for a range of levels.
    gap = np.maximum(
        (truth[:, None] < ours).mean(axis=0) - LEVELS, LEVELS - (truth[:, None] <= ours).mean(axis=0)
    )
    return pinball(ours) / min(map(pinball, peers_quantiles(X, y, new))), gap.max()


def picks(data, name, seed):
    table = pd.read_csv(data / "molecules" / f"{name}.csv.gz").sample(frac=1, random_state=seed)
    X, y = table.iloc[:, :1].reset_index(drop=True), table.iloc[:, -1].to_numpy()
    limit = float(np.quantile(y, 0.75))
    hits = y >= limit
    rows = demur.shortlist(
        demur.SelectiveRegressor().fit(X[:600], y[:600]), X[600:], at_least=limit, precision=0.8
    ).rows
    found = [hits[600:][rows].sum() / hits[600:].sum(), 1 - (~hits[600:][rows]).sum() / max(len(rows), 1)]
    model = demur.SelectiveRegressor().fit(X[:100], y[:100])
    bits = model.schema_.encode(X[100:]).matrix != 0
    for rows in (
        demur.suggest(model, X[100:], 100, at_least=limit),
        np.argsort(-model.predict(X[100:]))[:100],
    ):
        shared = bits[rows] * 1.0 @ bits[rows].T
        likeness = shared / (shared.diagonal() + shared.diagonal()[:, None] - shared) - np.eye(len(rows))
        found += [float(hits[100:][rows].sum()), likeness.max(axis=1).mean()]
    return found


def valuation(data, rows, options):
    table = pd.read_csv(data / "streams" / "king_county.csv.gz").sample(frac=1, random_state=0)
    X, y = table.drop(columns=["price", "date"]), table["price"].to_numpy()
    model = demur.SelectiveRegressor(**options).fit(X[:rows], y[:rows])
    said, truth = model.predict(X[-5000:]), y[-5000:]
    larger = model.predict(X[-5000:].assign(sqft_living=X["sqft_living"][-5000:] + 50))
    within = (np.abs(said / truth - 1) <= 0.2).mean()
    return [
        str(options),
        within,
        np.abs(said - truth).mean(),
        said.sum() / truth.sum(),
        (larger < said).mean(),
    ]


def main():
    args = arguments(__doc__, only="answers", sets=TABLES, rows=2000, splits=2, limits=1)
    cases = [(args.data, name, args.rows, seed) for name in args.sets for seed in range(args.splits)]
    if args.only == "answers":
        found = np.reshape(
            parallel(answers, [(*case, args.limits) for case in cases]), (len(args.sets), args.splits, -1)
        )
        table = np.ma.masked_invalid(found).mean(axis=1)
        lines = [
            [name, *own]
            for name, own in zip(
                [*args.sets, "mean"], [*table.tolist(), table.mean(axis=0).tolist()], strict=True
            )
        ]
        show(["table", "answered", "right", "hindsight", "decided against a limit"], lines)
    elif args.only == "quantiles":
        table = np.reshape(parallel(quantiles, cases), (len(args.sets), args.splits, -1)).mean(axis=1)
        lines = [
            [name, *own]
            for name, own in zip([*args.sets, "median"], [*table, np.median(table, axis=0)], strict=True)
        ]
        show(["table", "pinball over the best peer's", "largest gap"], lines)
    elif args.only == "picks":
        names = ["chembl204_ki", "chembl218_ec50"]
        lines = [
            [name, *np.mean(parallel(picks, [(args.data, name, s) for s in range(args.splits)]), axis=0)]
            for name in names
        ]
        show(
            ["table", "hits found", "precision", "suggest: hits", "likeness", "greedy: hits", "likeness"],
            lines,
        )
    else:
        ways = [{"target_scale": "linear"}, {}, {"monotone": {"sqft_living": 1}}]
        lines = parallel(valuation, [(args.data, args.rows, options) for options in ways])
        show(
            ["options", "within 20%", "mean error", "total over the true total", "fall with 50 sq ft more"],
            lines,
        )


if __name__ == "__main__":
    main()
