"""An exported model, run in ONNX Runtime on rows that `export` never saw."""

from math import inf
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import demur
from demur import BlendedRegressor, KernelRidge, LeastSquares, LimitChecker, SelectiveRegressor
from demur.deploy.onnx import decision

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")


def table(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"area": rng.lognormal(size=rows), "age": rng.normal(size=rows), "floor": rng.integers(0, 3, rows)}
    )
    X["town"], X["street"] = (
        rng.choice(["Bath", "York", None], rows),
        [f"s{i}" for i in rng.integers(0, 70, rows)],
    )
    y = (
        20
        + np.log(X["area"])
        + X["floor"]
        + (X["town"] == "Bath")
        + np.exp(X["age"] / 2) * rng.normal(size=rows) / 3
    )
    return X.assign(age=X["age"].mask(np.arange(rows) % 11 == 0)), y


def assert_alike(model, X, path):
    assert demur.export(model, path) >= 0.999
    onnx.checker.check_model(path, full_check=True)
    session, said = onnxruntime.InferenceSession(path), model.decide(X)
    fed = {"X": X}
    if isinstance(X, pd.DataFrame):
        fed = {
            n: X[n].to_numpy(float) if X[n].dtype.kind in "if" else X[n].fillna("").to_numpy(object)
            for n in X
        }
    found = dict(zip([output.name for output in session.get_outputs()], session.run(None, fed), strict=True))
    assert 0.2 < said.accepted.mean() < 0.99
    for name in said.entries.keys() - {"reason"}:
        ours = said.entries[name]
        same = (
            np.isclose(found[name], ours, rtol=1e-4, equal_nan=True)
            if ours.dtype == float
            else found[name] == ours
        )
        assert same.mean() >= 0.999, name
    assert session.get_modelmeta().custom_metadata_map["promise"] == str(model.promise_)


@pytest.mark.parametrize(
    "model",
    [
        SelectiveRegressor(BlendedRegressor(n_rounds=60)),
        SelectiveRegressor(LeastSquares(), tolerance=(inf, 0.07), relative=True, each="town"),
        SelectiveRegressor(
            LeastSquares("auto"), each="floor", rank_by="bound", exempt="area", target_range=(10, 30)
        ),
        SelectiveRegressor(KernelRidge(kernel="matern52", length_scale=9), each="area"),
        SelectiveRegressor(KernelRidge(kernel="rbf", length_scale=9, n_centers=60), each="prediction"),
        SelectiveRegressor(KernelRidge(kernel="polynomial", penalty="coef"), rank_by="neighbor"),
        LimitChecker(LeastSquares(), at_least=21, reliability=0.9),
        LimitChecker(KernelRidge(kernel="linear"), at_least=20.5, at_most=22.5, reliability=0.7, each="town"),
    ],
    ids=range(8),
)
def test_a_frame_model_decides_alike(model, tmp_path):
    X = table(2000, 1)[0]
    X.loc[:20, "area"], X.loc[21:40, "town"], X.loc[41:60, "street"] = 1e4, "Oslo", "new"
    X.loc[61:70, "area"], X.loc[71:80, "area"], X.loc[81:90, "town"] = np.nan, inf, "YORK"
    assert_alike(model.fit(*table(450, 0)), X, tmp_path / "m.onnx")


@pytest.mark.parametrize("options", [{}, {"together": True}])
def test_an_array_model_of_several_targets_decides_alike(options, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 3)) @ [[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 0]]
    Y = X[:, :2] + rng.normal(size=(2500, 2)) * np.exp(X[:, 2:3])
    model = SelectiveRegressor(LeastSquares(), **options).fit(X[:500], Y[:500], like=X[500:] * 1.1)
    X[500:550, 3] += 0.5
    assert_alike(model, X[500:], tmp_path / "m.onnx")


def test_a_model_of_the_first_release_exports(tmp_path):
    assert (
        demur.export(demur.load(Path(__file__).parents[1] / "saved" / "streamed.demur"), tmp_path / "m.onnx")
        >= 0.999
    )


@pytest.mark.parametrize(
    ("model", "extra", "words"),
    [
        (SelectiveRegressor(Ridge()), {}, "a Ridge"),
        (SelectiveRegressor(LeastSquares(), rank_by=lambda X: X["area"]), {}, "rank_by"),
        (
            SelectiveRegressor(LeastSquares()),
            {"day": pd.date_range("2020", periods=99)},
            "dates in column 'day'",
        ),
        (SelectiveRegressor(LeastSquares()), {"lower": np.arange(99) % 5}, "output called 'lower'"),
        (demur.AdaptiveRegressor(LeastSquares()), {}, "ledger"),
        (demur.PointwiseRegressor(), {}, "not a PointwiseRegressor"),
    ],
)
def test_what_cannot_be_carried_over_is_refused_by_name(model, extra, words, tmp_path):
    X, y = table(99, 0)
    with pytest.raises(ValueError, match=words):
        demur.export(model.fit(X[["area"]].assign(**extra), y), tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_export_notices_a_check_that_was_dropped(monkeypatch, tmp_path):
    gate, X = decision._gate, np.random.default_rng(0).normal(size=(300, 1)) @ np.ones((1, 2))
    monkeypatch.setattr(decision, "_gate", lambda *given: (distance := gate(*given)[0], distance >= 0))
    with pytest.raises(ValueError, match="nothing was written"):
        demur.export(
            SelectiveRegressor(LeastSquares(1.0)).fit(X, X[:, 0] + np.cos(99 * X[:, 0])), tmp_path / "m.onnx"
        )
