"""The statistics of a promise, on simulated scores and errors whose true reliability is known."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import stats

from demur import risk_coverage
from demur.promises.assessment import Assessment
from demur.promises.binomial import Binomial
from demur.promises.evidence import Evidence
from demur.promises.nested_tests import NestedSets, Reading, rows_needed, thresholds
from demur.promises.policy import Aim
from demur.promises.tolerance import Band

FINE = (np.arange(400) + 0.5) / 400


def assessed(score):
    return Assessment(np.zeros(len(score)), 0.2 + score, score, np.ones(len(score), bool))


def evidence(n, seed):
    """Scores are uniform, and the error is normal with deviation 0.2 + score."""
    rng = np.random.default_rng(seed)
    score = rng.random(n)
    y = (0.2 + score) * rng.standard_normal(n)
    return Evidence(y, assessed(score), np.ones(n), np.arange(n), assessed(FINE), ())


def request(tolerance=None, coverage=None, reliability=0.9):
    return Binomial(tolerance, coverage, False, reliability, 0.95)


def broken(policy):
    if not policy.promise.certified:
        return False
    within = 2 * stats.norm.cdf(policy.promise.tolerance / (0.2 + FINE * min(policy.threshold, 1))) - 1
    return within.mean() < policy.promise.reliability


def assert_rare(events, rate=0.05):
    assert stats.binomtest(int(sum(events)), len(events), rate, alternative="greater").pvalue > 0.01


def test_a_coverage_promise_is_broken_as_rarely_as_stated_and_not_far_more_rarely():
    events = [broken(request(coverage=0.6).certify(evidence(400, seed))) for seed in range(1500)]
    assert_rare(events)
    assert np.mean(events) > 0.02


def test_the_tolerance_is_the_order_statistic_of_the_binomial_law():
    rows = evidence(500, 0)
    errors = np.sort(np.abs(rows.y[np.argsort(rows.rows.score)[:300]]))
    rank = int(stats.binom.ppf(0.96, 300, 0.9))
    assert request(coverage=0.6).certify(rows).promise.tolerance == pytest.approx(errors[rank])


def test_a_tolerance_promise_is_rarely_broken_and_answers_rows():
    found = [request(1.0).certify(evidence(600, seed)) for seed in range(600)]
    assert_rare(list(map(broken, found)))
    assert np.mean([policy.promise.coverage for policy in found]) > 0.5


@pytest.mark.parametrize("n", [40, 120])
def test_on_few_rows_a_tolerance_just_out_of_reach_is_rarely_certified_and_an_easy_one_often(n):
    def certified(tolerance, seed):
        even = replace(evidence(n, seed), y=np.random.default_rng([seed, 1]).random(n))
        return request(tolerance).certify(even).promise.certified

    assert_rare([certified(0.899, seed) for seed in range(300)])
    assert np.mean([certified(0.99, seed) for seed in range(100)]) > 0.6


def test_all_offers_hold_at_once_where_separate_promises_do_not():
    together, apart = [], []
    for seed in range(150):
        rows, asked = evidence(500, seed), request(coverage=0.8)
        together.append(any(map(broken, asked.offers(rows, asked.certify(rows), 0.9))))
        apart.append(any(broken(request(coverage=c / 10).certify(rows)) for c in range(1, 11)))
    assert_rare(together)
    assert np.mean(apart) > 0.1


@pytest.mark.parametrize("asked", [request(coverage=0.8), request(coverage=1.0), request(1.5)])
@pytest.mark.parametrize("rows", [100, 400])
def test_no_offer_is_beaten_and_retarget_takes_the_best(asked, rows):
    for held in (evidence(rows, seed) for seed in range(10)):
        first = asked.certify(held)
        offers = [offer.promise for offer in asked.offers(held, first, 0.9)]
        for one, other in product(offers, [*offers, first.promise]):
            assert one == other or other.coverage < one.coverage or other.tolerance > one.tolerance
        for coverage in (0.1, 0.5, 0.8, 1.0):
            best = min(offer.tolerance for offer in offers if offer.coverage >= coverage)
            assert asked.pick(held, first, Aim(None, coverage, 0.9)).promise.tolerance == best


def test_29_answered_rows_are_needed_and_enough():
    assert rows_needed(0.9, 0.05) == 29
    assert request(coverage=1.0).certify(evidence(29, 0)).promise.certified
    assert request(100.0).certify(evidence(29, 0)).promise.certified
    policy = request(coverage=1.0).certify(evidence(28, 0))
    assert (policy.promise.certified, policy.promise.coverage, policy.threshold) == (False, 0.0, -np.inf)
    assert "1 more" in str(policy.promise)


def test_ten_rows_at_99_percent_name_the_rows_needed():
    note = request(coverage=0.8, reliability=0.99).certify(evidence(10, 0)).promise.note
    assert "299 answered rows, so 374 independent" in note
    assert request(coverage=0.8, reliability=0.99).certify(evidence(374, 0)).promise.certified


def test_a_refused_tolerance_offers_one_that_retarget_then_grants():
    rows, asked = evidence(500, 0), request(0.05)
    refusal = asked.certify(rows)
    tightest = asked.offers(rows, refusal, 0.9)[0].promise.band
    assert f"could promise {tightest}" in str(refusal.promise)
    assert asked.pick(rows, refusal, Aim(float(str(tightest)[1:]), None, 0.9)).promise.certified


def test_weights_that_go_with_the_misses_do_not_fool_the_test():
    """Heavy rows miss three times as often, and the weighted share of hits is just under 90%."""
    rng, passed = np.random.default_rng(0), []
    for _ in range(1000):
        weights = rng.choice([1.0, 9.0], 400, p=[0.9, 0.1])
        hits, scores = rng.random(400) > np.where(weights > 1, 0.152, 0.05), np.zeros(400)
        passed.append(
            NestedSets(scores, weights, scores, [Reading(scores, weights)]).fixed_sequence_test(
                hits, 0.9, 0.05
            )
            is not None
        )
    assert_rare(passed)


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
    assert str(Band(value, relative)) == text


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
