"""Pass or fail against a limit. The passes and the fails are certified apart."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import floor, inf
from typing import Self

import numpy as np
import scipy

from demur._utils import Array
from demur.promises.assessment import Assessment
from demur.promises.baseline import Baseline
from demur.promises.distribution import Distribution
from demur.promises.evidence import Evidence, obstacle, on_confidence, on_counting
from demur.promises.nested_tests import Cap, rows_needed
from demur.promises.policy import UNCERTIFIED, Claim, Ruling, conformal_widths
from demur.promises.promise import Worded, at_least, note_of, percent, rows_like, sureness, verb
from demur.solvers.linalg.spectrum import effective_rows
from demur.tables.encoded import Reason, reasons
from demur.tables.truth import Truth

VERDICTS = ("pass", "fail")
_PLURALS = ("passes", "fails")
_SENSES = ("", "on average", "certified")  # of the bound on bad rows that pass, the weakest first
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
class LimitPromise(Worded):
    """What a `LimitChecker` has certified. It prints its `sentence`, with its `remarks` below.

    Attributes
    ----------
    limit : `.at_least` and `.at_most`
    shares : (passes, fails)
        The shares of rows that it expects to get each verdict. One that could not be certified is 0.
    reliability : (passes, fails)
        With chance `confidence`, both are right this often or more.
    bad_rows : (share, caught, passed)
        The share of the calibration rows that truly fail, and the shares of those that it fails and that it
        passes. These are estimates.
    bad_passes : "certified", "on average" or ""
        In what sense it passes at most 1 − reliability of the rows that truly fail: with the promise's
        confidence, on average over draws of the labels, or in none, as no calibration row failed.
    coverage, confidence, exact, rows, certified, note, per, scope, effective_rows, stretches, baseline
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
    bad_passes: str = ""
    baseline: Baseline | None = field(default=None, compare=False)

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

    @property
    def in_brief(self) -> str:
        return f"passes about {self.shares[0]:.0%} and fails {self.shares[1]:.0%}"

    def joined(self, promises: Sequence[Self], shares: Sequence[float]) -> Self:
        passes, fails = np.dot(shares, [promise.shares for promise in promises]).tolist()
        bad = np.array([promise.bad_rows or (0, 0, 0) for promise in promises])
        total = float(np.dot(shares, bad[:, 0]))
        caught, passed = (np.multiply(shares, bad[:, 0]) @ bad[:, 1:] / (total or 1)).tolist()
        senses = (promise.bad_passes for promise in promises if promise.shares[0])
        weakest = min(senses, key=_SENSES.index, default="")
        return replace(self, shares=(passes, fails), bad_rows=(total, caught, passed), bad_passes=weakest)

    @property
    def sentence(self) -> str:
        sure = f"({percent(self.confidence)} confidence)"
        if not self.certified:
            which = f"that a row is {self.limit.words(0)}, or that it is not"
            return f"Declines every row: it cannot certify {which} {sure}."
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
            f"{', and '.join(claims)}{sureness(self)}."
        )

    @property
    def remarks(self) -> str:
        return f"{self._on_bad_rows()}{note_of(self)}".strip()

    def _on_bad_rows(self) -> str:
        if self.bad_rows is None or not self.certified:
            return ""
        share, caught, passed = self.bad_rows
        if not share:
            return "No calibration row truly failed, so the share of bad rows that it catches is unknown. "
        most = f"at most {percent(1 - self.reliability[0])} of them"
        bound = {
            "": "",
            "on average": f"They are too few to certify that share, so it passes {most} on average. ",
            "certified": f"It is certified to pass {most}. " if not self.stretches else "",
        }[self.bad_passes if self.shares[0] else ""]
        return (
            f"About {100 * share:.2g}% of rows truly fail. "
            f"It catches {caught:.0%} of those, passes {passed:.0%} and declines the rest. {bound}"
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
    """A request for as many verdicts as can be certified. Each kind has half the chance of error.

    Where bad rows are rare, nearly all passes are right even if every bad row passes. So the passes must
    also take in at most 1 − reliability of the bad rows.
    """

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
        (passing, passes, first), (failing, fails, second) = (self.side(side, evidence) for side in (0, 1))
        promise = LimitPromise(
            self.limit, (passes, fails), self.reliability, self.confidence, **evidence.terms
        )
        notes = [promise.note, first, second] if passes or fails else self._refusal(evidence, first, second)
        sense = _BadRows.among(evidence, self.limit, self.reliability[0]).sense(self._delta)
        promise = replace(
            promise, certified=bool(passes or fails), note=" ".join(filter(None, notes)), bad_passes=sense
        )
        policy = Margins(promise, (passing, failing), (0, 0))
        ruling = policy.rule(evidence.rows)
        return replace(
            policy,
            promise=replace(policy.promise, bad_rows=self._bad_rows(evidence, ruling.verdict)),
            widths=conformal_widths(evidence, ruling.accepted, min(self.reliability)),
        )

    def shortfalls(self, policy: Margins, evidence: Evidence) -> list[str]:
        return [self.side(side, evidence)[2] for side in (0, 1) if not policy.promise.shares[side]]

    @property
    def _delta(self) -> float:
        return (1 - self.confidence) / 2

    def _refusal(self, evidence: Evidence, *sides: str) -> list[str]:
        def at(confidence: float) -> str:
            share = sum(replace(self, confidence=confidence).side(side, evidence)[1] for side in (0, 1))
            return f"decide {share:.0%} of rows" if share else ""

        causes = [cause] if (cause := obstacle(evidence)) else [*on_counting(evidence), *sides]
        return [*causes, *on_confidence(self.confidence, at)]

    def _bad_rows(self, evidence: Evidence, verdict: Array | None) -> tuple[float, float, float]:
        weight = np.ones(len(evidence)) if evidence.weight is None else evidence.weight
        bad = weight * ~self.limit.surely(0, evidence.truth)
        caught, passed = (float(bad @ (verdict == kind) / (bad.sum() or 1)) for kind in VERDICTS[::-1])
        return float(bad.sum() / (weight.sum() or 1)), caught, passed

    def side(self, side: int, evidence: Evidence) -> tuple[float, float, str]:
        """The threshold for one verdict, the share of rows that get it, and what would help if none do."""
        sets, reliability = evidence.nested_sets(partial(self.limit.rank, side)), self.reliability[side]
        hits = self.limit.surely(side, evidence.truth)
        cap = None if side else _BadRows.among(evidence, self.limit, reliability).cap(self._delta)
        if (threshold := sets.fixed_sequence_test(hits, reliability, self._delta, cap)) is not None:
            return threshold, sets.coverage(threshold), ""
        familiar, needed = np.isfinite(sets.readings[0].scores).sum(), rows_needed(reliability, self._delta)
        if familiar < needed:
            why = f"that needs {needed:,} calibration rows that look like one, and there are {familiar:,}"
        elif cap and sets.fixed_sequence_test(hits, reliability, self._delta) is not None:
            why = f"it cannot tell the bad rows apart, and would pass over {percent(1 - reliability)} of them"
        elif more := sets.rows_to_show(hits, reliability, self._delta):
            why = f"roughly {more:,.0f} calibration rows might show it, and there are {len(evidence):,}"
        else:
            why = "the model is not that sure of enough rows"
        return (
            -inf,
            0.0,
            f"It cannot certify {_PLURALS[side]} at {percent(reliability)}, so it gives none: {why}.",
        )


@dataclass(frozen=True)
class _BadRows:
    """The calibration rows that may truly fail, by their `ranks` as passes, of which a share must not pass.

    They are worth `count` rows, and the first j of them make up `shares[j]`. `expected` are the reference's
    ranks in order, with the bad rows that the model expects up to each, and then in all.
    """

    ranks: Array
    shares: Array
    count: float
    reliability: float
    reference: Array
    expected: Array | None

    @classmethod
    def among(cls, evidence: Evidence, limit: Limit, reliability: float) -> "_BadRows":
        weights = np.ones(len(evidence)) if evidence.weight is None else evidence.weight
        bad, ranks = ~limit.surely(0, evidence.truth) & (weights > 0), limit.rank(0, evidence.rows)
        order = np.flatnonzero(bad)[np.argsort(ranks[bad], kind="stable")]
        shares, count = (
            np.cumsum(weights[order]) / (weights[order].sum() or 1),
            len(order) and effective_rows(weights[order]),
        )
        rows = evidence.pool.rows if evidence.pool else evidence.reference
        rows, expected = rows[np.argsort(limit.rank(0, rows), kind="stable")], None
        if rows.risk is not None and len(rows):
            chances = np.where(limit.met(rows.prediction), rows.risk, 1 - rows.risk)
            expected = np.cumsum(chances) * evidence.worth / len(rows)
        return cls(ranks[order], shares, count, reliability, limit.rank(0, rows), expected)

    def sense(self, delta: float) -> str:
        return _SENSES[bool(self.count) + (self.count > rows_needed(self.reliability, delta) - 0.5)]

    def cap(self, delta: float) -> Cap | None:
        if not self.count:
            return None
        foreseen = inf if self.expected is None else max(self._allowed(self.expected[-1], delta, delta), 0)
        return Cap(partial(self._threshold, delta), foreseen)

    def _allowed(self, count: float, delta: float, held: float) -> float:
        """How many of so many bad rows may pass: by the binomial test, or else by their ranks alone."""
        if count > rows_needed(self.reliability, delta) - 0.5:
            return float(scipy.stats.binom.ppf(held, round(count), 1 - self.reliability) - 1)
        return floor((count + 1) * (1 - self.reliability) + 1e-9) - 1

    def _threshold(self, delta: float, held: float) -> float:
        allowed = self._allowed(self.count, delta, held)
        first = self.ranks[
            np.searchsorted(self.shares, (max(allowed, 0) + 1e-6) / self.count).clip(0, len(self.ranks) - 1)
        ]
        if allowed >= 0:
            return float(np.nextafter(first, -inf))
        if self.sense(delta) == "certified" or not (below := np.count_nonzero(self.reference < first)):
            return -inf
        # On average 1/(count + 1) of the bad rows rank before the first, which is still too many. So take the
        # part of that stretch which holds few enough, by the model's chances or else by its rows.
        mass = np.arange(1.0, below + 1) if self.expected is None else self.expected[:below]
        within = np.count_nonzero(mass <= mass[-1] * (self.count + 1) * (1 - self.reliability))
        return float(self.reference[within]) if within < below else float(np.nextafter(first, -inf))
