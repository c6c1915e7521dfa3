"""What was learned about one column, and how its cells become part of a matrix."""

import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur._utils import Array
from demur._utils.options import option
from demur.solvers.sparse import sketch
from demur.tables.columns import molecules
from demur.tables.columns.cells import RAGGED, Cells, date_text, is_missing, label
from demur.tables.columns.dates import has_zone, parse_date
from demur.tables.columns.marks import DIGITS, form, unbounded
from demur.tables.columns.numbers import is_currency, parse_number
from demur.tables.columns.pairs import among, matrix_of
from demur.tables.columns.sentinels import among_codes
from demur.tables.encoded import BadCells, Fault, Reason

KINDS = ("number", "category", "date", "text", "molecule", "ignored")
MAX_LEVELS = 50
ENTITY, RELATION = "entity", "relation"
_MAX_MARKS = 10
_GAP = -1.2345e30
_LARGEST = float(np.finfo(float).max)
PERIODS = {"year": 365.2425, "week": 7.0, "day": 1.0}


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

    The first `indicators` levels get a 0/1 feature each. An ignored column may have a `role`: `RELATION`, or
    `ENTITY` with `width` different ones.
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

    @cached_property
    def features(self) -> list[str]:
        """The names of its matrix columns."""
        return self._own_features() + [f"{self.name} (effect)", f"{self.name} (support)"] * self.learned

    def _own_features(self) -> list[str]:
        if self.kind == "ignored":
            return []
        if self.kind in ("molecule", "sparse"):
            return [f"{self.name} ({part})" for part in self.kept or molecules.NAMES]
        if self.kind == "category":
            own = [f"{self.name}={level or '(empty)'}" for level in self.levels[: self.indicators]]
            return [*own, f"{self.name}=(other)"] if len(self.levels) > self.indicators > 0 else own
        waves = [f"{self.name} ({cycle} {wave})" for cycle in self.cycles for wave in ("sin", "cos")]
        marks = [f"{self.name} (like {mark})" for mark in self.marks[:_MAX_MARKS]]
        marks += [f"{self.name} (other marks)"] * (len(self.marks) > _MAX_MARKS)
        return [self.name, *waves, *marks] + [f"{self.name} (empty)"] * self.gaps

    @property
    def is_shown(self) -> bool:
        """Whether every table that a model takes has a cell of it."""
        return self.kind not in ("ignored", "sparse") and not self.is_constant

    @property
    def is_clock(self) -> bool:
        """Whether new rows are nearly always later in it than the training rows."""
        return self.kind == "date" or self.years

    @property
    def is_constant(self) -> bool:
        """Whether every training row had the same value, as with an export's date or its file's name."""
        if self.kind == "category":
            return len(self.levels) == 1
        return self.low is not None and self.low == self.high and not (self.gaps or self.marks)

    def repeated(self, rows: int) -> Cells:
        """The cells of a constant column."""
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
            else self._widened(self.low, self.high)
        )

    def _widened(self, low: float, high: float) -> tuple[float, float]:
        below = above = high / 2 - low / 2
        if self.is_clock:
            above = max(4 * above, 1.0 if self.years else 366.0)
        return max(low - self.reach * below, -_LARGEST), min(high + self.reach * above, _LARGEST)

    @cached_property
    def _slots(self) -> dict[str, int]:
        return {label(level): min(i, self.indicators) for i, level in enumerate(self.levels)}

    @cached_property
    def _mark_slots(self) -> dict[str, int]:
        return {form(mark): min(i, _MAX_MARKS) for i, mark in enumerate(self.marks)}

    def is_stray(self, text: str) -> bool:
        """Whether a cell is something other than a gap or a value of the column's kind and unit."""
        if is_missing(text) or text.startswith(RAGGED):
            return False
        if self.kind == "date":
            return parse_date(text) is None
        number = parse_number(text)
        return number is None or not self._accepts(number.unit)

    def _mark(self, text: str) -> int:
        slot = self._mark_slots.get(form(text), -1) if self.marks else -1
        return slot if slot >= 0 and self.is_stray(text) else -1

    def marked(self, cells: Cells) -> Array:
        """For each cell, which of the features for `marks` it sets, or -1."""
        if not self.marks or cells.numbers is not None:
            return np.broadcast_to(-1, len(cells))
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
        if cells.numbers is not None:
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
        if self.zoned is not None and self.zoned != has_zone(text):
            return math.inf
        return date.day_first if (self.day_first if date.order is None else date.order) else date.month_first

    def encode(self, cells: Cells, out: Array) -> list[BadCells]:
        """Fill `out` (features × rows, zeroed), and return the cells that are unreadable or unfamiliar."""
        if self.kind in ("molecule", "sparse"):
            return self._encode_whole(cells, out)
        if self.kind == "category":
            texts, keys = cells.distinct
            slots = np.array([self._slots.get(label(text), -1) for text in texts], dtype=np.intp)[keys]
            known = np.flatnonzero(slots >= 0)
            if self.indicators:
                out[slots[known], known] = 1.0
            if self.indicators and self.open:
                out[self.indicators, slots < 0] = 1.0
            if len(known) == len(slots):
                return []
            unreadable = np.array([text.startswith(RAGGED) for text in texts])[keys]
            novel = {"level": (Fault.NEW, (slots < 0) & ~unreadable & (not self.open))}
            values = np.full(len(keys), math.nan)
        else:
            values = self.values(cells)
            finite, marks = np.isfinite(values), self.marked(cells)
            out[0] = np.where(finite, values, self.fill)
            for i, cycle in enumerate(self.cycles):
                angle = 2 * np.pi * (out[0] / PERIODS[cycle] % 1)
                out[2 * i + 1], out[2 * i + 2] = np.sin(angle), np.cos(angle)
            if self.marks:
                rows = np.flatnonzero(marks >= 0)
                out[1 + 2 * len(self.cycles) + marks[rows], rows] = 1.0
            if self.gaps:
                out[-1] = ~finite & (marks < 0)
            if (inside := (values >= self.limits[0]) & (values <= self.limits[1])).all():
                return []
            keys, unreadable = values if cells.numbers is not None else cells.distinct[1], np.isinf(values)
            fault = Fault.NEW if self.low == self.high else Fault.FAR
            novel = {
                kind_of_range(self.low, self.high): (fault, finite & ~inside),
                "gap": (Fault.NEW, np.isnan(values) & (marks < 0) & (not self.gaps)),
            }

        def reason(row: int) -> Reason:
            return Reason(*self._complaint(cells[row], float(values[row])))

        found = {"unreadable": (Fault.UNREADABLE, unreadable)} | ({} if math.isinf(self.reach) else novel)
        return [
            BadCells(kind, fault, np.flatnonzero(bad), keys, reason)
            for kind, (fault, bad) in found.items()
            if bad.any()
        ]

    def _encode_whole(self, cells: Cells, out: Array) -> list[BadCells]:
        """Whether such a row is familiar is left to the gate."""
        if self.kind == "sparse":
            matrix, bad = matrix_of(cells)
            out[: len(self.kept)] = among(np.array(self.kept), matrix).T.toarray()
        else:
            found = [molecules.described(cells[row].strip()) for row in range(len(cells))]
            bad = np.array([own is None for own in found], dtype=bool)
            for row in np.flatnonzero(~bad):
                out[found[row][0], row] = found[row][1]  # type: ignore[index]

        def reason(row: int) -> Reason:
            what = (
                f"{quote(cells[row])}, not a molecule"
                if self.kind == "molecule"
                else "not all finite numbers"
            )
            return Reason("unreadable", f"{self.name!r} is {what}", self.name)

        return [
            BadCells("unreadable", Fault.UNREADABLE, np.flatnonzero(bad), np.arange(len(bad)), reason)
        ] * bool(bad.any())

    def identity(self, cells: Cells) -> Array:
        """Numbers (rows, k) that are equal where the cells mean the same, whatever a fit has learned."""
        if self.kind == "sparse":
            return sketch(matrix_of(cells)[0])
        if self.kind == "molecule":
            self._encode_whole(cells, features := np.zeros((len(self.features), len(cells))))
            return np.einsum("ij,i->j", features, np.cos(np.arange(len(features))))[:, None]
        values = np.full(len(cells), np.inf) if self.kind == "category" else self.values(cells)
        if (worded := np.isinf(values) | (self.marked(cells) >= 0)).any():
            texts, codes = cells.distinct
            values = np.where(worded, np.array([_checksum(label(text)) for text in texts])[codes], values)
        return np.where(np.isnan(values), _GAP, values)[:, None]

    def plain(self, cell: object) -> list[float]:
        """The features of one familiar number, level or gap, as `encode` gives them. Else empty."""
        features = [0.0] * len(self.features)
        gap = cell is None or (isinstance(cell, float) and math.isnan(cell))
        if self.learned:
            return []
        if self.kind == "category" and (gap or isinstance(cell, str)):
            if (slot := self._slots.get(label("" if gap else str(cell)))) is None:
                return []
            features[slot] = 1.0
        elif self.kind == "number" and gap and self.gaps:
            features[0], features[-1] = self.fill, 1.0
        elif self.kind == "number" and isinstance(cell, int | float) and not isinstance(cell, bool):
            if not self.limits[0] <= cell <= self.limits[1] or any(
                math.isclose(cell, code, rel_tol=1e-6) for code in self.missing
            ):
                return []
            features[0] = float(cell)
        else:
            return []
        return features

    def lone(self, cells: Cells) -> Iterator[tuple[str, Array]]:
        """The training rows that would be unfamiliar here had they been left out, by kind of novelty."""
        if math.isinf(self.reach) or self.open or self.kind in ("text", "molecule", "sparse"):
            return
        if self.kind == "category":
            texts, codes = cells.distinct
            levels = np.unique([label(text) for text in texts], return_inverse=True)[1][codes]
            yield "level", np.flatnonzero(np.bincount(levels)[levels] == 1)
            return
        values = self.values(cells)
        if len(gaps := np.flatnonzero(np.isnan(values) & (self.marked(cells) < 0))) == 1:
            yield "gap", gaps
        if len(known := values[np.isfinite(values)]) > 2:
            low, second, last_but_one, high = np.partition(known, [0, 1, -2, -1])[[0, 1, -2, -1]].tolist()
            for end, rest in ((low, (second, high)), (high, (low, last_but_one))):
                below, above = self._widened(*rest)
                if not below <= end <= above:
                    yield kind_of_range(*rest), np.flatnonzero(values == end)

    def _complaint(self, text: str, value: float) -> tuple[str, str, str | None]:
        """The fields of the `Reason` for a bad cell."""
        if text.startswith(RAGGED):
            return "unreadable", "the row has more cells than the header has names", None
        if math.isinf(value):
            return "unreadable", f"{self.name!r} is {quote(text)}, {self._fault(text)}", self.name
        show = date_text if self.kind == "date" else "{:.10g}".format
        if self.kind == "category" and label(text):
            what = f"{quote(text)}, which training never saw"
        elif math.isnan(value):
            what = "empty, and never was in training"
        elif self.low is None or self.high is None:
            what = f"{show(value)}, but was always empty in training"
        elif self.low == self.high:
            what = f"{show(value)}, but was always {show(self.low)} in training"
        else:
            what = f"{show(value)}, far outside the {show(self.low)} to {show(self.high)} seen in training"
        return "unfamiliar", f"{self.name!r} is {what}", self.name

    def _fault(self, text: str) -> str:
        if self.kind == "date":
            if re.fullmatch(r"\s*\d{5}([.,]\d+)?\s*", text):
                # Spreadsheets count from 1900 or from 1904, and the number does not say which.
                return "which looks like a spreadsheet's serial number: format the column as dates"
            if (date := parse_date(text)) is None:
                return "not a date"
            if date.ambiguous and self.day_first is None:
                return f"which needs {option('day_first', True)} or {option('day_first', False)}"
            if self.zoned:
                return "with no time zone, but training had one: give the zone"
            return "with a time zone, but training had none: give the local time alone"
        number = parse_number(text)
        if number and not self._accepts(number.unit):
            return f"but training was in {self.unit!r}" if self.unit else "but training had no unit"
        return (
            f"which needs {option('decimal')} to say what its mark means"
            if number and number.ambiguous
            else "not a number"
        )


def _sketch(text: str) -> float:
    """A text's length, with a fraction that tells it from other texts, which are no copies of it."""
    return len(text) + _checksum(text) / 2**32


def _checksum(text: str) -> float:
    return float(zlib.crc32(text.encode(errors="replace")))


def kind_of_range(low: float | None, high: float | None) -> str:
    """Bits are counted apart from measurements, so that a thousand of them excuse no odd measurement."""
    return "flag" if low == high or (low, high) == (0, 1) else "number"


def quote(text: str) -> str:
    text = text.strip()
    return repr(text if len(text) <= 40 else text[:39] + "…")
