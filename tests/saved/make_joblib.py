"""Write joblib files as users of a release do, with what each decides.

Run it with a release's source on the path: `PYTHONPATH=RELEASE/src python make_joblib.py FOLDER`. Files that
are there already stay as they are.
"""

import json
import sys
from operator import itemgetter
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import demur


def rows(count, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (count, 2)).round(3)
    y = (10 + np.sin(X[:, 0]) + X[:, 1] + rng.normal(0, 0.1 * (2.5 + X[:, 0]))).round(3)
    return X, pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "shop": rng.choice(["north", "south"], count)}), y


def pipeline():
    columns = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough")
    return make_pipeline(columns, Ridge())


def models():
    """Each fitted model by name, and whether it takes a frame."""
    (X, frame, y), (other, _, truth) = rows(60, 0), rows(60, 2)
    selective = demur.SelectiveRegressor
    found = {
        "pipeline": (selective(pipeline()).fit(frame, y), True),
        "frozen": (selective(FrozenEstimator(Ridge().fit(other, truth))).fit(X, y), False),
        "ranked": (selective(demur.LeastSquares(), rank_by=itemgetter("a")).fit(frame, y), True),
        "blend": (selective(demur.BlendedRegressor(n_trees=8, n_rounds=8)).fit(frame, y), True),
        "callable-kernel": (demur.KernelRidge(kernel=RBF(1.0)).fit(X, y), False),
        "nystrom": (demur.KernelRidge(n_centers=12).fit(X, y), False),
        "huber": (demur.HuberSVR().fit(X, y), False),
        "pointwise": (demur.PointwiseRegressor(demur.LeastSquares(), epsilon=0.4).fit(X, y), False),
    }
    if hasattr(demur, "LimitChecker"):
        loose = {"reliability": 0.7, "confidence": 0.8}
        adaptive = demur.AdaptiveRegressor(pipeline(), tolerance=1.0).fit(*rows(150, 4)[1:])
        found |= {
            "limit": (demur.LimitChecker(Ridge(), at_least=10, **loose).fit(X, y), False),
            "targets": (selective(Ridge(), **loose).fit(X, np.c_[y, X[:, 0] - y]), False),
            "adaptive": (adaptive.update(*rows(30, 3)[1:], keys=np.arange(30)), True),
        }
    return found


def results(model, given):
    """What `model` makes of `given`, which is a list of rows or a dict of columns."""
    X = pd.DataFrame(given) if isinstance(given, dict) else np.array(given)
    if not hasattr(model, "decide"):
        return {"prediction": model.predict(X).tolist(), "bound": model.bound(X).tolist()}
    decisions = model.decide(X)
    return {name: getattr(decisions, name).tolist() for name in ("prediction", "lower", "upper", "accepted")}


def main(folder):
    folder.mkdir(exist_ok=True)
    X, frame, _ = rows(16, 1)
    for name, (model, framed) in models().items():
        if not (path := folder / f"{name}.joblib").exists():
            given = frame.to_dict("list") if framed else X.tolist()
            expected = results(model, given)  # first, so that the file holds what a used model has cached
            joblib.dump(model, path, compress=0 if name == "huber" else 3)
            path.with_suffix(".json").write_text(json.dumps({"X": given, "expected": expected}) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
