"""Write a small model file of each kind, with what it decides, for later releases to reproduce.

Run it as `python tests/saved/make.py [FOLDER]`. Files that a release wrote stay as they are, so this writes
only those that are absent. Those of format version 1 are in this folder, and each later version has its own.
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.csv
from scipy import sparse
from sklearn.linear_model import Ridge
from typer.testing import CliRunner

import demur
from demur.cli.app import app
from demur.deploy.modelfile.migrations import VERSION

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


def calendar(count, seed):
    """Dates over three years, more levels than a category keeps, a flag and a gap."""
    rng, (X, y) = np.random.default_rng(seed), rows(count, seed)
    days = np.datetime64("2021-01-01") + rng.integers(0, 1100, count)
    columns = {
        "a": X[:, 0].tolist(),
        "b": [*X[:-1, 1].tolist(), None],
        "day": days.astype(str).tolist(),
        "street": [f"street {i}" for i in rng.integers(0, 55, count)],
        "new": (X[:, 0] > 1).tolist(),
    }
    return columns, y


def shaped():
    """Models that differ in what `fit` was given. Each function fits one, and returns it with rows to ask."""

    def linear(**options):
        return demur.SelectiveRegressor(demur.LeastSquares("auto"), **options)

    (X, y), asked = rows(140, seed=2), np.vstack([[[40.0, 0.0]], rows(15, seed=1)[0]])

    def dated():
        (columns, y), later = calendar(120, 3), calendar(16, 4)[0]
        later["day"][:3] = ["2024-06-01", "2026-06-01", "2035-01-01"]
        return linear().fit(pa.table(columns), y), later

    def scans():
        (X, y), rng, at = rows(200, 8), np.random.default_rng(1), np.arange(600) // 3
        jitter = rng.normal(size=(600, 2)) * np.where(at < 100, 1e-4, 0.02)[:, None]
        return linear().fit(X[at] + jitter, y[at], order=False), asked.tolist()

    def entities():
        (X, y), patient = rows(400, 8), np.random.default_rng(0).integers(0, 90, 400)
        columns = {"patient_id": [f"P{i}" for i in patient], "a": X[:, 0].tolist(), "b": X[:, 1].tolist()}
        model = linear().fit(pa.table(columns), y + np.sin(patient))
        return model, {name: cells[:16] for name, cells in columns.items()}

    def words_and_vectors():
        (X, y), words = rows(70, 8), ["old", "new", "damp", "bright", "small", "tidy", "quiet"]
        notes = [" ".join(some) for some in np.random.default_rng(0).choice(words, (70, 6))]
        columns = {"id": list(range(70)), "note": notes, "scan": X.tolist()}
        model = linear(reliability=0.7).fit(pa.table(columns), y, order=False)
        return model, {name: cells[:16] for name, cells in columns.items()}

    def molecules():
        ends = ("O", "N", "Cl", "C(=O)O", "c1ccccc1", "C#N", "OC", "S")
        smiles = ["CCCC" + end for end in ends]
        y = np.array([len(one) for one in smiles]) + np.random.default_rng(0).normal(size=len(smiles))
        model = demur.SelectiveRegressor(
            demur.KernelRidge(kernel="tanimoto"), reliability=0.5, confidence=0.6
        )
        return model.fit(pa.table({"smiles": smiles}), y, order=False), {"smiles": [*smiles[::3], "CCCO"]}

    def formulas():
        cells = {"alloy": [f"Fe{i % 9 + 1}Ni{i % 7 + 1}" for i in range(140)], "a": X[:, 0].tolist()}
        return linear().fit(pa.table(cells), y), {"alloy": ["Fe2Ni3", "FeCu"], "a": [0.0, 0.1]}

    def spectra():
        rng, axis = np.random.default_rng(0), np.linspace(0, 3, 18)
        X = rng.random((56, 3)) @ np.sin(np.outer([1, 2, 3], axis)) + rng.normal(0, 0.01, (56, 18))
        blend = demur.BlendedRegressor(n_trees=8, n_rounds=8)
        model = demur.SelectiveRegressor(blend, reliability=0.7).fit(
            X[:40], X[:40, 4] + rng.normal(0, 0.1, 40)
        )
        return model, [np.roll(X[40], 3).tolist(), *X[41:].tolist()]

    def screened():
        """The limit is lowered, so that the model stays small."""
        rng = np.random.default_rng(0)
        wide = np.c_[np.r_[X, asked], rng.normal(size=(156, 38)).round(2)]
        with mock.patch("demur.regressors.blend.WIDE", 20):
            model = demur.SelectiveRegressor(demur.BlendedRegressor(n_trees=8, n_rounds=8))
            return model.fit(wide[:140], y + 9 * np.abs(X[:, 0])), wide[140:].tolist()

    def relevelled():
        model, (new, truth) = linear(tolerance=1.0).fit(X, y), rows(200, 9)
        with tempfile.TemporaryDirectory() as folder, demur.Monitor(model, f"{folder}/s.db") as monitor:
            monitor.decide(new, range(200))
            monitor.label(range(200), truth + 5)
            with mock.patch("demur.estimators.renewal._fitted", side_effect=ValueError):
                return monitor.refit(), asked.tolist()

    def few_centres(wrap=lambda blend: blend):
        """The limits are lowered, so that the model stays small."""
        with mock.patch.multiple("demur.regressors.blend_kernels", _EXACT_ROWS=100, _LOCAL_WORTH=-1):
            return wrap(demur.BlendedRegressor(n_trees=8, n_rounds=8)).fit(X, y), asked.tolist()

    return {
        **{name: partial(_later, name) for name in later_kinds()},
        "dates-and-categories": dated,
        "groups": lambda: (linear().fit(X, y, groups=np.arange(140) // 2), asked.tolist()),
        "order": lambda: (linear().fit(X, y, order=np.arange(140)), asked.tolist()),
        "entities": entities,
        "scans": scans,
        "spectra": spectra,
        "screened": screened,
        "relevelled": relevelled,
        "words-and-vectors": words_and_vectors,
        "sparse-rows": lambda: (linear().fit(sparse.csr_array(X), y), asked.tolist()),
        "molecules": molecules,
        "formulas": formulas,
        "few-centres": few_centres,
        "local-scatter": partial(few_centres, demur.SelectiveRegressor),
        "unreached": lambda: (linear().fit(*rows(400, 8), like=rows(900, 9)[0] * [1.2, 1]), asked.tolist()),
        "streamed": lambda: (streamed(), {"a": asked[:, 0].tolist(), "b": asked[:, 1].tolist()}),
    }


def later_kinds():
    """Each is a model, and what else its `fit` is given."""
    (X, y), linear = rows(150, seed=6), demur.LeastSquares("auto")
    Y = np.c_[y, np.where(np.arange(150) % 9, X[:, 0] - y, np.nan)]
    loose = {"reliability": 0.7, "confidence": 0.8}
    return {
        "sides-each-like": (
            demur.SelectiveRegressor(
                linear, tolerance=(np.inf, 0.1), relative=True, each="prediction", **loose
            ),
            {"like": X + np.array([0.1, 0])},
        ),
        "limit": (demur.LimitChecker(linear, at_least=10, **loose), {}),
        "together": (demur.SelectiveRegressor(linear, together=True, **loose), {"y": Y}),
        "kernel-targets": (demur.KernelRidge(n_centers=12), {"y": Y}),
        "adaptive": (demur.AdaptiveRegressor(linear, tolerance=1.0), {}),
        "adaptive-paused": (demur.AdaptiveRegressor(linear, tolerance=1.0), {}),
        "adaptive-parts": (demur.AdaptiveRegressor(linear, at_least=10, each="prediction"), {}),
        "retargeted": (demur.SelectiveRegressor(linear, **loose), {}),
        "ratings": (demur.SelectiveRegressor(linear, tolerance=0.6, **loose), {"y": y.round().clip(9, 11)}),
        "logs": (demur.SelectiveRegressor(linear, target_scale="log", **loose), {"y": np.exp(y - 10)}),
        "monotone": (demur.SelectiveRegressor(monotone={1: 1}, **loose), {}),
        "costs": (demur.SelectiveRegressor(linear, tolerance=0.5, costs=(5, 1), **loose), {}),
        "wrapped": (demur.SelectiveRegressor(Ridge(), **loose), {}),
        "many-levels": (demur.SelectiveRegressor(linear), {"X": pa.table(calendar(150, 6)[0])}),
    }


def _later(name):
    (X, y), (model, given) = rows(150, seed=6), later_kinds()[name]
    model.fit(**{"X": X, "y": y} | given)
    if name == "retargeted":
        model.retarget(coverage=0.5)
    if name.startswith("adaptive"):
        new, truth = rows(48, seed=7)
        model.update(new, truth + 9 * name.endswith("paused"), keys=np.arange(48))
    return model, calendar(16, 4)[0] if "X" in given else [[40.0, 0.0], *rows(15, seed=1)[0].tolist()]


def fitted_by_command(columns, *flags):
    with tempfile.TemporaryDirectory() as folder:
        pyarrow.csv.write_csv(pa.table(columns), train := f"{folder}/train.csv")
        result = CliRunner().invoke(app, ["fit", train, "--target", "y", *flags, "-o", f"{folder}/model"])
        assert result.exit_code == 0, result.output
        return demur.load(f"{folder}/model")


def streamed():
    """A file that is larger than the sample, which is lowered so that the model stays small."""
    X, y = rows(1000, seed=5)
    with mock.patch("demur.tables.source.SAMPLE", 140):
        return fitted_by_command({"a": X[:, 0], "b": X[:, 1], "y": y}, "--model", "linear")


def results(model, given):
    """What `model` makes of `given`, which is a list of rows or a dict of columns."""
    X = pa.table(given) if isinstance(given, dict) else np.array(given)
    if not hasattr(model, "decide"):
        return {"prediction": model.predict(X).tolist(), "bound": model.bound(X).tolist()}
    decisions = model.decide(X)
    names = ("prediction", "lower", "upper", "accepted", "probability")
    found = {name: column.tolist() for name, column in decisions.entries.items() if name in names}
    return found | {"reason": [reason.partition(":")[0] for reason in decisions.reason.flat]}


def make(name):
    """A fitted model, and rows to ask it about."""
    if name in shaped():
        return shaped()[name]()
    (X, y), queries = rows(70, seed=0), np.vstack([[[40.0, 0.0]], rows(15, seed=1)[0]])
    if name == "command-line":
        return fitted_by_command(table(X) | {"y": y}, "--model", "linear"), table(queries)
    if hasattr(model := kinds()[name], "decide"):
        return model.fit(pa.table(table(X)), y), table(queries)
    return model.fit(X, y), queries.tolist()


def main(folder):
    folder.mkdir(exist_ok=True)
    for name in [*kinds(), "command-line", *shaped()]:
        if (path := folder / f"{name}.demur").exists():
            continue
        model, given = make(name)
        demur.save(model, path)
        expected = results(demur.load(path, trust=name == "wrapped"), given)
        path.with_suffix(".json").write_text(json.dumps({"X": given, "expected": expected}) + "\n")
        print(f"{path.name}: {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else HERE / f"version-{VERSION}")
