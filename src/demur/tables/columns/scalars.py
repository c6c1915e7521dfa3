"""Columns of numbers and of dates: reading their cells, their familiar range, and their features."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from demur._utils import Array
from demur._utils.options import option
from demur.tables.columns.cells import RAGGED, Cells, Table, date_text, is_missing
from demur.tables.columns.codes import among_codes
from demur.tables.columns.column import GAP, TOO_MANY_CELLS, Column, Novel, is_blank, quote
from demur.tables.columns.dates import CENTURY, Date, has_short_year, local_times, parse_date
from demur.tables.columns.numbers import (
    DIGITS,
    conversion,
    differ,
    find_marks,
    form,
    is_currency,
    parse_number,
    side_of,
    unbounded,
)
from demur.tables.encoded import BadCells, Fault, Reason
from demur.tables.frames import Records

PERIODS = {"year": 365.2425, "week": 7.0, "day": 1.0}
_MAX_MARKS = 10
_LARGEST = float(np.finfo(float).max)


@dataclass(frozen=True, kw_only=True)
class RangedColumn(Column):
    """`low`, `high` and `fill` are its range and median in training. With no values it has no range."""

    low: float | None = None
    high: float | None = None
    fill: float = 0.0
    gaps: bool = False

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The finite values that count as familiar."""
        if math.isinf(self.reach):
            return -_LARGEST, _LARGEST
        if self.low is None or self.high is None:
            return math.inf, -math.inf
        return self._widened(self.low, self.high)

    def _widened(self, low: float, high: float) -> tuple[float, float]:
        below = above = high / 2 - low / 2
        if self.is_clock:
            above = max(4 * above, 366.0 if self.kind == "date" else 1.0)
        return max(low - self.reach * below, -_LARGEST), min(high + self.reach * above, _LARGEST)

    def _novel(self, outside: Array, gaps: Array) -> Novel:
        fault = Fault.NEW if self.low == self.high else Fault.FAR
        return {
            kind_of_range(self.low, self.high): (fault, outside),
            "gap": (Fault.NEW, gaps & (not self.gaps)),
        }

    def _complaint(self, text: str, value: float, verb: str = "is") -> Reason:
        """The reason to decline a row with this cell, which the column reads as `value`."""
        low, high, show = self.low, self.high, self._text_of
        if text.startswith(RAGGED):
            return TOO_MANY_CELLS
        if math.isinf(value):
            return self._unreadable(text, self._fault(text))
        if math.isnan(value):
            return self._unfamiliar()
        if low is None or high is None:
            usual = "but was always empty"
        else:
            usual = (
                f"but was always {show(low)}"
                if low == high
                else f"far outside the {show(low)} to {show(high)} seen"
            )
        return self._unfamiliar(f"{verb} {show(value)}, {usual} in training")

    def _text_of(self, value: float) -> str:
        return f"{value:.10g}"

    def _fault(self, text: str) -> str:
        """Why a cell cannot be read."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class ScalarColumn(RangedColumn):
    """`marks` has an example of each form of cell, such as <0.01, that is flagged and not refused.

    Its file may have `stated` a unit for it. Cells for which another is stated are unreadable.
    """

    marks: tuple[str, ...] = ()
    stated: str = ""

    def conflict(self, cells: Cells) -> str:
        """What is wrong with the cells' unit, if anything."""
        ours = self.stated or getattr(self, "unit", "")
        conflicts = cells.stated and differ(cells.stated, ours)
        return f"in {cells.stated}, but training was in {ours}: convert the column" if conflicts else ""

    def values(self, cells: Cells) -> Array:
        """The cells as floats: NaN for a gap or a mark with no number, and infinite where unreadable."""
        texts, codes = cells.distinct
        return np.array([self._value(text) for text in texts], dtype=float)[codes]

    def _value(self, text: str) -> float:
        if is_missing(text):
            return math.nan
        if math.isfinite(value := self._parsed(text)) or self._mark(text) < 0:
            return value
        return value if math.isfinite(value := self._within_mark(text)) else math.nan

    def _parsed(self, text: str) -> float:
        raise NotImplementedError

    def _within_mark(self, text: str) -> float:
        return math.nan

    def _is_of_its_kind(self, text: str) -> bool:
        raise NotImplementedError

    def is_stray(self, text: str) -> bool:
        """Whether a cell is something other than a gap or a value of the column's kind and unit."""
        return not (is_missing(text) or text.startswith(RAGGED) or self._is_of_its_kind(text))

    def marked(self, cells: Cells) -> Array:
        """For each cell, which of the features for `marks` it sets, or -1."""
        if not self.marks or cells.numbers is not None:
            return np.full(len(cells), -1, np.int8)
        texts, codes = cells.distinct
        return np.array([self._mark(text) for text in texts], dtype=np.intp)[codes]

    def _mark(self, text: str) -> int:
        slot = self._mark_slots.get(form(text), -1) if self.marks else -1
        return slot if slot >= 0 and self.is_stray(text) else -1

    @cached_property
    def _mark_slots(self) -> dict[str, int]:
        return {form(mark): min(i, _MAX_MARKS) for i, mark in enumerate(self.marks)}

    def with_marks(self, cells: Cells, values: Array | None = None) -> Self:
        """The same, with the marks that its cells have. `values` are the cells as it reads them."""
        values = self.values(cells) if values is None else values
        if cells.numbers is not None or not (np.isinf(values).any() and np.isfinite(values).any()):
            return self
        texts, codes = cells.distinct
        counts = Counter(texts[code] for code in codes[np.isinf(values)])
        strays = {text: count for text, count in counts.items() if self.is_stray(text)}
        return replace(self, marks=find_marks(strays, len(cells)))

    def measured(self, cells: Cells, values: Array) -> Self:
        """The same, with the range and the median of these values, and a note on their gaps and strays."""
        known, strays = values[np.isfinite(values)], np.flatnonzero(np.isinf(values))
        marked = self.marked(cells) >= 0
        gaps = int(np.count_nonzero(np.isnan(values) & ~marked))
        notes = [self.note, f"{gaps} missing" if gaps else ""]
        if self.marks:
            notes.append(f"{marked.sum()} marked, such as {quote(self.marks[0])}")
        if strays.size:
            notes.append(f"{strays.size} unreadable, such as {quote(cells[int(strays[0])])}")
        notes.append(f"in {cells.stated}" * bool(cells.stated))
        note = "; ".join(filter(None, notes))
        column = replace(self, gaps=gaps > 0, note=note, stated=self.stated or cells.stated)
        if not known.size:
            return replace(column, low=None, high=None, fill=0.0)
        # Halving first keeps the mean of the two middle values from overflowing.
        fill = 2 * float(np.median(known / 2, overwrite_input=True))
        return replace(column, low=float(known.min()), high=float(known.max()), fill=fill)

    def remeasured(self, cells: Cells) -> Column:
        return replace(self.measured(cells, self.values(cells)), note=self.note)

    @property
    def is_constant(self) -> bool:
        return self.low is not None and self.low == self.high and not (self.gaps or self.marks)

    def own_features(self) -> list[str]:
        marks = [f"{self.name} (like {mark})" for mark in self.marks[:_MAX_MARKS]]
        marks += [f"{self.name} (other marks)"] * (len(self.marks) > _MAX_MARKS)
        return [*self._value_features(), *marks, *[f"{self.name} (empty)"] * self.gaps]

    def _value_features(self) -> list[str]:
        return [self.name]

    def encode(self, cells: Cells, out: Array) -> list[BadCells]:
        if conflict := self.conflict(cells):
            reason = Reason("unreadable", f"{self.name!r} is {conflict}", self.name)
            return self._bad(np.ones(len(cells), dtype=bool), {}, np.zeros(len(cells)), lambda row: reason)
        values = self.values(cells)
        finite, marks = np.isfinite(values), self.marked(cells)
        out[0] = np.where(finite, values, self.fill)
        if self.marks:
            rows = np.flatnonzero(marks >= 0)
            out[len(self._value_features()) + marks[rows], rows] = 1.0
        if self.gaps:
            out[-1] = ~finite & (marks < 0)
        if (inside := (values >= self.limits[0]) & (values <= self.limits[1])).all():
            return []
        return self._bad(
            np.isinf(values),
            self._novel(finite & ~inside, np.isnan(values) & (marks < 0)),
            values if cells.numbers is not None else cells.distinct[1],
            lambda row: self._complaint(cells[row], float(values[row])),
        )

    def identity(self, cells: Cells) -> Array:
        values = self.values(cells)
        if (worded := np.isinf(values) | (self.marked(cells) >= 0)).any():
            values = np.where(worded, super().identity(cells)[:, 0], values)
        return np.where(np.isnan(values), GAP, values)[:, None]

    def lone_rows(self, cells: Cells) -> Iterator[tuple[str, Array]]:
        values = self.values(cells)
        if len(gaps := np.flatnonzero(np.isnan(values) & (self.marked(cells) < 0))) == 1:
            yield "gap", gaps
        if len(known := values[np.isfinite(values)]) > 2:
            low, second, last_but_one, high = np.partition(known, [0, 1, -2, -1])[[0, 1, -2, -1]].tolist()
            for end, rest in ((low, (second, high)), (high, (low, last_but_one))):
                below, above = self._widened(*rest)
                if not below <= end <= above:
                    yield kind_of_range(*rest), np.flatnonzero(values == end)

    def shown(self, values: Array) -> Array:
        """Its values as a person would read them: whole numbers with no point."""
        return values.astype(np.int64) if ((values % 1 == 0) & (np.abs(values) < 2**53)).all() else values


