"""The columns of an array or frame, as either numbers or text."""

import json
import re
import sys
from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np

from demur._utils import Array, Foreign, extras
from demur.solvers.rows import as_sparse, is_sparse
from demur.tables.columns.names import fold, place_of
from demur.tables.frames import Records, as_table, python_values, unmasked

if TYPE_CHECKING:
    import pyarrow as pa
# The reader puts this before each cell of a row with too many cells, which may be in the wrong columns.
RAGGED = "#RAGGED "
# The reader marks a comma-separated file's frames with this metadata, as weak evidence of a decimal point.
COMMA_SEPARATED = b"demur.comma_separated"
# What the user said of a file's spelling travels with its frames too.
DECIMAL, DAY_FIRST = b"demur.decimal", b"demur.day_first"
# A field of value labels has the number behind each in its metadata, as JSON.
CODES = b"demur.codes"
# A field has the unit, the scale or the zone that its file stated.
UNIT = b"unit"
SEQUENCES = (list, tuple, np.ndarray)
EPOCH = datetime(1970, 1, 1)
_MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "nil", "missing", "<na>", "#n/a", "\\n"}
    | {"?", ".", "-", "--", "---", "–", "—"}
)
_LONG = 1000  # rows
_DAY_AND_MONTH = re.compile(r"\s*([0-3]?\d)[-/.] ?([0-3]?\d)[-/.] ?\d\d")
_NOT_PLAIN = re.compile(r"[^-+0-9.eE|]")


def is_missing(text: str) -> bool:
    return text.strip().casefold() in _MISSING


def label(text: str) -> str:
    """A category's key, "" for a gap. "None" is often a real level, and 3.0 is the level 3."""
    key = fold(text)
    if key in _MISSING and key != "none":
        return ""
    return key.partition(".")[0] if re.fullmatch(r"-?\d+\.0+", key) else key


def as_text(value: object) -> str:
    """One cell as text. A number is spelled so that its point cannot pass for a thousands mark."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, np.ndarray):
        return str(value.tolist())
    if isinstance(value, timedelta | np.timedelta64):
        value = value / np.timedelta64(1, "s") if isinstance(value, np.timedelta64) else value.total_seconds()
    if isinstance(value, float | np.floating | Decimal):
        text = str(value or abs(value)).removesuffix(".0")  # −0 is 0
        if text == "nan":
            return ""
        return f"{text}0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text
    if is_molecule(value):
        return str(extras.require("rdkit.Chem", "chem").MolToSmiles(value))
    return "" if value is None else str(value)


def is_molecule(value: object) -> bool:
    chem = sys.modules.get("rdkit.Chem.rdchem")
    return chem is not None and isinstance(value, chem.Mol)


class Cells:
    """One column: `numbers` (days since 1970 if `dated`) where its type says so, and text in any case.

    `levels` is true if the frame declares it categorical, and `zoned` if its times had a zone. `objects`
    are the cells as they were given, unless their type made them numbers.
    """

    zone = ""  # its name, if the frame gave one
    offsets: Array | None = None  # how many days each zoned time's own clock is ahead of UTC
    tick = 0.0  # the seconds in the unit of its numbers, if they are durations
    codes: Array | None = None  # the numbers behind value labels
    stated = ""  # the unit that their file gave them all
    objects: Sequence[object] = ()

    def __init__(
        self,
        name: str,
        content: Array | list[str],
        dated: bool = False,
        levels: bool = False,
        zoned: bool = False,
    ) -> None:
        self.name, self.dated, self.levels, self._content = name, dated, levels, content
        self.zoned = zoned
        self.sparse: Any = None  # for a column that holds a whole sparse matrix
        self.unreadable: Any = None
        self.numbers = np.asarray(content, dtype=float) if isinstance(content, np.ndarray) else None

    def __len__(self) -> int:
        return len(self._content)

    @property
    def are_integers(self) -> bool:
        return isinstance(self._content, np.ndarray) and self._content.dtype.kind in "iu"

    def __getitem__(self, row: int) -> str:
        cell = self._content[row]
        if self.dated and not np.isnan(cell):
            return date_text(float(cell))
        return as_text(cell)

    @cached_property
    def distinct(self) -> tuple[list[str], Array]:
        """The different texts, and each row's index into them."""
        if isinstance(self._content, np.ndarray):
            _, first, codes = np.unique(self._content, return_index=True, return_inverse=True)
            return [self[row] for row in first], codes
        index = {text: i for i, text in enumerate(dict.fromkeys(self._content))}
        return list(index), np.fromiter(map(index.__getitem__, self._content), np.intp, len(self))

    @cached_property
    def joined(self) -> str:
        """All the text, for searching at the speed of one regular expression."""
        return "|".join(self._content) if isinstance(self._content, list) else ""

    @cached_property
    def day_first(self) -> bool | None:
        """The order that dates such as 26/03/2024 among them prove, if any."""
        texts = () if self.numbers is not None else self.distinct[0]
        pairs = ((int(m[1]), int(m[2])) for m in map(_DAY_AND_MONTH.match, texts) if m)
        orders = {first > second for first, second in pairs if min(first, second) <= 12 < max(first, second)}
        return orders.pop() if len(orders) == 1 else None

    @cached_property
    def plain(self) -> Array | None:
        """The values, if every cell is empty or a number as a program would print it."""
        if self.numbers is not None or _NOT_PLAIN.search(self.joined):
            return self.numbers
        try:
            return np.array([text or "nan" for text in self._content], dtype=float)
        except ValueError:
            return None


