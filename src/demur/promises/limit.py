"""Pass or fail against a limit. The passes and the fails are certified apart."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Self

import numpy as np

from demur._utils import Array
from demur.promises.assessment import Assessment
from demur.promises.distribution import Distribution
from demur.promises.evidence import Evidence
from demur.promises.nested_tests import rows_needed
from demur.promises.policy import UNCERTIFIED, Claim, Ruling, conformal_widths
from demur.promises.promise import at_least, percent, rows_like, sureness, verb
from demur.tables.encoded import Reason, reasons
from demur.tables.truth import Truth

VERDICTS = ("pass", "fail")
_PLURALS = ("passes", "fails")
BORDERLINE = Reason("borderline", "too near the limit for the error expected on rows like this")


@dataclass(frozen=True)
class Limit:
    """The values that pass, ends included. An end that is free is infinite."""

    at_least: float
    at_most: float

    def met(self, values: Array) -> Array:
        return (values >= self.at_least) & (values <= self.at_most)

    def surely(self, side: int, truth: Truth) -> Array:
        """Whether `VERDICTS[side]` is true of every value that the truth allows."""
        low, high = truth.ends
        return (high < self.at_least) | (low > self.at_most) if side else self.met(low) & self.met(high)

    def right(self, truth: Truth, prediction: Array) -> Array:
        """Whether the verdict that goes with each prediction is true."""
        return np.where(self.met(prediction), self.surely(0, truth), self.surely(1, truth))

    def chance(self, likely: Distribution, prediction: Array) -> Array:
        """The estimated chance that the verdict that goes with each prediction is true."""
        passing = likely.probability(at_least=self.at_least, at_most=self.at_most)
        return np.where(self.met(prediction), passing, 1 - passing)

    def outside(self, rows: Assessment) -> Array:
        """How far each prediction is beyond the limit, in expected errors. It is negative well within it."""
        below, above = self.at_least - rows.prediction, rows.prediction - self.at_most
        return np.logaddexp(below / rows.scale, above / rows.scale)

    def rank(self, side: int, rows: Assessment) -> Array:
        """Lower is surer of `VERDICTS[side]`, and a row predicted on the other side has inf.

        It goes by the risk or, for a model with no distribution, by the margin in expected errors.
        """
        doubt = (-1 if side else 1) * self.outside(rows) if rows.risk is None else rows.risk
        return np.where(rows.familiar & (self.met(rows.prediction) != side), doubt, inf)

    def words(self, side: int) -> str:
        """What is true of a right verdict."""
        low, high = (f"{end:,.12g}" for end in (self.at_least, self.at_most))
        if self.at_most == inf:
            return (f"at least {low}", f"below {low}")[side]
        if self.at_least == -inf:
            return (f"at most {high}", f"above {high}")[side]
        return (f"from {low} to {high}", f"below {low} or above {high}")[side]


@dataclass(frozen=True)
class LimitPromise:
    """What a `LimitChecker` has certified. It prints as a sentence.

    Attributes
    ----------
    limit : `.at_least` and `.at_most`
    shares : (passes, fails)
        The shares of rows that it expects to get each verdict. One that could not be certified is 0.
    reliability : (passes, fails)
        With chance `confidence`, both are right this often or more.
    bad_rows : (share, caught, passed)
        The share of the calibration rows that truly fail, and the shares of those that it fails and that it
        passes. These are estimates, and no part of the guarantee.
    coverage, confidence, exact, rows, certified, note, per, scope, effective_rows, stretches
        As in `Promise`.
    """

    limit: Limit
    shares: tuple[float, float]
    reliability: tuple[float, float]
    confidence: float
    exact: bool
    rows: int
    certified: bool = True
    note: str = ""
    per: str = "row"
    scope: str = ""
    effective_rows: float | None = None
    stretches: int = 0
    bad_rows: tuple[float, float, float] | None = None

    right = "on the right side of the limit"

    @property
    def coverage(self) -> float:
        return sum(self.shares)

    @property
    def least_reliability(self) -> float:
        return min(self.reliability)

    @property
    def withheld(self) -> tuple[str, ...]:
        return tuple(
            kind for kind, share in zip(_PLURALS, self.shares, strict=True) if self.certified and not share
        )

    def joined(self, promises: Sequence[Self], shares: Sequence[float]) -> Self:
        passes, fails = np.dot(shares, [promise.shares for promise in promises]).tolist()
        bad = np.array([promise.bad_rows or (0, 0, 0) for promise in promises])
        total = float(np.dot(shares, bad[:, 0]))
        caught, passed = (np.multiply(shares, bad[:, 0]) @ bad[:, 1:] / (total or 1)).tolist()
        return replace(self, shares=(passes, fails), bad_rows=(total, caught, passed))

    def __str__(self) -> str:
        sure = f"({percent(self.confidence)} confidence)"
        if not self.certified:
            which = f"that a row is {self.limit.words(0)}, or that it is not"
            return f"Declines every row: it cannot certify {which} {sure}. {self.note}".strip()
        claims: list[str] = []
        passes = round(100 * self.shares[0])
        for side in np.flatnonzero(self.shares).tolist():
            share, plural = percent(self.reliability[side]), _PLURALS[side]
            subject = (
                f"at least {share} of its {plural} {verb(self)}" if claims else at_least(share, plural, self)
            )
            claims.append(f"{subject} truly {self.limit.words(side)}")
        return (
            f"Decides about {self.coverage:.0%} of {rows_like(self.effective_rows)}: "
            f"{passes}% pass and {round(100 * self.coverage) - passes}% fail. "
            f"{', and '.join(claims)}{sureness(self)}. {self._on_bad_rows()}{self.note}"
        ).strip()

    def _on_bad_rows(self) -> str:
        """Where bad rows are rare, a checker can keep its promise and still pass them all."""
        if self.bad_rows is None:
            return ""
        share, caught, passed = self.bad_rows
        if not share:
            return "No calibration row truly failed, so the share of bad rows that it catches is unknown. "
        return (
            f"About {100 * share:.2g}% of rows truly fail. "
            f"It catches {caught:.0%} of those, passes {passed:.0%} and declines the rest. "
        )


@dataclass(frozen=True)
class Margins:
    """Gives a verdict to a row whose `Limit.rank` for it is at most its threshold."""

    promise: LimitPromise
    thresholds: tuple[float, float]
    widths: tuple[float, float]

    def rule(self, rows: Assessment) -> Ruling:
        passes, fails = self._sides(rows)
        side, accepted = ~self.promise.limit.met(rows.prediction), passes | fails
        why = reasons(2, BORDERLINE if self.promise.certified else UNCERTIFIED)
        for barred in np.flatnonzero(np.isinf(self.thresholds) & self.promise.certified):
            why[barred] = Reason(
                "uncertified", f"it looks like a {VERDICTS[barred]}, and those have no promise"
            )
        verdict = np.array(["", *VERDICTS], dtype=object)[passes + 2 * fails]
        chance = (
            None
            if rows.distribution is None
            else self.promise.limit.chance(rows.distribution, rows.prediction)
        )
        return Ruling(accepted, why[side.astype(int)], np.where(accepted, *self.widths), verdict, chance)

    def right(self, truth: Truth, rows: Assessment) -> Array:
        return self.promise.limit.right(truth, rows.prediction)

    def claims(self, rows: Assessment) -> list[Claim]:
        passing = self.promise.limit.met(rows.prediction)
        return list(map(Claim, _PLURALS, (passing, ~passing), self.promise.reliability))

    def _sides(self, rows: Assessment) -> list[Array]:
        return [self.promise.limit.rank(side, rows) <= self.thresholds[side] for side in (0, 1)]


@dataclass(frozen=True)
class PassOrFail:
    """A request for as many verdicts as can be certified. Each kind has half the chance of error."""

    limit: Limit
    reliability: tuple[float, float]
    confidence: float

    @property
    def fewest_rows(self) -> float:
        return sum(rows_needed(reliability, self._delta) for reliability in self.reliability)

    @property
    def criterion(self) -> Limit:
        return self.limit

    def certify(self, evidence: Evidence) -> Margins:
        (passing, passes, first), (failing, fails, second) = (self._side(side, evidence) for side in (0, 1))
        promise = LimitPromise(
            self.limit, (passes, fails), self.reliability, self.confidence, **evidence.terms
        )
        note = " ".join(filter(None, [promise.note * bool(passes or fails), first, second]))
        policy = Margins(
            replace(promise, certified=bool(passes or fails), note=note), (passing, failing), (0, 0)
        )
        ruling = policy.rule(evidence.rows)
        return replace(
            policy,
            promise=replace(policy.promise, bad_rows=self._bad_rows(evidence, ruling.verdict)),
            widths=conformal_widths(evidence, ruling.accepted, min(self.reliability)),
        )

    def shortfalls(self, policy: Margins, evidence: Evidence) -> list[str]:
        return [self._side(side, evidence)[2] for side in (0, 1) if not policy.promise.shares[side]]

    @property
    def _delta(self) -> float:
        return (1 - self.confidence) / 2

    def _bad_rows(self, evidence: Evidence, verdict: Array | None) -> tuple[float, float, float]:
        weight = np.ones(len(evidence)) if evidence.weight is None else evidence.weight
        bad = weight * ~self.limit.surely(0, evidence.truth)
        caught, passed = (float(bad @ (verdict == kind) / (bad.sum() or 1)) for kind in VERDICTS[::-1])
        return float(bad.sum() / (weight.sum() or 1)), caught, passed

    def _side(self, side: int, evidence: Evidence) -> tuple[float, float, str]:
        """The threshold for one verdict, the share of rows that get it, and what would help if none do."""
        sets, reliability = evidence.nested_sets(partial(self.limit.rank, side)), self.reliability[side]
        hits = self.limit.surely(side, evidence.truth)
        if (threshold := sets.fixed_sequence_test(hits, reliability, self._delta)) is not None:
            return threshold, sets.coverage(threshold), ""
        familiar, needed = np.isfinite(sets.readings[0].scores).sum(), rows_needed(reliability, self._delta)
        if familiar < needed:
            why = f"that needs {needed:,} calibration rows that look like one, and there are {familiar:,}"
        elif more := sets.rows_to_show(hits, reliability, self._delta):
            why = f"roughly {more:,.0f} calibration rows might show it, and there are {len(evidence):,}"
        else:
            why = "the model is not that sure of enough rows"
        return (
            -inf,
            0.0,
            f"It cannot certify {_PLURALS[side]} at {percent(reliability)}, so it gives none: {why}.",
        )
