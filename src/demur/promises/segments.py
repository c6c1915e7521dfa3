"""Segments of the rows, and a promise of any kind for each, with the chance of error shared."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np

from demur._utils import Array
from demur._utils.options import option
from demur.promises.assessment import Assessment
from demur.promises.evidence import Evidence
from demur.promises.limit import Limit
from demur.promises.policy import NO_POLICY, Aim, Claim, Policy, Ruling, claims_by, right_by, ruled_by
from demur.promises.tolerance import Band
from demur.tables.batch import Batch
from demur.tables.columns.cells import as_text
from demur.tables.columns.column import level_key
from demur.tables.columns.names import listing
from demur.tables.columns.roles import are_amounts, as_key, band_edges, band_names
from demur.tables.columns.scalars import NumberColumn
from demur.tables.columns.schema import Schema
from demur.tables.encoded import Reason, reasons
from demur.tables.truth import Truth

# Which segment a row is in. That must be known when deciding, so a column or the prediction says.

PREDICTION = "prediction"
UNSEEN = -1


@dataclass(frozen=True)
class Segments:
    """The values of the schema's `column`, or bands of it between `edges`. With no column, the prediction's.

    `values` name the segments, in order of their codes.
    """

    name: str
    column: int | None
    values: tuple[str | float, ...]
    edges: Array | None = None
    apart: tuple[str, ...] = ()

    @classmethod
    def learn(cls, each: str | int, schema: Schema, batch: Batch, prediction: Array) -> "Segments":
        if (column := cls.find(each, schema)) is None:
            return cls._banded(PREDICTION, None, prediction)
        described, cells = schema.columns[column], schema.cells(batch.table, column)
        if isinstance(described, NumberColumn) and are_amounts(
            described.name, numbers := described.values(cells)
        ):
            return cls._banded(described.name, column, numbers)
        key, apart = described.key, getattr(described, "apart", ())
        shown = {key(text): text.strip() * bool(key(text)) for text in reversed(cells.distinct[0])}
        values = [
            _plain(text) if cells.numbers is not None and not cells.dated else text for text in shown.values()
        ]
        values.sort(key=lambda value: (isinstance(value, str), value))
        return cls(described.name, column, tuple(values), apart=apart)

    @classmethod
    def _banded(cls, name: str, column: int | None, numbers: Array) -> "Segments":
        edges = band_edges(numbers)
        return cls(name, column, (*band_names(edges), *[""] * (not np.isfinite(numbers).all())), edges)

    @staticmethod
    def find(each: str | int, schema: Schema) -> int | None:
        if each == PREDICTION and all(column.name != each for column in schema.columns):
            return None
        try:
            return schema.position(each)
        except ValueError as error:
            raise ValueError(
                f"{error} {option('each')} takes a column of the features, or {PREDICTION!r}. "
                "It cannot be the target, which is not known when deciding."
            ) from None

    def __call__(self, schema: Schema, batch: Batch, prediction: Array) -> Array:
        if self.column is None:
            return self._band(prediction)
        cells = schema.cells(batch.table, self.column)
        if self.edges is not None:
            return self._band(schema.number(self.column).values(cells))
        texts, codes = cells.distinct
        return np.array([self._codes.get(self._key(text), UNSEEN) for text in texts], dtype=np.int64)[codes]

    def code(self, value: object) -> int:
        """The segment that a user means by a value, however it is spelled."""
        if self.edges is not None and isinstance(value, int | float | np.number):
            return int(self._band(np.array([value], dtype=float))[0])
        return self._codes.get(self._key(as_text(value)), self._codes.get(self._key(as_key(value)), UNSEEN))

    def _key(self, text: str) -> str:
        return level_key(text, self.apart)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {self._key(as_text(value)): code for code, value in enumerate(self.values)}

    def _band(self, numbers: Array) -> Array:
        assert self.edges is not None
        bands = np.searchsorted(self.edges, numbers, "right")
        return np.where(np.isfinite(numbers), bands, self._codes.get("", UNSEEN))


def _plain(number: str) -> str | float:
    if number in ("", "true", "false"):
        return number
    return int(number) if number.lstrip("-").isdigit() else float(number)


# A promise of any kind for each segment, with the chance of error shared so that all hold at once.

_ROOM = 1.3  # a segment stands alone if it can expect this many times the fewest rows that might do


@dataclass(frozen=True)
class PerSegment:
    """Each segment follows `policies[policy_of[code]]`. One that training never had is declined."""

    promise: Any
    segments: Segments
    policy_of: Array
    policies: tuple[Policy, ...]

    def rule(self, rows: Assessment) -> Ruling:
        name, by_row = self.segments.name, self._by_row(rows)
        unseen = Reason("uncertified", f"there is no promise for a value of {name!r} that is new", name)
        small = Reason("uncertified", f"there is no promise for this value of {name!r}", name)
        whole = ruled_by(self.policies, by_row, rows)
        whole.reason[by_row == NO_POLICY] = reasons(1, unseen)
        for place, policy in enumerate(self.policies):
            if not policy.promise.certified:
                whole.reason[by_row == place] = reasons(1, small)
        return whole

    def right(self, truth: Truth, rows: Assessment) -> Array:
        return right_by(self.policies, self._by_row(rows), truth, rows)

    def claims(self, rows: Assessment) -> list[Claim]:
        names = [_name(self.segments, self.policy_of == place) for place in range(len(self.policies))]
        return claims_by(self.policies, names, self._by_row(rows), rows)

    def promise_for(self, value: object) -> Any:
        if (code := self.segments.code(value)) == UNSEEN:
            raise KeyError(f"No training row had {value!r} for {self.segments.name!r}, so it has no promise.")
        return self.policies[self.policy_of[code]].promise

    def _by_row(self, rows: Assessment) -> Array:
        return np.append(self.policy_of, NO_POLICY)[rows.segment]


@dataclass(frozen=True)
class Segmented:
    """One `request`, made of each segment. Those with too few rows are pooled."""

    request: Any
    segments: Segments

    @property
    def confidence(self) -> float:
        return float(self.request.confidence)

    @property
    def fewest_rows(self) -> float:
        return float(self.request.fewest_rows)

    @property
    def criterion(self) -> Band | Limit | None:
        return self.request.criterion

    def certify(self, evidence: Evidence) -> PerSegment:
        return self._each(evidence, self._policy_of(evidence), lambda request, part, _: request.certify(part))

    def shortfalls(self, policy: PerSegment, evidence: Evidence) -> list[str]:
        remarks = self._remarks(evidence, policy.policy_of, policy.policies)
        return remarks or list(filter(None, self.request.shortfalls(policy, evidence)))

    def offers(self, evidence: Evidence, first: PerSegment, reliability: float) -> list[PerSegment]:
        """There is no one tolerance to list. `pick` chooses for each segment from its own offers."""
        return []

    def pick(self, evidence: Evidence, first: PerSegment, target: Aim) -> PerSegment:
        return self._each(
            evidence,
            first.policy_of,
            lambda request, part, place: request.pick(part, first.policies[place], target),
        )

    @property
    def target(self) -> Aim:
        return self.request.target

    def aimed(self, target: Aim) -> "Segmented":
        return replace(self, request=self.request.aimed(target))

    def _shared(self, parts: int) -> Any:
        return replace(self.request, confidence=1 - (1 - self.confidence) / parts)

    def _expected(self, evidence: Evidence) -> Array:
        """The rows that each segment can expect. For an exact promise it must not look at the evidence."""
        if evidence.pool:
            assert evidence.weight is not None
            sums, squares = (self._counts(evidence.rows, evidence.weight**power) for power in (1, 2))
            return sums**2 / np.where(squares > 0, squares, 1) * (self._counts(evidence.pool.rows) > 0)
        return self._counts(evidence.reference) / len(evidence.reference) * len(evidence)

    def _counts(self, rows: Assessment, weights: Array | None = None) -> Array:
        return np.bincount(rows.segment + 1, weights, len(self.segments.values) + 1)[1:]

    def _policy_of(self, evidence: Evidence) -> Array:
        """As many of the largest segments as can stand alone do, and the rest share the last place."""
        expected = self._expected(evidence)
        order, alone = np.argsort(-expected, kind="stable"), 0
        while alone < len(order) and expected[order[alone]] >= self._enough(min(alone + 2, len(order))):
            alone += 1
        policy_of = np.full(len(order), alone)
        policy_of[np.sort(order[:alone])] = np.arange(alone)
        return policy_of

    def _enough(self, parts: int) -> float:
        return _ROOM * float(self._shared(parts).fewest_rows)

    def _each(
        self, evidence: Evidence, policy_of: Array, find: Callable[[Any, Evidence, int], Any]
    ) -> PerSegment:
        count, name, policies, shares = int(policy_of.max()) + 1, self.segments.name, [], []
        drawn = evidence.pool.rows if evidence.pool else evidence.rows
        for place in range(count):
            codes = np.flatnonzero(policy_of == place)
            part = evidence.where(lambda rows, codes=codes: np.isin(rows.segment, codes))  # type: ignore[misc]
            policy, values = find(self._shared(count), part, place), self._values(policy_of == place)
            scope = (
                f"where {name!r} is {values}" if len(codes) == 1 else f"over {values} of {name!r} together"
            )
            policies.append(
                replace(policy, promise=replace(policy.promise, scope=scope, confidence=self.confidence))
            )
            shares.append(np.isin(drawn.segment, codes).mean())
        promises = [policy.promise for policy in policies]
        best = max(promises, key=lambda promise: (promise.certified, promise.rows))
        terms, remarks = evidence.terms, self._remarks(evidence, policy_of, tuple(policies))
        if best.certified:
            kind = "value" if self.segments.edges is None else "band"
            which = " that stands alone" if count < len(policy_of) else ""
            scope = f"for each {kind} of {name!r}{which}, all at once"
            varied = (
                len({getattr(promise, "tolerance", None) for promise in promises if promise.certified}) > 1
            )
            note = " ".join([*["That is the widest of their tolerances."] * varied, *remarks, terms["note"]])
        else:
            scope, note = "", f"No value of {name!r} has a promise. For the commonest: {best.note}"
        if any(promise.per != "row" for promise in promises if promise.certified):
            terms["per"] = next(
                promise.per for promise in promises if promise.certified and promise.per != "row"
            )
        whole = replace(best.joined(promises, shares), **terms | {"note": note, "scope": scope})
        return PerSegment(whole, self.segments, policy_of, tuple(policies))

    def _remarks(self, evidence: Evidence, policy_of: Array, policies: tuple[Policy, ...]) -> list[str]:
        """Which segments are pooled or declined, and how many more labels would do."""
        expected, sizes, remarks = self._expected(evidence), np.bincount(policy_of), []
        certified = np.array([policy.promise.certified for policy in policies])[policy_of]
        enough = self._enough(min(len(policies) + 1, len(policy_of)))
        pooled = certified & (sizes[policy_of] > 1)
        fates = {
            "are pooled, and the promise is for them together, not for each": pooled,
            "have no promise, and are declined": ~certified,
        }
        for fate, chosen in fates.items():
            if chosen.any():
                remarks.append(f"Rows with {self._values(chosen)} for {self.segments.name!r} {fate}.")
                if (few := chosen & (expected < enough)).any():
                    ends = (f"{ceil(enough - rows):,}" for rows in (expected[few].max(), expected[few].min()))
                    more = " to ".join(dict.fromkeys(ends))
                    remarks[-1] += f" To stand alone, each needs at least {more} more calibration rows."
                elif chosen is not pooled:
                    remarks[-1] += (
                        f" For {self._values(policy_of == policy_of[chosen][0])}: "
                        f"{policies[policy_of[chosen][0]].promise.note}"
                    )
        for verdicts in sorted({kind for policy in policies for kind in policy.promise.withheld}):
            chosen = np.array([verdicts in policy.promise.withheld for policy in policies])[policy_of]
            remarks.append(
                f"Rows with {self._values(chosen)} for {self.segments.name!r} get no {verdicts}, "
                "which could not be certified."
            )
        return remarks

    def _values(self, chosen: Array) -> str:
        return listing([str(self.segments.values[code]) for code in np.flatnonzero(chosen)], 8)


def _name(segments: Segments, chosen: Array) -> str:
    codes = np.flatnonzero(chosen)
    return str(segments.values[codes[0]]) if len(codes) == 1 else f"{len(codes):,} pooled"
