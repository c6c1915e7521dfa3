"""Joining true values that came later to the rows that were decided, by a key."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from demur._utils import Array
from demur.cli.console import Voice, count
from demur.tables.arrow import python_values
from demur.tables.columns.keys import as_key
from demur.tables.columns.names import find_column, fold, listing
from demur.tables.columns.roles import read_numbers
from demur.tables.files.opened import Layout
from demur.tables.files.read import open_table
from demur.tables.files.write import KEPT_ASIDE
from demur.tables.sources.origin import Origin


def read_targets(frame: pa.Table, names: list[str], origin: Origin | None, layout: Layout) -> Array:
    """A column for each target, spelled as in training, with NaN where it cannot be read."""
    spellings = origin.targets or [origin.target] if origin else [None] * len(names)
    pairs = zip(names, spellings, strict=True)
    return np.column_stack(
        [read_numbers(frame, name, like=like, decimal=layout.decimal)[0] for name, like in pairs]
    )


def true_values(
    voice: Voice, path: Path, layout: Layout, key: str, names: list[str], origin: Origin | None
) -> dict[str, Array]:
    frame = open_table(path, layout).whole()
    Y, keys = read_targets(frame, names, origin, layout), _keys(frame, key, path)
    if skipped := int((~(known := np.isfinite(Y).any(axis=1) & (keys != ""))).sum()):
        voice.note(f"{path}: left out {count(skipped)} with no key or no readable {listing(names)}")
    values: dict[str, Array] = {}
    for one, value in zip(keys[known].tolist(), Y[known], strict=True):
        if (first := values.setdefault(one, value)) is not value and not np.array_equal(
            first, value, equal_nan=True
        ):
            raise ValueError(f"{path} gives two true values for {key!r} = {one!r}. Keep one.")
    return values


def matched(
    voice: Voice, frame: pa.Table, path: Path, values: dict[str, Array], truth: Path, key: str
) -> tuple[Array, Array, Array, int]:
    """The frame's rows that have true values, their keys, those values, and the number of keys left over."""
    keys = _keys(frame, key, path)
    values = _recased(values, keys)
    if not len(rows := np.flatnonzero(np.isin(keys, list(values)))):
        raise ValueError(f"No {key!r} in {truth} is in {path}. Check --key, and the files.")
    if unknown := sorted(values.keys() - set(keys[rows].tolist())):
        voice.warn(
            f"Left out {count(len(unknown), 'key')} of {truth} that {path} lacks: {listing(unknown, 5)}."
        )
    return rows, keys[rows], np.array([values[one] for one in keys[rows].tolist()]), len(unknown)


def inputs_of(said: pa.Table) -> pa.Table:
    """Decided rows with the input's own names: a column that had the name of a result gets it back."""
    names = set(said.column_names)
    renamed = {name: name.removesuffix(KEPT_ASIDE) for name in names if name.endswith(KEPT_ASIDE)}
    renamed = {name: old for name, old in renamed.items() if fold(old) in names}
    return said.drop_columns([fold(old) for old in renamed.values()]).rename_columns(renamed)


def _keys(frame: pa.Table, key: str, path: Path) -> Array:
    try:
        column = frame[find_column(frame.column_names, key)]
    except ValueError as error:
        raise ValueError(f"In {path}: {error}") from None
    return np.array([as_key(value) for value in _cells(column)], dtype=str)


def _recased(values: dict[str, Array], keys: Array) -> dict[str, Array]:
    """The values under the spelling of `keys`, unless letter case tells two keys of either file apart."""
    spelling = {fold(one): one for one in keys.tolist()}
    if len(spelling) < len(np.unique(keys)) or len(set(map(fold, values))) < len(values):
        return values
    return {spelling.get(fold(one), one): value for one, value in values.items()}


def _cells(column: pa.ChunkedArray) -> list[Any]:
    """Times keep their nanoseconds, and come in UTC."""
    return list(column.to_numpy()) if pa.types.is_timestamp(column.type) else python_values(column)
