"""What was learned about one column, and how its cells become part of a matrix."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur._base import Array
from demur.columns.cells import RAGGED, Cells, date_text, is_missing, label
from demur.columns.dates import parse_date
from demur.columns.encoded import Encoded, Fault
from demur.columns.numbers import is_currency, parse_number

KINDS = ("number", "category", "date", "ignored")
MAX_LEVELS = 50
PERIODS = {"year": 365.2425, "week": 7.0, "day": 1.0}


@dataclass(frozen=True)
class Column:
    """One input column, as plain data.

    `decimal`, `grouped` (thousands marks), `unit` and `day_first` are its spelling. `low`, `high` and `fill`
    are its range and median; the range is None if it had no values. `levels` are commonest first, after ""
    for a gap. `cycles` name the `PERIODS` that a date gets a sine and cosine of. `missing` are numbers
    that stand for a gap.
    """

    name: str
    kind: str
    note: str = ""
    decimal: str = "."
    grouped: bool = False
    unit: str = ""
    day_first: bool | None = None
    low: float | None = None
    high: float | None = None
    fill: float = 0.0
    gaps: bool = False
    levels: tuple[str, ...] = ()
    cycles: tuple[str, ...] = ()
    missing: tuple[float, ...] = ()

    @cached_property
    def features(self) -> list[str]:
        """The names of its matrix columns."""
        if self.kind == "ignored":
            return []
        if self.kind == "category":
            own = [f"{self.name}={level or '(empty)'}" for level in self.levels[:MAX_LEVELS]]
            return own + [f"{self.name}=(other)"] * (len(self.levels) > MAX_LEVELS)
        waves = [f"{self.name} ({cycle} {wave})" for cycle in self.cycles for wave in ("sin", "cos")]
        return [self.name, *waves] + [f"{self.name} (empty)"] * self.gaps

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The finite values that count as familiar."""
        if self.low is None or self.high is None:
            return math.inf, -math.inf
        below = above = self.high / 2 - self.low / 2
        if self.kind == "date":
            # New rows are nearly always later than the training rows.
            above = max(4 * above, 366.0)
        largest = float(np.finfo(float).max)
        return max(self.low - below, -largest), min(self.high + above, largest)

    @cached_property
    def _slots(self) -> dict[str, int]:
        return {label(level): min(i, MAX_LEVELS) for i, level in enumerate(self.levels)}

    def values(self, cells: Cells) -> Array:
        """The cells of a number or date column as floats: NaN for a gap, infinite where unreadable."""
        values = self._read(cells)
        return np.where(np.isin(values, self.missing), np.nan, values) if self.missing else values

    def _read(self, cells: Cells) -> Array:
        dated = self.kind == "date"
        if cells.numbers is not None:
            return (
                cells.numbers if cells.dated == dated else np.where(np.isnan(cells.numbers), np.nan, np.inf)
            )
        if not dated and self.decimal == "." and cells.plain is not None:
            return cells.plain
        texts, codes = cells.distinct
        read = self._date if dated else self._number
        return np.array([math.nan if is_missing(text) else read(text) for text in texts], dtype=float)[codes]

    def _number(self, text: str) -> float:
        number = parse_number(text)
        if number is None or not self._accepts(number.unit):
            return math.inf
        mark = number.mark or self.decimal
        # Where training had no thousands marks, 1,234 may come from a file with the other decimal mark.
        if number.ambiguous and self.decimal not in text and not self.grouped:
            return math.inf
        return number.point if mark == "." else number.comma

    def _accepts(self, unit: str) -> bool:
        if unit in ("", self.unit):
            return True
        shares = self.low is not None and self.high is not None and -1 <= self.low <= self.high <= 1
        return not self.unit and (is_currency(unit) or (unit == "%" and shares))

    def _date(self, text: str) -> float:
        date = parse_date(text)
        if date is None or (date.ambiguous and self.day_first is None):
            return math.inf
        return date.day_first if (self.day_first if date.order is None else date.order) else date.month_first

    def encode(self, cells: Cells, out: Array, rows: Encoded) -> None:
        """Fill `out` (features × rows, zeroed), and blame those of `rows` that have a bad cell."""
        if self.kind == "category":
            texts, codes = cells.distinct
            slots = np.array([self._slots.get(label(text), -1) for text in texts], dtype=np.intp)[codes]
            known = np.flatnonzero(slots >= 0)
            out[slots[known], known] = 1.0
            if (slots < 0).any():
                ragged = np.array([text.startswith(RAGGED) for text in texts])[codes]
                faults = (slots < 0) * np.where(ragged, Fault.UNREADABLE, Fault.NEW)
                rows.blame(faults, codes, lambda row: self._new_level(cells[row]))
            return
        values = self.values(cells)
        finite = np.isfinite(values)
        out[0] = np.where(finite, values, self.fill)
        for i, cycle in enumerate(self.cycles):
            angle = 2 * np.pi * (out[0] / PERIODS[cycle] % 1)
            out[2 * i + 1], out[2 * i + 2] = np.sin(angle), np.cos(angle)
        bad = ~((values >= self.limits[0]) & (values <= self.limits[1]))
        if self.gaps:
            out[-1] = ~finite
            bad &= ~np.isnan(values)
        if bad.any():
            keys = values if cells.numbers is not None else cells.distinct[1]
            far = finite & (self.low != self.high)
            faults = bad * np.select([np.isinf(values), far], [Fault.UNREADABLE, Fault.FAR], Fault.NEW)
            rows.blame(faults, keys, lambda row: self._bad_value(cells[row], float(values[row])))

    def _new_level(self, text: str) -> str:
        if not label(text) or text.startswith(RAGGED):
            return self._bad_value(text, math.nan)
        return f"unfamiliar: {self.name!r} is {quote(text)}, which training never saw"

    def _bad_value(self, text: str, value: float) -> str:
        if text.startswith(RAGGED):
            return "unreadable: the row has more cells than the header has names"
        if math.isnan(value):
            return f"unfamiliar: {self.name!r} is empty, and never was in training"
        if math.isinf(value):
            return f"unreadable: {self.name!r} is {quote(text)}, {self._fault(text)}"
        show = date_text if self.kind == "date" else "{:.10g}".format
        if self.low is None or self.high is None:
            seen = "but was always empty"
        elif self.low == self.high:
            seen = f"but was always {show(self.low)}"
        else:
            seen = f"far outside the {show(self.low)} to {show(self.high)} seen"
        return f"unfamiliar: {self.name!r} is {show(value)}, {seen} in training"

    def _fault(self, text: str) -> str:
        if self.kind == "date":
            if re.fullmatch(r"\s*\d{5}([.,]\d+)?\s*", text):
                # Spreadsheets count from 1900 or from 1904, and the number does not say which.
                return "which looks like a spreadsheet's serial number: format the column as dates"
            either = (date := parse_date(text)) and date.ambiguous
            return "which needs --day-first or --month-first" if either else "not a date"
        number = parse_number(text)
        if number and not self._accepts(number.unit):
            return f"but training was in {self.unit!r}" if self.unit else "but training had no unit"
        return (
            "which needs --decimal to say what its mark means"
            if number and number.ambiguous
            else "not a number"
        )


def quote(text: str) -> str:
    text = text.strip()
    return repr(text if len(text) <= 40 else text[:39] + "…")
