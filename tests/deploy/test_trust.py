"""Files that can run code: models with a user's own parts, pickles, and earlier releases' joblib files."""

import copy
import io
import json
import pickle
import pickletools
import re
import runpy
import subprocess
import sys
from pathlib import Path

import httpx
import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from commands import run, summary
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import demur
from demur.deploy.modelfile import archive

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")

SAVED = Path(__file__).parents[1] / "saved"
JOBLIB = sorted(file.relative_to(SAVED).with_suffix("").as_posix() for file in SAVED.rglob("*.joblib"))
MAKE = runpy.run_path(str(SAVED / "make_joblib.py"))
results, pipeline = MAKE["results"], MAKE["pipeline"]
(X, FRAME, Y), (_, NEW, TRUTH) = MAKE["rows"](150, 0), MAKE["rows"](300, 11)


def first_column(X):
    return np.abs(np.asarray(X)[:, 0])


class Mine(demur.LeastSquares):
    pass


@pytest.mark.parametrize("name", JOBLIB)
def test_a_joblib_file_of_a_release_needs_trust_and_decides_as_it_did(name, tmp_path):
    saved = json.loads((SAVED / f"{name}.json").read_text())
    with pytest.raises(ValueError, match=r"can run code.*trust=True"):
        demur.load(SAVED / f"{name}.joblib")
    model = demur.load(SAVED / f"{name}.joblib", trust=True)
    found = results(model, saved["X"])
    for key, expected in saved["expected"].items():
        np.testing.assert_allclose(found[key], expected, rtol=1e-3 if key == "bound" else 1e-6)
    demur.save(model, tmp_path / "m.demur")
    np.testing.assert_equal(results(demur.load(tmp_path / "m.demur", trust=True), saved["X"]), found)


@pytest.mark.parametrize("release", [1, 2, 3, 4])
def test_a_model_from_a_joblib_file_can_be_tested_calibrated_and_fitted_again(release):
    model = demur.load(SAVED / f"joblib-{release}" / "pipeline.joblib", trust=True)
    with pytest.raises(ValueError, match="trained the model"):
        model.calibrate(*MAKE["rows"](60, 0)[1:])
    assert demur.evaluate(model, NEW, TRUTH).verdict != "broken"
    assert model.calibrate(NEW, TRUTH).promise_.exact
    assert clone(model).fit(FRAME, Y).promise_.certified


def test_an_adaptive_model_from_a_joblib_file_remembers_its_keys_and_learns_on():
    model = demur.load(SAVED / "joblib-2" / "adaptive.joblib", trust=True)
    _, rows, y = MAKE["rows"](30, 3)
    assert model.update(rows, y, model.decide(rows), keys=np.arange(30)).ledger_.rows == 30
    _, rows, y = MAKE["rows"](400, 12)
    assert model.update(rows, y, model.decide(rows)).ledger_.rows == 430
    assert model.state_.follower.tracker.trained > 400


FOREIGN = {
    "pipeline": (demur.SelectiveRegressor(pipeline()), FRAME),
    "polars": (demur.SelectiveRegressor(Ridge()), pl.DataFrame({"a": X[:, 0], "b": X[:, 1]})),
    "trees": (demur.LimitChecker(HistGradientBoostingRegressor(max_iter=5), at_least=10), X),
    "ranking": (demur.SelectiveRegressor(demur.LeastSquares(), rank_by=first_column), X),
    "adaptive": (demur.AdaptiveRegressor(pipeline(), tolerance=1.0), FRAME.astype({"shop": "category"})),
    "kernel": (demur.KernelRidge(kernel=RBF(1.0)), X),
    "subclass": (Mine(), X),
    "inside": (make_pipeline(StandardScaler(), demur.SelectiveRegressor(demur.LeastSquares())), X),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_a_model_with_foreign_parts_is_saved_and_opens_only_with_trust(name, tmp_path):
    model, rows = clone(FOREIGN[name][0]), FOREIGN[name][1]
    demur.save(model.fit(rows, Y), path := tmp_path / "m.demur")
    with pytest.raises(ValueError, match=r"not demur's.*trust=True"):
        demur.load(path)
    loaded = demur.load(path, trust=True)
    assert type(loaded) is type(model)
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(rows))
    if hasattr(model, "decide"):
        np.testing.assert_equal(loaded.decide(rows).entries, model.decide(rows).entries)
        assert str(loaded.explain(rows[:1])[0]) == str(model.explain(rows[:1])[0])


