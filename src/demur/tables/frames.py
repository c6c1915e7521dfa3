"""A caller's arrays, frames and dicts, of whatever library: their gaps, labels and odd types."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from importlib.util import find_spec
from itertools import chain
from numbers import Integral
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pyarrow_table

from demur._utils import Array, Foreign, Index
from demur.solvers.rows import is_sparse
from demur.tables.columns.names import one_spelling

if TYPE_CHECKING:
    import pyarrow as pa

# Arrow's types that its own functions do not all take, as ordinary ones. PyArrow loads only when used.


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


# What a caller's arrays and frames say besides their values: gaps, and the labels of rows and columns.


def unmasked(values: Foreign) -> Foreign:
    """A masked array with NaN, NaT or None for its masked cells. Anything else is returned as it is."""
    if isinstance(values, list | tuple) and values and np.ma.isMaskedArray(values[0]):
        values = np.ma.array(values)
    if not isinstance(values, np.ma.MaskedArray) or values.dtype.names:
        return values
    if not np.ma.is_masked(values):
        return values.data
    kind = values.dtype.kind
    plain = values.data.astype(values.dtype if kind in "fcmM" else float if kind in "biu" else object)
    plain[values.mask] = None
    return plain


def as_array(values: Foreign) -> Array:
    """One column as an array, with its gaps, and with integers too wide for NumPy as Python's own."""
    if type(values) is np.ndarray:
        return values
    series = nw.from_native(values, pass_through=True, allow_series=True)
    if isinstance(series, nw.Series) and series.dtype in (nw.Int128, nw.UInt128):
        return np.asarray(series.to_list())
    # NumPy would give every text the room of the longest.
    if isinstance(series, nw.Series) and series.implementation.is_polars() and not series.dtype.is_numeric():
        return np.asarray(values.to_numpy())
    texts = isinstance(values, list | tuple) and any(isinstance(value, str) for value in values)
    return np.asarray(unmasked(values), dtype=object if texts else None)


def as_labels(values: Array) -> Array:
    """As text. Other than numbers and dates they are objects, so that one long label widens no other."""
    if values.dtype.kind in "OSUT":
        return np.fromiter(map(str, values.tolist()), object, len(values))
    return values.astype(str)


def as_numbers(values: Foreign) -> Foreign:
    """Values for scikit-learn's checks, with NaN for every kind of gap, so that none passes as a number."""
    values = unmasked(as_table(values))
    given = (
        values
        if isinstance(values, np.ndarray)
        else nw.from_native(values, pass_through=True, allow_series=True)
    )
    if isinstance(given, nw.DataFrame):
        odd = [_whole(given.get_column(name)) for name, dtype in given.schema.items() if _is_odd(dtype)]
        wide = [column.cast(nw.Float64) for column in odd if column.dtype.is_integer()]
        return given.with_columns(wide).to_native() if wide else values
    if isinstance(given, nw.Series) and given.dtype.is_numeric():
        return given.cast(nw.Float64).to_numpy() if _is_odd(given.dtype) else values
    if isinstance(given, nw.Series) and given.dtype == nw.Datetime:
        _whole(given)
    if not isinstance(given, np.ndarray | nw.Series) and not _is_flat(values):
        return values
    array = np.asarray(values)
    if array.dtype.kind in "mM":
        return np.where(np.isnat(array), np.nan, array.astype(np.int64))
    if array.dtype == object:
        return np.where(np.vectorize(is_gap, [bool])(array), np.nan, array)
    return values


def _is_odd(dtype: nw.dtypes.DType) -> bool:
    """Whether NumPy would turn a gap of this type into a number, or has no such type."""
    return bool(dtype.is_temporal() or dtype in (nw.Int128, nw.UInt128, nw.Object))


def _whole(column: Any) -> Any:
    if column.null_count():
        name = f"Column {column.name!r}" if column.name else "A column"
        raise ValueError(f"{name} contains NaN or NaT. Fill it in, or drop those rows.")
    return column


def _is_flat(values: Foreign) -> bool:
    if isinstance(values, list | tuple):
        return bool(values) and np.ndim(values[0]) == 0
    return getattr(values, "ndim", 1) == 1 and hasattr(values, "to_numpy")


def is_gap(value: object) -> bool:
    # pandas' NA is neither equal nor unequal to itself.
    same = value is not None and value is not np.ma.masked and value == value
    return not isinstance(same, np.ndarray) and same is not True and same is not np.True_


def is_pandas(values: object) -> bool:
    """Whether it is a frame or series with pandas' interface."""
    return hasattr(values, "iloc")


def index_of(values: Foreign) -> Foreign:
    return values.index if is_pandas(values) else None


