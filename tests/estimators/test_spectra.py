"""Spectra: found from the values, modelled through their views, and tested as a whole."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.signal import savgol_filter
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import Ridge
from typer.testing import CliRunner

import demur
from demur.cli.app import app
from demur.solvers.line import EvidenceRidge
from demur.solvers.rows import Rows
from demur.solvers.spectra import View, find_runs

NAMES = [str(nm) for nm in range(1100, 1260, 2)]


def mixtures(rows, seed, shift=0.0):
    """Five bands on a sloping baseline. The target is the weakest of them."""
    rng, axis = np.random.default_rng(seed), np.linspace(0, 1, len(NAMES))
    bands = np.exp(-np.square((axis + shift - np.array([[0.15], [0.4], [0.5], [0.62], [0.85]])) / 0.09))
    amounts, baseline = rng.random((rows, 5)), rng.normal(size=(rows, 2)) @ [axis**0, axis]
    X = amounts * [1, 1, 0.1, 1, 1] @ bands + baseline + rng.normal(0, 0.001, (rows, len(axis)))
    return X, 10 * amounts[:, 2] + rng.normal(0, 0.1, rows)


def shaped(form, X):
    if form == "array":
        return X
    heat = np.random.default_rng(len(X)).normal(size=len(X))
    if form == "vectors":
        return pd.DataFrame({"heat": heat, "scan": list(X)})
    return pd.DataFrame(
        {"heat": heat, **dict(zip(NAMES, X.T, strict=True)), "kind": ["a", "b"] * (len(X) // 2)}
    )


@pytest.fixture(scope="module", params=["array", "vectors", "columns"])
def fitted(request):
    X, y = mixtures(120, 0)
    return request.param, demur.SelectiveRegressor(tolerance=0.6).fit(shaped(request.param, X), y)


def test_a_weak_band_is_found_and_a_shifted_instrument_is_declined_by_band(fitted):
    (form, model), (X, y) = fitted, mixtures(400, 1)
    assert np.std(model.predict(shaped(form, X)) - y) < 0.2
    assert np.isfinite(model.uncertainty(shaped(form, X))).mean() >= 0.97
    said = model.decide(shaped(form, mixtures(400, 1, shift=0.0125)[0]))
    assert not said.accepted.any()
    start = {"array": "'x", "vectors": "'scan[", "columns": "'1"}[form]
    assert all(f"most of all from {start}" in reason for reason in said.reason)


def test_it_survives_a_file_onnx_and_a_store(fitted, tmp_path):
    (form, model), X = fitted, np.vstack([mixtures(20, 2)[0], mixtures(20, 2, shift=0.02)[0]])
    rows, said = shaped(form, X), model.decide(shaped(form, X))
    assert 0 < said.accepted.sum() <= 20
    demur.save(model, tmp_path / "m.demur")
    with demur.Monitor(demur.load(tmp_path / "m.demur"), tmp_path / "store.db") as monitor:
        np.testing.assert_array_equal(monitor.decide(rows, range(40)).prediction, said.prediction)
        assert monitor.label(range(40), np.zeros(40)).new == 40
        assert monitor.model.accept(monitor.labelled().drop_columns("y")).tolist() == said.accepted.tolist()
    demur.export(model, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    fed = (
        {"X": X}
        if form == "array"
        else {given.name: np.array(list(rows[given.name])) for given in session.get_inputs()}
    )
    np.testing.assert_allclose(session.run(["prediction"], fed)[0], said.prediction, atol=1e-6)
    shown = CliRunner().invoke(app, ["show", str(tmp_path / "m.demur")]).stdout
    assert "80 channels" in shown
    assert model.estimator_.views_[0] in shown


def test_a_spike_is_named_where_it_is_for_a_wrapped_model_too():
    (X, y), new = mixtures(120, 0), mixtures(300, 1)[0]
    model = demur.SelectiveRegressor(PLSRegression(7), tolerance=0.6).fit(X, y)
    assert model.accept(new).mean() > 0.9
    new[:, 30] += 0.05
    for reason in model.decide(new).reason:
        first, last = (int(name[1:]) for name in reason.split("'")[1::2])
        assert first <= 30 <= last < first + 10


def test_the_argument_names_the_run_or_turns_it_off():
    X, y = mixtures(60, 0)

    def channels(spectrum, form="columns"):
        model = demur.SelectiveRegressor(demur.LeastSquares(1.0), spectrum=spectrum).fit(shaped(form, X), y)
        return [len(run) for run in model.schema_.channels], len(model.state_.models[0].scorer.gate.subspaces)

    assert channels(("1120", "1158")) == ([20], 2)
    assert channels("scan", "vectors") == ([80], 2)
    assert channels(False) == ([], 0)
    with pytest.raises(ValueError, match="at least 16 columns"):
        channels(("1120", "1124"))
    assert not demur.BlendedRegressor(spectrum=False).fit(X, y).views_
    assert demur.BlendedRegressor(spectrum=(10, 50)).fit(X, y).views_


@pytest.mark.parametrize("seed", range(5))
def test_only_ordered_smooth_columns_are_a_run(seed):
    rng, X = np.random.default_rng(seed), mixtures(100, seed)[0]
    assert find_runs(np.c_[rng.normal(size=(100, 20)), X, rng.normal(size=(100, 3))]) == [(20, 100)]
    assert not find_runs(rng.normal(size=(100, 4)) @ rng.normal(size=(4, 40)))
    assert not find_runs(rng.normal(size=(100, 1)) + 0.1 * rng.normal(size=(100, 40)))
    peaks = np.exp(-np.square((np.arange(300) - np.array([[60], [150], [220]])) / 4))
    assert find_runs(rng.random((100, 3)) @ peaks + rng.normal(0, 0.01, (100, 300))) == [(0, 300)]


def test_a_view_is_scipys_derivative():
    X = mixtures(3, 0)[0]
    expected = savgol_filter(X, 15, 2, deriv=2)[:, 7:-7]
    np.testing.assert_allclose(X @ View(derivative=2, window=15).filter(80), expected, atol=1e-12)


@pytest.mark.parametrize(("width", "size"), [(5, 1), (5, 12), (90, 4)])
def test_the_lines_held_out_errors_are_those_of_refits(width, size):
    rng = np.random.default_rng(0)
    X, w, groups = rng.normal(size=(48, width)), rng.uniform(0.5, 2, 48), rng.permutation(48) // size
    ridge = EvidenceRidge(Rows(X, y := X[:, 0] + rng.normal(size=48), w))
    for held in (groups == group for group in range(3)):
        refit = Ridge(ridge.alpha).fit(X[~held], y[~held], w[~held] / w.mean())
        np.testing.assert_allclose(ridge.errors(groups)[held], y[held] - refit.predict(X[held]), atol=1e-4)


def test_a_line_along_a_quiet_direction_is_found():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(700, 3)) @ rng.normal(size=(3, 25)) + rng.normal(0, 0.01, (700, 25))
    y = 100 * X @ np.linalg.svd(X, full_matrices=False)[2][9] + rng.normal(0, 0.1, 700)
    assert np.std(demur.BlendedRegressor().fit(X[:200], y[:200]).predict(X[200:]) - y[200:]) < 0.14
