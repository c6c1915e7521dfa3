"""Dates and times as people and programs write them, as days since 1970, and their local clocks."""

import math
import re
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np

from demur._utils import Array
from demur.tables.columns.cells import EPOCH
from demur.tables.columns.names import fold

# Timestamps as loggers, statistics packages and other languages write them, cut into day, time and zone.

# English, German, French, Spanish, Italian, Portuguese and Dutch, in full or cut short.
_MONTHS = {
    "jan": "january januar jänner janvier enero gennaio janeiro januari",
    "feb": "february februar février fevrier febrero febbraio fevereiro februari",
    "mar": "march märz mrz mars marzo março maart mrt",
    "apr": "april avril abril aprile",
    "may": "may mai mayo maggio maio mei",
    "jun": "june juni juin junio giugno junho",
    "jul": "july juli juillet julio luglio julho",
    "aug": "august août aout agosto augustus",
    "sep": "september septembre septiembre settembre setembro",
    "oct": "october oktober octobre octubre ottobre outubro",
    "nov": "november novembre noviembre novembro",
    "dec": "december dezember décembre decembre diciembre dicembre dezembro",
}
_WEEKDAYS = (
    "monday tuesday wednesday thursday friday saturday sunday montag dienstag mittwoch donnerstag freitag "
    "samstag sonntag lundi mardi mercredi jeudi vendredi samedi dimanche lunes martes miércoles jueves "
    "viernes sábado domingo lunedì martedì mercoledì giovedì venerdì sabato domenica segunda terça quarta "
    "quinta sexta feira maandag dinsdag woensdag donderdag vrijdag zaterdag zondag"
)
_WORDS = (
    dict.fromkeys(["t", "at", "of", "de", "um", "à", "uhr", "st", "nd", "rd", "th", "er"], "")
    | {day[:end]: "" for day in _WEEKDAYS.split() for end in (3, 4, 5, None)}
    | dict.fromkeys(["mo", "di", "mi", "do", "fr", "sa", "so", "ma", "wo", "vr", "za", "zo"], "")
    | {word[:end]: name for name, all_ in _MONTHS.items() for word in all_.split() for end in (3, 4, None)}
    | dict.fromkeys(["z", "utc", "gmt", "ut"], "z")
)
del _WORDS["jui"]  # June or July
_ASIDE = re.compile(
    r"\([^\d()]+\)|\[?\b(?:europe|america|asia|africa|australia|pacific|atlantic)/[\w/]+\]?|\[\w+/\w+\]|[\[\]]|(?:星期|[周週])\w|\w(?:曜日|요일)"
)
_HALF = re.compile(r"(?<![a-z])([ap])\.? ?m\b\.?|(上午|午前|오전)|下午|午後|오후")
_CJK_DAY = re.compile(r"(\d{4}) ?[年년] ?(\d\d?) ?[月월](?: ?(\d\d?) ?[日号일])?")
_WORDED_TIME = re.compile(r"(\d\d?) ?[時时点시h] ?(?:(\d\d?) ?[分분m]? ?(?:(\d\d?) ?[秒초s])?)?")
# A zone's letters, such as CST, are not unique. The clock beside them is read as local time.
_ZONE_NAME = re.compile(r"(?<=[\dM] )(?:[A-Z]{2,4}T|MESZ|MEZ|MSK)\b")
_YEAR_LAST = re.compile(r"([a-z]{3} \d\d?|\d\d? [a-z]{3}) (\d\d?:\d\d:\d\d.*?)(?: (\d{4}))?")
_ERA = re.compile(r"(昭和|平成|令和) ?(\d\d?|元)(?= ?年)")
_ERAS = {"昭和": 1925, "平成": 1988, "令和": 2018}
_ORDINAL = re.compile(r"^((?:19|20)\d\d)-([0-3]\d\d)(?=t\d)")  # with no time it is as likely a case's number
# Each brings a spelling to one that `_STAMP` reads, once the words are in English.
_REWRITES = [
    (re.compile(r"^mar\b[,. ]*(?=.*[a-y]{3})"), ""),  # a Tuesday, as the month is still to come
    (re.compile(r"([-+]\d{4}) z$"), r"\1"),
    (re.compile(r"^(\d\d?:\d\d(?::[\d.]+)?)[, ]+(.*\d{4}.*)"), r"\2 \1"),
    (re.compile(r"^(\d\d?)\.? (\d\d?)\.? ((?:19|20)\d\d)\b"), r"\1.\2.\3"),
]
_STAMP = re.compile(
    r"""(?: (?P<year>(?:1[6-9]|2[01])\d\d)
            (?: (?P<month>\d\d)(?P<date>\d\d)[-:_, ]*
              | (?P<mark>[-/.:_ ])[ ]?(?P<month2>\d\d?)(?P=mark)[ ]?(?P<date2>\d\d?)(?:[-:_,. ]+|$) )
          | (?P<day> \d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)
              | (?:\d\d?[-/., ]+[a-z]{3}|[a-z]{3}[-/., ]+\d\d?)[-/., ]+(?:\d{4}|\d\d)
              | \d{4}[-/. ]+[a-z]{3}[-/. ]+\d\d? | [a-z]{3}[-/. ]+\d{4} ) (?:[-:_, ]+|$) )
        (?: (?P<hour>\d\d|\d(?!\d))
            (?: (?P<gap>[-:._ ]?)(?P<minute>[0-5]\d) (?:(?P=gap)(?P<second>[0-5]\d(?:[.,:]\d+)?))? )?
            [ ]?(?P<utc>z)?[ ]?(?:(?P<sign>[-+])(?P<hours>[01]?\d):?(?P<minutes>[0134][05])?)? )?""",
    re.X,
)
NO_YEAR = "1972"  # stands in where a log gives none. It is a leap year, so every day has a place.


