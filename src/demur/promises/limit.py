"""Pass or fail against a limit. The passes and the fails are certified apart."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Self

import numpy as np

from demur._utils import Array
from demur.promises.assessment import Assessment
from demur.promises.evidence import Evidence
from demur.promises.nested_tests import rows_needed
from demur.promises.policy import UNCERTIFIED, Claim, Ruling, conformal_widths
from demur.promises.promise import at_least, percent, rows_like
from demur.tables.encoded import Reason, reasons

VERDICTS = ("pass", "fail")
_PLURALS = ("passes", "fails")
_BORDERLINE = Reason("borderline", "too near the limit for the error expected on rows like this")


@dataclass(frozen=True)
class Limit:
    """The values that pass, ends included. An end that is free is infinite."""

    at_least: float
    at_most: float

    def met(self, values: Array) -> Array:
        return (values >= self.at_least) & (values <= self.at_most)

    def rank(self, side: int, rows: Assessment) -> Array:
        """Lower is surer of `VERDICTS[side]`, and a row predicted on the other side has inf.

        It goes by the margin in expected errors: a row far from the limit is safe however noisy.
        """
        below, above = self.at_least - rows.prediction, rows.prediction - self.at_most
        outside = np.logaddexp(below / rows.scale, above / rows.scale)
        ours = rows.familiar & (self.met(rows.prediction) != side)
        return np.where(ours, -outside if side else outside, inf)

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
    coverage, confidence, exact, rows, certified, note, per, scope, effective_rows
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
        return replace(self, shares=(passes, fails))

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
                f"at least {share} of its {plural}"
                if claims
                else at_least(share, plural, self.per, self.scope)
            )
            claims.append(f"{subject} are truly {self.limit.words(side)}")
        return (
            f"Decides about {self.coverage:.0%} of {rows_like(self.effective_rows)}: "
            f"{passes}% pass and {round(100 * self.coverage) - passes}% fail. "
            f"{', and '.join(claims)} {sure}. "
            f"{self.note}"
        ).strip()


@dataclass(frozen=True)
class Margins:
    """Gives a verdict to a row whose `Limit.rank` for it is at most its threshold."""

    promise: LimitPromise
    thresholds: tuple[float, float]
    widths: tuple[float, float]

    def rule(self, rows: Assessment) -> Ruling:
        passes, fails = self._sides(rows)
        side, accepted = ~self.promise.limit.met(rows.prediction), passes | fails
        why = reasons(2, _BORDERLINE if self.promise.certified else UNCERTIFIED)
        for barred in np.flatnonzero(np.isinf(self.thresholds) & self.promise.certified):
            why[barred] = Reason(
                "uncertified", f"it looks like a {VERDICTS[barred]}, and those have no promise"
            )
        verdict = np.array(["", *VERDICTS], dtype=object)[passes + 2 * fails]
        return Ruling(accepted, why[side.astype(int)], np.where(accepted, *self.widths), verdict)

    def hits(self, rows: Assessment, y: Array) -> Array:
        return self.promise.limit.met(y) == self.promise.limit.met(rows.prediction)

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

    def certify(self, evidence: Evidence) -> Margins:
        (passing, passes, first), (failing, fails, second) = (self._side(side, evidence) for side in (0, 1))
        promise = LimitPromise(
            self.limit, (passes, fails), self.reliability, self.confidence, **evidence.terms
        )
        note = " ".join(filter(None, [promise.note * bool(passes or fails), first, second]))
        policy = Margins(
            replace(promise, certified=bool(passes or fails), note=note), (passing, failing), (0, 0)
        )
        answered = policy.rule(evidence.rows).accepted
        return replace(policy, widths=conformal_widths(evidence, answered, min(self.reliability)))

    def shortfalls(self, policy: Margins, evidence: Evidence) -> list[str]:
        return [self._side(side, evidence)[2] for side in (0, 1) if not policy.promise.shares[side]]

    @property
    def _delta(self) -> float:
        return (1 - self.confidence) / 2

    def _side(self, side: int, evidence: Evidence) -> tuple[float, float, str]:
        """The threshold for one verdict, the share of rows that get it, and what would help if none do."""
        ladder, reliability = evidence.ladder(partial(self.limit.rank, side)), self.reliability[side]
        hits = self.limit.met(evidence.y) != side
        if (threshold := ladder.climb(hits, reliability, self._delta)) is not None:
            return threshold, ladder.coverage(threshold), ""
        found, needed = np.isfinite(ladder.readings[0].scores).sum(), rows_needed(reliability, self._delta)
        if found < needed:
            why = f"that needs {needed:,} calibration rows that look like one, and there are {found:,}"
        elif more := ladder.rows_to_show(hits, reliability, self._delta):
            why = f"roughly {more:,.0f} calibration rows might show it, and there are {len(evidence):,}"
        else:
            why = "the model is not that sure of enough rows"
        return (
            -inf,
            0.0,
            f"It cannot certify {_PLURALS[side]} at {percent(reliability)}, so it gives none: {why}.",
        )
