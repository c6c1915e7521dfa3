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

_PLAIN = re.compile(r"\d+|[A-Za-z][\w-]*\d", re.ASCII)
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(?:$|[ T]\d\d:[\d:]+(?:\.\d{6}(\d*[1-9]))?)")


def as_key(value: object) -> str:
    """One text for a key, whatever type or file carried it, or "" for a gap. Letter case counts."""
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    if isinstance(value, bytes):
        return str(UUID(bytes=value)) if len(value) == 16 else value.decode(errors="backslashreplace")
    if not label(text := as_text(value).strip()):
        return ""
    if stamp := _MOMENT.match(text):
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