class Sequences(Cells):
    """A column with lists or arrays in it. They become text only if that is asked for."""

    def __init__(self, name: str, objects: Sequence[object]) -> None:
        super().__init__(name, [])
        del self._content
        self.objects = objects

    def __len__(self) -> int:
        return len(self.objects)

    def __getitem__(self, row: int) -> str:
        return as_text(self.objects[row])

    @cached_property
    def _content(self) -> list[str]:  # type: ignore[override]
        return list(map(as_text, self.objects))


class ArrowTexts(Cells):
    """A long column of Arrow's text. It becomes Python's only for what Arrow cannot do."""

    def __init__(self, name: str, texts: Foreign) -> None:
        super().__init__(name, [])
        del self._content
        self._given, self._texts = texts, texts.fill_null("").cast("large_string").combine_chunks()

    def __len__(self) -> int:
        return len(self._texts)

    def __getitem__(self, row: int) -> str:
        return str(self._texts[row].as_py())

    @property
    def are_integers(self) -> bool:
        return False

    @cached_property
    def objects(self) -> Sequence[object]:  # type: ignore[override]
        return list(self._given.to_numpy())

    @cached_property
    def _content(self) -> list[str]:  # type: ignore[override]
        return list(self._texts.to_numpy(zero_copy_only=False))

    @cached_property
    def joined(self) -> str:
        import pyarrow as pa
        import pyarrow.compute as pc

        whole = pa.LargeListArray.from_arrays([0, len(self)], self._texts)
        return str(pc.binary_join(whole, pa.scalar("|", self._texts.type))[0].as_py())

    @cached_property
    def distinct(self) -> tuple[list[str], Array]:
        coded = self._texts.dictionary_encode()
        return coded.dictionary.to_pylist(), np.array(coded.indices, np.intp)

    @cached_property
    def plain(self) -> Array | None:
        import pyarrow.compute as pc

        try:
            for texts in (self._texts[:64], self._texts):  # Arrow words an error for every cell that fails
                numbers = pc.if_else(pc.equal(texts, ""), None, texts).cast("float64")
        except ValueError:
            return super().plain
        return super().plain if pc.all(pc.is_finite(numbers)).as_py() is False else np.array(numbers)


def date_text(days: float) -> str:
    if not -719162 <= days < 2932896:
        return f"{days:g} days from 1970"
    return str(EPOCH + timedelta(seconds=round(days * 86400))).removesuffix(" 00:00:00")


def spelled(frame: Foreign, decimal: str | None, day_first: bool | None) -> "pa.Table":
    """An Arrow table that says how it is spelled, where that may differ from the training table."""
    said = {DECIMAL: (decimal or "").encode(), DAY_FIRST: str(day_first).encode()}
    return frame.replace_schema_metadata((frame.schema.metadata or {}) | said)


