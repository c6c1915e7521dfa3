"""Files larger than the sample: sampling, the one pass, the promise and progress."""

import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import LinearRegression

import demur
from demur import DemurWarning, KernelRidge, LabelledFile, LeastSquares, SelectiveRegressor
from demur._utils.progress import watching
from demur.tables.files import passes
from demur.tables.files.opened import OpenFile
from demur.tables.partitions import Subtotal


def problem(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 2))
    return X, 2 * X[:, 0] - X[:, 1] + np.exp(X[:, 1]) * rng.normal(size=rows)


def source_of(table, batch=700):
    return OpenFile(
        table.column_names, [], lambda _: (table.slice(i, batch) for i in range(0, len(table), batch))
    )


@pytest.fixture
def opened(tmp_path, monkeypatch):
    def open_(X, y, size=2000, columns=None, **options):
        monkeypatch.setattr("demur.tables.source.SAMPLE", size)
        monkeypatch.setattr(passes, "_batch_rows", lambda width: 700)
        pq.write_table(
            pa.table({"a": X[:, 0], "b": X[:, 1], "y": y} | (columns or {})), tmp_path / "t.parquet"
        )
        return LabelledFile(tmp_path / "t.parquet", "y", **options)

    return open_


def test_the_sample_is_uniform_ordered_and_blind_to_batches():
    table = pa.table({"row": np.arange(50_000)})
    frame, positions, total = passes.sample(source_of(table), 2000)
    rows = frame["row"].to_numpy()
    assert (total, len(rows)) == (50_000, 2000)
    assert (np.diff(rows) > 0).all()
    assert_array_equal(positions, rows)
    assert stats.kstest(rows / total, "uniform").pvalue > 0.01
    assert frame.equals(passes.sample(source_of(table, 50_000), 2000)[0])
    assert passes.sample(source_of(table), 50_000)[0].equals(table)


def test_sampling_holds_a_bounded_number_of_rows():
    start, held = pa.total_allocated_bytes(), []

    def read(_):
        for _ in range(300):
            held.append(pa.total_allocated_bytes() - start + tracemalloc.get_traced_memory()[0])
            yield pa.table({"x": np.zeros(10_000)})

    tracemalloc.start()
    try:
        assert passes.sample(OpenFile(["x"], [], read), 5000)[2] == 3_000_000
    finally:
        tracemalloc.stop()
    assert max(held) < 8 * 3_000_000 / 10


def test_the_pass_takes_every_row_but_the_calibration_rows_and_their_copies(opened):
    X, y = (np.concatenate([part] * 3) for part in problem(4000))
    y[700:2100] = np.nan  # whole batches with no usable row
    model = SelectiveRegressor(LeastSquares(), copies=True).fit(opened(X, y))
    rest = np.isfinite(y) & ~np.isin(y, model.state_.heads[0].evidence.y)
    assert np.isfinite(y).sum() - rest.sum() > 2 * len(model.state_.heads[0].evidence.y)
    assert model.estimator_._summary.count == rest.sum()
    assert_allclose(model.predict(X), LinearRegression().fit(X[rest], y[rest]).predict(X), atol=1e-10)
    assert model.promise_.exact


@pytest.mark.parametrize(
    "estimator", [LeastSquares(), KernelRidge(kernel="rbf", length_scale=3, n_centers=20)]
)
def test_the_promise_holds_on_fresh_rows(estimator, opened):
    model = SelectiveRegressor(estimator, coverage=0.5).fit(opened(*problem(30_000), size=5000))
    X, y = problem(20_000, seed=1)
    decisions = model.decide(X)
    answered = decisions.accepted
    assert answered.mean() == pytest.approx(0.5, abs=0.06)
    assert 0.89 < model.promise_.kept(y[answered], decisions.prediction[answered]).mean() < 0.96
    assert X[answered, 1].mean() < -0.4  # the quiet half


def test_a_learner_that_cannot_stream_says_so(monkeypatch, opened):
    monkeypatch.setattr(demur.HuberSVR, "max_rows", 100)
    with pytest.warns(DemurWarning, match="sample of 100 of the 8,400 training rows.*KernelRidge"):
        model = SelectiveRegressor(demur.HuberSVR(1.0, kernel="rbf", length_scale=3)).fit(
            opened(*problem(9000))
        )
    assert len(model.estimator_.dual_coef_) == 100
    assert model.promise_.rows == 600


