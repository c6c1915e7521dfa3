"""A new kind of promise takes one file, and one line that registers it. This one is about a value's sign."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np
import pandas as pd
import pytest

import demur
from demur.deploy.modelfile import parts
from demur.estimators.certified import Certified
from demur.promises.assessment import NOISY
from demur.promises.nested_tests import rows_needed
from demur.promises.policy import Ruling, conformal_widths
from demur.tables.encoded import reasons


def doubt(rows):
    return rows.uncertainty / np.maximum(np.abs(rows.prediction), 1e-9)


def has_its_sign(truth, rows):
    low, high = truth.ends
    return np.where(rows.prediction > 0, low > 0, high <= 0)


@dataclass(frozen=True)
class SignPromise:
    """The `Statement`. The fields from `exact` on are `Evidence.terms`."""

    coverage: float
    least_reliability: float
    confidence: float
    certified: bool
    exact: bool
    rows: int
    note: str
    per: str
    effective_rows: float | None
    stretches: int
    scope: str = ""

    right, withheld, relative = "of the right sign", (), False

    def joined(self, promises, shares):
        return replace(self, coverage=float(np.dot(shares, [promise.coverage for promise in promises])))

    def __str__(self):
        return (
            f"At least {self.least_reliability:.0%} of its answers have the right sign {self.scope}".strip()
        )


@dataclass(frozen=True)
class SignPolicy:
    """The `Policy`."""

    promise: SignPromise
    threshold: float
    widths: tuple[float, float]

    def rule(self, rows):
        accepted = doubt(rows) <= self.threshold
        return Ruling(accepted, reasons(len(rows), NOISY), np.where(accepted, *self.widths))

    def right(self, truth, rows):
        return has_its_sign(truth, rows)

    def claims(self, rows):
        return []


@dataclass(frozen=True)
class SignRequest:
    """The `Certifier`."""

    reliability: float = 0.9
    confidence: float = 0.95

    criterion = None

    @property
    def fewest_rows(self):
        return rows_needed(self.reliability, 1 - self.confidence)

    def certify(self, evidence):
        sets, hits = evidence.nested_sets(doubt), has_its_sign(evidence.truth, evidence.rows)
        found = sets.fixed_sequence_test(hits, self.reliability, 1 - self.confidence)
        threshold = -inf if found is None else found
        terms = sets.coverage(threshold), self.reliability, self.confidence, found is not None
        widths = conformal_widths(evidence, doubt(evidence.rows) <= threshold, self.reliability)
        return SignPolicy(SignPromise(*terms, **evidence.terms), threshold, widths)

    def shortfalls(self, policy, evidence):
        return []


class SignChecker(Certified):
    calibration, copies, gate, exempt, random_state = "auto", None, 1.0, None, 0
    target_range, target_scale, monotone, spectrum = None, "linear", None, "auto"

    def __init__(self, estimator=None, each=None):
        self.estimator, self.each = estimator, each

    def _requests(self, names):
        return [SignRequest()] * max(len(names), 1)


@pytest.fixture(autouse=True)
def registered():
    released = dict(parts.PARTS)
    parts.register(sign_checker=SignChecker, sign_request=SignRequest, sign=SignPolicy, signs=SignPromise)
    yield
    for name in parts.PARTS.keys() - released.keys():
        del parts.PARTS[name]


def table(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.normal(size=rows), "site": rng.choice(["north", "south"], rows)})
    return X, X["a"].to_numpy() + rng.normal(0, np.where(X["site"] == "north", 0.5, 0.9))


@pytest.mark.parametrize("each", [None, "site"])
def test_it_is_fitted_kept_judged_and_stored_with_no_change_to_the_flow(each, tmp_path):
    model, (X, y) = SignChecker(demur.LeastSquares(), each).fit(*table(1500, 2)), table(3000, 1)
    said = model.decide(X)
    right = (np.sign(said.prediction) == np.sign(y))[said.accepted]
    assert 0.3 < said.accepted.mean() < 0.9
    assert right.mean() > 0.88  # three standard errors under the promise
    result = demur.evaluate(model, X, y)
    assert (result.verdict, result.overall.within) == ("kept", right.sum())
    assert len(result.claims) == len(model.promises_) == (2 if each else 0)
    assert demur.evaluate(model, X, -y).verdict == "broken"
    demur.save(model, tmp_path / "sign.demur")
    loaded = demur.load(tmp_path / "sign.demur")
    np.testing.assert_equal(loaded.decide(X).entries, said.entries)
    assert loaded.calibrate(X, y).promise_.exact


def test_export_refuses_it_by_name(tmp_path):
    with pytest.raises(ValueError, match="cannot hold a SignPolicy"):
        demur.export(SignChecker(demur.LeastSquares()).fit(*table(300, 0)), tmp_path / "sign.onnx")
