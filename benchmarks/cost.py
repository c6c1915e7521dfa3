"""The default model beside CatBoost, on 2,000 rows of each table: error, time and size, in one run.

CatBoost is five early-stopped folds (1,000 iterations, rate 0.06, 128 borders), averaged, with 100 extra
trees on their absolute residuals as the score. Both use every core, after a warm-up. A fit is timed
once, and `decide` is the best of three. The area is that under RMSE against coverage, in deviations
of the target. No test row copies a training row.
"""

import tempfile
from pathlib import Path

import numpy as np
from common import SETS, arguments, show, split, timed
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.model_selection import KFold

import demur


class CatBoost:
    def fit(self, X, y):
        from catboost import CatBoostRegressor

        self.models, held_out = [], np.empty(len(y))
        for train, test in KFold(5, shuffle=True, random_state=0).split(X):
            model = CatBoostRegressor(
                iterations=1000,
                learning_rate=0.06,
                border_count=128,
                early_stopping_rounds=50,
                verbose=0,
                allow_writing_files=False,
            )
            self.models.append(model.fit(X[train], y[train], eval_set=(X[test], y[test])))
            held_out[test] = model.predict(X[test])
        self.errors = ExtraTreesRegressor(
            100, min_samples_leaf=5, max_features=0.5, n_jobs=-1, random_state=0
        )
        self.errors.fit(np.c_[X, held_out], np.abs(y - held_out))
        return self

    def decide(self, X):
        prediction = np.mean([model.predict(X) for model in self.models], axis=0)
        return prediction, self.errors.predict(np.c_[X, prediction])


def megabytes(model):
    with tempfile.TemporaryDirectory() as folder:
        demur.save(model, path := Path(folder, "model.demur"))
        return path.stat().st_size / 1e6


def measure(model, X, y, new, truth):
    """The area, the seconds to fit, and the seconds to decide 10,000 rows."""
    fit = timed(lambda: model.fit(X, y))[0]
    said = model.decide(new) if isinstance(model, CatBoost) else (model.predict(new), model.uncertainty(new))
    many = np.resize(new, (10_000, new.shape[1]))
    return demur.risk_coverage(truth, *said).area, fit, timed(lambda: model.decide(many), 3)[0]


def main():
    args = arguments(__doc__, sets=SETS, rows=2000, seed=0, only="both")
    makers = {"demur": demur.SelectiveRegressor, "catboost": CatBoost}
    makers = makers if args.only == "both" else {args.only: makers[args.only]}
    for make in makers.values():
        measure(make(), *split(args.data, "concrete", 200, 0))
    lines = []
    for name in args.sets:
        models, rows = [make() for make in makers.values()], split(args.data, name, args.rows, args.seed)
        found = np.array([measure(model, *rows) for model in models])
        size = 0.0 if isinstance(models[0], CatBoost) else megabytes(models[0])
        lines.append([*found[0].tolist(), size, *(found[0] / found[-1]).tolist()])
        print(name, *(f"{value:.4f}" for value in lines[-1]), flush=True)
    header = ["set", "area", "fit, s", "decide, s", "file, MB", "area ratio", "fit ratio", "decide ratio"]
    show(
        header,
        [["median", *np.median(lines, axis=0).tolist()], ["greatest", *np.max(lines, axis=0).tolist()]],
    )


if __name__ == "__main__":
    main()
