"""Regression that answers a row only under a promise about the true value."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from demur._utils import Foreign
from demur._utils.options import Seed, Spectrum, one_of, option, positive, share
from demur._utils.portable import public
from demur.estimators import flow
from demur.estimators.arguments import ByTarget, Columns, TargetRange, per_target
from demur.estimators.certified import Certified
from demur.estimators.declining import require_fitted
from demur.estimators.fitted import offers_of
from demur.estimators.fitting import naming
from demur.estimators.scores.scorer import RANKINGS, Ranking
from demur.estimators.state import by_target
from demur.estimators.training import Plan
from demur.promises.binomial import Binomial, LeastCost
from demur.promises.clustered import PerNovelty
from demur.promises.policy import Adjustable, Aim, Certifier, beside_a_guess, restated
from demur.promises.promise import Promise
from demur.promises.segments import PerSegment
from demur.promises.tolerance import Band, Tolerance, check_tolerance
from demur.regressors.base import Regressor
from demur.tables.columns.names import listing, place_of
from demur.tables.columns.targets import Name


@public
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
    tolerance : float or (under, over), optional
        Answer as many rows as can be certified within this distance of the true value. A pair says how far
        below and how far above it a prediction may be, and inf frees a side. For several targets it may
        be a dict by name.
    coverage : float, optional
        Or answer this share of rows, and find the tolerance. With neither, it is 0.8.
    relative : bool
        The tolerance is a share of the true value.
    reliability, confidence : float
        The share of answers within the tolerance, and the chance that the promise is true.
    costs : (miss, decline), optional
        The price of an answer beyond the tolerance, and of a declined row. The promise is then the one with
        the least expected cost, at whatever reliability that has.
    answer : "auto" or "mean"
        With a tolerance on both sides, "auto" answers with the number likeliest to be within it, if held-out
        rows gain by that.
    rank_by : "auto", "learned", "bound", "neighbor" or callable
        What orders the rows. "auto" is the chance of a miss if there is a tolerance, and else "learned", the
        expected error. The others are the pointwise bound, the distance to the nearest training row, and
        your function from X to a score for each row.
    calibration : "auto", "holdout" or "loo"
        "holdout" sets rows aside, and is exact. "loo" trains on them all, tries a refit on each of three
        to eight folds, and is approximate. "auto" is "holdout" from 4,000 independent rows.
    each : column of X, or "prediction", optional
        Make the promise for each of its values, or for five bands if it has many numbers, all at once.
    together : bool
        With several targets, answer a row only when all are within their tolerances together.
    copies : bool, optional
        Whether equal rows are copies, which count once, or are equal by chance. By default the table decides.
    gate : float
        How many times further than usual a row may be from the training rows. inf turns that test off.
    exempt : list of columns, optional
        No value in these makes a row unfamiliar.
    target_range : (lowest, highest), optional
        Answers and intervals stay within it. By default it starts at 0 if no true value is negative.
    target_scale : "auto", "linear" or "log"
        With "auto", the default regressor models a skewed, positive target in logs if held-out rows gain by
        that. Answers are in the target's own units either way.
    monotone : dict, optional
        For each column named, 1 if more of it must never lower the answer, or -1 if it must never raise it.
        The regressor is then boosted trees, and the answer is their mean.
    spectrum : "auto", (first, last), column or False
        The first and last columns of a spectrum, or its one column of vectors. "auto" finds any from the
        values. The default regressor then tries pretreatments, and the gate tests each spectrum as a whole.
    random_state : int

    Attributes
    ----------
    promise_ : Promise
    promises_ : mapping
        The promise for each of several targets, for each value of `each`, or for known and new clusters.
    offers_ : list of Promise
        What `retarget` can choose from, by ascending coverage. They hold all at once, and none beats another.
    threshold_ : float
        A row is answered if its `uncertainty` is at most this. It is a dict if `promises_` has any.
    estimator_ : the fitted regressor
        With several targets this, `offers_` and `threshold_` are dicts by name.

    Examples
    --------
    >>> import numpy as np, demur
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(size=(400, 2))
    >>> y = 10 * X[:, 0] + rng.normal(0, 0.1 + X[:, 1])
    >>> model = demur.SelectiveRegressor(tolerance=0.8).fit(X, y)
    >>> print(model.promise_)
    Answers about ...% of rows like these. In the long run at least 90% of its answers are within ±0.8 ...
    The guarantee is approximate: ...
    Guessing the mean is off by ...
    >>> model.decide([[0.5, 0.1], [0.5, 0.95]]).accepted
    array([ True, False])
    """

    def __init__(
        self,
        estimator: Foreign = None,
        *,
        tolerance: ByTarget[Tolerance] | None = None,
        coverage: float | None = None,
        relative: bool = False,
        reliability: float = 0.9,
        confidence: float = 0.95,
        costs: tuple[float, float] | None = None,
        answer: str = "auto",
        rank_by: str | Callable[[Foreign], Foreign] = "auto",
        calibration: str = "auto",
        each: str | int | None = None,
        together: bool = False,
        copies: bool | None = None,
        gate: float = 1.0,
        exempt: Columns = None,
        target_range: TargetRange = None,
        target_scale: str = "auto",
        monotone: Mapping[Foreign, int] | None = None,
        spectrum: Spectrum = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.estimator = estimator
        self.tolerance = tolerance
        self.coverage = coverage
        self.relative = relative
        self.reliability = reliability
        self.confidence = confidence
        self.costs = costs
        self.answer = answer
        self.rank_by = rank_by
        self.calibration = calibration
        self.each = each
        self.together = together
        self.copies = copies
        self.gate = gate
        self.exempt = exempt
        self.target_range = target_range
        self.target_scale = target_scale
        self.monotone = monotone
        self.spectrum = spectrum
        self.random_state = random_state

    def retarget(
        self,
        tolerance: ByTarget[Tolerance] | None = None,
        coverage: float | None = None,
        reliability: float | None = None,
        *,
        target: Name | None = None,
    ) -> Self:
        """Change the request in place, with no refit, to the best promise on offer that meets it.

        What is not given stays as it is. All such promises hold at once, so any may be tried. Of several
        targets, `target` names the only one to change.
        """
        require_fitted(self)
        if tolerance is None and coverage is None and reliability is None:
            raise ValueError("Give retarget a tolerance, a coverage or a reliability.")
        state, heads = self.state_, list(self.state_.heads)
        if state.together and (tolerance is not None or target is not None):
            raise ValueError(
                "The tolerances of targets that go together were certified in fixed proportions. "
                "Give a coverage for them all, or calibrate on fresh rows with the new tolerances."
            )
        chosen = [place_of(state.names, target)] if target is not None and state.names else range(len(heads))
        level = heads[0].policy.promise.reliability if reliability is None else reliability
        asked = _targets(tolerance, coverage, level, [state.names[j] for j in chosen if state.names])
        for index, aim in zip(chosen, asked, strict=True):
            head = heads[index]
            if isinstance(head.asked, LeastCost):
                raise ValueError(
                    f"The costs chose this promise. To choose another, fit without {option('costs')}."
                )
            assert isinstance(head.certifier, Adjustable)
            if reliability is None:
                aim = replace(aim, reliability=head.policy.promise.reliability)
            elif tolerance is None and coverage is None:
                aim = replace(head.aim or head.certifier.target, reliability=aim.reliability)
            policy = head.certifier.pick(head.evidence, head.first, aim)
            policy = beside_a_guess(restated(policy, head.first.promise.confidence), head.evidence)
            heads[index] = replace(head, policy=policy, aim=aim)
            if not policy.promise.certified or policy.promise.coverage < (aim.coverage or 0):
                with naming(state.names, index):
                    flow.announce(head.certifier.aimed(aim), policy, head.evidence)
        self.state_ = replace(state, heads=tuple(heads))
        return self

    @property
    def offers_(self) -> list[Promise] | Any:
        return by_target(self.state_, list(map(offers_of, self.state_.heads)))

    @property
    def threshold_(self) -> float | Any:
        return by_target(self.state_, list(map(_threshold, self.state_.policies)))

    def _plan(self) -> Plan:
        if self.together and self.rank_by not in ("auto", "learned"):
            raise ValueError("together compares the errors expected of the targets. Leave rank_by at 'auto'.")
        window = one_of("answer", self.answer, ("auto", "mean")) == "auto" and not self.monotone
        return replace(super()._plan(), together=bool(self.together), window=window)

    def _requests(self, names: Sequence[Name]) -> Sequence[Certifier]:
        confidence = share("confidence", self.confidence)
        targets, relative = (
            _targets(self.tolerance, self.coverage, self.reliability, names),
            bool(self.relative),
        )
        if self.costs is None:
            # The request gets this share of the chance of error, and the offers of other promises the rest.
            own_share = 0.8 if self.tolerance is None else 0.9
            return [
                Binomial(t.tolerance, t.coverage, relative, t.reliability, confidence, own_share)
                for t in targets
            ]
        if not isinstance(self.costs, tuple | list) or len(self.costs) != 2:
            raise ValueError(f"costs must be a pair (miss, decline), not {self.costs!r}.")
        if self.tolerance is None or (self.together and names):
            raise ValueError(
                f"Costs need a {option('tolerance')}, which says what a miss is, "
                f"and do not go with {option('together')}."
            )
        miss, decline = (positive("Each of the costs", cost) for cost in self.costs)
        return [LeastCost(Band(t.tolerance or 0.0, relative), miss, decline, confidence) for t in targets]

    def _ranking(self) -> Ranking:
        if not callable(self.rank_by):
            one_of("rank_by", self.rank_by, RANKINGS)
        if (self.rank_by == "bound" and not isinstance(self.estimator, Regressor | None)) or (
            self.rank_by == "bound" and self.monotone
        ):
            raise ValueError("rank_by='bound' needs one of demur's regressors. Use rank_by='learned'.")
        return Ranking(self.rank_by, bool(self.relative))


def _threshold(policy: Any) -> Any:
    if isinstance(policy, PerNovelty):
        return dict(zip(policy.labels, map(_threshold, policy.policies), strict=True))
    if not isinstance(policy, PerSegment):
        return float(policy.threshold)
    places = zip(policy.segments.values, policy.policy_of, strict=True)
    return {value: _threshold(policy.policies[place]) for value, place in places}


def check_request(tolerance: Tolerance | None, coverage: float | None, reliability: object) -> Aim:
    if tolerance is not None and coverage is not None:
        raise ValueError("Give a tolerance or a coverage, not both: each one settles the other.")
    return Aim(
        None if tolerance is None else check_tolerance(tolerance),
        None if coverage is None else share("coverage", coverage, whole=True),
        share("reliability", reliability),
    )


def _targets(
    tolerance: ByTarget[Tolerance] | None, coverage: float | None, reliability: float, names: Sequence[Name]
) -> list[Aim]:
    tolerances = per_target("tolerance", tolerance, names)
    if tolerance is not None and (
        lacking := [n for n, given in zip(names, tolerances, strict=False) if given is None]
    ):
        raise ValueError(
            f"{option('tolerance')} has no value for {listing(lacking)}. Give one for each target."
        )
    return [check_request(given, coverage, reliability) for given in tolerances]
