"""Files larger than the sample: sampling, the one pass, the promise and progress."""

import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import LinearRegression

import demur
from demur import DemurWarning, KernelRidge, LeastSquares, SelectiveRegressor
from demur._base.progress import watching
from demur.cli import large
from demur.columns.schema import Schema
from demur.files.opened import OpenFile
from demur.selective.large import fit_stream


def problem(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 2))
    return X, 2 * X[:, 0] - X[:, 1] + np.exp(X[:, 1]) * rng.normal(size=rows)


def source_of(table, batch=700):
    return OpenFile(
        table.column_names, [], lambda _: (table.slice(i, batch) for i in range(0, len(table), batch))
    )


def prepare(_, frame):
    table = np.column_stack([column.to_numpy() for column in frame.columns])
    table = table[np.isfinite(table[:, -1])]
    return np.ascontiguousarray(table[:, :-1]), table[:, -1]


def fitted(estimator, X, y, size=2000, lost=0, **options):
    table, model = pa.table([*X.T, y], names=["a", "b", "y"]), SelectiveRegressor(estimator, **options)
    frame, total = large.sample(source_of(table), size)
    X, y = prepare(None, frame)
    with large.passes_over(source_of(table[lost:]), total, prepare) as passes:
        fit_stream(model, Schema.infer(X), X, y, round(total * len(y) / len(frame)), passes)
    return model


def test_the_sample_is_uniform_ordered_and_blind_to_batches():
    table = pa.table({"row": np.arange(50_000)})
    frame, total = large.sample(source_of(table), 2000)
    rows = frame["row"].to_numpy()
    assert (total, len(rows)) == (50_000, 2000)
    assert (np.diff(rows) > 0).all()
    assert stats.kstest(rows / total, "uniform").pvalue > 0.01
    assert frame.equals(large.sample(source_of(table, 50_000), 2000)[0])
    assert large.sample(source_of(table), 50_000)[0].equals(table)


def test_sampling_holds_a_bounded_number_of_rows():
    start, held = pa.total_allocated_bytes(), []

    def read(_):
        for _ in range(300):
            held.append(pa.total_allocated_bytes() - start + tracemalloc.get_traced_memory()[0])
            yield pa.table({"x": np.zeros(10_000)})

    tracemalloc.start()
    try:
        assert large.sample(OpenFile(["x"], [], read), 5000)[1] == 3_000_000
    finally:
        tracemalloc.stop()
    assert max(held) < 8 * 3_000_000 / 10


def test_the_pass_takes_every_row_but_the_calibration_rows_and_their_copies():
    X, y = (np.concatenate([part] * 3) for part in problem(4000))
    y[700:2100] = np.nan  # whole batches with no usable row
    model = fitted(LeastSquares(), X, y)
    rest = np.isfinite(y) & ~np.isin(y, model._calibration.y)
    assert np.isfinite(y).sum() - rest.sum() > 2 * len(model._calibration.y)
    assert model.estimator_._summary.count == rest.sum()
    assert_allclose(model.predict(X), LinearRegression().fit(X[rest], y[rest]).predict(X), atol=1e-10)
    assert model.promise_.exact


@pytest.mark.parametrize(
    "estimator", [LeastSquares(), KernelRidge(kernel="rbf", length_scale=3, n_centers=20)]
)
def test_the_promise_holds_on_fresh_rows(estimator):
    model = fitted(estimator, *problem(30_000), size=5000, coverage=0.5)
    X, y = problem(20_000, seed=1)
    decisions = model.decide(X)
    answered = decisions.accepted
    assert answered.mean() == pytest.approx(0.5, abs=0.06)
    assert 0.89 < model.promise_.kept(y[answered], decisions.prediction[answered]).mean() < 0.96
    assert X[answered, 1].mean() < -0.4  # the quiet half


def test_a_learner_that_cannot_stream_says_so(monkeypatch):
    monkeypatch.setattr("demur.selective.large.MAX_ROWS", 100)
    with pytest.warns(DemurWarning, match="sample of 100 of the 9,000 rows.*--model kernel"):
        model = fitted(demur.HuberSVR(alpha=1.0, kernel="rbf", length_scale=3), *problem(9000))
    assert len(model.estimator_.dual_coef_) == 100
    assert model.promise_.rows == 600


def test_refusals():
    X, y = problem(5000)
    with pytest.raises(ValueError, match="needs every row in memory"):
        fitted(LeastSquares(), X, y, calibration="loo")
    with pytest.raises(ValueError, match="nothing to learn"):
        fitted(LeastSquares(), X, 0 * y)
    with pytest.raises(ValueError, match="from 5,000 rows to 4,000"):
        fitted(LeastSquares(), X, y, lost=1000)


def test_passes_report_progress_and_stop_when_interrupted():
    X, y = problem(1000)
    table, heard, read = pa.table([*X.T, y], names=["a", "b", "y"]), [], []

    def batches(_):
        for start in range(0, 1000, 250):
            read.append(start)
            yield table.slice(start, 250)

    def interrupt(_):
        raise KeyboardInterrupt

    with large.passes_over(OpenFile(table.column_names, [], batches), 1000, prepare) as passes:
        reduce = passes(Schema.infer(X))
        with watching(heard.append):
            assert reduce(len, 2) == 1000
        reduce(len, 2)
        assert heard == [f"summarising, {done:,} of 1,000 rows" for done in (250, 500, 750, 1000)]
        read.clear()
        with watching(interrupt), pytest.raises(KeyboardInterrupt):
            reduce(len, 2)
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
