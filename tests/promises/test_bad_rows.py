"""A checker passes few of the rows that truly fail, however rare those are."""

import numpy as np
import pytest
from scipy import special, stats

from demur.promises.assessment import Assessment
from demur.promises.evidence import Evidence
from demur.promises.limit import Limit, PassOrFail


def said(mean):
    risk = special.ndtr(-np.abs(mean))
    return Assessment(mean, np.ones(len(mean)), risk, np.ones(len(mean), dtype=bool), risk=risk)


def certified(rng, rows, margin):
    """A true value is normal about its prediction, and fails above 0."""
    mean, reference = rng.normal(-margin, 1.5, (2, rows))
    evidence = Evidence(
        mean + rng.normal(size=rows), said(mean), np.ones(rows, int), np.arange(rows), said(reference), ()
    )
    return PassOrFail(Limit(-np.inf, 0.0), (0.95, 0.95), 0.95).certify(evidence)


def outcomes(rows, margin, trials):
    mean = stats.norm(-margin, 1.5).ppf((np.arange(4000) + 0.5) / 4000)
    for rng in map(np.random.default_rng, range(trials)):
        policy = certified(rng, rows, margin)
        passed = policy.rule(said(mean)).verdict == "pass"
        yield policy.promise, passed.mean(), special.ndtr(mean) @ passed / special.ndtr(mean).sum()


def test_with_enough_bad_rows_the_share_is_certified():
    promises, passed, escaped = zip(*outcomes(3000, 2.9, 100), strict=True)
    assert {promise.bad_passes for promise in promises} == {"certified"}
    assert "certified to pass at most 5% of them" in str(promises[0])
    assert np.mean(passed) > 0.5
    assert np.count_nonzero(np.array(escaped) > 0.05) <= stats.binom.ppf(0.995, 100, 0.025)


@pytest.mark.parametrize("margin", [2.9, 3.9])
def test_with_few_it_holds_on_average(margin):
    promises, passed, escaped = zip(*outcomes(600, margin, 150), strict=True)
    assert {promise.bad_passes for promise in promises} == {"on average"}
    assert "at most 5% of them on average" in str(max(promises, key=lambda promise: promise.shares[0]))
    assert np.mean(passed) > 0.5
    assert np.mean(escaped) < 0.055


def test_with_none_it_says_that_the_share_is_unknown():
    promise = certified(np.random.default_rng(0), 300, 12).promise
    assert (promise.shares[0], promise.bad_passes) == (1, "")
    assert "unknown" in str(promise)
