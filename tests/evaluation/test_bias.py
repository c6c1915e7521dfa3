"""Bias by band of the prediction, and the ratio study."""

import numpy as np
import pandas as pd
import pytest
from evaluation.plant import linear, page_of, plant, text_of

import demur


@pytest.fixture(scope="module")
def model():
    return linear(tolerance=0.2, relative=True).fit(*plant(600, 0))


def test_a_band_that_leans_is_named_although_the_promise_is_kept(model, tmp_path):
    X, y = plant(1500, 1)
    result = demur.evaluate(model, X, y / np.where(X["load"] < 1.9, 1.1, 1))
    assert result.verdict == "kept"
    assert [band.leans for band in result.bias] == ["too high", "", "", "", ""]
    assert result.bias[0].low < result.bias[0].median < result.bias[0].high
    assert result.bias[0].median == pytest.approx(0.1, abs=0.01)
    assert result.ratios.lowest_fifth == pytest.approx(1.1, abs=0.01)
    for text in (str(result), text_of(page_of(result, tmp_path))):
        assert all(words in text for words in ("% too high", "COD", f"{result.ratios.prd:.3f}"))


def test_the_ratios_follow_their_definitions(model):
    X, y = plant(301, 1)
    sales = pd.DataFrame({"value": model.decide(X).prediction, "price": y**1.1}).dropna()
    ratio, found = sales["value"] / sales["price"], demur.evaluate(model, X, y**1.1).ratios
    assert found.median == pytest.approx(ratio.median())
    assert found.cod == pytest.approx(100 * (ratio / ratio.median() - 1).abs().mean())
    assert found.prd == pytest.approx(ratio.mean() / np.average(ratio, weights=sales["price"]))
    assert demur.evaluate(linear().fit(*plant(200, 0)), X, y).ratios is None


def test_answers_that_do_not_lean_are_seldom_said_to(model):
    X, rng = plant(200, 1)[0], np.random.default_rng(0)
    truths = model.predict(X) + rng.standard_t(2, (150, 200)).clip(-30, 30)
    assert np.mean([any(band.leans for band in demur.evaluate(model, X, y).bias) for y in truths]) <= 0.07


def test_one_censored_value_does_not_hide_a_lean(model):
    X, y = plant(800, 1)
    shifted = [">0", *(y[1:] + 3)]
    assert [band.leans for band in demur.evaluate(model, X, shifted).bias] == ["too low"] * 5
