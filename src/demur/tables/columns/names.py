"""Matching names and labels whatever their case or padding."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import TypeVar

from demur._utils.options import InputError

Label = TypeVar("Label", bound=Hashable)


def fold(text: str) -> str:
    """The form in which two spellings of one name are equal."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def name_key(name: str) -> str:
    """The same for a column's name. One that is a number, such as a wavelength, goes by its value."""
    key = fold(name)
    if re.fullmatch(r"[-+]?\d{1,15}(?:[.,]\d*)?(?:e[-+]?\d\d?)?", key):
        return f"{float(key.replace(',', '.')):.15g}"
    return key


def find_column(names: Sequence[str], wanted: str) -> str:
    """The one of `names` that `wanted` means. An exact match wins."""
    if wanted in names:
        return wanted
    matches = [name for name in names if str(name).strip() == wanted.strip()]
    matches = matches or [name for name in names if name_key(str(name)) == name_key(wanted)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(f"{wanted!r} could be any of the columns {listing(matches)}. Rename all but one.")
    folded = {fold(str(name)): name for name in names}
    near = difflib.get_close_matches(fold(wanted), folded, n=1)
    if near:
        raise InputError(f"There is no column {wanted!r}. Did you mean {folded[near[0]]!r}?")
    raise InputError(f"There is no column {wanted!r}.", f"The columns are {listing(names)}.")


def place_of(names: Sequence[object], wanted: object) -> int:
    """The position of the name that `find_column` finds, with each taken as text."""
    texts = list(map(str, names))
    return texts.index(find_column(texts, str(wanted)))


def listing(names: Sequence[object], limit: int = 12) -> str:
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def one_spelling(rows: Iterable[Collection[Label]]) -> dict[Label, Label]:
    """For each name in the rows, the first that differs from it only in case or padding.

    Two spellings that come in one row name different things, and stay apart.
    """
    folded: dict[Label, Hashable] = {}
    apart = set[Hashable]()
    for names in dict.fromkeys(map(tuple, rows)):
        for name in names:
            if name not in folded:
                folded[name] = name_key(name) if isinstance(name, str) else name
        apart.update(key for key, count in Counter(map(folded.__getitem__, names)).items() if count > 1)
    first: dict[Hashable, Label] = {}
    return {name: name if key in apart else first.setdefault(key, name) for name, key in folded.items()}


def tidy(names: Iterable[str]) -> list[str]:
    """Strip names, call a blank one after its position, and number the repeats."""
    given = [name.strip() or f"column{i}" for i, name in enumerate(names, 1)]
    taken, result, copies = set(given), dict[str, None](), dict[str, int]()
    for name in given:
        fresh, copy = name, copies.get(name, 1)
        while fresh in result or (copy > 1 and fresh in taken):
            copy += 1
            fresh = f"{name}_{copy}"
        result[fresh], copies[name] = None, copy
    return list(result)


def are_positions(names: Sequence[str]) -> bool:
    """Whether these are the names that `tidy` gives a table with no header."""
    return list(names) == tidy([""] * len(names))