@dataclass(frozen=True, kw_only=True)
class NumberColumn(ScalarColumn):
    """`decimal`, `grouped` (thousands marks) and `unit` are its spelling.

    The `missing` numbers stand for a gap. `years` marks calendar years.
    """

    decimal: str = "."
    grouped: bool = False
    unit: str = ""
    missing: tuple[float, ...] = ()
    years: bool = False

    kind = "number"

    @property
    def codes(self) -> tuple[float, ...]:
        return self.missing

    @property
    def is_clock(self) -> bool:
        return self.years

    def respelled(self, table: Table) -> Self:
        return replace(self, decimal=table.decimal, grouped=True) if table.decimal else self

    @property
    def sides(self) -> list[float]:
        """For each feature of the marks: 1 if its cells lie above their number, and −1 if below.

        It is NaN if they have no number, and 0 if they do not say or do not agree.
        """
        found = [side_of(mark) if math.isfinite(self._within_mark(mark)) else math.nan for mark in self.marks]
        return found[:_MAX_MARKS] + [0.0] * (len(found) > _MAX_MARKS)

    def repeated(self, rows: int) -> Cells:
        return Cells(self.name, np.full(rows, self.low))

    def values(self, cells: Cells) -> Array:
        if cells.codes is not None:
            values = cells.codes
        elif cells.numbers is not None:
            values = _unreadable_numbers(cells.numbers) if cells.dated else cells.numbers
        elif self.decimal == "." and not self.marks and cells.plain is not None:
            values = cells.plain
        else:
            values = super().values(cells)
        return np.where(among_codes(values, self.missing), np.nan, values) if self.missing else values

    def _parsed(self, text: str) -> float:
        number = parse_number(text, self.unit)
        if number is None or not self.accepts(number.unit):
            return math.inf
        # Where training had no thousands marks, 1,234 may come from a file with the other decimal mark.
        if number.ambiguous and self.decimal not in text and not self.grouped:
            return math.inf
        value = number.point if (number.mark or self.decimal) == "." else number.comma
        return value * conversion(number.unit, self.unit) if number.unit and self.unit else value

    def _within_mark(self, text: str) -> float:
        """The number in 12A still counts, but not that in 5 g among kilograms."""
        text = unbounded(text).strip()
        leading = DIGITS.match(text) if len(DIGITS.findall(text)) == 1 and not self.unit else None
        return self._parsed(leading[0] if leading else text)

    def _is_of_its_kind(self, text: str) -> bool:
        return (number := parse_number(text, self.unit)) is not None and self.accepts(number.unit)

    def accepts(self, unit: str) -> bool:
        if not unit or conversion(unit, self.unit) > 0:
            return True
        shares = self.low is not None and self.high is not None and -1 <= self.low <= self.high <= 1
        return not self.unit and (is_currency(unit) or (unit == "%" and shares))

    def _fault(self, text: str) -> str:
        number = parse_number(text, self.unit)
        if number and not self.accepts(number.unit):
            return f"but training was in {self.unit!r}" if self.unit else "but training had no unit"
        if number and number.ambiguous:
            return f"which needs {option('decimal')} to say what its mark means"
        return "not a number"

    def encode_one(self, cell: object) -> list[float]:
        features, (low, high) = [0.0] * len(self.features), self.limits
        if is_blank(cell) and self.gaps:
            features[0], features[-1] = self.fill, 1.0
            return features
        if not isinstance(cell, int | float) or isinstance(cell, bool) or not low <= cell <= high:
            return []
        features[0] = float(cell)
        return [] if any(math.isclose(cell, code, rel_tol=1e-6) for code in self.missing) else features


