"""Cutting text into words, in any script."""

import re
import unicodedata
from functools import cache

from demur.tables.columns.names import fold

# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words.
_UNSPACED = (
    "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc\u3400-\u9fff\U00020000-\U0003134f"
)
_ONE_UNSPACED = re.compile(f"[{_UNSPACED}]")


@cache
def _piece() -> re.Pattern[str]:
    # Python does not count a combining mark, such as a vowel in Hindi, as part of a word.
    marks = "".join(c for c in map(chr, range(0x300, 0x20000)) if unicodedata.category(c)[0] == "M")
    return re.compile(rf"[{_UNSPACED}][{marks}]*|(?:[^\W{_UNSPACED}]+|[{marks}\u200c\u200d])+")


def pieces(text: str) -> list[str]:
    """The words. In a script with no spaces each character is one, and pairs of them make its words."""
    text = fold(text)
    return re.findall(r"\w+", text) if text.isascii() else _piece().findall(text)


def count_words(text: str) -> float:
    """Two characters of a script with no spaces count for one word."""
    return text.count(" ") + 1 + (0 if text.isascii() else len(_ONE_UNSPACED.findall(text)) / 2)
