"""Write a small model file of each kind, with what it decides, for later releases to reproduce.

Run it as `python tests/saved/make.py`. Files that a release wrote stay as they are, so this writes only those
that are absent.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from typer.testing import CliRunner

import demur
from demur.cli.app import app

HERE = Path(__file__).parent


def kinds():
    def linear():
        return demur.LeastSquares("auto")

    return {
        "least-squares": demur.LeastSquares(),
        "kernel-ridge": demur.KernelRidge(),
        "nystrom": demur.KernelRidge(n_centers=12),
        "huber": demur.HuberSVR(),
        "epsilon": demur.EpsilonSVR(),
        "sparse": demur.SparseKernelRegressor(),
        "blend": demur.BlendedRegressor(n_trees=8, n_rounds=8),
        "pointwise": demur.PointwiseRegressor(linear(), epsilon=0.4),
        "pointwise-gated": demur.PointwiseRegressor(
            demur.KernelRidge(penalty="coef"), epsilon=2.0, risk_bound=demur.AdditiveBound(0.01)
        ),
        "selective-holdout": demur.SelectiveRegressor(linear(), reliability=0.7, calibration="holdout"),
        "selective": demur.SelectiveRegressor(demur.BlendedRegressor(n_trees=8, n_rounds=8)),
        "selective-bound": demur.SelectiveRegressor(linear(), rank_by="bound", relative=True),
        "selective-neighbor": demur.SelectiveRegressor(linear(), rank_by="neighbor", tolerance=3.0),
    }


def rows(count, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (count, 2)).round(3)
    return X, (10 + np.sin(X[:, 0]) + X[:, 1] + rng.normal(0, 0.1 * (2.5 + X[:, 0]))).round(3)


def table(X):
    shops = [("north", "south", "east")[i % 3] for i in range(len(X))]
    days = [f"2024-03-{1 + i % 7:02}" for i in range(len(X))]
    return {"a": X[:, 0].tolist(), "b": [*X[:-1, 1].tolist(), None], "shop": shops, "day": days}


def results(model, given):
    """What `model` makes of `given`, which is a list of rows or a dict of columns."""
    X = pa.table(given) if isinstance(given, dict) else np.array(given)
    if not hasattr(model, "decide"):
        return {"prediction": model.predict(X).tolist(), "bound": model.bound(X).tolist()}
    decisions = model.decide(X)
    found = {name: getattr(decisions, name).tolist() for name in ("prediction", "lower", "upper", "accepted")}
    return found | {"reason": [reason.partition(":")[0] for reason in decisions.reason]}


def write(name, X, y):
    path = HERE / f"{name}.demur"
    if name != "command-line":
        model = kinds()[name]
        demur.save(model.fit(pa.table(table(X)) if hasattr(model, "decide") else X, y), path)
        return
    with tempfile.TemporaryDirectory() as folder:
        pyarrow.csv.write_csv(pa.table(table(X) | {"y": y}), train := f"{folder}/train.csv")
        result = CliRunner().invoke(
            app, ["fit", train, "--target", "y", "--model", "linear", "-o", str(path)]
        )
    assert result.exit_code == 0, result.output


def main():
    queries = np.vstack([[[40.0, 0.0]], rows(15, seed=1)[0]])
    for name in [*kinds(), "command-line"]:
        path = HERE / f"{name}.demur"
        if path.exists():
            continue
        write(name, *rows(70, seed=0))
        model = demur.load(path)
        given = table(queries) if hasattr(model, "decide") else queries.tolist()
        path.with_suffix(".json").write_text(
            json.dumps({"X": given, "expected": results(model, given)}) + "\n"
        )
        print(f"{path.name}: {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
