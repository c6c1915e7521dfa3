"""Numbers as people write them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from demur.tables.columns.names import fold

_CURRENCY = r"(?:[A-Z]{0,2}\$|[£¥฿₠-⃀]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?|zł)"
# Few units have two words, and many addresses do.
_QUALIFIER = r"(?i:(?:sq|cu|fl|deg|кв|куб)\.?|square|cubic|metric|degrees|वर्ग|घन|متر)"
_PLAIN = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_DRESSED = re.compile(
    rf"(?P<before>[-+( ]*)(?P<currency>{_CURRENCY})?(?P<between>[-+( ]*)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?)(?P<exponent>[eE][-+]?\d+)?"
    r"(?P<after>[-)]?)(?P<space> ?)(?P<unit>%|[£¥฿₠-⃀$]|"
    rf"(?:{_QUALIFIER} )?(?:°|[^\W\d_])[^\s()]{{0,9}})?(?P<end> ?\))?"
)
# Any short word may follow a space, but "1Story" and "2nd" are labels.
_TIGHT_UNIT = re.compile(
    rf"{_CURRENCY}|%|°[CF]?|[kcmμ]?m[23]?|[kmμ]g|[kM]Wh?|[kMG]?Hz|[kM]?Pa|[m]?[gls]|lbs?|ft"
)
# Digits with no thousands marks, in threes, or in the Indian way (4,53,375), then the fraction.
_BODIES = {
    mark: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}([{other}' ])(?:\d{{3}}\1)*\d{{3}}"
        rf"|[1-9]\d?(?:,\d\d)+,\d{{3}})(?:[{mark}]\d+)?"
    )
    for mark, other in (".,", ",.")
}
_LOOKALIKES = str.maketrans("−–’٫٬٪", "--'.,%", "\u200e\u200f\u061c")
# An uncertainty, as in 1.2 ± 0.05, (1.2 ± 0.05) mm and 1.234(5).
_MARGIN = r" ?(?:±|\+/?-) ?[\d.,]*\d(?:[eE][-+]?\d+)?"
_UNCERTAIN = re.compile(rf"\(([^()]*\d){_MARGIN}\)(.*)|(.*\d[^\d±]*?){_MARGIN}(.*)|(.*[.,]\d+)\(\d+\)(.*)")
# Units that are written together, as in 5 years 3 months. Each has its size within its family.
_FAMILIES: list[dict[str, float]] = [
    {
        "years year yrs yr y": 365.25,
        "months month mos mo": 365.25 / 12,
        "weeks week wks wk": 7,
        "days day d": 1,
        "hours hour hrs hr h": 1 / 24,
        "minutes minute mins min": 1 / 1440,
        "seconds second secs sec s": 1 / 86400,
    },
    {"feet foot ft '": 12, 'inches inch in "': 1},
    {"stone st": 224, "pounds pound lbs lb": 16, "ounces ounce oz": 1},
]
_MIXED = {
    word: (str(family), size)
    for family, sizes in enumerate(_FAMILIES)
    for words, size in sizes.items()
    for word in words.split()
}
_TERM = re.compile(r"""(\d+(?:\.\d+)?) ?([a-z]+|['"])\.?,? ?(?:and )?""")
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}


class Number(NamedTuple):
    """A cell's value if the decimal mark is a point, and if it is a comma; NaN where it cannot be."""

    point: float
    comma: float
    unit: str = ""

    @property
    def ambiguous(self) -> bool:
        return abs(self.point - self.comma) > 0

    @property
    def mark(self) -> str:
        """The decimal mark that this cell proves, if any."""
        return "." if math.isnan(self.comma) else "," if math.isnan(self.point) else ""


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


def attached_word(text: str) -> str:
    """The word straight after a cell's digits, which is a unit only if its column bears that out."""
    match = _DRESSED.fullmatch(_normalised(text))
    return match["unit"] or "" if match and not match["space"] else ""


def _normalised(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split()).translate(_LOOKALIKES)


def parse_number(text: str, known_unit: str = "") -> Number | None:
    """`known_unit` may follow the digits with no space, as only the usual ones otherwise do."""
    text = text.strip()
    if text.isascii() and _PLAIN.fullmatch(text):
        value = float(text)
        if not math.isfinite(value):
            return None
        return Number(value, _value(text, ",") if "." in text else value)
    # Normalising would turn 10² into 102.
    if re.search(r"\d[⁰¹²³⁴-⁹₀-₉]", text):
        return None
    text = _normalised(text)
    if dash := re.fullmatch(rf"({_CURRENCY}) ?-|- ?({_CURRENCY})", text):
        return Number(0.0, 0.0, dash[1] or dash[2])
    if uncertain := _UNCERTAIN.fullmatch(text):
        value_text, unit = (part.strip() for part in uncertain.groups() if part is not None)
        if value_text[-1].isdigit() and unit == "%":  # 12 ± 5% may be a share, or be relative
            return None
        return parse_number(f"{value_text} {unit * value_text[-1].isdigit()}", known_unit)
    if mixed := _in_mixed_units(text.lower()):
        return mixed
    if not (match := _DRESSED.fullmatch(text)):
        return None
    part = match.groupdict("")
    sign = _SIGNS.get((part["before"] + part["between"] + part["after"] + part["end"]).replace(" ", ""))
    unit = part["unit"]
    is_unit = part["space"] or unit == known_unit or _TIGHT_UNIT.fullmatch(unit)
    if sign is None or (unit and (part["currency"] or not is_unit)):
        return None
    scale = sign * (100 if unit == "%" else 1)
    point, comma = (_value(part["digits"], mark, part["exponent"]) / scale for mark in ".,")
    return (
        Number(point, comma, unit or part["currency"])
        if math.isfinite(point) or math.isfinite(comma)
        else None
    )


def _in_mixed_units(text: str) -> Number | None:
    """In the first of its units, which must each be larger than the next."""
    if len(terms := _TERM.findall(text)) < 2 or _TERM.sub("", text):
        return None
    first = terms[0][1]
    m = "months" if conversion(first, "years") == 1 else "min"
    sizes = [conversion(m if unit == "m" else unit, first) for _, unit in terms]
    if not all(larger > smaller for larger, smaller in pairwise(sizes)):
        return None
    value = sum(float(count) * size for (count, _), size in zip(terms, sizes, strict=True))
    return Number(value, value, first)


def conversion(unit: str, into: str) -> float:
    """What one `unit` is in the other. It is NaN unless they are the same, or are written together."""
    (family, size), (other, whole) = (_MIXED.get(name, (name, 1)) for name in (unit, into))
    return size / whole if family == other else math.nan


def _value(digits: str, mark: str, exponent: str = "") -> float:
    sign, digits = ("-" if digits[0] == "-" else ""), digits.lstrip("+-")
    if digits.count(mark) > 1 or not _BODIES[mark].fullmatch(digits):
        return math.nan
    whole, _, fraction = digits.partition(mark)
    return float(f"{sign}{''.join(filter(str.isdecimal, whole))}.{fraction}{exponent}")


# A unit that a file states for a whole column. It may as well be a scale or a time zone.

_SYMBOL = (
    r"(?:[kmμnGMhcd]?(?:[gmlLsNJWVAΩ]|Pa|Hz|Wh|mol|bar)|°\s?[CFK]?|deg\.? ?[CFK]?|K|%|"
    r"pp[mb]|psi|rpm|mph|mmHg|"
    rf"(?i:celsius|fahrenheit|kelvin|thousands|millions|utc)|{_CURRENCY}|{'|'.join(_MIXED)})\^?-?\d?"
)
_UNIT = re.compile(rf"{_SYMBOL}(?:[ /·*]{_SYMBOL})*|[(\[].+[)\]]")
_SYNONYMS = {
    "degrees": "",
    "degree": "",
    "deg": "",
    "°": "",
    "celsius": "C",
    "fahrenheit": "F",
    "percent": "%",
}


def is_unit(text: str) -> bool:
    """Whether the text is in brackets, or is made of the usual symbols."""
    return bool(_UNIT.fullmatch(_normalised(text)))


def differ(unit: str, other: str) -> bool:
    """Whether two units are both stated, and are more than spelled differently."""
    first, second = (
        re.sub("|".join(_SYNONYMS), lambda m: _SYNONYMS[m[0].lower()], bare, flags=re.I) or "°"
        for bare in (re.sub(r"[\s()\[\]^._]", "", _normalised(text)) for text in (unit, other))
    )
    milli_and_mega = {first[0], second[0]} == {"m", "M"} and first[1:] == second[1:]
    alike = first.casefold() == second.casefold() or conversion(first, second) == 1
    return bool(unit and other) and (milli_and_mega or not alike)


# Cells of a number or date column that say something else: `<0.01`, `ND`, `12A`, `unknown`.
#
# One such cell is a slip. Cells that recur are marks, and each form of mark gets a 0/1 feature.

DIGITS = re.compile(r"[-+]?[.,]?\d(?:[\d.,]*\d)?(?:[eE][-+]?\d+)?")
_LIMIT = re.compile(r"^\s*[<>≤≥＜＞~≈]=?(?=.*\d)|(?<=\d)\+\s*$")
_MANY = 0.05  # the share of rows that are too many to lose, however unlike their cells


def unbounded(text: str) -> str:
    """The limit in `<0.01` or `90+`. Other text is returned as it is."""
    return _LIMIT.sub("", text)


def side_of(text: str) -> int:
    """1 for a cell that lies above the limit in it, −1 for one below, and else 0."""
    sign = "".join(_LIMIT.findall(_normalised(text)))
    return bool(set(sign) & set(">≥+")) - bool(set(sign) & set("<≤"))


def form(text: str) -> str:
    """What cells with one mark share: all but their digits."""
    return DIGITS.sub("#", fold(text)).replace(" ", "")


def find_marks(strays: Mapping[str, int], rows: int) -> tuple[str, ...]:
    """An example of each form that is a pattern, commonest first. `strays` counts each text."""
    shapes, forms, examples = Counter[str](), Counter[str](), dict[str, str]()
    for text, count in sorted(strays.items()):
        shapes[_shape(text)] += count
        forms[form(text)] += count
        examples.setdefault(form(text), text.strip())
    marks = [examples[key] for key, _ in forms.most_common()]
    slips = {text for text in marks if shapes[_shape(text)] == 1 and unbounded(text) == text}
    return tuple(marks if len(slips) > max(2, _MANY * rows) else (t for t in marks if t not in slips))


def _shape(text: str) -> str:
    """The form, but with 2A like 3B."""
    key = form(text)
    return re.sub(r"[^\W\d]+", "a", key) if DIGITS.search(text) else key
