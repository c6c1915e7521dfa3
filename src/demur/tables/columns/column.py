"""What was learned about one column, and how its cells become part of a matrix."""

import math
import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur._utils import Array
from demur.tables.columns import molecules
from demur.tables.columns.cells import RAGGED, Cells, date_text, is_missing, label
from demur.tables.columns.codes import among_codes
from demur.tables.columns.dates import Date, parse_date
from demur.tables.columns.numbers import DIGITS, form, is_currency, parse_number, unbounded

KINDS = ("number", "category", "date", "text", "molecule", "ignored")
MAX_LEVELS = 50
ENTITY, RELATION = "entity", "relation"
# The roles of a column that names each row, the best first.
NAMING = KEY, IDENTIFIER, COUNTER = "key", "identifier", "counter"
_MAX_MARKS = 10
EDITION = 1
_LARGEST = float(np.finfo(float).max)
PERIODS = {"year": 365.2425, "week": 7.0, "day": 1.0}


@dataclass(frozen=True)
class Form:
    """How a training table held a column, which is how a user's own estimator must get it.

    `type` is "text", "integer", "float", "bool", "datetime", "date", "vector" or "molecule". `gap` is the
    text that stood for a gap, or None for a null, which was Python's own None if `nones`. `spellings`,
    commonest first, are those of the levels that were not spelled in just the one way, or one of the dates.
    `pattern` is the zone of a datetime, the `strftime` format of other dates, or an example of a number that
    was text.
    """

    type: str
    gap: str | None = None
    nones: bool = False
    spellings: tuple[str, ...] = ()
    pattern: str = ""


