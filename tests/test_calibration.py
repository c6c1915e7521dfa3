"""The statistics of a promise, on simulated scores and errors whose true reliability is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from demur import Promise, risk_coverage
from demur.selective.calibration import LEVELS, Calibration, rows_needed, thresholds
from demur.selective.promise import margin
from demur.selective.units import representatives, set_aside, units

FINE = (np.arange(400) + 0.5) / 400


def calibration(n, seed, reliability=0.9, confidence=0.95):
    """Scores are uniform, and the error is normal with deviation 0.2 + score."""
    rng = np.random.default_rng(seed)
    score = rng.random(n)
    y = (0.2 + score) * rng.standard_normal(n)
    terms = Promise(np.inf, 0.0, reliability, confidence, True, False, n)
    return Calibration(y, np.zeros(n), score, 0.2 + score, np.ones(n, bool), np.arange(n), LEVELS, terms)


def broken(promise, threshold):
    if not promise.certified:
        return False
    within = 2 * stats.norm.cdf(promise.tolerance / (0.2 + FINE * min(threshold, 1))) - 1
    return within.mean() < promise.reliability


def assert_rare(events, rate=0.05):
    assert stats.binomtest(int(sum(events)), len(events), rate, alternative="greater").pvalue > 0.01


def test_a_coverage_promise_is_broken_as_rarely_as_stated_and_not_far_more_rarely():
    events = [broken(*calibration(400, seed).certify(None, 0.6)) for seed in range(1500)]
    assert_rare(events)
    assert np.mean(events) > 0.025


def test_a_tolerance_promise_is_rarely_broken_and_answers_rows():
    found = [calibration(600, seed).certify(1.0, None) for seed in range(600)]
    assert_rare([broken(*pair) for pair in found])
    assert np.mean([promise.coverage for promise, _ in found]) > 0.5


@pytest.mark.parametrize("n", [40, 90, 300])
def test_on_few_rows_a_tolerance_just_out_of_reach_is_rarely_certified_and_an_easy_one_often(n):
    def even(seed):
        return replace(calibration(n, seed), y=np.random.default_rng([seed, 1]).random(n))

    assert_rare([even(seed).certify(0.899, None)[0].certified for seed in range(1000)])
    assert np.mean([even(seed).certify(0.99, None)[0].certified for seed in range(200)]) > 0.6


def test_the_whole_grid_holds_at_once_where_separate_promises_do_not():
    together, apart = [], []
    for seed in range(150):
        rows = calibration(500, seed)
        together.append(any(broken(*offer) for offer in rows.grid))
        apart.append(any(broken(*rows.certify(None, level)) for level in LEVELS[::2]))
    assert_rare(together)
    assert np.mean(apart) > 0.1


def test_29_answered_rows_are_needed_and_enough():
    assert rows_needed(0.9, 0.05) == 29
    assert calibration(29, 0).certify(None, 1.0)[0].certified
    assert calibration(29, 0).certify(100.0, None)[0].certified
    promise, threshold = calibration(28, 0).certify(None, 1.0)
    assert (promise.certified, promise.coverage, threshold) == (False, 0.0, -np.inf)
    assert "1 more" in str(promise)


def test_ten_rows_at_99_percent_name_the_rows_needed():
    assert "299 answered rows" in str(calibration(10, 0, reliability=0.99).certify(None, 0.8)[0])


def test_a_refused_tolerance_offers_one_that_retarget_then_grants():
    rows = calibration(500, 0)
    promise, _ = rows.certify(0.05, None)
    tightest = min(offer.tolerance for offer, _ in rows.grid)
    assert f"could promise {margin(tightest, False)}" in str(promise)
    assert rows.pick(float(margin(tightest, False)[1:]), None)[0].certified


def test_tied_scores_are_answered_together():
    scores = np.repeat([1.0, 2.0, 3.0], 10)
    assert [(scores <= t).sum() for t in thresholds(scores, np.array([0.1, 0.5, 1.0]))] == [10, 20, 30]


@pytest.mark.parametrize(
    ("value", "relative", "text"),
    [
        (6.1, False, "±6.1"),
        (6.1012345, False, "±6.11"),
        (0.1, True, "±10% of the true value"),
        (0.0, False, "±0"),
    ],
)
def test_a_printed_tolerance_is_never_below_the_certified_one(value, relative, text):
    assert margin(value, relative) == text


def test_copies_join_groups_and_no_unit_straddles_the_split():
    X, y = np.array([[0.0], [1], [1], [2], [3], [3]]), np.array([0.0, 1, 1, 2, 3, 4])
    assert units(X, y, None).tolist() == [0, 1, 1, 2, 3, 4]
    assert units(X, y, ["a", "a", "b", "b", "c", "d"]).tolist() == [0, 0, 0, 0, 1, 2]
    codes = np.arange(100) % 20
    held = set_aside(codes, None, 0)
    assert held.sum() == 30
    assert not set(codes[held]) & set(codes[~held])
    assert sorted(codes[representatives(codes, 0)]) == list(range(20))


def test_the_curve_is_the_error_of_the_surest_rows():
    rng = np.random.default_rng(0)
    y, score = rng.normal(size=(2, 50))
    result = risk_coverage(y, np.zeros(50), score)
    slow = [np.sqrt(np.mean(y[np.argsort(score)[:k]] ** 2)) for k in range(1, 51)]
    np.testing.assert_allclose(result.risk, slow)
    assert result.area == pytest.approx(np.mean(slow[4:]))
    assert risk_coverage(y, np.zeros(50), np.full(50, np.inf)).area == pytest.approx(slow[-1])
    with pytest.raises(ValueError, match="never declines"):
        risk_coverage(y, np.full(50, np.nan), score)
