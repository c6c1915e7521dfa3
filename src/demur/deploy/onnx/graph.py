"""An ONNX graph whose values take NumPy's operators and functions.

So a part's own rule, given such values in place of arrays, writes itself into the graph. Numbers are doubles.
Each value has two axes, the first for rows: where NumPy has a vector with an entry for each, it has a column.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from demur._utils import Array

ML = "ai.onnx.ml"
OPSETS = {"": 21, ML: 5}
MOST_BYTES = 2**31 - 2**24  # a protocol buffer ends at 2 GB
Operand = Any  # a `Value`, or a number or an array, which becomes a constant


class NotPortableError(ValueError):
    def __init__(self, what: str, remedy: str = "Use `demur serve` for this model.") -> None:
        super().__init__(f"ONNX cannot hold {what}, and demur will not export a model without it. {remedy}")


class Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []
        self._bytes = 0

    def input(self, name: str, kind: type, width: int | None = None) -> "Value":
        """A vector, or a matrix of this `width`. Some operators fail on no rows, so an empty one gets one."""
        self.inputs.append(_described(name, kind, ["rows"] if width is None else ["rows", width]))
        blank: Array = np.full(1 if width is None else (1, width), "" if kind is object else 0, kind)
        filler = self._first(blank, self.op("Sub", np.array([1]), self._rows))
        return self.op("Concat", Value(self, name), filler, axis=0).reshape(-1, width or 1)

    def output(self, name: str, value: "Value", kind: type, width: int | None = None) -> None:
        """A vector with an entry for each row, or a matrix of this `width`."""
        value = self._first(value.reshape(-1) if width is None else value, self._rows)
        self._give(name, value, kind, ["rows"] if width is None else ["rows", width])

    def text(self, name: str, text: str) -> None:
        """An output that is always the same."""
        self._give(name, self.constant(np.array([text], dtype=object)), object, [1])

    def takes(self, name: str) -> bool:
        return any(given.name == name for given in self.inputs)

    def require_room(self, size: int) -> None:
        if self._bytes + size > MOST_BYTES:
            raise ValueError(
                "This model would take over 2 GB, which is the most that an ONNX file can hold. Fit it with "
                "fewer centres (n_centers), or use `demur serve`."
            )

    def constant(self, value: Operand) -> "Value":
        """A plain number becomes a double. An array keeps its type."""
        if isinstance(value, Value):
            return value
        array = np.asarray(value, float if type(value) in (int, float) else None)
        self._spend(array.nbytes)
        self.constants.append(numpy_helper.from_array(array, name := f"demur/constant{len(self.constants)}"))
        return Value(self, name, array.dtype == bool)

    def op(self, kind: str, *inputs: Operand, domain: str = "", outputs: int = 1, **given: Any) -> "Value":
        """The last of an operator's `outputs`. `given` are its attributes."""
        names, name = [self.constant(value).name for value in inputs], f"demur/{kind}{len(self.nodes)}"
        given = {k: numpy_helper.from_array(v) if isinstance(v, np.ndarray) else v for k, v in given.items()}
        results = [f"{name}/unused"] * (outputs - 1) + [name]
        self.nodes.append(helper.make_node(kind, names, results, domain=domain, **given))
        self._spend(self.nodes[-1].ByteSize())
        return Value(self, name, kind in _TESTS.values() or kind in _LOGIC.values())

    def number(self, value: Operand) -> "Value":
        if isinstance(value, Value):
            return value.cast() if value.boolean else value
        return self.constant(np.asarray(value, float))

    def model(self) -> ModelProto:
        graph = helper.make_graph(self.nodes, "demur", self.inputs, self.outputs, self.constants)
        opsets = [helper.make_opsetid(*pair) for pair in OPSETS.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10, producer_name="demur")

    @cached_property
    def _rows(self) -> "Value":
        return self.op("Shape", Value(self, self.inputs[0].name), end=1)

    def _first(self, value: Operand, count: "Value") -> "Value":
        return self.op("Slice", value, np.array([0]), count)

    def _give(self, name: str, value: "Value", kind: type, shape: list[str | int]) -> None:
        if self.takes(name):
            raise NotPortableError(f"both an input and an output called {name!r}", "Rename that column.")
        self.nodes.append(helper.make_node("Identity", [value.name], [name]))
        self.outputs.append(_described(name, kind, shape))

    def _spend(self, size: int) -> None:
        self.require_room(size)
        self._bytes += size


def _described(name: str, kind: type, shape: list[str | int]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), shape)