@dataclass(frozen=True)
class Column:
    """One input column, as plain data.

    `decimal`, `grouped` (thousands marks), `unit` and `day_first` are its spelling. `low`, `high` and `fill`
    are its range and median; the range is None if it had no values. `levels` are commonest first, after ""
    for a gap. `cycles` name the `PERIODS` that a date gets a sine and cosine of. `missing` are numbers
    that stand for a gap. `years` marks a number that is a calendar year. `reach` widens the familiar range,
    and where it is infinite every readable cell is familiar. `zoned` says whether its times had a zone, if
    they agreed. `marks` has an example of each form of cell, such as <0.01, that is flagged and not refused.

    A `learned` column has an `Effect` too, and in an `open` one a new level is ordinary. Text that is not
    learned is only for a user's own estimator. Besides `KINDS` there is "sparse", a whole matrix of `width`
    columns, of which those `kept` are features.

    The first `indicators` levels get a 0/1 feature each. A column may have a `role`. An ignored one may
    hold each true value's `RELATION`, or be one of `NAMING`. One of an `ENTITY` names whom or what a row is
    about, and a table may lack it. A category is `numbered` if it was read as numbers at first. A "vector"
    is `width` numbers.

    A date's cycles follow the clock in its `zone`. A salt is read as its parent if a molecule has `parents`,
    and `open` then says that training had molecules of several parts. `probes` test RDKit. `form` is how
    the training table held the cells. A model keeps to the `edition` of the rules that it was fitted by:
    0 knows only the usual dates, has no unusual scripts or repeats among its words, and no mirror images.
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
    years: bool = False
    reach: float = 1.0
    zoned: bool | None = None
    marks: tuple[str, ...] = ()
    learned: bool = False
    open: bool = False
    kept: tuple[int, ...] = ()
    width: int | None = None
    indicators: int = MAX_LEVELS
    role: str = ""
    edition: int = 0
    zone: str = ""
    parents: bool = False
    probes: molecules.Probes | None = None
    form: Form | None = None
    numbered: bool = False

    @cached_property
    def features(self) -> list[str]:
        """The names of its matrix columns."""
        learned = [f"{self.name} (effect)", f"{self.name} (support)"] if self.learned else []
        return self._own_features() + learned

    def _own_features(self) -> list[str]:
        if self.kind == "ignored":
            return []
        if self.kind in ("molecule", "sparse"):
            return [f"{self.name} ({part})" for part in self.kept or molecules.NAMES]
        empty = [f"{self.name} (empty)"] if self.gaps else []
        if self.kind == "vector":
            return [f"{self.name}[{i}]" for i in range(self.width or 0)] + empty
        if self.kind == "category":
            indicators = [f"{self.name}={level or '(empty)'}" for level in self.levels[: self.indicators]]
            return (
                [*indicators, f"{self.name}=(other)"]
                if len(self.levels) > self.indicators > 0
                else indicators
            )
        waves = [f"{self.name} ({cycle} {wave})" for cycle in self.cycles for wave in ("sin", "cos")]
        marks = [f"{self.name} (like {mark})" for mark in self.marks[:_MAX_MARKS]]
        if len(self.marks) > _MAX_MARKS:
            marks.append(f"{self.name} (other marks)")
        return [self.name, *waves, *marks, *empty]

    @property
    def is_shown(self) -> bool:
        """Whether every table that a model takes has a cell of it."""
        return self.kind not in ("ignored", "sparse") and not self.is_optional

    @property
    def is_optional(self) -> bool:
        """A constant taught the model nothing, and a row that names no entity is from a new one."""
        return self.is_constant or self.role == ENTITY

    @property
    def is_clock(self) -> bool:
        """Whether new rows are nearly always later in it than the training rows."""
        return self.kind == "date" or self.years

    @property
    def is_constant(self) -> bool:
        """Whether every training row had the same value, as with an export's date or its file's name."""
        if self.kind == "category":
            return len(self.levels) == 1
        one_value = self.low is not None and self.low == self.high
        return one_value and not (self.gaps or self.marks or self.kind == "vector")

    def repeated(self, rows: int) -> Cells:
        """The cells of an optional column that a table lacks."""
        if self.role == ENTITY:
            return Cells(self.name, [""] * rows)
        if self.kind == "category":
            return Cells(self.name, list(self.levels) * rows)
        return Cells(self.name, np.full(rows, self.low), self.kind == "date", zoned=bool(self.zoned))

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The finite values that count as familiar."""
        if math.isinf(self.reach) or self.kind == "text":
            return -_LARGEST, _LARGEST
        return (
            (math.inf, -math.inf)
            if self.low is None or self.high is None
            else self.widened(self.low, self.high)
        )

    def widened(self, low: float, high: float) -> tuple[float, float]:
        below = above = high / 2 - low / 2
        if self.is_clock:
            above = max(4 * above, 1.0 if self.years else 366.0)
        return max(low - self.reach * below, -_LARGEST), min(high + self.reach * above, _LARGEST)

    @cached_property
    def slots(self) -> dict[str, int]:
        """Which of its 0/1 features each level sets."""
        return {label(level): min(i, self.indicators) for i, level in enumerate(self.levels)}

    @cached_property
    def _mark_slots(self) -> dict[str, int]:
        return {form(mark): min(i, _MAX_MARKS) for i, mark in enumerate(self.marks)}

    def is_stray(self, text: str) -> bool:
        """Whether a cell is something other than a gap or a value of the column's kind and unit."""
        if is_missing(text) or text.startswith(RAGGED):
            return False
        if self.kind == "date":
            return self.date_in(text) is None
        number = parse_number(text, self.unit)
        return number is None or not self.accepts(number.unit)

    def date_in(self, text: str) -> Date | None:
        return parse_date(text, unusual=self.edition > 0)

    def _mark(self, text: str) -> int:
        slot = self._mark_slots.get(form(text), -1) if self.marks else -1
        return slot if slot >= 0 and self.is_stray(text) else -1

    def marked(self, cells: Cells) -> Array:
        """For each cell, which of the features for `marks` it sets, or -1."""
        if not self.marks or cells.numbers is not None:
            return np.full(len(cells), -1, np.int8)
        texts, codes = cells.distinct
        return np.array([self._mark(text) for text in texts], dtype=np.intp)[codes]

    def shown(self, values: Array) -> Array:
        """Its values as a person would read them: dates as text, and whole numbers with no point."""
        if self.kind == "date":
            return np.array([date_text(days) for days in values.tolist()])
        return values.astype(np.int64) if ((values % 1 == 0) & (np.abs(values) < 2**53)).all() else values

    def values(self, cells: Cells) -> Array:
        """The cells as floats: NaN for a gap or a mark with no number, and infinite where unreadable."""
        values = self._read(cells)
        return np.where(among_codes(values, self.missing), np.nan, values) if self.missing else values

    def _read(self, cells: Cells) -> Array:
        dated = self.kind == "date"
        if self.kind == "text":
            return np.array([_sketch(text) for text in cells.distinct[0]])[cells.distinct[1]]
        if cells.codes is not None and not dated:
            return cells.codes
        # Numbers in a column of dates may be the likes of 20240131.
        if cells.numbers is not None and not (dated and self.edition and not cells.dated):
            alike = cells.dated == dated and self.zoned in (None, cells.zoned)
            return cells.numbers if alike else np.where(np.isnan(cells.numbers), np.nan, np.inf)
        if not dated and self.decimal == "." and not self.marks and cells.plain is not None:
            return cells.plain
        texts, codes = cells.distinct
        return np.array([self._value(text) for text in texts], dtype=float)[codes]

    def _value(self, text: str) -> float:
        if is_missing(text):
            return math.nan
        value = self._date(text) if self.kind == "date" else self._number(text)
        if math.isfinite(value) or self._mark(text) < 0:
            return value
        if self.kind == "number":
            # The number in 12A still counts, but not that in 5 g among kilograms.
            text = unbounded(text).strip()
            leading = DIGITS.match(text) if len(DIGITS.findall(text)) == 1 and not self.unit else None
            value = self._number(leading[0] if leading else text)
        return value if math.isfinite(value) else math.nan

    def _number(self, text: str) -> float:
        number = parse_number(text, self.unit)
        if number is None or not self.accepts(number.unit):
            return math.inf
        mark = number.mark or self.decimal
        # Where training had no thousands marks, 1,234 may come from a file with the other decimal mark.
        if number.ambiguous and self.decimal not in text and not self.grouped:
            return math.inf
        return number.point if mark == "." else number.comma

    def accepts(self, unit: str) -> bool:
        if unit in ("", self.unit):
            return True
        shares = self.low is not None and self.high is not None and -1 <= self.low <= self.high <= 1
        return not self.unit and (is_currency(unit) or (unit == "%" and shares))

    def _date(self, text: str) -> float:
        date = self.date_in(text)
        if date is None or (date.ambiguous and self.day_first is None):
            return math.inf
        if self.zoned is not None and self.zoned != (date.offset is not None):
            return math.inf
        return date.day_first if (self.day_first if date.order is None else date.order) else date.month_first

    def offsets(self, cells: Cells) -> Array:
        """How many days each cell's own clock is ahead of UTC, or NaN if it has no zone."""
        if cells.dated:
            return np.full(len(cells), np.nan) if cells.offsets is None else cells.offsets
        texts, codes = cells.distinct
        return np.array([date and date.offset for date in map(self.date_in, texts)], dtype=float)[codes]


def _sketch(text: str) -> float:
    """A text's length, with a fraction that tells it from other texts, which are no copies of it."""
    return len(text) + checksum(text) / 2**32


def checksum(text: str) -> float:
    return float(zlib.crc32(text.encode(errors="replace")))


def kind_of_range(low: float | None, high: float | None) -> str:
    """Bits are counted apart from measurements, so that a thousand of them excuse no odd measurement."""
    return "flag" if low == high or (low, high) == (0, 1) else "number"


def quote(text: str) -> str:
    text = text.strip()
    return repr(text if len(text) <= 40 else text[:39] + "…")
