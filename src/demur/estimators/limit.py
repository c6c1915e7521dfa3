"""Pass or fail against a limit, where the model is sure enough."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real

from demur._utils import Foreign
from demur._utils.options import Seed, Spectrum, option, share
from demur._utils.portable import public
from demur.estimators.arguments import ByTarget, Columns, TargetRange, per_target
from demur.estimators.certified import Certified
from demur.estimators.scores.scorer import Ranking
from demur.promises.limit import VERDICTS, Limit, PassOrFail
from demur.tables.columns.targets import Name


@public
class LimitChecker(Certified):
    """Say that a row passes a limit, that it fails, or neither.

    The promise is that a share `reliability` of the passes truly meet the limit, and that as many of the
    fails truly do not. It also passes at most 1 − reliability of the rows that truly fail: certified if there
    are enough of those, and otherwise on average. It is about the long run, on rows drawn independently and
    like the calibration rows.
    `decide(X).verdict` is "pass", "fail", or "" for a declined row.

    Parameters
    ----------
    estimator : regressor, optional
        As for `SelectiveRegressor`.
    at_least, at_most : float
        One of them or both. A value on the limit passes. For several targets each may be a dict by name.
    reliability : float or (passes, fails)
    confidence : float
        The chance that both claims are true.
    calibration, each, copies, gate, exempt, target_range, target_scale, monotone, spectrum, random_state
        As for `SelectiveRegressor`.

    Attributes
    ----------
    promise_
        It prints as a sentence. `.shares` are those of rows that it expects to pass and to fail.
    promises_, estimator_
        As for `SelectiveRegressor`.

    Examples
    --------
    >>> import numpy as np, demur
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(size=(400, 2))
    >>> y = 10 * X[:, 0] + rng.normal(0, 0.1 + X[:, 1])
    >>> checker = demur.LimitChecker(demur.LeastSquares(), at_least=5).fit(X, y)
    >>> checker.decide([[0.9, 0.5], [0.1, 0.5]]).verdict.tolist()
    ['pass', 'fail']
    """

    def __init__(
        self,
        estimator: Foreign = None,
        *,
        at_least: ByTarget[float] | None = None,
        at_most: ByTarget[float] | None = None,
        reliability: float | tuple[float, float] | Mapping[str, float] = 0.95,
        confidence: float = 0.95,
        calibration: str = "auto",
        each: str | int | None = None,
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
        self.at_least = at_least
        self.at_most = at_most
        self.reliability = reliability
        self.confidence = confidence
        self.calibration = calibration
        self.each = each
        self.copies = copies
        self.gate = gate
        self.exempt = exempt
        self.target_range = target_range
        self.target_scale = target_scale
        self.monotone = monotone
        self.spectrum = spectrum
        self.random_state = random_state

    def _requests(self, names: Sequence[Name]) -> list[PassOrFail]:
        terms = check_reliabilities(self.reliability), share("confidence", self.confidence)
        ends = (per_target(end, getattr(self, end), names) for end in ("at_least", "at_most"))
        named: Sequence[Name | None] = names
        return [PassOrFail(check_limit(*given), *terms) for given in zip(named or [None], *ends, strict=True)]

    def _ranking(self) -> Ranking:
        return Ranking("learned", False, worst_case=False)


def check_reliabilities(given: object) -> tuple[float, float]:
    if isinstance(given, Mapping) and set(given) == set(VERDICTS):
        given = [given[verdict] for verdict in VERDICTS]
    passes, fails = given if isinstance(given, tuple | list) and len(given) == 2 else (given, given)
    return share("reliability", passes), share("reliability", fails)


def check_limit(name: Name | None, at_least: object, at_most: object) -> Limit:
    low, high = -math.inf if at_least is None else at_least, math.inf if at_most is None else at_most
    ends = f"{option('at_least')}, {option('at_most')} or both"
    which = "" if name is None else f" for {name!r}"
    if not (isinstance(low, Real) and isinstance(high, Real) and (math.isfinite(low) or math.isfinite(high))):
        raise ValueError(f"There is no limit{which}. Give a number as {ends}.")
    if not float(low) < float(high):
        raise ValueError(
            f"No value{which} can pass from {low} to {high}. Make {option('at_least')} the smaller."
        )
    return Limit(float(low), float(high))
