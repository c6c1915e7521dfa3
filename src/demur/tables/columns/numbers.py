"""Numbers as people write them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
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
    match = _DRESSED.fullmatch(text)
    if not match:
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


def _value(digits: str, mark: str, exponent: str = "") -> float:
    sign, digits = ("-" if digits[0] == "-" else ""), digits.lstrip("+-")
    if digits.count(mark) > 1 or not _BODIES[mark].fullmatch(digits):
        return math.nan
    whole, _, fraction = digits.partition(mark)
    return float(f"{sign}{''.join(filter(str.isdecimal, whole))}.{fraction}{exponent}")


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
