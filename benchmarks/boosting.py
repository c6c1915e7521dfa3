"""Our boosted trees beside LightGBM's, doing the same job: four folds that stop early together, then a refit.

Both have 400 rounds at most, at a rate of 0.06 and a depth of 6. LightGBM is run with its best cuts and with
random ones, as ours are. The figures are its test RMSE and its time, over ours.
"""

import lightgbm
import numpy as np
from common import SETS, arguments, show, split, timed

from demur.solvers.rows import Rows
from demur.solvers.trees.boosting import boost


def share(X):
    return min(0.5, 1.5 / np.sqrt(X.shape[1]))


def ours(X, y):
    rows = Rows(X, y, np.ones(len(y)))
    return boost(rows, np.arange(len(y)), folds=4, budget=1, feature_share=share(X))[0].mean


def theirs(X, y, random_cuts):
    settings = {
        "objective": "l2",
        "learning_rate": 0.06,
        "max_depth": 6,
        "num_leaves": 64,
        "min_data_in_leaf": 3,
        "feature_fraction_bynode": share(X),
        "bagging_fraction": 0.7,
        "bagging_freq": 1,
        "lambda_l2": 2.0,
        "extra_trees": random_cuts,
        "verbose": -1,
    }
    table, stop = lightgbm.Dataset(X, y), lightgbm.early_stopping(60, verbose=False)
    errors = lightgbm.cv(settings, table, 400, nfold=4, stratified=False, callbacks=[stop])["valid l2-mean"]
    return lightgbm.train(settings, lightgbm.Dataset(X, y), len(errors)).predict


def main():
    args = arguments(__doc__, sets=SETS, rows=2000)
    fits = [ours, lambda X, y: theirs(X, y, False), lambda X, y: theirs(X, y, True)]
    for fit in fits:
        fit(*split(args.data, "concrete", 200, 0)[:2])
    ratios = []
    for name in args.sets:
        X, y, new, truth = split(args.data, name, args.rows, 0)
        runs = [timed(lambda fit=fit, X=X, y=y: fit(X, y)) for fit in fits]
        figures = np.array([[np.sqrt(np.mean((said(new) - truth) ** 2)), taken] for taken, said in runs])
        ratios.append((figures[1:] / figures[0]).ravel())
        print(name, *ratios[-1].round(2), flush=True)
    header = ["", "best cuts: error", "time", "random cuts: error", "time"]
    show(header, [["median", *np.median(ratios, axis=0).tolist()]])


if __name__ == "__main__":
    main()
