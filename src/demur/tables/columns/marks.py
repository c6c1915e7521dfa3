"""Cells of a number or date column that say something else: `<0.01`, `ND`, `12A`, `unknown`.

One such cell is a slip. Cells that recur are marks, and each form of mark gets a 0/1 feature.
"""

import re
from collections import Counter
from collections.abc import Mapping

from demur.tables.columns.names import fold

DIGITS = re.compile(r"[-+]?[.,]?\d(?:[\d.,]*\d)?(?:[eE][-+]?\d+)?")
_LIMIT = re.compile(r"^\s*[<>≤≥＜＞~≈]=?(?=.*\d)|(?<=\d)\+\s*$")
_MANY = 0.05  # the share of rows that are too many to lose, however unlike their cells


def unbounded(text: str) -> str:
    """The limit in `<0.01` or `90+`. Other text is returned as it is."""
    return _LIMIT.sub("", text)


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
