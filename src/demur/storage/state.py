"""A model as a tree of JSON values that points into one block of array data, and back."""

import dataclasses
import inspect
import math
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from demur._base import Array
from demur.storage.parts import PARTS, part_class, part_name

ALIGNMENT = 64
DTYPES = ("|b1", "|i1", "<i2", "<i4", "<i8", "|u1", "<u2", "<u4", "<u8", "<f2", "<f4", "<f8")


class UnknownPartError(ValueError):
    """The file names a class that this release does not have."""


class Packer:
    """Turns a value into a tree, and gathers in `chunks` the bytes that the tree points to."""

    def __init__(self) -> None:
        self.chunks: list[memoryview] = []
        self.size = 0
        # Holding each array keeps its id from being reused.
        self._packed: dict[int, tuple[Array, dict[str, Any]]] = {}

    def pack(self, value: Any, where: str) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int) or isinstance(value, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if kind in (list, tuple):
            items = [self.pack(item, f"{where}[{i}]") for i, item in enumerate(value)]
            return items if kind is list else {"tuple": items}
        if kind is dict:
            return {"dict": [self.pack(list(pair), where) for pair in value.items()]}
        if kind in (np.ndarray, np.memmap) and value.dtype.kind in "OU":
            cells = self.pack(value.ravel().tolist(), where)
            return {"cells": {"shape": list(value.shape), "values": cells}}
        if kind in (np.ndarray, np.memmap) and _stored(value) in DTYPES:
            return {"array": self._place(value)}
        if isinstance(value, np.generic) and _stored(value) in DTYPES:
            return {"scalar": [_stored(value), self.pack(value.item(), where)]}
        if name := part_name(kind):
            state = {key: self.pack(item, f"{where}.{key}") for key, item in _state(value).items()}
            return {"part": [name, state]}
        what = "a callable" if callable(value) else f"a {kind.__module__}.{kind.__qualname__}"
        raise TypeError(
            f"Cannot save {where}: it is {what}, and a demur file holds only demur's own parts. "
            "Save this model with joblib.dump or skops.io.dump instead."
        )

    def _place(self, array: Array) -> dict[str, Any]:
        if id(array) not in self._packed:
            # BLAS rounds differently in the two layouts, so each array comes back in the one it had.
            by_column = (
                array.ndim > 1 and not array.flags.c_contiguous and array.strides[0] < array.strides[-1]
            )
            order: Any = "F" if by_column else "C"
            flat = np.ascontiguousarray(array.ravel(order), _stored(array))
            entry = {"dtype": _stored(array), "shape": list(array.shape), "order": order, "offset": self.size}
            padding = -flat.nbytes % ALIGNMENT
            self.chunks += [flat.view(np.uint8).data, memoryview(bytes(padding))]
            self.size += flat.nbytes + padding
            self._packed[id(array)] = array, entry
        return self._packed[id(array)][1]


def _stored(array: Any) -> str:
    return array.dtype.newbyteorder("<").str


def _state(part: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(part):
        return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
    if isinstance(part, tuple):
        return part._asdict()  # type: ignore[attr-defined]
    kind = type(part)
    return {k: v for k, v in vars(part).items() if not isinstance(getattr(kind, k, None), cached_property)}


def unpack(tree: Any, data: Array) -> Any:
    """Rebuild a value. Its arrays are views of the bytes `data`, so no tree can make them take more room."""
    match tree:
        case None | bool() | int() | float() | str():
            return tree
        case list():
            return [unpack(item, data) for item in tree]
        case {"float": "nan" | "inf" | "-inf" as text}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(unpack(items, data))
        case {"dict": list(pairs)}:
            return dict(unpack(pairs, data))
        case {"cells": {"shape": list(shape), "values": list(values)}}:
            return np.fromiter(unpack(values, data), object, len(values)).reshape(shape)
        case {"scalar": [str(dtype), value]} if dtype in DTYPES:
            return np.array(unpack(value, data), dtype).reshape(())[()]
        case {"array": dict(entry)}:
            return _view(data, **entry)
        case {"part": [str(name), dict(state)]}:
            if name not in PARTS:
                raise UnknownPartError(name[:60])
            return _build(part_class(name), {key: unpack(item, data) for key, item in state.items()})
    raise ValueError("it has a value that is not in the format")


def _view(data: Array, dtype: str, shape: list[int], order: Any, offset: int) -> Array:
    counts = all(type(number) is int and 0 <= number < 2**63 for number in [offset, *shape])
    if not counts or len(shape) > 32 or offset % ALIGNMENT or dtype not in DTYPES or order not in ("C", "F"):
        raise ValueError("it has an array that is not in the format")
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if offset + size > len(data):
        raise ValueError("an array runs past the end of the data")
    return data[offset : offset + size].view(dtype).reshape(shape, order=order)


def _build(kind: type, state: dict[str, Any]) -> Any:
    """Go through the constructor, so that it checks its arguments and supplies those that old files lack."""
    if not issubclass(kind, BaseEstimator):
        return kind(**state)
    parameters = inspect.signature(kind).parameters
    estimator = kind(**{key: value for key, value in state.items() if key in parameters})
    for key in state.keys() - parameters.keys():
        shadowed = inspect.getattr_static(kind, key, None)
        if key.startswith("__") or callable(shadowed) or hasattr(shadowed, "__get__"):
            raise ValueError(f"it replaces {kind.__name__}.{key}")
    vars(estimator).update(state)
    return estimator