class Timestamp(NamedTuple):
    """The `day` in a usual spelling, the `time` on its clock, and how far that is ahead of UTC, in days."""

    day: str
    time: float
    offset: float | None


def split_timestamp(text: str) -> Timestamp | None:
    text = _ASIDE.sub(" ", fold(_ZONE_NAME.sub(lambda word: word[0] * (word[0].lower() in _WORDS), text)))
    text = re.sub(r"^(\d\d[a-z]{3}\d\d):", r"\1 ", text)  # in 05JAN24:10:15, 24 is the year
    if half := _HALF.search(text):
        text = text.replace(half[0], " ")
    text = _ERA.sub(lambda era: str(_ERAS[era[1]] + int(era[2].replace("元", "1"))), text)
    text = _ORDINAL.sub(lambda day: str(date(int(day[1]), 1, 1) + timedelta(int(day[2]) - 1)), text)
    text = re.sub(r"^((?:19|20)\d\d)m(\d\d)$", r"\1-\2-01", text)
    text = _CJK_DAY.sub(lambda day: f"{day[1]}-{day[2]}-{day[3] or 1} ", text)
    text = _WORDED_TIME.sub(lambda time: "{}:{:0>2}:{:0>2} ".format(*time.groups("0")), text)
    text = " ".join(re.sub(r"[^\W\d_]+", lambda word: f" {_WORDS.get(word[0], '?')} ", text).split())
    for pattern, rewritten in _REWRITES:
        text = pattern.sub(rewritten, text.strip(",.- "))
    if late := _YEAR_LAST.fullmatch(text):
        text = f"{late[1]} {late[3] or NO_YEAR} {late[2]}"
    if not (match := _STAMP.fullmatch(text)):
        return None
    part = match.groupdict("")
    if (hour := int(part["hour"] or 0)) > (12 if half else 24):
        return None
    if half:
        hour = hour % 12 + (0 if half[1] == "a" or half[2] else 12)
    seconds = hour * 3600 + int(part["minute"] or 0) * 60 + float(re.sub("[,:]", ".", part["second"]) or 0)
    ahead = (int(part["hours"] or 0) * 60 + int(part["minutes"] or 0)) / 1440
    return Timestamp(
        part["day"] or f"{part['year']}-{part['month'] or part['month2']}-{part['date'] or part['date2']}",
        seconds / 86400,
        (-ahead if part["sign"] == "-" else ahead) if part["utc"] or part["sign"] else None,
    )


# Dates as people write them, as days since 1970.

_CLOCK = re.compile(
    r"(?:^|[ T,]+)(\d{1,2}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?(?:([AP])M)?( ?UTC|Z)?$", re.I
)
CENTURY = 36_525  # days, from any date between 1901 and 1999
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

    def read(self, day_first: bool | None) -> float:
        return self.day_first if (day_first if self.order is None else self.order) else self.month_first


def has_short_year(text: str) -> bool:
    return not re.search(r"(?<![-+.:\d])\d{4}|[-/.](?:19|20)\d\d\b", text)


