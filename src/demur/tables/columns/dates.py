"""Dates as people write them, as days since 1970."""

import math
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from demur.tables.columns.cells import EPOCH
from demur.tables.columns.timestamps import split_timestamp

_CLOCK = re.compile(
    r"(?:^|[ T,]+)(\d{1,2}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?(?:([AP])M)?( ?UTC|Z)?$", re.I
)
_NAMED = [
    form.replace("M", month)
    for month in ("%b", "%B")
    for form in ("%d M %Y", "M %d %Y", "%Y M %d", "%d M %y", "M %Y", "%a %d M %Y", "%A M %d %Y", "%A %d M %Y")
]


class Date(NamedTuple):
    """A cell's value if the day comes first, and if the month does; NaN where it cannot.

    With a zone it is in UTC, and its own clock is `offset` days ahead.
    """

    day_first: float
    month_first: float
    offset: float | None = None

    @property
    def ambiguous(self) -> bool:
        return abs(self.day_first - self.month_first) > 0

    @property
    def order(self) -> bool | None:
        """Whether this cell proves that the day comes first (True) or the month (False)."""
        return True if math.isnan(self.month_first) else False if math.isnan(self.day_first) else None


def parse_date(text: str, unusual: bool = True) -> Date | None:
    """Read a date, a date and time, or a time of day alone (which falls on day 0).

    `unusual` admits the spellings that `split_timestamp` knows.
    """
    text = text.strip()
    if not 4 <= len(text) <= 80 or not re.search(r"\d", text):
        return None
    return (_usual(text) if len(text) <= 48 else None) or (_unusual(text) if unusual else None)


def _usual(text: str) -> Date | None:
    if re.match(r"\d{4}-\d\d-\d\d(?:$|[ T]\d\d:)", text) and (date := _iso(text)):
        return date
    time, offset = 0.0, None
    if clock := _CLOCK.search(text):
        hour = int(clock[1])
        if hour > (12 if clock[4] else 24):
            return None
        if clock[4]:
            hour = hour % 12 + 12 * (clock[4] in "pP")
        time = (hour * 3600 + int(clock[2]) * 60 + float(clock[3] or 0)) / 86400
        text, offset = text[: clock.start()], 0.0 if clock[5] else None
    return _on_day(text, time, offset)


@lru_cache(maxsize=2**18)
def _unusual(text: str) -> Date | None:
    if re.match(r"\d{4}-?W\d\d", text):
        return _iso(text)
    stamp = split_timestamp(text)
    return stamp and _on_day(stamp.day, stamp.time - (stamp.offset or 0.0), stamp.offset)


def _iso(text: str) -> Date | None:
    try:
        moment = datetime.fromisoformat(text)
        ahead = moment.utcoffset()
        days = _days(moment if ahead is None else moment.astimezone(UTC).replace(tzinfo=None))
    except (ValueError, OverflowError):
        return None
    return Date(days, days, None if ahead is None else ahead / timedelta(days=1))


def _on_day(day: str, time: float, offset: float | None) -> Date | None:
    first, second = _calendar(day) if day else (0.0, 0.0)
    return None if math.isnan(first) and math.isnan(second) else Date(first + time, second + time, offset)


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