@dataclass(frozen=True, eq=False)
class Value(NDArrayOperatorsMixin):
    graph: Graph
    name: str
    boolean: bool = False

    shape = ()  # so that an array which is made like it is one number, and broadcasts

    def __getitem__(self, index: tuple[slice, int | Array | None]) -> "Value":
        """Some columns, or with None the column that it already is."""
        return self if index[1] is None else self.columns(np.atleast_1d(index[1]))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Operand, **options: Operand) -> "Value":
        graph, name = self.graph, ufunc.__name__
        if name in _LOGIC:
            return graph.op(_LOGIC[name], *inputs)
        if name == "matmul" and not isinstance(inputs[1], Value) and np.ndim(inputs[1]) == 1:
            inputs = inputs[0], inputs[1][:, None]
        numbers = map(graph.number, inputs)
        result = _DERIVED[name](*numbers) if name in _DERIVED else graph.op((_PLAIN | _TESTS)[name], *numbers)
        return where(options["where"], result, options["out"][0]) if "where" in options else result

    def __array_function__(self, function: Callable, types: object, args: tuple, options: dict) -> "Value":
        return _FUNCTIONS[function.__name__](*args, **options)

    def __bool__(self) -> bool:
        raise TypeError("A value in a graph is not known until it is run.")

    def cast(self, kind: type = float) -> "Value":
        return self.graph.op("Cast", self, to=helper.np_dtype_to_tensor_dtype(np.dtype(kind)))

    def clip(self: Operand, low: Operand, high: Operand) -> Operand:
        return np.minimum(np.maximum(self, low), high)

    def reduce(self, kind: str = "Sum") -> "Value":
        """Along each row."""
        return self.graph.op(f"Reduce{kind}", self.graph.number(self), np.array([1]), keepdims=1)

    def sum(self, axis: int, keepdims: bool = False) -> "Value":
        return self.reduce()

    def any(self) -> Operand:
        return self.reduce() > 0

    def columns(self, index: Sequence[int] | Array) -> "Value":
        return self.graph.op("Gather", self, np.asarray(index, np.int64), axis=1)

    def looked_up(self, table: Array) -> "Value":
        """The entries of a table at these whole numbers."""
        return self.graph.op("Gather", table, self.cast(np.int64))

    def along(self, places: "Value") -> "Value":
        """Each row's entries at its own `places`."""
        return self.graph.op("GatherElements", self, places.cast(np.int64), axis=1)

    def reshape(self, *shape: int) -> "Value":
        return self.graph.op("Reshape", self, np.array(shape))


def where(condition: Operand, chosen: Operand, otherwise: Operand) -> Value:
    graph = next(value.graph for value in (condition, chosen, otherwise) if isinstance(value, Value))
    return graph.op("Where", condition, graph.number(chosen), graph.number(otherwise))


def stacked(values: Sequence[Operand]) -> Operand:
    """Side by side. Booleans stay so if all are."""
    graph, boolean = values[0].graph, all(value.boolean for value in values)
    joined = graph.op("Concat", *(values if boolean else map(graph.number, values)), axis=1)
    return Value(graph, joined.name, boolean)


def _interpolated(value: Operand, marks: Array, heights: Array) -> Operand:
    if len(marks) == 1:
        return np.isnan(value) * 0 + heights[0]
    return ((value - marks[:-1]) / np.diff(marks)).clip(0, 1) @ np.diff(heights) + heights[0]


_LOGIC = {"bitwise_and": "And", "bitwise_or": "Or", "invert": "Not"}
_TESTS = {
    "less": "Less", "less_equal": "LessOrEqual", "greater": "Greater", "greater_equal": "GreaterOrEqual",
    "equal": "Equal", "isnan": "IsNaN",
}  # fmt: skip
_PLAIN = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "matmul": "MatMul",
    "maximum": "Max", "minimum": "Min", "negative": "Neg", "absolute": "Abs", "sign": "Sign", "exp": "Exp",
    "log": "Log", "sqrt": "Sqrt", "floor": "Floor",
}  # fmt: skip
# ONNX Runtime lacks these for doubles.
_DERIVED: dict[str, Callable[..., Operand]] = {
    "not_equal": lambda a, b: ~np.equal(a, b),
    "isinf": lambda a: abs(a) == math.inf,
    "isfinite": lambda a: abs(a) < math.inf,
    "square": lambda a: a * a,
    "sinh": lambda a: (np.exp(a) - np.exp(-a)) / 2,
    "arcsinh": lambda a: np.sign(a) * np.log(abs(a) + np.sqrt(a * a + 1)),
    "logaddexp": lambda a, b: np.maximum(a, b) + np.log(1 + np.exp(-abs(a - b))),
}
_FUNCTIONS: dict[str, Callable[..., Operand]] = {
    "where": where,
    "clip": Value.clip,
    "column_stack": stacked,
    "outer": lambda value, row: value * np.asarray(row),
    "interp": _interpolated,
    "isin": lambda value, among: (value == np.array([among], dtype=float)).any(),
}