def beside(X: Foreign, name: str, values: Foreign, of: str = "X") -> Foreign:
    """A value for each row of X, in X's order. pandas' labels count where both have labels of their own."""
    if not (is_pandas(X) and is_pandas(values)) or X.index.equals(values.index):
        return unmasked(as_table(values))
    ours, theirs = X.index, values.index
    # An index of 0, 1, 2, ... may be the rows' labels, or what was left when they were lost.
    counted = any(np.array_equal(index, np.arange(len(index))) for index in (ours, theirs))
    shared = bool(ours.isin(theirs).all() and theirs.isin(ours).all())
    if len(ours) != len(theirs) or (counted and not shared):
        return values
    if shared and not counted and ours.is_unique and theirs.is_unique:
        return values.loc[ours]
    how = "the same index in different orders" if shared else "different indexes"
    raise ValueError(
        f"{of} and {name} have {how}, so their rows may not pair up. "
        f"Pass {name}.loc[{of}.index] to pair them by label, or {name}.to_numpy() if position is right."
    )


def select(X: Foreign, labels: Sequence[Foreign], names: Sequence[Foreign] | None = None) -> Foreign:
    """These columns of a frame, in this order, as a frame of the same type. `names` renames them."""
    frame = nw.from_native(X)
    names = list(labels if names is None else names)
    if frame.columns == list(labels) == names:
        return X
    chosen = frame[:, [frame.columns.index(label) for label in labels]]
    return chosen.rename({old: new for old, new in zip(labels, names, strict=True) if old != new}).to_native()


def with_cells(X: Foreign, position: int, cells: list[object], kind: str, nones: bool) -> Foreign:
    """A copy of a table with other cells in one column. None is a null, which pandas keeps if `nones`."""
    frame = X if isinstance(X, np.ndarray) else nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and not is_pandas(X):
        dtype = {"text": nw.String(), "float": nw.Float64()}.get(kind)
        try:
            new = nw.new_series(frame.columns[position], cells, dtype, backend=frame.implementation)
        except (TypeError, ValueError):  # only pandas holds text among numbers, and such a row is declined
            return X
        return frame.with_columns(new).to_native()
    objects = np.fromiter(
        (np.nan if cell is None and not nones else cell for cell in cells), object, len(cells)
    )
    if is_pandas(X):
        series = nw.get_native_namespace(X).Series(objects, index=X.index, dtype=object)
        if kind == "datetime" and cells.count(None) == len(cells):
            series = series.astype("datetime64[us]")
        X = X.copy(deep=False)
        X.isetitem(
            position,
            series
            if kind == "text" and (nones or cells.count(None) == len(cells))
            else series.infer_objects(),
        )
        return X
    X = unmasked(X)
    if isinstance(X, np.ndarray) and X.dtype.names:
        return X
    numeric = isinstance(X, np.ndarray) and X.dtype.kind == "f" and kind in ("integer", "float")
    X = np.array(X, dtype=None if numeric else object)
    X[:, position] = objects
    return X


def alike(X: Foreign, template: Foreign) -> Foreign:
    """A frame in the library of another, with its durations, and with the codes of its levels."""
    frame, model = (nw.from_native(table, eager_only=True, pass_through=True) for table in (X, template))
    if template is None and is_pyarrow_table(X) and find_spec("pandas"):
        return X.to_pandas()  # the likeliest, where a model kept no rows to show its library
    if not (isinstance(frame, nw.DataFrame) and isinstance(model, nw.DataFrame)):
        return X
    if frame.implementation != model.implementation:
        if frame.implementation.is_polars() and (coded := _categorical(frame)):
            # Its levels have unsigned codes, which not every version of Arrow can hand to pandas.
            frame = frame.with_columns(nw.col(coded).cast(nw.String))
        try:
            frame = nw.from_arrow(frame.to_arrow(), backend=model.implementation).select(
                list(map(str, frame.columns))
            )
        except (TypeError, ValueError):  # only pandas holds text among numbers, and such a row is declined
            return X
    kinds = {name: kind for name, kind in model.schema.items() if name in frame.columns}
    if is_pandas(template):
        X = frame.to_native()
        for name in (name for name in kinds if X[name].dtype is not template[name].dtype):
            if (column := _pandas_like(X[name], template[name])) is not None:
                (X := X.copy(deep=False))[name] = column
        return X
    columns = [
        _like(frame.get_column(name), kind) for name, kind in kinds.items() if frame.schema[name] != kind
    ]
    return frame.with_columns(columns).to_native() if columns else frame.to_native()


