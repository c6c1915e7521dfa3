"""Regression that answers a row only under a promise about the true value."""

from dataclasses import replace
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from demur._base.checks import one_of, positive, share
from demur.estimators import flow
from demur.estimators.certified import Certified
from demur.promises.binomial import Binomial
from demur.promises.promise import Promise
from demur.regressors.base import Regressor
from demur.scores.scorer import RANKINGS, Ranking


class SelectiveRegressor(Certified):
    """Answer or decline each row, so that a share `reliability` of answers is within a tolerance.

    The promise is about the long run, on rows drawn independently and like the calibration rows.
    The `lower` and `upper` of its decisions are a conformal interval for the true value, at level
    `reliability` both among answered rows and among those declined as noisy.

    Parameters
    ----------
    estimator : regressor, optional
        One of demur's, by default `BlendedRegressor`, or any scikit-learn regressor or pipeline, which
        gets X untouched. Wrap a fitted one in `FrozenEstimator`, and fit on rows that it has not seen.
    tolerance : float, optional
        Answer as many rows as can be certified within this distance of the true value.
    coverage : float, optional
        Or answer this share of rows, and find the tolerance. With neither, it is 0.8.
    relative : bool
        The tolerance is a share of the true value.
    reliability, confidence : float
        The share of answers within the tolerance, and the chance that the promise is true.
    rank_by : "auto", "learned", "bound", "neighbor" or callable
        What orders the rows: the expected error ("auto" too), the pointwise bound, the distance to the
        nearest training row, or your function from X to a score for each row.
    calibration : "auto", "holdout" or "loo"
        "holdout" sets rows aside, and is exact. "loo" trains on them all, and is approximate.
        "auto" is "holdout" from 4,000 independent rows.
    copies : bool, optional
        Whether equal rows are copies, which count once, or are equal by chance. By default the table decides.
    gate : float
        How many times further than usual a row may be from the training rows. inf turns that test off.
    exempt : list of columns, optional
        No value in these makes a row unfamiliar.
    random_state : int

    Attributes
    ----------
    promise_ : Promise
    offers_ : list of Promise
        What `retarget` can choose from, by ascending coverage. They hold all at once, and none beats another.
    threshold_ : float
        A row is answered if its `uncertainty` is at most this.
    estimator_ : the fitted regressor
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        tolerance: float | None = None,
        coverage: float | None = None,
        relative: bool = False,
        reliability: float = 0.9,
        confidence: float = 0.95,
        rank_by: Any = "auto",
        calibration: str = "auto",
        copies: bool | None = None,
        gate: float = 1.0,
        exempt: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.tolerance = tolerance
        self.coverage = coverage
        self.relative = relative
        self.reliability = reliability
        self.confidence = confidence
        self.rank_by = rank_by
        self.calibration = calibration
        self.copies = copies
        self.gate = gate
        self.exempt = exempt
        self.random_state = random_state

    def retarget(self, tolerance: float | None = None, coverage: float | None = None) -> Self:
        """Change the target in place, with no refit, to the best of `offers_` that meets it."""
        check_is_fitted(self)
        if tolerance is None and coverage is None:
            raise ValueError("Give retarget a tolerance or a coverage.")
        _check_target(tolerance, coverage)
        parts = self.parts_
        policy = parts.certifier.pick(parts.evidence, parts.first, tolerance, coverage)
        self.tolerance, self.coverage, self.parts_ = tolerance, coverage, replace(parts, policy=policy)
        if not policy.promise.certified or policy.promise.coverage < (coverage or 0):
            flow.announce(
                replace(parts.certifier, tolerance=tolerance, coverage=coverage), policy, parts.evidence
            )
        return self

    @property
    def offers_(self) -> list[Promise]:
        parts = self.parts_
        return [offer.promise for offer in parts.certifier.offers(parts.evidence, parts.first)]

    @property
    def threshold_(self) -> float:
        policy: Any = self.parts_.policy
        return float(policy.threshold)

    def _certifier(self) -> Binomial:
        _check_target(self.tolerance, self.coverage)
        terms = share("reliability", self.reliability), share("confidence", self.confidence)
        return Binomial(self.tolerance, self.coverage, bool(self.relative), *terms)

    def _ranking(self) -> Ranking:
        if not callable(self.rank_by):
            one_of("rank_by", self.rank_by, RANKINGS)
        if self.rank_by == "bound" and not isinstance(self.estimator, Regressor | None):
            raise ValueError("rank_by='bound' needs one of demur's regressors. Use rank_by='learned'.")
        return Ranking(self.rank_by, bool(self.relative))


def _check_target(tolerance: float | None, coverage: float | None) -> None:
    if tolerance is not None and coverage is not None:
        raise ValueError("Give a tolerance or a coverage, not both: each one settles the other.")
    if tolerance is not None:
        positive("tolerance", tolerance)
    if coverage is not None:
        share("coverage", coverage, whole=True)
