"""Keys, which name a row across files and batches."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from demur.tables.columns.cells import as_text, label

_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(?:$|[ T]\d\d:[\d:]+(?:\.\d{6}(\d*[1-9]))?)")


def as_key(value: Any) -> str:
    """One text for a key, whatever type or file carried it, or "" for a gap. Letter case counts."""
    if isinstance(value, bytes):
        return str(UUID(bytes=value)) if len(value) == 16 else value.decode(errors="backslashreplace")
    if not label(text := as_text(value).strip()):
        return ""
    if found := _MOMENT.match(text):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text)
            moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
            if found[1]:  # digits past the microsecond, which a datetime drops
                return moment.isoformat(" ", "microseconds") + found[1]
            return str(moment).removesuffix(" 00:00:00")
    return label(text) if re.fullmatch(r"-?\d+\.0+", text) else text
