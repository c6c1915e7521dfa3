"""Dask arrays and frames, on a real cluster of worker processes."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from demur import KernelRidge, LeastSquares
from demur.solvers.cluster import require

dask = pytest.importorskip("dask")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

KERNEL = {"kernel": "matern32", "length_scale": 2.0, "n_centers": 40}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    folder = str(tmp_path_factory.mktemp("workers"))
    with (
        distributed.LocalCluster(
            processes=True, local_directory=folder, scheduler_kwargs={"dashboard": False}, **options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def problem(rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 3))
    return X, np.sin(X[:, 0]) + X[:, 1] + 0.2 * np.exp(X[:, 2] / 2) * rng.normal(size=rows)


@pytest.mark.parametrize("make", [lambda: LeastSquares("auto"), lambda: KernelRidge(**KERNEL)])
def test_arrays_match_one_machine_however_they_are_cut(client, make):
    X, y = problem(24_000)
    w = np.random.default_rng(1).integers(0, 3, len(y)).astype(float)
    w[:5000] = 0
    lazy = da.from_array(X, chunks=((5000, 0, 7000, 1, 5999, 3000, 3000), 2))
    model = make().fit(lazy, da.from_array(y, chunks=3500), w)
    expected = make().fit(X, y, w)
    assert model.alpha_ == pytest.approx(expected.alpha_)
    prediction, bound = model.predict(lazy), model.bound(lazy)
    assert isinstance(prediction, da.Array)
    assert_allclose(prediction.compute(), expected.predict(X), atol=1e-8)
    assert_allclose(bound.compute(), expected.bound(X), rtol=1e-6)


def test_frames_keep_names_and_index(client):
    X, y = problem(300)
    frame = pd.DataFrame(X, columns=list("abc"), index=np.arange(300) * 2)
    table = dd.from_pandas(frame.assign(y=y), npartitions=4)
    table = table[table.a > -1]
    kept = frame[frame.a > -1]
    model = KernelRidge().fit(table[list("abc")], table.y)
    expected = KernelRidge().fit(kept, y[frame.a > -1]).predict(kept, return_std=True)
    mean, deviation = dask.compute(*model.predict(table[list("abc")], return_std=True))
    assert_array_equal(mean.index, kept.index)
    assert_allclose([mean, deviation], expected, atol=1e-8)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table[list("cba")])


def test_a_shuffle_keeps_each_target_with_its_row(client):
    frame = pd.DataFrame(problem(4000)[0], columns=list("abc")).eval("y = 2 * a - b")
    table = dd.from_pandas(frame, npartitions=6).shuffle("c")
    assert_allclose(LeastSquares().fit(table[["a", "b"]], table.y).coef_, [2, -1])


def test_partial_fit_and_a_lazy_answer_that_outlives_it(client):
    X, y = problem(2000)
    lazy = da.from_array(X, chunks=(300, 3))
    model = LeastSquares().partial_fit(lazy[:900], y[:900])
    early, expected = model.predict(lazy), model.predict(X)
    model.partial_fit(lazy[900:], y[900:])
    assert_allclose(model.coef_, np.linalg.lstsq(np.c_[X, np.ones(2000)], y)[0][:3])
    assert_array_equal(early.compute(), expected)


def test_bad_input_is_refused(client):
    X, y = problem(100)
    lazy = da.from_array(X, chunks=(30, 3))
    with pytest.raises(ValueError, match="100 rows, but a column given with it has 99"):
        LeastSquares().fit(lazy, da.from_array(y[1:]))
    with pytest.raises(ValueError, match="NaN"):
        LeastSquares().fit(da.where(lazy > 2, np.nan, lazy), y)
    with pytest.raises(ValueError, match="all zero"):
        LeastSquares().fit(lazy, y, np.zeros(100))
    with pytest.raises(ValueError, match="precomputed"):
        KernelRidge(kernel="precomputed").fit(lazy @ lazy.T, y)


def test_a_missing_extra_names_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match=r"pip install 'demur\[dask\]'"):
        require("distributed")


def test_a_worker_killed_in_mid_fit_changes_nothing(client, tmp_path):
    X, y = problem(24_000)
    marker, parent, last = str(tmp_path / "killed"), os.getpid(), X[-1, 0]

    # On a worker the kernel runs only in the summarising pass. Its first meeting with the last row is fatal.
    def kernel(A, B):
        if os.getpid() != parent and A[-1, 0] == last and not os.path.exists(marker):
            Path(marker).write_text(str(os.getpid()))
            os._exit(1)
        return np.exp(-np.square(A[:, None] - B).sum(axis=2) / 4)

    options = {"kernel": kernel, "n_centers": 30, "standardize": False}
    model = KernelRidge(**options).fit(da.from_array(X, chunks=(2000, 3)), y)
    assert int(Path(marker).read_text()) not in client.run(os.getpid).values()
    assert model.summary_.count == len(y)
    assert_allclose(model.predict(X), KernelRidge(**options).fit(X, y).predict(X), atol=1e-7)
