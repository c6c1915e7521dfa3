"""Dask arrays and frames, on a real cluster of worker processes."""

import os
import sys
from dataclasses import astuple
from itertools import pairwise
from pathlib import Path
from unittest import mock

import lightgbm
import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from typer.testing import CliRunner

from demur import DemurWarning, KernelRidge, LeastSquares, PointwiseRegressor, SelectiveRegressor, load
from demur.cli.app import app
from demur.solvers.rows import Rows
from demur.solvers.trees import histogram
from demur.tables.files import passes
from demur.tables.partitions import Cluster, require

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
    assert_allclose(model.predict(table[list("cba")]).compute(), expected[0], atol=1e-8)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table[list("cb")])


def test_a_shuffle_keeps_each_target_with_its_row(client):
    frame = pd.DataFrame(problem(4000)[0], columns=list("abc")).eval("y = 2 * a - b")
    table = dd.from_pandas(frame, npartitions=6).shuffle("c")
    assert_allclose(LeastSquares().fit(table[["a", "b"]], table.y).coef_, [2, -1])


@pytest.mark.parametrize("method", ["disk", "p2p"])
def test_a_target_that_is_shuffled_apart_from_its_rows_is_refused(client, method):
    rows = pd.DataFrame({"a": problem(600)[1], "k": np.arange(600) % 9}).eval("y = 2 * a")
    keys = dd.from_pandas(pd.DataFrame({"k": range(9), "z": 1}), npartitions=3)
    with dask.config.set({"dataframe.shuffle.method": method}):
        merged = dd.from_pandas(rows, npartitions=3).merge(keys, on="k")
        for model in (LeastSquares(), SelectiveRegressor(LeastSquares())):
            for y in (merged.y.values, merged.y.compute()):
                with pytest.raises(ValueError, match="same order"):
                    model.fit(merged[["a"]], y)
        if method != "disk":  # which needs the workers to share a folder
            assert_allclose(LeastSquares().fit(merged[["a"]], merged.y).coef_, [2])


def test_an_index_pairs_rows_that_were_sorted_apart_and_exposes_those_out_of_order(client):
    rows = pd.DataFrame({"a": problem(60)[1], "id": np.arange(60)[::-1]}).eval("y = 2 * a")
    X, y = (
        dd.from_pandas(rows[["id", c]], npartitions=3).set_index("id", divisions=[0, 30, 59]) for c in "ay"
    )
    assert_allclose(LeastSquares().fit(X, y.y).coef_, [2])
    with pytest.raises(ValueError, match="same order"):
        LeastSquares().fit(dd.from_pandas(rows[["a"]], 1), dd.from_pandas(rows.y[::-1], 1, sort=False))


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


def labelled_frame(rows):
    X, y = problem(rows)
    frame = pd.DataFrame(X, columns=list("abc")).assign(kind=np.where(np.arange(rows) % 3, "p", "q"))
    frame.loc[::50, "c"] = np.nan
    return frame, y + (frame.kind == "q")


def test_small_collections_give_the_one_machine_decisions(client):
    frame, y = labelled_frame(400)
    groups, lazy = np.arange(400) // 2, dd.from_pandas(frame, npartitions=3)
    model = SelectiveRegressor(LeastSquares()).fit(lazy, dd.from_pandas(y, npartitions=2), groups)
    expected = SelectiveRegressor(LeastSquares()).fit(frame, y, groups)
    assert model.promise_ == expected.promise_
    decisions = model.decide(lazy)
    assert isinstance(decisions.to_frame(), dd.DataFrame)
    assert_frame_equal(decisions.to_frame().compute(), expected.decide(frame).to_frame(), check_dtype=False)
    assert_allclose(model.predict(lazy).compute(), expected.predict(frame))
    with pytest.raises(ValueError, match="cannot find"):
        model.decide(lazy[["a", "b"]])


def test_large_collections_are_streamed_without_their_calibration_rows(client, monkeypatch):
    monkeypatch.setattr("demur.tables.source.SAMPLE", 1000)
    X, y = problem(6000)
    lazy = da.from_array(X, chunks=(1100, 2))
    model = SelectiveRegressor(LeastSquares()).fit(lazy, y)
    held = model.state_.heads[0].evidence.position
    assert_array_equal(model.state_.heads[0].evidence.y, y[held])
    assert_allclose(
        model.estimator_.coef_, LeastSquares().fit(np.delete(X, held, 0), np.delete(y, held)).coef_
    )
    decisions, expected = model.decide(lazy), model.decide(X).to_frame()
    assert isinstance(decisions.accepted, da.Array)
    assert_frame_equal(decisions.compute().to_frame(), expected)
    assert_frame_equal(decisions.to_frame().compute(), expected, check_dtype=False)


def test_a_foreign_learner_gets_a_sample_of_the_frame(client, monkeypatch):
    monkeypatch.setattr("demur.tables.source.SAMPLE", 500)
    frame, y = labelled_frame(2000)
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["a", "b"])), LinearRegression())
    with pytest.warns(DemurWarning, match="sample of 350 of the 1,850 training rows"):
        model = SelectiveRegressor(pipeline).fit(dd.from_pandas(frame, npartitions=3), y)
    assert model.estimator_[-1].coef_[1] == pytest.approx(1, abs=0.15)