def test_a_lambda_is_refused_by_its_place_and_the_old_file_stays(tmp_path):
    (path := tmp_path / "m.demur").write_bytes(b"old")
    model = demur.SelectiveRegressor(demur.LeastSquares(), rank_by=lambda X: X[:, 0]).fit(X, Y)
    with pytest.raises(TypeError, match=r"SelectiveRegressor\.rank_by.*top level"):
        demur.save(model, path)
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize("source", ["saved", "joblib"])
def test_the_commands_take_a_wrapped_model_only_with_trust(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = "m.demur" if source == "saved" else (SAVED / "joblib-1" / "pipeline.joblib").as_posix()
    demur.save(demur.SelectiveRegressor(pipeline()).fit(FRAME, Y), "m.demur")
    NEW.assign(y=TRUTH).to_csv("new.csv", index=False)
    for line in (f"predict {path} new.csv", f"evaluate {path} new.csv --target y", f"serve {path}"):
        assert "--trust" in run(line, 1).output
    run(f"predict {path} new.csv --trust -o out.csv")
    said = demur.load(path, trust=True).decide(NEW)
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], said.prediction)
    assert summary(f"evaluate {path} new.csv --target y --trust")["verdict"] == "kept"


def test_a_wrapped_model_is_served_with_trust(tmp_path):
    demur.save(model := demur.SelectiveRegressor(pipeline()).fit(FRAME, Y), tmp_path / "m.demur")
    command = [sys.executable, "-m", "demur", "serve", "m.demur", "--port", "0", "--trust"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
            reply = httpx.post(f"{url}/decide", json=NEW[:20].to_dict("records"), trust_env=False, timeout=60)
        finally:
            server.kill()
    served = np.array([row["prediction"] for row in reply.json()["decisions"]], dtype=float)
    np.testing.assert_allclose(served, model.decide(NEW[:20]).prediction)


PICKLED = [
    demur.SelectiveRegressor(demur.BlendedRegressor(n_trees=8, n_rounds=8)),
    demur.LimitChecker(Ridge(), at_least=10),
    demur.AdaptiveRegressor(demur.LeastSquares()),
    demur.PointwiseRegressor(demur.LeastSquares(), epsilon=0.4),
    demur.KernelRidge(n_centers=12),
    demur.HuberSVR(),
]


@pytest.mark.parametrize("model", PICKLED, ids=lambda model: type(model).__name__)
def test_a_pickle_names_no_module_inside_demur_and_every_copy_decides_alike(model):
    expected = results(model := clone(model).fit(X, Y), X[:9].tolist())
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(model)) if isinstance(text, str)]
    assert "demur" in texts
    assert not [text for text in texts if text.startswith("demur.")]
    joblib.dump(model, file := io.BytesIO())
    stored = skops.io.dumps(model)
    for twin in (
        joblib.load(io.BytesIO(file.getvalue())),
        skops.io.loads(stored, trusted=skops.io.get_untrusted_types(data=stored)),
        copy.deepcopy(model),
    ):
        np.testing.assert_equal(results(twin, X[:9].tolist()), expected)


def test_a_joblib_file_of_this_release_opens_with_trust(tmp_path):
    joblib.dump(model := demur.SelectiveRegressor(pipeline()).fit(FRAME, Y), tmp_path / "m.joblib")
    loaded = demur.load(tmp_path / "m.joblib", trust=True)
    np.testing.assert_equal(loaded.decide(NEW).entries, model.decide(NEW).entries)


def test_a_pickle_from_a_later_release_says_to_upgrade(monkeypatch):
    monkeypatch.setattr(archive, "VERSION", archive.VERSION + 1)
    with pytest.raises(ValueError, match="Upgrade demur"):
        pickle.loads(pickle.dumps(demur.LeastSquares()))
