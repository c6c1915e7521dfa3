"""A small job skips the compiler, and gets what the compiled loops would give."""

import subprocess
import sys

import numpy as np
import pytest

import demur
from demur._utils import compiled


@pytest.mark.parametrize("width", [1, 3, 6, 60])
def test_the_plain_and_the_compiled_loops_decide_alike(width, monkeypatch):
    rng = np.random.default_rng(width)
    X = rng.normal(size=(220, width))
    model = demur.SelectiveRegressor().fit(X[:150], np.sin(X[:150, 0]) + rng.normal(0, 0.2, 150))
    new = np.vstack([X, np.full(width, 1e200)])
    quick = model.decide(new)
    monkeypatch.setattr(compiled, "_steps_left", 10**15)
    monkeypatch.setattr(compiled.Loop, "__call__", None)
    plain = model.decide(new)
    assert np.array_equal(plain.accepted, quick.accepted)
    for name in ("prediction", "uncertainty", "upper", "probability"):
        np.testing.assert_allclose(getattr(plain, name), getattr(quick, name), rtol=1e-7, atol=1e-10)


def test_deciding_a_few_rows_with_a_saved_model_does_not_start_numba(tmp_path):
    X = np.random.default_rng(0).normal(size=(150, 3))
    demur.save(demur.SelectiveRegressor().fit(X, X[:, 0] + np.sin(9 * X[:, 1])), tmp_path / "m.demur")
    script = (
        "import demur, sys; demur.load('m.demur').decide([[0, 0, 0]] * 200); print('numba' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == "False"