def test_pointwise_decisions_are_lazy_too(client):
    X, y = problem(200)
    epsilon = np.median(LeastSquares().fit(X, y).bound(X))
    model, lazy = PointwiseRegressor(LeastSquares(), epsilon=epsilon).fit(X, y), da.from_array(X, chunks=120)
    assert 0 < model.accept(X).mean() < 1
    assert_array_equal(dask.compute(model.accept(lazy), model.decide(lazy).accepted), [model.accept(X)] * 2)


def test_the_command_gives_the_same_model_with_a_scheduler(client, tmp_path, monkeypatch):
    monkeypatch.setattr("demur.tables.source.SAMPLE", 1000)
    monkeypatch.setattr(passes, "_batch_rows", lambda width: 500)
    frame, y = labelled_frame(6000)
    frame.assign(y=y).to_csv(tmp_path / "t.csv", index=False)
    words = ["fit", str(tmp_path / "t.csv"), "--target", "y", "--model", "linear", "-o"]
    assert CliRunner().invoke(app, [*words, str(tmp_path / "here")]).exit_code == 0
    with distributed.get_task_stream(client) as tasks:
        result = CliRunner().invoke(
            app, [*words, str(tmp_path / "there"), "--scheduler", client.scheduler.address]
        )
    assert result.exit_code == 0, result.output
    assert len(tasks.data) >= 10
    here, there = load(tmp_path / "here"), load(tmp_path / "there")
    assert_allclose(there.predict(frame), here.predict(frame), atol=1e-10)
    assert there.promise_.tolerance == pytest.approx(here.promise_.tolerance)


def test_batches_in_flight_are_bounded_and_survive_a_lost_worker(client, tmp_path):
    marker, read = str(tmp_path / "killed"), []

    def work(batch):
        if batch == 9 and not os.path.exists(marker):
            Path(marker).touch()
            os._exit(1)
        return batch

    for done, batch in enumerate(passes._remotely(client, work, (read.append(i) or i for i in range(20)))):
        assert batch == done
        assert len(read) <= done + 4
    assert len(read) == done + 1 == 20
    assert os.path.exists(marker)


def test_a_missing_extra_names_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match=r"pip install '.\[dask\]'"):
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
    assert model._summary.count == len(y)
    assert_allclose(model.predict(X), KernelRidge(**options).fit(X, y).predict(X), atol=1e-7)


def sorted_rows():
    """Rows sorted by the feature that matters most, and others to test on."""
    X = np.random.default_rng(0).normal(size=(14_000, 3))
    y = 2 * np.sin(3 * X[:, 0]) + X[:, 1] * (X[:, 0] > 0) + np.random.default_rng(1).normal(0, 0.4, len(X))
    rows = Rows(X, y, np.ones(len(y)))
    return rows[np.argsort(X[:12_000, 0])], rows[12_000:]


def boosted(rows, held, lazily=True):
    ends = [0, 3000, 3001, 7000, 12_000]
    parts = [dask.delayed(Rows)(*astuple(rows[start:stop])) for start, stop in pairwise(ends)]
    stream = Cluster(parts, np.diff(ends)) if lazily else rows
    forest = histogram.boost_stream(stream, rows.sample(2000, 0), held, np.asarray, lambda r: r.w > 0, 120, 0)
    return forest.mean(held.X)


@pytest.mark.parametrize(
    ("changes", "margin"), [({}, 1.02), ({"_FOUR_LANES": 0}, 1.02), ({"_SHARD_BYTES": 250_000}, 1.05)]
)
def test_boosting_on_sorted_partitions_is_as_accurate_as_on_one_machine(client, monkeypatch, changes, margin):
    for name, value in (changes | {"_LEAVES": (14,)}).items():
        monkeypatch.setattr(histogram, name, value)
    rows, held = sorted_rows()
    with distributed.get_task_stream(client) as tasks:
        there = boosted(rows, held)
    assert np.std(there - held.y) < margin * np.std(boosted(rows, held, lazily=False) - held.y)
    assert len({task["worker"] for task in tasks.data if str(task["key"]).startswith("_grow")}) == 2


def test_boosting_survives_a_dead_worker_and_opens_no_port(client, monkeypatch, tmp_path):
    marker = tmp_path / "killed"

    def watched(*given):
        """Die the first time. After that, look at the worker's ports in each round of boosting."""
        if not marker.exists():
            marker.write_text(str(os.getpid()))
            os._exit(1)
        process, seen = psutil.Process(), []

        def listening():
            return {link.laddr for link in process.net_connections() if link.status == "LISTEN"}

        def train(*arguments, train=lightgbm.train):
            return train(*arguments, callbacks=[lambda state: seen.append(listening())])

        before = listening()
        with mock.patch.object(lightgbm, "train", train):
            trees = histogram._grow(*given)
        assert before
        assert seen
        assert all(ports == before for ports in seen)
        return trees

    rows, held = sorted_rows()
    expected = boosted(rows, held)
    monkeypatch.setattr(histogram, "_grow", watched)
    assert_array_equal(boosted(rows, held), expected)
    assert int(marker.read_text()) not in client.run(os.getpid).values()
