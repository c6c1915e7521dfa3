"""A model as a tree of JSON values that points into one block of array data, and back."""

import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import narwhals as nw
import numpy as np

from demur._utils import Array, Foreign
from demur.deploy.modelfile.parts import PARTS, attributes_of, part_name
from demur.solvers.rows import as_sparse, is_sparse
from demur.solvers.trees.forest import Forest, Packed

# A frame of any library as Arrow's bytes. A user's own estimator needs a few rows as they were given.


def frame_as_bytes(value: object) -> tuple[str, bytes] | None:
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


def frame_from_bytes(library: Foreign, content: Array) -> Foreign:
    import pyarrow as pa

    table = pa.ipc.open_stream(content.tobytes()).read_all()
    return table.to_pandas() if library == "pandas" else nw.from_arrow(table, backend=library).to_native()


# A model as a tree of JSON values that points into one block of array data, and back.

ALIGNMENT = 64
DTYPES = ("|b1", "|i1", "<i2", "<i4", "<i8", "|u1", "<u2", "<u4", "<u8", "<f2", "<f4", "<f8")
ROUTED = ("fit", "partial_fit", "predict", "score")


class UnknownPartError(ValueError):
    """The file names a class that this release does not have."""


class Packer:
    """Turns a value into a tree, and gathers in `chunks` the bytes that the tree points to.

    What is not demur's own, such as a user's estimator, goes into `foreign` under its place in the model.
    """

    def __init__(self) -> None:
        self.foreign: dict[str, object] = {}
        self.chunks: list[memoryview] = []
        self.size = 0
        # Holding each array keeps its id from being reused.
        self._packed: dict[int, tuple[Array, dict[str, Any]]] = {}

    def pack(self, value: Any, where: str) -> Any:
        value = Packed.of(value) if type(value) is Forest else value
        if isinstance(value, set | frozenset | range) or hasattr(value, "to_list"):  # as an argument may be
            value = sorted(value, key=str) if isinstance(value, set | frozenset) else list(value)
        kind = value.__class__
        if value is None or kind in (bool, int) or isinstance(value, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if kind in (list, tuple):
            items = [self.pack(item, f"{where}[{i}]") for i, item in enumerate(value)]
            return items if kind is list else {"tuple": items}
        if kind is dict:
            return {"dict": [self.pack(list(pair), where) for pair in value.items()]}
        if is_sparse(value) and kind is type(as_sparse(value)):
            return {"sparse": self.pack([value.data, value.indices, value.indptr, value.shape[1]], where)}
        if kind in (np.ndarray, np.memmap) and value.dtype.kind in "OU":
            cells = self.pack(value.ravel().tolist(), where)
            return {"cells": {"shape": list(value.shape), "values": cells}}
        if kind in (np.ndarray, np.memmap) and _stored(value) in DTYPES:
            return self._place(value)
        if isinstance(value, np.generic) and _stored(value) in DTYPES:
            return {"scalar": [_stored(value), self.pack(value.item(), where)]}
        if name := part_name(kind):
            return {"part": [name, self.fields(name, value, where)]}
        if self.foreign and (frame := frame_as_bytes(value)):  # a frame is kept only for a user's estimator
            return {"frame": [frame[0], self._place(np.frombuffer(frame[1], np.uint8))]}
        places = [id(estimator) for estimator in self.foreign.values()]
        if id(value) not in places:
            self.foreign[f"{where} ({len(places)})"] = value
        return {"foreign": [*places, id(value)].index(id(value))}

    def fields(self, name: str, part: Any, where: str) -> dict[str, Any]:
        def packed(values: dict[str, Any]) -> Any:
            return {"dict": [[key, self.pack(item, f"{where}.{key}")] for key, item in values.items()]}

        attributes, state, fields = attributes_of(name), vars(part), {}
        if name == "stream":
            part.journal.complete = False  # a copy may now decide rows that this object never hears of
        if "arguments" in PARTS[name].fields:
            names = inspect.signature(PARTS[name].kind).parameters
            arguments = {key: state[key] for key in names if hasattr(part, key) and key in state}
            known = {*arguments, *attributes.values()}
            extras = {key: item for key, item in state.items() if key not in known and key[0] != "_"}
            fields = {"arguments": packed(arguments), "extras": packed(extras)}
            if requests := _requests(part):
                fields["requests"] = packed(requests)
        held = {field: key for field, key in attributes.items() if key in state}
        return fields | {field: self.pack(state[key], f"{where}.{key}") for field, key in held.items()}

    def _place(self, array: Array) -> dict[str, Any]:
        if id(array) not in self._packed:
            # BLAS rounds differently in the two layouts, so each array comes back in the one it had.
            by_column = (
                array.ndim > 1 and not array.flags.c_contiguous and array.strides[0] < array.strides[-1]
            )
            order: Any = "F" if by_column else "C"
            flat = np.ascontiguousarray(array.ravel(order), _stored(array))
            flat = _narrowed(flat) if _stored(array) == "<f8" and flat.size > 256 else flat
            form = "array" if _stored(flat) == _stored(array) else "widened"
            entry = {"dtype": _stored(flat), "shape": list(array.shape), "order": order, "offset": self.size}
            padding = -flat.nbytes % ALIGNMENT
            self.chunks += [flat.view(np.uint8).data, memoryview(bytes(padding))]
            self.size += flat.nbytes + padding
            self._packed[id(array)] = array, {form: entry}
        return self._packed[id(array)][1]


def _requests(estimator: object) -> dict[str, dict[str, Any]]:
    """For each method, what `set_fit_request` and its like have asked scikit-learn to route to it."""
    routing = vars(estimator).get("_metadata_request")
    asked = {method: dict(getattr(routing, method).requests) for method in ROUTED if routing}
    return {method: aliases for method, aliases in asked.items() if set(aliases.values()) - {None}}


def _narrowed(flat: Array) -> Array:
    """Doubles in the least precision that holds them exactly."""
    with np.errstate(over="ignore"):
        for kind in ("<f2", "<f4"):
            if all(np.array_equal(part, part.astype(kind)) for part in (flat[:64], flat)):
                return flat.astype(kind)
    return flat


def _stored(array: Any) -> str:
    return array.dtype.newbyteorder("<").str


@dataclass
class Stored:
    """A part as a file has it: its name in the format, and its fields."""

    name: str
    fields: dict[str, Any]

    def __getitem__(self, field: str) -> Any:
        return self.fields[field]

    def __setitem__(self, field: str, value: Any) -> None:
        self.fields[field] = value


@dataclass(frozen=True)
class Unpacker:
    """Reads values, with each part as `Stored`. Their arrays view `data`, or take at most twice its room."""

    data: Array
    foreign: Sequence[object] = ()
    views: dict[str, Array] = field(default_factory=dict)

    def __call__(self, tree: Any) -> Any:
        match tree:
            case None | bool() | int() | float() | str():
                return tree
            case list():
                return list(map(self, tree))
            case {"float": "nan" | "inf" | "-inf" as text}:
                return float(text)
            case {"tuple": list(items)}:
                return tuple(self(items))
            case {"dict": list(pairs)}:
                return dict(self(pairs))
            case {"cells": {"shape": list(shape), "values": list(values)}}:
                return np.fromiter(self(values), object, len(values)).reshape(shape)
            case {"scalar": [str(dtype), value]} if dtype in DTYPES:
                return np.array(self(value), dtype).reshape(())[()]
            case {"array": dict(entry)}:
                # An array that was shared stays so, and is saved once again.
                return self.views.setdefault(repr(entry), _view(self.data, **entry))
            case {"widened": {"dtype": "<f2" | "<f4"} as entry}:
                return self._widened(entry)
            case {"sparse": [values, columns, ends, int(width)]}:
                from demur.solvers.sparse import Sparse

                arrays = tuple(self([values, columns, ends]))
                (matrix := Sparse(arrays, shape=(len(arrays[2]) - 1, width))).check_format()
                return matrix
            case {"frame": [str(library), content]} if self.foreign:
                return frame_from_bytes(library, self(content))
            case {"foreign": int(place)} if 0 <= place < len(self.foreign):
                return self.foreign[place]
            case {"part": [str(name), dict(state)]}:
                return Stored(name, {key: self(item) for key, item in state.items()})
        raise ValueError("it has a value that is not in the format")

    def _widened(self, entry: dict[str, Any]) -> Array:
        if (key := f"widened {entry}") not in self.views:
            self.views[key] = _view(self.data, **entry).astype(float)
            if sum(view.nbytes for view in self.views.values() if view.base is None) > 4 * len(self.data):
                raise ValueError("its arrays overlap")
        return self.views[key]


def _view(data: Array, dtype: str, shape: list[int], order: Any, offset: int) -> Array:
    counts = all(type(number) is int and 0 <= number < 2**63 for number in [offset, *shape])
    if not counts or len(shape) > 32 or offset % ALIGNMENT or dtype not in DTYPES or order not in ("C", "F"):
        raise ValueError("it has an array that is not in the format")
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if offset + size > len(data):
        raise ValueError("an array runs past the end of the data")
    return data[offset : offset + size].view(dtype).reshape(shape, order=order)