def test_refusals(opened):
    (X, y), model = problem(5000), SelectiveRegressor(LeastSquares())
    with pytest.raises(ValueError, match="needs every row in memory"):
        SelectiveRegressor(LeastSquares(), calibration="loo").fit(opened(X, y))
    with pytest.raises(ValueError, match="nothing to learn"):
        model.fit(opened(X, 0 * y))
    with pytest.raises(ValueError, match="leave out y"):
        model.fit(data := opened(X, y), y)
    opened(X[1000:], y[1000:])
    with pytest.raises(ValueError, match="from 5,000 rows to 4,000"):
        model.fit(data)


def test_training_rows_that_were_never_sampled_are_still_known(opened):
    X, y = problem(60_000)
    model = SelectiveRegressor(LeastSquares()).fit(opened(X, y, size=500))
    with pytest.raises(ValueError, match="trained the model"):
        model.calibrate(X[:400], y[:400])
    assert model.calibrate(*problem(400, seed=1)).promise_.rows == 400


@pytest.mark.filterwarnings("ignore:dropped")
@pytest.mark.parametrize("size", [1500, 10**6])
@pytest.mark.parametrize("role", [None, "groups", "order"])
def test_memory_files_and_dask_follow_the_same_rules(opened, role, size):
    """Unreadable rows train nothing, and nor does a row of a calibration group. With an order, all train."""
    dd = pytest.importorskip("dask.dataframe")
    X, y = problem(6000)
    X[::100, 0], y[::100], X[7, 1] = np.inf, 1e6, 30.0
    column = {"groups": np.arange(6000) // 5, "order": np.random.default_rng(0).permutation(6000)}.get(role)
    given, frame = {role: column} if role else {}, pd.DataFrame(X, columns=["a", "b"])
    file = opened(X, y, size, given, **{role: role} if role else {})
    models = [
        SelectiveRegressor(LeastSquares(), calibration="holdout").fit(*data, **extra)
        for data, extra in [
            ((frame, y), given),
            ((dd.from_pandas(frame, npartitions=4), y), given),
            ((file,), {}),
        ]
    ]
    for model in models:
        held = model.state_.heads[0].evidence.position
        aside = np.isin(np.arange(6000), held) if role is None else np.isin(column, column[held])
        if role == "order":
            assert column[held].min() > 2800  # the later half, as a sample shows it
            aside = np.zeros(6000, dtype=bool)
        rest = ~aside & np.isfinite(X[:, 0])
        assert abs(model.estimator_._summary.count - rest.sum()) == 0
        assert_allclose(model.estimator_.coef_, LinearRegression().fit(X[rest], y[rest]).coef_, atol=0.01)
    if size > 6000:
        assert models[0].promise_ == models[1].promise_ == models[2].promise_


def test_passes_report_progress_and_stop_when_interrupted():
    table, heard, read = pa.table({"a": np.arange(1000)}), [], []

    def batches(_):
        for start in range(0, 1000, 250):
            read.append(start)
            yield table.slice(start, 250)

    def interrupt(_):
        raise KeyboardInterrupt

    def reduce():
        return passes.reduce(
            OpenFile(["a"], [], batches), lambda _, start: Subtotal([start]), 1, 1000, None
        ).value

    with watching(heard.append):
        assert reduce() == [0, 250, 500, 750]
    reduce()
    assert heard == [f"summarising, {done:,} of 1,000 rows" for done in (250, 500, 750, 1000)]
    read.clear()
    with watching(interrupt), pytest.raises(KeyboardInterrupt):
        reduce()
    assert read == [0]


def test_the_command_streams_a_large_file(tmp_path):
    X, y = problem(260_000)
    kind = np.where(np.arange(len(y)) < 250_000, "early", "late")
    pq.write_table(pa.table([*X.T, kind, y + 5 * (kind == "late")], names=[*"abky"]), tmp_path / "t.parquet")
    words = "-m demur fit t.parquet --target y --model linear -o m.demur --json"
    done = subprocess.run([sys.executable, *words.split()], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["rows"] == 260_000
    model = demur.load(tmp_path / "m.demur")
    assert_array_equal(model.estimator_._summary.count + model.promise_.rows, 260_000)
    probe = pa.table({"a": [0.5, 0.5], "b": [0.0, 0.0], "k": ["early", "late"]})
    assert_allclose(model.predict(probe), [1, 6], atol=0.05)
