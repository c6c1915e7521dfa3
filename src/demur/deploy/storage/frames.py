"""A frame of any library as Arrow's bytes. A user's own estimator needs a few rows as they were given."""

import narwhals as nw

from demur._utils import Array, Foreign


def as_bytes(value: object) -> tuple[str, bytes] | None:
    """The name of its library and its content. None if it is no frame, or one that Arrow cannot hold."""
    if not isinstance(frame := nw.from_native(value, eager_only=True, pass_through=True), nw.DataFrame):
        return None
    import pyarrow as pa

    try:
        table = frame.to_arrow()
    except (pa.ArrowException, TypeError):
        return None
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return str(frame.implementation.value), sink.getvalue().to_pybytes()


def from_bytes(library: Foreign, content: Array) -> Foreign:
    import pyarrow as pa

    table = pa.ipc.open_stream(content.tobytes()).read_all()
    return table.to_pandas() if library == "pandas" else nw.from_arrow(table, backend=library).to_native()