@dataclass(frozen=True, kw_only=True)
class DateColumn(ScalarColumn):
    """Its values are days since 1970. `zoned` says whether its times had a zone, if they agreed.

    `cycles` name the `PERIODS` that get a sine and a cosine, which follow the clock in its `zone`. A year of
    two digits is put no later than the day `latest`.
    """

    day_first: bool | None = None
    zoned: bool | None = None
    zone: str = ""
    cycles: tuple[str, ...] = ()
    latest: float | None = None

    kind = "date"

    @property
    def is_clock(self) -> bool:
        return True

    def respelled(self, table: Table) -> Self:
        """Records are each read by themselves, as a server joins those of several requests."""
        order = table.day_first
        if order is None and not isinstance(table.given, Records):
            with suppress(ValueError):
                order = table.find(self.name).day_first
        return self if order in (None, self.day_first) else replace(self, day_first=order)

    def repeated(self, rows: int) -> Cells:
        return Cells(self.name, np.full(rows, self.low), dated=True, zoned=bool(self.zoned))

    def values(self, cells: Cells) -> Array:
        if cells.tick and cells.numbers is not None:  # a time of day
            return cells.numbers * cells.tick / 86400
        # Numbers that are not dates may be the likes of 20240131.
        if cells.numbers is None or not cells.dated:
            return super().values(cells)
        return cells.numbers if self.zoned in (None, cells.zoned) else _unreadable_numbers(cells.numbers)

    def date_in(self, text: str) -> Date | None:
        return parse_date(text)

    def _parsed(self, text: str) -> float:
        date = self.date_in(text)
        if date is None or (date.ambiguous and self.day_first is None):
            return math.inf
        if self.zoned is not None and self.zoned != (date.offset is not None):
            return math.inf
        days = date.read(self.day_first)
        return days - CENTURY * (self.latest is not None and days > self.latest and has_short_year(text))

    def _is_of_its_kind(self, text: str) -> bool:
        return self.date_in(text) is not None

    def offsets(self, cells: Cells) -> Array:
        """How many days each cell's own clock is ahead of UTC, or NaN if it has no zone."""
        if cells.dated:
            return np.full(len(cells), np.nan) if cells.offsets is None else cells.offsets
        texts, codes = cells.distinct
        return np.array([date and date.offset for date in map(self.date_in, texts)], dtype=float)[codes]

    def measured(self, cells: Cells, values: Array) -> Self:
        return replace(super().measured(cells, values), cycles=_cycles(values[np.isfinite(values)]))

    def _value_features(self) -> list[str]:
        return [self.name, *(f"{self.name} ({c} {wave})" for c in self.cycles for wave in ("sin", "cos"))]

    def encode(self, cells: Cells, out: Array) -> list[BadCells]:
        bad = super().encode(cells, out)
        clock = local_times(self.zone, out[0], self.offsets(cells)) if self.zone and self.cycles else out[0]
        for i, cycle in enumerate(self.cycles):
            angle = 2 * np.pi * (clock / PERIODS[cycle] % 1)
            out[2 * i + 1], out[2 * i + 2] = np.sin(angle), np.cos(angle)
        return bad

    def shown(self, values: Array) -> Array:
        return np.array([date_text(days) for days in values.tolist()])

    def _text_of(self, value: float) -> str:
        return date_text(value)

    def _fault(self, text: str) -> str:
        if re.fullmatch(r"\s*\d{5}([.,]\d+)?\s*", text):
            # Spreadsheets count from 1900 or from 1904, and the number does not say which.
            return "which looks like a spreadsheet's serial number: format the column as dates"
        if (date := self.date_in(text)) is None:
            return "not a date"
        if date.ambiguous and self.day_first is None:
            return f"which needs {option('day_first', True)} or {option('day_first', False)}"
        if self.zoned:
            return "with no time zone, but training had one: give the zone"
        return "with a time zone, but training had none: give the local time alone"


def _unreadable_numbers(numbers: Array) -> Array:
    return np.where(np.isnan(numbers), np.nan, np.inf)


def _cycles(days: Array) -> tuple[str, ...]:
    """The periods that the dates go round more than once, and meet at several phases."""
    if len(days) < 30:
        return ()
    span, dates = np.ptp(days), np.unique(np.floor(days))
    supported = {
        "year": span >= 540 and len(np.unique(dates % 365.2425 // 30)) >= 4,
        "week": span >= 21 and len(dates) >= 15 and np.median(np.diff(dates)) < 7,
        "day": span >= 2 and len(np.unique(np.round(days % 1 * 24) % 24)) >= 3,
    }
    return tuple(cycle for cycle, wanted in supported.items() if wanted)


def kind_of_range(low: float | None, high: float | None) -> str:
    """Bits are counted apart from measurements, so that a thousand of them excuse no odd measurement."""
    return "flag" if low == high or (low, high) == (0, 1) else "number"
