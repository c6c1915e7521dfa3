"""A loaded model decides without scikit-learn, and is the estimator itself for whoever asks more of it."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import demur


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("deferred")
    X = pd.DataFrame({"a": rng.random(300), "b": rng.random(300), "kind": rng.choice(list("xyz"), 300)})
    y = np.exp(4 * X["a"] + rng.normal(0, 0.2, 300)).rename("y")
    demur.save(demur.SelectiveRegressor(coverage=0.7).fit(X, y), folder / "selective.demur")
    demur.save(demur.LimitChecker(at_least=8).fit(X, y), folder / "limit.demur")
    X[:20].assign(a=lambda rows: rows["a"] * 0.99).to_csv(folder / "new.csv", index=False)
    return folder


def printed(folder, code):
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("name", ["selective", "limit"])
def test_deciding_imports_no_scikit_learn_and_decides_alike(folder, name):
    code = f"""
import json, sys, demur
from demur.cli.app import app
model, rows = demur.load("{name}.demur"), demur.read_table("new.csv")
model.predict(rows), model.distribution(rows), model.explain(rows[:1]), str(model.promise_)
app(["predict", "{name}.demur", "new.csv", "--store", "{name}.db", "-o", "out.csv"], standalone_mode=False)
app(["show", "{name}.demur"], standalone_mode=False)
print(json.dumps(["sklearn" in sys.modules, model.decide(rows).to_records()]))
"""
    imported, records = json.loads(printed(folder, code)[-1])
    expected = demur.load(folder / f"{name}.demur").decide(demur.read_table(folder / "new.csv")).to_records()
    assert not imported
    assert [record["accepted"] for record in records] == [record["accepted"] for record in expected]
    assert [record["upper"] for record in records] == pytest.approx([record["upper"] for record in expected])


def test_a_model_loaded_before_scikit_learn_is_the_estimator_however_it_is_asked(folder):
    code = """
import copy, pathlib, pickle, demur
a, b, c, d, e, f, g, h = (demur.load("selective.demur") for _ in range(8))
g.coverage = 0.5
print(a)
from sklearn.base import BaseEstimator, clone
print(isinstance(b, demur.SelectiveRegressor), isinstance(h.estimator_.regressor_, BaseEstimator))
print(clone(c), g.get_params()["coverage"], "retarget" in dir(h))
print(type(pickle.loads(pickle.dumps(d))) is type(copy.deepcopy(e)) is demur.SelectiveRegressor)
demur.save(f, "again.demur")
print(pathlib.Path("again.demur").read_bytes() == pathlib.Path("selective.demur").read_bytes())
"""
    shown = "SelectiveRegressor(coverage=0.7)"
    assert printed(folder, code) == [shown, "True True", f"{shown} 0.5 True", "True", "True"]
