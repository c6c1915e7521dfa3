"""Targets that jump or count, rows that cannot be read, and monotony across a feature's limit."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import demur


def table(rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.random((rows, 2)), columns=["a", "b"]), rng


def test_rare_jumps_blur_neither_the_mean_nor_the_quantiles():
    def draw(rows, seed):
        X, rng = table(rows, seed)
        smooth = 8 * X["a"] + np.cos(5 * X["b"])
        return X, smooth, smooth + rng.normal(0, 0.2, rows) + (rng.random(rows) < 0.1) * 15

    (X, _, y), (new, smooth, truth) = draw(900, 0), draw(4000, 1)
    model, levels = demur.SelectiveRegressor().fit(X, y), np.array([0.05, 0.25, 0.5, 0.75])
    assert np.std(model.predict(new) - smooth) < 0.15
    assert np.mean(model.predict(new) - smooth) == pytest.approx(1.5, abs=0.35)
    below = (truth.to_numpy()[:, None] <= model.distribution(new).quantile(levels)).mean(axis=0)
    assert below == pytest.approx(levels, abs=0.05)


def test_a_count_has_all_its_chance_on_whole_numbers(tmp_path):
    (X, rng), new = table(600, 0), table(50, 1)[0]
    model = demur.SelectiveRegressor(demur.LeastSquares(), tolerance=3).fit(X, rng.poisson(1 + 9 * X["a"]))
    likely = model.distribution(new)
    assert not likely.probability(at_least=3.01, at_most=3.99).any()
    assert sum(likely.probability(at_least=k, at_most=k) for k in range(400)) == pytest.approx(1, abs=1e-4)
    median = likely.quantile(0.5)
    assert not (median % 1).any()
    assert (likely.cdf(median) >= 0.5).all()
    assert (likely.cdf(median - 1) < 0.5).all()
    demur.export(model, tmp_path / "m.onnx")
    fed = {name: new[name].to_numpy() for name in new}
    chance = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["probability"], fed)[0]
    assert chance == pytest.approx(model.decide(new).probability, abs=1e-6)


def test_a_row_that_cannot_be_read_has_no_distribution():
    X, rng = table(200, 0)
    model = demur.SelectiveRegressor(demur.LeastSquares()).fit(X, X["a"] + rng.normal(0, 0.1, 200))
    likely = model.distribution([{"a": "oops", "b": 0.5}, {"a": 0.5, "b": 0.5}])
    for numbers in (likely.mean, likely.std, likely.quantile(0.3), likely.cdf(0.4)):
        assert np.isnan(numbers).tolist() == [True, False]


@pytest.mark.parametrize("sign", [1, -1])
def test_monotony_holds_across_a_limit_at_either_end(sign):
    X, rng = table(600, 0)
    cells = np.select([X["a"] > 0.9, X["a"] < 0.1], [">0.9", "<0.1"], X["a"].round(2).astype(str))
    y = sign * (5 * X["a"] - 6 * (X["a"] > 0.9) + 6 * (X["a"] < 0.1)) + rng.normal(size=600)
    model = demur.SelectiveRegressor(monotone={"a": sign}).fit(X.assign(a=cells), y)
    answers = [model.predict(X[:50].assign(a=cell)) for cell in ("<0.1", "0.1", "0.5", "0.9", ">0.9")]
    assert (sign * np.diff(answers, axis=0) >= -1e-9).all()
