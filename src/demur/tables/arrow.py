"""Arrow's types that its own functions do not all take, as ordinary ones. PyArrow loads only when used."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING

import narwhals as nw
from narwhals.dependencies import is_pyarrow_table

from demur._utils import Foreign

if TYPE_CHECKING:
    import pyarrow as pa


def solid(table: Foreign) -> Foreign:
    """A frame with none of Arrow's views or run-end encodings, whose rows Arrow cannot pick."""
    backed = {}
    if hasattr(table, "iloc"):
        backed = {name: dtype for name, dtype in table.dtypes.items() if hasattr(dtype, "pyarrow_dtype")}
    if not (backed or is_pyarrow_table(table)):
        return table
    import pyarrow as pa
    import pyarrow.compute as pc

    swaps = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    if backed:
        table = table.copy(deep=False)
        for name, old in backed.items():
            if (kind := _swapped(old.pyarrow_dtype, swaps)) != old.pyarrow_dtype:
                table[name] = type(table[name].array)(pa.array(table[name].array).cast(kind))
        return table
    for i, field in enumerate(table.schema):
        if pa.types.is_run_end_encoded(field.type):
            table = table.set_column(i, field.name, pc.run_end_decode(table[i]))
        elif (kind := _swapped(field.type, swaps)) != field.type:
            table = table.set_column(i, field.name, table[i].cast(kind))
    return table


def as_table(X: Foreign) -> Foreign:
    """An Arrow table, if X is no frame that we know but offers Arrow's or the dataframe interface. Else X."""
    streams = hasattr(X, "__arrow_c_stream__") or hasattr(X, "__arrow_c_array__")
    if not (streams or hasattr(X, "__dataframe__")):
        return X
    known = nw.from_native(X, pass_through=True, allow_series=True)
    if isinstance(known, nw.Series) and known.dtype != nw.Struct:
        return X
    if isinstance(known, nw.DataFrame) or (isinstance(known, nw.LazyFrame) and not streams):
        return X
    import pyarrow as pa
    from pyarrow.interchange import from_dataframe

    with suppress(pa.ArrowInvalid, TypeError):  # a single column offers Arrow's interface too
        return pa.table(X) if streams else from_dataframe(X)
    return X


def as_arrow(table: Foreign) -> "pa.Table":
    """A frame of any library, or a list of dicts, as an Arrow table."""
    import pyarrow as pa

    if isinstance(table, list):
        table = {name: [row.get(name) for row in table] for name in dict.fromkeys(chain.from_iterable(table))}
    return (
        pa.table(table)
        if isinstance(table, Mapping)
        else nw.from_native(as_table(table), eager_only=True).to_arrow()
    )


def python_values(column: "pa.ChunkedArray") -> list[object]:
    """A column's cells, with times cut to the microseconds that Python's own types hold."""
    import pyarrow as pa

    swaps = {kind("ns"): kind("us") for kind in (pa.time64, pa.timestamp, pa.duration)}
    swaps[pa.timestamp("ns", "UTC")] = pa.timestamp("us", "UTC")
    kind = _swapped(column.type, swaps)
    return (column if kind == column.type else column.cast(kind, safe=False)).to_pylist()


def _swapped(kind: "pa.DataType", swaps: Mapping["pa.DataType", "pa.DataType"]) -> "pa.DataType":
    """A type with `swaps` made in it at any depth."""
    import pyarrow as pa

    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_swapped(field.type, swaps)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return (
            kind if (inner := _swapped(kind.value_type, swaps)) == kind.value_type else pa.large_list(inner)
        )
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _swapped(kind.value_type, swaps), kind.ordered)
    # An extension type may have no hash.
    return next((new for old, new in swaps.items() if old == kind), kind)
