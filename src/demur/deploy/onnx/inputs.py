"""`Schema.encode` as a graph: from raw columns to the features, and to whether the cells are familiar."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from demur._utils import Array
from demur.deploy.onnx.graph import ML, Graph, NotPortableError, Operand, Value, stacked, where
from demur.deploy.onnx.regressors import squared_distances
from demur.promises.segments import UNSEEN, Segments
from demur.tables.columns.cells import label
from demur.tables.columns.codes import among_codes
from demur.tables.columns.column import GAP, CategoryColumn, Column, checksum
from demur.tables.columns.scalars import NumberColumn, ScalarColumn, kind_of_range
from demur.tables.columns.schema import Schema
from demur.tables.columns.vectors import VectorColumn
from demur.tables.frames import Records
from demur.tables.links import Link, NearCopies, SharedTruth

_PORTABLE = ("number", "category", "vector", "ignored")
_NAMES = {
    "date": "dates",
    "text": "free text",
    "molecule": "molecules",
    "formula": "chemical formulas",
    "sparse": "sparse matrix",
}


@dataclass(frozen=True)
class Read:
    X: Operand
    familiar: Operand
    unreadable: Operand


class Inputs:
    """The graph's inputs. A gap is NaN or, in a category, empty text."""

    def __init__(self, graph: Graph, schema: Schema) -> None:
        self._graph, self._given = graph, dict[int, Value]()
        self._matrix = None
        if not schema.named:
            if text := [column.name for column in schema.columns if not _takes_numbers(column)]:
                raise NotPortableError(f"the text in column {text[0]!r} of an array", "Fit to a frame.")
            self._matrix = graph.input("X", float, len(schema.columns))

    def read(self, schema: Schema) -> Read:
        features, novel = [], defaultdict[str, list[Value]](list)
        for index, column in enumerate(schema.columns):
            if column.features:
                encoded, faults = (
                    self._category(schema, index, column)
                    if isinstance(column, CategoryColumn)
                    else self._vector(schema, index, column)
                    if isinstance(column, VectorColumn)
                    else self._number(schema, index)
                )
                features.append(encoded)
                for kind, fault in faults.items():
                    ranged = kind != "number" or index not in schema.in_spectra
                    if kind == "unreadable" or (ranged and math.isfinite(column.reach)):
                        novel[kind].append(fault)
        X = stacked(features)
        none = np.isnan(X.columns([0]))
        beyond = {kind: stacked(novel[kind]).reduce() > schema.allowed.get(kind, 0) for kind in novel}
        return Read(X, ~stacked([none, *beyond.values()]).any(), beyond.get("unreadable", none))

    def segment(self, schema: Schema, segments: Segments, prediction: Operand) -> Value:
        """Each row's code, as `Segments` gives it."""
        if segments.column is None:
            numbers = prediction
        elif schema.columns[segments.column].kind == "number":
            numbers = self._values(schema, segments.column)
        else:
            return self.codes(schema, segments.column, [str(value) for value in segments.values])
        gap = float(segments.code(""))
        if segments.edges is not None:
            codes = (numbers >= np.r_[-np.inf, segments.edges]).reduce() - 1
        else:
            column = schema.number(segments.column or 0)
            values = column.values(
                schema.cells(_table(schema, column, segments.values), segments.column or 0)
            )
            codes = ((numbers == values) * np.arange(1.0, len(values) + 1)).reduce("Max") + UNSEEN
        return where(np.isnan(numbers), gap, codes)

    def _cells(self, schema: Schema, index: int, kind: type) -> Value:
        column = schema.columns[index]
        if self._matrix is not None:
            return self._matrix.columns([index])
        marks = column.marks if isinstance(column, ScalarColumn) else ()
        if column.kind not in _PORTABLE or marks:
            what = f"cells such as {marks[0]!r}" if marks else _NAMES.get(column.kind, column.kind)
            raise NotPortableError(
                f"the {what} in column {column.name!r}", "Give numbers or categories in its place."
            )
        if index not in self._given:
            self._given[index] = self._graph.input(column.name, kind, getattr(column, "width", None))
        return self._given[index]

    def _values(self, schema: Schema, index: int) -> Operand:
        values: Operand = self._cells(schema, index, float)
        missing = schema.columns[index].codes
        return where(among_codes(values, missing), math.nan, values) if missing else values

    def codes(self, schema: Schema, index: int, levels: list[str]) -> Value:
        """Each cell's place among the levels, or −1. A level is known in the usual letter cases."""
        if isinstance(column := schema.columns[index], CategoryColumn) and column.numbered:
            numbers = np.array([float(level) if level else GAP for level in levels])
            return self._places(self._filled(self._cells(schema, index, float)), numbers)
        known = {
            spelled: i
            for i, level in enumerate(levels)
            for spelled in (level, label(level), level.upper(), level.title())
            if column.key(spelled) == column.key(level)
        }
        keys: dict[str, Any] = {
            "keys_strings": list(known),
            "values_int64s": list(known.values()),
            "default_int64": UNSEEN,
        }
        return self._graph.op("LabelEncoder", self._cells(schema, index, object), domain=ML, **keys)

    def is_new(self, schema: Schema, link: Link) -> Operand:
        """As the link's own `is_new`."""
        assert not isinstance(link, SharedTruth)
        assert link.known is not None
        if isinstance(link, NearCopies):
            values = stacked([self._values(schema, index) for index in link.columns])
            points = where(np.isnan(values), 0, values.clip(-1e100, 1e100) - link.center) @ link.axes
            return squared_distances(points, link.known).reduce("Min") > link.radius**2
        # Each column in turn narrows down which of the known clusters a row can be of.
        ours: Operand = 0
        theirs: Array = np.zeros(len(link.known))
        for index, known in zip(link.columns, link.known.T, strict=True):
            distinct, codes = np.unique(known, return_inverse=True)
            place = self._places(self._as_number(schema, index), distinct).cast()
            pairs, theirs = np.unique(theirs * (len(distinct) + 1) + codes + 1, return_inverse=True)
            ours = self._places(ours * (len(distinct) + 1) + place + 1, pairs).cast()
        return ours < 0

    def _as_number(self, schema: Schema, index: int) -> Operand:
        """As `cells_as_numbers`. A level that is new is −1, which no checksum is."""
        if isinstance(column := schema.columns[index], CategoryColumn):
            sums = [checksum(column.key(level)) or GAP for level in column.levels]
            return self.codes(schema, index, list(column.levels)).looked_up(np.array([*sums, -1.0]))
        values: Operand = self._filled(self._values(schema, index))
        return where(np.floor(values) == values, values, values.cast(np.float32).cast())

    def _filled(self, values: Operand) -> Value:
        return where(np.isnan(values), GAP, values)

    def _places(self, values: Operand, among: Array) -> Value:
        """Each value's place among these, or −1."""
        tensors: dict[str, Any] = {"keys_tensor": among.astype(float), "values_tensor": np.arange(len(among))}
        return self._graph.op("LabelEncoder", values, domain=ML, default_tensor=np.array([UNSEEN]), **tensors)

    def _number(self, schema: Schema, index: int) -> tuple[Value, dict[str, Value]]:
        values, column = self._values(schema, index), schema.number(index)
        gap, unreadable = np.isnan(values), np.isinf(values)
        finite, (low, high) = ~(gap | unreadable), column.limits
        faults = {
            "unreadable": unreadable,
            kind_of_range(column.low, column.high): finite & ((values < low) | (values > high)),
        }
        features = [where(finite, values, column.fill), *([~finite] if column.gaps else [])]
        return stacked(features), faults if column.gaps else faults | {"gap": gap}

    def _vector(self, schema: Schema, index: int, column: VectorColumn) -> tuple[Value, dict[str, Value]]:
        values: Operand = self._cells(schema, index, float)
        gap, finite, (low, high) = ~(~np.isnan(values)).any(), ~(~np.isfinite(values)).any(), column.limits
        far = finite & ((values < low) | (values > high)).any()
        faults = {"unreadable": ~(gap | finite), kind_of_range(column.low, column.high): far}
        features = [where(finite, values, column.fill), *([~finite] if column.gaps else [])]
        return stacked(features), faults if column.gaps else faults | {"gap": gap}

    def _category(self, schema: Schema, index: int, column: CategoryColumn) -> tuple[Value, dict[str, Value]]:
        codes = self.codes(schema, index, list(column.levels))
        # The last row is for a level that is new.
        table = schema.features_of(index, [*column.levels, "\0new"])
        features, hot = [], table[:, : len(column.features) - 2 * column.learned]
        if hot.size:
            slots = np.where(hot.any(axis=1), hot.argmax(axis=1), -1).astype(float)
            features.append((codes.looked_up(slots) == np.arange(hot.shape[1])).cast())
        features += [codes.looked_up(learned.copy()) for learned in table[:, hot.shape[1] :].T]
        return stacked(features), {} if column.open else {"level": codes.cast() < 0}


def _takes_numbers(column: Column) -> bool:
    return isinstance(column, NumberColumn) or (isinstance(column, CategoryColumn) and column.numbered)


def _table(schema: Schema, column: Column, values: tuple[str | float, ...]) -> Records:
    blank = dict.fromkeys(known.name for known in schema.columns)
    return Records(blank | {column.name: value} for value in values)
