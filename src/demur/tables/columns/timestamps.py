"""Timestamps as loggers, statistics packages and other languages write them, cut into day, time and zone."""

import re
from datetime import date, timedelta
from typing import NamedTuple

from demur.tables.columns.names import fold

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
_ZONE_NAME = re.compile(r"(?<=[\dM] )(?!SAT|OCT|OKT|OTT|OUT|SET|SEPT|GMT|MRT)(?:[A-Z]{2,4}T|MESZ|MEZ|MSK)\b")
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
    text = _ASIDE.sub(" ", fold(_ZONE_NAME.sub("", text)))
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
