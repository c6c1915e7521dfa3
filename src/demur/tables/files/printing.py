"""Any Arrow column as one that a CSV file or a sheet can hold."""

import numpy as np
import pyarrow as pa

from demur.tables.arrow import python_values
from demur.tables.columns.cells import as_text

_AS_THEY_ARE = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_decimal,
    pa.types.is_boolean,
    pa.types.is_timestamp,
    pa.types.is_date,
    pa.types.is_time,
    pa.types.is_string,
)


def printable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers, truth values, dates, times or text. A duration becomes seconds, which is how it is read."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_duration(column.type):
        return pa.array(np.asarray(column) / np.timedelta64(1, "s"), from_pandas=True)
    if any(is_kind(column.type) for is_kind in _AS_THEY_ARE):
        return column
    return pa.array(map(_text, python_values(column)), pa.string())


def _text(value: object) -> str:
    if not isinstance(value, bytes):
        return as_text(value)
    text = value.decode(errors="surrogateescape")
    return text if text.isprintable() else f"0x{value.hex()}"
