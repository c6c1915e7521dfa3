"""Loading LightGBM."""

import sys

import pytest

from demur.solvers.trees.histogram import load_lightgbm


def test_a_missing_openmp_library_names_the_remedy(monkeypatch, tmp_path):
    (tmp_path / "lightgbm.py").write_text("raise OSError('libgomp.so.1: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    with pytest.raises(ImportError, match=r"libgomp\.so\.1.*apt-get install libgomp1.*brew install libomp"):
        load_lightgbm()