class Table:
    """A frame, an array of records or a 2-D array, each of whose columns is converted once.

    Only a user's own code sees it as it was `given`. `matrix` is set when it is an array of numbers.
    """

    def __init__(self, X: Foreign) -> None:
        self.given, self._cells = X, dict[int, Cells]()
        self.matrix: Array | None = None
        self._frame: Any = None
        self._records: Any = None
        self.comma_separated = False
        self.decimal: str | None = None
        self.day_first: bool | None = None
        self.sparse = as_sparse(X) if is_sparse(X) else None
        if self.sparse is not None:
            self.named, self.rows, self.names = False, X.shape[0], ["X"]
            return
        if isinstance(X, np.ndarray) and X.dtype.names and X.ndim == 1:
            self._records, self.named, self.rows = X, True, len(X)
            self.names = self.labels = list(X.dtype.names)
            return
        if isinstance(X, Records):
            self._records, self.named, self.rows, self.labels = X, True, len(X), X.labels
            self.names = list(map(str, self.labels))
            return
        frame = X if isinstance(X, np.ndarray | list) else nw.from_native(as_table(X), pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            raise TypeError("X is a lazy frame. Collect it first.")
        self.named = isinstance(frame, nw.DataFrame)
        if isinstance(frame, nw.DataFrame):
            self._frame, self.labels = frame, frame.columns
            self.names, self.rows = [str(name) for name in self.labels], len(frame)
            if frame.implementation.is_pyarrow():
                marks = frame.to_native().schema.metadata or {}
                self.comma_separated, self.decimal = (
                    COMMA_SEPARATED in marks,
                    marks.get(DECIMAL, b"").decode() or None,
                )
                self.day_first = {b"True": True, b"False": False}.get(marks.get(DAY_FIRST, b""))
            return
        self._array = _as_array(X)
        self.rows, width = self._array.shape
        self.names = [f"x{i}" for i in range(width)]
        if self._array.dtype == float:
            self.matrix = self._array

    @classmethod
    def of(cls, X: Foreign) -> "Table":
        return X if isinstance(X, Table) else cls(X)

    def __reduce__(self) -> tuple[type, tuple[Foreign]]:
        return Table, (self.given,)

    def find(self, name: str) -> Cells:
        return self.cells(place_of(self.names, name))

    def is_text(self, position: int) -> bool:
        """Whether a column may hold text, as far as its type tells."""
        if self._frame is None:
            return self.matrix is None and self.sparse is None
        kind = self._frame.get_column(self.labels[position]).dtype
        return not (kind.is_numeric() or kind.is_temporal())

    def cells(self, position: int) -> Cells:
        if position not in self._cells:
            self._cells[position] = self.first_cells(position, None)
        return self._cells[position]

    def first_cells(self, position: int, limit: int | None) -> Cells:
        name = self.names[position].strip()
        if self.sparse is not None:
            cells = Cells(name, [""] * self.rows)
            cells.sparse, cells.unreadable = self.sparse, np.zeros(self.rows, dtype=bool)
            return cells
        if self._frame is not None:
            series = self._frame.get_column(self.labels[position])
            cells = _from_series(name, series if limit is None else series.head(limit))
            if self._frame.implementation.is_pyarrow():
                field = self._frame.to_native().field(position)
                cells.codes, cells.stated = _codes(cells, field.metadata or {}), stated_unit(field)
            return cells
        if self.named and isinstance(self._records, Records):
            return _from_objects(name, self._records.column(self.labels[position])[:limit])
        column = self._records[self.labels[position]] if self.named else self._array[:, position]
        return _from_array(name, unmasked(column[:limit]))


def stated_unit(field: "pa.Field") -> str:
    metadata = field.metadata or {}
    return str(metadata.get(UNIT, metadata.get(UNIT + b"s", b"")).decode(errors="replace"))


def _codes(cells: Cells, metadata: dict[bytes, bytes]) -> Array | None:
    if CODES not in metadata or not cells.levels:
        return None
    numbers, (texts, places) = json.loads(metadata[CODES]), cells.distinct
    return np.array([numbers.get(text, np.nan) for text in texts], dtype=float)[places]


def _as_array(X: Foreign) -> Array:
    try:
        array = np.asarray(unmasked(X))
    except ValueError as error:
        raise ValueError("The rows of X differ in length. Give every row the same columns.") from error
    if array.dtype.kind in "US" and isinstance(X, list | tuple):
        array = np.asarray(X, dtype=object)
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported. Give the real and imaginary parts as two columns.")
    if array.ndim != 2:
        raise ValueError(
            f"Expected 2D array, got {array.ndim}D array instead. Reshape your data with X.reshape(-1, 1) "
            "if it has one feature, or X.reshape(1, -1) if it is one row."
        )
    if array.dtype.kind == "S":
        return array.astype(str)
    return np.asarray(array, dtype=float) if array.dtype.kind in "biuf" else array


def _from_array(name: str, column: Array) -> Cells:
    if column.dtype.kind == "M":
        return Cells(name, _days(column), dated=True)
    if column.dtype.kind == "m":
        cells = Cells(name, column / np.timedelta64(1, "s"))
        cells.tick = 1.0
        return cells
    if column.dtype.kind in "iuf" and column.ndim == 1:
        return Cells(name, column)
    return _from_objects(name, (column.astype(str) if column.dtype.kind == "S" else column).tolist())


def _days(stamps: Array) -> Array:
    return (stamps.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def _from_zoned(name: str, series: Foreign) -> Cells:
    """Instants in any zone are compared in UTC, as text with an offset is."""
    instants, clocks = (
        _days(times.dt.replace_time_zone(None).to_numpy())
        for times in (series.dt.convert_time_zone("UTC"), series)
    )
    cells = Cells(name, instants, dated=True, zoned=True)
    cells.zone, cells.offsets = series.dtype.time_zone, np.round((clocks - instants) * 1440) / 1440
    return cells


def _from_objects(name: str, values: Sequence[Foreign]) -> Cells:
    types = set(map(type, values))
    if types & {dict, set, complex}:
        raise TypeError(f"In column {name!r}, each argument must be a string or a real number. Flatten it.")
    if types.intersection(SEQUENCES):
        return Sequences(name, values)
    if types <= {int, float, np.float64, np.float32, np.int64, type(None)}:
        cells = Cells(name, np.array(values, dtype=float))
    else:
        cells = Cells(name, list(values) if types == {str} else [as_text(value) for value in values])
    cells.objects = values
    return cells


def _from_series(name: str, series: Foreign) -> Cells:
    dtype = series.dtype
    if dtype in (nw.Int128, nw.UInt128) and not series.null_count():
        return Cells(name, np.array(series.to_list(), dtype=object))
    # Arrow refuses to cast an integer that a float cannot hold exactly.
    if dtype.is_integer() and (series.implementation.is_pyarrow() or not series.null_count()):
        return Cells(name, series.to_numpy())
    if dtype.is_numeric():
        return Cells(name, series.cast(nw.Float64).to_numpy())
    if dtype == nw.Datetime:
        return _from_zoned(name, series) if dtype.time_zone else Cells(name, _days(series.to_numpy()), True)
    if dtype == nw.Duration:
        return _from_array(name, series.to_numpy())
    if dtype == nw.String and series.implementation.is_pyarrow() and len(series) >= _LONG:
        return ArrowTexts(name, series.to_native())
    values = python_values(series.to_native()) if series.implementation.is_pyarrow() else series.to_list()
    levels = dtype in (nw.Categorical, nw.Enum)
    if levels or dtype in (nw.Struct, nw.String):
        cells = Cells(name, [v if type(v) is str else as_text(v) for v in values], levels=levels)
        cells.objects = values
        return cells
    if any(isinstance(value, complex) for value in values[:1]):
        raise ValueError(f"Complex data not supported, in column {name!r}. Split it into two columns.")
    return _from_objects(name, [str(v) if isinstance(v, dict) else v for v in values])
