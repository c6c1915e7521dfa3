"""Matching names and labels whatever their case or padding."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence


def fold(text: str) -> str:
    """The form in which two spellings of one name are equal."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def find_column(names: Sequence[str], wanted: str) -> str:
    """The one of `names` that `wanted` means. An exact match wins."""
    if wanted in names:
        return wanted
    found = [name for name in names if str(name).strip() == wanted.strip()]
    found = found or [name for name in names if fold(str(name)) == fold(wanted)]
    if len(found) == 1:
        return found[0]
    if found:
        raise ValueError(f"{wanted!r} could be any of the columns {listing(found)}. Rename all but one.")
    folded = {fold(str(name)): name for name in names}
    near = difflib.get_close_matches(fold(wanted), folded, n=1)
    hint = f"Did you mean {folded[near[0]]!r}?" if near else f"The columns are {listing(names)}."
    raise ValueError(f"There is no column {wanted!r}. {hint}")


def listing(names: Sequence[object], limit: int = 12) -> str:
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + rest


def tidy(names: Iterable[str]) -> list[str]:
    """Strip names, call a blank one after its position, and number the repeats."""
    given = [name.strip() or f"column{i}" for i, name in enumerate(names, 1)]
    taken, result = set(given), dict[str, None]()
    for name in given:
        fresh, copy = name, 1
        while fresh in result or (copy > 1 and fresh in taken):
            copy += 1
            fresh = f"{name}_{copy}"
        result[fresh] = None
    return list(result)
