"""Where there is no promise, the message names the true cause and a remedy that works."""

import re

import numpy as np
import pytest

import demur
from demur.promises.assessment import Assessment
from demur.promises.binomial import Binomial
from demur.promises.evidence import Evidence

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")


def rows(count, width=2):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(count, width))
    return X, 10 * X[:, 0] + rng.normal(size=count)


def test_no_request_is_refused_beside_an_offer_that_meets_it():
    """The model's risks are far too hopeful, so that the request's own test starts too late."""
    rng = np.random.default_rng(0)
    scale, count = rng.uniform(0.1, 3, 1000), np.ones(1000, int)
    said = Assessment(np.zeros(1000), scale, scale, count > 0, risk=scale / 1000)
    evidence = Evidence(scale * rng.normal(size=1000), said, count, np.arange(1000), said, ())
    request = Binomial(1.5, None, False, 0.9, 0.95, 0.9)
    assert request.attempt(evidence, 0.045) is None
    promise = request.certify(evidence).promise
    assert (promise.certified, promise.tolerance) == (True, 1.5)


@pytest.mark.parametrize("kind", [demur.SelectiveRegressor, demur.LimitChecker])
def test_the_span_is_named_and_no_more_rows_are_asked_for(kind):
    limit = {"at_least": 5} if kind is demur.LimitChecker else {}
    note = kind(demur.LeastSquares(), **limit).fit(*rows(60, 80)).promise_.note
    assert "span" in note
    assert "calibration rows" not in note


def test_a_limit_says_that_it_assumed_time_order():
    checker = demur.LimitChecker(demur.LeastSquares(), at_least=5).fit(*rows(200), order=np.arange(200))
    assert not checker.promise_.certified
    assert "time order" in checker.promise_.note


@pytest.mark.parametrize(
    "model",
    [
        demur.SelectiveRegressor(demur.LeastSquares(), tolerance=2.0),
        demur.LimitChecker(demur.LeastSquares(), at_least=5),
    ],
)
def test_a_lower_confidence_gives_what_the_refusal_said(model):
    confidence, share = re.search(
        r"confidence=([\d.]+)\) it would \w+ (\d+)%", model.fit(*rows(100)).promise_.note
    ).groups()
    promise = model.set_params(confidence=float(confidence)).fit(*rows(100)).promise_
    assert f"{promise.coverage:.0%}" == f"{share}%"