def _like(column: nw.Series[Foreign], kind: nw.dtypes.DType) -> nw.Series[Foreign]:
    """A column as the levels or the durations that training had. New levels come after the old."""
    if kind == nw.Duration and column.dtype.is_numeric():
        return (column * 1e6).round().cast(nw.Int64).cast(nw.Duration("us")).cast(kind)
    if isinstance(kind, nw.Enum) and column.dtype in (nw.String, nw.Categorical, nw.Enum):
        texts = column.cast(nw.String)
        return texts.cast(nw.Enum(dict.fromkeys([*kind.categories, *texts.drop_nulls().unique().sort()])))
    return column.cast(nw.Categorical) if kind == nw.Categorical and column.dtype == nw.String else column


def _pandas_like(column: Foreign, trained: Foreign) -> Foreign:
    """The same, and for periods. None if it needs no change."""
    if trained.dtype.name == "category":
        old, given = trained.cat, column.astype("category").cat
        return given.set_categories(list(dict.fromkeys([*old.categories, *given.categories])), old.ordered)
    if trained.dtype.kind == "m" and column.dtype.kind in "iuf":
        return nw.get_native_namespace(column).to_timedelta(column, unit="s")
    if trained.dtype.name.startswith("period"):
        with suppress(TypeError, ValueError):  # a row with such a cell is declined
            return column.astype(trained.dtype)
    return None


def _categorical(frame: nw.DataFrame[Any]) -> list[str]:
    return [name for name, kind in frame.schema.items() if kind in (nw.Categorical, nw.Enum)]


def refuse_if_shuffled(labels: Sequence[Foreign]) -> None:
    """Refuse columns that are numbered from 0 but out of order, when they are to be taken by position."""
    numbers, given = list(map(str, range(len(labels)))), list(map(str, labels))
    if given != numbers and set(given) == set(numbers):
        raise ValueError(
            "X's columns are numbered out of order, and the model has no names to match them by. "
            "Put them in the training order and pass X.to_numpy(), or fit with names that are text."
        )


