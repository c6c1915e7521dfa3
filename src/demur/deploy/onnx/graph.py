"""Writing an ONNX graph as if with NumPy. Numbers are doubles, and each has two axes, the first for rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from demur._utils import Array

ML = "ai.onnx.ml"
OPSETS = {"": 21, ML: 5}


class NotPortableError(ValueError):
    def __init__(self, what: str, remedy: str = "Use `demur serve` for this model.") -> None:
        super().__init__(f"ONNX cannot hold {what}, and demur will not export a model without it. {remedy}")


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def input(self, name: str, kind: type, shape: list[Any]) -> "Value":
        self.inputs.append(_described(name, kind, shape))
        return Value(self, name)

    def output(self, name: str, value: "Value", kind: type, shape: list[Any]) -> None:
        if any(given.name == name for given in self.inputs):
            raise NotPortableError(f"both an input and an output called {name!r}", "Rename that column.")
        self.nodes.append(helper.make_node("Identity", [value.name], [name]))
        self.outputs.append(_described(name, kind, shape))

    def constant(self, value: Any) -> "Value":
        """A plain number becomes a double. An array keeps its type."""
        if isinstance(value, Value):
            return value
        array = np.asarray(value, float if type(value) in (int, float) else None)
        self.constants.append(numpy_helper.from_array(array, name := f"demur/constant{len(self.constants)}"))
        return Value(self, name)

    def op(self, kind: str, *inputs: Any, domain: str = "", outputs: int = 1, **attributes: Any) -> "Value":
        """The last of an operator's `outputs`."""
        names, name = [self.constant(given).name for given in inputs], f"demur/{kind}{len(self.nodes)}"
        attributes = {
            key: numpy_helper.from_array(v) if isinstance(v, np.ndarray) else v
            for key, v in attributes.items()
        }
        self.nodes.append(
            helper.make_node(
                kind, names, [f"{name}/unused"] * (outputs - 1) + [name], domain=domain, **attributes
            )
        )
        return Value(self, name)

    def model(self) -> Any:
        graph = helper.make_graph(self.nodes, "demur", self.inputs, self.outputs, self.constants)
        opsets = [helper.make_opsetid(*pair) for pair in OPSETS.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10, producer_name="demur")


def _described(name: str, kind: type, shape: list[Any]) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), shape)


def _operator(kind: str, reflected: bool = False) -> Any:
    def apply(self: "Value", other: Any) -> "Value":
        return self.graph.op(kind, *((other, self) if reflected else (self, other)))

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    graph: Graph
    name: str

    __array_ufunc__ = None  # so that an array on the left gives way
    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")
    __matmul__, __pow__, equals = _operator("MatMul"), _operator("Pow"), _operator("Equal")
    at_least, at_most = _operator("Max"), _operator("Min")

    def __neg__(self) -> "Value":
        return self.map("Neg")

    def __abs__(self) -> "Value":
        return self.map("Abs")

    def __invert__(self) -> "Value":
        return self.map("Not")

    def map(self, kind: str) -> "Value":
        return self.graph.op(kind, self)

    def pick(self, chosen: Any, otherwise: Any) -> "Value":
        return self.graph.op("Where", self, chosen, otherwise)

    def cast(self, kind: type = float) -> "Value":
        return self.graph.op("Cast", self, to=helper.np_dtype_to_tensor_dtype(np.dtype(kind)))

    def clip(self, low: Any, high: Any) -> "Value":
        return self.at_least(low).at_most(high)

    def reduce(self, kind: str = "Sum") -> "Value":
        """Along each row."""
        return self.graph.op(f"Reduce{kind}", self, np.array([1]), keepdims=1)

    def any(self) -> "Value":
        return self.cast().reduce() > 0

    def columns(self, index: Any) -> "Value":
        return self.graph.op("Gather", self, np.asarray(index, np.int64), axis=1)

    def looked_up(self, table: Array) -> "Value":
        """The entries of a table at these whole numbers."""
        return self.graph.op("Gather", table, self)

    def reshape(self, *shape: int) -> "Value":
        return self.graph.op("Reshape", self, np.array(shape))

    def among(self, values: Any) -> "Value":
        return self.equals(np.array([values], dtype=float)).any()


def stacked(values: list[Value]) -> Value:
    return values[0].graph.op("Concat", *values, axis=1)
