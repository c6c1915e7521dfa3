"""Keys, which name a row across files and batches."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from uuid import UUID

import numpy as np

from demur._utils import Array, Foreign
from demur.tables.arrow import python_values
from demur.tables.columns.cells import as_text, label
from demur.tables.columns.names import find_column
from demur.tables.given import is_gap
from demur.tables.truth import Truth

_PLAIN = re.compile(r"\d+|[A-Za-z][\w-]*\d", re.ASCII)
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(?:$|[ T]\d\d:[\d:]+(?:\.\d{6}(\d*[1-9]))?)")


def as_key(value: object) -> str:
    """One text for a key, whatever type or file carried it, or "" for a gap. Case counts, and NA is a key."""
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    if isinstance(value, bytes):
        return str(UUID(bytes=value)) if len(value) == 16 else value.decode(errors="backslashreplace")
    if stamp := _MOMENT.match(text := "" if is_gap(value) else as_text(value).strip()):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text)
            moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
            if stamp[1]:  # digits past the microsecond, which a datetime drops
                return moment.isoformat(" ", "microseconds") + stamp[1]
            return str(moment).removesuffix(" 00:00:00")
    return label(text) if re.fullmatch(r"-?\d+\.0+", text) else text


def keys_in(table: Foreign, name: str, what: str) -> Array:
    """A column of an Arrow table as keys. They are objects, so that one long key does not widen them all."""
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        column = table[find_column(table.column_names, name)]
    except ValueError as error:
        raise ValueError(f"In {what}: {error}") from None
    if pa.types.is_integer(column.type):
        return np.array(column.cast(pa.string()).fill_null(""), dtype=object)
    if column.type in (pa.string(), pa.large_string()):
        keys = np.array(column := column.fill_null(""), dtype=object)
        odd = ~np.array(pc.match_substring_regex(column, f"^(?:{_PLAIN.pattern})$"), dtype=bool)
        keys[odd] = list(map(as_key, keys[odd]))
        return keys
    # Times keep their nanoseconds, and come in UTC.
    cells = column.to_numpy() if pa.types.is_timestamp(column.type) else python_values(column)
    return np.array([as_key(cell) for cell in cells], dtype=object)


def match_keys(known: Array, keys: Array) -> Array:
    """The first place of each key among the `known`, or -1."""
    import pyarrow as pa
    import pyarrow.compute as pc

    ours, theirs = (pa.array(texts, pa.large_string()) for texts in (known, keys))
    return np.array(pc.index_in(theirs, value_set=ours).fill_null(-1), np.int64)


def once_each(keys: Array, truth: Truth) -> tuple[Array, Truth]:
    """Each key once, with its true values. A target that one of its rows lacks may be in another."""
    first, known = match_keys(keys, keys), ~np.isnan(truth.value)
    rows, targets = np.nonzero(known)
    merged = np.full((2, *known.shape), np.nan)
    merged[:, first[rows], targets] = ends = np.array([truth.value[known], truth.other_end[known]])
    if len(clashes := rows[(merged[:, first[rows], targets] != ends).any(axis=0)]):
        raise ValueError(f"There are two true values for the key {keys[clashes[0]]!r}. Keep one.")
    once = first == np.arange(len(keys))
    return keys[once], Truth.between(*merged[:, once])