def in_fitted_order(estimator: Foreign, X: Foreign) -> Foreign:
    """The columns that an estimator was fitted to, if X has them all by name. If not, X as it is."""
    X, wanted = as_table(X), list(getattr(estimator, "feature_names_in_", ()))
    if not wanted:
        refuse_if_shuffled(getattr(X, "columns", ()) if is_pandas(X) else ())
    frame = X if isinstance(X, np.ndarray) or not wanted else nw.from_native(X, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return X
    # LightGBM records a name with underscores for its spaces.
    labels = {str(label).replace(" ", "_"): label for label in frame.columns} | {c: c for c in frame.columns}
    return select(X, [labels[name] for name in wanted]) if labels.keys() >= set(wanted) else X


def as_frame(columns: Mapping[Any, Any], backend: Any) -> Foreign:
    """A "pandas", "polars" or "pyarrow" frame: by default the first that is installed."""
    backend = backend or next(name for name in ("pandas", "polars", "pyarrow") if find_spec(name))
    return nw.from_dict(columns, backend=backend).to_native()


def stacked(old: Foreign, new: Foreign) -> Foreign:
    """The rows of one table and then those of another, in the library of the first."""
    first, second = (
        nw.from_native(table, eager_only=True, pass_through=True) for table in (old, alike(new, old))
    )
    if not isinstance(first, nw.DataFrame):
        return [*old, *new] if isinstance(old, list) else np.concatenate([old, np.asarray(new)])
    if not isinstance(second, nw.DataFrame):
        raise ValueError("The estimator was fitted to a frame. Give update a frame or dicts, not an array.")
    kinds = {name: (kind, second.schema[name]) for name, kind in first.schema.items() if not is_pandas(old)}
    # pandas finds a type that holds both, and the others must be told.
    common = [
        nw.col(name).cast(nw.Float64 if ours.is_numeric() else nw.String if ours == nw.Enum else ours)
        for name, (ours, theirs) in kinds.items()
        if ours != theirs
    ]
    parts = [part.with_columns(common) if common else part for part in (first, second[first.columns])]
    return alike(nw.concat(parts, how="vertical").to_native(), old)


# Rows given as dicts, as a service gets them.

_FEW = 16
_SPLIT = {"index", "columns", "data", "index_names", "column_names"}


class Records(list[Mapping[Foreign, Foreign]]):
    """A table as a list of rows. A name that a row lacks is a gap there, unless it has it in another case."""

    def __init__(self, rows: Iterable[Mapping[Foreign, Foreign]] = ()) -> None:
        super().__init__(rows)
        if len(self) > 1 and any(
            name != usual for name, usual in one_spelling(self).items() if isinstance(name, str)
        ):
            usual = one_spelling(self)
            self[:] = [{usual[name]: cell for name, cell in row.items()} for row in self]

    @property
    def labels(self) -> list[Foreign]:
        return list(self[0] if len(self) == 1 else dict.fromkeys(label for row in self for label in row))

    def column(self, label: object) -> list[Foreign]:
        """A cell that is neither one value nor a vector becomes text, so that its row alone is unreadable."""
        cells = [row.get(label) for row in self]
        return [str(cell) if isinstance(cell, dict | set | complex) else cell for cell in cells]


def few_rows(X: Foreign) -> Records | None:
    """X as `Records`, if it is a few of those or one row of a pandas frame."""
    if isinstance(X, Records):
        return X if len(X) <= _FEW else None
    if not (is_pandas(X) and X.ndim == 2 and len(X) == 1 and X.columns.is_unique):
        return None
    return Records([dict(zip(X.columns.tolist(), X.to_numpy(object)[0].tolist(), strict=True))])


def as_rows(X: Foreign) -> Foreign:
    """One row or many, in a form that `Table` takes. Dicts and a pandas Series become `Records`."""
    if isinstance(X, np.ndarray | Records):
        return X
    if is_sparse(X):
        return X if X.ndim == 2 else X.tocoo().reshape(1, -1).tocsr()
    if isinstance(X, np.void) and X.dtype.names:
        return np.array([X])
    if is_pandas(X) and X.ndim == 1 and not hasattr(X, "dask"):
        return Records([dict(X.items())])
    if isinstance(X, list | tuple) and X and all(map(_is_named_row, X)):
        return Records(dict(row.items()) if is_pandas(row) else row._asdict() for row in X)
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        if not all(isinstance(row, Mapping) for row in X):
            raise ValueError("Some rows are dicts and some are not. Give each as a dict of its columns.")
        return Records(X)
    return _from_dict(X) if isinstance(X, Mapping) else as_table(X)


def _is_named_row(row: Foreign) -> bool:
    """As `iterrows` and `itertuples` give. The second renames a column whose name is no identifier."""
    if is_pandas(row):
        return row.ndim == 1 and all(isinstance(label, str) for label in row.index)
    return not any(name.startswith("_") for name in getattr(row, "_fields", ["_"]))


def as_training_table(X: Foreign) -> Foreign:
    """The X of a fit, with dicts as a frame."""
    first = X[0] if isinstance(X, list | tuple) and X else None
    if not (isinstance(X, Mapping) or isinstance(first, Mapping) or _is_named_row(first)):
        return as_table(X)
    rows = as_rows(X)
    return (
        as_frame({name: rows.column(name) for name in rows.labels}, None)
        if isinstance(rows, Records)
        else rows
    )


def _from_dict(X: Mapping[Foreign, Foreign]) -> Records:
    """One row, or a table in any of the shapes that a frame's `to_dict` gives."""
    if {"columns", "data"} <= set(X) <= _SPLIT and isinstance(X["data"], list):
        return Records(dict(zip(X["columns"], row, strict=True)) for row in X["data"])
    parts = list(X.values())
    if parts and all(map(is_pandas, parts)):
        parts = [beside(parts[0], repr(name), part, repr(next(iter(X)))) for name, part in X.items()]
    elif parts and all(isinstance(part, Mapping) for part in parts):
        inner = list(dict.fromkeys(label for part in parts for label in part))
        if not any(isinstance(name, str) for name in X) and all(isinstance(name, str) for name in inner):
            return Records(parts)  # its keys are the rows' labels
        return Records({name: part.get(row) for name, part in X.items()} for row in inner)
    if not parts or not all(isinstance(p, Sized) and not isinstance(p, str | bytes | Mapping) for p in parts):
        return Records([X])
    if len(set(map(len, parts))) > 1:
        raise ValueError("The columns of X differ in length. Give each a value for every row.")
    parts = [part.to_pylist() if hasattr(part, "to_pylist") else part for part in parts]
    return Records(dict(zip(X, row, strict=True)) for row in zip(*parts, strict=True))


def count_rows(X: Foreign) -> int:
    if len(getattr(X, "shape", ())):
        if not isinstance(X.shape[0], Integral):
            raise TypeError("X is a lazy collection, which this does not take. Collect it first.")
        return int(X.shape[0])
    return len(X if hasattr(X, "__len__") else np.atleast_1d(np.asarray(X)))


def take(X: Foreign, index: Index | list[int]) -> Foreign:
    """Some rows of an array or frame, still of the type given."""
    if isinstance(index, slice) and index.step is None:  # Arrow does not clip a slice to its rows
        index = slice(*index.indices(count_rows(X))[:2])
    if isinstance(X, Records):
        return Records(X[row] for row in np.arange(len(X))[index])
    if is_sparse(X):
        return X.tocsr()[index]
    frame = X if isinstance(X, np.ndarray) else nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return nw.from_native(solid(X))[index].to_native()
    if isinstance(X, list | tuple):  # as an array, rows of numbers and text would become all text
        return [X[row] for row in np.arange(len(X))[index]]
    return np.asanyarray(X)[index]