def latest_day(short: Array, whole: Array) -> float | None:
    """The day after which dates with `short` years belong to the century before, if any do.

    They are put where all the column's dates lie closest together.
    """
    short = np.unique(short)
    cuts = [cut for cut in short[np.diff(short, prepend=-np.inf) > 3650] if cut > 0]
    spans = [np.ptp(np.r_[np.where(short >= cut, short - CENTURY, short), whole]) for cut in [np.inf, *cuts]]
    if spans[best := int(np.argmin(spans))] < spans[0] - 1:
        earliest = min(cuts[best - 1] - CENTURY, whole.min(initial=np.inf))
        return float(min(earliest + (spans[best] + CENTURY) / 2, cuts[best - 1] - 1))
    return None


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


# Local time. People and machines keep to the clock on the wall, which daylight saving moves against UTC.
#
# A column's zone is a name from the tz database, a fixed offset such as "+05:30", `OWN`, or "" for UTC.
# Instants and offsets are in days.

OWN = "own"  # the rows come from several zones, and each keeps to its own clock
_MINUTE = 1 / 1440
_AREAS = ("Europe/", "America/", "Australia/", "Asia/", "Pacific/", "Atlantic/", "Africa/")


def find_zone(instants: Array, offsets: Array, name: str = "") -> str:
    """The zone that was given by `name`, or else one that has these offsets at these instants."""
    known = np.isfinite(instants) & np.isfinite(offsets)
    instants, offsets = instants[known], offsets[known]
    if "/" in name and _is_known(name):
        return name
    if len(minutes := np.unique(np.round(offsets / _MINUTE))) < 2:
        ahead = int(minutes.sum())
        return f"{'-' if ahead < 0 else '+'}{abs(ahead) // 60:02}:{abs(ahead) % 60:02}" if ahead else ""
    # The rows on each side of a change say the most.
    order = np.argsort(instants)
    changes = np.flatnonzero(np.diff(offsets[order]))[:100]
    some = order[np.r_[changes, changes + 1, : len(order) : len(order) // 100 + 1]]
    # Zones that agree so far may part later. The rules that most of them share are the likeliest.
    later, by_rules = instants.max() + np.arange(0, 730, 7), defaultdict(list)
    for zone in sorted(available_timezones()):
        pairs = zip(instants[some].tolist(), offsets[some].tolist(), strict=True)
        if zone.startswith(_AREAS) and all(abs(_offset(ZoneInfo(zone), at) - o) < _MINUTE for at, o in pairs):
            by_rules[offsets_in(zone, later).tobytes()].append(zone)
    alike = max(by_rules.values(), key=len, default=[OWN])
    return next((candidate for area in _AREAS for candidate in alike if candidate.startswith(area)), OWN)


def _is_known(name: str) -> bool:
    try:
        return bool(ZoneInfo(name))
    except (ZoneInfoNotFoundError, ValueError):
        return False


def as_tzinfo(zone: str) -> tzinfo | None:
    return ZoneInfo(zone) if "/" in zone else datetime.strptime(zone or "Z", "%z").tzinfo


def as_moment(instant: float, offset: float = math.nan) -> datetime:
    """To the millisecond, and with no zone if the offset is NaN."""
    moment = EPOCH + timedelta(milliseconds=round(min(max(instant, -719_000), 2_932_000) * 86_400_000))
    if math.isnan(offset):
        return moment
    return moment.replace(tzinfo=UTC).astimezone(timezone(timedelta(minutes=round(offset / _MINUTE))))


def _offset(zone: tzinfo | None, instant: float) -> float:
    return (as_moment(instant, 0.0).astimezone(zone).utcoffset() or timedelta()) / timedelta(days=1)


def offsets_in(zone: str, instants: Array) -> Array:
    # Clocks change on the quarter hour.
    quarters, codes = np.unique(np.floor(instants * 96 + 1e-6), return_inverse=True)
    rules = as_tzinfo(zone)
    return np.array([_offset(rules, quarter / 96) for quarter in quarters.tolist()])[codes]


def local_times(zone: str, instants: Array, offsets: Array) -> Array:
    """The clock in a column's zone. `offsets` are the cells' own, and NaN where they have none."""
    if zone == OWN:
        return instants + np.nan_to_num(offsets)
    ours = offsets_in(zone, instants)
    if "/" in zone:
        return instants + ours
    # One offset may be all that a season showed. An hour's change is daylight saving, but UTC is no clock.
    return instants + np.where((np.abs(offsets - ours) < 61 * _MINUTE) & (offsets != 0), offsets, ours)
