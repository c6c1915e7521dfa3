"""An exported model, run in ONNX Runtime on rows that `export` never saw."""

import json
from functools import partial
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
from demur.deploy.onnx import decision, graph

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


def fed_to(session, X):
    if isinstance(X, np.ndarray):
        return {"X": X}
    kinds = {given.name: given.type for given in session.get_inputs()}
    return {
        name: X[name].to_numpy(float) if "double" in kind else X[name].fillna("").to_numpy(object)
        for name, kind in kinds.items()
    }


def assert_alike(model, X, path, least=0.2):
    assert demur.export(model, path) >= 0.999
    onnx.checker.check_model(path, full_check=True)
    session, said = onnxruntime.InferenceSession(path), model.decide(X)
    fed = fed_to(session, X)
    found = dict(zip([output.name for output in session.get_outputs()], session.run(None, fed), strict=True))
    assert least < said.accepted.mean() < 0.99
    kinds = np.array(json.loads(found["metadata"][0])["reasons"], dtype=object)[found["reason"]]
    ours = said.entries | {"reason": np.vectorize(lambda reason: reason.partition(":")[0])(said.reason)}
    for name, theirs in (found | {"reason": kinds}).items():
        if name in ours:
            close = partial(np.isclose, rtol=1e-4, equal_nan=True) if theirs.dtype == float else np.equal
            assert close(theirs, ours[name]).mean() >= 0.999, name
    assert ours.keys() <= found.keys()
    promise = str(model.promise_)
    assert found["promise"][0] == session.get_modelmeta().custom_metadata_map["promise"] == promise
    for count in (0, 1):
        few = session.run(["accepted"], {name: column[:count] for name, column in fed.items()})[0]
        np.testing.assert_array_equal(few, found["accepted"][:count], strict=True)


def test_a_blend_on_few_centres_with_local_kriging_decides_alike(tmp_path, monkeypatch):
    monkeypatch.setattr("demur.regressors.blend_kernels._EXACT_ROWS", 300)
    monkeypatch.setattr("demur.regressors.blend_kernels._LOCAL_WORTH", -1)
    model = SelectiveRegressor(BlendedRegressor(n_rounds=20), target_scale="linear")
    X, y = table(450, 0)
    assert model.fit(X.drop(columns="street"), y).estimator_._local
    assert_alike(model, table(500, 1)[0].drop(columns="street"), tmp_path / "m.onnx")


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
    X = table(1000, 1)[0]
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


@pytest.mark.parametrize("seed", range(8))
def test_a_model_with_options_drawn_at_random_decides_alike(seed, tmp_path):
    rng = np.random.default_rng(seed)

    def drawn(*choices):
        return choices[rng.integers(len(choices))]

    family = drawn("rbf", "matern12", "matern32", "matern52", "linear", "polynomial")
    regressor = drawn(LeastSquares("auto"), KernelRidge(1.0, kernel=family, n_centers=drawn(None, 40)))
    shared = {
        "each": drawn(None, "town", "floor", "age", "prediction"),
        "gate": drawn(1.0, 2.0, inf),
        "target_range": drawn(None, (0, 30)),
        "calibration": drawn("auto", "holdout"),
        "reliability": 0.7,
    }
    model = drawn(
        SelectiveRegressor(
            regressor, relative=drawn(False, True), rank_by=drawn("auto", "neighbor"), **shared
        ),
        LimitChecker(regressor, **{drawn("at_least", "at_most"): 21}, **shared),
    )
    X = table(1000, 99)[0]
    X.loc[:20, "area"], X.loc[21:40, "town"], X.loc[41:60, "age"] = 1e4, "Oslo", inf
    assert_alike(model.fit(*table(300, seed)), X, tmp_path / "m.onnx", least=0)


def test_the_effects_of_entities_and_the_codes_for_a_gap_are_carried_over(tmp_path):
    rng = np.random.default_rng(0)
    patient, a, b = rng.integers(0, 160, 2000), rng.random(2000), rng.uniform(5, 9, 2000)
    X = pd.DataFrame({"patient_id": [f"P{i}" for i in patient], "a": a, "b": np.where(a < 0.1, -999.9, b)})
    y = 3 * a + rng.normal(size=160)[patient] + rng.normal(0, 0.05 + a / 3)
    known = np.flatnonzero(patient < 140)[:700]
    model = SelectiveRegressor(LeastSquares()).fit(X.iloc[known], y[known])
    assert len(model.promises_) == 2
    assert model.schema_.columns[2].missing
    assert_alike(model, X[1000:].astype({"b": np.float32}), tmp_path / "m.onnx")


def test_the_parts_of_a_pool_that_no_label_reaches_are_declined(tmp_path):
    rng = np.random.default_rng(0)
    X, pool = rng.random((500, 2)), rng.random((1500, 2)) * [1.15, 1]
    model = SelectiveRegressor(LeastSquares()).fit(X, X[:, 0] + rng.normal(0, 0.1 + X[:, 1]), like=pool)
    assert any("no labelled row reaches" in reason for reason in model.decide(pool).reason)
    assert_alike(model, pool, tmp_path / "m.onnx")


def test_a_column_called_reason_keeps_its_name(tmp_path):
    X, y = table(99, 0)
    model = SelectiveRegressor(LeastSquares()).fit(X[["area"]].assign(reason=X["floor"]), y)
    demur.export(model, tmp_path / "m.onnx")
    assert "reason_" in {output.name for output in onnx.load(tmp_path / "m.onnx").graph.output}


def test_a_graph_that_is_too_large_is_refused_by_its_size(monkeypatch, tmp_path):
    monkeypatch.setattr(graph, "MOST_BYTES", 20_000)
    with pytest.raises(ValueError, match="over 2 GB"):
        demur.export(SelectiveRegressor(KernelRidge()).fit(*table(99, 0)), tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


TARGETS = {
    "ratings": lambda y: np.clip(np.round(y - 18), 1, 5),
    "zeros": lambda y: np.maximum(y - 20.5, 0),
    "skewed": lambda y: np.exp(y - 20),
}


@pytest.mark.parametrize(
    ("target", "model"),
    [
        ("ratings", SelectiveRegressor(LeastSquares(), tolerance=0.6, reliability=0.88)),
        ("ratings", LimitChecker(LeastSquares(), at_least=3, at_most=4, reliability=0.8)),
        ("zeros", SelectiveRegressor(LeastSquares(), tolerance=0.4, reliability=0.7, each="town")),
        ("skewed", SelectiveRegressor(LeastSquares(), tolerance=0.6, relative=True, target_scale="log")),
        ("skewed", SelectiveRegressor(monotone={"area": 1})),
    ],
    ids=range(5),
)
def test_answers_that_come_from_the_distribution_are_alike(target, model, tmp_path):
    X, y = table(600, 0)
    model.fit(X.drop(columns="street"), TARGETS[target](y))
    if getattr(model, "tolerance", None) and target == "ratings":
        assert model.state_.models[0].goal.anchors is not None
    new = table(1000, 1)[0].drop(columns="street")
    new.loc[:29, "area"] *= 100
    assert_alike(model, new, tmp_path / "m.onnx", least=0.1)
