"""Dates as people write them, as days since 1970."""

import math
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from demur.tables.columns.cells import EPOCH

_CLOCK = re.compile(
    r"(?:^|[ T,]+)(\d{1,2}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?(?:([AP])M)?(?: ?UTC|Z)?$", re.I
)
_ZONE = re.compile(r":\d\d(?:[.,]\d+)? ?(?:[AP]M ?)?(?:Z|UTC|[-+]\d\d(?::?\d\d)*)\s*$", re.I)
_NAMED = [
    form.replace("M", month)
    for month in ("%b", "%B")
    for form in ("%d M %Y", "M %d %Y", "%Y M %d", "%d M %y", "M %Y", "%a %d M %Y", "%A M %d %Y", "%A %d M %Y")
]


class Date(NamedTuple):
    """A cell's value if the day comes first, and if the month does; NaN where it cannot."""

    day_first: float
    month_first: float

    @property
    def ambiguous(self) -> bool:
        return abs(self.day_first - self.month_first) > 0

    @property
    def order(self) -> bool | None:
        """Whether this cell proves that the day comes first (True) or the month (False)."""
        return True if math.isnan(self.month_first) else False if math.isnan(self.day_first) else None


def has_zone(text: str) -> bool:
    return bool(_ZONE.search(text))


def parse_date(text: str) -> Date | None:
    """Read a date, a date and time, or a time of day alone (which falls on day 0)."""
    text = text.strip()
    if not 4 <= len(text) <= 48 or not re.search(r"\d", text):
        return None
    if re.match(r"\d{4}-\d\d-\d\d(?:$|[ T]\d\d:)", text):
        try:
            moment = datetime.fromisoformat(text)
            if moment.tzinfo:
                moment = moment.astimezone(UTC).replace(tzinfo=None)
            return Date(_days(moment), _days(moment))
        except (ValueError, OverflowError):
            pass
    time = 0.0
    if clock := _CLOCK.search(text):
        hour = int(clock[1])
        if hour > (12 if clock[4] else 24):
            return None
        if clock[4]:
            hour = hour % 12 + 12 * (clock[4] in "pP")
        time = (hour * 3600 + int(clock[2]) * 60 + float(clock[3] or 0)) / 86400
        text = text[: clock.start()]
    first, second = _calendar(text) if text else (0.0, 0.0)
    return None if math.isnan(first) and math.isnan(second) else Date(first + time, second + time)


@lru_cache(maxsize=4096)
def _calendar(text: str) -> tuple[float, float]:
    words = " ".join(re.split(r"[-/., ]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text)))
    if re.fullmatch(r"\d\d?([-/.])\d\d?\1(\d\d|\d{4})", text):
        return _first(words, ["%d %m %Y", "%d %m %y"]), _first(words, ["%m %d %Y", "%m %d %y"])
    if re.fullmatch(r"\d{4}([-/.])\d\d?\1\d\d?|(19|20)\d\d[-/]\d\d", text):
        days = _first(words, ["%Y %m %d" if words.count(" ") == 2 else "%Y %m"])
    elif re.search(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", text, re.I):
        days = _first(re.sub(r"(?i)\bsept\b", "sep", words), _NAMED)
    else:
        days = math.nan
    return days, days


def _first(words: str, formats: list[str]) -> float:
    for form in formats:
        try:
            return _days(datetime.strptime(words, form))
        except ValueError:
            continue
    return math.nan


def _days(moment: datetime) -> float:
    return (moment - EPOCH) / timedelta(days=1)
